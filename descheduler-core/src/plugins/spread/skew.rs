//! How many pods one spread constraint counts in each domain.

use std::{collections::BTreeMap, rc::Rc};

use crate::{
    layout::{Domain, Layout, NodeId, PodId, Topology},
    model::{Name, Pod, Spread},
};

pub(super) struct Skew<'a> {
    pub spread: &'a Spread,
    pub topology: Rc<Topology>,
    /// Empty domains are left out.
    members: BTreeMap<Domain, Vec<PodId>>,
}

impl<'a> Skew<'a> {
    pub fn new(layout: &Layout<'a>, namespace: &Name, spread: &'a Spread, topology: Rc<Topology>) -> Self {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (id, node) in spread.selector.iter().flat_map(|selector| layout.matching(namespace, selector)) {
            if let Some(domain) = topology.domain_of(node).filter(|_| !layout.pod(id).terminating) {
                members.entry(domain).or_default().push(id);
            }
        }
        Self { spread, topology, members }
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        self.spread.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    pub fn members(&self, domain: Domain) -> &[PodId] {
        self.members.get(&domain).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self, domain: Domain) -> usize {
        self.members(domain).len()
    }

    /// The counts that domains have, each once, lowest first.
    pub fn levels(&self) -> Vec<usize> {
        let empty = (self.members.len() < self.topology.domains()).then_some(0);
        let mut levels: Vec<usize> = self.members.values().map(Vec::len).chain(empty).collect();
        levels.sort_unstable();
        levels.dedup();
        levels
    }

    /// The domains that have too many pods, fullest first.
    pub fn sources(&self) -> Vec<Domain> {
        let least = self.levels().first().copied().unwrap_or(0);
        let mut sources: Vec<Domain> = self
            .members
            .keys()
            .copied()
            .filter(|domain| self.is_skewed(self.count(*domain), least))
            .collect();
        sources.sort_by_key(|domain| std::cmp::Reverse(self.count(*domain)));
        sources
    }

    pub fn is_skewed(&self, fuller: usize, emptier: usize) -> bool {
        fuller.saturating_sub(emptier) > self.spread.max_skew
    }

    /// The first domain by name that has this many pods.
    pub fn domain_with(&self, count: usize) -> Option<Domain> {
        (0..self.topology.domains() as Domain).find(|domain| self.count(*domain) == count)
    }

    /// Whether a counted pod can go from one node to another and leave this constraint met, or no
    /// further from it. Without this, two constraints could undo each other's moves for ever.
    pub fn tolerates(&self, from: NodeId, to: NodeId) -> bool {
        let (Some(from), Some(to)) = (self.topology.domain_of(from), self.topology.domain_of(to)) else {
            return true;
        };
        if from == to || self.count(to) < self.count(from) {
            return true;
        }
        let levels = self.levels();
        let (least, most) = (levels.first().copied().unwrap_or(0), levels.last().copied().unwrap_or(0));
        !self.is_skewed(most.max(self.count(to) + 1), least.min(self.count(from).saturating_sub(1)))
    }

    pub fn relocate(&mut self, id: PodId, from: NodeId, to: Option<Domain>) {
        if let Some(from) = self.topology.domain_of(from)
            && let Some(pods) = self.members.get_mut(&from)
        {
            pods.retain(|other| *other != id);
            if pods.is_empty() {
                self.members.remove(&from);
            }
        }
        to.into_iter().for_each(|to| self.members.entry(to).or_default().push(id));
    }
}
