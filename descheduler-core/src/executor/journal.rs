//! The moves that a cycle has made, and the cluster as it will be once they have ended.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::{
    model::{Cluster, Key, Name, Pod},
    plan::{Move, Workload},
    planner::{Input, Refusals},
    reason::{Cause, Reason},
    record::History,
    simulation::Simulation,
    usage::Usage,
};

#[derive(Default)]
pub(super) struct Journal {
    entries: Vec<SentMove>,
    by_workload: HashMap<Workload, Vec<usize>>,
    /// The UIDs of the pods that we set moving.
    leaving: HashSet<Name>,
    /// By the UID of a replacement, the entry that it belongs to.
    replacements: HashMap<Name, usize>,
}

struct SentMove {
    made: Move,
    /// The pod as it was, unless nothing will take its place.
    pod: Option<Pod>,
    /// The pod that took its place, once that has a node.
    replacement: Option<Key>,
}

impl Journal {
    pub fn moves(&self) -> impl Iterator<Item = &Move> {
        self.entries.iter().map(|entry| &entry.made)
    }

    pub fn push(&mut self, made: Move, planned_on: &Cluster) {
        let pod = planned_on.pod(&made.pod).filter(|_| made.is_replaced()).cloned();
        self.by_workload.entry(made.workload.clone()).or_default().push(self.entries.len());
        self.leaving.insert(made.uid.clone());
        self.entries.push(SentMove { made, pod, replacement: None });
    }

    pub fn has_moved(&self, uid: &Name) -> bool {
        self.leaving.contains(uid)
    }

    pub fn has_moved_any(&self, workload: &Workload) -> bool {
        self.by_workload.contains_key(workload)
    }

    /// The pods whose replacements are booked on a node and not placed yet.
    pub fn expected_on<'j>(&'j self, node: &'j Name) -> impl Iterator<Item = &'j Pod> {
        let is_expected =
            move |it: &&SentMove| it.replacement.is_none() && it.made.target.as_ref() == Some(node);
        self.entries.iter().filter(is_expected).filter_map(|entry| entry.pod.as_ref())
    }

    /// The move whose replacement is this pod, which has just been given `node`. Replicas are alike, so it
    /// goes to one that was booked there if it can.
    pub fn adopt(&mut self, pod: &Pod, node: &Name) -> Option<&Move> {
        if let Some(index) = self.replacements.get(&pod.uid) {
            return Some(&self.entries[*index].made);
        }
        let waits = |index: &usize| self.entries[*index].waits_for_a_node();
        let waiting = self.by_workload.get(&pod.workload())?.iter().copied().filter(waits);
        let index = waiting.min_by_key(|index| self.entries[*index].made.target.as_ref() != Some(node))?;
        self.replacements.insert(pod.uid.clone(), index);
        self.entries[index].replacement = Some(pod.key.clone());
        Some(&self.entries[index].made)
    }

    /// Calls `ask` on the live cluster with every move so far counted exactly once: against the caps, in
    /// the room on its target, and in the measured load.
    pub fn assuming<T>(
        &self,
        live: &Input<'_>,
        mut refusals: Refusals,
        ask: impl FnOnce(Input<'_>) -> T,
    ) -> T {
        let mut cluster = live.cluster.clone();
        let mut moves = Vec::with_capacity(self.entries.len());
        let mut assumed = Vec::new();
        for SentMove { made, pod, replacement } in &self.entries {
            let runs = |pod: &Pod| pod.uid == made.uid && !pod.terminating;
            // The planner follows a VM by itself, and books a pod that still runs on its target.
            let is_booked = pod.as_ref().is_some_and(Pod::runs_vm)
                || (made.target.is_some() && live.cluster.pod(&made.pod).is_some_and(runs));
            moves.push(Move { target: made.target.clone().filter(|_| is_booked), ..made.clone() });
            if let Some(pod) = pod.as_ref().filter(|_| !is_booked && replacement.is_none()) {
                assumed.push((made, assume(pod, made)));
            }
        }
        for (_, pod) in &assumed {
            cluster.pods.insert(pod.key.clone(), pod.clone());
            refusals.insert(pod.uid.clone(), too_new());
        }
        let aimless = assumed.iter().filter(|(made, _)| made.target.is_none());
        schedule(&mut cluster, aimless.map(|(_, pod)| pod), live.now);

        let assumed = assumed.iter().map(|(made, pod)| (&made.uid, &pod.key)).collect();
        let usage = self.shift(live.usage, &cluster, &assumed);
        ask(Input::new(live.policy, &cluster, &usage, live.history, live.now)
            .with_scope(live.scope)
            .after(&moves)
            .refusing(&refusals))
    }

    /// Usage was measured before the moves. Left as it is, it would have a node relieved all over again.
    fn shift<'u>(
        &self,
        measured: &'u Usage,
        cluster: &Cluster,
        assumed: &HashMap<&Name, &Key>,
    ) -> Cow<'u, Usage> {
        let mut usage = Cow::Borrowed(measured);
        for SentMove { made, replacement, .. } in &self.entries {
            let successor = replacement.as_ref().or(assumed.get(&made.uid).copied());
            if let Some(weight) = measured.pod_metrics.get(&made.pod) {
                let landing =
                    successor.and_then(|key| cluster.pod(key)?.node.as_ref()).or(made.target.as_ref());
                for (node, sign) in [(Some(&made.node), -1.0), (landing, 1.0)] {
                    if let Some(reading) = node.and_then(|node| usage.to_mut().node_metrics.get_mut(node)) {
                        reading.shift(*weight, sign);
                    }
                }
            }
            if let Some((key, samples)) = successor.zip(measured.pods.get(&made.pod)) {
                usage.to_mut().pods.insert(key.clone(), samples.clone());
            }
        }
        usage
    }
}

impl SentMove {
    fn waits_for_a_node(&self) -> bool {
        self.pod.is_some() && self.replacement.is_none()
    }
}

/// As the scheduler assumes a pod that it has yet to bind, a copy of the old pod stands for the new one.
/// No real pod has a colon in its name.
fn assume(old: &Pod, made: &Move) -> Pod {
    Pod {
        key: old.key.sibling(&format!("{}:next", old.key.name).into()),
        uid: format!("{}:next", old.uid).into(),
        node: made.target.clone().or(old.node.clone()),
        ..old.clone()
    }
}

/// Puts assumed pods that were booked nowhere where the scheduler tends to. One that fits nowhere is left out.
fn schedule<'p>(cluster: &mut Cluster, pods: impl Iterator<Item = &'p Pod>, now: Timestamp) {
    let (before, mut simulation) = (cluster.clone(), None);
    for pod in pods {
        let simulation = simulation.get_or_insert_with(|| Simulation::new(&before, &History::default(), now));
        let place = simulation
            .layout()
            .find_pod(&pod.key)
            .and_then(|id| Some((id, simulation.emptiest_fit(id).ok()?)));
        cluster.pods.remove(&pod.key);
        if let Some((id, node)) = place {
            simulation.relocate(id, node);
            let node = Some(simulation.layout().node(node).name.clone());
            cluster.pods.insert(pod.key.clone(), Pod { node, ..pod.clone() });
        }
    }
}

/// Why a pod stays that a cycle would otherwise chase, and so need never end.
pub(super) fn too_new() -> Reason {
    Cause::Stale.with("it was created during this cycle")
}
