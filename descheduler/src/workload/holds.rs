//! Follows pauses, windows and approvals between cycles, so that no move that they release waits for the
//! interval.

use std::collections::BTreeSet;
use std::time::Duration;

use descheduler_core::Input;
use descheduler_core::model::{Cluster, Name};
use descheduler_core::plan::{HeldBy, Recommendation};
use descheduler_core::planner::approved_moves;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Controller;

/// How often an approved move is tried again that a cap, or a lack of room, has kept.
const APPROVAL_RETRY: Duration = Duration::from_secs(60);

/// The approved moves that the last cycle could see, and when it began.
pub struct Seen {
    approved: BTreeSet<Name>,
    time: Instant,
}

impl Default for Seen {
    fn default() -> Self {
        Self { approved: BTreeSet::new(), time: Instant::now() }
    }
}

impl Seen {
    pub fn by(input: &Input<'_>) -> Self {
        Self { approved: approved_moves(input), time: Instant::now() }
    }
}

impl Controller {
    pub(super) fn recommendations(&self) -> &[Recommendation] {
        self.publisher
            .status
            .last_cycle
            .as_ref()
            .map_or(&self.publisher.inherited, |cycle| &cycle.recommendations)
    }

    /// Returns what holds every move.
    pub(super) fn show_standstill(&mut self) -> Option<HeldBy> {
        let policy = self.inputs.policy_file.last_valid()?;
        let hold = policy.standstill(&self.inputs.cache.last_seen(), Timestamp::now());
        let held_by = hold.as_ref().map(|hold| hold.held_by);
        self.reporter.standstill(hold);
        held_by
    }

    pub(super) fn notice_holds(&mut self) {
        let is_paused = self.show_standstill() == Some(HeldBy::Pause);
        let Some(policy) = self.inputs.policy_file.last_valid() else { return };
        let (cluster, now) = (self.inputs.cache.last_seen(), Timestamp::now());
        if self.publisher.status.paused.is_some() {
            return;
        }
        let is_released = |it: &Recommendation| match it.hold.held_by {
            HeldBy::Pause => !is_paused,
            _ => it.hold.until.is_some_and(|until| until <= now),
        };
        if self.recommendations().iter().any(is_released) {
            self.schedule.owe_cycle(Instant::now());
        }
        if cluster.approvals().next().is_some() && !self.flags.dry_run {
            let (usage, history) = (self.inputs.collector.usage(), &self.publisher.status.history);
            let approved = approved_moves(&Input::new(&policy, &cluster, usage, history, now));
            let is_retry_due = !approved.is_empty() && self.seen.time.elapsed() > APPROVAL_RETRY;
            if is_retry_due || !approved.is_subset(&self.seen.approved) {
                self.schedule.owe_approved_moves(Instant::now());
            }
        }
    }

    /// They have no effect any more, and a pipeline that gives many should not have to clean up.
    pub(super) async fn delete_expired_approvals(&mut self, cluster: &Cluster) {
        let now = Timestamp::now();
        for approval in cluster.approvals().filter(|it| it.expires <= now && !self.flags.dry_run) {
            match self.actuator.delete_approval(&approval.key).await {
                Ok(()) => info!(v = 2, approval = %approval.key, "Deleted an expired approval"),
                Err(err) => return warn!(approval = %approval.key, %err, "Cannot delete an expired approval"),
            }
        }
    }
}
