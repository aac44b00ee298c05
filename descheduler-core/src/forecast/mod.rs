//! What each workload will use: soon, from its last hour, and at times like those of its last week.

mod amount;
mod demand;
mod expected;
mod week;

pub(crate) use amount::Amount;
pub(crate) use demand::{Demand, Evidence, PERIODS};
pub(crate) use expected::ForecastBasis;
use jiff::Timestamp;
pub(crate) use week::{Pattern, SLOTS_A_DAY, Week, peak_of};

use crate::{
    model::{Cluster, Node, Pod, Vm},
    usage::{Usage, WorkloadHistory},
};

const GIB: f64 = (1_u64 << 30) as f64;

/// Reads forecasts off what was measured.
#[derive(Clone, Copy)]
pub(crate) struct Forecaster<'a> {
    cluster: &'a Cluster,
    usage: &'a Usage,
    /// When the samples end.
    end: Timestamp,
}

/// What is known of a pod.
struct PodFacts<'a> {
    vm: Option<&'a Vm>,
    history: Option<&'a WorkloadHistory>,
    /// A sample above these cannot be true, and is taken for a gap.
    most_cores: f64,
    most_bytes: f64,
}

impl<'a> Forecaster<'a> {
    pub fn new(cluster: &'a Cluster, usage: &'a Usage, now: Timestamp) -> Self {
        Self { cluster, usage, end: usage.end.unwrap_or(now) }
    }

    /// The seconds a second that a VM's vCPUs, summed, now wait to run.
    pub fn cpu_wait(&self, pod: &Pod) -> Option<f64> {
        usable(self.usage.of_workload(pod)?.cpu_wait)
    }

    fn subject(&self, pod: &'a Pod, node: &Node) -> PodFacts<'a> {
        let vm = self.cluster.vm_of(pod);
        // QEMU's own threads and buffers come on top of what the guest has, so these leave much to spare.
        let vcpus =
            vm.map(|vm| (i64::from(vm.vcpus) * 1000).max(vm.size.requests.cpu).max(vm.size.limits.cpu));
        let memory =
            vm.map(|vm| vm.size.guest_memory.max(vm.size.requests.memory)).filter(|bytes| *bytes > 0);
        PodFacts {
            vm,
            history: self.usage.of_workload(pod),
            most_cores: 2.0 * vcpus.unwrap_or(node.capacity.cpu) as f64 / 1000.0 + 2.0,
            most_bytes: 2.0 * memory.unwrap_or(node.capacity.memory) as f64 + GIB,
        }
    }
}

/// A sample, unless it is a gap or no number.
pub(crate) fn usable(sample: Option<f32>) -> Option<f64> {
    sample.filter(|sample| sample.is_finite()).map(|sample| f64::from(sample.max(0.0)))
}
