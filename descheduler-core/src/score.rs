//! One number for how well a VM, or all of them, got the CPU that they asked for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Key;

/// Time is judged in periods of this length, which are counted from the epoch.
pub const PERIOD_SECONDS: i64 = 300;
/// A VM is under contention in a period in which its vCPUs wait for more than this share of the time.
pub const CONTENDED: f32 = 0.05;

pub const PERIODS_AN_HOUR: i64 = 3600 / PERIOD_SECONDS;
pub const PERIODS_A_DAY: i64 = 24 * PERIODS_AN_HOUR;
pub const PERIODS_A_WEEK: i64 = 7 * PERIODS_A_DAY;

/// The share of the measured time without contention, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Score {
    /// Over the last hour, if any of it was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hour: Option<f64>,
    /// Over the last day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<f64>,
    /// Over the last week.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub week: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scores {
    /// Over the time of all VMs together.
    pub cluster: Score,
    /// The VMs that fared worst in the last hour, worst first. One without contention is not among them.
    pub worst: Vec<VmScore>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmScore {
    pub vm: Key,
    pub score: Score,
}

/// How many VMs were measured in one period, and how many of them were under contention.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub measured: u32,
    pub contended: u32,
}

impl Score {
    /// Over the periods before `end`. One that nobody measured counts neither way.
    pub fn of(periods: &BTreeMap<i64, Tally>, end: i64) -> Self {
        let over = |length: i64| {
            let (mut measured, mut calm) = (0, 0);
            for (_, tally) in periods.range(end - length..end) {
                measured += u64::from(tally.measured);
                calm += u64::from(tally.measured.saturating_sub(tally.contended));
            }
            // Rounded down, so that 100 means never.
            (1000 * calm).checked_div(measured).map(|tenths| tenths as f64 / 10.0)
        };
        Self { hour: over(PERIODS_AN_HOUR), day: over(PERIODS_A_DAY), week: over(PERIODS_A_WEEK) }
    }

    /// Each with its window, as PromQL would write that.
    pub fn windows(&self) -> [(&'static str, Option<f64>); 3] {
        [("1h", self.hour), ("1d", self.day), ("7d", self.week)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_measured_time_counts_and_any_contention_shows() {
        let tally = |period| Tally { measured: 10, contended: u32::from(period == 1900) };
        let periods = (0..2000).map(|period| (period, tally(period))).collect();
        assert_eq!(Score::of(&periods, 1906), Score { hour: Some(99.1), day: Some(99.9), week: Some(99.9) });
        assert_eq!(Score::of(&periods, 2000).hour, Some(100.0));
        assert_eq!(Score::of(&periods, 2100), Score { hour: None, day: Some(99.9), week: Some(99.9) });
    }
}
