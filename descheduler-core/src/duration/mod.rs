//! Durations as Go writes them, such as `1h30m`.

pub(crate) mod stamp;
mod typed_time;
pub(crate) mod words;

use std::{fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::{typed_time::parse_time, words::parse_words};
use crate::quantity::split_decimal;

const SECOND: i128 = 1_000_000_000;
const UNITS: [(&str, i128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];

/// A duration that prints like Go's `time.Duration`. It reads all that Go does, and days and weeks too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration(pub SignedDuration);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write one like 90s, 1h30m or 7d")]
pub struct InvalidDuration(String);

impl FromStr for GoDuration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_words(text).map(Self).ok_or_else(|| InvalidDuration(text.to_owned()))
    }
}

fn nanoseconds(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total: i128 = 0;
    loop {
        let (whole, fraction, tail) = split_decimal(rest)?;
        let unit_end = tail.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(tail.len());
        let (unit, tail) = tail.split_at(unit_end);
        let &(_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let fraction = &fraction[..fraction.len().min(18)];
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        total = total.checked_add(digits.checked_mul(scale)? / 10_i128.pow(fraction.len() as u32))?;
        if tail.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
        rest = tail;
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_negative() {
            f.write_str("-")?;
        }
        let nanos = self.0.as_nanos().abs();
        let (unit, scale) = match nanos {
            1..1_000 => ("ns", 1),
            1_000..1_000_000 => ("µs", 1_000),
            1_000_000..SECOND => ("ms", 1_000_000),
            _ => ("s", SECOND),
        };
        match nanos / (60 * SECOND) {
            0 => {}
            minutes @ 1..60 => write!(f, "{minutes}m")?,
            minutes => write!(f, "{}h{}m", minutes / 60, minutes % 60)?,
        }
        let rest = nanos % (60 * SECOND);
        let decimal = format!("{}.{:0width$}", rest / scale, rest % scale, width = scale.ilog10() as usize);
        write!(f, "{}{unit}", decimal.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl TryFrom<String> for GoDuration {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> Self {
        duration.to_string()
    }
}

/// `time + wait`, or the end of time.
pub(crate) fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// An age as an admin would say it, such as `3d` or `5h`.
pub(crate) fn roughly(age: SignedDuration) -> String {
    let seconds = age.as_secs();
    let (unit, length) = [("d", 86_400), ("h", 3600), ("m", 60)]
        .into_iter()
        .find(|(_, length)| seconds >= 2 * length)
        .unwrap_or(("s", 1));
    format!("{}{unit}", seconds / length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_and_prints_as_go_does() {
        let table = [
            ("1h", "1h0m0s"),
            ("3600s", "1h0m0s"),
            ("1.5h", "1h30m0s"),
            ("1d", "24h0m0s"),
            ("0", "0s"),
            ("10s", "10s"),
            ("-90s", "-1m30s"),
            (".5s", "500ms"),
            ("1m0.25s", "1m0.25s"),
            ("1500ns", "1.5µs"),
        ];
        for (text, printed) in table {
            assert_eq!(text.parse::<GoDuration>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "5", "1M", "h", ".s", "--1s", "9999999999h"] {
            assert!(text.parse::<GoDuration>().is_err(), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn survives_printing(nanos: i64) {
            let duration = GoDuration(SignedDuration::from_nanos(nanos));
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }

        #[test]
        fn any_text_is_refused_or_printable(text in "[-+]?([0-9.]{0,45}(h|m|s|ms|µs|é)?){0,3}") {
            if let Ok(duration) = text.parse::<GoDuration>() {
                prop_assert_eq!(duration.to_string().parse(), Ok(duration));
            }
        }
    }
}
