//! The InterPodAffinity filter.

use std::{collections::BTreeMap, rc::Rc};

use foldhash::{HashMap, HashSet};

use super::{Misfit, Newcomer, shortlist::Distinctions};
use crate::{
    layout::{Domain, Layout, NodeId, PodId, Topology},
    model::Name,
};

/// The topology domains that other pods open or close to a replacement.
pub(super) struct Neighbours<'a> {
    /// For each affinity term, its key and the domains where a pod matching every term runs.
    wanted: Vec<(&'a Name, Rc<Topology>, HashSet<Domain>)>,
    /// The first of a group that wants to be together may start it anywhere.
    founds_group: bool,
    /// By topology key.
    closed: BTreeMap<&'a Name, (Rc<Topology>, HashMap<Domain, Misfit<'a>>)>,
    /// The nodes of the pods that open or close them.
    hosts: Vec<NodeId>,
}

impl<'a> Neighbours<'a> {
    pub fn of(layout: &Layout<'a>, newcomer: Newcomer<'a>) -> Self {
        let (rules, departed) = (&newcomer.spec.rules, newcomer.departed);
        let topology_of = |key| layout.topologies().of_label(layout, key);
        let matches_all = |pod| rules.affinity.iter().all(|term| term.matches(pod, layout.cluster()));

        let mut friends = rules.affinity.first().map(|term| layout.selected_by(term)).unwrap_or_default();
        friends.retain(|&(pod, _)| Some(pod) != departed && matches_all(layout.pod(pod)));
        let with_friends = |key: &'a Name| {
            let topology = topology_of(key);
            let domains: HashSet<_> =
                friends.iter().filter_map(|&(_, node)| topology.domain_of(node)).collect();
            (key, topology, domains)
        };
        let wanted: Vec<_> = rules.affinity.iter().map(|term| with_friends(&term.topology_key)).collect();

        let (mut closed, mut hosts) =
            (BTreeMap::new(), Vec::from_iter(friends.iter().map(|(_, node)| *node)));
        let mut close = |peer: PodId, node: NodeId, key: &'a Name, misfit: Misfit<'a>| {
            let (topology, domains) =
                closed.entry(key).or_insert_with(|| (topology_of(key), HashMap::default()));
            if let Some(domain) = topology.domain_of(node).filter(|_| Some(peer) != departed) {
                domains.entry(domain).or_insert(misfit);
                hosts.push(node);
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

        let founds_group = wanted.iter().all(|(.., domains)| domains.is_empty()) && matches_all(newcomer.pod);
        Self { wanted, founds_group, closed, hosts }
    }

    pub fn distinctions(&self) -> Distinctions {
        let keys = self.wanted.iter().map(|(key, ..)| key).chain(self.closed.keys());
        let keys_near_hosts = keys.map(|key| (*key).clone()).collect();
        Distinctions { keys_near_hosts, hosts: self.hosts.clone(), keys: Vec::new() }
    }

    #[inline]
    pub fn check(&self, node: NodeId) -> Result<(), Misfit<'a>> {
        for (key, topology, domains) in &self.wanted {
            if !topology.domain_of(node).is_some_and(|domain| self.founds_group || domains.contains(&domain))
            {
                return Err(Misfit::PodAffinity { topology: key });
            }
        }
        let closed =
            self.closed.values().find_map(|(topology, domains)| domains.get(&topology.domain_of(node)?));
        closed.map_or(Ok(()), |misfit| Err(*misfit))
    }
}
