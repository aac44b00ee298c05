//! Finds the moves that only a level, a window or a pause holds back.
//!
//! The plan itself is made without those workloads, so it counts on none of them. The strategies then run
//! again on a copy, to see what would be left for them to do once the others have done all that they can.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::{Input, PlanScope, run};
use crate::{
    framework::{HoldMode, Permits},
    model::{Dimensions, Name},
    plan::{EvacuationState, Move, Plan, Recommendation, Severity},
};

/// `were_holds_felt` says whether a strategy came up against a hold while the plan was made.
pub(super) fn recommend(input: &Input<'_>, plan: &mut Plan, were_holds_felt: bool) {
    let permits = Permits::new(input.facts());
    // A cap may have ended a strategy before it came to the workloads that are held.
    let is_capped =
        permits.hold_mode == HoldMode::Approved || plan.kept.iter().any(|kept| kept.reason.cause.is_cap());
    let is_evacuating = plan.evacuations.iter().any(|it| it.state == EvacuationState::Emptying);
    let strategies_ran = input.scope.runs_strategies() && plan.paused.is_none() && !is_evacuating;
    if !strategies_ran || !(were_holds_felt || is_capped && permits.may_restrict_any()) {
        return;
    }
    let mut supposed: Vec<Move> = input.sent.iter().chain(&plan.evictions).cloned().collect();
    let mut suppose = |hold_mode| {
        let input = Input { hold_mode, ..input.with_scope(PlanScope::Cycle).after(&supposed) };
        let (found, _) = run(&input, input.draft(None));
        supposed.extend(found.evictions.iter().cloned());
        found
    };
    if is_capped {
        suppose(HoldMode::Uncapped);
    }
    // Load wavers, and with it the best of several good targets. An admin needs time to read and approve.
    let is_held = |it: &&Move| input.cluster.pod(&it.pod).is_some_and(|pod| permits.is_restricted(pod));
    let earlier =
        input.standing.iter().map(|it| &it.planned).filter(is_held).map(|it| (&it.pod, it.target.clone()));
    // One that allows any target leaves the recommended one standing.
    let aimed = permits.open_approvals().filter(|(pod, it)| it.target.is_some() || !pod.runs_vm());
    let approved = aimed.map(|(pod, approval)| (&pod.key, approval.target.clone()));
    let standing: BTreeMap<_, _> = earlier.chain(approved).collect();
    let mut moves =
        if standing.is_empty() { Vec::new() } else { suppose(HoldMode::Repeat(&standing)).evictions };
    let advised = suppose(HoldMode::Advise);
    moves.extend(advised.evictions);

    let recommendation = |planned: Move| {
        let (pod, target) = (input.cluster.pod(&planned.pod)?, planned.target.as_deref());
        Some(Recommendation {
            hold: permits.hold(pod, target)?,
            needs_approval: permits.lacks_approval(pod, target),
            memory_bytes: permits.copies.estimate(pod).map(|copy| copy.bytes),
            size: Dimensions::of(input.cluster, &planned.pod),
            planned,
        })
    };
    plan.recommendations = moves.into_iter().filter_map(recommendation).collect();
    let recommended: HashSet<_> = plan.recommendations.iter().map(|it| &it.planned.pod).collect();
    plan.kept.retain(|kept| !recommended.contains(&kept.pod));
    if !recommended.is_empty() {
        // Drop notes such as "no move is allowed", which the recommendations explain better.
        plan.notes.retain(|note| note.severity > Severity::Info || advised.notes.contains(note) || is_capped);
    }
}

/// The names of the approvals whose moves nothing of an admin's holds back, and have not been made.
pub fn approved_moves(input: &Input<'_>) -> BTreeSet<Name> {
    let permits = Permits::new(input.facts());
    let free = permits.open_approvals().filter(|(pod, _)| permits.time_hold(pod).is_none());
    free.map(|(_, approval)| approval.key.name.clone()).collect()
}
