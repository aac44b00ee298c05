//! A week of CPU use, half hour by half hour.
//!
//! Adding workloads up slot by slot shows what a node would have carried, had they all been on it. That
//! catches daily patterns, and workloads that are busy together, with no model of either.

use std::borrow::Cow;

use super::{Demand, Evidence, Forecaster};
use crate::{
    model::{Node, Pod},
    usage::Peaks,
};

const SLOTS: usize = Peaks::MOST;
pub(crate) const SLOTS_A_DAY: usize = 48;

/// Cores in each half hour of the last week, oldest first.
#[derive(Clone, Debug)]
pub(crate) struct Week(pub [f32; SLOTS]);

/// One workload's week, as compact as it was measured.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pattern<'a> {
    peaks: Cow<'a, [u16]>,
    /// What stands for the time before its history begins.
    before: f32,
    /// A peak above this cannot be true.
    most: f32,
}

impl<'a> Forecaster<'a> {
    pub fn pattern(&self, pod: &'a Pod, node: &Node, demand: &Demand, evidence: Evidence) -> Pattern<'a> {
        let subject = self.subject(pod, node);
        // A guess, or a dedicated core, is the same at every hour.
        let varies = evidence != Evidence::Guessed && !subject.vm.is_some_and(|vm| vm.dedicated_cpus);
        let history =
            subject.history.filter(|_| varies).map(|history| (&history.cpu_peaks, &history.cpu[..]));
        self.read(history, demand.cpu.level, subject.most_cores)
    }

    pub fn unexplained_pattern(&self, node: &Node, demand: &Demand) -> Pattern<'a> {
        let history =
            self.usage.nodes.get(&node.name).map(|it| (&it.unexplained_cpu_peaks, &it.unexplained_cpu[..]));
        self.read(history, demand.cpu.level, 2.0 * node.capacity.cpu as f64 / 1000.0)
    }

    pub(super) fn read(
        &self,
        history: Option<(&'a Peaks, &[Option<f32>])>,
        before: f64,
        most: f64,
    ) -> Pattern<'a> {
        let mut peaks = match (history, self.usage.step_seconds) {
            (Some((peaks, _)), _) if !peaks.is_empty() => Cow::Borrowed(&peaks.0[..]),
            (Some((_, samples)), Some(step)) => {
                let (end, step) = (self.end.as_second(), i64::from(step.max(1)));
                let slots = (samples.len() as i64 * step / Peaks::STEP_SECONDS).min(SLOTS as i64);
                let newest = end.div_euclid(Peaks::STEP_SECONDS);
                let peaks = (newest - slots..newest).map(|slot| peak_of(samples, end, step, slot));
                Cow::Owned(Peaks::from_iter(peaks).0)
            }
            _ => Cow::default(),
        };
        let unknown = peaks.iter().take_while(|peak| **peak == Peaks::GAP).count();
        match &mut peaks {
            Cow::Borrowed(peaks) => *peaks = &peaks[unknown..],
            Cow::Owned(peaks) => drop(peaks.drain(..unknown)),
        }
        Pattern { peaks, before: before as f32, most: most as f32 }
    }
}

/// The highest of the samples, `step` seconds apart and ending at `end`, that cover part of a half hour.
/// Half hours are counted from the epoch.
pub(crate) fn peak_of(samples: &[Option<f32>], end: i64, step: i64, slot: i64) -> Option<f32> {
    // Each sample covers the step before its time.
    let start = end - samples.len() as i64 * step;
    let index = |index: i64| index.clamp(0, samples.len() as i64) as usize;
    let first = (slot * Peaks::STEP_SECONDS - start).div_euclid(step);
    let after_last = ((slot + 1) * Peaks::STEP_SECONDS - start + step - 1).div_euclid(step);
    samples[index(first)..index(after_last)].iter().flatten().copied().reduce(f32::max)
}

impl Pattern<'_> {
    pub(super) fn of(week: &Week) -> Self {
        let peaks = Peaks::from_iter(week.0.iter().copied().map(Some));
        Self { peaks: Cow::Owned(peaks.0), before: 0.0, most: f32::INFINITY }
    }

    /// Each half hour of the week, oldest first. `None` if it did not run then, or that is not known.
    pub(super) fn known(&self) -> [Option<f32>; SLOTS] {
        let mut slots = [None; SLOTS];
        for (slot, &peak) in slots[SLOTS - self.peaks.len()..].iter_mut().zip(self.peaks.iter()) {
            let cores = f32::from(peak) / Peaks::PER_CORE;
            *slot = (peak != Peaks::GAP && cores <= self.most).then_some(cores);
        }
        slots
    }

    /// How many half hours it reaches back.
    pub fn length(&self) -> usize {
        self.peaks.len()
    }

    pub fn week(&self) -> Week {
        let mut week = Week([self.before; SLOTS]);
        for (slot, &peak) in week.0[SLOTS - self.peaks.len()..].iter_mut().zip(self.peaks.iter()) {
            let cores = f32::from(peak) / Peaks::PER_CORE;
            // Within its history, a gap is a time at which it did not run.
            *slot = if peak == Peaks::GAP || cores > self.most { 0.0 } else { cores };
        }
        week
    }
}

impl Week {
    pub const IDLE: Self = Self([0.0; SLOTS]);

    /// Adds `other`, or with a `sign` of -1 takes it off.
    pub fn shift(&mut self, other: &Self, sign: f32) {
        self.0.iter_mut().zip(&other.0).for_each(|(cores, more)| *cores += sign * more);
    }

    /// The highest of the last `length` half hours, and how many half hours ago it ended.
    pub fn peak(&self, length: usize) -> Option<(f32, usize)> {
        let newest_first = self.0.iter().rev().take(length).copied().zip(0..);
        newest_first.reduce(|peak, other| if other.0 > peak.0 { other } else { peak })
    }
}
