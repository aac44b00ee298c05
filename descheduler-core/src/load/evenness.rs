//! The goal `Evenness`: no host far above the mean. Its unit is a point, which is one percent of a host.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;

use super::{
    Aggressiveness, Limits, Load, Objective, Overload,
    host::{Host, Weight, change},
    percent,
};
use crate::{
    forecast::{Demand, Evidence, PERIODS, Week},
    layout::{Layout, NodeId, PodId},
    model::NodeRules,
};

/// What is left of the price when the host has been hot for the whole hour.
const LASTING_DISCOUNT: f64 = 0.3;

pub(crate) struct Evenness {
    band: f64,
    cpu_limit: f64,
    /// For each host, the mean CPU use of those that it is compared with, in percent.
    means: HashMap<NodeId, Mean>,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    level: f64,
    past: [f64; PERIODS],
}

impl Evenness {
    /// A host is compared with those that some movable workload of its could use, so that an idle pool
    /// which is closed to them makes nobody look hot.
    pub fn new(
        limits: Limits,
        load: &Load<'_>,
        layout: &Layout<'_>,
        is_movable: impl Fn(PodId) -> bool,
    ) -> Self {
        let hosts = Vec::from_iter(load.hosts());
        let mut movable = HashMap::<NodeId, Vec<PodId>>::default();
        for guest in load.guests().filter(|guest| is_movable(guest.id)) {
            movable.entry(guest.host).or_default().push(guest.id);
        }
        let mut rule_ids = HashMap::<&Arc<NodeRules>, usize>::default();
        let mut reach: Vec<Vec<bool>> = Vec::new();
        let mut pools = HashMap::<BTreeSet<usize>, (Vec<bool>, Demand, f64)>::default();
        let mut means = HashMap::default();
        for (index, host) in hosts.iter().enumerate() {
            let rules = movable.remove(&host.id).unwrap_or_default().into_iter().map(|id| {
                *rule_ids.entry(&layout.rules(id).node).or_insert_with_key(|rules| {
                    let is_open =
                        |host: &&Host| !layout.is_closed(host.id) && rules.allows(layout.node(host.id));
                    reach.push(hosts.iter().map(is_open).collect());
                    reach.len() - 1
                })
            });
            let (members, load, cores) = pools.entry(rules.collect()).or_insert_with_key(|rules| {
                // A host with nothing to move is compared with all, as it may still receive.
                let is_member = |other: usize| rules.is_empty() || rules.iter().any(|id| reach[*id][other]);
                let members: Vec<bool> = (0..hosts.len()).map(is_member).collect();
                let pool = hosts.iter().zip(&members).filter_map(|(host, member)| member.then_some(host));
                let (load, cores) = pool.fold((Demand::default(), 0.0), |(load, cores), host| {
                    (load + host.load, cores + host.cores)
                });
                (members, load, cores)
            });
            let (load, cores) =
                if members[index] { (*load, *cores) } else { (*load + host.load, *cores + host.cores) };
            let past = load.past_cpu.map(|used| percent(used, cores));
            means.insert(host.id, Mean { level: percent(load.cpu.level, cores), past });
        }
        Self { band: limits.band, cpu_limit: limits.cpu, means }
    }

    fn mean(&self, host: NodeId) -> &Mean {
        const NONE: &Mean = &Mean { level: 0.0, past: [0.0; PERIODS] };
        self.means.get(&host).unwrap_or(NONE)
    }

    fn cpu_line(&self, mean: f64) -> f64 {
        (mean + self.band).min(self.cpu_limit)
    }

    /// By how many points its CPU was over the line in a period.
    fn excess(&self, host: &Host, period: usize) -> f64 {
        percent(host.load.past_cpu[period], host.cores) - self.cpu_line(self.mean(host.id).past[period])
    }
}

impl Objective for Evenness {
    fn cost(&self, host: &Host, weight: Option<(&Weight, f64)>) -> f64 {
        let load = weight.map_or(host.load, |(weight, sign)| host.load_with(weight, sign));
        let cpu = load.cpu.scaled(100.0 / host.cores);
        cpu.excess(self.mean(host.id).level + self.band)
            + cpu.excess(self.cpu_limit)
            + host.memory_cost(&load)
    }

    fn price(&self, aggressiveness: Aggressiveness, source: &Host, evidence: Evidence) -> f64 {
        let base = match aggressiveness {
            Aggressiveness::Conservative => 1.2,
            Aggressiveness::Moderate => 0.45,
            Aggressiveness::Aggressive => 0.2,
        };
        // A few minutes of history cannot show that an overload lasts.
        let lasts = matches!(evidence, Evidence::Enough(periods) if 2 * periods >= PERIODS)
            && (0..PERIODS).all(|period| self.excess(source, period) > 0.0);
        base * if lasts { LASTING_DISCOUNT } else { 1.0 }
    }

    fn overload(&self, host: &Host) -> Overload {
        let (last, before) = (self.excess(host, PERIODS - 1), self.excess(host, PERIODS - 2));
        // A host that hovers at the line is still hot; one that has fallen well below it is not.
        let hovers = before > 0.0 && last > -self.band / 2.0;
        if host.is_short_of_memory() || percent(host.load.present_cpu(), host.cores) > self.cpu_limit {
            Overload::Real
        } else if host.is_over_memory_line() || last > 0.0 || hovers {
            Overload::Present
        } else {
            Overload::None
        }
    }

    fn bar(&self, host: &Host, weight: &Weight) -> Option<&'static str> {
        let cpu = percent(host.load.cpu.level + weight.demand.cpu.level, host.cores);
        // A workload brings the hosts that it could use into its new host's mean, and would be sent back.
        let mean = self.mean(host.id).level.min(self.mean(weight.source).level);
        if host.saturated {
            Some("has workloads waiting for CPU")
        } else if cpu > self.cpu_limit {
            Some("would have its CPU over cpuLimit")
        } else if cpu > self.cpu_line(mean) {
            Some("would have its CPU over the mean plus the band")
        } else {
            host.memory_bar(&weight.demand)
        }
    }

    fn has_headroom(&self, host: &Host, weight: &Weight) -> bool {
        self.bar(host, weight).is_none()
            && host.memory_share(&host.load_with(weight, 1.0)) <= host.memory_line
    }

    fn is_idle(&self, host: &Host) -> bool {
        let nothing = Weight {
            demand: Demand::default(),
            week: Week::IDLE,
            is_vm: false,
            is_in_source_figure: false,
            source: host.id,
        };
        self.has_headroom(host, &nothing) && self.cpu_share(host) <= self.mean(host.id).level
    }

    fn cpu_share(&self, host: &Host) -> f64 {
        percent(host.load.cpu.level, host.cores)
    }

    fn describe(
        &self,
        source: &Host,
        target: &Host,
        weight: &Weight,
        names @ [from, to]: [&str; 2],
        _: f64,
    ) -> String {
        let memory_relief =
            source.memory_cost(&source.load) - source.memory_cost(&source.load_with(weight, -1.0));
        let relief = self.cost(source, None) - self.cost(source, Some((weight, -1.0)));
        if source.is_over_memory_line() && 2.0 * memory_relief > relief {
            return source.describe_memory_move(target, weight, names);
        }
        let (resource, trouble) = if source.saturated {
            ("CPU demand", "has workloads waiting for CPU".to_owned())
        } else {
            ("CPU", format!("is hot against a mean of {:.0}%", self.mean(source.id).level))
        };
        let change =
            |host: &Host, sign| change(self.cpu_share(host), self.cpu_share(&host.shifted(weight, sign)));
        let (relief, burden) = (change(source, -1.0), change(target, 1.0));
        format!("{from} {trouble}; the move takes its {resource} {relief}, and that of {to} {burden}")
    }
}
