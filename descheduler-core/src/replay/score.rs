//! Judges a placement over time by what the VMs feel.

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;

use super::{ReplayedMove, playback::Playback};
use crate::{
    load::percent,
    model::{Cluster, Name, Node, Pod},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub migrations: usize,
    pub gib_copied: f64,
    /// The share of a host, in percent, above which it counts as overloaded.
    pub cpu_limit: f64,
    /// The share of VM time spent on an overloaded host.
    pub overloaded_percent: f64,
    pub hosts: Vec<HostLoad>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostLoad {
    pub name: Name,
    /// For each cycle, the most CPU wanted of the host until the next, in whole percent.
    pub cpu: Vec<u16>,
}

pub(super) struct Scorer {
    cpu_limit: f64,
    /// Each with its cores.
    hosts: Vec<(HostLoad, f64)>,
    places: HashMap<Name, usize>,
    /// In samples of one VM.
    vm_time: usize,
    overloaded_time: usize,
}

impl Scorer {
    pub fn new(cluster: &Cluster, cpu_limit: f64) -> Self {
        let host = |node: &Node| {
            (HostLoad { name: node.name.clone(), cpu: Vec::new() }, node.capacity.cpu as f64 / 1000.0)
        };
        let places = cluster.nodes().map(|node| node.name.clone()).zip(0..).collect();
        Self { cpu_limit, hosts: cluster.nodes().map(host).collect(), places, vm_time: 0, overloaded_time: 0 }
    }

    /// Counts the samples after `from` and up to `until`, with each workload where `cluster` has it.
    pub fn add(&mut self, cluster: &Cluster, playback: &Playback<'_>, from: Timestamp, until: Timestamp) {
        let recording = playback.recording;
        let place = |pod: &'_ Pod| {
            let is_current =
                pod.vm().is_none_or(|key| cluster.vm(&key).is_some_and(|vm| vm.node == pod.node));
            let host = self.places.get(pod.node.as_ref()?).filter(|_| is_current && !pod.is_finished())?;
            Some((*host, pod.runs_vm(), &recording.of_workload(pod)?.cpu))
        };
        let workloads: Vec<_> = cluster.pods().filter_map(place).collect();
        // Where cycles are closer than samples, the load of the sample before stands.
        let mut highest: Vec<Option<u16>> = vec![None; self.hosts.len()];
        for after in playback.after(until)..playback.after(from) {
            let rest = |(host, _): &(HostLoad, f64)| {
                Playback::sample(&recording.nodes.get(&host.name)?.unexplained_cpu, after)
            };
            let mut loads: Vec<(f64, usize)> =
                self.hosts.iter().map(|host| (rest(host).unwrap_or(0.0), 0)).collect();
            for &(host, is_vm, samples) in &workloads {
                if let Some(cores) = Playback::sample(samples, after) {
                    loads[host] = (loads[host].0 + cores, loads[host].1 + usize::from(is_vm));
                }
            }
            for (((wanted, vms), (_, cores)), highest) in loads.into_iter().zip(&self.hosts).zip(&mut highest)
            {
                let share = percent(wanted, *cores);
                self.vm_time += vms;
                self.overloaded_time += if share > self.cpu_limit { vms } else { 0 };
                *highest = (*highest).max(Some(share.round() as u16));
            }
        }
        for ((host, _), highest) in self.hosts.iter_mut().zip(highest) {
            host.cpu.push(highest.or(host.cpu.last().copied()).unwrap_or(0));
        }
    }

    pub fn finish(self, moves: &[ReplayedMove]) -> Score {
        Score {
            migrations: moves.iter().filter(|made| made.vm.is_some()).count(),
            gib_copied: moves.iter().fold(0.0, |sum, made| sum + made.gib),
            cpu_limit: self.cpu_limit,
            overloaded_percent: percent(self.overloaded_time as f64, self.vm_time as f64),
            hosts: self.hosts.into_iter().map(|(host, _)| host).collect(),
        }
    }
}
