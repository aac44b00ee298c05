//! Chooses the hosts of the next turn, so that few VMs have to move twice.
//!
//! A VM moves only once if it lands on a finished host. So the host that goes next is the one that adds most room,
//! among those whose workloads the finished hosts can hold. Where there is none, as at the start, each likely
//! choice is played a few turns ahead.

use std::cmp::Reverse;

use crate::{
    framework::{Draft, Leavers, NodeId, Request},
    layout::Layout,
    model::{Ground, Resources, Stage},
    rearrange::{Effort, SearchGoal},
};

/// How many choices are played ahead, and how far. By then the finished hosts usually have room to spare.
const OPENINGS: usize = 8;
const TURNS_AHEAD: usize = 4;
/// How many choices are tried for a turn that is not played ahead.
const TRIES: usize = 3;
/// How many pairs of a workload and a host the tries of a whole round may look at.
const MOST_WORK: usize = 1_500_000;
/// A turn that needs others to make room counts as this many second moves more than it has workloads.
const MAKING_ROOM: usize = 4;

pub(super) struct Chooser {
    at_once: usize,
    /// The resource that the cluster is shortest of.
    amount: fn(&Resources) -> i64,
    work: usize,
}

impl Chooser {
    pub fn new(layout: &Layout<'_>, at_once: usize) -> Self {
        let fullness = |amount: fn(&Resources) -> i64| {
            let taken: f64 = layout.nodes().map(|node| amount(layout.reserved(node)) as f64).sum();
            let all: f64 = layout.nodes().map(|node| amount(&layout.node(node).allocatable) as f64).sum();
            taken / all.max(1.0)
        };
        let mut amount: fn(&Resources) -> i64 = |it| it.memory;
        for other in [|it: &Resources| it.cpu, Resources::hugepages] {
            if fullness(other) > fullness(amount) {
                amount = other;
            }
        }
        Self { at_once, amount, work: 0 }
    }

    /// Some of `waiting`, which must not be empty. The simulation ends as it was.
    pub fn choose(&mut self, draft: &mut Draft<'_>, waiting: &[NodeId]) -> Vec<NodeId> {
        let mut choices = self.choices(draft.layout(), waiting, OPENINGS);
        let (mut best, mut fewest) = (0, usize::MAX);
        for (index, choice) in choices.iter().enumerate() {
            if self.work >= MOST_WORK || choices.len() == 1 {
                break;
            }
            let start = draft.simulation.checkpoint();
            let now = self.play(draft, choice);
            let later = if now == 0 || now >= fewest { 0 } else { self.play_on(draft, waiting) };
            draft.simulation.rollback(start);
            if now + later < fewest {
                (best, fewest) = (index, now + later);
            }
            if fewest == 0 {
                break;
            }
        }
        choices.swap_remove(best)
    }

    /// The second moves of the next few turns, each of which is the best of a few tries.
    fn play_on(&mut self, draft: &mut Draft<'_>, waiting: &[NodeId]) -> usize {
        let (mut waiting, mut second_moves) = (waiting.to_vec(), 0);
        for _ in 0..TURNS_AHEAD {
            waiting.retain(|node| draft.layout().stage(*node) == Some(Stage::Pending));
            let mut best: Option<(usize, Vec<NodeId>)> = None;
            for choice in self.choices(draft.layout(), &waiting, TRIES) {
                let start = draft.simulation.checkpoint();
                let cost = self.play(draft, &choice);
                draft.simulation.rollback(start);
                if best.as_ref().is_none_or(|(least, _)| cost < *least) {
                    best = Some((cost, choice));
                }
                if cost == 0 {
                    break;
                }
            }
            let Some((_, choice)) = best else { break };
            second_moves += self.play(draft, &choice);
        }
        second_moves
    }

    /// Plays one turn on the simulation, and returns its second moves.
    fn play(&mut self, draft: &mut Draft<'_>, nodes: &[NodeId]) -> usize {
        let layout = draft.layout();
        let workloads: usize = nodes.iter().map(|node| layout.pods_on(*node).len()).sum();
        self.work += workloads.max(1) * layout.nodes().count();
        let states: Vec<_> = nodes.iter().map(|node| (*node, layout.state(*node))).collect();
        nodes.iter().for_each(|node| draft.simulation.set_stage(*node, Some(Stage::Emptying)));
        let request = Request {
            goal: SearchGoal::Empty(nodes),
            leavers: Leavers::Ours,
            leave_behind: true,
            movers: &[],
            ground: Ground::MakingRoom,
            effort: Effort::LEAST,
        };
        let second_moves = draft.empty_at_once(nodes, &request);
        for (node, state) in states {
            draft.simulation.set_state(node, state);
            draft.simulation.set_stage(node, Some(Stage::Done));
        }
        second_moves.unwrap_or(workloads + MAKING_ROOM)
    }

    /// The hosts that might go next, the likeliest first.
    fn choices(&self, layout: &Layout<'_>, waiting: &[NodeId], most: usize) -> Vec<Vec<NodeId>> {
        let taken = |node: NodeId| (self.amount)(layout.reserved(node));
        let free =
            |node: NodeId| (self.amount)(&layout.node(node).allocatable).saturating_sub(taken(node)).max(0);
        let is_finished =
            |node: &NodeId| !layout.is_closed(*node) && layout.stage(*node) != Some(Stage::Pending);
        let room = layout.nodes().filter(is_finished).map(free).fold(0, i64::saturating_add);
        let share = room / self.at_once as i64;
        let mut nodes = waiting.to_vec();
        nodes.sort_by_cached_key(|&node| {
            let excess = taken(node).saturating_sub(share).max(0) as f64 / taken(node).max(1) as f64;
            let vms = if excess > 0.0 {
                layout.running_on(node).filter(|it| layout.runs_vm(*it)).count()
            } else {
                0
            };
            // A cordoned host stays so, and adds no room.
            ((excess * vms as f64).ceil() as usize, layout.is_closed(node), Reverse(free(node)))
        });
        let size = self.at_once.min(nodes.len()).max(1);
        nodes.windows(size).take(most).map(<[NodeId]>::to_vec).collect()
    }
}
