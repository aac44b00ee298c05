//! When one window is open.

use croner::Cron;
use jiff::{
    SignedDuration, Timestamp,
    civil::{DateTime, date},
    tz::{TimeZone, TimeZoneDatabase},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Window, cron};
use crate::{duration, strict::Problem};

/// More than any zone's clocks change by for daylight saving.
const CLOCK_CHANGE: SignedDuration = SignedDuration::from_hours(3);

#[derive(Clone)]
pub(super) enum Hours {
    Once { from: Timestamp, until: Timestamp },
    Recurring { schedule: Box<Cron>, zone: TimeZone, length: SignedDuration },
}

/// A window at one moment. [`Timestamp::MAX`] stands for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open { until: Timestamp },
    Shut { opens: Timestamp, closes: Timestamp },
}

impl Hours {
    pub fn of(window: &Window) -> Result<Self, Problem> {
        let [from, until] = [&window.from, &window.until].map(|time| time.as_ref().map(|Time(time)| *time));
        match (&window.schedule, from.or(until)) {
            (Some(schedule), None) => Self::recurring(schedule, window),
            (Some(_), Some(_)) => Err(Problem::new("schedule", "set it or from and until, not both")),
            (None, None) => Err(Problem::new("", "set schedule and duration, or from and until")),
            (None, Some(_)) if window.duration.is_some() => {
                Err(Problem::new("duration", "goes with a schedule; set until instead"))
            }
            // Its author would take the times for local ones.
            (None, Some(_)) if window.time_zone.is_some() => {
                Err(Problem::new("timeZone", "goes with a schedule; from and until have their own offset"))
            }
            (None, Some(_)) => match (from.unwrap_or(Timestamp::MIN), until.unwrap_or(Timestamp::MAX)) {
                (from, until) if from < until => Ok(Self::Once { from, until }),
                _ => Err(Problem::new("until", "must be later than from")),
            },
        }
    }

    fn recurring(text: &str, window: &Window) -> Result<Self, Problem> {
        let schedule = cron::parse(text).map_err(|error| {
            Problem::new("schedule", format!("write five fields of cron, such as \"0 22 * * 1-5\" ({error})"))
        })?;
        if schedule.find_next_occurrence(&DateTime::from(date(2000, 1, 1)), true).is_err() {
            return Err(Problem::new("schedule", "there is no such day, so it would never open"));
        }
        let length = window.duration.as_deref().and_then(duration::parse_words);
        let length = length.filter(SignedDuration::is_positive);
        let length = length
            .ok_or_else(|| Problem::new("duration", "write how long it is open, such as 90m, 4h or 30d"))?;
        let name = window.time_zone.as_deref().unwrap_or("UTC");
        let zone = TimeZoneDatabase::bundled().get(name.trim()).ok().filter(|zone| !zone.is_unknown());
        let zone = zone.ok_or_else(|| {
            Problem::new("timeZone", format!("{name:?} is no time zone; write one such as Europe/Berlin"))
        })?;
        Ok(Self::Recurring { schedule: Box::new(schedule), zone, length })
    }

    pub fn at(&self, now: Timestamp) -> State {
        match *self {
            Self::Once { from, until } if now < from => State::Shut { opens: from, closes: until },
            Self::Once { until, .. } if now < until => State::Open { until },
            Self::Once { .. } => State::Shut { opens: Timestamp::MAX, closes: Timestamp::MAX },
            Self::Recurring { ref schedule, ref zone, length } => {
                let end = |start: Timestamp| duration::after(start, length);
                let (past, coming): (Vec<_>, _) = openings(schedule, zone, now).partition(|it| *it <= now);
                let opens = coming.into_iter().min().unwrap_or(Timestamp::MAX);
                match past.into_iter().max().map(end).filter(|until| now < *until) {
                    Some(until) => State::Open { until },
                    None => State::Shut { opens, closes: end(opens) },
                }
            }
        }
    }
}

/// The openings around `now`, with the last before it and the first after it.
///
/// A window opens whenever the clock shows its time, so twice if the clock is put back over it. If the clock
/// skips it, it opens as much later as the clock jumped. Either way no `Deny` window is ever missed.
fn openings(schedule: &Cron, zone: &TimeZone, now: Timestamp) -> impl Iterator<Item = Timestamp> {
    let clock = zone.to_datetime(now);
    let (first, last) = (clock.saturating_sub(CLOCK_CHANGE), clock.saturating_add(CLOCK_CHANGE));
    // The schedule has no fractions of a second, and croner would carry them along.
    let first = first.with().subsec_nanosecond(0).build().unwrap_or(first);
    let earliest = schedule.find_previous_occurrence(&first, true).ok();
    let later = |time: &DateTime| schedule.find_next_occurrence(time, false).ok();
    let times = std::iter::successors(earliest.or_else(|| later(&first)), move |time| {
        (*time <= last).then(|| later(time)).flatten()
    });
    times.flat_map(|time| {
        let instants = zone.to_ambiguous_timestamp(time);
        instants.compatible().into_iter().chain(instants.later())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn any_schedule_is_refused_or_opens_when_it_says(
            fields in prop::collection::vec("\\*|\\*|\\*|[1-6]|(\\*|[0-9]{1,2}|[-,/#?L+W@é]|mon|FEB){1,3}", 5),
            second in prop_oneof![0..4_000_000_000_i64, Just(Timestamp::MAX.as_second())],
        ) {
            let window = json!({
                "name": "w", "effect": "Deny", "schedule": fields.join(" "), "duration": "1m",
                "timeZone": "Australia/Lord_Howe",
            });
            let now = Timestamp::from_second(second).unwrap();
            if let Ok(hours) = Hours::of(&serde_json::from_value(window).unwrap()) {
                match hours.at(now) {
                    State::Open { until } => prop_assert!(now < until),
                    State::Shut { opens, closes } => {
                        let is_open = hours.at(opens) == State::Open { until: closes };
                        prop_assert!(now < opens && (is_open || closes == Timestamp::MAX));
                    }
                }
            }
        }
    }
}
