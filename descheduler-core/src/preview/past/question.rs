//! What is asked about the past, and which periods it takes to answer.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    model::{Key, Name},
    score::{PERIOD_SECONDS, PERIODS_AN_HOUR},
};

/// People remember a time only roughly, so this many periods on either side count too.
const LEEWAY: i64 = 2;
/// What is shown on either side of a time.
const CONTEXT: i64 = 3 * PERIODS_AN_HOUR;
/// Prometheus answers for at most 11,000 periods.
const LONGEST: SignedDuration = SignedDuration::from_hours(31 * 24);

#[derive(Clone, Debug)]
pub struct Question {
    pub subject: Subject,
    pub when: When,
    pub now: Timestamp,
    /// For someone who may learn of no other namespace's workloads.
    pub only_namespace: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Vm(Key),
    Node(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum When {
    At(Timestamp),
    Since(Timestamp),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unanswerable {
    #[error("that time is in the future")]
    Future,
    #[error("at most 31 days can be looked at in one go; ask about a later start, or about one time")]
    TooLong,
}

/// Consecutive periods of five minutes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Periods {
    /// Counted from the epoch.
    pub first: i64,
    pub count: usize,
}

impl Periods {
    /// The number of the period that holds a time.
    pub fn number(time: Timestamp) -> i64 {
        time.as_second().div_euclid(PERIOD_SECONDS)
    }

    pub fn between(first: i64, end: i64) -> Self {
        Self { first, count: (end - first).max(0) as usize }
    }

    pub fn start_of(self, index: usize) -> Timestamp {
        Timestamp::from_second((self.first + index as i64) * PERIOD_SECONDS).unwrap_or_default()
    }

    pub fn index_of(self, time: Timestamp) -> Option<usize> {
        usize::try_from(Self::number(time) - self.first).ok().filter(|index| *index < self.count)
    }
}

impl Question {
    /// The periods of the subject's course. For one that has not ended, the last five minutes stand in.
    pub fn periods(&self) -> Result<Periods, Unanswerable> {
        let end = self.end();
        match self.when {
            When::At(time) | When::Since(time) if time > self.now => Err(Unanswerable::Future),
            When::Since(time) if self.now.duration_since(time) > LONGEST => Err(Unanswerable::TooLong),
            When::Since(time) => Ok(Periods::between(Periods::number(time).min(end - 1), end)),
            When::At(time) => Ok(self.around(time)),
        }
    }

    /// The hours before and after a time.
    pub fn around(&self, time: Timestamp) -> Periods {
        let period = Periods::number(time);
        Periods::between(period - CONTEXT, (period + CONTEXT).min(self.end()))
    }

    /// The number of the first period that has not begun.
    fn end(&self) -> i64 {
        (self.now.as_second() - 1).div_euclid(PERIOD_SECONDS) + 1
    }

    /// Whether the period of the course that starts then is asked about, and not just shown.
    pub fn covers(&self, start: Timestamp) -> bool {
        match self.when {
            When::At(time) => (Periods::number(start) - Periods::number(time)).abs() <= LEEWAY,
            When::Since(_) => true,
        }
    }

    pub(super) fn is_about(&self, vm: &Key) -> bool {
        matches!(&self.subject, Subject::Vm(own) if own == vm)
    }

    pub(super) fn may_name(&self, workload: &Key) -> bool {
        self.only_namespace.as_ref().is_none_or(|namespace| *namespace == workload.namespace)
    }
}
