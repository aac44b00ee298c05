//! Finds the moves that are already under way, whoever began them.

use foldhash::{HashMap, HashSet};

use crate::{
    framework::View,
    layout::{Layout, PodId},
    model::{Key, Name, VM_KIND, Vm},
    plan::{Flight, Workload},
};

pub(super) struct Underway {
    pub flight: Flight,
    /// The pod that is leaving, if it is still there.
    pub source: Option<PodId>,
    /// The pod that a VM is moving into, once that has a node.
    pub arrival: Option<PodId>,
    pub is_vm: bool,
}

pub(super) fn find(layout: &Layout<'_>, view: &View<'_>) -> Vec<Underway> {
    let cluster = view.cluster;
    let pending = || view.history.records().iter().filter(|record| record.outcome.is_pending());
    let assumed: HashSet<&Name> =
        pending().filter(|record| record.is_assumed(view.now)).map(|record| &record.made.uid).collect();
    let planned_target: HashMap<&Name, &Name> =
        pending().filter_map(|record| Some((&record.made.uid, record.made.target.as_ref()?))).collect();
    let is_leaving = |id: &PodId| {
        let pod = layout.pod(*id);
        !pod.terminating && (pod.marks.evicting_in_background || assumed.contains(&pod.uid))
    };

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
            underway.push(Underway { flight, source: Some(id), arrival: None, is_vm: pod.runs_vm() });
        }
    }

    // KubeVirt leaves the evacuation mark on a VM that has ended.
    for vm in cluster.vms().filter(|vm| vm.running) {
        let Some(node) = vm.node.clone() else { continue };
        let pods = launchers.get(&vm.key).map(Vec::as_slice).unwrap_or_default();
        let source = pods.iter().copied().find(|id| layout.pod(*id).node == vm.node);
        // Nothing comes of the mark on a VM whose strategy is External, so it takes no slot.
        let marked = cluster.eviction_strategy(vm).migrates()
            && (vm.evacuating_from.is_some() || source.iter().any(is_leaving));
        if !marked && !is_migrating(view, vm) {
            continue;
        }
        let newer =
            |id: &PodId| source.is_none_or(|source| layout.pod(*id).created >= layout.pod(source).created);
        let arrival =
            pods.iter().copied().filter(newer).find(|id| Some(*id) != source && !layout.pod(*id).terminating);
        let target = match arrival {
            Some(arrival) => layout.pod(arrival).node.clone(),
            None => source.and_then(|source| planned_target.get(&layout.pod(source).uid)).copied().cloned(),
        };
        let workload =
            Workload { namespace: vm.key.namespace.clone(), kind: VM_KIND.into(), name: vm.key.name.clone() };
        underway.push(Underway { flight: Flight { workload, node, target }, source, arrival, is_vm: true });
    }
    underway
}

fn is_migrating(view: &View<'_>, vm: &Vm) -> bool {
    vm.is_copying() || view.migrations_of(vm).iter().any(|migration| !migration.is_finished())
}
