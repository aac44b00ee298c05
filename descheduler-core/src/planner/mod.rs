//! The one planner. It is deterministic, and takes the time as an argument.

mod evacuation;
pub(crate) mod gaps;
mod mandate;
mod rearrangement;
mod recheck;
mod size;

use std::collections::BTreeMap;

pub use evacuation::{Agenda, EVACUATE, Foresight, Order, cordons_last, foresee, stays_for_good};
use jiff::Timestamp;
pub use mandate::is_rearranging;
pub(crate) use rearrangement::rearrange_within;
pub use rearrangement::{Rearranged, Rearrangement, Verdict, rearrange};
pub(crate) use recheck::emptied_by;
pub use recheck::{recheck, verify};
pub use size::Size;

use crate::{
    framework::{Cycle, Draft, Facts, Observation, Pipeline, Point, Stop, some_of},
    history::History,
    model::{Cluster, Kind, Name},
    plan::{Move, Pause, PauseReason, Plan, Severity},
    policy::Policy,
    reason::Reason,
    simulation::Simulation,
    usage::Usage,
};

/// The pods, by UID, that could not be moved earlier in this cycle, and why.
pub type Refusals = BTreeMap<Name, Reason>;

static NO_REFUSALS: Refusals = Refusals::new();

#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Input<'a> {
    pub policy: &'a Policy,
    pub cluster: &'a Cluster,
    pub usage: &'a Usage,
    pub history: &'a History,
    pub now: Timestamp,
    refused: &'a Refusals,
    sent: &'a [Move],
    pub(crate) agenda: Agenda<'a>,
    emptied: Option<&'a [Name]>,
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
            agenda: Agenda::Cycle,
            emptied: None,
        }
    }

    #[doc(hidden)]
    pub fn with_agenda(self, agenda: Agenda<'a>) -> Self {
        Self { agenda, ..self }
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
        let Self { policy, cluster, usage, history, now, refused, sent, .. } = *self;
        Draft::new(
            Facts { guardrails: &policy.guardrails, cluster, usage, history, now, refused, sent },
            observer,
        )
    }
}

pub fn plan(input: &Input<'_>) -> Plan {
    run(input, input.draft(None)).0
}

/// Plans, and tells `observer` of each step as it happens.
pub fn plan_observed(input: &Input<'_>, observer: &mut dyn FnMut(Observation<'_>)) -> Plan {
    run(input, input.draft(Some(observer))).0
}

/// The plan, and the simulation in which its moves have started.
pub(crate) fn run<'a>(input: &Input<'_>, mut draft: Draft<'a>) -> (Plan, Simulation<'a>) {
    let paused = run_strategies(input, &mut draft);
    draft.finish(paused, input.policy.document().soft_tainter)
}

fn pause(input: &Input<'_>) -> Option<Pause> {
    let cluster = input.cluster;
    let (reason, message) =
        if let Some(kind) = Kind::ALL.iter().find(|kind| kind.is_essential() && cluster.hides(**kind)) {
            (PauseReason::MissingRights, format!("grant list and watch on {}", kind.resource()))
        } else if let Err(problem) = input.policy.check(cluster) {
            (PauseReason::InvalidPolicy, problem)
        } else if let Some((upgrade, _)) = cluster.upgrades.entries().find(|(_, under_way)| **under_way) {
            (PauseReason::NodesUpdating, format!("waiting for Harvester's upgrade {upgrade} to end"))
        } else {
            let updating = cluster.nodes().filter(|node| node.updating).map(|node| &*node.name);
            (
                PauseReason::NodesUpdating,
                format!("waiting for the machine config update of {}", some_of(updating)?),
            )
        };
    Some(Pause { reason, message })
}

/// Runs every strategy, unless the cycle must pause or a node is being emptied.
pub(crate) fn run_strategies(input: &Input<'_>, draft: &mut Draft<'_>) -> Option<Pause> {
    for gap in gaps::find(input) {
        draft.note(Severity::Warning, None, gap);
    }
    if draft.nodes.len() < 2 {
        let message =
            format!("The cycle has {} ready node(s), so only finished pods can go", draft.nodes.len());
        draft.note(Severity::Info, None, message);
    }
    draft.failover = draft.failover();
    let paused = pause(input);
    if evacuation::advance(input, draft, paused.as_ref()) || input.agenda != Agenda::Cycle {
        draft.keeps_taints = true;
        return paused;
    }
    let pipelines = input.policy.pipelines.iter().filter(|_| paused.is_none());
    for pipeline in pipelines.clone() {
        for (name, plugin) in &pipeline.deschedule {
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
