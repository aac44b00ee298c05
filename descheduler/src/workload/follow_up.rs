//! What outlasts a cycle: moves under way, soft taints, and samples of usage.

use descheduler_core::model::{Cluster, Name};
use descheduler_core::plan::{PauseReason, Plan, SoftTaint};
use descheduler_core::policy::Policy;
use descheduler_core::status::MAX_LISTED;
use descheduler_core::usage::Usage;
use descheduler_core::{Input, plan};
use descheduler_runtime::lease::Leader;
use jiff::{SignedDuration, Timestamp};
use tracing::{info, warn};

use super::Workload;

impl Workload {
    pub(super) async fn between_cycles(&mut self) {
        // Only a cycle can lift any other pause.
        let is_about_the_view =
            |reason| matches!(reason, PauseReason::StaleView | PauseReason::MissingRights);
        if self.status.paused.as_ref().is_none_or(|pause| is_about_the_view(pause.reason)) {
            self.set_paused(self.view.check().err());
        }
        self.follow_moves().await;
        self.publish().await;
        if let Some(policy) = self.policy_file.last_valid() {
            self.meter.sample(&policy, || self.view.last_seen()).await;
        }
    }

    /// Needs no policy, so moves are seen through while the cycles are paused too.
    pub(super) async fn follow_moves(&mut self) {
        if let Ok(cluster) = self.view.snapshot() {
            self.observe_moves(&cluster);
        }
        self.cancel_stuck_moves().await;
        self.show_moves(self.status.last_cycle.as_ref().is_some_and(|cycle| cycle.in_flight_count > 0));
    }

    pub(super) fn observe_moves(&mut self, cluster: &Cluster) {
        for ended in self.status.history.observe(cluster, Timestamp::now()) {
            self.teller.ended(&ended);
        }
    }

    /// `may_have_changed` asks for the moves in flight to be found afresh.
    pub(super) fn show_moves(&mut self, may_have_changed: bool) {
        let (status, now) = (&mut self.status, Timestamp::now());
        self.teller.metrics.show_history(&status.history, now);
        let Some(cycle) = &mut status.last_cycle else { return };
        if may_have_changed && let Ok(cluster) = self.view.snapshot() {
            cycle.in_flight =
                plan(&Input::new(&Policy::default(), &cluster, &Usage::default(), &status.history, now))
                    .in_flight;
            cycle.in_flight_count = cycle.in_flight.len();
            cycle.in_flight.truncate(MAX_LISTED);
        }
        self.teller.metrics.gauges.in_flight.set(cycle.in_flight_count as f64);
    }

    pub(super) async fn cancel_stuck_moves(&mut self) {
        let patience = SignedDuration::try_from(self.flags.migration_timeout).unwrap_or(SignedDuration::MAX);
        let stuck = match self.view.snapshot() {
            Ok(cluster) if !self.flags.dry_run => {
                self.status.history.stuck(&cluster, Timestamp::now(), patience)
            }
            _ => return,
        };
        self.uncancellable.retain(|uid| stuck.iter().any(|stuck| stuck.record.made.uid == *uid));
        for stuck in stuck {
            let uid = &stuck.record.made.uid;
            if !self.leads() {
                return;
            }
            match self.actor.cancel(&stuck).await {
                Ok(()) => {
                    self.teller.cancelled(&stuck);
                    if let Some(ended) = self.status.history.failed(uid, &stuck.why, Timestamp::now()) {
                        self.teller.ended(&ended);
                    }
                }
                // It stays pending, so it keeps its place under the caps, and is tried again.
                Err(err) if self.uncancellable.insert(uid.clone()) => self.teller.cannot_cancel(&stuck, &err),
                Err(_) => {}
            }
        }
    }

    pub(super) async fn write_taints(&mut self, policy: &Policy, plan: &Plan) {
        if !policy.document().soft_tainter {
            self.maintains_taints &= !self.remove_taints().await;
            return;
        }
        self.maintains_taints = true;
        self.set_taints(
            plan.taints.iter().map(|change| (change.node.clone(), change.taints.clone())).collect(),
        )
        .await;
    }

    /// Returns whether the view showed none left to remove.
    pub(super) async fn remove_taints(&mut self) -> bool {
        if !self.maintains_taints {
            return true;
        }
        let changes: Vec<_> = (self.view.last_seen().nodes())
            .filter(|node| !node.soft_taints.is_empty())
            .map(|node| (node.name.clone(), Vec::new()))
            .collect();
        let are_gone = changes.is_empty();
        self.set_taints(changes).await;
        are_gone
    }

    async fn set_taints(&mut self, changes: Vec<(Name, Vec<SoftTaint>)>) {
        for (node, taints) in changes {
            self.show_health();
            match self.actor.taint(&node, &taints, || self.leader.as_ref().is_none_or(Leader::is_held)).await
            {
                Ok(true) => info!(v = 2, %node, ?taints, "Set soft taints"),
                Ok(false) => return,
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
