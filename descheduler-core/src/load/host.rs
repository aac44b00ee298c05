//! The load of one node, and of one workload on it.

use super::percent;
use crate::{
    forecast::{Demand, Evidence, Pattern, Week},
    layout::{NodeId, PodId},
};

/// No move takes overcommitted memory past this share of a node.
pub(crate) const MEMORY_CEILING: f64 = 95.0;
/// Memory beyond requests that comes to less than this share of a node cannot fill it.
pub(crate) const NEGLIGIBLE_OVERCOMMIT: f64 = 1.0;
/// Memory this many points over its line costs as many points; twice as far costs four times that.
const MEMORY_SCALE: f64 = 20.0;

#[derive(Clone)]
pub(crate) struct Host {
    pub id: NodeId,
    pub cores: f64,
    pub bytes: f64,
    pub load: Demand,
    pub vms: usize,
    pub week: Week,
    /// Workloads wait for its CPU, so it is using less than is asked of it.
    pub saturated: bool,
    pub memory_pressed: bool,
    /// The share of memory, in percent, above which it is overloaded.
    pub memory_line: f64,
}

pub(crate) struct Guest<'a> {
    pub id: PodId,
    pub host: NodeId,
    pub demand: Demand,
    pub evidence: Evidence,
    pub is_vm: bool,
    /// It was not measured, but its host was. So its guessed demand counts only on other hosts.
    pub is_in_hosts_figure: bool,
    pub pattern: Pattern<'a>,
    /// What it holds, huge pages and pages that it shares with others included.
    pub bytes: f64,
}

/// A guest's load, ready to be tried on many hosts.
pub(crate) struct Weight {
    pub demand: Demand,
    pub week: Week,
    pub is_vm: bool,
    pub is_in_source_figure: bool,
    /// The host that it was measured on.
    pub source: NodeId,
}

impl Guest<'_> {
    pub fn weight(&self) -> Weight {
        Weight {
            demand: self.demand,
            week: self.pattern.week(),
            is_in_source_figure: self.is_in_hosts_figure,
            is_vm: self.is_vm,
            source: self.host,
        }
    }
}

impl Host {
    pub const RUNS_OUT: &str = "would have its overcommitted memory over 95%";

    /// Adds a guest's load, or with a `sign` of -1 takes it off.
    pub fn shift(&mut self, weight: &Weight, sign: f64) {
        self.vms = self.vms_with(weight, sign);
        if !(weight.is_in_source_figure && weight.source == self.id) {
            self.load = self.load_with(weight, sign);
            self.week.shift(&weight.week, sign as f32);
        }
    }

    pub fn shifted(&self, weight: &Weight, sign: f64) -> Self {
        let mut host = self.clone();
        host.shift(weight, sign);
        host
    }

    pub fn load_with(&self, weight: &Weight, sign: f64) -> Demand {
        if sign < 0.0 { self.load - weight.demand } else { self.load + weight.demand }
    }

    pub fn vms_with(&self, weight: &Weight, sign: f64) -> usize {
        self.vms.saturating_add_signed(isize::from(weight.is_vm) * sign as isize)
    }

    pub fn memory_share(&self, load: &Demand) -> f64 {
        percent(load.memory.level, self.bytes)
    }

    /// Whether its workloads use or were promised more memory than they request, so that it can run out.
    pub fn is_overcommitted(&self, load: &Demand) -> bool {
        percent(load.uncovered, self.bytes) > NEGLIGIBLE_OVERCOMMIT
    }

    pub fn is_over_memory_line(&self) -> bool {
        percent(self.load.last_memory.min(self.load.memory.level), self.bytes) > self.memory_line
    }

    /// Whether its memory could run out.
    pub fn is_short_of_memory(&self) -> bool {
        self.is_over_memory_line() && self.is_overcommitted(&self.load)
    }

    /// In points. It grows with the square of the excess, so that easing the fullest host pays.
    pub fn memory_cost(&self, load: &Demand) -> f64 {
        load.memory.scaled(100.0 / self.bytes).excess(self.memory_line).powi(2) / MEMORY_SCALE
    }

    /// Whether this much more would take its memory past the ceiling, which no move of ours may do.
    pub fn would_run_out(&self, more: &Demand) -> bool {
        let load = self.load + *more;
        self.is_overcommitted(&load) && self.memory_share(&load) > MEMORY_CEILING
    }

    /// The bytes between its memory in use and the ceiling.
    pub fn memory_to_ceiling(&self) -> f64 {
        self.bytes * MEMORY_CEILING / 100.0 - self.load.memory.level
    }

    /// Why a balancer must not give it this much more memory, under any goal.
    pub fn memory_bar(&self, more: &Demand) -> Option<&'static str> {
        if self.memory_pressed {
            Some("is under memory pressure")
        } else {
            self.would_run_out(more).then_some(Self::RUNS_OUT)
        }
    }

    /// What a move does to the memory of this host and of its target.
    pub fn describe_memory_move(&self, target: &Self, weight: &Weight, [from, to]: [&str; 2]) -> String {
        let change = |host: &Self, sign| {
            change(host.memory_share(&host.load), host.memory_share(&host.load_with(weight, sign)))
        };
        let (relief, burden) = (change(self, -1.0), change(target, 1.0));
        format!("{from} is short of memory; the move takes its memory {relief}, and that of {to} {burden}")
    }
}

/// Two percentages, with a decimal if they would look the same without.
pub(crate) fn change(before: f64, after: f64) -> String {
    let decimals = usize::from(before.round() == after.round());
    format!("from {before:.decimals$}% to {after:.decimals$}%")
}
