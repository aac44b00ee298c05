//! Asks the search for the steps that empty some nodes.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::Serialize;

use crate::{
    framework::Permits,
    model::{Name, Order, Pod},
    plan::{EvacuationState, Plan, Workload},
    planner::{
        Feasibility, Input, Rearranged, Rearrangement, Refusals, rearrange_within,
        rearrangement::keeping_data,
    },
    rearrange::Effort,
    reason::Cause,
    record::Record,
};

/// A workload rests once its move has failed this often within [`MEMORY`].
const ATTEMPTS: usize = 3;
const MEMORY: SignedDuration = SignedDuration::from_mins(10);
/// How long the watches and a quota's status may take to show the room that a move has freed.
const SETTLING: SignedDuration = SignedDuration::from_secs(15);

/// Every step that an evacuation has still to take.
#[derive(Serialize)]
pub struct EvacuationPlan {
    /// Its `kept` are the workloads that cannot leave now.
    #[serde(flatten)]
    pub plan: Plan,
    /// Why the others cannot leave either.
    pub obstacle: Option<String>,
    /// Why they must wait, if it is only for a window to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// Whether moves under way may be all that is in the way.
    #[serde(skip)]
    pub is_settling: bool,
}

impl EvacuationPlan {
    /// A partial evacuation goes ahead without the workloads that can never leave.
    pub fn is_possible(&self, is_partial: bool) -> bool {
        let is_stuck = self.plan.kept.iter().any(|kept| kept.reason.cause.lasts());
        self.obstacle.is_none() && (is_partial || !is_stuck)
    }
}

pub fn plan_evacuation(input: &Input<'_>, orders: &[Order]) -> EvacuationPlan {
    let nodes: Vec<Name> = orders.iter().map(|order| order.node.clone()).collect();
    let mut refusals = failing(input);
    refusals.extend(input.refused.clone());
    let careful = orders.iter().filter(|order| !order.delete_emptydir_data);
    refusals.extend(keeping_data(input.cluster, careful.map(|order| &order.node)));
    let input = input.refusing(&refusals);
    let input = if orders.iter().all(|order| order.overrides) { input.at_any_time() } else { input };
    let goal = Rearrangement::Empty { nodes, leave_behind: true, delete_emptydir_data: true };
    let Rearranged { plan, verdict, .. } = rearrange_within(&input, &goal, Effort::FULL);
    let lacks_room = verdict != Feasibility::Reached || without_room(&plan) > 0;
    let hold = lacks_room.then(|| hold_on_room(&input, &goal, &plan)).flatten();
    let obstacle = match verdict {
        _ if hold.is_some() => None,
        Feasibility::Reached => {
            let is_needed = |node: &Name| orders.iter().any(|order| order.node == *node && !order.is_partial);
            let stuck =
                plan.kept.iter().find(|kept| kept.reason.cause == Cause::NoRoom && is_needed(&kept.node));
            let why = stuck.and_then(|kept| kept.reason.detail.as_ref());
            why.map(|why| format!("no order of the moves that are allowed will do, because {why}"))
        }
        Feasibility::Impossible(why) => {
            Some(format!("no order of the moves that are allowed will do, because {why}"))
        }
        Feasibility::NoneFound(why) => Some(format!("no order of moves was found: {why}")),
    };
    EvacuationPlan { plan, is_settling: lacks_room && is_settling(&input), obstacle, hold }
}

impl EvacuationPlan {
    /// What a node that lacks room is to say, if time alone may bring that room.
    pub(super) fn delay(&self) -> Option<(EvacuationState, String)> {
        match &self.hold {
            Some(hold) => Some((EvacuationState::Waiting, hold.clone())),
            None => self
                .is_settling
                .then(|| (EvacuationState::Emptying, "waiting for the moves under way".to_owned())),
        }
    }
}

fn without_room(plan: &Plan) -> usize {
    plan.kept.iter().filter(|kept| kept.reason.cause == Cause::NoRoom).count()
}

/// The window that keeps a VM from making room, if the goal could be reached without it.
fn hold_on_room(input: &Input<'_>, goal: &Rearrangement, now: &Plan) -> Option<String> {
    let permits = Permits::new(input.facts());
    let later =
        permits.heeds_any_time().then(|| rearrange_within(&input.at_any_time(), goal, Effort::FULL))?;
    if without_room(&later.plan) >= without_room(now) {
        return None;
    }
    later.plan.evictions.iter().find_map(|planned| {
        let hold = permits.time_hold(input.cluster.pod(&planned.pod)?)?;
        Some(format!("{} cannot move yet, as {hold}", planned.workload))
    })
}

/// No backoff holds back a workload that has to leave, so this is what keeps it from being tried for ever.
fn failing(input: &Input<'_>) -> Refusals {
    let mut failures = BTreeMap::<(&Workload, &Name), Vec<&str>>::new();
    for Record { made, outcome, .. } in ours(input).filter(|it| has_ended_within(input, it, MEMORY)) {
        if let Some(why) = outcome.failure() {
            failures.entry((&made.workload, &made.node)).or_default().push(why);
        }
    }
    let refusal = |pod: &Pod| {
        let workload = pod.workload();
        let failures = failures.get(&(&workload, pod.node.as_ref()?)).filter(|all| all.len() >= ATTEMPTS)?;
        let why = format!("{} tries failed, the last because {}", failures.len(), failures.last()?);
        Some((pod.uid.clone(), Cause::BackedOff.with(why)))
    };
    input.cluster.pods().filter_map(refusal).collect()
}

/// Whether room is still changing hands.
fn is_settling(input: &Input<'_>) -> bool {
    let draft = input.draft(None);
    let layout = draft.layout();
    layout.pods().any(|id| layout.has_moved(id))
        || ours(input).any(|record| record.outcome.is_pending() || has_ended_within(input, record, SETTLING))
}

pub(super) fn ours<'i>(input: &Input<'i>) -> impl Iterator<Item = &'i Record> + use<'i> {
    input.history.records().iter().filter(|record| record.made.is_rearranging())
}

fn has_ended_within(input: &Input<'_>, record: &Record, span: SignedDuration) -> bool {
    record.ended.is_some_and(|ended| input.now.duration_since(ended) < span)
}
