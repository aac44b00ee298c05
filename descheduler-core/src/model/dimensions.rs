//! A workload's size, as every answer gives it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Cluster, Key, Vm};

/// A VM's vCPUs and guest memory, or the cores and memory that a pod requests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dimensions {
    pub cpus: f64,
    /// In bytes.
    pub memory: i64,
}

impl Dimensions {
    /// Of this pod, or of the VM that it runs.
    pub fn of(cluster: &Cluster, pod: &Key) -> Option<Self> {
        let pod = cluster.pod(pod)?;
        let requests = pod.requests();
        let Some(vm) = cluster.vm_of(pod) else {
            return Some(Self { cpus: requests.cpu as f64 / 1000.0, memory: requests.memory });
        };
        Self::of_vm(vm).or(Some(Self { cpus: vm.vcpus.into(), memory: requests.memory }))
    }

    /// `None` if it states no memory.
    pub fn of_vm(vm: &Vm) -> Option<Self> {
        Some(Self { cpus: vm.vcpus.into(), memory: vm.size.memory()? })
    }
}

impl fmt::Display for Dimensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.memory as f64 / f64::from(1 << 20) {
            mib if mib < 1024.0 => write!(f, "{} CPU, {mib:.0} MiB", self.cpus),
            mib => write!(f, "{} CPU, {} GiB", self.cpus, (mib / 102.4).round() / 10.0),
        }
    }
}
