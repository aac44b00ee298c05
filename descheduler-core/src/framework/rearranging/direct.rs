//! Empties the hosts of a round of maintenance without moving anyone else.
//!
//! A round has a turn for every host, so a turn looks only at its own workloads where it can. The search over the
//! whole cluster is left for the turns that need room to be made.

use std::cmp::Reverse;

use super::{Found, Request, roles::PodRoles, steps};
use crate::{
    framework::{Draft, NodeId, PodId, gate::RoundImpact},
    layout::Layout,
    model::Stage,
    rearrange::{Freedom, Sketch},
};

/// Once this many hosts have been ranked, the first with nothing against it will do.
const ENOUGH_HOSTS: usize = 48;

#[derive(Default)]
struct TurnMoves {
    moves: Vec<(PodId, NodeId)>,
    /// Less is better.
    drawbacks: Drawbacks,
    /// The memory of the VMs that will have to move again.
    spilled: i64,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Drawbacks {
    rules_lost: i64,
    overloads: usize,
    second_moves: usize,
}

impl<'a> Draft<'a> {
    /// Lands the workloads of `nodes` on other hosts, and returns how many VMs will have to move again. `None` if
    /// others would have to make room. The nodes stay cordoned.
    pub fn empty_at_once(&mut self, nodes: &[NodeId], request: &Request<'_, 'a>) -> Option<usize> {
        nodes.iter().for_each(|node| self.simulation.cordon(*node));
        let roles = PodRoles::of_leavers(self, request);
        let moves = best_placement(self, nodes, &roles)?.moves;
        moves.iter().for_each(|(pod, target)| self.simulation.relocate(*pod, *target));
        let layout = self.layout();
        Some(moves.iter().filter(|(pod, target)| layout.runs_vm(*pod) && is_to_come(layout, *target)).count())
    }
}

/// The nodes must be cordoned. It leaves the simulation changed.
pub(super) fn find<'a>(
    draft: &mut Draft<'a>,
    nodes: &[NodeId],
    request: &Request<'_, 'a>,
    roles: &PodRoles<'_>,
) -> Option<Found> {
    let present = draft.simulation.checkpoint();
    draft.simulation.finish_all();
    let placement = best_placement(draft, nodes, roles);
    draft.simulation.rollback(present);
    let sketch = Sketch { moves: placement?.moves, emptied: nodes.to_vec(), place: None };
    steps::arrange(draft, sketch, request.goal, roles).ok()
}

fn best_placement(draft: &mut Draft<'_>, nodes: &[NodeId], roles: &PodRoles<'_>) -> Option<TurnMoves> {
    let layout = draft.layout();
    let mut leavers: Vec<PodId> = nodes.iter().flat_map(|node| layout.running_on(*node)).collect();
    leavers.retain(|pod| roles.freedom[pod.index()] == Freedom::WithNode);
    leavers.sort_by_cached_key(|pod| {
        let requests = &layout.replacement(*pod).requests;
        (Reverse((layout.runs_vm(*pod), requests.all_memory(), requests.cpu)), *pod)
    });
    let plain = place(draft, &leavers, roles, 0)?;
    if plain.drawbacks.second_moves < 2 {
        return Some(plain);
    }
    // What the finished hosts cannot hold had better be a few large VMs than many small ones.
    let other = place(draft, &leavers, roles, plain.spilled);
    Some(other.filter(|other| other.drawbacks < plain.drawbacks).unwrap_or(plain))
}

/// Gives each its best host in turn, but sends the first `to_spill` bytes to hosts that are yet to come.
fn place(draft: &mut Draft<'_>, leavers: &[PodId], roles: &PodRoles<'_>, to_spill: i64) -> Option<TurnMoves> {
    let (start, mut placement) = (draft.simulation.checkpoint(), TurnMoves::default());
    for (index, &pod) in leavers.iter().enumerate() {
        let choose = |spills| best_target(draft, roles, pod, &leavers[index + 1..], spills);
        let spill = if placement.spilled < to_spill { choose(true) } else { None };
        let Some(target) = spill.or_else(|| choose(false)) else { break };
        let rank = roles.hosts_for(draft, pod).rank(target);
        placement.drawbacks.rules_lost += rank.rules_lost;
        placement.drawbacks.overloads += usize::from(rank.round_impact == RoundImpact::Overloaded);
        if draft.layout().runs_vm(pod) && is_to_come(draft.layout(), target) {
            placement.drawbacks.second_moves += 1;
            placement.spilled =
                placement.spilled.saturating_add(draft.layout().replacement(pod).requests.all_memory());
        }
        draft.simulation.relocate(pod, target);
        placement.moves.push((pod, target));
    }
    draft.simulation.rollback(start);
    (placement.moves.len() == leavers.len()).then_some(placement)
}

fn best_target(
    draft: &Draft<'_>,
    roles: &PodRoles<'_>,
    pod: PodId,
    later: &[PodId],
    spills: bool,
) -> Option<NodeId> {
    let (layout, hosts) = (draft.layout(), roles.hosts_for(draft, pod));
    let requests = &layout.replacement(pod).requests;
    // The first of a group that prefers to be together chooses for them all.
    let (friends, mut for_group) = (Vec::from_iter(hosts.appraisal().friends()), requests.clone());
    for friend in later.iter().filter(|other| friends.contains(other)) {
        for_group.add(&layout.replacement(*friend).requests);
    }

    let mut nodes: Vec<NodeId> =
        layout.nodes().filter(|node| !layout.is_closed(*node) && layout.has_room(*node, requests)).collect();
    nodes.retain(|node| !spills || is_to_come(layout, *node));
    let sign = if hosts.is_in_round() { 1 } else { -1 };
    nodes.sort_by_cached_key(|node| (is_to_come(layout, *node), sign * layout.free_memory(*node)));

    let mut best = None;
    let admitted =
        nodes.into_iter().filter(|node| hosts.check_fit(*node).is_ok() && hosts.check_aims(*node).is_ok());
    for (ranked, node) in admitted.enumerate() {
        let (rank, splits_group) = (hosts.rank(node), !layout.has_room(node, &for_group));
        let merit = (rank.rules_lost, splits_group, rank, node);
        let (rules_lost, splits_group, rank, _) = *best.insert(best.map_or(merit, |best| merit.min(best)));
        if ranked >= ENOUGH_HOSTS
            && rules_lost <= 0
            && !splits_group
            && rank.round_impact != RoundImpact::Overloaded
        {
            break;
        }
    }
    best.map(|(.., node)| node)
}

fn is_to_come(layout: &Layout<'_>, node: NodeId) -> bool {
    layout.stage(node).is_some_and(|stage| stage != Stage::Done)
}
