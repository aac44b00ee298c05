//! Finds the moves that are already under way, whoever began them.

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};

use crate::{
    layout::{Layout, PodId},
    model::{Key, Migration, MigrationPhase, Name, Pod, Vm},
    plan::{Flight, Workload},
    record::History,
};

/// A launcher exits within seconds of its VM leaving. One that outlives this is stuck, and counts as any pod.
const LAUNCHER_EXIT: SignedDuration = SignedDuration::from_mins(2);

/// KubeVirt makes a target pod within seconds of a slot being free. A migration this old without one is stuck.
const QUEUEING: SignedDuration = SignedDuration::from_mins(5);

/// How far a move has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    /// We began it, or its target pod has a node.
    Moving,
    /// Its target pod is new, or is still to be made.
    Queued,
    /// Its target pod fits no node. It holds a slot of KubeVirt's until it times out.
    Unschedulable,
    /// Only an annotation or an old migration says that it moves, and anyone may have written those.
    Claimed,
}

pub(super) struct Underway {
    pub progress: Progress,
    pub flight: Flight,
    /// The pod that is leaving, if it is still there.
    pub source: Option<PodId>,
    /// The pod that a VM is moving into, once that has a node.
    pub arrival: Option<PodId>,
    pub is_vm: bool,
    /// Whether someone else has evicted the VM.
    pub is_eviction: bool,
}

pub(super) fn find(layout: &Layout<'_>, history: &History, now: Timestamp) -> Vec<Underway> {
    let cluster = layout.cluster();
    let pending = || history.records().iter().filter(|record| record.outcome.is_pending());
    let assumed: HashSet<&Name> =
        pending().filter(|record| record.is_assumed(now)).map(|record| &record.made.uid).collect();
    let planned_target: HashMap<&Name, &Name> =
        pending().filter_map(|record| Some((&record.made.uid, record.made.target.as_ref()?))).collect();
    let is_leaving = |id: &PodId| {
        let pod = layout.pod(*id);
        !pod.terminating && (pod.marks.evicting_in_background || assumed.contains(&pod.uid))
    };

    let ours: HashSet<&Workload> = pending().map(|record| &record.made.workload).collect();
    let our_pods: HashSet<&Name> = pending().map(|record| &record.made.uid).collect();
    let unschedulable: HashSet<Key> = cluster.unschedulable_launchers().filter_map(Pod::vm).collect();

    let mut launchers = HashMap::<Key, Vec<PodId>>::default();
    let mut underway = Vec::new();
    for id in layout.running() {
        let pod = layout.pod(id);
        if let Some(vm) = pod.vm().filter(|vm| cluster.vm(vm).is_some()) {
            launchers.entry(vm).or_default().push(id);
        } else if is_leaving(&id) {
            let node = layout.node(layout.home(id)).name.clone();
            let flight = Flight {
                workload: pod.workload(),
                node,
                target: planned_target.get(&pod.uid).copied().cloned(),
            };
            let progress = if our_pods.contains(&pod.uid) { Progress::Moving } else { Progress::Claimed };
            underway.push(Underway {
                progress,
                flight,
                source: Some(id),
                arrival: None,
                is_vm: pod.runs_vm(),
                is_eviction: false,
            });
        }
    }

    let mut unfinished = HashMap::<_, Vec<_>>::default();
    for migration in cluster.migrations.values().filter(|migration| !migration.is_finished()) {
        unfinished.entry((&migration.key.namespace, &migration.vm)).or_default().push(migration);
    }
    // KubeVirt leaves the evacuation mark on a VM that has ended.
    for vm in cluster.vms().filter(|vm| vm.running) {
        let Some(node) = vm.node.clone() else { continue };
        let pods = launchers.get(&vm.key).map(Vec::as_slice).unwrap_or_default();
        let current = pods.iter().copied().find(|id| layout.pod(*id).node == vm.node);
        // Nothing comes of the mark on a VM whose strategy is External, so it takes no slot.
        let marked = cluster.eviction_strategy(vm).migrates()
            && (vm.evacuating_from.is_some() || current.iter().any(is_leaving));
        let unfinished = unfinished.remove(&(&vm.key.namespace, &vm.key.name)).unwrap_or_default();
        if !marked && !vm.is_copying() && unfinished.is_empty() {
            continue;
        }
        let others = || pods.iter().copied().filter(|id| Some(*id) != current);
        let (node, source, arrival) = match left_behind(vm, &unfinished) {
            Some(from) => {
                (from.clone(), others().find(|id| layout.pod(*id).node.as_ref() == Some(from)), current)
            }
            None => {
                let newer =
                    |pod: &Pod| current.is_none_or(|current| pod.created >= layout.pod(current).created);
                (node, current, others().find(|id| newer(layout.pod(*id)) && !layout.pod(*id).terminating))
            }
        };
        let target = match arrival {
            Some(arrival) => layout.pod(arrival).node.clone(),
            None => source.and_then(|source| planned_target.get(&layout.pod(source).uid)).copied().cloned(),
        };
        let workload = Workload::of_vm(&vm.key);
        let is_copying = vm.is_copying() || unfinished.iter().any(|it| it.phase == MigrationPhase::Running);
        let is_new =
            |it: &&Migration| it.created.is_none_or(|created| now.duration_since(created) < QUEUEING);
        let progress = if is_copying || arrival.is_some() || ours.contains(&workload) {
            Progress::Moving
        } else if unschedulable.contains(&vm.key) {
            Progress::Unschedulable
        } else if unfinished.iter().any(is_new)
            || (unfinished.is_empty() && marked && vm.evacuating_from.is_some())
        {
            Progress::Queued
        } else {
            Progress::Claimed
        };
        let is_evicted = vm.evacuating_from.is_some() || unfinished.iter().any(|it| it.is_evacuation());
        let is_eviction = is_evicted && !ours.contains(&workload);
        let flight = Flight { workload, node, target };
        underway.push(Underway { progress, flight, source, arrival, is_vm: true, is_eviction });
    }
    underway
}

/// The launchers that are still running after their VMs have landed elsewhere.
pub(super) fn exiting_launchers(layout: &Layout<'_>, now: Timestamp) -> Vec<PodId> {
    let exiting = |vm: &Vm| {
        let last = vm.arrived_by()?;
        let ended = last.ended.filter(|ended| now.duration_since(*ended) < LAUNCHER_EXIT)?;
        let launcher_on = |node: &Option<Name>| {
            layout.running_on(layout.find_node(node.as_deref()?)?).find(|id| {
                let pod = layout.pod(*id);
                // A later pod is the target of the next migration.
                pod.created <= Some(ended) && pod.vm().as_ref() == Some(&vm.key)
            })
        };
        let (old, new) = (launcher_on(&last.source_node)?, launcher_on(&vm.node)?);
        (old != new).then_some(old)
    };
    layout.cluster().vms().filter_map(exiting).collect()
}

/// The node that a VM has just left, if it has arrived while its migration still shows as under way.
fn left_behind<'v>(vm: &'v Vm, unfinished: &[&Migration]) -> Option<&'v Name> {
    let last = vm.arrived_by()?;
    let is_last = |migration: &&Migration| last.migration_uid.as_ref() == Some(&migration.uid);
    let lingers = vm.is_copying() || vm.evacuating_from.is_some() || !unfinished.is_empty();
    let is_same_move = unfinished.iter().all(is_last) && vm.evacuating_from != vm.node;
    last.source_node.as_ref().filter(|_| lingers && is_same_move)
}
