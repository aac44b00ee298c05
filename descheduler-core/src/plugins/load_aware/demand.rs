//! What one workload is expected to use, from its own history.

use std::ops::{Add, Sub};

use super::cost::Forecast;
use crate::{
    framework::View,
    model::Pod,
    usage::{NodeHistory, Samples, Usage, WorkloadHistory},
};

/// A history is averaged down to at most this many periods, so that its step hardly matters.
pub(super) const PERIODS: usize = 12;
/// The weight of each new period in the level.
const SMOOTHING: f64 = 0.3;
/// Steady CPU use changes too, so its spread is at least this share of its level.
const LEAST_CPU_SPREAD: f64 = 0.5;
/// With fewer periods than this, a workload's use counts on its node but it is not moved.
const PERIODS_TO_MOVE: usize = 3;

/// CPU in cores and memory in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub cpu: Forecast,
    pub memory: Forecast,
    /// Cores in each period, oldest first.
    pub past_cpu: [f64; PERIODS],
    pub last_memory: f64,
    /// Cores that it wanted and did not get.
    pub waiting: f64,
}

/// How far a [`Demand`] can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Evidence {
    /// No fresh sample: the demand is the most that it is likely to be.
    Guessed,
    Short,
    /// It has this many periods of history.
    Enough(usize),
}

impl Demand {
    pub fn of(pod: &Pod, usage: &Usage, view: &View<'_>) -> (Self, Evidence) {
        let vm = pod.vm().and_then(|key| view.cluster.vm(&key));
        let (requests, history) = (pod.requests(), history_of(pod, usage));
        let reserved_cores = requests.cpu as f64 / 1000.0;
        let cpu = history.and_then(|history| Series::of(&history.cpu));
        let evidence = match &cpu {
            None => Evidence::Guessed,
            Some(series) if series.length < PERIODS_TO_MOVE => Evidence::Short,
            Some(series) => Evidence::Enough(series.length),
        };
        let memory = history
            .and_then(|history| Series::of(&history.memory))
            .unwrap_or(Series::steady(requests.memory as f64));
        let mut demand = match cpu {
            // Nothing else can use a dedicated core, busy or not.
            _ if vm.is_some_and(|vm| vm.dedicated_cpus) => {
                let cores = vm.map_or(0.0, |vm| f64::from(vm.vcpus)).max(reserved_cores);
                Self { cpu: Forecast::new(cores, 0.0), ..Self::new(&Series::steady(cores), &memory) }
            }
            Some(cpu) => Self::new(&cpu, &memory),
            None => Self::new(&Series::steady(vm.map_or(reserved_cores, |vm| vm.vcpus.into())), &memory),
        };
        demand.waiting = history.and_then(|history| usable(history.cpu_wait)).unwrap_or(0.0);
        // Huge pages are taken in full, and resident memory leaves them out.
        demand.memory.level += requests.hugepages() as f64;
        demand.last_memory += requests.hugepages() as f64;
        (demand, evidence)
    }

    /// The part of a node's use that no pod explains, if that was measured.
    pub fn unexplained(history: &NodeHistory) -> Option<Self> {
        let memory = Series::of(&history.unexplained_memory).unwrap_or(Series::steady(0.0));
        Some(Self::new(&Series::of(&history.unexplained_cpu)?, &memory))
    }

    fn new(cpu: &Series, memory: &Series) -> Self {
        let (cpu_level, memory_level) = (cpu.level(), memory.level());
        Self {
            cpu: Forecast::new(cpu_level, cpu.spread().max(LEAST_CPU_SPREAD * cpu_level)),
            memory: Forecast::new(memory_level, memory.spread()),
            past_cpu: cpu.periods,
            last_memory: memory.periods[PERIODS - 1],
            waiting: 0.0,
        }
    }

    /// The CPU that it would use if it did not have to wait, for `factor` times what it gets.
    pub fn unthrottled(self, factor: f64) -> Self {
        let factor = if self.cpu.level > 0.0 { factor.max(1.0 + self.waiting / self.cpu.level) } else { 1.0 };
        Self { cpu: self.cpu.scaled(factor), past_cpu: self.past_cpu.map(|cores| cores * factor), ..self }
    }

    fn combine(
        self,
        other: Self,
        forecast: fn(Forecast, Forecast) -> Forecast,
        amount: fn(f64, f64) -> f64,
    ) -> Self {
        Self {
            cpu: forecast(self.cpu, other.cpu),
            memory: forecast(self.memory, other.memory),
            past_cpu: std::array::from_fn(|period| amount(self.past_cpu[period], other.past_cpu[period])),
            last_memory: amount(self.last_memory, other.last_memory),
            waiting: amount(self.waiting, other.waiting),
        }
    }
}

impl Add for Demand {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, Add::add, Add::add)
    }
}

impl Sub for Demand {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, Sub::sub, Sub::sub)
    }
}

pub(super) fn history_of<'u>(pod: &Pod, usage: &'u Usage) -> Option<&'u WorkloadHistory> {
    pod.vm().and_then(|vm| usage.vms.get(&vm)).or_else(|| usage.pods.get(&pod.key))
}

pub(super) fn usable(sample: Option<f32>) -> Option<f64> {
    sample.filter(|sample| sample.is_finite()).map(|sample| f64::from(sample.max(0.0)))
}

/// A history in periods. A gap repeats the period before it, and the first sample stands for all earlier.
struct Series {
    periods: [f64; PERIODS],
    /// How many periods had a sample.
    length: usize,
}

impl Series {
    fn steady(amount: f64) -> Self {
        Self { periods: [amount; PERIODS], length: 0 }
    }

    /// `None` unless one of the last two periods has a sample.
    fn of(samples: &Samples) -> Option<Self> {
        let mut means = [None; PERIODS];
        for (mean, period) in
            means.iter_mut().rev().zip(samples.rchunks(samples.len().div_ceil(PERIODS).max(1)))
        {
            let (sum, count) = period
                .iter()
                .filter_map(|sample| usable(*sample))
                .fold((0.0, 0.0), |(sum, count), sample| (sum + sample, count + 1.0));
            *mean = (count > 0.0).then(|| sum / count);
        }
        means[PERIODS - 1].or(means[PERIODS - 2])?;
        let mut latest = *means.iter().flatten().next()?;
        let periods = means.map(|mean| {
            latest = mean.unwrap_or(latest);
            latest
        });
        Some(Self { periods, length: means.iter().flatten().count() })
    }

    fn mean(&self) -> f64 {
        self.periods.iter().sum::<f64>() / PERIODS as f64
    }

    fn level(&self) -> f64 {
        self.periods.iter().fold(self.mean(), |level, amount| level + SMOOTHING * (amount - level))
    }

    fn spread(&self) -> f64 {
        let mean = self.mean();
        (self.periods.iter().map(|amount| (amount - mean).powi(2)).sum::<f64>() / PERIODS as f64).sqrt()
    }
}
