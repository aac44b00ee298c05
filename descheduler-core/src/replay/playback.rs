//! A recording of usage, as it would have been measured at each moment.

use std::{collections::BTreeMap, ops::Range};

use jiff::Timestamp;

use super::ReplayError;
use crate::{
    forecast::{PERIODS, peak_of, usable},
    model::Pod,
    usage::{Peaks, Samples, Usage},
};

pub(super) struct Playback<'a> {
    pub recording: &'a Usage,
    /// In Unix seconds, the time of its last sample.
    end: i64,
    pub step: i64,
    /// What a cycle sees. Waits, pressure and query answers are known only for the end, so it has none.
    seen: Usage,
    /// The first half hour, counted from the epoch, whose peaks `seen` lacks.
    next_slot: i64,
}

impl<'a> Playback<'a> {
    pub fn new(recording: &'a Usage, now: Timestamp, from: Timestamp) -> Result<Self, ReplayError> {
        let workloads = recording.vms.values().chain(recording.pods.values());
        let count = workloads.map(|history| history.cpu.len() as i64).max().filter(|count| *count > 0);
        let (count, step) =
            count.zip(recording.step_seconds.filter(|step| *step > 0)).ok_or(ReplayError::NoSamples)?;
        let (last, step) = (recording.end.unwrap_or(now), i64::from(step));
        let first = last.as_second().saturating_sub((count - 1).saturating_mul(step));
        let first = Timestamp::from_second(first).unwrap_or(Timestamp::MIN);
        if from < first || from > last {
            return Err(ReplayError::OutOfRange { from, first, last });
        }
        let seen = Usage {
            step_seconds: recording.step_seconds,
            vms: blank(&recording.vms),
            pods: blank(&recording.pods),
            nodes: blank(&recording.nodes),
            ..Usage::default()
        };
        let next_slot = from.as_second().div_euclid(Peaks::STEP_SECONDS) - Peaks::MOST as i64 - 1;
        Ok(Self { recording, end: last.as_second(), step, seen, next_slot })
    }

    pub fn end(&self) -> Timestamp {
        Timestamp::from_second(self.end).unwrap_or(Timestamp::MAX)
    }

    /// How many samples of the recording come after `time`.
    pub fn after(&self, time: Timestamp) -> usize {
        ((self.end - time.as_second()).max(0) as u64).div_ceil(self.step as u64) as usize
    }

    /// The sample that has this many after it.
    pub fn sample(samples: &Samples, after: usize) -> Option<f64> {
        usable(*samples.iter().rev().nth(after)?)
    }

    /// Whether a node has samples of its own, but none at `time`.
    pub fn is_silent(&self, node: &str, time: Timestamp) -> bool {
        let samples = self.recording.nodes.get(node).map(|history| &history.unexplained_cpu);
        samples.and_then(|samples| samples.iter().rev().nth(self.after(time))).is_some_and(Option::is_none)
    }

    /// The bytes that a workload held at `time`, or else those that it requests.
    pub fn memory(&self, pod: &Pod, time: Timestamp) -> f64 {
        let measured =
            self.recording.of_workload(pod).and_then(|it| Self::sample(&it.memory, self.after(time)));
        measured.unwrap_or(pod.requests().memory as f64) + pod.requests().hugepages() as f64
    }

    /// The last hour and the week's peaks at `time`, which must not go back.
    pub fn advance(&mut self, time: Timestamp) -> &Usage {
        let (hidden, hour) = (self.after(time), PERIODS.max((3600 / self.step) as usize));
        let latest = self.end - hidden as i64 * self.step;
        let slots = self.next_slot..latest.div_euclid(Peaks::STEP_SECONDS);
        let copy = |seen: &mut Samples, all: &Samples| {
            let visible = all.len().saturating_sub(hidden);
            seen.clear();
            seen.extend_from_slice(&all[visible.saturating_sub(hour)..visible]);
        };
        let (end, step) = (self.end, self.step);
        let extend = |seen: &mut Peaks, all: &Peaks, samples: &Samples, slots: Range<i64>| {
            for slot in slots {
                let age = usize::try_from(end.div_euclid(Peaks::STEP_SECONDS) - 1 - slot).ok();
                let recorded = || all.iter().rev().nth(age?)?;
                seen.push(peak_of(samples, end, step, slot).or_else(recorded));
            }
        };
        let workloads = self.seen.vms.values_mut().chain(self.seen.pods.values_mut());
        for (seen, all) in workloads.zip(self.recording.vms.values().chain(self.recording.pods.values())) {
            copy(&mut seen.cpu, &all.cpu);
            copy(&mut seen.memory, &all.memory);
            extend(&mut seen.cpu_peaks, &all.cpu_peaks, &all.cpu, slots.clone());
        }
        for (seen, all) in self.seen.nodes.values_mut().zip(self.recording.nodes.values()) {
            copy(&mut seen.unexplained_cpu, &all.unexplained_cpu);
            copy(&mut seen.unexplained_memory, &all.unexplained_memory);
            extend(
                &mut seen.unexplained_cpu_peaks,
                &all.unexplained_cpu_peaks,
                &all.unexplained_cpu,
                slots.clone(),
            );
        }
        self.next_slot = self.next_slot.max(slots.end);
        self.seen.end = Timestamp::from_second(latest).ok();
        &self.seen
    }
}

fn blank<K: Clone + Ord, V: Default>(recorded: &BTreeMap<K, V>) -> BTreeMap<K, V> {
    recorded.keys().map(|key| (key.clone(), V::default())).collect()
}
