//! Finds pods by selector without scanning the cluster. Each index is built when first used.

use std::{cell::OnceCell, sync::Arc};

use foldhash::HashMap;

use super::{
    Layout, NamespaceIndex, NodeId, PodId,
    selectors::{Label, SelectorIndex, labels_of},
};
use crate::model::{Key, Mount, Name, Pod, PodTerm, Requirement, Selector};

type HeldTerm<'a, T> = (PodId, &'a PodTerm, T);

/// One namespace's pods, by label.
#[derive(Default)]
pub(super) struct LabelIndex<'a>(OnceCell<HashMap<Label<'a>, Vec<PodId>>>);

/// One namespace's unfinished pods, by their owner's kind and name.
#[derive(Default)]
pub(super) struct OwnerIndex<'a>(OnceCell<HashMap<(&'a str, &'a str), Vec<PodId>>>);

/// One namespace's pods, by the claims that they mount.
#[derive(Default)]
pub(super) struct ClaimIndex<'a>(OnceCell<HashMap<&'a str, Vec<PodId>>>);

/// Pods' terms of one sort.
#[derive(Default)]
pub(super) struct TermIndex<'a, T>(OnceCell<SelectorIndex<'a, HeldTerm<'a, T>>>);

impl<'a, T: Copy> TermIndex<'a, T> {
    /// The terms that match `subject`. `terms_of` gives those of one pod.
    fn matching<Terms: Iterator<Item = (&'a PodTerm, T)>>(
        &self,
        layout: &Layout<'a>,
        subject: &'a Pod,
        terms_of: impl Fn(PodId) -> Terms,
    ) -> Vec<HeldTerm<'a, T>> {
        let index = self.0.get_or_init(|| {
            let holders = layout.pods().filter(|id| !layout.residents[id.index()].finished);
            let held = holders.flat_map(|id| terms_of(id).map(move |(term, more)| (id, term, more)));
            SelectorIndex::new(held.collect(), |(_, term, _): HeldTerm<'a, T>| {
                let anywhere = term.namespace_selector.as_ref().map(|_| None);
                let namespaces = term.namespaces.iter().map(|name| Some(&**name)).chain(anywhere);
                namespaces.filter_map(|namespace| Some((namespace, term.selector.as_ref()?)))
            })
        });
        let mut held = index.candidates(subject);
        held.extend(layout.newcomers().flat_map(|id| terms_of(id).map(move |(term, more)| (id, term, more))));
        held.retain(|(_, term, _)| term.matches(subject, layout.cluster));
        // A message names the first, so their order must not depend on which labels happen to be rare.
        held.sort_by_key(|(_, term, _)| {
            let label = term.selector.iter().flat_map(Selector::anchors).next().map(|anchor| &anchor.key);
            (label.is_none(), label)
        });
        held
    }
}

impl<'a> Layout<'a> {
    /// The running pods of a namespace that match, each with its node.
    pub fn matching(&self, namespace: &Name, selector: &Selector) -> Vec<(PodId, NodeId)> {
        let matches = |pod: &Pod| pod.key.namespace == *namespace && selector.matches(&pod.labels);
        let mut pods = self.labelled(namespace, selector);
        pods.extend(self.newcomers().filter(|id| matches(self.pod(*id))));
        self.located(pods)
    }

    /// The running pods that a term selects, each with its node.
    pub fn selected_by(&self, term: &PodTerm) -> Vec<(PodId, NodeId)> {
        self.located(self.subjects_of(term))
    }

    /// As [`Self::selected_by`], with a migrating VM on the node that it is leaving too.
    pub(crate) fn present_for(&self, term: &PodTerm) -> impl Iterator<Item = (PodId, NodeId)> {
        self.subjects_of(term).into_iter().flat_map(|id| self.presence(id).map(move |node| (id, node)))
    }

    fn located(&self, pods: Vec<PodId>) -> Vec<(PodId, NodeId)> {
        pods.into_iter().filter_map(|id| Some((id, self.location(id)?))).collect()
    }

    fn labelled(&self, namespace: &Name, selector: &Selector) -> Vec<PodId> {
        self.namespace(namespace).map(|found| self.labelled_in(found, selector)).unwrap_or_default()
    }

    fn namespace(&self, name: &Name) -> Option<&NamespaceIndex<'a>> {
        self.namespace_places.get(&**name).map(|index| &self.namespaces[*index])
    }

    /// The bound pods of a namespace, by name.
    pub(crate) fn pods_in(&self, namespace: &Name) -> impl Iterator<Item = PodId> + use<> {
        self.namespace(namespace).map_or(0..0, |found| found.pods.clone()).map(PodId)
    }

    /// The pods of this pod's owner, itself too, that are running and not terminating. Each comes with its node.
    pub(crate) fn replicas_of(&self, id: PodId) -> impl Iterator<Item = (PodId, NodeId)> {
        let owner_of = |id| self.pod(id).owner().map(|owner| (&*owner.kind, &*owner.name));
        let replicas = self.namespace(&self.pod(id).key.namespace).and_then(|namespace| {
            let index = namespace.owners.0.get_or_init(|| {
                let lasts = |id: &PodId| !self.residents[id.index()].finished && !self.pod(*id).terminating;
                let pods: Vec<PodId> = namespace.pods.clone().map(PodId).filter(lasts).collect();
                let mut index = HashMap::<_, Vec<_>>::default();
                for alike in pods.chunk_by(|a, b| Arc::ptr_eq(&self.pod(*a).owners, &self.pod(*b).owners)) {
                    owner_of(alike[0])
                        .into_iter()
                        .for_each(|owner| index.entry(owner).or_default().extend(alike));
                }
                index
            });
            index.get(&owner_of(id)?)
        });
        replicas.into_iter().flatten().filter_map(|&id| Some((id, self.location(id)?)))
    }

    /// The running pods that mount a claim.
    pub(crate) fn mounting(&self, claim: &Key) -> impl Iterator<Item = PodId> {
        let users = self.namespace(&claim.namespace).and_then(|namespace| {
            let index = namespace.claims.0.get_or_init(|| {
                let mut index = HashMap::<_, Vec<_>>::default();
                for id in namespace.pods.clone().map(PodId) {
                    for mount in self.pod(id).spec.mounts.iter() {
                        if let Mount::Claim(name) = mount {
                            index.entry(&**name).or_default().push(id);
                        }
                    }
                }
                index
            });
            index.get(&*claim.name)
        });
        users.into_iter().flatten().copied().filter(|id| self.is_running(*id))
    }

    fn subjects_of(&self, term: &PodTerm) -> Vec<PodId> {
        let mut pods = self.bound_subjects_of(term);
        pods.extend(self.newcomers().filter(|id| term.matches(self.pod(*id), self.cluster)));
        pods
    }

    fn bound_subjects_of(&self, term: &PodTerm) -> Vec<PodId> {
        let Some(selector) = &term.selector else { return Vec::new() };
        if term.namespace_selector.is_none() {
            return term.namespaces.iter().flat_map(|namespace| self.labelled(namespace, selector)).collect();
        }
        let covered = self.namespaces.iter().filter(|namespace| term.covers(namespace.name, self.cluster));
        covered.flat_map(|namespace| self.labelled_in(namespace, selector)).collect()
    }

    /// The unfinished pods that match, wherever they are.
    fn labelled_in(&self, namespace: &NamespaceIndex<'a>, selector: &Selector) -> Vec<PodId> {
        let all = || namespace.pods.clone().map(PodId);
        let index = namespace.labels.0.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::default();
            // Replicas are neighbours by name, and share their labels.
            let pods: Vec<PodId> = all().collect();
            for alike in pods.chunk_by(|a, b| Arc::ptr_eq(&self.pod(*a).labels.0, &self.pod(*b).labels.0)) {
                for (key, value) in self.pod(alike[0]).labels.iter() {
                    index.entry((&**key, &**value)).or_default().extend(alike);
                }
            }
            index
        });
        let size = |anchor: &&Requirement| {
            labels_of(anchor).filter_map(|label| index.get(&label)).map(Vec::len).sum::<usize>()
        };
        let mut candidates: Vec<PodId> = match selector.anchors().min_by_key(size) {
            Some(anchor) => {
                labels_of(anchor).filter_map(|label| index.get(&label)).flatten().copied().collect()
            }
            None => all().collect(),
        };
        candidates.sort_unstable();
        candidates.dedup();
        candidates
            .retain(|id| !self.residents[id.index()].finished && selector.matches(&self.pod(*id).labels));
        candidates
    }

    /// The running pods that refuse to be near `newcomer`, each with its node and its term.
    pub(crate) fn repelling(&self, newcomer: &'a Pod) -> impl Iterator<Item = (PodId, NodeId, &'a PodTerm)> {
        let terms_of = |id| {
            // The scheduler reads a launcher's terms, but the VM's own are what its owner means now.
            let present: &[PodTerm] =
                if self.runs_vm(id) { &self.pod(id).spec.rules.anti_affinity } else { &[] };
            let next = self.rules(id).anti_affinity.iter();
            present.iter().chain(next.filter(|term| !present.contains(term))).map(|term| (term, ()))
        };
        let held = self.anti_affinity.matching(self, newcomer, terms_of).into_iter();
        held.flat_map(|(holder, term, ())| self.presence(holder).map(move |node| (holder, node, term)))
    }

    /// The preferred terms, with their weights, and the required affinity terms that select `subject`.
    pub(crate) fn attractions_to(&self, subject: &'a Pod) -> Vec<HeldTerm<'a, Option<i32>>> {
        self.attractions.matching(self, subject, |id| {
            let rules = self.rules(id);
            let preferred = rules.preferred.iter().map(|wish| (&wish.term, Some(wish.weight)));
            preferred.chain(rules.affinity.iter().map(|term| (term, None)))
        })
    }
}
