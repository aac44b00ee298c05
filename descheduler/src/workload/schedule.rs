//! When the next cycle is due.

use std::time::Duration;

use tokio::time::Instant;

/// Between cycles, moves are followed and health is judged this often.
pub const TICK: Duration = Duration::from_secs(5);
/// Nodes that never stop changing put an early cycle off by this many debounce periods at most.
const MAX_DEBOUNCES: u32 = 6;

#[derive(Debug)]
pub struct Schedule {
    interval: Duration,
    debounce: Duration,
    min_gap: Duration,
    last_start: Instant,
    /// The first and the last node event since then.
    events: Option<(Instant, Instant)>,
    /// When an early cycle is due, because the last could not start or a hold has ended.
    owed: Option<Instant>,
    /// When the next step of an evacuation is due.
    step: Option<Instant>,
    /// When a cycle for approved moves alone is due.
    approved: Option<Instant>,
}

impl Schedule {
    pub fn new(interval: Duration, debounce: Duration, min_gap: Duration, now: Instant) -> Self {
        Self {
            interval,
            debounce: debounce.min(interval),
            min_gap,
            last_start: now,
            events: None,
            owed: None,
            step: None,
            approved: None,
        }
    }

    pub fn cycle_started(&mut self, now: Instant) {
        self.last_start = now;
        (self.events, self.owed, self.approved) = (None, None, None);
    }

    /// A pause has ended or a window has changed, and moves were waiting for that.
    pub fn owe_cycle(&mut self, now: Instant) {
        self.owed = Some(now);
    }

    pub fn owe_approved_moves(&mut self, now: Instant) {
        self.approved = Some(now);
    }

    /// Whether a cycle for approved moves is due. It does not put the next whole one off.
    pub fn take_approved_moves(&mut self) -> bool {
        self.approved.take().is_some()
    }

    /// A cycle that could not start is owed, however long the interval.
    pub fn cycle_failed_to_start(&mut self, now: Instant) {
        self.owed = Some(now + TICK);
    }

    pub fn node_changed(&mut self, now: Instant) {
        self.events = Some((self.events.map_or(now, |(first, _)| first), now));
    }

    pub fn step_at(&mut self, time: Instant) {
        self.step = Some(time);
    }

    pub fn no_step(&mut self) {
        self.step = None;
    }

    /// When a cycle or a step is due.
    pub fn next_work(&self) -> Instant {
        self.step.into_iter().chain(self.approved).fold(self.due(), Instant::min)
    }

    pub fn due(&self) -> Instant {
        let regular = self.last_start + self.interval;
        let regular = self.owed.map_or(regular, |owed| owed.min(regular));
        let Some((first, last)) = self.events else { return regular };
        let settled = (last + self.debounce).min(first + self.debounce * MAX_DEBOUNCES);
        regular.min(settled.max(self.last_start + self.min_gap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_after(events: impl IntoIterator<Item = u64>) -> u64 {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut schedule = Schedule::new(seconds(300), seconds(5), seconds(30), start);
        events.into_iter().for_each(|at| schedule.node_changed(start + seconds(at)));
        (schedule.due() - start).as_secs()
    }

    #[test]
    fn a_cycle_that_could_not_start_is_owed_until_one_does() {
        let (start, hour) = (Instant::now(), Duration::from_secs(3600));
        let mut schedule = Schedule::new(hour, TICK, TICK, start);
        schedule.cycle_failed_to_start(start);
        assert_eq!(schedule.due(), start + TICK);
        schedule.cycle_started(start + TICK);
        assert_eq!(schedule.due(), start + TICK + hour);
    }

    #[test]
    fn an_early_cycle_waits_for_quiet_and_for_the_gap_but_not_for_ever() {
        assert_eq!(due_after([]), 300);
        assert_eq!(due_after([100, 103]), 108);
        assert_eq!(due_after([1]), 30);
        assert_eq!(due_after(100..200), 130);
        assert_eq!(due_after([299]), 300);
    }
}
