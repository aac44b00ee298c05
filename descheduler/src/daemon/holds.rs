//! Follows pauses, windows and approvals between cycles, so that no move that they release waits for the
//! interval.

use std::collections::BTreeSet;
use std::time::Duration;

use descheduler_core::Input;
use descheduler_core::model::{Approval, ApprovalState, Name};
use descheduler_core::plan::{HeldBy, Recommendation};
use descheduler_core::planner::approved_moves;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Controller;
use crate::engine::Engine;

/// How often an approved move is tried again that a cap, or a lack of room, has kept.
const APPROVAL_RETRY: Duration = Duration::from_secs(60);

/// The approved moves that the last cycle could see, and when it began.
pub struct SeenApprovals {
    approved: BTreeSet<Name>,
    time: Instant,
}

impl Default for SeenApprovals {
    fn default() -> Self {
        Self { approved: BTreeSet::new(), time: Instant::now() }
    }
}

impl SeenApprovals {
    pub fn of(input: &Input<'_>) -> Self {
        Self { approved: approved_moves(input), time: Instant::now() }
    }
}

impl Controller {
    /// Returns what holds every move.
    pub(super) fn show_standstill(&self, engine: &mut Engine) -> Option<HeldBy> {
        let policy = self.inputs.policy_file.last_valid()?;
        let hold = policy.standstill(&engine.cache.last_seen(), Timestamp::now());
        let held_by = hold.as_ref().map(|hold| hold.held_by);
        engine.reporter.standstill(hold);
        held_by
    }

    pub(super) fn notice_holds(&mut self, engine: &mut Engine) {
        let is_paused = self.show_standstill(engine) == Some(HeldBy::Pause);
        let Some(policy) = self.inputs.policy_file.last_valid() else { return };
        if self.publisher.status.paused.is_some() {
            return;
        }
        let is_released = |it: &Recommendation| match it.hold.held_by {
            HeldBy::Pause => !is_paused,
            _ => it.hold.until.is_some_and(|until| until <= Timestamp::now()),
        };
        if self.publisher.recommendations().iter().any(is_released) {
            self.schedule.owe_cycle(Instant::now());
        }
        let cluster = engine.cache.last_seen();
        if cluster.approvals().next().is_some() && !self.flags.dry_run {
            let approved = engine.ask(&policy, &cluster, |input| approved_moves(&input));
            let is_retry_due = !approved.is_empty() && self.approvals.time.elapsed() > APPROVAL_RETRY;
            if is_retry_due || !approved.is_subset(&self.approvals.approved) {
                self.schedule.owe_approved_moves(Instant::now());
            }
        }
    }
}

/// They have no effect any more, and a pipeline that gives many should not have to clean up.
pub async fn delete_expired_approvals(engine: &mut Engine) {
    let now = Timestamp::now();
    let is_spent = |it: &&Approval| it.expires <= now && it.status.state != Some(ApprovalState::Moving);
    for approval in engine.cache.last_seen().approvals().filter(is_spent) {
        match engine.actuator.delete_approval(&approval.key).await {
            Ok(()) => info!(v = 2, approval = %approval.key, "Deleted an expired approval"),
            Err(err) => return warn!(approval = %approval.key, %err, "Cannot delete an expired approval"),
        }
    }
}
