//! Spares the scheduler's model from scoring every node for every pod.
//!
//! To one pod, most nodes differ only in their load. Of such a group only the best scored by load can win, and
//! the others change no node's score, except through their number.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Fit, scores::Scores};
use crate::{
    layout::{Layout, NodeId},
    model::{HOSTNAME_LABEL, Name},
};

/// What tells nodes apart for one pod, beside their load and its node rules.
#[derive(Default)]
pub(super) struct Distinctions {
    /// Topology keys in which each domain counts.
    pub keys: Vec<Name>,
    /// Topology keys in which only the domains of `hosts` are unlike the others.
    pub keys_near_hosts: Vec<Name>,
    /// The nodes of the pods that its rules are about.
    pub hosts: Vec<NodeId>,
}

pub(super) struct Shortlist {
    /// By name. Each passes the filters.
    pub nodes: Vec<NodeId>,
    /// How many nodes pass the filters, these included.
    pub feasible: usize,
}

impl Shortlist {
    /// Every one of `nodes`, but the pod's own, that has room and passes the filters.
    pub fn whole(fit: &Fit<'_, '_>, nodes: &[NodeId], scores: &Scores) -> Self {
        let mut nodes = nodes.to_vec();
        nodes.retain(|&node| {
            scores.of(node).is_some() && fit.home() != Some(node) && fit.passes_with_room(node)
        });
        Self { feasible: nodes.len(), nodes }
    }
}

/// The nodes that a set of node rules allows, divided by the values of some topology keys.
pub(super) struct Groups {
    /// By name.
    nodes: Vec<NodeId>,
    /// The nodes that the rules themselves score alike.
    undivided: Vec<Vec<NodeId>>,
    by_keys: HashMap<Vec<Name>, Partition>,
}

struct Partition {
    /// By node, `None` for one that the rules do not allow.
    group_of: Vec<Option<u32>>,
    /// By group.
    sizes: Vec<usize>,
}

/// What a walk from the best score down has found of one group.
#[derive(Clone, Copy, PartialEq)]
enum Leaders {
    Unseen,
    InTier(usize),
    Refused,
}

impl Groups {
    pub fn new<Merit: Ord>(nodes: Vec<NodeId>, merit: impl Fn(NodeId) -> Merit) -> Self {
        Self { undivided: divide(&nodes, merit).collect(), nodes, by_keys: HashMap::default() }
    }

    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    pub fn shortlist(&mut self, fit: &Fit<'_, '_>, of: Distinctions, scores: &Scores) -> Shortlist {
        let (layout, Distinctions { mut keys, keys_near_hosts, mut hosts }) = (fit.layout, of);
        keys.extend(keys_near_hosts.into_iter().filter(|key| !names_one_node(layout, key)));
        keys.sort_unstable();
        keys.dedup();
        let partition =
            self.by_keys.entry(keys).or_insert_with_key(|keys| Partition::new(layout, &self.undivided, keys));
        hosts.extend(fit.home());
        hosts.sort_unstable();
        hosts.dedup();
        hosts.retain(|host| partition.group(*host).is_some());

        let mut shortlist = Shortlist::whole(fit, &hosts, scores);
        partition.add_leaders(&mut shortlist, fit, scores, &hosts);
        shortlist.nodes.sort();
        shortlist
    }
}

impl Partition {
    fn new(layout: &Layout<'_>, undivided: &[Vec<NodeId>], keys: &[Name]) -> Self {
        let values = |node| Vec::from_iter(keys.iter().map(|key| layout.node(node).labels.get(key)));
        let mut partition = Self { group_of: vec![None; layout.nodes().count()], sizes: Vec::new() };
        for group in undivided.iter().flat_map(|group| divide(group, values)) {
            for node in &group {
                partition.group_of[node.index()] = Some(partition.sizes.len() as u32);
            }
            partition.sizes.push(group.len());
        }
        partition
    }

    fn group(&self, node: NodeId) -> Option<usize> {
        self.group_of[node.index()].map(|group| group as usize)
    }

    /// Adds the best scored nodes of each group that passes the filters. `hosts` are sorted, and left out.
    fn add_leaders(&self, shortlist: &mut Shortlist, fit: &Fit<'_, '_>, scores: &Scores, hosts: &[NodeId]) {
        let mut with_room = self.sizes.clone();
        let mut leave_out = |node| self.group(node).into_iter().for_each(|group| with_room[group] -= 1);
        scores.without_room().for_each(&mut leave_out);
        hosts.iter().copied().filter(|host| scores.of(*host).is_some()).for_each(leave_out);

        let mut unseen = with_room.iter().filter(|count| **count > 0).count();
        let mut leaders = vec![Leaders::Unseen; with_room.len()];
        for (tier, nodes) in scores.tiers().enumerate() {
            if unseen == 0 {
                break;
            }
            nodes.for_each(|node| {
                let Some(group) = self.group(node) else { return };
                let is_beaten = ![Leaders::Unseen, Leaders::InTier(tier)].contains(&leaders[group]);
                if is_beaten || hosts.binary_search(&node).is_ok() {
                    return;
                }
                if leaders[group] == Leaders::Unseen {
                    unseen -= 1;
                    // The filters pass all of a group or none.
                    if !fit.passes_with_room(node) {
                        leaders[group] = Leaders::Refused;
                        return;
                    }
                    leaders[group] = Leaders::InTier(tier);
                    shortlist.feasible += with_room[group];
                }
                shortlist.nodes.push(node);
            });
        }
    }
}

/// Whether each node is a domain of its own, so that no host shares one.
fn names_one_node(layout: &Layout<'_>, key: &Name) -> bool {
    **key == *HOSTNAME_LABEL && layout.topologies().of_label(layout, key).domains() == layout.nodes().count()
}

fn divide<Mark: Ord>(nodes: &[NodeId], mark: impl Fn(NodeId) -> Mark) -> impl Iterator<Item = Vec<NodeId>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| groups.entry(mark(*node)).or_default().push(*node));
    groups.into_values()
}
