//! Tests planned moves against the cluster as it is when they are about to be made.

use super::{Input, pause};
use crate::{
    framework::{Cycle, Eviction, Pipeline, Scope, guards},
    model::{Cluster, Pod},
    plan::{Method, Move},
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
    if planned.method.migrates() {
        return verify(input, std::slice::from_ref(planned)).pop().unwrap_or(Ok(()));
    }
    guards::check(&input.policy.guardrails, input.cluster, pod)?;
    match planned.target.as_deref() {
        Some(target) if !input.cluster.node(target).is_some_and(|node| node.ready && !node.cordoned) => {
            Err(Cause::Stale.with(format_args!("{target} no longer takes pods")))
        }
        _ => Ok(()),
    }
}

/// Whether each of some moves, made in this order, passes every guard, filter, budget, cap and fit check.
/// A move whose profile the policy lacks has no filters.
pub fn verify(input: &Input<'_>, moves: &[Move]) -> Vec<Result<(), Reason>> {
    let mut draft = input.draft(None);
    let (no_plugins, everything) = (Pipeline::default(), Scope::default());
    let check = |planned: &Move| {
        same_pod(input, planned)?;
        let pod =
            draft.layout().find_pod(&planned.pod).ok_or_else(|| Cause::Stale.with("its node is gone"))?;
        let mut eviction = Eviction::new(&everything, &planned.reason);
        if let Some(target) = &planned.target {
            eviction = eviction.to(draft
                .layout()
                .find_node(target)
                .ok_or_else(|| Cause::Stale.with(format_args!("{target} is gone")))?);
        }
        let pipeline = input.policy.pipeline_of(planned).unwrap_or(&no_plugins);
        let mut cycle = Cycle::new(&mut draft, pipeline, planned.strategy.clone());
        cycle.decide(pod, &mut eviction).map(|target| cycle.commit(pod, target, &eviction))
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
