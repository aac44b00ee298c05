//! Puts workloads' demands on their nodes.

use foldhash::HashMap;

use super::{
    LoadAware,
    host::{Guest, Host, Weight},
};
use crate::{
    forecast::{Demand, Evidence, Forecaster, usable},
    framework::{Cycle, Layout, NodeId, PodId, percent},
    simulation::Load,
};

/// A node is left out if guesses for its unmeasured workloads come to more than this share of its CPU.
const MOST_GUESSED: f64 = 10.0;
/// Waiting shows that a node is short of CPU or memory only if it is at least this full. Below, it is one
/// workload at its own limit, which no move would cure.
const BUSY: f64 = 70.0;
/// The share of time stalled, or of CPU waited for, at which a node is saturated.
const SATURATION: f64 = 0.1;
const MEMORY_PRESSURE: f64 = 0.05;
/// How many points of memory a node under memory pressure should shed.
const PRESSURE_RELIEF: f64 = 5.0;

/// The cycle's nodes whose load is known, and the workloads on them.
pub(super) struct Fleet<'a> {
    hosts: Load<Host>,
    guests: HashMap<PodId, Guest<'a>>,
    reads_week: bool,
}

impl<'a> Fleet<'a> {
    pub fn survey(plugin: &LoadAware, cycle: &Cycle<'_, 'a>) -> Self {
        let (nodes, mut all) = (cycle.nodes(), HashMap::default());
        let hosts = Load::new(cycle.layout(), |node| {
            let (host, guests) = nodes.binary_search(&node).ok().and_then(|_| survey(plugin, cycle, node))?;
            all.extend(guests.into_iter().map(|guest| (guest.id, guest)));
            Some(host)
        });
        Self { hosts, guests: all, reads_week: plugin.reads_week() }
    }

    /// By name.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter()
    }

    pub fn host(&self, node: NodeId) -> Option<&Host> {
        self.hosts.get(node)
    }

    /// In no order.
    pub fn guests(&self) -> impl Iterator<Item = &Guest<'a>> {
        self.guests.values()
    }

    pub fn guest(&self, pod: PodId) -> Option<&Guest<'a>> {
        self.guests.get(&pod)
    }

    pub fn weight(&self, guest: &Guest<'_>) -> Weight {
        guest.weight(self.reads_week)
    }

    /// Catches up with the moves made since the survey.
    pub fn follow(&mut self, layout: &Layout<'_>) {
        self.hosts.follow(layout, |host, pod, sign| {
            self.guests
                .get(&pod)
                .into_iter()
                .for_each(|guest| host.shift(&guest.weight(self.reads_week), sign));
        });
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

/// `None` if too little is known of the node.
fn survey<'a>(plugin: &LoadAware, cycle: &Cycle<'_, 'a>, id: NodeId) -> Option<(Host, Vec<Guest<'a>>)> {
    let (layout, usage) = (cycle.layout(), cycle.usage());
    let (node, forecaster) = (layout.node(id), Forecaster::new(layout.cluster(), usage, cycle.view().now));
    let (cores, bytes) = (node.capacity.cpu as f64 / 1000.0, node.capacity.memory as f64);
    if cores <= 0.0 || bytes <= 0.0 {
        return None;
    }
    let measure = |guest: PodId| {
        let pod = layout.pod(guest);
        let (demand, evidence) = forecaster.demand(pod, node);
        let bytes = demand.memory.level + pod.requests().hugepages() as f64;
        Guest {
            id: guest,
            host: id,
            demand,
            evidence,
            bytes,
            is_vm: pod.runs_vm(),
            pattern: Default::default(),
        }
    };
    let mut guests: Vec<Guest> =
        layout.running_on(id).filter(|pod| !is_spare_launcher(layout, *pod)).map(measure).collect();
    let unexplained = forecaster.unexplained(node);
    let is_guessed = |guest: &Guest| guest.evidence == Evidence::Guessed;
    if unexplained.is_some() {
        // What they use is in the node's own figure.
        for guest in guests.iter_mut().filter(|guest| is_guessed(guest) && !layout.has_moved(guest.id)) {
            guest.demand = Demand::default();
        }
    } else {
        let guessed = guests.iter().filter(|guest| is_guessed(guest)).map(|guest| guest.demand.cpu.level);
        let mut residents = guests.iter().filter(|guest| !layout.has_moved(guest.id)).peekable();
        if percent(guessed.sum(), cores) > MOST_GUESSED
            || residents.peek().is_some() && residents.all(is_guessed)
        {
            return None;
        }
    }

    let sum = |guests: &[Guest], rest: Demand| guests.iter().fold(rest, |sum, guest| sum + guest.demand);
    // The whole pool of huge pages is lost to other uses, however little of it is taken.
    let pool = node.capacity.hugepages().max(layout.requested(id).hugepages()) as f64;
    let mut rest = unexplained.unwrap_or_default();
    let (resident, shared) = (sum(&guests, Demand::default()).memory.level, pool - rest.memory.level);
    if shared > 0.0 {
        // Pages that guests share, as under KSM, count in each guest but only once in the node's figure.
        let is_measured =
            usage.nodes.get(&node.name).is_some_and(|it| it.unexplained_memory.iter().any(Option::is_some));
        if unexplained.is_some() && is_measured && resident > shared {
            guests
                .iter_mut()
                .for_each(|guest| guest.demand = guest.demand.with_memory_scaled(1.0 - shared / resident));
        }
        rest = rest.with_memory(pool);
    }

    let mut week = plugin.reads_week().then(|| Box::new(forecaster.unexplained_pattern(node, &rest).week()));
    if let Some(week) = &mut week {
        for guest in &mut guests {
            guest.pattern = forecaster.pattern(layout.pod(guest.id), node, &guest.demand, guest.evidence);
            week.shift(&guest.pattern.week(), 1.0);
        }
    }

    let (history, used) = (usage.nodes.get(&node.name), sum(&guests, rest));
    let stalled = history.and_then(|history| usable(history.cpu_pressure)).unwrap_or(0.0).min(1.0);
    let saturated =
        percent(used.present_cpu(), cores) >= BUSY && stalled.max(used.waiting / cores) >= SATURATION;
    if saturated {
        guests.iter_mut().for_each(|guest| guest.demand = guest.demand.unthrottled(1.0 + stalled));
    }
    let memory = percent(used.memory.level, bytes);
    let memory_pressed =
        memory >= BUSY && history.and_then(|it| usable(it.memory_pressure)) >= Some(MEMORY_PRESSURE);
    let memory_line = if memory_pressed {
        (memory - PRESSURE_RELIEF).min(plugin.memory_limit)
    } else {
        plugin.memory_limit
    };
    let (load, vms) = (sum(&guests, rest), guests.iter().filter(|guest| guest.is_vm).count());
    Some((Host { id, cores, bytes, load, vms, week, saturated, memory_pressed, memory_line }, guests))
}
