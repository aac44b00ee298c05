//! What an answer takes for granted about a dump that is no snapshot, and so may hold only part of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use descheduler_core::{
    framework::some_of,
    model::{Cluster, Key, Kind},
};

use super::objects::Ending;

/// `kinds` are those of which the dump has an object.
pub fn assumptions(cluster: &Cluster, kinds: &BTreeSet<Kind>, ending: Ending) -> Vec<String> {
    let mut assumed = Vec::new();
    if ending == Ending::Unmarked {
        assumed.push(
            "The file is assumed to be whole, which only a List as kubectl writes it can show".to_owned(),
        );
    }
    let lacking = deciding_kinds(cluster).into_iter().filter(|kind| !kinds.contains(kind));
    let lacking: Vec<&str> = lacking.map(Kind::name).collect();
    if !lacking.is_empty() {
        let names = lacking.join(", ");
        assumed.push(format!("The cluster is assumed to have no {names}; `descheduler snapshot` saves any"));
    }
    for (kind, names) in dangling(cluster, kinds) {
        let names = some_of(names).unwrap_or_default();
        assumed.push(format!("Nothing is known of the {kind} {names}, to which the file refers"));
    }
    assumed
}

/// Those that can turn a yes into a no, and to which no other object refers.
fn deciding_kinds(cluster: &Cluster) -> Vec<Kind> {
    let mut kinds = vec![Kind::PodDisruptionBudget, Kind::ResourceQuota];
    if cluster.vms().next().is_some() {
        kinds.extend([Kind::KubeVirt, Kind::MigrationPolicy, Kind::VirtualMachineInstanceMigration]);
    }
    if cluster.namespace_labels(&"openshift".into()).is_some() {
        kinds.extend([Kind::Scheduler, Kind::ClusterResourceQuota]);
    }
    kinds
}

/// The objects that others show to exist.
fn dangling(cluster: &Cluster, kinds: &BTreeSet<Kind>) -> BTreeMap<Kind, BTreeSet<Key>> {
    let mut missing = BTreeMap::<_, BTreeSet<_>>::new();
    let mut note = |kind, key| missing.entry(kind).or_default().insert(key);
    for pod in cluster.pods() {
        if cluster.namespace_labels(&pod.key.namespace).is_none() {
            note(Kind::Namespace, Key::global(pod.key.namespace.clone()));
        }
        if let Some((kind, key)) = cluster.unseen_storage(pod) {
            note(kind, key);
        }
        if let Some(vm) = pod.vm().filter(|vm| pod.runs_vm() && cluster.vm(vm).is_none()) {
            note(Kind::VirtualMachineInstance, vm);
        }
    }
    for vm in cluster.vms().filter(|vm| vm.machine_uid.is_some() && !kinds.contains(&Kind::VirtualMachine)) {
        note(Kind::VirtualMachine, vm.key.clone());
    }
    missing
}
