//! The one planner. It is deterministic, and takes the time as an argument.

mod advice;
mod drains;
mod evacuation;
pub(crate) mod gaps;
mod headroom;
mod mobility;
mod rearrangement;
mod recheck;
mod roll;
mod size;
mod strays;

use std::collections::BTreeMap;

pub use crate::model::{EVACUATE, Order};
pub use advice::approved_moves;
pub use evacuation::{EvacuationPlan, PlanScope, plan_evacuation};
use jiff::Timestamp;
pub use mobility::{KubeVirtSettings, Mobility, Staying, mobility};
pub(crate) use rearrangement::rearrange_within;
pub use rearrangement::{Feasibility, Rearranged, Rearrangement, rearrange};
pub(crate) use recheck::{check_permits, emptied_by, verify_approved};
pub use recheck::{recheck, verify};
pub use roll::{
    Blocker, Hosts, MaxUnavailable, PeakLoad, Pool, Roll, RollRequest, Survival, Turn, roll, roll_observed,
};
pub use size::{Batch, Size};

use crate::{
    framework::{Cycle, Draft, Facts, HoldMode, Observation, Pipeline, Point, Stop},
    model::{Cluster, Kind, Name, Pod},
    plan::{Move, Pause, PauseReason, Plan, Recommendation, Severity, VmWithoutRoom},
    plugins::MAKE_ROOM,
    policy::Policy,
    reason::Reason,
    record::History,
    simulation::Simulation,
    usage::Usage,
};

/// The pods, by UID, that could not be moved earlier in this cycle, and why.
pub type Refusals = BTreeMap<Name, Reason>;

static NO_REFUSALS: Refusals = Refusals::new();

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub policy: &'a Policy,
    pub cluster: &'a Cluster,
    pub usage: &'a Usage,
    pub history: &'a History,
    pub now: Timestamp,
    refused: &'a Refusals,
    sent: &'a [Move],
    pub(crate) scope: PlanScope<'a>,
    emptied: Option<&'a [Name]>,
    hold_mode: HoldMode<'a>,
    standing: &'a [Recommendation],
}

impl<'a> Input<'a> {
    pub fn new(
        policy: &'a Policy,
        cluster: &'a Cluster,
        usage: &'a Usage,
        history: &'a History,
        now: Timestamp,
    ) -> Self {
        Self {
            policy,
            cluster,
            usage,
            history,
            now,
            refused: &NO_REFUSALS,
            sent: &[],
            scope: PlanScope::Cycle,
            emptied: None,
            hold_mode: HoldMode::Heed,
            standing: &[],
        }
    }

    pub fn with_scope(self, scope: PlanScope<'a>) -> Self {
        Self { scope, ..self }
    }

    /// The last plan's recommendations. One that is still worth its price keeps its target, and so its id.
    pub fn recommending(self, standing: &'a [Recommendation]) -> Self {
        Self { standing, ..self }
    }

    /// For a question that is not about this very moment, or moves that an admin wants whatever the time.
    pub(crate) fn at_any_time(self) -> Self {
        Self { hold_mode: HoldMode::AnyTime, ..self }
    }

    /// For planning again after a refusal. With all else the same, the moves before the refused one
    /// come out as they did, and the rest count on neither its cap nor its room.
    pub fn refusing(self, refused: &'a Refusals) -> Self {
        Self { refused, ..self }
    }

    /// For planning again in mid-cycle. Each move that was `sent` counts once against the caps, and one whose
    /// pod is still in the cluster is booked as under way.
    pub(crate) fn after(self, sent: &'a [Move]) -> Self {
        Self { sent, ..self }
    }

    /// For verifying a part of a rearrangement: these are the nodes that the whole of it empties.
    pub(crate) fn emptying(self, nodes: &'a [Name]) -> Self {
        Self { emptied: Some(nodes), ..self }
    }

    pub(crate) fn draft(&self, observer: Option<&'a mut dyn FnMut(Observation<'_>)>) -> Draft<'a> {
        Draft::new(self.facts(), observer)
    }

    pub(crate) fn facts(&self) -> Facts<'a> {
        let Self { policy, cluster, usage, history, now, refused, sent, hold_mode, .. } = *self;
        let hold_mode = if (self.scope, hold_mode) == (PlanScope::Approved, HoldMode::Heed) {
            HoldMode::Approved
        } else {
            hold_mode
        };
        Facts { guardrails: &policy.guardrails, cluster, usage, history, now, refused, sent, hold_mode }
    }
}

pub fn plan(input: &Input<'_>) -> Plan {
    advised(input, input.draft(None))
}

/// A plan without recommendations, which nobody would read.
pub(crate) fn plan_moves(input: &Input<'_>) -> Plan {
    run(input, input.draft(None)).0
}

/// Plans, and tells `observer` of each step as it happens.
pub fn plan_observed(input: &Input<'_>, observer: &mut dyn FnMut(Observation<'_>)) -> Plan {
    advised(input, input.draft(Some(observer)))
}

fn advised(input: &Input<'_>, mut draft: Draft<'_>) -> Plan {
    let paused = run_strategies(input, &mut draft);
    finish_advised(input, draft, paused)
}

/// Ends a draft on which the strategies have run, and adds the recommendations.
pub(crate) fn finish_advised(input: &Input<'_>, draft: Draft<'_>, paused: Option<Pause>) -> Plan {
    let were_holds_felt = draft.permits.were_felt.get();
    let (mut plan, _) = draft.finish(paused, input.policy.document().soft_tainter);
    advice::recommend(input, &mut plan, were_holds_felt);
    plan
}

/// The plan, and the simulation in which its moves have started.
pub(crate) fn run<'a>(input: &Input<'_>, mut draft: Draft<'a>) -> (Plan, Simulation<'a>) {
    let paused = run_strategies(input, &mut draft);
    draft.finish(paused, input.policy.document().soft_tainter)
}

pub(crate) fn pause(input: &Input<'_>) -> Option<Pause> {
    let cluster = input.cluster;
    if let Some(kind) = Kind::ALL.iter().find(|kind| kind.is_essential() && cluster.hides(**kind)) {
        let message = format!("grant list and watch on {}", kind.resource());
        return Some(Pause { reason: PauseReason::MissingRights, message });
    }
    let message = input.policy.check(cluster).err()?;
    Some(Pause { reason: PauseReason::InvalidPolicy, message })
}

/// Runs every strategy, unless the cycle must pause or a node is being emptied.
pub(crate) fn run_strategies(input: &Input<'_>, draft: &mut Draft<'_>) -> Option<Pause> {
    let gaps = gaps::dead_hosts(input.cluster).into_iter().chain(gaps::find(input));
    for gap in gaps.chain(strays::find(input.policy, input.cluster, input.now)) {
        draft.note(Severity::Warning, None, gap);
    }
    if draft.nodes.len() < 2 {
        let message =
            format!("The cycle has {} ready node(s), so only finished pods can go", draft.nodes.len());
        draft.note(Severity::Info, None, message);
    }
    if let Some(message) = gaps::stalled_migrations(&draft.simulation) {
        draft.note(Severity::Warning, None, message);
    }
    if let Some(update) = draft.updates.describe() {
        draft.note(Severity::Info, None, format!("Moves that can wait do so on the hosts of {update}"));
    }
    draft.failover = draft.failover();
    let paused = pause(input);
    let is_evacuating =
        !input.hold_mode.is_hypothetical() && evacuation::advance(input, draft, paused.as_ref());
    let runs_strategies = !is_evacuating && input.scope.runs_strategies();
    draft.keeps_taints |= !runs_strategies;
    if !input.scope.makes_room() {
        return paused;
    }
    drains::advance(input, draft, paused.as_ref(), is_evacuating);
    draft.vms_without_room = vms_without_room(input);
    if paused.is_some() || is_evacuating {
        return paused;
    }
    let pipelines = &input.policy.pipelines;
    // A VM that is down comes before whatever else a strategy may want.
    make_room_for_pending(draft, pipelines);
    if !runs_strategies {
        return paused;
    }
    for pipeline in pipelines {
        for (name, plugin) in pipeline.deschedule.iter().filter(|(name, _)| **name != *MAKE_ROOM) {
            run_strategy(draft, pipeline, name, Point::Deschedule, |cycle| plugin.deschedule(cycle));
        }
    }
    for pipeline in pipelines {
        for (name, plugin) in &pipeline.balance {
            run_strategy(draft, pipeline, name, Point::Balance, |cycle| plugin.balance(cycle));
        }
    }
    paused
}

/// As they stand before any room is made.
fn vms_without_room(input: &Input<'_>) -> Vec<VmWithoutRoom> {
    let mut strategies = input.policy.pipelines.iter().flat_map(|pipeline| &pipeline.deschedule);
    let message = if strategies.any(|(name, _)| **name == *MAKE_ROOM) {
        "it waits for other moves to end, or is outside the namespaces for which room is made"
    } else {
        "no room is made for it, as makeRoom is off"
    };
    let vms = input.cluster.launchers_without_room(input.now).filter_map(Pod::vm);
    vms.map(|vm| VmWithoutRoom { vm, is_helped: false, message: message.to_owned() }).collect()
}

/// Makes the room that drains and pending VMs need, as a cycle would, and so notes for whom it is kept.
pub(crate) fn keep_room(input: &Input<'_>, draft: &mut Draft<'_>) {
    drains::keep_room(input, draft);
    make_room_for_pending(draft, &input.policy.pipelines);
}

fn make_room_for_pending(draft: &mut Draft<'_>, pipelines: &[Pipeline]) {
    for pipeline in pipelines {
        for (name, plugin) in pipeline.deschedule.iter().filter(|(name, _)| **name == *MAKE_ROOM) {
            run_strategy(draft, pipeline, name, Point::Deschedule, |cycle| plugin.deschedule(cycle));
        }
    }
}

fn run_strategy(
    draft: &mut Draft<'_>,
    pipeline: &Pipeline,
    strategy: &Name,
    point: Point,
    run: impl FnOnce(&mut Cycle) -> Result<(), Stop>,
) {
    let (profile, moves_before) = (&*pipeline.name, draft.moves.len());
    draft.observe(Observation::StrategyStarted { profile, strategy, point });
    if let Err(stop) = run(&mut Cycle::new(draft, pipeline, strategy.clone()).at(point)) {
        let (severity, message) = match stop {
            Stop::Full => (Severity::Info, "Stopped at the limit of moves for a cycle".to_owned()),
            Stop::Failed(why) => (Severity::Error, why),
        };
        draft.note(severity, Some(strategy.clone()), message);
    }
    let moves = draft.moves.len() - moves_before;
    draft.observe(Observation::StrategyFinished { profile, strategy, point, moves });
}
