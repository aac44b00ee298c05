//! A week of CPU peaks for each VM and node, on half hours counted from the epoch.

use std::collections::BTreeMap;
use std::ops::Range;

use descheduler_core::model::{Key, Name};
use descheduler_core::usage::{Peaks, Samples, Usage};
use jiff::Timestamp;

use crate::measure::archive::{STEP_SECONDS, STEPS_A_SLOT};

/// Beside a quarter as many as are running, the peaks of this many stopped VMs are kept.
const SPARE_VMS: usize = 1000;

pub type Slots = Range<i64>;

/// The five-minute means of some half hours.
pub struct Piece {
    pub slots: Slots,
    pub vms: BTreeMap<Key, Samples>,
    pub rests: BTreeMap<Name, Samples>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Missing,
    /// It waits until the missing ones have been tried.
    Failed,
    Filled,
}

pub struct Ledger {
    /// The half hour that is not over yet.
    current: i64,
    /// Of those before it, newest first.
    states: [State; Peaks::MOST],
    vms: BTreeMap<Key, Entry>,
    rests: BTreeMap<Name, Entry>,
    /// How many VMs it may hold, so that a churn of short-lived ones cannot fill our memory.
    room: usize,
}

#[derive(Default)]
struct Entry {
    peaks: Peaks,
    /// Our own readings in the current half hour: their sum and count for each five minutes.
    readings: Option<Box<[(f32, f32); STEPS_A_SLOT as usize]>>,
}

impl Entry {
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

    /// How many half hours ago it was last seen.
    fn age(&self) -> Option<usize> {
        self.readings.as_ref().map(|_| 0).or_else(|| self.peaks.iter().rev().position(|peak| peak.is_some()))
    }
}

impl Ledger {
    pub fn new(now: Timestamp) -> Self {
        let (vms, rests) = Default::default();
        Self { current: slot_at(now), states: [State::Missing; Peaks::MOST], vms, rests, room: SPARE_VMS }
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
        self.states[..new].fill(State::Missing);
        self.vms.values_mut().chain(self.rests.values_mut()).for_each(|entry| entry.slide(slots));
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

    /// The share of the week, from 0 to 1, that has been fetched.
    pub fn filled(&self) -> f64 {
        self.states.iter().filter(|state| **state == State::Filled).count() as f64 / Peaks::MOST as f64
    }

    pub fn is_whole(&self) -> bool {
        self.states.iter().all(|state| *state == State::Filled)
    }

    /// The newest half hours to fetch, and at most this many.
    pub fn next_piece(&mut self, most: usize) -> Option<Slots> {
        if !self.states.contains(&State::Missing) {
            self.states.iter_mut().filter(|it| **it == State::Failed).for_each(|it| *it = State::Missing);
        }
        let age = self.states.iter().position(|state| *state == State::Missing)?;
        let length = self.states[age..].iter().take(most).take_while(|it| **it == State::Missing).count();
        let end = self.current - age as i64;
        Some(end - length as i64..end)
    }

    pub fn fail(&mut self, slots: Slots) {
        self.mark(slots, State::Failed);
    }

    pub fn fill(&mut self, Piece { slots, vms, rests }: Piece) {
        let current = self.current;
        let enter = |entry: &mut Entry, means: Samples| {
            for (slot, means) in slots.clone().zip(means.chunks(STEPS_A_SLOT as usize)) {
                let peak = means.iter().flatten().copied().reduce(f32::max);
                if let Some((age, peak)) = age_of(slot, current).zip(peak) {
                    entry.peaks.set(age, Some(peak.max(0.0)));
                }
            }
        };
        for (vm, means) in vms {
            if self.vms.len() < self.room || self.vms.contains_key(&vm) {
                enter(self.vms.entry(vm).or_default(), means);
            }
        }
        for (node, means) in rests {
            enter(self.rests.entry(node).or_default(), means);
        }
        self.mark(slots, State::Filled);
    }

    /// Takes in the latest sample of each history, which was read at `now`.
    pub fn observe(&mut self, usage: &Usage, now: Timestamp) {
        self.advance(now);
        let period = (now.as_second().rem_euclid(Peaks::STEP_SECONDS) / STEP_SECONDS) as usize;
        let add = |entry: &mut Entry, samples: &Samples| {
            if let Some(Some(cores)) = samples.last() {
                let (sum, count) = &mut entry.readings.get_or_insert_default()[period];
                (*sum, *count) = (*sum + cores, *count + 1.0);
            }
        };
        for (vm, history) in &usage.vms {
            add(self.vms.entry(vm.clone()).or_default(), &history.cpu);
        }
        for (node, history) in &usage.nodes {
            add(self.rests.entry(node.clone()).or_default(), &history.unexplained_cpu);
        }
    }

    /// Gives each history its peaks, as of the time at which the usage ends.
    pub fn copy_into(&mut self, usage: &mut Usage) {
        usage.end.into_iter().for_each(|end| self.advance(end));
        let peaks = |entry: Option<&Entry>| entry.map(|entry| entry.peaks.clone()).unwrap_or_default();
        for (vm, history) in &mut usage.vms {
            history.cpu_peaks = peaks(self.vms.get(vm));
        }
        for (node, history) in &mut usage.nodes {
            history.unexplained_cpu_peaks = peaks(self.rests.get(node));
        }
    }

    fn mark(&mut self, slots: Slots, state: State) {
        let current = self.current;
        slots.filter_map(|slot| age_of(slot, current)).for_each(|age| self.states[age] = state);
    }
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
    fn piece(vm: &str, slots: Slots) -> Piece {
        let means =
            slots.clone().flat_map(|slot| [None, Some(slot as f32 / 100.0), Some(0.0), None, None, None]);
        Piece { vms: [(vm.into(), means.collect())].into(), rests: BTreeMap::new(), slots }
    }

    fn usage(vm: &str, cores: f32) -> Usage {
        let mut usage = Usage::default();
        usage.vms.entry(vm.into()).or_default().cpu = vec![Some(cores)];
        usage
    }

    fn peaks(ledger: &mut Ledger, vm: &str, now: Timestamp) -> Vec<Option<f32>> {
        let mut usage = usage(vm, 0.0);
        usage.end = Some(now);
        ledger.copy_into(&mut usage);
        usage.vms[&vm.into()].cpu_peaks.iter().collect()
    }

    #[test]
    fn the_week_is_fetched_newest_first_and_then_only_what_is_new() {
        let (mut ledger, mut asked) = (Ledger::new(at(1000, 5)), Vec::new());
        while let Some(slots) = ledger.next_piece(150) {
            asked.push(slots.clone());
            ledger.fill(piece("a/vm", slots));
        }
        assert_eq!(asked, [850..1000, 700..850, 664..700]);
        let week = peaks(&mut ledger, "a/vm", at(1002, 0));
        assert_eq!((week.len(), week[0], &week[333..]), (336, Some(6.66), &[Some(9.99), None, None][..]));
        assert_eq!(ledger.next_piece(150), Some(1000..1002));
    }

    #[test]
    fn a_failed_piece_is_tried_again_after_the_others() {
        let mut ledger = Ledger::new(at(1000, 0));
        ledger.fail(990..1000);
        assert_eq!(ledger.next_piece(400), Some(664..990));
        ledger.fill(piece("a/vm", 664..990));
        assert_eq!(ledger.next_piece(400), Some(990..1000));
    }

    #[test]
    fn a_piece_keeps_its_time_across_pauses_and_a_clock_set_back() {
        let mut ledger = Ledger::new(at(1000, 0));
        ledger.advance(at(1001, 0));
        ledger.fill(piece("a/vm", 997..1000));
        assert_eq!(peaks(&mut ledger, "a/vm", at(1001, 0)), [Some(9.97), Some(9.98), Some(9.99), None]);
        assert_eq!(peaks(&mut ledger, "a/vm", at(999, 0)), [Some(9.97), Some(9.98)]);
        assert_eq!(ledger.next_piece(400), Some(663..999));
        ledger.fill(piece("a/vm", 998..1001));
        assert_eq!(peaks(&mut ledger, "a/vm", at(999, 0)), [Some(9.97), Some(9.98)]);
        assert!(peaks(&mut ledger, "a/vm", at(9000, 0)).iter().all(Option::is_none));
    }

    #[test]
    fn our_own_readings_peak_at_their_highest_five_minute_mean() {
        let mut ledger = Ledger::new(at(1000, 0));
        for (second, cores) in [(0, 8.0), (100, 0.0), (300, 3.0)] {
            ledger.observe(&usage("a/vm", cores), at(1000, second));
        }
        assert_eq!(peaks(&mut ledger, "a/vm", at(1000, 400)), []);
        assert_eq!(peaks(&mut ledger, "a/vm", at(1003, 0)), [Some(4.0), None, None]);
    }

    #[test]
    fn a_stopped_vm_keeps_its_peaks_until_those_that_stopped_later_need_the_room() {
        let mut ledger = Ledger::new(at(1000, 0));
        ledger.fill(piece("a/stopped", 998..999));
        ledger.admit([].iter(), |_| false);
        assert_eq!(peaks(&mut ledger, "a/stopped", at(1000, 0)), [Some(9.98), None]);

        (0..SPARE_VMS).for_each(|number| ledger.observe(&usage(&format!("ci/{number}"), 1.0), at(1000, 0)));
        ledger.admit([].iter(), |_| false);
        assert_eq!((peaks(&mut ledger, "a/stopped", at(1000, 0)), ledger.vms.len()), (vec![], SPARE_VMS));
    }
}
