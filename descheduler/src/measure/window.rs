//! The sliding window of each workload's usage.
//!
//! Its last slot holds the present, and is rewritten each cycle. The others stand on multiples of
//! the step, so each is fetched once and then slides until it drops out.

use std::time::Duration;

use descheduler_core::model::{Key, Name, Pod};
use descheduler_core::usage::{Samples, Usage};
use jiff::Timestamp;

const SLOTS: usize = 12;
pub const PRESENT: usize = SLOTS - 1;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Consumer {
    Pod(Key),
    Vm(Key),
    /// What is left of a node's use once its measured workloads are taken off.
    Rest(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

/// Keeps time for the samples in a [`Usage`], which is their only copy.
#[derive(Debug)]
pub struct Window {
    step: i64,
    /// The time of the slot before the present, in steps since the epoch.
    newest: i64,
    filled: [bool; PRESENT],
}

impl Window {
    pub fn new(step: Duration) -> Self {
        Self { step: step.as_secs().clamp(1, u32::MAX.into()) as i64, newest: 0, filled: [false; PRESENT] }
    }

    pub fn step_seconds(&self) -> u32 {
        self.step as u32
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.newest_at(now) != self.newest
    }

    /// Slides the samples up to `now` and empties the present. What was the present slides too,
    /// which is all the past that a source without a past ever gets.
    pub fn advance(&mut self, usage: &mut Usage, now: Timestamp) {
        let newest = self.newest_at(now);
        // A clock that went back voids everything.
        let steps = usize::try_from(newest - self.newest).map_or(SLOTS, |steps| steps.min(SLOTS));
        self.newest = newest;
        slide(&mut self.filled, steps, false);
        all_samples(usage).for_each(|samples| slide(samples, steps, None));
        let any = |cpu: &Samples, memory: &Samples| cpu.iter().chain(memory).any(Option::is_some);
        usage.pods.retain(|_, pod| any(&pod.cpu, &pod.memory));
        usage.vms.retain(|_, vm| any(&vm.cpu, &vm.memory));
        usage.nodes.retain(|_, node| any(&node.unexplained_cpu, &node.unexplained_memory));
        clear(usage, PRESENT);
        usage.step_seconds = Some(self.step_seconds());
        usage.end = Some(now);
    }

    pub fn forget(&mut self, usage: &mut Usage) {
        self.filled = [false; PRESENT];
        (usage.pods, usage.vms, usage.nodes, usage.step_seconds, usage.end) = Default::default();
    }

    /// The past slots still to fetch, newest first, each with its Unix time.
    pub fn missing(&self) -> Vec<(usize, i64)> {
        let time = |slot: usize| (self.newest - (PRESENT - 1 - slot) as i64) * self.step;
        (0..PRESENT).rev().filter(|&slot| !self.filled[slot]).map(|slot| (slot, time(slot))).collect()
    }

    pub fn mark_filled(&mut self, slot: usize) {
        self.filled[slot] = true;
    }

    /// Half a step to a step and a half ago, so that it is never a near copy of the present.
    fn newest_at(&self, now: Timestamp) -> i64 {
        (now.as_second() - self.step / 2).div_euclid(self.step)
    }
}

fn slide<T: Copy>(slots: &mut [T], steps: usize, empty: T) {
    let steps = steps.min(slots.len());
    slots[..steps].fill(empty);
    slots.rotate_left(steps);
}

fn all_samples(usage: &mut Usage) -> impl Iterator<Item = &mut Samples> {
    let workloads = usage.pods.values_mut().chain(usage.vms.values_mut());
    let nodes =
        usage.nodes.values_mut().map(|node| [&mut node.unexplained_cpu, &mut node.unexplained_memory]);
    workloads.map(|workload| [&mut workload.cpu, &mut workload.memory]).chain(nodes).flatten()
}

pub fn has_past(usage: &Usage) -> bool {
    let mut workloads = usage.pods.values().chain(usage.vms.values());
    workloads.any(|workload| workload.cpu.iter().take(PRESENT).any(Option::is_some))
}

pub fn has_present(usage: &Usage) -> bool {
    usage.pods.values().chain(usage.vms.values()).any(|workload| has(&workload.cpu, PRESENT))
}

/// Whether the node's own use is known now.
pub fn knows_node(usage: &Usage, node: &Name) -> bool {
    let node = usage.nodes.get(node);
    node.is_some_and(|it| has(&it.unexplained_cpu, PRESENT) && has(&it.unexplained_memory, PRESENT))
}

/// Whether the use of a pod, or of its VM, is known now.
pub fn knows_pod(usage: &Usage, pod: &Pod) -> bool {
    let history = pod.vm().and_then(|vm| usage.vms.get(&vm)).or_else(|| usage.pods.get(&pod.key));
    history.is_some_and(|it| has(&it.cpu, PRESENT))
}

fn has(samples: &Samples, slot: usize) -> bool {
    samples.get(slot).is_some_and(Option::is_some)
}

/// All of `usage` that is not in the window.
pub fn without_samples(usage: &Usage) -> Usage {
    Usage {
        queries: usage.queries.clone(),
        problems: usage.problems.clone(),
        node_metrics: usage.node_metrics.clone(),
        pod_metrics: usage.pod_metrics.clone(),
        ..Usage::default()
    }
}

pub fn clear(usage: &mut Usage, slot: usize) {
    all_samples(usage).filter_map(|samples| samples.get_mut(slot)).for_each(|sample| *sample = None);
    if slot == PRESENT {
        usage.vms.values_mut().for_each(|vm| (vm.cpu_wait, vm.dirty_rate) = (None, None));
    }
}

/// A node that has just fallen silent is still judged by its last sample, so it keeps the pressure that
/// went with that.
pub fn clear_pressure(usage: &mut Usage) {
    for node in usage.nodes.values_mut() {
        if has(&node.unexplained_cpu, PRESENT) || !has(&node.unexplained_cpu, PRESENT - 1) {
            (node.cpu_pressure, node.memory_pressure) = (None, None);
        }
    }
}

pub fn record(usage: &mut Usage, consumer: Consumer, resource: Resource, slot: usize, value: f64) {
    let may_be_negative = matches!(consumer, Consumer::Rest(_));
    let samples = samples_of(usage, consumer, resource);
    samples.resize(SLOTS, None);
    samples[slot] =
        Some(value as f32).filter(|value| value.is_finite() && (may_be_negative || *value >= 0.0));
}

pub fn samples_of(usage: &mut Usage, consumer: Consumer, resource: Resource) -> &mut Samples {
    let (cpu, memory) = match consumer {
        Consumer::Pod(key) => {
            let pod = usage.pods.entry(key).or_default();
            (&mut pod.cpu, &mut pod.memory)
        }
        Consumer::Vm(key) => {
            let vm = usage.vms.entry(key).or_default();
            (&mut vm.cpu, &mut vm.memory)
        }
        Consumer::Rest(name) => {
            let node = usage.nodes.entry(name).or_default();
            (&mut node.unexplained_cpu, &mut node.unexplained_memory)
        }
    };
    if resource == Resource::Cpu { cpu } else { memory }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn fetched(now: i64) -> (Window, Usage) {
        let (mut window, mut usage) = (Window::new(Duration::from_secs(300)), Usage::default());
        window.advance(&mut usage, at(now));
        for (slot, time) in window.missing() {
            record(&mut usage, Consumer::Vm("a/vm".into()), Resource::Cpu, slot, time as f64);
            window.mark_filled(slot);
        }
        record(&mut usage, Consumer::Vm("a/vm".into()), Resource::Cpu, PRESENT, now as f64);
        (window, usage)
    }

    #[test]
    fn each_past_slot_is_fetched_once() {
        let (mut window, mut usage) = fetched(9_200);
        window.advance(&mut usage, at(9_400));
        assert_eq!(window.missing(), []);
        window.advance(&mut usage, at(9_800));
        assert_eq!(window.missing(), [(10, 9_600), (9, 9_300)]);
        let cpu = &usage.vms[&"a/vm".into()].cpu;
        assert_eq!((cpu[0], cpu[8], cpu[PRESENT]), (Some(6_600.0), Some(9_000.0), None));
    }

    #[test]
    fn the_present_becomes_the_past_where_nothing_is_fetched() {
        let (mut window, mut usage) = fetched(9_200);
        assert!(window.is_due(at(9_500)) && !window.is_due(at(9_400)));
        window.advance(&mut usage, at(9_500));
        assert_eq!(usage.vms[&"a/vm".into()].cpu[9..], [Some(9_000.0), Some(9_200.0), None]);
    }

    #[test]
    fn a_silent_node_keeps_its_pressure_for_as_long_as_its_last_sample_counts() {
        let (mut window, mut usage) = fetched(9_200);
        record(&mut usage, Consumer::Rest("n1".into()), Resource::Cpu, PRESENT, 1.0);
        usage.nodes.get_mut("n1").unwrap().memory_pressure = Some(0.5);
        for (now, pressure) in [(9_500, Some(0.5)), (9_800, None)] {
            window.advance(&mut usage, at(now));
            clear_pressure(&mut usage);
            assert_eq!(usage.nodes["n1"].memory_pressure, pressure);
        }
    }

    #[test]
    fn a_long_gap_or_a_clock_set_back_forgets_everything() {
        for now in [90_000, 3_000] {
            let (mut window, mut usage) = fetched(9_200);
            window.advance(&mut usage, at(now));
            assert_eq!((usage.vms.len(), window.missing().len()), (0, PRESENT));
        }
    }
}
