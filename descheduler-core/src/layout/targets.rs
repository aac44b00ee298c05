//! Picks the emptiest node that will do, without looking at every node for every pod.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Layout, NodeId};
use crate::model::{NodeRules, Resources, Taint};

/// A node's CPU share plus its memory share, in fixed point so that equal shares tie exactly.
type Share = u64;
type Ranking = BTreeSet<(Share, NodeId)>;

/// Nodes that may receive pods, kept in order of load as moves are booked.
pub struct Targets {
    /// One for each set of taints. Tainted nodes tend to be the emptiest, and most pods skip them all.
    rankings: Vec<Ranking>,
    /// For each node of the layout that is a target, its ranking and its share there.
    places: Vec<Option<(usize, Share)>>,
    /// The most CPU and memory that any of them has.
    largest: Resources,
    shifts_seen: usize,
}

impl Targets {
    pub fn new(layout: &Layout<'_>, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let (mut places, mut largest) = (vec![None; layout.hosts.len()], Resources::default());
        let (mut rankings, mut by_taints) = (Vec::new(), HashMap::<&[Taint], usize>::default());
        for id in nodes {
            let (node, share) = (layout.node(id), layout.share_with(id, &Resources::default()));
            let ranking = *by_taints.entry(&node.taints).or_insert_with(|| {
                rankings.push(Ranking::new());
                rankings.len() - 1
            });
            rankings[ranking].insert((share, id));
            places[id.index()] = Some((ranking, share));
            largest.combine(&node.allocatable, i64::max);
        }
        Self { rankings, places, largest, shifts_seen: layout.shifts.len() }
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.places[node.index()].is_some()
    }

    /// Of the nodes that `accept`, the least loaded once it has `requests` too; ties go by name.
    /// If there is none, every node was asked. `accept` must refuse a node whose taints `rules` bar.
    pub(crate) fn emptiest(
        &mut self,
        layout: &Layout<'_>,
        rules: &NodeRules,
        requests: &Resources,
        mut accept: impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        self.catch_up(layout);
        let is_barred = |ranking: &&Ranking| {
            ranking.first().is_some_and(|(_, node)| rules.barred_by(layout.node(*node)).is_some())
        };
        let least_growth = share(requests.cpu, requests.memory, &self.largest);
        let mut best: Option<(Share, NodeId)> = None;
        for ranking in self.rankings.iter().filter(|ranking| !is_barred(ranking)) {
            for &(before, node) in ranking {
                if best.is_some_and(|best| (before.saturating_add(least_growth), node) > best) {
                    break;
                }
                let after = || (layout.share_with(node, requests), node);
                if best.is_none_or(|best| after() < best) && accept(node) {
                    best = Some(after());
                }
            }
        }
        let mut barred = self.rankings.iter().filter(is_barred).flatten().copied();
        best.or_else(|| barred.find(|(_, node)| accept(*node))).map(|(_, node)| node)
    }

    fn catch_up(&mut self, layout: &Layout<'_>) {
        for node in layout.shifts.iter().skip(self.shifts_seen).flat_map(|it| it.from.iter().chain(&it.to)) {
            if let Some((ranking, share)) = &mut self.places[node.index()] {
                self.rankings[*ranking].remove(&(*share, *node));
                *share = layout.share_with(*node, &Resources::default());
                self.rankings[*ranking].insert((*share, *node));
            }
        }
        self.shifts_seen = layout.shifts.len();
    }
}

impl Layout<'_> {
    /// How full a node would be with `more` requested, for comparing it with another.
    pub(crate) fn share_with(&self, node: NodeId, more: &Resources) -> Share {
        let requested = self.requested(node);
        let (cpu, memory) =
            (requested.cpu.saturating_add(more.cpu), requested.memory.saturating_add(more.memory));
        share(cpu, memory, &self.node(node).allocatable)
    }
}

fn share(cpu: i64, memory: i64, of: &Resources) -> Share {
    let wide = |amount: i64, least: i64| amount.max(least) as u128;
    let (all_cpu, all_memory) = (wide(of.cpu, 1), wide(of.memory, 1));
    let sum = wide(cpu, 0) * all_memory + wide(memory, 0) * all_cpu;
    (sum.saturating_mul(1 << 40) / (all_cpu * all_memory)).try_into().unwrap_or(Share::MAX)
}
