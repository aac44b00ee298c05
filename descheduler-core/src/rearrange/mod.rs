//! The search for a short sequence of moves that reaches a goal on a full cluster.
//!
//! ```text
//! Simulation ─▶ Board ─▶ settle, improve, pack ─▶ an order ─▶ steps, each tried on the Simulation
//!                 ▲                                                      │
//!                 └────────────── the targets that it refused ───────────┘
//! ```
//!
//! The board is a model in plain numbers, on which a try costs microseconds. Only the simulation decides
//! whether a step is possible. The search is deterministic, and is bounded by the work that it has done.

mod board;
mod dice;
mod improve;
mod order;
mod packing;
mod proof;
mod settle;
mod steps;
mod welcome;

use std::fmt;

use self::{board::Board, improve::Search, welcome::Bans};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::Pod,
    simulation::{Caps, Simulation},
};

/// How often the search starts again after the simulation has refused its answer.
const ROUNDS: u64 = 6;

#[derive(Clone, Copy)]
pub(crate) enum Goal<'g, 'a> {
    /// Nothing that may move is left on these nodes.
    Empty(&'g [NodeId]),
    /// Some node fits this pod, which is on none.
    Fit(&'a Pod),
    /// As many of these nodes as can be are without workloads.
    Pack(&'g [NodeId]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freedom {
    /// It is no workload: it belongs to its node, or is ending.
    Fixture,
    /// It may not move, and so its node cannot be packed away.
    Pinned,
    /// It moves only to leave its node empty.
    WithNode,
    /// It may also move to make room for another.
    Free,
}

/// For one pod, how much worse its preferred rules are met on a node. `None` if it may not go there.
pub(crate) type Losses<'l> = Box<dyn Fn(NodeId) -> Option<i64> + 'l>;

/// What the caller tells the search.
pub(crate) trait Terms<'a> {
    fn freedom(&self, pod: PodId) -> Freedom;

    fn losses<'l>(&'l self, layout: &'l Layout<'a>, pod: PodId) -> Losses<'l>;

    /// The limits on the moves of one step.
    fn caps(&self) -> Caps;

    /// The thousandths of a core that a pod is expected to use.
    fn expected_cpu(&self, pod: PodId) -> i64;

    /// The thousandths of a core that a node's pods may use before it is overloaded.
    fn cpu_limit(&self, node: NodeId) -> i64;
}

/// How much work a search may do, in looks at a node or a pod. Fifty million take just under a second.
#[derive(Clone, Copy)]
pub(crate) struct Effort(pub u64);

impl Effort {
    /// For a question that an admin is waiting on.
    pub const FULL: Self = Self(50_000_000);
}

#[derive(Debug, Default)]
pub(crate) struct Found {
    /// The moves of a step run together, once the steps before have landed. None is empty.
    pub steps: Vec<Vec<(PodId, NodeId)>>,
    /// The nodes that were to be emptied, or that packing leaves without workloads.
    pub emptied: Vec<NodeId>,
    /// The node that then fits the pod.
    pub place: Option<NodeId>,
}

#[derive(Debug)]
pub(crate) struct Miss {
    /// No sequence of moves exists. Otherwise the search only found none.
    pub is_proven: bool,
    pub why: String,
}

impl Miss {
    pub fn proven(why: impl fmt::Display) -> Self {
        Self { is_proven: true, why: why.to_string() }
    }

    pub fn unproven(why: impl fmt::Display) -> Self {
        Self { is_proven: false, why: why.to_string() }
    }
}

/// Searches from the state in which every move under way has landed, and leaves the simulation as it was.
/// `terms` must pin the pods that are moving. No pod moves twice.
pub(crate) fn search<'a>(
    simulation: &mut Simulation<'a>,
    goal: Goal<'_, 'a>,
    terms: &dyn Terms<'a>,
    effort: Effort,
) -> Result<Found, Miss> {
    let start = simulation.checkpoint();
    if let Goal::Empty(nodes) = goal {
        nodes.iter().for_each(|node| simulation.cordon(*node));
    }
    let (present, mut bans, mut round) = (simulation.checkpoint(), Bans::default(), 0);
    let found = loop {
        simulation.finish_all();
        let effort = Effort(if round == 0 { effort.0 } else { effort.0 / ROUNDS });
        let sketch = sketch(simulation.layout(), goal, terms, &bans, effort);
        simulation.rollback(present);
        let refusal = match sketch.map(|sketch| steps::arrange(simulation, sketch, goal, terms)) {
            Ok(Ok(found)) => break Ok(found),
            Ok(Err(refusal)) => refusal,
            Err(miss) => break Err(Miss { is_proven: miss.is_proven && round == 0, ..miss }),
        };
        simulation.rollback(present);
        bans.extend(refusal.bans);
        round += 1;
        if round == ROUNDS {
            break Err(Miss::unproven(refusal.why));
        }
    };
    simulation.rollback(start);
    found
}

/// An answer that holds on the board.
struct Sketch {
    /// In an order in which they can be made one after another.
    moves: Vec<(PodId, NodeId)>,
    emptied: Vec<NodeId>,
    place: Option<NodeId>,
}

fn sketch<'a>(
    layout: &Layout<'a>,
    goal: Goal<'_, 'a>,
    terms: &dyn Terms<'a>,
    bans: &Bans,
    effort: Effort,
) -> Result<Sketch, Miss> {
    let newcomer = if let Goal::Fit(pod) = goal { Some(pod) } else { None };
    let mut search = Search::new(Board::new(layout, terms, newcomer, bans), effort);
    let emptied = match goal {
        Goal::Pack(nodes) => search.pack(nodes),
        Goal::Empty(nodes) => {
            let homeless = nodes.iter().flat_map(|node| search.board.close(node.index())).collect();
            search.house(homeless)?;
            nodes.to_vec()
        }
        Goal::Fit(_) => {
            search.house(Vec::from_iter(search.board.newcomer()))?;
            Vec::new()
        }
    };
    let (order, board) = (search.finish(), &search.board);
    let node_of = |guest: usize| board.guests[guest].at.map(|host| board.hosts[host].node);
    Ok(Sketch {
        moves: order.into_iter().filter_map(|guest| board.guests[guest].pod.zip(node_of(guest))).collect(),
        emptied,
        place: board.newcomer().and_then(node_of),
    })
}

/// A workload as an admin knows it: a VM by its own name.
pub(crate) fn name_of(pod: &Pod) -> String {
    pod.vm().map_or_else(|| format!("pod {}", pod.key), |vm| format!("VM {vm}"))
}
