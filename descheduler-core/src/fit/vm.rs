//! What KubeVirt asks of the node that a VM migrates to.
//!
//! The rules come from the VirtualMachineInstance. Its present pod may still carry the selector that
//! aimed its last migration, so only the labels that KubeVirt itself derives are taken from there.

use super::Misfit;
use crate::{
    model::{Cluster, CpuModel, Name, Node, NodeRules, Pod, Requirement, Selector, Vm},
    resource::KUBEVIRT_NODE_LABEL,
};

const VENDOR: &str = "cpu-vendor.node.kubevirt.io/";
const FEATURE: &str = "cpu-feature.node.kubevirt.io/";
const HOST_MODEL: &str = "host-model-cpu.node.kubevirt.io/";
const HOST_MODEL_FEATURE: &str = "host-model-required-features.node.kubevirt.io/";
const MIGRATABLE_MODEL: &str = "cpu-model-migration.node.kubevirt.io/";
const OBSOLETE_HOST_MODEL: &str = "node-labeller.kubevirt.io/obsolete-host-model";

/// The rules of the target pod, and why KubeVirt could not create one at all.
pub(super) fn target_rules(
    cluster: &Cluster,
    vm: &Vm,
    launcher: &Pod,
    source: &Node,
) -> (NodeRules, Option<Misfit<'static>>) {
    let present = &launcher.spec.rules.node;
    let from_source = |prefix: &'static str, renamed: &'static str| {
        let labels = source.labels.with_prefix(prefix);
        labels.map(move |(key, value)| Requirement::equal(&key.replacen(prefix, renamed, 1), value))
    };

    let mut rules = NodeRules::clone(&vm.rules.node);
    let needed = &mut rules.selector.0;
    needed.extend(present.selector.0.iter().filter(|requirement| is_derived(&requirement.key)).cloned());
    needed.extend(vm.cpu_labels.iter().cloned());
    let is_overridden = |key: &Name| vm.rules.node.selector.0.iter().any(|own| own.key == *key);
    let cluster_wide = Selector::from(&cluster.kubevirt().node_selector).0;
    needed.extend(cluster_wide.into_iter().filter(|requirement| !is_overridden(&requirement.key)));
    needed.extend(
        cluster
            .namespaces
            .named(&vm.key.namespace)
            .into_iter()
            .flat_map(|found| found.node_selector.0.clone()),
    );
    needed.extend(
        source.labels.get(KUBEVIRT_NODE_LABEL).map(|_| Requirement::equal(KUBEVIRT_NODE_LABEL, "true")),
    );
    needed.extend(from_source(VENDOR, VENDOR));

    let mut stranded = None;
    match vm.cpu_model {
        CpuModel::HostModel => {
            needed.push(Requirement::absent(OBSOLETE_HOST_MODEL));
            // After its first move a VM keeps the CPU of the node that it started on.
            let settled = present
                .selector
                .0
                .iter()
                .any(|found| found.key.starts_with(FEATURE) || found.key.starts_with(MIGRATABLE_MODEL));
            if !settled {
                needed.extend(
                    from_source(HOST_MODEL, MIGRATABLE_MODEL).chain(from_source(HOST_MODEL_FEATURE, FEATURE)),
                );
                let has = |prefix| source.labels.with_prefix(prefix).next().is_some();
                stranded = (has(VENDOR) && !has(HOST_MODEL)).then_some(Misfit::UnknownHostCpu);
            }
        }
        // KubeVirt checks nothing here, and the copy fails on any other CPU.
        CpuModel::HostPassthrough => needed.extend(from_source(HOST_MODEL, HOST_MODEL)),
        CpuModel::Named => {}
    }

    let added_by_admission =
        present.tolerations.iter().filter(|found| found.key.starts_with("node.kubernetes.io/"));
    rules.tolerations = rules.tolerations.iter().chain(added_by_admission).cloned().collect();
    (rules, stranded)
}

fn is_derived(key: &str) -> bool {
    key.contains("kubevirt.io/") || key == "kubernetes.io/arch" || key == "cpumanager"
}
