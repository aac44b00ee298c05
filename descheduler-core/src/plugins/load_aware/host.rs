//! One node as the balancer sees it: what it carries, and where overload begins.

use super::{
    cost::{CPU_NEAR_CAPACITY, Forecast, MEMORY_LIMIT},
    demand::{Demand, PERIODS},
};
use crate::{
    framework::{NodeId, percent},
    plan::Class,
};

pub(super) struct Host {
    pub id: NodeId,
    pub cores: f64,
    pub bytes: f64,
    pub load: Demand,
    /// Workloads wait for its CPU, so it is using less than is asked of it.
    pub saturated: bool,
    pub memory_pressed: bool,
    /// The share of memory, in percent, above which it is overloaded.
    pub memory_line: f64,
    /// The mean CPU use of the nodes that it is compared with, in percent.
    pub mean: Mean,
    pub band: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mean {
    pub level: f64,
    pub past: [f64; PERIODS],
}

/// How long a node has been overloaded.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Overload {
    None,
    Recent,
    Lasting,
}

impl Host {
    /// CPU and memory under `load`, in percent.
    pub fn shares(&self, load: &Demand) -> [f64; 2] {
        [percent(load.cpu.level, self.cores), percent(load.memory.level, self.bytes)]
    }

    fn cpu_line(&self, mean: f64) -> f64 {
        (mean + self.band).min(CPU_NEAR_CAPACITY)
    }

    /// The expected overload under this load, in points.
    fn cost(&self, cpu: Forecast, memory: Forecast) -> f64 {
        let (cpu, memory) = (cpu.scaled(100.0 / self.cores), memory.scaled(100.0 / self.bytes));
        cpu.excess(self.mean.level + self.band)
            + cpu.excess(CPU_NEAR_CAPACITY)
            + memory.excess(self.memory_line)
    }

    /// By how much its cost falls without `less`.
    pub fn relief(&self, less: &Demand) -> f64 {
        let Demand { cpu, memory, .. } = self.load;
        self.cost(cpu, memory) - self.cost(cpu - less.cpu, memory - less.memory)
    }

    /// By how much its cost rises with `more`.
    pub fn burden(&self, more: &Demand) -> f64 {
        let Demand { cpu, memory, .. } = self.load;
        self.cost(cpu + more.cpu, memory + more.memory) - self.cost(cpu, memory)
    }

    /// Whether it can take `more` without becoming overloaded itself.
    pub fn can_take(&self, more: &Demand) -> bool {
        !self.saturated
            && !self.memory_pressed
            && percent(self.load.cpu.level + more.cpu.level, self.cores) <= self.cpu_line(self.mean.level)
            && percent(self.load.memory.level + more.memory.level, self.bytes) <= MEMORY_LIMIT
    }

    pub fn is_short_of_memory(&self) -> bool {
        percent(self.load.last_memory.min(self.load.memory.level), self.bytes) > self.memory_line
    }

    pub fn overload(&self) -> Overload {
        let excess = |period: usize| {
            percent(self.load.past_cpu[period], self.cores) - self.cpu_line(self.mean.past[period])
        };
        // A node that hovers at the line is still hot; one that has fallen well below it is not.
        let hovers = excess(PERIODS - 2) > 0.0 && excess(PERIODS - 1) > -self.band / 2.0;
        if self.is_short_of_memory() || (0..PERIODS).all(|period| excess(period) > 0.0) {
            Overload::Lasting
        } else if excess(PERIODS - 1) > 0.0 || hovers {
            Overload::Recent
        } else {
            Overload::None
        }
    }

    pub fn class(&self, cordoned: bool) -> Class {
        if self.overload() > Overload::None {
            Class::Overutilized
        } else if !cordoned
            && self.can_take(&Demand::default())
            && self.shares(&self.load)[0] <= self.mean.level
        {
            Class::Underutilized
        } else {
            Class::Appropriate
        }
    }
}
