//! A workload that does not exist yet, known only by its size.

use std::{fmt, str::FromStr, sync::Arc};

use serde::Serialize;
use serde_json::json;

use crate::{
    model::{Cluster, KUBEVIRT_NODE_LABEL, Key, Kind, KubeVirt, Pod, Role, Vm},
    quantity::Quantity,
    store::Store,
};

const MIB: i64 = 1 << 20;
const MOST_IN_BATCH: usize = 1000;
/// The shares of a VM's CPUs and memory that Harvester requests by default.
const HARVESTER_SHARES: Shares = Shares { cpu: 0.1, memory: 100.0 / 150.0 };

/// What a launcher requests, as a share of what its guest is given.
#[derive(Clone, Copy)]
struct Shares {
    cpu: f64,
    memory: f64,
}

/// Where the cluster runs VMs it is a VM's vCPUs and guest memory, and elsewhere a pod's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Size {
    pub cpus: u32,
    /// In bytes.
    pub memory: i64,
}

/// Some workloads of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub count: usize,
    pub size: Size,
}

impl Size {
    /// Its pending pod, which has no rules of its own.
    pub(crate) fn imagine(self, cluster: &Cluster) -> Option<Pod> {
        let is_labelled = cluster.nodes().any(|node| node.labels.get(KUBEVIRT_NODE_LABEL).is_some());
        let is_vm = is_labelled || cluster.vms().next().is_some();
        let (cpu, memory) =
            if is_vm { self.of_launcher(cluster) } else { (1000 * i64::from(self.cpus), self.memory) };
        let spec = json!({
            "containers": [{"resources": {"requests": {"cpu": format!("{cpu}m"), "memory": memory.to_string()}}}],
            "nodeSelector": if is_labelled { json!({KUBEVIRT_NODE_LABEL: "true"}) } else { json!({}) },
        });
        let mut store = Store::default();
        store.apply(Kind::Pod, &json!({"metadata": {"name": "new"}, "spec": spec}).to_string()).ok()?;
        let key = Key::global(format!("of {self}"));
        let role = if is_vm { Role::Launcher { vm: key.name.clone() } } else { Role::Ordinary };
        let mut pod = Pod { key, role: role.into(), ..store.cluster().pods().next()?.clone() };
        let rules = Arc::make_mut(&mut Arc::make_mut(&mut pod.spec).rules.node);
        rules.selector.0.extend(cluster.selector_of_new_vm().0);
        Some(pod)
    }

    /// The thousandths of a core and the bytes that its launcher would request.
    fn of_launcher(self, cluster: &Cluster) -> (i64, i64) {
        let (kubevirt, cpus) = (cluster.kubevirt(), i64::from(self.cpus));
        let shows_overhead = |pod: &Pod| {
            let guest = cluster.vm_of(pod).map(|vm| vm.size.guest_memory);
            guest.is_some_and(|guest| guest > 0 && pod.requests().memory != guest)
        };
        let has_overhead = kubevirt.overhead_ratio.is_some()
            || cluster.vms().next().is_none()
            || cluster.pods().any(shows_overhead);
        let shares = Shares::of_harvester(cluster).unwrap_or_else(|| Shares::of_kubevirt(&kubevirt));
        let guest = (self.memory as f64 * shares.memory).ceil() as i64;
        let overhead = kubevirt.overhead(self.cpus, guest, KubeVirt::DISPLAY_OVERHEAD_MIB);
        (
            (1000.0 * cpus as f64 * shares.cpu).round() as i64,
            guest.saturating_add(if has_overhead { overhead } else { 0 }),
        )
    }
}

impl Shares {
    fn of_kubevirt(kubevirt: &KubeVirt) -> Self {
        let ratio = kubevirt.cpu_allocation_ratio.unwrap_or(KubeVirt::CPU_ALLOCATION_RATIO).max(1);
        let percent = kubevirt.memory_overcommit.unwrap_or(KubeVirt::MEMORY_OVERCOMMIT).max(1);
        Self { cpu: 1.0 / ratio as f64, memory: 100.0 / percent as f64 }
    }

    /// Harvester writes a VM's requests from its limits, so the newest VM shows its overcommit setting.
    fn of_harvester(cluster: &Cluster) -> Option<Self> {
        cluster.namespaces.named(&"harvester-system".into())?;
        let is_telling =
            |vm: &&Vm| !vm.dedicated_cpus && vm.size.limits.memory > 0 && vm.size.requests.memory > 0;
        let Some(newest) = cluster.vms().filter(is_telling).max_by_key(|vm| vm.created) else {
            return Some(HARVESTER_SHARES);
        };
        let (requests, limits) = (&newest.size.requests, &newest.size.limits);
        let tells_cpu = requests.cpu > 0 && limits.cpu > 0;
        Some(Self {
            cpu: if tells_cpu { requests.cpu as f64 / limits.cpu as f64 } else { HARVESTER_SHARES.cpu },
            memory: requests.memory as f64 / limits.memory as f64,
        })
    }
}

impl From<Size> for Batch {
    fn from(size: Size) -> Self {
        Self { count: 1, size }
    }
}

impl FromStr for Batch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((count, size)) = text.split_once(['x', 'X']) else {
            return text.parse::<Size>().map(Self::from);
        };
        let count = count.trim().parse().ok().filter(|count| (1..=MOST_IN_BATCH).contains(count));
        let count =
            count.ok_or_else(|| format!("expected a count from 1 to {MOST_IN_BATCH}, as in 20x4c,16Gi"))?;
        Ok(Self { count, size: size.parse()? })
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count > 1 {
            write!(f, "{} times ", self.count)?;
        }
        self.size.fmt(f)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (cpus, memory) = text.split_once(',')?;
            let (cpus, memory) = (cpus.trim(), memory.trim());
            let cpus = cpus.strip_suffix(['c', 'C']).unwrap_or(cpus).parse().ok().filter(|cpus| *cpus > 0)?;
            // A bare 256 would be read as bytes.
            let memory = Some(Quantity::of_memory(memory)?.units()).filter(|bytes| *bytes >= MIB)?;
            Some(Self { cpus, memory })
        };
        read().ok_or_else(|| "expected CPUs and memory, such as 32c,256Gi".to_owned())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gib = (self.memory as f64 / (1024 * MIB) as f64 * 100.0).round() / 100.0;
        write!(f, "{} CPU{} and {gib} GiB", self.cpus, if self.cpus == 1 { "" } else { "s" })
    }
}
