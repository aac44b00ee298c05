//! Why a pod has no node, and what would help.

use serde::Serialize;

use super::NodeVerdict;
use crate::{
    layout::NodeId,
    model::{Key, Name},
    placement::Fit,
    plan::{Move, Note, Workload},
    planner::{Feasibility, Input, Rearrangement, rearrange},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub pod: Key,
    pub workload: Workload,
    /// Every node, as it is now.
    pub nodes: Vec<NodeVerdict>,
    /// Whether room can be made for it.
    #[serde(flatten)]
    pub verdict: Feasibility,
    /// The moves that would make it, and where.
    pub evictions: Vec<Move>,
    pub place: Option<Name>,
    /// The smallest node of which a new copy would take it.
    pub node_to_copy: Option<Name>,
    pub notes: Vec<Note>,
}

/// `None` unless there is such a pod, and it waits for a node.
pub fn explain_pending(input: &Input<'_>, key: &Key) -> Option<Pending> {
    let pod = input.cluster.pod(key).filter(|pod| pod.node.is_none() && !pod.is_finished())?;
    let draft = input.draft(None);
    let (layout, fit) = (draft.layout(), Fit::pending(draft.layout(), pod));

    let would_do = |node: &NodeId| {
        let mut left = layout.node(*node).allocatable.clone();
        let fixtures =
            layout.running_on(*node).map(|id| layout.pod(id)).filter(|pod| pod.fixture().is_some());
        fixtures.chain([pod]).for_each(|pod| left.subtract(pod.requests()));
        [left.cpu, left.memory]
            .into_iter()
            .chain(left.others().map(|(_, amount)| amount))
            .all(|amount| amount >= 0)
            && !fit.objections(*node).any(|misfit| misfit.lasts())
    };
    let model = layout
        .nodes()
        .filter(would_do)
        .map(|node| layout.node(node))
        .min_by_key(|node| node.allocatable.memory);
    let found = rearrange(input, &Rearrangement::Fit(key.clone()));
    Some(Pending {
        pod: key.clone(),
        workload: pod.workload(),
        nodes: NodeVerdict::for_pending(layout, pod),
        verdict: found.verdict,
        evictions: found.plan.evictions,
        place: found.place,
        node_to_copy: model.map(|node| node.name.clone()),
        notes: found.plan.notes,
    })
}
