//! Gives each move of a sketch the best host that keeps the sketch whole.
//!
//! The search fills the tightest gaps, as that leaves most for the others. Once every workload has a place, rules
//! and load decide.

use foldhash::HashMap;

use super::roles::PodRoles;
use crate::{
    framework::Draft,
    layout::{NodeId, PodId},
    load::{Guest, millionths},
    model::Resources,
    rearrange::Sketch,
};

/// No move may be under way, and the simulation ends as it was. `None` if no target was changed.
pub(super) fn improve(draft: &mut Draft<'_>, sketch: &Sketch, roles: &PodRoles<'_>) -> Option<Sketch> {
    let mut best: Option<Sketch> = None;
    // The second pass uses the room that the first has left.
    for _ in 0..2 {
        let (start, last) = (draft.simulation.checkpoint(), best.as_ref().unwrap_or(sketch));
        last.emptied.iter().for_each(|node| draft.simulation.cordon(*node));
        let moves = choose_targets(draft, last, roles);
        draft.simulation.rollback(start);
        match moves {
            Some(moves) if moves != last.moves => best = Some(Sketch { moves, ..sketch.clone() }),
            _ => break,
        }
    }
    best
}

/// Lands the moves one after another. `None` if an earlier choice leaves a later move no host.
fn choose_targets(
    draft: &mut Draft<'_>,
    sketch: &Sketch,
    roles: &PodRoles<'_>,
) -> Option<Vec<(PodId, NodeId)>> {
    let mut moves = busiest_first(draft, sketch);
    let mut later = Later::default();
    for &(pod, target) in &moves {
        later.planned.insert(pod, target);
        later.arrivals.entry(target).or_default().add(&draft.layout().replacement(pod).requests);
    }
    for (pod, target) in &mut moves {
        later.planned.remove(pod);
        later.arrivals.entry(*target).or_default().subtract(&draft.layout().replacement(*pod).requests);
        if roles.is_ours(*pod) {
            *target = best_target(draft, roles, (*pod, *target), &later, sketch.place)?;
        }
        draft.simulation.relocate(*pod, *target);
    }
    Some(moves)
}

/// The moves that are still to come.
#[derive(Default)]
struct Later {
    planned: HashMap<PodId, NodeId>,
    arrivals: HashMap<NodeId, Resources>,
}

/// The busiest need the calm hosts most. Moves that make room for others keep their order, and stay ahead.
fn busiest_first(draft: &Draft<'_>, sketch: &Sketch) -> Vec<(PodId, NodeId)> {
    let (layout, load, mut moves) = (draft.layout(), draft.load(), sketch.moves.clone());
    let mut is_target = vec![false; layout.nodes().count()];
    moves.iter().for_each(|(_, target)| is_target[target.index()] = true);
    let free =
        moves.iter().rposition(|(pod, _)| is_target[layout.home(*pod).index()]).map_or(0, |last| last + 1);
    moves[free..].sort_by_cached_key(|(pod, _)| {
        let peak = |guest: &Guest<'_>| {
            let peak = guest.pattern.week().peak(load.contention().length).map_or(0.0, |(cores, _)| cores);
            millionths(guest.demand.cpu.level.max(peak.into()))
        };
        std::cmp::Reverse((load.guest(*pod).map(peak), layout.replacement(*pod).requests.memory))
    });
    moves
}

fn best_target(
    draft: &Draft<'_>,
    roles: &PodRoles<'_>,
    (pod, planned): (PodId, NodeId),
    later: &Later,
    place: Option<NodeId>,
) -> Option<NodeId> {
    let (layout, hosts) = (draft.layout(), roles.hosts_for(draft, pod));
    let requests = &layout.replacement(pod).requests;
    let mut friends: Vec<PodId> =
        hosts.appraisal().friends().filter(|it| later.planned.contains_key(it)).collect();
    friends.sort_unstable();
    friends.dedup();
    let mut best = None;
    for node in layout.nodes().filter(|node| !layout.is_closed(*node) && layout.has_room(*node, requests)) {
        let mut wanted = later.arrivals.get(&node).cloned().unwrap_or_default();
        wanted.add(requests);
        let keeps_sketch = node == planned || (Some(node) != place && layout.has_room(node, &wanted));
        if !keeps_sketch || hosts.check_fit(node).is_err() || hosts.check_aims(node).is_err() {
            continue;
        }
        // The first of a group that prefers to be together chooses for them all.
        for friend in friends.iter().filter(|friend| later.planned.get(friend) != Some(&node)) {
            wanted.add(&layout.replacement(*friend).requests);
        }
        let (splits_group, rank) = (!friends.is_empty() && !layout.has_room(node, &wanted), hosts.rank(node));
        let merit = (rank.rules_lost, splits_group, rank, node);
        if best.is_none_or(|best| merit < best) {
            best = Some(merit);
        }
    }
    best.map(|(.., node)| node)
}
