//! The API server's own record of what our binaries asked for.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Cluster;
use crate::text;

pub(super) const LOG: &str = "audit.log";

pub(super) fn policy() -> Value {
    let accounts = ["system:serviceaccounts"];
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"], "omitManagedFields": true,
        "rules": [
            {"level": "Request", "resources": [{"group": "", "resources": ["pods/eviction"]}]},
            {"level": "Request", "verbs": ["create"], "resources": [{"group": "descheduler.openshift.io"}]},
            {"level": "Request", "namespaces": ["soak"], "verbs": ["patch"], "resources": [{"group": "operator.openshift.io"}]},
            {"level": "None", "userGroups": ["system:serviceaccounts:kubevirt"]},
            {"level": "Request", "userGroups": accounts, "verbs": ["create", "update", "patch", "delete"]},
            {"level": "Metadata", "userGroups": accounts},
        ],
    })
}

/// One finished request.
#[derive(Clone, Debug, Default)]
pub struct AuditEntry {
    pub received: Timestamp,
    pub answered: Timestamp,
    pub user: String,
    /// The pod whose token was used, or `""`.
    pub caller_pod: String,
    pub verb: String,
    /// The plural, with any subresource: `pods/eviction`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    /// The message of a refusal.
    pub message: String,
    /// The body of a write.
    pub request: Value,
}

impl AuditEntry {
    fn parse(line: &str) -> Result<Self> {
        let mut event: Value = serde_json::from_str(line)?;
        let request = event["requestObject"].take();
        let (object, status) = (&event["objectRef"], &event["responseStatus"]);
        Ok(Self {
            received: text(&event["requestReceivedTimestamp"]).parse()?,
            answered: text(&event["stageTimestamp"]).parse()?,
            user: text(&event["user"]["username"]).into(),
            caller_pod: text(&event["user"]["extra"]["authentication.kubernetes.io/pod-name"][0]).into(),
            verb: text(&event["verb"]).into(),
            resource: match text(&object["subresource"]) {
                "" => text(&object["resource"]).into(),
                subresource => format!("{}/{subresource}", text(&object["resource"])),
            },
            namespace: text(&object["namespace"]).into(),
            name: text(&object["name"]).into(),
            uri: text(&event["requestURI"]).into(),
            code: status["code"].as_u64().unwrap_or_default().try_into()?,
            message: text(&status["message"]).into(),
            request,
        })
    }

    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// Whether this asked for a real eviction, whatever the answer.
    pub fn is_eviction(&self) -> bool {
        let dry_run = self.uri.contains("dryRun=") || self.request["deleteOptions"]["dryRun"].is_array();
        self.resource == "pods/eviction" && !dry_run
    }
}

impl Cluster {
    /// Service accounts' requests, and everyone's evictions, since the start or the last reset.
    pub fn audit(&self) -> Result<Vec<AuditEntry>> {
        let log = std::fs::read_to_string(self.sandbox().folder().join(LOG));
        let log = log.context("the cluster was built without an audit log")?;
        let unread = log.get(self.0.audit_start.load(Ordering::Relaxed)..);
        // A line that lacks its end is still being written.
        let lines = unread.unwrap_or_default().split_inclusive('\n').filter(|line| line.ends_with("}\n"));
        lines.map(AuditEntry::parse).collect()
    }

    /// The evictions that were asked for, whatever the answer. Dry runs are left out.
    pub fn evictions(&self) -> Result<Vec<AuditEntry>> {
        Ok(self.audit()?.into_iter().filter(AuditEntry::is_eviction).collect())
    }

    /// Makes [`Self::audit`] start from now.
    pub fn forget_audit(&self) {
        let log = std::fs::read(self.sandbox().folder().join(LOG)).unwrap_or_default();
        let whole_lines = log.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.0.audit_start.store(whole_lines, Ordering::Relaxed);
    }
}
