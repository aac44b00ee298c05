//! A week of CPU peaks for each VM, busy pod and node, on half hours counted from the epoch.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::usage::{Peaks, Samples, Usage};
use jiff::Timestamp;

use crate::measure::archive::{BUSY_CORES, STEP_SECONDS, STEPS_A_SLOT};
use crate::measure::owners::{Heir, Owners};
use crate::measure::window::Consumer;

/// Beside a quarter as many as are running, the peaks of this many stopped VMs are kept.
const SPARE_VMS: usize = 1000;

pub type Slots = Range<i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SlotState {
    Missing,
    /// It waits until the missing ones have been tried.
    Failed,
    Filled,
}

pub struct PeakHistory {
    /// The half hour that is not over yet.
    current: i64,
    /// Of those before it, newest first.
    states: [SlotState; Peaks::MOST],
    vms: BTreeMap<Key, PeakSeries>,
    /// Only the times at which each used more than [`BUSY_CORES`]. The others are part of its node's rest.
    pods: BTreeMap<Key, PeakSeries>,
    rests: BTreeMap<Name, PeakSeries>,
    /// How many VMs it may hold, so that a churn of short-lived ones cannot fill our memory.
    room: usize,
}

#[derive(Default)]
struct PeakSeries {
    peaks: Peaks,
    /// Where a pod is, for when it has gone.
    node: Name,
    /// Our own readings in the current half hour: their sum and count for each five minutes.
    readings: Option<Box<[(f32, f32); STEPS_A_SLOT as usize]>>,
}

impl PeakSeries {
    fn slide(&mut self, slots: i64) {
        let means = self.readings.take().into_iter().flat_map(|readings| *readings);
        let mut peak =
            means.filter(|(_, count)| *count > 0.0).map(|(sum, count)| sum / count).reduce(f32::max);
        if slots < 0 {
            let kept = self.peaks.iter().len().saturating_sub(slots.unsigned_abs() as usize);
            self.peaks = self.peaks.iter().take(kept).collect();
        } else if peak.is_some() || !self.peaks.is_empty() {
            (0..slots.min(Peaks::MOST as i64 + 1)).for_each(|_| self.peaks.push(peak.take()));
        }
    }

    fn absorb(&mut self, other: &Self) {
        let ours: Samples = self.peaks.iter().rev().collect();
        for (age, cores) in other.peaks.iter().rev().enumerate().filter_map(|(age, it)| Some((age, it?))) {
            self.peaks.set(age, Some(cores + ours.get(age).copied().flatten().unwrap_or(0.0)));
        }
    }

    /// How many half hours ago it was last seen.
    fn age(&self) -> Option<usize> {
        self.readings.as_ref().map(|_| 0).or_else(|| self.peaks.iter().rev().position(|peak| peak.is_some()))
    }
}

impl PeakHistory {
    pub fn new(now: Timestamp) -> Self {
        let (vms, pods, rests) = Default::default();
        Self {
            current: slot_at(now),
            states: [SlotState::Missing; Peaks::MOST],
            vms,
            pods,
            rests,
            room: SPARE_VMS,
        }
    }

    /// Slides the peaks to `now`, either way.
    pub fn advance(&mut self, now: Timestamp) {
        let slots = slot_at(now) - self.current;
        if slots == 0 {
            return;
        }
        self.current += slots;
        // What was fetched by a clock that ran ahead may have been asked for before it happened.
        let new = usize::try_from(slots).map_or(Peaks::MOST, |slots| slots.min(Peaks::MOST));
        self.states.rotate_right(new);
        self.states[..new].fill(SlotState::Missing);
        self.vms
            .values_mut()
            .chain(self.pods.values_mut())
            .chain(self.rests.values_mut())
            .for_each(|entry| entry.slide(slots));
        self.pods.retain(|_, entry| entry.age().is_some());
        self.rests.retain(|_, entry| entry.age().is_some());
    }

    /// Makes sure of a place for each running VM. If room is short, those stopped the longest give way.
    pub fn admit<'a>(&mut self, running: impl Iterator<Item = &'a Key>, is_running: impl Fn(&Key) -> bool) {
        let mut count = 0;
        for vm in running {
            count += 1;
            self.vms.entry(vm.clone()).or_default();
        }
        self.room = count + count / 4 + SPARE_VMS;
        let stopped = self.vms.iter().filter(|(vm, _)| !is_running(vm));
        let mut stopped: Vec<_> = stopped.map(|(vm, entry)| (entry.age(), vm.clone())).collect();
        stopped.sort_by_key(|(age, _)| age.unwrap_or(usize::MAX));
        for (place, (age, vm)) in stopped.into_iter().enumerate() {
            if age.is_none() || count + place >= self.room {
                self.vms.remove(&vm);
            }
        }
    }

    /// Hands the peaks of each pod that has ended to its heir.
    pub fn bequeath(&mut self, owners: &Owners) {
        let is_live = |key: &Key| owners.cluster.pod(key).is_some_and(|pod| !pod.is_finished());
        let ended: Vec<_> = self.pods.extract_if(.., |key, _| !is_live(key)).collect();
        for (key, entry) in ended {
            match owners.heir(&key, &entry.node) {
                Heir::Pod(heir) => self.pod_entry(heir, &owners.cluster).absorb(&entry),
                Heir::Node => self.rests.entry(entry.node.clone()).or_default().absorb(&entry),
                Heir::Nobody => {}
            }
        }
    }

    /// The share of the week, from 0 to 1, that has been fetched.
    pub fn filled(&self) -> f64 {
        self.states.iter().filter(|state| **state == SlotState::Filled).count() as f64 / Peaks::MOST as f64
    }

    pub fn is_whole(&self) -> bool {
        self.states.iter().all(|state| *state == SlotState::Filled)
    }

    /// The newest half hours to fetch, and at most this many.
    pub fn next_piece(&mut self, most: usize) -> Option<Slots> {
        if !self.states.contains(&SlotState::Missing) {
            self.states
                .iter_mut()
                .filter(|it| **it == SlotState::Failed)
                .for_each(|it| *it = SlotState::Missing);
        }
        let age = self.states.iter().position(|state| *state == SlotState::Missing)?;
        let length = self.states[age..].iter().take(most).take_while(|it| **it == SlotState::Missing).count();
        let end = self.current - age as i64;
        Some(end - length as i64..end)
    }

    pub fn fail(&mut self, slots: Slots) {
        self.mark(slots, SlotState::Failed);
    }

    /// `means` are the five-minute means of those half hours.
    pub fn fill(&mut self, slots: Slots, means: HashMap<Consumer, Samples>, cluster: &Cluster) {
        let current = self.current;
        let enter = |entry: &mut PeakSeries, means: Samples| {
            for (slot, means) in slots.clone().zip(means.chunks(STEPS_A_SLOT as usize)) {
                let peak = means.iter().flatten().copied().reduce(f32::max);
                if let Some((age, peak)) = age_of(slot, current).zip(peak) {
                    entry.peaks.set(age, Some(peak.max(0.0)));
                }
            }
        };
        for (consumer, means) in means {
            match consumer {
                Consumer::Vm(vm) if self.vms.len() >= self.room && !self.vms.contains_key(&vm) => {}
                Consumer::Vm(vm) => enter(self.vms.entry(vm).or_default(), means),
                Consumer::Pod(pod) => enter(self.pod_entry(pod, cluster), means),
                Consumer::Rest(node) => enter(self.rests.entry(node).or_default(), means),
            }
        }
        self.mark(slots, SlotState::Filled);
    }

    /// Takes in the latest sample of each history, which was read at `now`.
    pub fn observe(&mut self, usage: &Usage, cluster: &Cluster, now: Timestamp) {
        self.advance(now);
        let period = (now.as_second().rem_euclid(Peaks::STEP_SECONDS) / STEP_SECONDS) as usize;
        let add = |entry: &mut PeakSeries, cores: Option<f32>| {
            if let Some(cores) = cores {
                let (sum, count) = &mut entry.readings.get_or_insert_default()[period];
                (*sum, *count) = (*sum + cores, *count + 1.0);
            }
        };
        let latest = |samples: &Samples| samples.last().copied().flatten();
        for (vm, history) in &usage.vms {
            add(self.vms.entry(vm.clone()).or_default(), latest(&history.cpu));
        }
        let mut quiet = HashMap::<&Name, f32>::new();
        for (pod, history) in &usage.pods {
            let cores = latest(&history.cpu).unwrap_or(0.0);
            if cores > BUSY_CORES {
                add(self.pod_entry(pod.clone(), cluster), Some(cores));
            } else if let Some(node) = node_of(pod, cluster) {
                *quiet.entry(node).or_default() += cores;
            }
        }
        for (node, history) in &usage.nodes {
            let rest = latest(&history.unexplained_cpu).map(|rest| rest + quiet.get(node).unwrap_or(&0.0));
            add(self.rests.entry(node.clone()).or_default(), rest);
        }
    }

    /// Gives each history its peaks, as of the time at which the usage ends.
    pub fn copy_into(&mut self, usage: &mut Usage, cluster: &Cluster) {
        usage.end.into_iter().for_each(|end| self.advance(end));
        let peaks = |entry: Option<&PeakSeries>| entry.map(|entry| entry.peaks.clone()).unwrap_or_default();
        // What a stopped VM used tells where it should start.
        for (vm, entry) in self.vms.iter().filter(|(vm, _)| cluster.may_start(vm)) {
            if entry.age().is_some() {
                usage.vms.entry(vm.clone()).or_default();
            }
        }
        for (vm, history) in &mut usage.vms {
            history.cpu_peaks = peaks(self.vms.get(vm));
        }
        // A pod without peaks counts with its present use all week, so that must come off its node's rest.
        let mut counted_twice = HashMap::<&Name, f32>::new();
        for (pod, history) in &mut usage.pods {
            history.cpu_peaks = peaks(self.pods.get(pod));
            let samples = || history.cpu.iter().flatten();
            if let Some(node) = node_of(pod, cluster).filter(|_| history.cpu_peaks.is_empty()) {
                let mean = samples().sum::<f32>() / samples().count().max(1) as f32;
                *counted_twice.entry(node).or_default() += mean.min(BUSY_CORES);
            }
        }
        for (node, history) in &mut usage.nodes {
            let excess = counted_twice.get(node).copied().unwrap_or(0.0);
            let rest = self.rests.get(node).into_iter().flat_map(|entry| entry.peaks.iter());
            history.unexplained_cpu_peaks = rest.map(|peak| Some((peak? - excess).max(0.0))).collect();
        }
    }

    fn pod_entry(&mut self, pod: Key, cluster: &Cluster) -> &mut PeakSeries {
        let node = node_of(&pod, cluster).cloned().unwrap_or_default();
        let entry = self.pods.entry(pod).or_default();
        entry.node = node;
        entry
    }

    fn mark(&mut self, slots: Slots, state: SlotState) {
        let current = self.current;
        slots.filter_map(|slot| age_of(slot, current)).for_each(|age| self.states[age] = state);
    }
}

fn node_of<'c>(pod: &Key, cluster: &'c Cluster) -> Option<&'c Name> {
    cluster.pod(pod)?.node.as_ref()
}

fn slot_at(time: Timestamp) -> i64 {
    time.as_second().div_euclid(Peaks::STEP_SECONDS)
}

/// `None` outside the week, which may have moved on while a piece was on its way.
fn age_of(slot: i64, current: i64) -> Option<usize> {
    usize::try_from(current - 1 - slot).ok().filter(|age| *age < Peaks::MOST)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(slot: i64, second: i64) -> Timestamp {
        Timestamp::from_second(slot * Peaks::STEP_SECONDS + second).unwrap()
    }

    /// In each half hour, `vm` peaks at a hundredth of that half hour's number.
    fn fill(history: &mut PeakHistory, vm: &str, slots: Slots) {
        let means =
            slots.clone().flat_map(|slot| [None, Some(slot as f32 / 100.0), Some(0.0), None, None, None]);
        history.fill(slots.clone(), [(Consumer::Vm(vm.into()), means.collect())].into(), &Cluster::default());
    }

    fn usage(vm: &str, cores: f32) -> Usage {
        let mut usage = Usage::default();
        usage.vms.entry(vm.into()).or_default().cpu = vec![Some(cores)];
        usage
    }

    fn peaks(history: &mut PeakHistory, vm: &str, now: Timestamp) -> Vec<Option<f32>> {
        let mut usage = usage(vm, 0.0);
        usage.end = Some(now);
        history.copy_into(&mut usage, &Cluster::default());
        usage.vms[&vm.into()].cpu_peaks.iter().collect()
    }

    #[test]
    fn the_week_is_fetched_newest_first_and_then_only_what_is_new() {
        let (mut history, mut asked) = (PeakHistory::new(at(1000, 5)), Vec::new());
        while let Some(slots) = history.next_piece(150) {
            asked.push(slots.clone());
            fill(&mut history, "a/vm", slots);
        }
        assert_eq!(asked, [850..1000, 700..850, 664..700]);
        let week = peaks(&mut history, "a/vm", at(1002, 0));
        assert_eq!((week.len(), week[0], &week[333..]), (336, Some(6.66), &[Some(9.99), None, None][..]));
        assert_eq!(history.next_piece(150), Some(1000..1002));
    }

    #[test]
    fn a_failed_piece_is_tried_again_after_the_others() {
        let mut history = PeakHistory::new(at(1000, 0));
        history.fail(990..1000);
        assert_eq!(history.next_piece(400), Some(664..990));
        fill(&mut history, "a/vm", 664..990);
        assert_eq!(history.next_piece(400), Some(990..1000));
    }

    #[test]
    fn a_piece_keeps_its_time_across_pauses_and_a_clock_set_back() {
        let mut history = PeakHistory::new(at(1000, 0));
        history.advance(at(1001, 0));
        fill(&mut history, "a/vm", 997..1000);
        assert_eq!(peaks(&mut history, "a/vm", at(1001, 0)), [Some(9.97), Some(9.98), Some(9.99), None]);
        assert_eq!(peaks(&mut history, "a/vm", at(999, 0)), [Some(9.97), Some(9.98)]);
        assert_eq!(history.next_piece(400), Some(663..999));
        fill(&mut history, "a/vm", 998..1001);
        assert_eq!(peaks(&mut history, "a/vm", at(999, 0)), [Some(9.97), Some(9.98)]);
        assert!(peaks(&mut history, "a/vm", at(9000, 0)).iter().all(Option::is_none));
    }

    #[test]
    fn our_own_readings_peak_at_their_highest_five_minute_mean() {
        let mut history = PeakHistory::new(at(1000, 0));
        for (second, cores) in [(0, 8.0), (100, 0.0), (300, 3.0)] {
            history.observe(&usage("a/vm", cores), &Cluster::default(), at(1000, second));
        }
        assert_eq!(peaks(&mut history, "a/vm", at(1000, 400)), []);
        assert_eq!(peaks(&mut history, "a/vm", at(1003, 0)), [Some(4.0), None, None]);
    }

    #[test]
    fn a_stopped_vm_keeps_its_peaks_until_those_that_stopped_later_need_the_room() {
        let mut history = PeakHistory::new(at(1000, 0));
        fill(&mut history, "a/stopped", 998..999);
        history.admit([].iter(), |_| false);
        assert_eq!(peaks(&mut history, "a/stopped", at(1000, 0)), [Some(9.98), None]);

        (0..SPARE_VMS).for_each(|number| {
            history.observe(&usage(&format!("ci/{number}"), 1.0), &Cluster::default(), at(1000, 0))
        });
        history.admit([].iter(), |_| false);
        assert_eq!((peaks(&mut history, "a/stopped", at(1000, 0)), history.vms.len()), (vec![], SPARE_VMS));
    }

    #[test]
    fn a_busy_pods_peaks_stay_on_its_node_when_it_ends_and_a_quiet_one_counts_once() {
        let mut store = descheduler_core::Store::default();
        let pod = |name| {
            serde_json::json!({"metadata": {"namespace": "a", "name": name}, "spec": {"nodeName": "n1"}})
                .to_string()
        };
        let kind = descheduler_core::model::Kind::Pod;
        let (mut history, mut usage) = (PeakHistory::new(at(1000, 0)), Usage::default());
        for (name, cores) in [("busy", 6.0), ("quiet", 0.2)] {
            store.apply(kind, &pod(name)).unwrap();
            usage.pods.entry(Key::new("a", name)).or_default().cpu = vec![Some(cores)];
        }
        usage.nodes.entry("n1".into()).or_default().unexplained_cpu = vec![Some(1.0)];
        history.observe(&usage, store.cluster(), at(1000, 0));
        usage.end = Some(at(1001, 0));
        history.copy_into(&mut usage, store.cluster());
        let rest = |usage: &Usage| Vec::from_iter(usage.nodes["n1"].unexplained_cpu_peaks.iter());
        assert_eq!(Vec::from_iter(usage.pods[&"a/busy".into()].cpu_peaks.iter()), [Some(6.0)]);
        assert_eq!(rest(&usage), [Some(1.0)]);

        store.remove(kind, &pod("busy")).unwrap();
        history.bequeath(&Owners::of(store.cluster()));
        history.copy_into(&mut usage, store.cluster());
        assert_eq!(rest(&usage), [Some(7.0)]);
    }
}
