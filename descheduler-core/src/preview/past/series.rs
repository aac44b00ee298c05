//! A subject and its hosts period by period, and what each period's figures mean.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{Migrated, Periods, Subject};
use crate::{
    load::{BUSY, MEMORY_CEILING, MEMORY_PRESSURE, rounded},
    model::Name,
    score::CONTENDED,
    usage::Samples,
};

/// A VM that uses this share of its vCPUs could use more.
const FLAT_OUT: f64 = 0.9;

/// What Prometheus has of the subject and its hosts. All samples cover `periods`.
#[derive(Debug)]
pub struct PastSeries {
    pub periods: Periods,
    /// Empty if the subject is a node.
    pub vm: VmSeries,
    pub hosts: BTreeMap<Name, HostSeries>,
}

#[derive(Debug, Default)]
pub struct VmSeries {
    /// By host. In the period of a migration, two have a sample.
    pub cores: BTreeMap<Name, Samples>,
    /// The share of the time that its vCPUs waited, from 0 to 1.
    pub wait: Samples,
    pub vcpus: Samples,
    pub bytes: Samples,
}

/// All but `vms` are shares from 0 to 1.
#[derive(Debug, Default)]
pub struct HostSeries {
    pub cpu: Samples,
    pub memory: Samples,
    pub memory_pressure: Samples,
    /// How many VMs KubeVirt reported on it.
    pub vms: Samples,
    /// The wait of the VM that waited most. Only for a node that is the subject.
    pub worst_wait: Samples,
}

/// What a period was like. Of several, the later one here is the one to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Finding {
    /// Its host reported other VMs, but not this one.
    NotRunning,
    /// The host was not the cause.
    Calm,
    NoData,
    /// A node was over its limit, but none of its VMs is known to have waited.
    OverLimit,
    /// It used all its vCPUs, and they did not wait.
    OwnLimit,
    /// Its vCPUs waited although the host had room, as under a CPU limit.
    Throttled,
    Migration,
    HostMemory,
    /// It waited for CPU on a busy host or, where the wait is not measured, the host was over its limit.
    Contention,
}

/// One period.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Moment {
    /// When it begins.
    pub time: Timestamp,
    pub finding: Finding,
    pub host: Option<Name>,
    pub cores: Option<f64>,
    pub vcpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// For a node, that of the VM that waited most.
    pub wait_percent: Option<f64>,
    pub host_cpu_percent: Option<f64>,
    pub host_memory_percent: Option<f64>,
    pub host_memory_pressure_percent: Option<f64>,
}

impl VmSeries {
    /// Where it was at the end of a period.
    pub fn host(&self, index: usize) -> Option<&Name> {
        let present = self.cores.iter().filter(|(_, samples)| sample(samples, index).is_some());
        // Its old host's series lingers for a period or two, so the one that began last counts.
        let age =
            |samples: &Samples| samples[..index].iter().rev().take(3).take_while(|it| it.is_some()).count();
        let goes_on = |samples: &Samples| sample(samples, index + 1).is_some();
        present.min_by_key(|(_, samples)| (age(samples), !goes_on(samples))).map(|(host, _)| host)
    }
}

impl PastSeries {
    pub(super) fn moments(&self, subject: &Subject, migrations: &[Migrated], cpu_limit: f64) -> Vec<Moment> {
        let indexes = 0..self.periods.count;
        let key = match subject {
            Subject::Vm(key) => key,
            Subject::Node(node) => {
                return indexes.map(|index| self.of_node(node, index, cpu_limit)).collect();
            }
        };
        let own: Vec<&Migrated> = migrations.iter().filter(|it| it.is_vm && it.name == *key).collect();
        let mut last_host = indexes.clone().find_map(|index| self.vm.host(index));
        let mut moments = Vec::new();
        for index in indexes {
            let host = self.vm.host(index);
            last_host = host.or(last_host);
            let mut moment = self.of_vm(host, index);
            let end = self.periods.start_of(index + 1);
            let is_migrating = own.iter().any(|it| it.started < end && it.overlaps(moment.time, end));
            let reports_others =
                |host: &Name| self.hosts.get(host).and_then(|it| sample(&it.vms, index)).is_some();
            moment.finding = match host {
                Some(_) => judge_vm(&moment, is_migrating, cpu_limit),
                None if last_host.is_some_and(reports_others) => Finding::NotRunning,
                None => Finding::NoData,
            };
            moments.push(moment);
        }
        moments
    }

    fn of_host(&self, name: Option<&Name>, index: usize) -> Moment {
        let host = name.and_then(|name| self.hosts.get(name));
        Moment {
            time: self.periods.start_of(index),
            finding: Finding::NoData,
            host: name.cloned(),
            cores: None,
            vcpus: None,
            memory_bytes: None,
            wait_percent: host.and_then(|host| percent(&host.worst_wait, index)),
            host_cpu_percent: host.and_then(|host| percent(&host.cpu, index)),
            host_memory_percent: host.and_then(|host| percent(&host.memory, index)),
            host_memory_pressure_percent: host.and_then(|host| percent(&host.memory_pressure, index)),
        }
    }

    fn of_vm(&self, host: Option<&Name>, index: usize) -> Moment {
        let cores = self.vm.cores.values().filter_map(|samples| sample(samples, index));
        Moment {
            cores: cores.reduce(|one, other| one + other).map(rounded),
            vcpus: sample(&self.vm.vcpus, index).map(|count| count as u32),
            memory_bytes: sample(&self.vm.bytes, index).map(|bytes| bytes as u64),
            wait_percent: percent(&self.vm.wait, index),
            ..self.of_host(host, index)
        }
    }

    fn of_node(&self, node: &Name, index: usize, cpu_limit: f64) -> Moment {
        let moment = self.of_host(Some(node), index);
        let finding = match moment.host_cpu_percent {
            None => Finding::NoData,
            Some(cpu) if cpu >= BUSY.min(cpu_limit) && moment.waited() == Some(true) => Finding::Contention,
            Some(_) if moment.was_short_of_memory() => Finding::HostMemory,
            Some(cpu) if cpu > cpu_limit => Finding::OverLimit,
            Some(_) => Finding::Calm,
        };
        Moment { finding, ..moment }
    }
}

impl Moment {
    fn waited(&self) -> Option<bool> {
        self.wait_percent.map(|wait| wait > rounded(100.0 * f64::from(CONTENDED)))
    }

    /// Pressure on a host that has room is one workload at its own limit.
    fn was_short_of_memory(&self) -> bool {
        let was_pressed = self.host_memory_pressure_percent >= Some(100.0 * MEMORY_PRESSURE);
        self.host_memory_percent.is_some_and(|used| used > MEMORY_CEILING || used >= BUSY && was_pressed)
    }
}

fn judge_vm(moment: &Moment, is_migrating: bool, cpu_limit: f64) -> Finding {
    let (waited, host) = (moment.waited(), moment.host_cpu_percent);
    let is_flat_out =
        moment.cores.zip(moment.vcpus).is_some_and(|(cores, vcpus)| cores >= FLAT_OUT * f64::from(vcpus));
    match waited {
        Some(true) if host >= Some(BUSY.min(cpu_limit)) => Finding::Contention,
        None if host > Some(cpu_limit) => Finding::Contention,
        _ if moment.was_short_of_memory() => Finding::HostMemory,
        _ if is_migrating => Finding::Migration,
        Some(false) if is_flat_out => Finding::OwnLimit,
        _ if host.is_none() => Finding::NoData,
        Some(true) => Finding::Throttled,
        // A busy host may have kept it waiting, and nothing shows that it did not.
        None if host >= Some(BUSY) => Finding::NoData,
        _ => Finding::Calm,
    }
}

pub(super) fn sample(samples: &Samples, index: usize) -> Option<f64> {
    samples.get(index).copied().flatten().map(f64::from)
}

pub(super) fn percent(shares: &Samples, index: usize) -> Option<f64> {
    sample(shares, index).map(|share| rounded(100.0 * share))
}
