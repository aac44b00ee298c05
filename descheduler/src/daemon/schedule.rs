//! When the next cycle is due.

use std::time::Duration;

use descheduler_core::planner::PlanScope;
use tokio::time::Instant;

use crate::engine::TICK;

/// On a large cluster the rest between steps is this many times as long as planning one.
const REST_FOR_PLANNING: u32 = 4;
/// Nodes that never stop changing put an early cycle off by this many debounce periods at most.
const MAX_DEBOUNCES: u32 = 6;

#[derive(Debug)]
pub struct Schedule {
    interval: Duration,
    debounce: Duration,
    min_gap: Duration,
    last_start: Instant,
    has_begun: bool,
    /// When the status is next brought up to date, and the cluster looked at for triggers.
    upkeep: Instant,
    /// No step is planned before this.
    rested: Instant,
    /// The first and the last node event since the last cycle began.
    events: Option<(Instant, Instant)>,
    /// When an early cycle is due, because the last could not start or a hold has ended.
    owed: Option<Instant>,
    /// When the next step is due, of an evacuation or of making room.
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
            has_begun: false,
            upkeep: now + TICK,
            rested: now,
            events: None,
            owed: Some(now),
            step: None,
            approved: None,
        }
    }

    /// What is due, which then counts as begun. Approved moves and steps do not put the next whole cycle off.
    pub fn take_due(&mut self, now: Instant) -> Option<PlanScope<'static>> {
        if self.due() <= now {
            self.cycle_started(now);
            Some(PlanScope::Cycle)
        } else if self.approved.take().is_some() {
            Some(PlanScope::Approved)
        } else {
            self.step.take_if(|step| *step <= now).map(|_| PlanScope::Urgent)
        }
    }

    pub fn take_upkeep(&mut self, now: Instant) -> bool {
        let is_due = self.upkeep <= now;
        if is_due {
            self.upkeep = now + TICK;
        }
        is_due
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    fn cycle_started(&mut self, now: Instant) {
        self.last_start = now;
        self.has_begun = true;
        self.events = None;
        self.owed = None;
        self.approved = None;
    }

    /// A pause has ended or a window has changed, and moves were waiting for that.
    pub fn owe_cycle(&mut self, now: Instant) {
        self.owed = Some(now);
    }

    pub fn owe_approved_moves(&mut self, now: Instant) {
        self.approved = Some(now);
    }

    /// A cycle that could not start is owed, however long the interval.
    pub fn cycle_failed_to_start(&mut self, now: Instant) {
        self.owed = Some(now + TICK);
    }

    pub fn node_changed(&mut self, now: Instant) {
        self.events = Some((self.events.map_or(now, |(first, _)| first), now));
    }

    pub fn step_soon(&mut self, now: Instant) {
        self.step_after(Some(Duration::ZERO), now);
    }

    /// `None` if no further step is needed.
    pub fn step_after(&mut self, rest: Option<Duration>, now: Instant) {
        self.step = rest.map(|rest| (now + rest).max(self.rested));
    }

    pub fn planned_step_in(&mut self, time: Duration, now: Instant) {
        self.rested = now + time * REST_FOR_PLANNING;
    }

    /// When a cycle, a step or the upkeep is due.
    pub fn next_work(&self) -> Instant {
        self.step.into_iter().chain(self.approved).fold(self.due().min(self.upkeep), Instant::min)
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
        schedule.cycle_started(start);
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
    fn a_step_is_taken_when_it_is_due_and_does_not_put_the_cycle_off() {
        let (start, hour) = (Instant::now(), Duration::from_secs(3600));
        let mut schedule = Schedule::new(hour, TICK, TICK, start);
        assert_eq!(schedule.take_due(start), Some(PlanScope::Cycle));
        schedule.step_after(Some(TICK), start);
        assert_eq!(schedule.take_due(start), None);
        assert_eq!(schedule.take_due(start + TICK), Some(PlanScope::Urgent));
        assert_eq!(schedule.take_due(start + TICK), None);
        assert_eq!(schedule.take_due(start + hour), Some(PlanScope::Cycle));
    }

    #[test]
    fn triggers_that_keep_changing_neither_fill_all_time_nor_put_the_step_off() {
        let (start, hour) = (Instant::now(), Duration::from_secs(3600));
        let mut schedule = Schedule::new(hour, TICK, TICK, start);
        schedule.cycle_started(start);
        schedule.planned_step_in(TICK, start);
        for ticks in 1..=REST_FOR_PLANNING {
            schedule.step_soon(start + TICK * ticks);
            assert_eq!(schedule.take_due(start + TICK * ticks).is_some(), ticks == REST_FOR_PLANNING);
        }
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
