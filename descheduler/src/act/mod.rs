//! The requests that change the cluster. The engine says when those that move a workload are sent.

mod answer;
mod approvals;
pub mod holds;
pub mod nodes;
mod plugin;
pub mod requests;
mod taints;

use std::time::Duration;

use descheduler_core::model::{Cluster, Name};
use descheduler_core::plan::SoftTaint;
use descheduler_core::record::Stuck;
use descheduler_runtime::health::Health;
use descheduler_runtime::lease::Leader;
use descheduler_runtime::shutdown::CancellationToken;
use kube::Client;
use tracing::{info, warn};

pub use self::answer::interpret;
pub use self::plugin::{DynEvict, Evict, EvictRole, Handling, check_plugins};
use crate::api::{self, Throttle};

/// Longer than the slowest stretch of work whose every call meets its deadline.
pub const STUCK_AFTER: Duration = Duration::from_secs(30 * 60);

/// A client that writes only while this process leads.
pub struct Actuator {
    pub client: Client,
    pub throttle: Throttle,
    pub stop: CancellationToken,
    leader: Option<Leader>,
    health: Health,
    /// Whether the soft taints are ours to remove. Otherwise another tainter may be at work.
    maintains_taints: bool,
}

impl Actuator {
    /// Once `stop` is cancelled or the Lease is lost, no move is begun.
    pub fn new(client: Client, throttle: Throttle, stop: CancellationToken, leader: Option<Leader>) -> Self {
        Self { client, throttle, stop, leader, health: Health::default(), maintains_taints: false }
    }

    /// Shows `health` that a long run of writes is not a hang.
    pub fn reporting_to(self, health: Health) -> Self {
        Self { health, ..self }
    }

    pub fn show_progress(&self) {
        self.health.expect_progress_within(STUCK_AFTER);
    }

    pub fn leads(&self) -> bool {
        self.leader.as_ref().is_none_or(Leader::is_held)
    }

    pub async fn resign(self) {
        if let Some(leader) = self.leader {
            leader.release().await;
        }
    }

    /// Calls off a migration of ours. The mark goes first, or KubeVirt would only start another.
    pub async fn cancel(&self, stuck: &Stuck) -> Result<(), api::Error> {
        if let Some(node) = &stuck.evacuating_from {
            requests::unmark(&self.client, &stuck.vm, node).await?;
        }
        for (migration, uid) in &stuck.migrations {
            requests::abort(&self.client, migration, uid).await?;
        }
        Ok(())
    }

    /// Takes the soft taints on, or removes them and lets go once `cluster` shows none.
    pub async fn maintain_taints(&mut self, is_wanted: bool, cluster: &Cluster) {
        if !is_wanted {
            self.stop.clone().run_until_cancelled(self.remove_taints(cluster)).await;
        }
        let any_left = || cluster.nodes().any(|node| !node.soft_taints.is_empty());
        self.maintains_taints = is_wanted || (self.maintains_taints && any_left());
    }

    pub async fn remove_taints(&mut self, cluster: &Cluster) {
        if self.maintains_taints {
            let tainted = cluster.nodes().filter(|node| !node.soft_taints.is_empty());
            self.set_taints(tainted.map(|node| (node.name.clone(), Vec::new()))).await;
        }
    }

    /// Leaves each node with just these of our taints.
    pub async fn set_taints(&mut self, changes: impl Iterator<Item = (Name, Vec<SoftTaint>)>) {
        for (node, taints) in changes {
            self.show_progress();
            self.throttle.wait().await;
            if !self.leads() {
                return;
            }
            match taints::set(&self.client, &node, &taints).await {
                Ok(()) => info!(v = 2, %node, ?taints, "Set soft taints"),
                Err(err) => {
                    warn!(%node, %err, "Cannot set soft taints");
                    // One node's trouble does not stop the rest, but the API server's does.
                    if err.code().is_none() {
                        return;
                    }
                }
            }
        }
    }
}
