//! What draws a pod to other pods, or pushes it from them, short of a filter.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::shortlist::Distinctions;
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Name, Node, PodTerm},
};

/// What the scheduler gives for meeting another pod's required affinity.
const REQUIRED_WEIGHT: i32 = 1;

/// One term between a pod and one peer.
#[derive(Clone, Copy)]
pub(crate) struct Tie<'a> {
    pub peer: PodId,
    /// Whether the term is the pod's own, and not the peer's.
    pub is_own: bool,
    /// Negative if it keeps them apart.
    pub weight: i64,
    key: &'a Name,
    /// The peer's domain.
    value: &'a Name,
}

impl Tie<'_> {
    pub fn weight_on(&self, node: &Node) -> i64 {
        if node.labels.get(self.key) == Some(self.value) { self.weight } else { 0 }
    }
}

#[derive(Default)]
pub(crate) struct Ties<'a> {
    all: Vec<Tie<'a>>,
    /// By topology key, then value.
    weights: BTreeMap<&'a Name, HashMap<&'a Name, i64>>,
}

impl<'a> Ties<'a> {
    /// The preferred terms between a pod and the others that are staying, whichever side holds them.
    pub fn preferred(layout: &Layout<'a>, id: PodId) -> Self {
        Self::weighted(layout, id, None, |peer| layout.is_peer(id, peer))
    }

    /// As the InterPodAffinity score counts them. It sees a migrating VM's own launcher too.
    pub(super) fn scored(layout: &Layout<'a>, id: PodId) -> Self {
        Self::weighted(layout, id, Some(REQUIRED_WEIGHT), |peer| peer != id || layout.pod(id).runs_vm())
    }

    fn weighted(
        layout: &Layout<'a>,
        id: PodId,
        required: Option<i32>,
        counts: impl Fn(PodId) -> bool,
    ) -> Self {
        let mut ties = Self::default();
        for wish in layout.rules(id).preferred.iter() {
            for (peer, _) in layout.selected_by(&wish.term).into_iter().filter(|(peer, _)| counts(*peer)) {
                ties.add(layout, peer, &wish.term, wish.weight, true);
            }
        }
        for (peer, term, weight) in layout.attractions_to(layout.pod(id)) {
            if let Some(weight) = weight.or(required).filter(|_| counts(peer)) {
                ties.add(layout, peer, term, weight, false);
            }
        }
        ties
    }

    /// A weight of 1 for each required affinity term, its own or another pod's, that the pod meets by being
    /// in a domain and that is not met without it.
    pub fn required(layout: &Layout<'a>, id: PodId) -> Self {
        let domain = |term: &PodTerm, node: NodeId| layout.node(node).labels.get(&term.topology_key);
        let friends = |term: &PodTerm| {
            let mut friends = BTreeMap::<_, Vec<_>>::new();
            for (peer, node) in layout.selected_by(term).into_iter().filter(|it| layout.is_peer(id, it.0)) {
                friends.entry(domain(term, node)).or_default().push(peer);
            }
            friends
        };
        let (mut ties, mut known) = (Self::default(), HashMap::default());
        for term in layout.rules(id).affinity.iter() {
            friends(term).values().for_each(|peers| ties.add(layout, peers[0], term, 1, true));
        }
        for (holder, term, weight) in layout.attractions_to(layout.pod(id)) {
            if let Some(node) =
                layout.location(holder).filter(|_| weight.is_none() && layout.is_peer(id, holder))
            {
                let near = known.entry(term).or_insert_with(|| friends(term)).get(&domain(term, node));
                if near.into_iter().flatten().all(|friend| *friend == holder) {
                    ties.add(layout, holder, term, 1, false);
                }
            }
        }
        ties
    }

    /// Takes out the terms that pods of other namespaces hold. Those may keep a pod, but never start its move.
    pub fn split_off_foreign(&mut self, layout: &Layout<'a>, id: PodId) -> Self {
        let is_foreign = |tie: &Tie<'_>| !tie.is_own && !layout.shares_namespace(id, tie.peer);
        let mut foreign = Self::default();
        if self.all.iter().any(is_foreign) {
            for tie in std::mem::take(self).all {
                if is_foreign(&tie) { foreign.push(tie) } else { self.push(tie) }
            }
        }
        foreign
    }

    fn push(&mut self, tie: Tie<'a>) {
        *self.weights.entry(tie.key).or_default().entry(tie.value).or_default() += tie.weight;
        self.all.push(tie);
    }

    fn add(&mut self, layout: &Layout<'a>, peer: PodId, term: &'a PodTerm, weight: i32, is_own: bool) {
        let key = &term.topology_key;
        if let Some(value) = layout.location(peer).and_then(|node| layout.node(node).labels.get(key)) {
            self.push(Tie { peer, is_own, weight: weight.into(), key, value });
        }
    }

    pub(super) fn distinguish(&self, layout: &Layout<'_>, distinctions: &mut Distinctions) {
        distinctions.keys_near_hosts.extend(self.weights.keys().map(|key| (*key).clone()));
        distinctions.hosts.extend(self.all.iter().filter_map(|tie| layout.location(tie.peer)));
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tie<'a>> {
        self.all.iter()
    }

    pub fn weight_on(&self, node: &Node) -> i64 {
        self.weights.iter().filter_map(|(key, values)| values.get(node.labels.get(key)?)).sum()
    }

    /// Whether some other domain could suit the pod better than that of this node.
    pub fn pull_from(&self, node: &Node) -> bool {
        self.weights.iter().any(|(key, values)| {
            let here = node.labels.get(key).and_then(|value| values.get(value)).copied().unwrap_or(0);
            here < 0 || values.values().any(|there| *there > here)
        })
    }
}
