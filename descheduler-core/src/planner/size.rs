//! A workload that does not exist yet, known only by its size.

use std::{fmt, str::FromStr};

use serde::Serialize;
use serde_json::json;

use crate::{
    model::{Cluster, KUBEVIRT_NODE_LABEL, Key, Kind, KubeVirt, Pod, Role},
    quantity::Quantity,
    store::Store,
};

const MIB: i64 = 1 << 20;

/// Where the cluster runs VMs it is a VM's vCPUs and guest memory, and elsewhere a pod's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Size {
    pub cpus: u32,
    /// In bytes.
    pub memory: i64,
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
        Some(Pod { key, role: role.into(), ..store.cluster().pods().next()?.clone() })
    }

    /// The thousandths of a core and the bytes that its launcher would request.
    fn of_launcher(self, cluster: &Cluster) -> (i64, i64) {
        let (kubevirt, cpus) = (cluster.kubevirt(), i64::from(self.cpus));
        let shows_overhead = |pod: &Pod| {
            let guest = pod.vm().and_then(|key| cluster.vm(&key)).map(|vm| vm.size.guest_memory);
            guest.is_some_and(|guest| guest > 0 && pod.requests().memory != guest)
        };
        // KubeVirt's own processes, page tables and threads come to about this much.
        let overhead = 300 * MIB + self.memory / 512 + 8 * MIB * cpus;
        let has_overhead = cluster.vms().next().is_none() || cluster.pods().any(shows_overhead);
        let percent = kubevirt.memory_overcommit.unwrap_or(KubeVirt::MEMORY_OVERCOMMIT).max(1);
        let guest = i64::try_from(i128::from(self.memory) * 100 / i128::from(percent)).unwrap_or(i64::MAX);
        (
            1000 * cpus / kubevirt.cpu_allocation_ratio.unwrap_or(KubeVirt::CPU_ALLOCATION_RATIO).max(1),
            guest.saturating_add(if has_overhead { overhead } else { 0 }),
        )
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
