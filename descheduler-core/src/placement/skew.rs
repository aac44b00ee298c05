//! How many pods each spread constraint counts in each domain, and how far that is from what it asks.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use foldhash::{HashMap, HashSet};

use crate::{
    layout::{Domain, Layout, NodeId, PodId, SelectorIndex, Topologies, Topology},
    model::{Name, Pod, Spread},
};

/// A spread constraint that some pod of a namespace has.
#[derive(Clone)]
pub(crate) struct Constraint<'a> {
    namespace: &'a Name,
    pub spread: &'a Spread,
    pub topology: Rc<Topology>,
}

impl<'a> Constraint<'a> {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.spread.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// With the pods where the layout has them now.
    pub fn skew(&self, layout: &Layout<'_>) -> Skew<'a> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (id, node) in self.spread.selector.iter().flat_map(|it| layout.matching(self.namespace, it)) {
            if let Some(domain) = self.topology.domain_of(node).filter(|_| !layout.pod(id).terminating) {
                members.entry(domain).or_default().push(id);
            }
        }
        Skew::new(self.clone(), members)
    }
}

pub(crate) struct NamespaceConstraints<'a> {
    /// Each once, in the order of the first pod that has it.
    pub all: Vec<Constraint<'a>>,
    /// Places in `all`.
    index: SelectorIndex<'a, usize>,
}

impl<'a> NamespaceConstraints<'a> {
    fn new(all: Vec<Constraint<'a>>) -> Self {
        let index = SelectorIndex::new((0..all.len()).collect(), |place| {
            let Constraint { namespace, spread, .. } = all[place];
            spread.selector.iter().map(move |selector| (Some(&**namespace), selector))
        });
        Self { all, index }
    }

    /// The places in `all` of those that count a pod of this namespace, in order.
    pub fn counting(&self, pod: &Pod) -> Vec<usize> {
        let mut places = self.index.candidates(pod);
        places.retain(|place| self.all[*place].selects(pod));
        places
    }
}

/// The constraints of each namespace, over a set of nodes, found when first needed.
pub(crate) struct Constraints<'a> {
    topologies: Topologies,
    by_namespace: RefCell<HashMap<&'a Name, Rc<NamespaceConstraints<'a>>>>,
}

impl<'a> Constraints<'a> {
    pub fn over(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        Self { topologies: Topologies::over(nodes), by_namespace: RefCell::default() }
    }

    pub fn within(&self, layout: &Layout<'a>, namespace: &'a Name) -> Rc<NamespaceConstraints<'a>> {
        let find = || {
            let (mut found, mut asked, mut seen) = (Vec::new(), HashSet::default(), HashSet::default());
            let lasts = |id: &PodId| !layout.pod(*id).terminating && !layout.pod(*id).is_finished();
            let spreading = layout.pods_in(namespace).filter(|id| !layout.rules(*id).spread.is_empty());
            for rules in spreading.filter(lasts).map(|id| layout.rules(id)) {
                for spread in rules.spread.iter().filter(|it| asked.insert((*it, Arc::as_ptr(&rules.node)))) {
                    let topology = self.topologies.get(layout, spread, &rules.node, Vec::new());
                    if seen.insert((spread, Rc::as_ptr(&topology))) {
                        found.push(Constraint { namespace, spread, topology });
                    }
                }
            }
            Rc::new(NamespaceConstraints::new(found))
        };
        self.by_namespace.borrow_mut().entry(namespace).or_insert_with(find).clone()
    }
}

pub(crate) struct Skew<'a> {
    pub constraint: Constraint<'a>,
    /// Empty domains are left out.
    members: BTreeMap<Domain, Vec<PodId>>,
    /// For each count, how many domains have it.
    levels: BTreeMap<usize, usize>,
}

impl<'a> Skew<'a> {
    fn new(constraint: Constraint<'a>, members: BTreeMap<Domain, Vec<PodId>>) -> Self {
        let empty = constraint.topology.domains() - members.len();
        let mut levels = BTreeMap::from_iter((empty > 0).then_some((0, empty)));
        members.values().for_each(|pods| *levels.entry(pods.len()).or_default() += 1);
        Self { constraint, members, levels }
    }

    /// With more pods, which the layout has on no node.
    pub fn assuming(mut self, arrivals: impl IntoIterator<Item = (PodId, Domain)>) -> Self {
        arrivals.into_iter().for_each(|(id, domain)| self.members.entry(domain).or_default().push(id));
        Self::new(self.constraint, self.members)
    }

    pub fn domain_of(&self, node: NodeId) -> Option<Domain> {
        self.constraint.topology.domain_of(node)
    }

    pub fn count(&self, domain: Domain) -> usize {
        self.members.get(&domain).map_or(0, Vec::len)
    }

    /// The counts that domains have, each once, lowest first.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.levels.keys().copied()
    }

    pub fn least(&self) -> usize {
        self.levels().next().unwrap_or(0)
    }

    /// The domains that have this many pods, with those pods.
    pub fn domains_with(&self, count: usize) -> impl Iterator<Item = (Domain, &[PodId])> {
        let all = 0..self.constraint.topology.domains() as Domain;
        let with_members =
            all.map(|domain| (domain, self.members.get(&domain).map_or(&[][..], Vec::as_slice)));
        with_members.filter(move |(_, pods)| pods.len() == count)
    }

    pub fn is_skewed(&self, fuller: usize, emptier: usize) -> bool {
        fuller.saturating_sub(emptier) > self.constraint.spread.max_skew
    }

    /// Whether a node's domain has too many pods.
    pub fn is_crowded(&self, node: NodeId) -> bool {
        self.domain_of(node).is_some_and(|domain| self.is_skewed(self.count(domain), self.least()))
    }

    /// How the excess changes if a counted pod goes from one node, or none, to another. The excess is the
    /// sum, over all pairs of domains, of their difference beyond `maxSkew`. It is zero when the constraint is
    /// met, and falls with each move to a domain that has too few.
    pub fn change(&self, from: Option<NodeId>, to: Option<NodeId>) -> i64 {
        let [from, to] = [from, to].map(|node| self.domain_of(node?));
        if from == to {
            return 0;
        }
        let allowed = i64::try_from(self.constraint.spread.max_skew).unwrap_or(i64::MAX);
        let beyond = |difference: i64| (difference.abs() - allowed).max(0);
        let against_all = |count: i64| -> i64 {
            self.levels.iter().map(|(&level, &domains)| domains as i64 * beyond(count - level as i64)).sum()
        };
        let [from, to] = [from, to].map(|domain| domain.map(|domain| self.count(domain) as i64));
        let step =
            |count: Option<i64>, by| count.map_or(0, |count| against_all(count + by) - against_all(count));
        // Each step took the other of the two domains to be unchanged.
        let between = from.zip(to).map(|(from, to)| from - to);
        step(from, -1)
            + step(to, 1)
            + between.map_or(0, |gap| beyond(gap - 2) - 2 * beyond(gap - 1) + beyond(gap))
    }
}
