//! Tests planned moves against the cluster as it is when they are about to be made.

use std::collections::BTreeSet;

use super::{Input, evacuation, pause};
use crate::{
    framework::{Cycle, Draft, Eviction, HoldMode, NO_PLUGINS, Permits, PodId, Purpose, Scope, guards},
    model::{Cluster, Drained, Ground, Name, Pod},
    plan::{Method, Move, Strategy},
    reason::{Cause, Reason},
};

/// Whether a move planned moments ago, on `planned_on`, still holds in `input.cluster`.
///
/// It is quick for an ordinary pod, for which the API server checks budgets. For a VM, whose move
/// passes no such check, it is [`verify`].
pub fn recheck(input: &Input<'_>, planned_on: &Cluster, planned: &Move) -> Result<(), Reason> {
    let pod = same_pod(input, planned)?;
    let unchanged =
        |was: &Pod| (&was.labels, &was.owners, was.marks) == (&pod.labels, &pod.owners, pod.marks);
    if !planned_on.pod(&planned.pod).is_some_and(unchanged) {
        return Err(Cause::Stale.with("its labels, annotations or owners changed"));
    }
    if planned.method.migrates() || planned.is_rearranging() {
        return verify(input, std::slice::from_ref(planned)).pop().unwrap_or(Ok(()));
    }
    guards::check(&input.policy.guardrails, input.cluster, pod)?;
    check_permits(input, planned)?;
    match planned.target.as_deref() {
        Some(target)
            if !input.cluster.node(target).is_some_and(|node| input.cluster.host_state(node).is_open()) =>
        {
            Err(Cause::Stale.with(format_args!("{target} no longer takes pods")))
        }
        _ => Ok(()),
    }
}

/// Whether levels, approvals, windows and a pause let a move begin now. It needs no simulation.
pub(crate) fn check_permits(input: &Input<'_>, planned: &Move) -> Result<(), Reason> {
    let Some(pod) = input.cluster.pod(&planned.pod).filter(|pod| pod.uid == planned.uid) else {
        return Ok(());
    };
    let (mut permits, emptied) = (Permits::new(input.facts()), input.emptied.unwrap_or_default());
    permits.hold_mode = hold_mode_of(input, planned, emptied, permits.hold_mode);
    if planned.strategy == Strategy::Empty && planned.is_rearranging() && emptied.contains(&planned.node) {
        return permits.check_time(pod);
    }
    permits.check_level(pod)?;
    permits.check_holds(pod)?;
    permits.check_target(pod, planned.target.as_deref())
}

fn hold_mode_of<'a>(
    input: &Input<'_>,
    planned: &Move,
    emptied: &[Name],
    usual: HoldMode<'a>,
) -> HoldMode<'a> {
    let is_urgent = || evacuation::orders(input).iter().any(|it| it.overrides && emptied.contains(&it.node));
    if planned.is_rearranging() && is_urgent() { HoldMode::AnyTime } else { usual }
}

/// Whether each of some moves, made in this order and step by step, passes every guard, filter, budget, cap and
/// fit check. A move whose profile the policy lacks has no filters. One that helps to empty a node passes its
/// workload's opt-outs only if these moves do empty that node.
pub fn verify(input: &Input<'_>, moves: &[Move]) -> Vec<Result<(), Reason>> {
    match input.emptied {
        Some(emptied) => rehearse(input, &mut input.draft(None), moves, emptied),
        None => verify(&input.emptying(&emptied_by(input, moves)), moves),
    }
}

/// Of the nodes that some moves claim to empty, those on which they leave nothing that could go. A saved plan
/// can be edited, so this is found by making the moves.
pub(crate) fn emptied_by(input: &Input<'_>, moves: &[Move]) -> Vec<Name> {
    // A window only puts a move off.
    let input = &input.at_any_time();
    let moves: Vec<Move> = moves.iter().filter(|planned| planned.is_rearranging()).cloned().collect();
    let claims = moves.iter().filter(|planned| planned.strategy == Strategy::Empty);
    let mut claimed = Vec::from_iter(claims.map(|planned| planned.node.clone()).collect::<BTreeSet<_>>());
    while !claimed.is_empty() {
        let mut draft = input.draft(None);
        let layout = draft.layout();
        let moving: BTreeSet<PodId> =
            layout.pods().filter(|id| layout.has_moved(*id) || draft.simulation.is_waiting(*id)).collect();
        cordon(&mut draft, &claimed);
        draft.simulation.finish_all();
        rehearse(input, &mut draft, &moves, &claimed);
        draft.simulation.finish_all();
        let layout = draft.layout();
        let could_go = |id: PodId| {
            let (pod, purpose) = (layout.pod(id), Purpose::needed(Ground::Leaving, layout.pod(id)));
            // A plan keeps an `emptyDir` unless it was told otherwise, and a host pod while anything else stays.
            !moving.contains(&id)
                && (pod.runs_vm() || pod.spec.empty_dir.is_none())
                && input.cluster.drained(pod) == Drained::Moves
                && draft.check_leaving(id).is_ok()
                && draft.gate(None).hosts_for(id, purpose).choose(layout.nodes()).is_ok()
        };
        let count = claimed.len();
        claimed
            .retain(|name| layout.find_node(name).is_some_and(|node| !layout.running_on(node).any(could_go)));
        // Otherwise a workload may have been excused because its only place was a node that is no longer claimed.
        if claimed.len() == count {
            break;
        }
    }
    claimed
}

fn cordon(draft: &mut Draft<'_>, names: &[Name]) {
    for name in names {
        draft.layout().find_node(name).into_iter().for_each(|node| draft.simulation.cordon(node));
    }
}

fn rehearse(
    input: &Input<'_>,
    draft: &mut Draft<'_>,
    moves: &[Move],
    emptied: &[Name],
) -> Vec<Result<(), Reason>> {
    cordon(draft, emptied);
    let (movers, mut step, mut moved) = (input.policy.movers(), None, BTreeSet::new());
    let usual = draft.permits.hold_mode;
    let check = |planned: &Move| {
        same_pod(input, planned)?;
        draft.permits.hold_mode = hold_mode_of(input, planned, emptied, usual);
        let find = |name: &Name| {
            draft.layout().find_node(name).ok_or_else(|| Cause::Stale.with(format_args!("{name} is gone")))
        };
        let pod =
            draft.layout().find_pod(&planned.pod).ok_or_else(|| Cause::Stale.with("its node is gone"))?;
        let target = planned.target.as_ref().map(find).transpose()?;
        // A saved plan can be edited, so only the goal says that a workload has to leave.
        let claimed = planned.ground().max(Ground::MakingRoom);
        if planned.is_rearranging() {
            // The caps hold for each step of a rearrangement, and for the whole of a cycle.
            if step.replace(planned.step).is_some_and(|earlier| earlier < planned.step) {
                draft.simulation.finish_all();
            }
            if moved.contains(&pod)
                || draft.simulation.is_waiting(pod)
                || draft.layout().node(draft.layout().home(pod)).name != planned.node
            {
                return Err(Cause::Moving.into());
            }
            let has_to_leave = planned.strategy == Strategy::Empty && emptied.contains(&planned.node);
            let ground = if has_to_leave { Ground::Leaving } else { claimed };
            draft.start(pod, target, &movers, ground, &planned.strategy, &planned.reason)?;
            moved.insert(pod);
            return Ok(());
        }
        let purpose = Purpose { ground: claimed, aim: None, is_aimed: planned.method == Method::Migrate };
        let eviction = Eviction::new(Scope::everything(), &planned.reason);
        let eviction = target.into_iter().fold(eviction, Eviction::to).with(purpose);
        let pipeline = input.policy.pipeline_of(planned).unwrap_or(&NO_PLUGINS);
        Cycle::new(draft, pipeline, planned.strategy.clone().into()).make(pod, eviction).map(drop)
    };
    moves.iter().map(check).collect()
}

/// The pod that the move was planned for, if it is still that pod and of the kind that the move assumes.
fn same_pod<'c>(input: &Input<'c>, planned: &Move) -> Result<&'c Pod, Reason> {
    if let Some(paused) = pause(input) {
        return Err(Cause::Stale.with(paused.message));
    }
    let pod = input
        .cluster
        .pod(&planned.pod)
        .filter(|pod| pod.uid == planned.uid && pod.node.as_ref() == Some(&planned.node));
    let pod = pod.ok_or_else(|| Cause::Stale.with("the pod is gone"))?;
    // A saved plan can be edited, and an ordinary eviction of a launcher could stop its VM.
    if pod.runs_vm() == (planned.method == Method::Evict) || pod.workload() != planned.workload {
        return Err(Cause::Stale.with("the pod is not what the plan took it for"));
    }
    Ok(pod)
}

/// [`verify`], but a cycle's move whose profile the policy lacks fails, as no filter would be asked about it.
pub(crate) fn verify_approved(input: &Input<'_>, moves: &[Move]) -> Vec<Result<(), Reason>> {
    let has_profile =
        |planned: &Move| match planned.is_rearranging() || input.policy.pipeline_of(planned).is_some() {
            true => Ok(()),
            false => Err(Cause::Stale.with(format_args!("the policy has no profile {}", planned.profile))),
        };
    let verdicts = verify(input, moves).into_iter().zip(moves);
    verdicts.map(|(verdict, planned)| verdict.and_then(|()| has_profile(planned))).collect()
}
