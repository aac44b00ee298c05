//! Puts the workload's moves on record: in the logbook, and in events on their VMs.

use descheduler_core::executor::{Attempt, Executor};
use descheduler_core::plan::Move;

use super::Controller;

impl Controller {
    /// Call it once the executor has the answer.
    pub(super) fn record_attempt(&mut self, planned: &Move, attempt: &Attempt, executor: &Executor) {
        self.reporter.vm_attempted(planned, attempt, executor.grounds().0);
        if let Some(scribe) = &mut self.publisher.scribe {
            scribe.attempted(attempt, executor, &self.publisher.status.history);
        }
    }

    pub(super) async fn tend_logbook(&mut self) {
        if let Some(scribe) = self.publisher.working_scribe() {
            let policy = self.inputs.policy_file.last_valid();
            let gauge = policy.and_then(|policy| self.inputs.collector.gauge(&policy));
            scribe.tend(|| self.inputs.cache.snapshot().ok(), gauge).await;
        }
    }
}
