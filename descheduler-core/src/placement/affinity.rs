//! The InterPodAffinity filter.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{Misfit, Newcomer};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Name, Node},
};

/// The topology domains that other pods open or close to a replacement.
pub(super) struct Neighbours<'a> {
    /// For each affinity term, its key and the values where a pod matching every term runs.
    wanted: Vec<(&'a Name, HashSet<&'a Name>)>,
    /// The first of a group that wants to be together may start it anywhere.
    founds_group: bool,
    /// By topology key, then value.
    closed: BTreeMap<&'a Name, HashMap<&'a Name, Misfit<'a>>>,
}

impl<'a> Neighbours<'a> {
    pub fn of(layout: &Layout<'a>, newcomer: Newcomer<'a>) -> Self {
        let (rules, departed) = (&newcomer.spec.rules, newcomer.departed);
        let value = |node: NodeId, key: &Name| layout.node(node).labels.get(key);
        let matches_all = |pod| rules.affinity.iter().all(|term| term.matches(pod, layout.cluster()));

        let mut friends = rules.affinity.first().map(|term| layout.selected_by(term)).unwrap_or_default();
        friends.retain(|&(pod, _)| Some(pod) != departed && matches_all(layout.pod(pod)));
        let domains = |key| friends.iter().filter_map(|&(_, node)| value(node, key)).collect::<HashSet<_>>();
        let wanted: Vec<_> =
            rules.affinity.iter().map(|term| (&term.topology_key, domains(&term.topology_key))).collect();

        let mut closed = BTreeMap::<_, HashMap<_, _>>::new();
        let mut close = |peer: PodId, node: NodeId, key: &'a Name, misfit: Misfit<'a>| {
            if let Some(value) = value(node, key).filter(|_| Some(peer) != departed) {
                closed.entry(key).or_default().entry(value).or_insert(misfit);
            }
        };
        for term in rules.anti_affinity.iter() {
            for (peer, node) in layout.present_for(term) {
                close(peer, node, &term.topology_key, Misfit::AntiAffinity { peer: &layout.pod(peer).key });
            }
        }
        for (peer, node, term) in layout.repelling(newcomer.pod) {
            close(peer, node, &term.topology_key, Misfit::RepelledBy { peer: &layout.pod(peer).key });
        }

        let founds_group = wanted.iter().all(|(_, values)| values.is_empty()) && matches_all(newcomer.pod);
        Self { wanted, founds_group, closed }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty() && self.closed.is_empty()
    }

    pub fn check(&self, node: &Node) -> Result<(), Misfit<'a>> {
        for (key, values) in &self.wanted {
            if !node.labels.get(key).is_some_and(|value| self.founds_group || values.contains(value)) {
                return Err(Misfit::PodAffinity { topology: key });
            }
        }
        let closed = self.closed.iter().find_map(|(key, values)| values.get(node.labels.get(key)?));
        closed.map_or(Ok(()), |misfit| Err(*misfit))
    }
}
