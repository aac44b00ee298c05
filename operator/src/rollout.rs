//! What the descheduler's Deployment and pods are running.

use descheduler_core::{resource::Mode, status::Status as Report};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentStatus};
use serde_json::json;

use crate::{
    catalog,
    facts::{Facts, Labels},
};

const POLICY_HASH: &str = "descheduler.openshift.io/policy-hash";
const MODE: &str = "descheduler.openshift.io/mode";

/// What a pod may do. It is on the pod template, so a change of either part rolls the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub policy_hash: String,
    pub mode: Mode,
}

impl Revision {
    pub fn of(annotations: &Labels) -> Option<Self> {
        let mode = serde_json::from_value(json!(annotations.get(MODE)?)).ok()?;
        Some(Self { policy_hash: annotations.get(POLICY_HASH)?.clone(), mode })
    }

    pub fn annotations(&self) -> [(&str, &str); 2] {
        let mode = if self.mode == Mode::Automatic { "Automatic" } else { "Predictive" };
        [(POLICY_HASH, &self.policy_hash), (MODE, mode)]
    }

    pub fn wrote(&self, report: &Report) -> bool {
        report.policy_hash == self.policy_hash && report.dry_run == (self.mode == Mode::Predictive)
    }
}

pub struct Rollout<'a> {
    facts: &'a Facts,
    /// Empty if there is none.
    deployment: Deployment,
    status: DeploymentStatus,
}

impl<'a> Rollout<'a> {
    pub fn of(facts: &'a Facts) -> Self {
        let mut deployment: Deployment = facts.read(catalog::DEPLOYMENT).unwrap_or_default();
        Self { facts, status: deployment.status.take().unwrap_or_default(), deployment }
    }

    /// `None` if there is no Deployment, or it is not ours.
    pub fn revision(&self) -> Option<Revision> {
        Revision::of(self.deployment.spec.template.metadata.as_ref()?.annotations.as_ref()?)
    }

    pub fn is_inherited(&self) -> bool {
        self.facts.object(catalog::DEPLOYMENT).is_some() && self.revision().is_none()
    }

    pub fn is_scaled_up(&self) -> bool {
        self.deployment.spec.replicas > Some(0)
    }

    pub fn generation(&self) -> Option<i64> {
        self.deployment.metadata.generation
    }

    pub fn ready(&self) -> i32 {
        self.status.ready_replicas.unwrap_or_default()
    }

    /// The pods that we did not make.
    pub fn strangers(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.facts.pods.iter().filter(|(_, revision)| revision.is_none()).map(|(name, _)| name)
    }

    /// Whether a descheduler that is not ours may be running. The Go one holds no Lease.
    pub fn has_predecessor(&self) -> bool {
        self.strangers().next().is_some()
            || self.is_inherited() && (self.is_scaled_up() || self.status.replicas > Some(0))
    }

    /// Whether there is a pod of `revision`, and no other exists or is to come.
    pub fn has_reached(&self, revision: &Revision) -> bool {
        self.revision().as_ref() == Some(revision)
            && self.generation() <= self.status.observed_generation
            && (self.status.replicas, self.status.updated_replicas) == (Some(1), Some(1))
            && !self.facts.pods.is_empty()
            && self.facts.pods.values().all(|pod| pod.as_ref() == Some(revision))
    }

    /// Whether a pod that evicts exists, or is to come.
    pub fn may_evict(&self) -> bool {
        let evicts =
            |revision: &Option<Revision>| revision.as_ref().is_none_or(|it| it.mode == Mode::Automatic);
        self.facts.pods.values().any(evicts) || self.is_scaled_up() && evicts(&self.revision())
    }

    /// Why the Deployment cannot make its pod, such as a quota.
    pub fn refusal(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter().flatten();
        let holds = |kind: &Option<String>, text| kind.as_deref() == Some(text);
        conditions
            .find(|it| holds(&it.type_, "ReplicaFailure") && holds(&it.status, "True"))?
            .message
            .as_deref()
    }
}
