//! The protections that no policy, plugin or annotation lifts.

use crate::{
    model::{Cluster, EvictionStrategy, Kind, Pod, Role, VM_KIND, Vm},
    policy::Policy,
    reason::{Cause, Reason},
};

pub(crate) fn check(policy: &Policy, cluster: &Cluster, pod: &Pod) -> Result<(), Reason> {
    if pod.terminating {
        return Err(Cause::Terminating.into());
    }
    if policy.protects(&pod.key.namespace) {
        return Err(Cause::ProtectedNamespace.with(&pod.key.namespace));
    }
    match pod.role {
        Role::Static => Err(Cause::StaticPod.into()),
        Role::Hotplug => Err(Cause::HotplugPod.into()),
        Role::Launcher { .. } if !pod.is_finished() => check_launcher(cluster, pod),
        _ => Ok(()),
    }
}

fn check_launcher(cluster: &Cluster, pod: &Pod) -> Result<(), Reason> {
    // The Eviction API holds budgets for other pods, but KubeVirt answers before it does.
    let hidden = [Kind::VirtualMachineInstance, Kind::PodDisruptionBudget]
        .into_iter()
        .find(|kind| cluster.hides(*kind));
    if let Some(kind) = hidden {
        return Err(Cause::MissingRight.with(format_args!("list and watch on {}", kind.resource())));
    }
    let vm = vm_run_by(cluster, pod)?;
    if pod.marks.prefer_no_eviction || vm.prefer_no_eviction {
        return Err(Cause::PreferNoEviction.into());
    }
    migrates_when_evicted(cluster, vm)
}

/// The VM that is running in this very pod.
pub(crate) fn vm_run_by<'c>(cluster: &'c Cluster, pod: &Pod) -> Result<&'c Vm, Reason> {
    let same_instance =
        |vm: &&Vm| pod.owners.iter().all(|owner| &*owner.kind != VM_KIND || owner.uid == vm.uid);
    let vm = pod.vm().and_then(|key| cluster.vm(&key)).filter(same_instance).ok_or(Cause::VmUnknown)?;
    if !vm.running {
        Err(Cause::VmUnknown.with(format_args!("{} is not running", vm.key)))
    } else if vm.node != pod.node {
        Err(Cause::Moving.with(format_args!("this is the target pod of {}", vm.key)))
    } else {
        Ok(vm)
    }
}

pub(crate) fn migrates_when_evicted(cluster: &Cluster, vm: &Vm) -> Result<(), Reason> {
    match cluster.eviction_strategy(vm) {
        EvictionStrategy::LiveMigrate | EvictionStrategy::LiveMigrateIfPossible => {
            vm.migratable.as_ref().copied().map_err(|why| Cause::VmNotMigratable.with(why))
        }
        other => Err(Cause::VmEvictionStrategy.with(format_args!("evictionStrategy {other:?}"))),
    }
}
