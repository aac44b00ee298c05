//! Registers the webhooks with the API server.

use std::sync::atomic::Ordering;

use base64::Engine;
use http::Method;
use serde_json::{Value, json};

use super::{Release, Shared, Webhook};

/// No such pod exists. The webhook counts its evictions and fails them, which shows whether the API
/// server calls the webhook and what it makes of a failure.
pub const PROBE: &str = "virt-launcher-probe";

/// Where the webhooks listen.
pub struct Endpoint {
    pub url: String,
    pub ca_pem: String,
}

impl Endpoint {
    pub fn configurations(&self, release: Release, state: Webhook) -> [Value; 2] {
        let migrations = |name, path, operations: &[&str]| {
            self.webhook(name, path, operations, ("kubevirt.io", "virtualmachineinstancemigrations"))
        };
        let evictions = |name, prefix| {
            let mut webhook = self.webhook(name, "/evictions", &["*"], ("", "pods/eviction"));
            let expression = format!("object.metadata.name.startsWith('{prefix}')");
            webhook["matchConditions"] = json!([{"name": "by-name", "expression": expression}]);
            webhook["failurePolicy"] = if fails_open(release, state) { "Ignore" } else { "Fail" }.into();
            webhook
        };
        let mut validating =
            vec![migrations("migration-validator", "/migrations/validate", &["CREATE", "UPDATE"])];
        if state != Webhook::Absent {
            validating.push(evictions("virt-launcher-eviction-interceptor", "virt-launcher"));
            if release == Release::Current {
                validating.push(evictions("hotplug-pod-eviction-interceptor", "hp-volume-"));
            }
        }
        let mutating = vec![migrations("migrations-mutator", "/migrations/mutate", &["CREATE"])];
        [("Mutating", "virt-api-mutator", mutating), ("Validating", "virt-api-validator", validating)].map(
            |(kind, name, webhooks)| {
                json!({
                    "apiVersion": "admissionregistration.k8s.io/v1",
                    "kind": format!("{kind}WebhookConfiguration"),
                    "metadata": {"name": name},
                    "webhooks": webhooks,
                })
            },
        )
    }

    fn webhook(&self, name: &str, path: &str, operations: &[&str], (group, resource): (&str, &str)) -> Value {
        json!({
            "name": format!("{name}.kubevirt.io"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 10,
            "clientConfig": {
                "url": format!("{}{path}", self.url),
                "caBundle": base64::prelude::BASE64_STANDARD.encode(&self.ca_pem),
            },
            "rules": [{"operations": operations, "apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]}],
        })
    }
}

fn fails_open(release: Release, state: Webhook) -> bool {
    state == Webhook::DownFailingOpen || release == Release::V1_4
}

/// Whether the API server has picked up the configuration for this state.
pub async fn are_in_effect(shared: &Shared, release: Release, state: Webhook) -> bool {
    let before = shared.probes.load(Ordering::SeqCst);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE}});
    let path = format!("/api/v1/namespaces/kubevirt/pods/{PROBE}/eviction?dryRun=All");
    let Err(kube::Error::Api(status)) = shared.objects.send(Method::POST, path, Some(eviction)).await else {
        return false;
    };
    let called = shared.probes.load(Ordering::SeqCst) > before;
    match state {
        Webhook::Absent => !called && status.code == 404,
        _ => called && status.code == if fails_open(release, state) { 404 } else { 500 },
    }
}
