//! What the process tells its probes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Two separate facts. A *problem*, such as an unreachable API server, fails `/readyz` and is
/// named by `/healthz`, which still passes because a restart would not cure it. A *missed
/// deadline* means that the process is stuck, and fails both.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    problem: Option<String>,
    lease_problem: Option<String>,
    deadline: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Well,
    Unwell(String),
    Stuck,
}

impl Health {
    /// Names what keeps the process from its work, or clears that with `None`.
    pub fn set_problem(&self, problem: Option<String>) {
        self.0.lock().problem = problem;
    }

    pub(crate) fn set_lease_problem(&self, problem: Option<String>) {
        self.0.lock().lease_problem = problem;
    }

    /// Promises to call this again within `limit`.
    pub fn expect_progress_within(&self, limit: Duration) {
        self.0.lock().deadline = Instant::now().checked_add(limit);
    }

    pub(crate) fn condition(&self) -> Condition {
        let state = self.0.lock();
        if state.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Condition::Stuck;
        }
        state
            .problem
            .as_ref()
            .or(state.lease_problem.as_ref())
            .cloned()
            .map_or(Condition::Well, Condition::Unwell)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_deadline_outranks_a_problem_and_both_clear() {
        let health = Health::default();
        health.set_problem(Some("no API".into()));
        assert_eq!(health.condition(), Condition::Unwell("no API".into()));
        health.expect_progress_within(Duration::ZERO);
        assert_eq!(health.condition(), Condition::Stuck);
        health.expect_progress_within(Duration::MAX);
        health.set_problem(None);
        assert_eq!(health.condition(), Condition::Well);
    }
}
