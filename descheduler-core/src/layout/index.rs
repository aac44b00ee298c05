//! Finds pods by selector without scanning the cluster. Each index is built when first used.

use std::{cell::OnceCell, sync::Arc};

use foldhash::HashMap;

use super::{Layout, Namespace, NodeId, PodId};
use crate::model::{Name, Pod, PodTerm, Requirement, Selector};

type Label<'a> = (&'a str, &'a str);
type HeldTerm<'a> = (PodId, &'a PodTerm);

/// One namespace's pods, by label.
#[derive(Default)]
pub(super) struct LabelIndex<'a>(OnceCell<HashMap<Label<'a>, Vec<PodId>>>);

/// Every required anti-affinity term, by a label that a pod must have to match it.
#[derive(Default)]
pub(super) struct AntiAffinityIndex<'a>(OnceCell<HashMap<Option<Label<'a>>, Vec<HeldTerm<'a>>>>);

impl<'a> Layout<'a> {
    /// The running pods of a namespace that match, each with its node.
    pub fn matching(&self, namespace: &Name, selector: &Selector) -> Vec<(PodId, NodeId)> {
        self.located(self.labelled(namespace, selector))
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
        let found = self.namespaces.binary_search_by(|known| known.name.cmp(namespace));
        found.map(|index| self.labelled_in(&self.namespaces[index], selector)).unwrap_or_default()
    }

    fn subjects_of(&self, term: &PodTerm) -> Vec<PodId> {
        let Some(selector) = &term.selector else { return Vec::new() };
        if term.namespace_selector.is_none() {
            return term.namespaces.iter().flat_map(|namespace| self.labelled(namespace, selector)).collect();
        }
        let covered = self.namespaces.iter().filter(|namespace| term.covers(namespace.name, self.cluster));
        covered.flat_map(|namespace| self.labelled_in(namespace, selector)).collect()
    }

    /// The unfinished pods that match, wherever they are.
    fn labelled_in(&self, namespace: &Namespace<'a>, selector: &Selector) -> Vec<PodId> {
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
        let index = self.anti_affinity.0.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::default();
            for id in self.pods().filter(|id| !self.residents[id.index()].finished) {
                // The scheduler reads a launcher's terms, but the VM's own are what its owner means now.
                let (present, next) = (&self.pod(id).spec.rules.anti_affinity, &self.rules(id).anti_affinity);
                for term in present.iter().chain(next.iter().filter(|term| !present.contains(term))) {
                    match term.selector.iter().flat_map(Selector::anchors).next() {
                        Some(anchor) => labels_of(anchor)
                            .for_each(|label| index.entry(Some(label)).or_default().push((id, term))),
                        None => index.entry(None).or_default().push((id, term)),
                    }
                }
            }
            index
        });
        let labels = newcomer.labels.iter().map(|(key, value)| Some((&**key, &**value)));
        labels
            .chain([None])
            .filter_map(|label| index.get(&label))
            .flatten()
            .filter(|(_, term)| term.matches(newcomer, self.cluster))
            .flat_map(|&(holder, term)| self.presence(holder).map(move |node| (holder, node, term)))
    }
}

fn labels_of(anchor: &Requirement) -> impl Iterator<Item = Label<'_>> {
    anchor.values.iter().map(|value| (&*anchor.key, &**value))
}
