//! Spares the scheduler's model from scoring every node for every pod.
//!
//! To one pod, most nodes differ only in their load. Of such a group only the best scored by load can win, and
//! the others change no node's score, except through their number.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Fit;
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
    /// Every one of `nodes` that has room and passes the filters.
    pub fn whole(fit: &Fit<'_, '_>, nodes: &[NodeId], scores: &[Option<u16>]) -> Self {
        let mut nodes: Vec<NodeId> =
            nodes.iter().copied().filter(|node| scores[node.index()].is_some()).collect();
        fit.sift(&mut nodes);
        Self { feasible: nodes.len(), nodes }
    }
}

/// The nodes that a set of node rules allows, divided by the values of some topology keys.
pub(super) struct Groups {
    /// By name.
    nodes: Vec<NodeId>,
    /// The nodes that the rules themselves score alike.
    undivided: Vec<Vec<NodeId>>,
    by_keys: HashMap<Vec<Name>, Vec<Vec<NodeId>>>,
}

impl Groups {
    pub fn new<Merit: Ord>(nodes: Vec<NodeId>, merit: impl Fn(NodeId) -> Merit) -> Self {
        Self { undivided: divide(&nodes, merit).collect(), nodes, by_keys: HashMap::default() }
    }

    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    /// `scores` has each node's score by load, or `None` if it is out of the running.
    pub fn shortlist(
        &mut self,
        fit: &Fit<'_, '_>,
        of: Distinctions,
        mut scores: Vec<Option<u16>>,
    ) -> Shortlist {
        let (layout, Distinctions { mut keys, keys_near_hosts, mut hosts }) = (fit.layout, of);
        keys.extend(keys_near_hosts.into_iter().filter(|key| !names_one_node(layout, key)));
        keys.sort_unstable();
        keys.dedup();
        hosts.sort_unstable();
        hosts.dedup();
        hosts.retain(|host| self.nodes.binary_search(host).is_ok());
        let mut shortlist = Shortlist::whole(fit, &hosts, &scores);
        hosts.iter().for_each(|host| scores[host.index()] = None);

        let groups = self.by_keys.entry(keys).or_insert_with_key(|keys| {
            let values = |node| Vec::from_iter(keys.iter().map(|key| layout.node(node).labels.get(key)));
            self.undivided.iter().flat_map(|group| divide(group, values)).collect()
        });
        let mut leaders = Vec::new();
        for group in groups {
            let (mut best, mut with_room) = (0, 0);
            for (&node, score) in group.iter().filter_map(|node| Some((node, scores[node.index()]?))) {
                with_room += 1;
                if score >= best {
                    if score > std::mem::replace(&mut best, score) {
                        leaders.clear();
                    }
                    leaders.push(node);
                }
            }
            // The filters pass all of a group or none.
            fit.sift(&mut leaders);
            shortlist.feasible += if leaders.is_empty() { 0 } else { with_room };
            shortlist.nodes.append(&mut leaders);
        }
        shortlist.nodes.sort();
        shortlist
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
