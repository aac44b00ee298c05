//! Picks the emptiest node that will do, without looking at every node for every pod.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Layout, NodeId};
use crate::model::Resources;

/// A node's CPU share plus its memory share, in fixed point so that equal shares tie exactly.
type Share = u64;

/// Nodes that may receive pods, kept in order of load as moves are booked.
pub struct Targets {
    ranking: BTreeSet<(Share, NodeId)>,
    shares: HashMap<NodeId, Share>,
    /// The most CPU and memory that any of them has.
    largest: Resources,
    changes_seen: usize,
}

impl Targets {
    pub fn new(layout: &Layout<'_>, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let nothing = Resources::default();
        let shares: HashMap<_, _> =
            nodes.into_iter().map(|node| (node, share_with(layout, node, &nothing))).collect();
        let mut largest = Resources::default();
        for node in shares.keys() {
            largest.combine(&layout.node(*node).allocatable, i64::max);
        }
        let ranking = shares.iter().map(|(node, share)| (*share, *node)).collect();
        Self { ranking, shares, largest, changes_seen: layout.changes.len() }
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.shares.contains_key(&node)
    }

    /// Of the nodes that `accept`, the least loaded once it has `requests` too; ties go by name.
    pub(crate) fn emptiest(
        &mut self,
        layout: &Layout<'_>,
        requests: &Resources,
        mut accept: impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        self.catch_up(layout);
        let least_growth = share(requests.cpu, requests.memory, &self.largest);
        let mut best: Option<(Share, NodeId)> = None;
        for &(before, node) in &self.ranking {
            if best.is_some_and(|best| (before.saturating_add(least_growth), node) > best) {
                break;
            }
            let after = || (share_with(layout, node, requests), node);
            if best.is_none_or(|best| after() < best) && accept(node) {
                best = Some(after());
            }
        }
        best.map(|(_, node)| node)
    }

    fn catch_up(&mut self, layout: &Layout<'_>) {
        for node in layout.changes.iter().skip(self.changes_seen) {
            if let Some(known) = self.shares.get_mut(node) {
                self.ranking.remove(&(*known, *node));
                *known = share_with(layout, *node, &Resources::default());
                self.ranking.insert((*known, *node));
            }
        }
        self.changes_seen = layout.changes.len();
    }
}

fn share_with(layout: &Layout<'_>, node: NodeId, more: &Resources) -> Share {
    let requested = layout.requested(node);
    let (cpu, memory) =
        (requested.cpu.saturating_add(more.cpu), requested.memory.saturating_add(more.memory));
    share(cpu, memory, &layout.node(node).allocatable)
}

fn share(cpu: i64, memory: i64, of: &Resources) -> Share {
    let wide = |amount: i64, least: i64| amount.max(least) as u128;
    let (all_cpu, all_memory) = (wide(of.cpu, 1), wide(of.memory, 1));
    let sum = wide(cpu, 0) * all_memory + wide(memory, 0) * all_cpu;
    (sum.saturating_mul(1 << 40) / (all_cpu * all_memory)).try_into().unwrap_or(Share::MAX)
}
