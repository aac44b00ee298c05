//! The status that tells an admin whether the descheduler works, and what it did.

mod conditions;
mod cycle;
pub mod events;
mod rules;

use descheduler_core::{
    resource::{Generation, Mode, Status},
    status::Status as Report,
};
use jiff::Timestamp;

pub use self::conditions::{is_ours, is_stalled};
use crate::{
    catalog,
    facts::Facts,
    finding::{Finding, line},
    intent::Intent,
    psi,
    rollout::Rollout,
};

/// The length of most lists in the status. A few take a multiple of it.
const MAX_LISTED: usize = 10;

/// What one pass found and did.
pub struct Outcome<'a> {
    pub intent: &'a Intent,
    pub facts: &'a Facts,
    pub generation: Option<i64>,
    /// From the descheduler that runs the intent.
    pub report: Option<&'a Report>,
    pub psi: Option<&'a psi::Decision>,
    /// What kept the pass from finishing, and will pass by itself.
    pub waiting: Option<&'a Finding>,
    /// The requests that failed.
    pub failure: Option<&'a Finding>,
    pub now: Timestamp,
}

/// The same outcome gives the same status, so that nothing is written while nothing happens.
pub fn compose(old: &Status, outcome: &Outcome) -> Status {
    let rollout = Rollout::of(outcome.facts);
    let applied = outcome.waiting.is_none() && outcome.failure.is_none();

    let mut status = Status {
        conditions: conditions::compose(old, outcome, &rollout),
        observed_generation: if applied { outcome.generation } else { old.observed_generation },
        mode: mode(old.mode, outcome, &rollout),
        ready_replicas: rollout.ready(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        latest_available_revision: old.latest_available_revision,
        ..Status::default()
    };
    status.generations.extend(rollout.generation().map(|last_generation| Generation {
        group: catalog::DEPLOYMENT.kind.group.to_owned(),
        resource: catalog::DEPLOYMENT.kind.plural.to_owned(),
        namespace: outcome.facts.namespace.clone(),
        name: catalog::DEPLOYMENT.name.to_owned(),
        last_generation,
        hash: rollout.revision().map(|revision| revision.policy_hash).unwrap_or_default(),
    }));
    if let Intent::Run(setup) = outcome.intent {
        status.warnings = setup.configuration.warnings.iter().take(2 * MAX_LISTED).map(line).collect();
        status.held = setup.spec.held(outcome.now);
    }
    if let Some(logbook) = outcome.facts.logbook(MAX_LISTED) {
        status.history = logbook.entries().iter().rev().map(cycle::past).collect();
    }
    if let Some(report) = outcome.report {
        cycle::mirror(report, old, &mut status);
        status.warnings.extend(report.placement_problem.iter().map(line));
    }
    status
}

/// The status of a resource that the operator cannot act on at all.
pub fn refuse(old: &Status, why: &Finding, now: Timestamp) -> Status {
    let mut status = old.clone();
    status.conditions = conditions::refusal(old, why, now);
    status
}

/// The spec's mode once only pods of that mode exist. Predictive is a promise, so it is withdrawn as
/// soon as anything might break it.
fn mode(old: Option<Mode>, outcome: &Outcome, rollout: &Rollout) -> Option<Mode> {
    match outcome.intent {
        Intent::Run(setup) if rollout.has_reached(&setup.revision) => Some(setup.revision.mode),
        Intent::LeaveAlone => None,
        Intent::Stop(_) | Intent::Remove if outcome.facts.pods.is_empty() => None,
        _ => old.filter(|&mode| mode == Mode::Automatic || !rollout.may_evict()),
    }
}

#[cfg(test)]
mod tests;
