//! The protections that no policy, plugin or annotation lifts.

use crate::{
    framework::Guardrails,
    model::{Cluster, EvictionStrategy, Kind, Operation, Pod, Role, VM_KIND, Vm},
    reason::{Cause, Reason},
};

/// KubeVirt labels each migration with the name of its VM, and a label holds no more than this.
const LONGEST_NAME: usize = 63;

pub(crate) fn check(guardrails: &Guardrails, cluster: &Cluster, pod: &Pod) -> Result<(), Reason> {
    if pod.terminating {
        return Err(Cause::Terminating.into());
    }
    if guardrails.protects(&pod.key.namespace) {
        return Err(Cause::ProtectedNamespace.with(&pod.key.namespace));
    }
    if pod.marks.opted_out {
        return Err(Cause::OptedOut.into());
    }
    match *pod.role {
        Role::Static => Err(Cause::StaticPod.into()),
        Role::Hotplug => Err(Cause::HotplugPod.into()),
        Role::Launcher { .. } if !pod.is_finished() => check_launcher(cluster, pod),
        _ => Ok(()),
    }
}

fn check_launcher(cluster: &Cluster, pod: &Pod) -> Result<(), Reason> {
    let vm = visible_vm(cluster, pod)?;
    check_opt_outs(cluster, pod, vm)?;
    check_vm(cluster, vm)
}

pub(crate) fn check_opt_outs(cluster: &Cluster, pod: &Pod, vm: &Vm) -> Result<(), Reason> {
    let opt_outs = cluster.opt_outs(&vm.key);
    if opt_outs.refuses_eviction {
        return Err(Cause::OptedOut.into());
    }
    if pod.marks.prefer_no_eviction || opt_outs.prefers_no_eviction {
        return Err(Cause::PreferNoEviction.into());
    }
    Ok(())
}

/// What keeps a launcher's VM even on a node that is being emptied.
pub(crate) fn check_migration(cluster: &Cluster, pod: &Pod) -> Result<(), Reason> {
    check_vm(cluster, visible_vm(cluster, pod)?)
}

fn visible_vm<'c>(cluster: &'c Cluster, pod: &Pod) -> Result<&'c Vm, Reason> {
    // The Eviction API holds budgets for other pods, but KubeVirt answers before it does.
    let hidden = [Kind::VirtualMachineInstance, Kind::PodDisruptionBudget]
        .into_iter()
        .find(|kind| cluster.hides(*kind));
    if let Some(kind) = hidden {
        return Err(Cause::MissingRight.with(format_args!("list and watch on {}", kind.resource())));
    }
    vm_run_by(cluster, pod)
}

fn check_vm(cluster: &Cluster, vm: &Vm) -> Result<(), Reason> {
    migrates_when_evicted(cluster, vm)?;
    match &vm.operation {
        None => Ok(()),
        Some(Operation::Frozen) => Err(Cause::VmFrozen.into()),
        Some(Operation::Backup(name)) => Err(Cause::VmBackup.with(name)),
        Some(Operation::UtilityVolume(name)) => Err(Cause::VmUtilityVolume.with(name)),
        Some(Operation::VolumeMigration) => Err(Cause::VmVolumeMigration.into()),
        Some(Operation::RemoteMigration) => Err(Cause::VmRemoteMigration.into()),
    }
}

/// The VM that is running in this very pod.
pub(crate) fn vm_run_by<'c>(cluster: &'c Cluster, pod: &Pod) -> Result<&'c Vm, Reason> {
    let same_instance =
        |vm: &&Vm| pod.owners.iter().all(|owner| &*owner.kind != VM_KIND || owner.uid == vm.uid);
    let vm = cluster.vm_of(pod).filter(same_instance).ok_or(Cause::VmUnknown)?;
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
            vm.migratable.as_ref().map_err(|why| Cause::VmNotMigratable.with(why))?;
            if vm.key.name.len() > LONGEST_NAME { Err(Cause::VmNameTooLong.into()) } else { Ok(()) }
        }
        other => Err(Cause::VmEvictionStrategy.with(format_args!("evictionStrategy {other:?}"))),
    }
}
