//! Puts workloads' demands on their nodes.

use std::rc::Rc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{Contention, Evenness, Goal, Guest, Host, Limits, Load, percent};
use crate::{
    duration::after,
    forecast::{Demand, Evidence, ForecastBasis, Forecaster, usable},
    layout::{Layout, NodeId, PodId},
    usage::Usage,
};

/// History that ends longer ago than this, and than two of its steps, is not acted on.
const FRESH: SignedDuration = SignedDuration::from_mins(5);
/// A VM has its first samples by this age.
const YOUNG: SignedDuration = SignedDuration::from_mins(15);
/// A node is left out if guesses for its unmeasured workloads come to more than this share of its CPU.
const MOST_GUESSED: f64 = 10.0;
/// Waiting shows that a node is short of CPU or memory only if it is at least this full. Below, it is one
/// workload at its own limit, which no move would cure.
pub(crate) const BUSY: f64 = 70.0;
/// The share of time stalled, or of CPU waited for, at which a node is saturated.
const SATURATION: f64 = 0.1;
pub(crate) const MEMORY_PRESSURE: f64 = 0.05;
/// How many points of memory a node under memory pressure should shed.
const PRESSURE_RELIEF: f64 = 5.0;

/// The age of the usage, if it is too old to act on.
pub(crate) fn staleness(usage: &Usage, now: Timestamp) -> Option<SignedDuration> {
    let two_steps = SignedDuration::from_secs(2 * i64::from(usage.step_seconds.unwrap_or(0)));
    usage.end.map(|end| now.duration_since(end)).filter(|age| *age > FRESH.max(two_steps))
}

/// What a load is read from, and how.
pub(crate) struct LoadInput<'a> {
    pub usage: &'a Usage,
    pub now: Timestamp,
    pub limits: Limits,
    /// Whether a VM that is too young to have been measured counts as what it is expected to use. That is enough
    /// to choose a host by, but not to move anything.
    pub expects_new_vms: bool,
}

impl<'a> Load<'a> {
    /// The load of `nodes` as the layout was after its first `shifts`. `is_movable` says whom the balancer may move.
    pub fn survey(
        layout: &Layout<'a>,
        shifts: usize,
        nodes: &[NodeId],
        LoadInput { usage, now, limits, expects_new_vms }: LoadInput<'a>,
        is_movable: impl Fn(PodId) -> bool,
    ) -> Self {
        let is_measured = !(usage.vms.is_empty() && usage.pods.is_empty() && usage.nodes.is_empty());
        let (mut hosts, mut guests, mut places) = (Vec::new(), HashMap::default(), Vec::new());
        if is_measured && staleness(usage, now).is_none() {
            places = layout.locations_after(shifts);
            let forecaster = Forecaster::new(layout.cluster(), usage, now);
            let young_since = expects_new_vms.then(|| after(now, -YOUNG));
            let survey = Survey { layout, places: &places, usage, forecaster, limits, young_since };
            for (node, pods) in layout.nodes().zip(survey.pods_by_node()) {
                let mut residents: Vec<Guest<'a>> = pods.iter().map(|pod| survey.guest(*pod, node)).collect();
                let host = nodes.binary_search(&node).ok().and_then(|_| survey.host(node, &mut residents));
                hosts.push(host.map(Rc::new));
                guests.extend(residents.into_iter().map(|guest| (guest.id, guest)));
            }
            for pod in layout.pods().filter(|pod| places[pod.index()].is_none() && layout.pod(*pod).runs_vm())
            {
                guests.insert(pod, survey.guest(pod, layout.home(pod)));
            }
        }
        let length = guests.values().map(|guest| guest.pattern.length()).max().unwrap_or(0);
        let contention = Rc::new(Contention::new(limits, length));
        let mut load = Self {
            hosts,
            guests: Rc::new(guests),
            newcomers: Vec::new(),
            places,
            is_known: false,
            contention,
            evenness: None,
        };
        let is_known = load.guests().any(Guest::is_known);
        load.is_known = is_known;
        if limits.goal == Goal::Evenness {
            load.evenness = Some(Rc::new(Evenness::new(limits, &load, layout, is_movable)));
        }
        load
    }
}

struct Survey<'s, 'a> {
    layout: &'s Layout<'a>,
    /// By pod.
    places: &'s [Option<NodeId>],
    usage: &'a Usage,
    forecaster: Forecaster<'a>,
    limits: Limits,
    young_since: Option<Timestamp>,
}

impl<'a> Survey<'_, 'a> {
    fn pods_by_node(&self) -> Vec<Vec<PodId>> {
        let mut all = vec![Vec::new(); self.layout.nodes().count()];
        for pod in self.layout.pods().filter(|pod| !self.layout.pod(*pod).is_finished()) {
            if let Some(node) = self.places[pod.index()] {
                all[node.index()].push(pod);
            }
        }
        let without_spares = |pods: &Vec<PodId>| {
            pods.iter().copied().filter(|pod| !self.is_spare_launcher(*pod, &all)).collect()
        };
        all.iter().map(without_spares).collect()
    }

    /// Whether it is counted on another node than its own, to which it is on its way.
    fn is_arriving(&self, id: PodId) -> bool {
        self.places[id.index()].map(|node| &self.layout.node(node).name) != self.layout.pod(id).node.as_ref()
    }

    /// Whether this is a launcher that its VM has left, or never reached, and that is still running.
    fn is_spare_launcher(&self, id: PodId, by_node: &[Vec<PodId>]) -> bool {
        let layout = self.layout;
        let key = layout.pod(id).vm().filter(|_| !self.is_arriving(id));
        let home = key.as_ref().and_then(|key| layout.find_node(layout.cluster().vm(key)?.node.as_ref()?));
        // Pods and VMs come through separate watches, so a VM is only where it also has a pod.
        let runs_there =
            |home: NodeId| by_node[home.index()].iter().any(|other| layout.pod(*other).vm() == key);
        home.is_some_and(|home| Some(home) != self.places[id.index()] && runs_there(home))
    }

    fn guest(&self, id: PodId, host: NodeId) -> Guest<'a> {
        let (pod, node) = (self.layout.pod(id), self.layout.node(host));
        let (demand, evidence) = self.forecaster.demand(pod, node);
        let is_young = self.young_since.is_some_and(|since| pod.created >= Some(since));
        if evidence == Evidence::Guessed && is_young && pod.runs_vm() {
            return Guest::expected(self.layout, id, &self.forecaster).0;
        }
        Guest {
            id,
            host,
            demand,
            evidence,
            bytes: demand.memory.level + pod.requests().hugepages() as f64,
            is_vm: pod.runs_vm(),
            is_in_hosts_figure: false,
            pattern: self.forecaster.pattern(pod, node, &demand, evidence),
        }
    }

    /// `None` if too little is known of the node. It corrects the guests by what the node's own figures show.
    fn host(&self, id: NodeId, guests: &mut [Guest<'a>]) -> Option<Host> {
        let node = self.layout.node(id);
        let (cores, bytes) = (node.capacity.cpu as f64 / 1000.0, node.capacity.memory as f64);
        let unexplained = self.forecaster.unexplained(node);
        if cores <= 0.0 || bytes <= 0.0 || (unexplained.is_none() && self.is_mostly_guessed(guests, cores)) {
            return None;
        }
        for guest in guests.iter_mut().filter(|guest| guest.evidence == Evidence::Guessed) {
            guest.is_in_hosts_figure = unexplained.is_some() && !self.is_arriving(guest.id);
        }
        let rest = self.share_pages(id, guests, unexplained);
        let mut week = self.forecaster.unexplained_pattern(node, &rest).week();
        for guest in guests.iter().filter(|guest| !guest.is_in_hosts_figure) {
            week.shift(&guest.pattern.week(), 1.0);
        }

        let (history, used) = (self.usage.nodes.get(&node.name), total(guests, rest));
        let stalled = history.and_then(|history| usable(history.cpu_pressure)).unwrap_or(0.0).min(1.0);
        let saturated =
            percent(used.present_cpu(), cores) >= BUSY && stalled.max(used.waiting / cores) >= SATURATION;
        if saturated {
            guests.iter_mut().for_each(|guest| guest.demand = guest.demand.unthrottled(1.0 + stalled));
        }
        let memory = percent(used.memory.level, bytes);
        let memory_pressed =
            memory >= BUSY && history.and_then(|it| usable(it.memory_pressure)) >= Some(MEMORY_PRESSURE);
        let relieved = if memory_pressed { memory - PRESSURE_RELIEF } else { f64::INFINITY };
        Some(Host {
            id,
            cores,
            bytes,
            load: total(guests, rest),
            vms: guests.iter().filter(|guest| guest.is_vm).count(),
            week,
            saturated,
            memory_pressed,
            memory_line: relieved.min(self.limits.memory),
        })
    }

    fn is_mostly_guessed(&self, guests: &[Guest<'_>], cores: f64) -> bool {
        let is_guessed = |guest: &Guest<'_>| guest.evidence == Evidence::Guessed;
        let guessed = guests.iter().filter(|guest| is_guessed(guest)).map(|guest| guest.demand.cpu.level);
        let mut residents = guests.iter().filter(|guest| !self.is_arriving(guest.id)).peekable();
        percent(guessed.sum(), cores) > MOST_GUESSED
            || residents.peek().is_some() && residents.all(is_guessed)
    }

    /// Returns what the node uses beside its guests.
    fn share_pages(&self, id: NodeId, guests: &mut [Guest<'_>], unexplained: Option<Demand>) -> Demand {
        let node = self.layout.node(id);
        // The whole pool of huge pages is lost to other uses, however little of it is taken.
        let pool = node.capacity.hugepages().max(self.layout.requested(id).hugepages()) as f64;
        let rest = unexplained.unwrap_or_default();
        let (resident, shared) = (total(guests, Demand::default()).memory.level, pool - rest.memory.level);
        if shared <= 0.0 {
            return rest;
        }
        // Pages that guests share, as under KSM, count in each guest but only once in the node's figure.
        let history = self.usage.nodes.get(&node.name);
        let is_measured = history.is_some_and(|it| it.unexplained_memory.iter().any(Option::is_some));
        if unexplained.is_some() && is_measured && resident > shared {
            for guest in guests {
                guest.demand = guest.demand.with_memory_scaled(1.0 - shared / resident);
            }
        }
        rest.with_memory(pool)
    }
}

impl<'a> Guest<'a> {
    /// A VM that is about to start, has only just started, or is about to be migrated.
    pub fn expected(layout: &Layout<'a>, id: PodId, forecaster: &Forecaster<'a>) -> (Self, ForecastBasis) {
        let (pod, host) = (layout.pod(id), layout.home(id));
        let (demand, pattern, basis) = forecaster.expected(pod, layout.node(host));
        let bytes = demand.memory.level + pod.requests().hugepages() as f64;
        let evidence = Evidence::Short(1);
        (Self { id, host, demand, evidence, bytes, is_vm: true, is_in_hosts_figure: false, pattern }, basis)
    }
}

fn total(guests: &[Guest<'_>], rest: Demand) -> Demand {
    guests.iter().filter(|guest| !guest.is_in_hosts_figure).fold(rest, |sum, guest| sum + guest.demand)
}
