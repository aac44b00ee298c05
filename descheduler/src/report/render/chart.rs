//! The geometry of a chart: lanes of percentages, one under the other, over one stretch of time.

use jiff::{SignedDuration, Timestamp};

use super::geometry::{outline, tick_format, tick_step};
use crate::report::page::{Chart, ChartMark, Lane};

impl Chart {
    pub(super) fn columns(&self) -> usize {
        self.lanes.first().map_or(1, |lane| lane.values.len().max(1))
    }

    fn seconds(&self) -> i64 {
        (self.columns() as i64 * self.step.as_secs()).max(1)
    }

    /// How far across a time is, in percent.
    pub(super) fn across(&self, time: &Timestamp) -> String {
        format!("{:.2}", 100.0 * time.duration_since(self.from).as_secs_f64() / self.seconds() as f64)
    }

    pub(super) fn column_width(&self) -> String {
        format!("{:.2}", 100.0 / self.columns() as f64)
    }

    pub(super) fn marks_shown(&self) -> Vec<&ChartMark> {
        let is_shown =
            |mark: &&ChartMark| (0..=self.seconds()).contains(&mark.time.duration_since(self.from).as_secs());
        self.marks.iter().filter(is_shown).collect()
    }

    pub(super) fn zone_name(&self) -> String {
        self.focus.to_zoned(self.zone.clone()).strftime("%Z").to_string()
    }

    /// Round times in the chart's zone, each with how far across it is.
    pub(super) fn ticks(&self) -> Vec<(String, String)> {
        let step = tick_step(self.seconds());
        let mut ticks = Vec::new();
        for column in 1..self.columns() as i64 {
            let Ok(time) = self.from.checked_add(SignedDuration::from_secs(column * self.step.as_secs()))
            else {
                break;
            };
            let local = time.as_second() + i64::from(self.zone.to_offset(time).seconds());
            if local % step == 0 {
                let format = tick_format(local);
                ticks.push((
                    self.across(&time),
                    time.to_zoned(self.zone.clone()).strftime(format).to_string(),
                ));
            }
        }
        ticks
    }
}

impl Lane {
    /// The value at its top edge. A lane with a low limit is drawn on a scale that shows it.
    pub(super) fn ceiling(&self) -> f64 {
        let least = self.limit.map_or(100.0, |limit| (4.0 * limit).min(100.0));
        (self.values.iter().flatten().copied().fold(least, f64::max) / 10.0).round().max(1.0) * 10.0
    }

    pub(super) fn area(&self) -> String {
        self.outline(|value| value.unwrap_or(0.0))
    }

    pub(super) fn excess(&self) -> String {
        self.outline(|value| {
            value.filter(|value| self.limit.is_some_and(|limit| *value > limit)).unwrap_or(0.0)
        })
    }

    pub(super) fn gaps(&self) -> String {
        let ceiling = self.ceiling();
        self.outline(|value| if value.is_none() { ceiling } else { 0.0 })
    }

    /// An SVG path around one column for each value.
    fn outline(&self, height: impl Fn(Option<f64>) -> f64) -> String {
        let heights: Vec<f64> =
            self.values.iter().map(|value| (height(*value) * 2.0).round() / 2.0).collect();
        outline(&heights)
    }
}
