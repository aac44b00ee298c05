//! What a workload is expected to use soon, from its last hour.

use std::ops::{Add, Sub};

use super::{Amount, Forecaster, PodFacts, usable};
use crate::model::{Node, Pod};

/// A history is averaged down to at most this many periods, so that its step hardly matters.
pub(crate) const PERIODS: usize = 12;
/// The weight of each new period in the level.
const SMOOTHING: f64 = 0.3;
/// Steady CPU use changes too, so its spread is at least this share of its level.
const LEAST_CPU_SPREAD: f64 = 0.5;
/// With fewer periods than this, a workload's use counts on its node but it is not moved.
const PERIODS_TO_MOVE: usize = 3;

/// CPU in cores and memory in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    pub cpu: Amount,
    pub memory: Amount,
    /// Cores in each period, oldest first.
    pub past_cpu: [f64; PERIODS],
    pub last_memory: f64,
    /// Cores that it wanted and did not get.
    pub waiting: f64,
    /// The bytes that it uses or has been promised, beyond what it requests.
    pub uncovered: f64,
}

/// How far a [`Demand`] can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Evidence {
    /// No fresh sample: the demand is the most that it is likely to be.
    Guessed,
    /// It needs this many more periods of history.
    Short(usize),
    /// It has this many periods of history.
    Enough(usize),
}

impl<'a> Forecaster<'a> {
    /// Huge pages are no part of it: their pool is taken from its node whether or not they are used.
    pub fn demand(&self, pod: &'a Pod, node: &Node) -> (Demand, Evidence) {
        let PodFacts { vm, history, most_cores, most_bytes } = self.subject(pod, node);
        let (reserved_cores, reserved_bytes) =
            (pod.requests().cpu as f64 / 1000.0, pod.requests().memory as f64);
        let cpu = history.and_then(|history| self.series(&history.cpu, |cores| cores <= most_cores));
        let evidence = match &cpu {
            None => Evidence::Guessed,
            Some(series) if series.length < PERIODS_TO_MOVE => {
                Evidence::Short(PERIODS_TO_MOVE - series.length)
            }
            Some(series) => Evidence::Enough(series.length),
        };
        let memory = history.and_then(|history| self.series(&history.memory, |bytes| bytes <= most_bytes));
        let memory = memory.unwrap_or(Series::steady(reserved_bytes));
        let demand = match cpu {
            // Nothing else can use a dedicated core, busy or not.
            _ if vm.is_some_and(|vm| vm.dedicated_cpus) => {
                let cores = vm.map_or(0.0, |vm| f64::from(vm.vcpus)).max(reserved_cores);
                Demand { cpu: Amount::new(cores, 0.0), ..Demand::new(&Series::steady(cores), &memory) }
            }
            Some(cpu) => Demand::new(&cpu, &memory),
            None => Demand::new(&Series::steady(vm.map_or(reserved_cores, |vm| vm.vcpus.into())), &memory),
        };
        let promised = vm.map_or(0.0, |vm| vm.size.guest_memory as f64 - pod.requests().hugepages() as f64);
        let uncovered = (demand.last_memory.max(promised) - reserved_bytes).max(0.0);
        let waiting = history.and_then(|history| usable(history.cpu_wait)).unwrap_or(0.0).min(most_cores);
        (Demand { waiting, uncovered, ..demand }, evidence)
    }

    /// The part of a node's use that no pod explains, if that was measured. Its memory may be below zero.
    pub fn unexplained(&self, node: &Node) -> Option<Demand> {
        let history = self.usage.nodes.get(&node.name)?;
        let within = |capacity: f64| move |amount: f64| amount.abs() <= 2.0 * capacity;
        let mut cpu = self.series(&history.unexplained_cpu, within(node.capacity.cpu as f64 / 1000.0))?;
        cpu.periods = cpu.periods.map(|cores| cores.max(0.0));
        let memory = Series::of(self.last_hour(&history.unexplained_memory), |sample| {
            Some(f64::from(sample?)).filter(|bytes| within(node.capacity.memory as f64)(*bytes))
        });
        Some(Demand::new(&cpu, &memory.unwrap_or(Series::steady(0.0))))
    }

    fn series(&self, samples: &[Option<f32>], is_possible: impl Fn(f64) -> bool) -> Option<Series> {
        Series::of(self.last_hour(samples), |sample| usable(sample).filter(|amount| is_possible(*amount)))
    }

    fn last_hour<'s>(&self, samples: &'s [Option<f32>]) -> &'s [Option<f32>] {
        let count = self.usage.step_seconds.map_or(usize::MAX, |step| (3600 / step.max(1)) as usize);
        &samples[samples.len().saturating_sub(count.max(PERIODS))..]
    }
}

impl Demand {
    /// The cores in use in the latest period.
    pub fn present_cpu(&self) -> f64 {
        self.past_cpu[PERIODS - 1]
    }

    pub fn with_memory_scaled(self, factor: f64) -> Self {
        Self { memory: self.memory.scaled(factor), last_memory: self.last_memory * factor, ..self }
    }

    pub(super) fn with_cpu(self, cores: f64) -> Self {
        Self { cpu: Amount::new(cores, LEAST_CPU_SPREAD * cores), past_cpu: [cores; PERIODS], ..self }
    }

    pub fn with_memory(self, bytes: f64) -> Self {
        Self { memory: Amount::new(bytes, 0.0), last_memory: bytes, ..self }
    }

    fn new(cpu: &Series, memory: &Series) -> Self {
        let (cpu_level, memory_level) = (cpu.level(), memory.level());
        Self {
            cpu: Amount::new(cpu_level, cpu.spread().max(LEAST_CPU_SPREAD * cpu_level)),
            memory: Amount::new(memory_level, memory.spread()),
            past_cpu: cpu.periods,
            last_memory: memory.periods[PERIODS - 1],
            waiting: 0.0,
            uncovered: 0.0,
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
        forecast: fn(Amount, Amount) -> Amount,
        amount: fn(f64, f64) -> f64,
    ) -> Self {
        Self {
            cpu: forecast(self.cpu, other.cpu),
            memory: forecast(self.memory, other.memory),
            past_cpu: std::array::from_fn(|period| amount(self.past_cpu[period], other.past_cpu[period])),
            last_memory: amount(self.last_memory, other.last_memory),
            waiting: amount(self.waiting, other.waiting),
            uncovered: amount(self.uncovered, other.uncovered),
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
    fn of(samples: &[Option<f32>], read: impl Fn(Option<f32>) -> Option<f64>) -> Option<Self> {
        let mut means = [None; PERIODS];
        for (mean, period) in
            means.iter_mut().rev().zip(samples.rchunks(samples.len().div_ceil(PERIODS).max(1)))
        {
            let (sum, count) = period
                .iter()
                .filter_map(|sample| read(*sample))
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
