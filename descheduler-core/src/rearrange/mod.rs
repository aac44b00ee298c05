//! The search for a short sequence of moves that reaches a goal on a full cluster.
//!
//! It tries answers on an [`Assignment`], a model in plain numbers on which a try costs microseconds. Its
//! answer is only a sketch, which the gate then has to bear out. The search is deterministic, and is bounded
//! by the work that it has done.

mod assignment;
mod eligibility;
mod improve;
mod order;
mod packing;
mod proof;
mod rng;
mod settle;

use std::fmt;

pub(crate) use self::eligibility::Bans;
use self::{assignment::Assignment, improve::LocalSearch};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::Pod,
};

#[derive(Clone, Copy)]
pub(crate) enum SearchGoal<'g, 'a> {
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
pub(crate) struct Terms<'l> {
    /// By pod.
    pub freedom: &'l [Freedom],
    pub losses: &'l dyn Fn(PodId) -> Losses<'l>,
    /// `None` unless memory is overcommitted, and can run out although the requests fit.
    pub used_memory: Option<UsedMemory>,
}

/// In bytes.
pub(crate) struct UsedMemory {
    pub by_pod: Vec<i64>,
    /// By node, how much more it may use.
    pub free: Vec<i64>,
}

/// How much work a search may do, in looks at a node or a pod. Fifty million take just under a second.
#[derive(Clone, Copy)]
pub(crate) struct Effort(pub u64);

impl Effort {
    /// For a question that an admin is waiting on.
    pub const FULL: Self = Self(50_000_000);
    /// For a search in a cycle.
    pub const CYCLE: Self = Self(10_000_000);
    /// Enough for a few plain tries on a large cluster.
    pub const LEAST: Self = Self(400_000);
}

#[derive(Debug)]
pub(crate) struct Miss {
    /// No sequence of moves exists. Otherwise the search only found none.
    pub is_proven: bool,
    /// The proof would hold even if every workload could move.
    pub is_absolute: bool,
    pub why: String,
    /// The workload that stands most in the way.
    pub culprit: Option<PodId>,
}

impl Miss {
    pub fn blaming(self, culprit: Option<PodId>) -> Self {
        Self { culprit, ..self }
    }

    pub fn proven(why: impl fmt::Display) -> Self {
        Self { is_proven: true, is_absolute: false, why: why.to_string(), culprit: None }
    }

    pub fn unproven(why: impl fmt::Display) -> Self {
        Self { is_proven: false, is_absolute: false, why: why.to_string(), culprit: None }
    }
}

/// An answer that holds on the assignment.
#[derive(Clone)]
pub(crate) struct Sketch {
    /// In an order in which they can be made one after another. No pod moves twice.
    pub moves: Vec<(PodId, NodeId)>,
    /// The nodes that were to be emptied, or that packing leaves without workloads.
    pub emptied: Vec<NodeId>,
    /// The node that then fits the pod.
    pub place: Option<NodeId>,
}

/// No move may be under way in the layout.
pub(crate) fn sketch<'l, 'a>(
    layout: &'l Layout<'a>,
    goal: SearchGoal<'_, 'a>,
    terms: &'l Terms<'l>,
    bans: &'l Bans,
    effort: Effort,
) -> Result<Sketch, Miss> {
    let newcomer = if let SearchGoal::Fit(pod) = goal { Some(pod) } else { None };
    let mut search = LocalSearch::new(Assignment::new(layout, terms, newcomer, bans), effort);
    let emptied = match goal {
        SearchGoal::Pack(nodes) => search.pack(nodes),
        SearchGoal::Empty(nodes) => {
            let homeless = nodes.iter().flat_map(|node| search.assignment.close(node.index())).collect();
            search.house(homeless)?;
            nodes.to_vec()
        }
        SearchGoal::Fit(_) => {
            search.house(Vec::from_iter(search.assignment.newcomer()))?;
            Vec::new()
        }
    };
    let (order, assignment) =
        (search.orderer.order(&search.assignment).unwrap_or_default(), &search.assignment);
    let node_of = |guest: usize| assignment.guests[guest].at.map(|host| assignment.hosts[host].node);
    Ok(Sketch {
        moves: order
            .into_iter()
            .filter_map(|guest| assignment.guests[guest].pod.zip(node_of(guest)))
            .collect(),
        emptied,
        place: assignment.newcomer().and_then(node_of),
    })
}
