//! What charts and timelines draw alike. Times are in seconds.

use std::fmt::Display;

const MOST_TICKS: i64 = 7;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// A round time between the ticks of an axis of this length.
pub fn tick_step(length: i64) -> i64 {
    let least = (length / MOST_TICKS).max(1);
    let rounded = [600, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR].into_iter().find(|step| *step >= least);
    rounded.unwrap_or((least + DAY - 1) / DAY * DAY)
}

/// A tick at midnight shows its date.
pub fn tick_format(local_time: i64) -> &'static str {
    if local_time % DAY == 0 { "%b %-d" } else { "%H:%M" }
}

/// An SVG path around columns of these heights.
pub fn outline(heights: &[impl Display + PartialEq]) -> String {
    let runs = heights.chunk_by(|one, next| one == next).map(|run| format!("V{}h{}", run[0], run.len()));
    format!("M0 0{}V0Z", runs.collect::<String>())
}
