//! The pod that KubeVirt would make for a VM's next migration.
//!
//! KubeVirt renders it afresh from the VirtualMachineInstance and its own settings. The present launcher
//! may be smaller, and may carry selectors that the owner has removed or that aimed its last migration.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use super::{
    Cluster, Compute, CpuModel, KUBEVIRT_NODE_LABEL, Key, KubeVirt, Name, Node, NodeRules, Pod, PodSpec,
    Requirement, ResourceName, Role, Rules, Selector, Toleration, Vm,
};

const VENDOR: &str = "cpu-vendor.node.kubevirt.io/";
const FEATURE: &str = "cpu-feature.node.kubevirt.io/";
const HOST_MODEL: &str = "host-model-cpu.node.kubevirt.io/";
const HOST_MODEL_FEATURE: &str = "host-model-required-features.node.kubevirt.io/";
const MIGRATABLE_MODEL: &str = "cpu-model-migration.node.kubevirt.io/";
const OBSOLETE_HOST_MODEL: &str = "node-labeller.kubevirt.io/obsolete-host-model";

/// The labels that KubeVirt selects because of what a VM is, which cannot change while it runs.
const DERIVED_PREFIXES: [&str; 8] = [
    VENDOR,
    FEATURE,
    MIGRATABLE_MODEL,
    "cpu-model.node.kubevirt.io/",
    "hyperv.node.kubevirt.io/",
    "machine-type.node.kubevirt.io/",
    "scheduling.node.kubevirt.io/",
    "kubevirt.io/sev",
];
const DERIVED_LABELS: [&str; 7] = [
    KUBEVIRT_NODE_LABEL,
    "cpumanager",
    "kubernetes.io/arch",
    "kubevirt.io/cpumanager",
    "kubevirt.io/realtime",
    "kubevirt.io/s390-pv",
    "kubevirt.io/tdx",
];

/// A namespace's label that sets an automatic memory limit, as a multiple of the request.
const LIMIT_RATIO_LABEL: &str = "alpha.kubevirt.io/auto-memory-limits-ratio";
const DEFAULT_LIMIT_RATIO: f64 = 2.0;

/// What KubeVirt 1.9 adds for its own processes and an I/O thread, for each vCPU, and for dedicated CPUs.
const FIXED_OVERHEAD_MIB: i64 = 228;
const VCPU_OVERHEAD_MIB: i64 = 8;
const DEDICATED_OVERHEAD_MIB: i64 = 100;

/// By the pod that it would replace, the spec of each VM's target pod and of any other that would differ.
#[derive(Clone, Debug, Default)]
pub(crate) struct TargetPods(Arc<OnceLock<HashMap<Key, Arc<PodSpec>>>>);

impl Cluster {
    /// The spec of what takes a pod's place when it moves.
    pub(crate) fn replacement<'c>(&'c self, pod: &'c Pod) -> &'c PodSpec {
        self.target_pods.0.get_or_init(|| render_all(self)).get(&pod.key).unwrap_or(&pod.spec)
    }

    /// Whether some pod that runs no VM would be replaced by one that is unlike it.
    pub(crate) fn admission_alters_pods(&self) -> bool {
        self.namespaces.values().any(|namespace| !namespace.tolerations.is_empty())
    }

    /// Whether a VM's target pod has this requirement only because of the CPU that the VM is running on.
    pub(crate) fn ends_with_restart(&self, pod: &Pod, requirement: &Requirement) -> bool {
        let is_own =
            |vm: &Vm| vm.cpu_labels.iter().chain(&vm.rules.node.selector.0).any(|it| it == requirement);
        [VENDOR, FEATURE, HOST_MODEL, MIGRATABLE_MODEL]
            .iter()
            .any(|prefix| requirement.key.starts_with(prefix))
            && self.vm_of(pod).is_some_and(|vm| !is_own(vm))
    }

    /// The spec of a VM's launcher if it were started afresh, and so no longer tied to its host's CPU.
    pub(crate) fn restart_of(&self, launcher: &Pod) -> PodSpec {
        let mut spec = self.replacement(launcher).clone();
        let rules = Arc::make_mut(&mut spec.rules.node);
        rules.derived.0.retain(|requirement| !self.ends_with_restart(launcher, requirement));
        rules.unknown_host_cpu = false;
        spec
    }

    /// The rules that a pod must meet when it moves. For a VM they are those of KubeVirt's target pod.
    pub fn rules<'c>(&'c self, pod: &'c Pod) -> &'c Rules {
        &self.replacement(pod).rules
    }
}

fn render_all(cluster: &Cluster) -> HashMap<Key, Arc<PodSpec>> {
    let kubevirt = cluster.kubevirt();
    let attachments: HashMap<&Name, &Pod> = cluster
        .pods()
        .filter(|pod| *pod.role == Role::Hotplug && !pod.is_finished())
        .filter_map(|pod| Some((&pod.owner()?.uid, pod)))
        .collect();
    let (mut rules, mut specs) = (HashSet::default(), HashSet::default());
    let mut known_rules = HashMap::default();
    let render = |launcher: &'_ Pod| {
        let vm = cluster.vm_of(launcher)?;
        let source = cluster.nodes.named(launcher.node.as_ref()?)?;
        // The VMs of one node are mostly alike, and a CPU model can come to a hundred labels.
        let alike = (
            [&vm.rules.node, &launcher.spec.rules.node].map(Arc::as_ptr),
            (&source.name, &vm.key.namespace, vm.cpu_model, &vm.cpu_labels),
        );
        let node = known_rules
            .entry(alike)
            .or_insert_with(|| shared(&mut rules, node_rules(cluster, &kubevirt, vm, launcher, source)));
        let mut spec = PodSpec {
            rules: Rules { node: node.clone(), ..vm.rules.clone() },
            ..PodSpec::clone(&launcher.spec)
        };
        resize(&mut spec, cluster, &kubevirt, vm);
        // The pod that attaches its hotplugged disks is made again too, on the same node.
        if let Some(attachment) = attachments.get(&launcher.uid) {
            spec.requests.add(&attachment.spec.requests);
            spec.limits.add(&attachment.spec.limits);
        }
        Some((launcher.key.clone(), shared(&mut specs, spec)))
    };
    let mut rendered: HashMap<_, _> = cluster.pods().filter(|pod| pod.runs_vm()).filter_map(render).collect();
    // A pod that is older than its namespace's default tolerations lacks them, and its replacement will not.
    for (key, namespace) in cluster.namespaces.entries().filter(|(_, it)| !it.tolerations.is_empty()) {
        for pod in cluster.pods.within(&key.name).filter(|pod| !pod.runs_vm()) {
            let mut node = NodeRules::clone(&pod.spec.rules.node);
            if tolerate(&mut node, &namespace.tolerations) {
                let mut spec = PodSpec::clone(&pod.spec);
                spec.rules.node = shared(&mut rules, node);
                rendered.insert(pod.key.clone(), shared(&mut specs, spec));
            }
        }
    }
    rendered
}

/// Returns whether any of them was new.
fn tolerate(rules: &mut NodeRules, tolerations: &[Toleration]) -> bool {
    let known = rules.tolerations.len();
    let new = tolerations.iter().filter(|it| !rules.tolerations.contains(it));
    rules.tolerations = rules.tolerations.iter().chain(new).cloned().collect();
    rules.tolerations.len() > known
}

fn shared<T: Eq + std::hash::Hash>(known: &mut HashSet<Arc<T>>, value: T) -> Arc<T> {
    let value = known.get(&value).cloned().unwrap_or_else(|| Arc::new(value));
    known.insert(value.clone());
    value
}

/// Raises a launcher's requests and limits where the VM or KubeVirt's settings now need more.
fn resize(spec: &mut PodSpec, cluster: &Cluster, kubevirt: &KubeVirt, vm: &Vm) {
    let Some(compute) = spec.compute.take() else { return };
    let (size, all_cpus) = (&vm.size, i64::from(vm.vcpus) * 1000);
    let first_named = |amounts: &[i64]| amounts.iter().copied().find(|amount| *amount > 0).unwrap_or(0);
    let share = |amount: i64, part: i64, whole: i64| {
        i64::try_from(i128::from(amount) * i128::from(part) / i128::from(whole.max(1))).unwrap_or(i64::MAX)
    };
    let (mut requests, mut limits) = (compute.requests.clone(), compute.limits.clone());

    let by_ratio = kubevirt.cpu_allocation_ratio.map_or(0, |ratio| all_cpus / ratio.max(1));
    let cpu = if vm.dedicated_cpus { all_cpus } else { first_named(&[size.requests.cpu, by_ratio]) };
    requests.cpu = requests.cpu.max(cpu);

    let overcommitted =
        kubevirt.memory_overcommit.map_or(0, |percent| share(size.guest_memory, 100, percent));
    let memory = first_named(&[size.requests.memory, size.limits.memory, overcommitted]);
    let overhead = overhead(&compute, kubevirt, vm);
    if requests.hugepages() > 0 {
        requests.memory = requests.memory.max(if size.overcommits_overhead { 0 } else { overhead });
        requests.raise_hugepages(first_named(&[size.guest_memory.min(memory), memory, size.guest_memory]));
    } else {
        let requested_overhead = if size.overcommits_overhead { 0 } else { overhead };
        let plugged =
            share(size.unplugged_memory, first_named(&[memory, size.guest_memory]), size.guest_memory);
        // Where KubeVirt does not tell its overhead, the launcher's request holds it, and grows by what was plugged.
        let grown =
            requests.memory.saturating_add(if requests.memory < memory || memory == 0 { plugged } else { 0 });
        requests.memory = grown.max(memory.saturating_add(requested_overhead));
        if size.limits.memory > 0 {
            limits.memory = limits.memory.max(size.limits.memory.saturating_add(overhead));
        }
    }

    // Under a quota on limits, KubeVirt gives a limit to a VM that has none.
    let namespace = &vm.key.namespace;
    let is_bounded =
        |resource| cluster.quotas.within(namespace).any(|quota| quota.bounds_limits_of(&resource));
    if size.limits.memory == 0 && is_bounded(ResourceName::Memory) {
        let ratio =
            cluster.namespace_labels(namespace).and_then(|it| it.get(LIMIT_RATIO_LABEL)?.parse().ok());
        let ratio = ratio.filter(|ratio| *ratio >= 1.0).unwrap_or(DEFAULT_LIMIT_RATIO);
        limits.memory = limits.memory.max((requests.memory as f64 * ratio) as i64);
    }
    let automatic = if vm.dedicated_cpus || is_bounded(ResourceName::Cpu) { all_cpus } else { 0 };
    limits.cpu = limits.cpu.max(first_named(&[size.limits.cpu, automatic]));

    for (whole, was, is) in
        [(&mut spec.requests, &compute.requests, &requests), (&mut spec.limits, &compute.limits, &limits)]
    {
        whole.subtract(was);
        whole.add(is);
    }
}

/// The bytes that the target pod needs beside the guest's. They grow with the VM and with KubeVirt's ratio.
fn overhead(launcher: &Compute, kubevirt: &KubeVirt, vm: &Vm) -> i64 {
    // A KubeVirt that does not tell its overhead is older than these figures, which then serve only for a ratio.
    if launcher.overhead == 0 && kubevirt.overhead_ratio.is_none() {
        return 0;
    }
    let dedicated = if vm.dedicated_cpus { DEDICATED_OVERHEAD_MIB } else { 0 };
    let more_mib = dedicated + vm.size.device_overhead_mib;
    launcher.overhead.max(kubevirt.overhead(vm.vcpus, vm.size.requests.memory, more_mib))
}

impl KubeVirt {
    /// What a VM's display adds to its overhead.
    pub const DISPLAY_OVERHEAD_MIB: i64 = 32;

    /// The bytes that a launcher needs beside the `memory` that its VM requests. `more_mib` is for devices and
    /// dedicated CPUs.
    pub fn overhead(&self, vcpus: u32, memory: i64, more_mib: i64) -> i64 {
        let mebibytes = FIXED_OVERHEAD_MIB + VCPU_OVERHEAD_MIB * i64::from(vcpus) + more_mib;
        let page_tables = memory / 512;
        (((mebibytes << 20) + page_tables) as f64 * self.overhead_ratio.unwrap_or(1.0)) as i64
    }
}

fn node_rules(cluster: &Cluster, kubevirt: &KubeVirt, vm: &Vm, launcher: &Pod, source: &Node) -> NodeRules {
    let present = &launcher.spec.rules.node;
    let mut rules = NodeRules::clone(&vm.rules.node);

    let is_overridden = |key: &Name| vm.rules.node.selector.0.iter().any(|own| own.key == *key);
    let cluster_wide = Selector::from(&kubevirt.node_selector).0;
    rules.selector.0.extend(cluster_wide.into_iter().filter(|requirement| !is_overridden(&requirement.key)));
    let admitted = cluster.admitted_selector(&vm.key.namespace);
    rules.selector.0.extend(admitted.into_iter().flat_map(|selector| selector.0.clone()));
    let admitted = present.tolerations.iter().filter(|found| found.key.starts_with("node.kubernetes.io/"));
    rules.tolerations = rules.tolerations.iter().chain(admitted).cloned().collect();
    if let Some(namespace) = cluster.namespaces.named(&vm.key.namespace) {
        tolerate(&mut rules, &namespace.tolerations);
    }

    let from_source = |prefix: &'static str, renamed: &'static str| {
        let labels = source.labels.with_prefix(prefix);
        labels.map(move |(key, value)| Requirement::equal(&key.replacen(prefix, renamed, 1), value))
    };
    let needed = &mut rules.derived.0;
    needed.extend(present.selector.0.iter().filter(|requirement| is_derived(&requirement.key)).cloned());
    needed.extend(vm.cpu_labels.iter().cloned());
    needed.extend(
        source.labels.get(KUBEVIRT_NODE_LABEL).map(|_| Requirement::equal(KUBEVIRT_NODE_LABEL, "true")),
    );
    needed.extend(from_source(VENDOR, VENDOR));
    match vm.cpu_model {
        CpuModel::HostModel => {
            needed.push(Requirement::absent(OBSOLETE_HOST_MODEL));
            // After its first move a VM keeps the CPU of the node that it started on.
            let mut keys = present.selector.0.iter().map(|requirement| &requirement.key);
            if !keys.any(|key| key.starts_with(FEATURE) || key.starts_with(MIGRATABLE_MODEL)) {
                needed.extend(
                    from_source(HOST_MODEL, MIGRATABLE_MODEL).chain(from_source(HOST_MODEL_FEATURE, FEATURE)),
                );
                let has = |prefix| source.labels.with_prefix(prefix).next().is_some();
                rules.unknown_host_cpu = has(VENDOR) && !has(HOST_MODEL);
            }
        }
        // KubeVirt checks nothing here, and the copy fails on any other CPU.
        CpuModel::HostPassthrough => needed.extend(from_source(HOST_MODEL, HOST_MODEL)),
        CpuModel::Named => {}
    }
    rules
}

fn is_derived(key: &str) -> bool {
    DERIVED_LABELS.contains(&key) || DERIVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}
