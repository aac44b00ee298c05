//! Keeps the score current, and tells what waits for approval and what became of each approval.

use std::collections::HashMap;
use std::time::Duration;

use descheduler_core::Input;
use descheduler_core::model::{ApprovalState, ApprovalStatus, Name};
use descheduler_core::policy::Policy;
use descheduler_core::preview::approval_news;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::warn;

use super::Controller;
use crate::engine::Engine;
use crate::measure::Scorer;

/// The API server forgets an event after an hour, unless it is set up otherwise.
const REMIND_AFTER: Duration = Duration::from_secs(55 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// The rest waits for the next turn, so that no cycle waits long on these.
const MOST_WRITES: usize = 20;

#[derive(Default)]
pub struct Answers {
    scorer: Scorer,
    /// By move, when its VM was last told that it waits for approval.
    reminded: HashMap<Name, Instant>,
    write_failed: Option<Instant>,
}

impl Controller {
    pub(super) async fn tend_answers(&mut self, engine: &mut Engine) {
        let Some(policy) = self.inputs.policy_file.last_valid().filter(|_| engine.actuator.leads()) else {
            return;
        };
        let Ok(cluster) = engine.cache.snapshot() else { return };
        self.publisher.status.score = self.answers.scorer.tend(&self.inputs.collector, &policy, &cluster);
        engine.reporter.metrics.answers.show(&self.publisher.status);

        self.answers.reminded.retain(|_, at| at.elapsed() < REMIND_AFTER);
        for waiting in self.publisher.recommendations().iter().filter(|it| it.needs_approval) {
            self.answers.reminded.entry(waiting.planned.id.clone()).or_insert_with(|| {
                engine.reporter.vm_needs_approval(&waiting.planned, &cluster);
                Instant::now()
            });
        }
        self.answer_approvals(engine, &policy).await;
    }

    pub(super) async fn answer_approvals(&mut self, engine: &mut Engine, policy: &Policy) {
        let Ok(cluster) = engine.cache.snapshot() else { return };
        let is_resting = self.answers.write_failed.is_some_and(|at| at.elapsed() < RETRY_AFTER);
        if is_resting || cluster.approvals().next().is_none() {
            return;
        }

        let input = Input::new(policy, &cluster, &engine.usage, &engine.history, Timestamp::now());
        let mut all = approval_news(&input, engine.plan.as_deref());
        for news in all.iter_mut().filter(|news| self.flags.dry_run && news.state == ApprovalState::Waiting) {
            "nothing moves until the descheduler is in Automatic mode".clone_into(&mut news.message);
        }
        all.retain(|it| {
            (it.approval.status.state, it.approval.status.message.as_ref())
                != (Some(it.state), Some(&it.message))
        });
        for news in all.iter().take(MOST_WRITES) {
            let (approval, old) = (news.approval, &news.approval.status);
            let mut status = ApprovalStatus {
                state: Some(news.state),
                message: Some(news.message.clone()),
                approved_by: None,
            };
            // Only at first sight, as a policy that came later has not checked it.
            if let Some(name) = approval.claimed_by.as_deref().filter(|_| old.state.is_none())
                && engine.actuator.is_approver_checked(&approval.key, name).await
            {
                status.approved_by = Some(name.to_owned());
            }
            match engine.actuator.answer_approval(&approval.key, &status).await {
                Ok(()) if old.state != status.state => engine.reporter.approval_changed(news),
                Ok(()) => {}
                Err(err) => {
                    self.answers.write_failed = Some(Instant::now());
                    return warn!(approval = %approval.key, %err, "Cannot write what became of an approval");
                }
            }
        }
    }
}
