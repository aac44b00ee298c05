//! When a cycle that a fault cut short is taken up again.

use jiff::{SignedDuration, Timestamp};

use super::Fault;
use crate::duration::after;

const FIRST_WAIT: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(5);
/// No `Retry-After` holds us for longer than this.
const LONGEST_ASKED: SignedDuration = SignedDuration::from_mins(15);

pub(super) struct Retry {
    /// How many faults in a row are waited out.
    pub limit: u32,
    /// Faults since a request was last answered.
    streak: u32,
    /// The last of those, and the end of the wait after it.
    last: Option<(Fault, Timestamp)>,
}

impl Retry {
    pub fn new() -> Self {
        Self { limit: u32::MAX, streak: 0, last: None }
    }

    pub fn failed(&mut self, fault: Fault, now: Timestamp) {
        let backoff = FIRST_WAIT.saturating_mul(2_i32.saturating_pow(self.streak)).min(LONGEST_WAIT);
        let wait = match fault {
            Fault::Overloaded { retry_after } => retry_after.min(LONGEST_ASKED).max(backoff),
            _ => backoff,
        };
        self.streak = self.streak.saturating_add(1);
        self.last = Some((fault, after(now, wait)));
    }

    pub fn recovered(&mut self) {
        (self.streak, self.last) = (0, None);
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.last.as_ref().map(|(fault, _)| fault)
    }

    pub fn is_exhausted(&self) -> bool {
        self.streak > self.limit
    }

    /// The end of the wait, unless it has come.
    pub fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        // A longer wait than we ever set means that the clock was put back.
        let is_ahead = |until: &Timestamp| now < *until && *until <= after(now, LONGEST_ASKED);
        self.last.as_ref().map(|(_, until)| *until).filter(is_ahead)
    }
}
