//! What an answer rests on.

use std::sync::Arc;

use descheduler_core::{Input, model::Cluster, policy::Policy, record::History, usage::Usage};
use jiff::{SignedDuration, Timestamp};

/// Everything that the planner reads, and where it came from.
#[derive(Clone, Default)]
pub struct Situation {
    /// The API server's address, or the file's name.
    pub origin: String,
    /// That of the kubeconfig's context.
    pub namespace: String,
    pub settings: Settings,
    pub cluster: Cluster,
    pub usage: Arc<Usage>,
    pub history: History,
    pub now: Timestamp,
    /// The MachineConfigPools that were saved with a cluster.
    pub pools: Vec<serde_json::Value>,
    /// What a file leaves open, in sentences.
    pub assumed: Vec<String>,
}

impl Situation {
    pub fn input(&self) -> Input<'_> {
        Input::new(&self.settings.policy, &self.cluster, &self.usage, &self.history, self.now)
    }
}

/// A checked policy.
#[derive(Clone, Default)]
pub struct Settings {
    pub origin: String,
    pub policy: Policy,
    /// The time between cycles, where it is known.
    pub interval: Option<SignedDuration>,
    /// Whether it is the cluster's own, rather than one that is being tried.
    pub installed: bool,
}
