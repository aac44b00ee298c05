//! Puts workloads' demands on their nodes, and finds each node's mean.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;

use super::{
    cost::MEMORY_LIMIT,
    demand::{Demand, Evidence, PERIODS, usable},
    host::{Host, Mean},
};
use crate::{
    framework::{Cycle, Layout, NodeId, PodId, Scope, percent},
    model::NodeRules,
};

/// A node is left out if guesses for its unmeasured workloads come to more than this share of its CPU.
const MOST_GUESSED: f64 = 10.0;
/// Waiting shows saturation only on a node that is at least this busy; below, it is a workload's own limit.
const BUSY: f64 = 70.0;
/// The share of time stalled, or of CPU waited for, at which a node is saturated.
const SATURATION: f64 = 0.1;
const MEMORY_PRESSURE: f64 = 0.05;
/// How many points of memory a node under memory pressure should shed.
const PRESSURE_RELIEF: f64 = 5.0;

pub(super) struct Fleet {
    /// The nodes whose load is known, by name.
    pub hosts: Vec<Host>,
    pub left_out: Vec<NodeId>,
    /// For each host, the workloads on it.
    pub guests: Vec<Vec<Guest>>,
}

pub(super) struct Guest {
    pub id: PodId,
    pub demand: Demand,
    pub evidence: Evidence,
}

impl Fleet {
    pub fn take(cycle: &Cycle<'_, '_>, scope: &Scope, band: f64) -> Self {
        let mut fleet = Self { hosts: Vec::new(), left_out: Vec::new(), guests: Vec::new() };
        for &node in cycle.nodes().iter() {
            match survey(cycle, node, band) {
                Some((host, guests)) => {
                    fleet.hosts.push(host);
                    fleet.guests.push(guests);
                }
                None => fleet.left_out.push(node),
            }
        }
        fleet.find_means(cycle, scope);
        fleet
    }

    /// A node is compared with those that some movable workload of its could use, so that an idle pool
    /// which is closed to them makes nobody look hot.
    fn find_means(&mut self, cycle: &Cycle<'_, '_>, scope: &Scope) {
        let layout = cycle.layout();
        let mut rule_ids = HashMap::<Arc<NodeRules>, usize>::default();
        let mut reach: Vec<Vec<bool>> = Vec::new();
        let mut pools = HashMap::<BTreeSet<usize>, (Vec<bool>, Demand, f64)>::default();
        let mut means = Vec::new();
        for (index, host) in self.hosts.iter().enumerate() {
            let movable =
                self.guests[index].iter().filter(|workload| cycle.check(workload.id, scope).is_ok());
            let rules = movable.map(|workload| {
                *rule_ids.entry(layout.rules(workload.id).node.clone()).or_insert_with_key(|rules| {
                    let is_open =
                        |host: &Host| !layout.node(host.id).cordoned && rules.allows(layout.node(host.id));
                    reach.push(self.hosts.iter().map(is_open).collect());
                    reach.len() - 1
                })
            });
            let (members, load, cores) = pools.entry(rules.collect()).or_insert_with_key(|rules| {
                // A node with nothing to move is compared with all, as it may still receive.
                let is_member = |other: usize| rules.is_empty() || rules.iter().any(|id| reach[*id][other]);
                let members: Vec<bool> = (0..self.hosts.len()).map(is_member).collect();
                let hosts =
                    self.hosts.iter().zip(&members).filter_map(|(host, member)| member.then_some(host));
                let (load, cores) = hosts.fold((Demand::default(), 0.0), |(load, cores), host| {
                    (load + host.load, cores + host.cores)
                });
                (members, load, cores)
            });
            let (load, cores) =
                if members[index] { (*load, *cores) } else { (*load + host.load, *cores + host.cores) };
            let past: [f64; PERIODS] = load.past_cpu.map(|used| percent(used, cores));
            means.push(Mean { level: percent(load.cpu.level, cores), past });
        }
        self.hosts.iter_mut().zip(means).for_each(|(host, mean)| host.mean = mean);
    }
}

/// Whether this is a launcher that its VM has left, or never reached, and that is still running.
fn is_spare_launcher(layout: &Layout<'_>, id: PodId) -> bool {
    let key = layout.pod(id).vm().filter(|_| !layout.has_moved(id));
    let home = key.as_ref().and_then(|key| layout.find_node(layout.cluster().vm(key)?.node.as_ref()?));
    // Pods and VMs come through separate watches, so a VM is only where it also has a pod.
    let runs_there = |home| layout.running_on(home).any(|other| layout.pod(other).vm() == key);
    home.is_some_and(|home| Some(home) != layout.location(id) && runs_there(home))
}

fn survey(cycle: &Cycle<'_, '_>, id: NodeId, band: f64) -> Option<(Host, Vec<Guest>)> {
    let (layout, usage) = (cycle.layout(), cycle.usage());
    let node = layout.node(id);
    let (cores, bytes) = (node.capacity.cpu as f64 / 1000.0, node.capacity.memory as f64);
    if cores <= 0.0 || bytes <= 0.0 {
        return None;
    }
    let history = usage.nodes.get(&node.name);
    let mut unexplained = history.and_then(Demand::unexplained);

    let measure = |id: PodId| {
        let pod = layout.pod(id);
        let (demand, evidence) = Demand::of(pod, usage, cycle.view());
        Guest { id, demand, evidence }
    };
    let mut guests: Vec<Guest> =
        layout.running_on(id).filter(|pod| !is_spare_launcher(layout, *pod)).map(measure).collect();
    let guessed = guests.iter_mut().filter(|workload| workload.evidence == Evidence::Guessed);
    if let Some(unexplained) = &mut unexplained {
        // What they use is in the node's own figure, as is the whole pool of huge pages.
        guessed
            .filter(|workload| !layout.has_moved(workload.id))
            .for_each(|workload| workload.demand = Demand::default());
        let pool = (node.capacity.hugepages() as f64).min(unexplained.memory.level);
        unexplained.memory.level -= pool;
        unexplained.last_memory -= pool;
    } else if percent(guessed.map(|workload| workload.demand.cpu.level).sum(), cores) > MOST_GUESSED {
        return None;
    }

    let total = |guests: &[Guest]| {
        guests.iter().fold(unexplained.unwrap_or_default(), |sum, workload| sum + workload.demand)
    };
    let used = total(&guests);
    let stalled = history.and_then(|history| usable(history.cpu_pressure)).unwrap_or(0.0).min(1.0);
    let saturated =
        percent(used.past_cpu[PERIODS - 1], cores) >= BUSY && stalled.max(used.waiting / cores) >= SATURATION;
    if saturated {
        guests.iter_mut().for_each(|workload| workload.demand = workload.demand.unthrottled(1.0 + stalled));
    }
    let load = total(&guests);
    let memory_pressed = history
        .and_then(|history| usable(history.memory_pressure))
        .is_some_and(|share| share >= MEMORY_PRESSURE);
    let relieved = percent(load.memory.level, bytes) - PRESSURE_RELIEF;
    // Pressure on a half-empty node is one workload at its own limit, which no move would cure.
    let memory_line =
        if memory_pressed && relieved > 50.0 { relieved.min(MEMORY_LIMIT) } else { MEMORY_LIMIT };
    Some((
        Host { id, cores, bytes, load, saturated, memory_pressed, memory_line, mean: Mean::default(), band },
        guests,
    ))
}
