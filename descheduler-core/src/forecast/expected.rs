//! What a VM that has no fresh sample will use: what it used when it last ran, or else what its like use.

use std::fmt;

use super::{Demand, Evidence, Forecaster, Pattern, SLOTS_A_DAY, Week, usable};
use crate::model::{Key, KubeVirt, Node, Pod, Vm};

/// So many VMs stand for all of their kind.
const MOST_LIKE: usize = 24;
/// Outside a pool, fewer VMs than this say little about another.
const FEWEST_LIKE: usize = 3;
/// The share of its vCPUs that a VM is taken to use where none has been measured.
const UNKNOWN_SHARE: f32 = 0.5;
/// A week holds no higher peak.
const MOST_VCPUS: f32 = 512.0;

/// What a forecast rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ForecastBasis {
    Measured,
    Remembered,
    Pool,
    SameSize,
    AllVms,
    Nothing,
}

impl fmt::Display for ForecastBasis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Measured => "its measured load",
            Self::Remembered => "the load that it had when it last ran",
            Self::Pool => "the load of the other VMs of its pool",
            Self::SameSize => "the load of the VMs of its size in its namespace",
            Self::AllVms => "the load that VMs here have for each vCPU",
            Self::Nothing => "half of its vCPUs in use",
        })
    }
}

impl<'a> Forecaster<'a> {
    /// For a launcher on `node`, or on one like it.
    pub fn expected(&self, pod: &'a Pod, node: &Node) -> (Demand, Pattern<'a>, ForecastBasis) {
        let ((demand, evidence), key) = (self.demand(pod, node), pod.vm());
        let vm = key.as_ref().and_then(|key| self.cluster.vm(key));
        if evidence != Evidence::Guessed || vm.is_some_and(|vm| vm.dedicated_cpus) {
            return (demand, self.pattern(pod, node, &demand, evidence), ForecastBasis::Measured);
        }
        // The pod can reach us before its VirtualMachineInstance does.
        let ratio = self.cluster.kubevirt().cpu_allocation_ratio.unwrap_or(KubeVirt::CPU_ALLOCATION_RATIO);
        let is_pinned = pod.requests().cpu == pod.spec.limits.cpu;
        let by_requests = pod.requests().cpu as f32 / 1000.0 * if is_pinned { 1.0 } else { ratio as f32 };
        let vcpus = vm.map_or(by_requests.round(), |vm| vm.vcpus as f32).clamp(1.0, MOST_VCPUS);

        let remembered =
            key.and_then(|key| self.remembered(&key, vcpus)).map(|week| (week, ForecastBasis::Remembered));
        let (week, basis) = remembered.unwrap_or_else(|| self.estimated(pod, vcpus));
        let at_this_hour: Vec<f32> = week.0.iter().copied().step_by(SLOTS_A_DAY).collect();
        let cores = at_this_hour.iter().sum::<f32>() / at_this_hour.len() as f32;
        (demand.with_cpu(cores.into()), Pattern::of(&week), basis)
    }

    /// A VM's week as if it had run all the time. A gap takes that hour of the other days, or else its mean.
    fn remembered(&self, vm: &Key, vcpus: f32) -> Option<Week> {
        let history = self.usage.vms.get(vm)?;
        let most = 2.0 * f64::from(vcpus) + 2.0;
        let known = self.read(Some((&history.cpu_peaks, &history.cpu)), 0.0, most).known();
        let samples = history.cpu.iter().filter_map(|sample| usable(*sample)).filter(|cores| *cores <= most);
        let usual =
            mean(known.iter().flatten().copied()).or_else(|| mean(samples.map(|cores| cores as f32)))?;
        let by_hour: [f32; SLOTS_A_DAY] = std::array::from_fn(|hour| {
            mean(known.iter().skip(hour).step_by(SLOTS_A_DAY).flatten().copied()).unwrap_or(usual)
        });
        Some(Week(std::array::from_fn(|slot| known[slot].unwrap_or(by_hour[slot % SLOTS_A_DAY]))))
    }

    fn estimated(&self, pod: &Pod, vcpus: f32) -> (Week, ForecastBasis) {
        let (cluster, namespace) = (self.cluster, &pod.key.namespace);
        let pool = cluster.machine(pod).and_then(|machine| machine.controller.as_ref());
        let is_in_pool =
            |vm: &&Vm| cluster.machines.get(&vm.key).is_some_and(|it| it.controller.as_ref() == pool);
        let of_pool = pool.and_then(|_| self.mean_week(cluster.vms.within(namespace).filter(is_in_pool), 1));
        let of_size = || {
            let alike = cluster.vms.within(namespace).filter(|vm| vm.vcpus as f32 == vcpus);
            self.mean_week(alike, FEWEST_LIKE)
        };
        let of_all = || self.mean_week(cluster.vms().step_by(cluster.vms.len() / (2 * MOST_LIKE) + 1), 1);
        let (each, basis) = (of_pool.map(|week| (week, ForecastBasis::Pool)))
            .or_else(|| Some((of_size()?, ForecastBasis::SameSize)))
            .or_else(|| Some((of_all()?, ForecastBasis::AllVms)))
            .unwrap_or((Week(Week::IDLE.0.map(|_| UNKNOWN_SHARE)), ForecastBasis::Nothing));
        (Week(each.0.map(|cores| cores * vcpus)), basis)
    }

    /// For each vCPU. `None` unless the `fewest` have a history.
    fn mean_week(&self, vms: impl Iterator<Item = &'a Vm>, fewest: usize) -> Option<Week> {
        let (mut sum, mut count, mut vcpus) = (Week::IDLE, 0, 0.0);
        let with_week = |vm: &'a Vm| Some((vm, self.remembered(&vm.key, vm.vcpus as f32)?));
        for (vm, week) in vms.filter_map(with_week).take(MOST_LIKE) {
            sum.shift(&week, 1.0);
            (count, vcpus) = (count + 1, vcpus + vm.vcpus.max(1) as f32);
        }
        (count >= fewest).then(|| Week(sum.0.map(|cores| cores / vcpus)))
    }
}

fn mean(amounts: impl Iterator<Item = f32>) -> Option<f32> {
    let (sum, count) = amounts.fold((0.0, 0_u32), |(sum, count), amount| (sum + amount, count + 1));
    (count > 0).then(|| sum / count as f32)
}
