//! What a cycle cannot see or vouch for.

use super::Input;
use crate::{
    framework::some_of,
    model::{AUTOMATION, Cluster, Kind, Level, Name, Pod},
    plan::Move,
    reason::{Cause, Reason},
    simulation::Simulation,
};

/// One warning for each gap.
pub(crate) fn find(input: &Input<'_>) -> Vec<String> {
    let Input { policy, cluster, usage, .. } = *input;
    let kinds = &policy.needs().kinds;
    let has_vms = std::cell::LazyCell::new(|| cluster.pods().any(Pod::runs_vm));
    let has_namespace = |name: &str| cluster.namespace_labels(&name.into()).is_some();
    let mut gaps = usage.problems.clone();
    for &kind in kinds.iter().filter(|kind| cluster.hides(**kind) && !kind.is_essential()) {
        let (matters, effect) = match kind {
            Kind::VirtualMachineInstance | Kind::VirtualMachine | Kind::MigrationPolicy => {
                (*has_vms, "no VM is moved")
            }
            Kind::PodDisruptionBudget if *has_vms => (true, "no VM is moved"),
            Kind::Namespace => (true, "only workloads with a level of their own are moved"),
            Kind::KubeVirt => (*has_vms, "KubeVirt's default migration limits are assumed"),
            Kind::VirtualMachineInstanceMigration => (*has_vms, "migrations are seen only once they copy"),
            Kind::Scheduler => {
                (*has_vms && has_namespace("openshift"), "the default node selector is not seen")
            }
            Kind::ClusterResourceQuota => {
                (*has_vms && has_namespace("openshift"), "quotas that span namespaces are not seen")
            }
            Kind::HarvesterUpgrade => {
                (has_namespace("harvester-system"), "moves go on while Harvester is upgraded")
            }
            _ => {
                let checks_fit = kinds.contains(&Kind::PersistentVolume);
                (
                    kind != Kind::ResourceQuota || *has_vms || checks_fit,
                    "the checks that read them are skipped",
                )
            }
        };
        gaps.extend(matters.then(|| format!("Without list and watch on {}, {effect}", kind.resource())));
    }
    let unreadable = some_of(cluster.unreadable.keys().map(|(kind, key)| format!("{kind} {key}")));
    gaps.extend(
        unreadable.map(|objects| format!("Cannot read {objects}; whatever depends on them is left alone")),
    );

    let is_misspelt = |level: Option<Level>| level == Some(Level::Unreadable);
    let namespaces = cluster.namespaces.entries().filter(|(_, it)| is_misspelt(it.level));
    let workloads = cluster.pods().filter(|pod| !pod.is_finished() && is_misspelt(cluster.own_level(pod)));
    let misspelt = (namespaces.map(|(key, _)| format!("Namespace {key}"))).chain(
        workloads.map(|pod| pod.vm().map_or_else(|| format!("Pod {}", pod.key), |vm| format!("VM {vm}"))),
    );
    gaps.extend(some_of(misspelt).map(|objects| {
        format!("{AUTOMATION} on {objects} counts as Disabled; write Automatic, Manual or Disabled")
    }));

    for setting in disruptive_settings(cluster).filter(|_| *has_vms) {
        gaps.push(format!(
            "{setting} is on, so a slow migration may pause its VM, and a failed post-copy stops it"
        ));
    }
    gaps
}

/// The first of these moves whose target may not reach its storage, for all that can be seen.
pub(super) fn blind_move<'m>(
    cluster: &Cluster,
    moves: impl IntoIterator<Item = &'m Move>,
) -> Option<(&'m Move, Reason)> {
    moves.into_iter().filter(|made| made.target.is_some()).find_map(|made| {
        let (kind, key) = cluster.unseen_storage(cluster.pod(&made.pod)?)?;
        Some((made, Cause::StorageUnseen.with(format_args!("{kind} {key}"))))
    })
}

/// A warning of the hosts that are down, with the VMs that wait for them.
pub(super) fn dead_hosts(cluster: &Cluster) -> Option<String> {
    let hosts = some_of(cluster.nodes().filter(|node| !node.ready).map(|node| &node.name))?;
    let is_down = |node: &Name| cluster.node(node).is_some_and(|node| !node.ready);
    let vms = cluster.vms().filter(|vm| vm.node.iter().any(is_down)).count();
    let pending = cluster.pending_vms().count();
    Some(format!("Down: {hosts}. {vms} VM(s) there and {pending} pending need room on the other hosts"))
}

/// The settings that put finishing a migration before its VM, each with its place.
pub(super) fn disruptive_settings(cluster: &Cluster) -> impl Iterator<Item = String> {
    let of_policies = cluster.migration_policies.values();
    let of_policies = of_policies.filter_map(|it| {
        Some(format!("MigrationPolicy {}'s {}", it.name, it.settings.disruptive_setting()?))
    });
    let of_kubevirt =
        cluster.kubevirt().copy_settings.disruptive_setting().map(|setting| format!("KubeVirt's {setting}"));
    of_kubevirt.into_iter().chain(some_of(of_policies))
}

/// A warning of the migrations that hold slots of KubeVirt's and cannot use them.
pub(super) fn stalled_migrations(simulation: &Simulation<'_>) -> Option<String> {
    let layout = simulation.layout();
    let vms = some_of(simulation.unschedulable().filter_map(|id| layout.pod(id).vm()))?;
    let limit = layout.cluster().kubevirt().migrations_per_cluster;
    let effect = if simulation.unschedulable().count() >= limit {
        format!(
            "They hold all {limit} slots of parallelMigrationsPerCluster, so ours wait until one times out"
        )
    } else {
        "Each holds a slot of KubeVirt's until it times out".to_owned()
    };
    Some(format!("No node fits the target pod of {vms}, which someone else is migrating. {effect}"))
}
