//! The geometry of a timeline: a row for each host, and in it a small chart for each run.

use jiff::Timestamp;

use super::geometry::{outline, tick_format, tick_step};
use crate::report::page::{Course, Span, Timeline};

/// Beyond this many hosts, the most overloaded come first.
const MOST_BY_NAME: usize = 30;
const MOST_SHOWN: usize = 200;
/// A chart has at most this many columns, each the highest load of its time.
const COLUMNS: usize = 336;

/// In units of a column across, and of a percent up.
pub(super) struct Shape {
    pub columns: usize,
    pub load: String,
    /// The columns in which the host was over its limit.
    pub overload: String,
}

impl Timeline {
    pub(super) fn rows(&self) -> Vec<&(Span, Vec<Course>)> {
        let mut rows: Vec<_> = self.hosts.iter().collect();
        if rows.len() > MOST_BY_NAME {
            rows.sort_by_cached_key(|(_, courses)| {
                let loads = || courses.iter().flat_map(|course| course.load.iter().copied());
                let overloaded = loads().filter(|load| f64::from(*load) > self.limit).count();
                std::cmp::Reverse((overloaded, loads().max()))
            });
        } else {
            // So that `node-2` comes before `node-10`.
            rows.sort_by_key(|(name, _)| name.width());
        }
        rows.truncate(MOST_SHOWN);
        rows
    }

    pub(super) fn order(&self) -> String {
        match self.hosts.len() {
            ..=MOST_BY_NAME => String::new(),
            hosts if hosts <= MOST_SHOWN => "The most overloaded hosts come first.".to_owned(),
            hosts => format!("These are the {MOST_SHOWN} most overloaded of {hosts} hosts."),
        }
    }

    /// In pixels.
    pub(super) fn row_height(&self) -> usize {
        (640 / self.hosts.len().max(1)).clamp(14, 56)
    }

    /// The load at a chart's top edge. A higher one is cut off.
    pub(super) fn ceiling(&self) -> u16 {
        let loads = self.hosts.iter().flat_map(|(_, courses)| courses).flat_map(|course| &course.load);
        loads.copied().max().unwrap_or(0).clamp(100, 150).next_multiple_of(10)
    }

    pub(super) fn shape(&self, course: &Course) -> Shape {
        let (loads, columns) = (&course.load, course.load.len().min(COLUMNS));
        let highest = |column: usize| {
            let range = column * loads.len() / columns..(column + 1) * loads.len() / columns;
            loads[range].iter().copied().max().unwrap_or(0)
        };
        let heights: Vec<u16> = (0..columns).map(highest).collect();
        let overloads: Vec<u16> =
            heights.iter().map(|load| if f64::from(*load) > self.limit { *load } else { 0 }).collect();
        Shape { columns: columns.max(1), load: outline(&heights), overload: outline(&overloads) }
    }

    /// How far across a time is, in percent.
    pub(super) fn across(&self, time: &Timestamp) -> String {
        let span = self.to.duration_since(self.from).as_secs_f64().max(1.0);
        format!("{:.2}", 100.0 * time.duration_since(self.from).as_secs_f64() / span)
    }

    /// Round times in UTC, each with how far across it is.
    pub(super) fn ticks(&self) -> Vec<(String, String)> {
        let (from, to) = (self.from.as_second(), self.to.as_second());
        let step = tick_step(to - from);
        let tick = |index: i64| {
            let time = Timestamp::from_second(index * step).ok()?;
            let format = tick_format(index * step);
            Some((self.across(&time), time.strftime(format).to_string()))
        };
        (from.div_euclid(step) + 1..=(to - 1).div_euclid(step)).filter_map(tick).collect()
    }
}
