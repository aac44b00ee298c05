//! Reads the words that several commands take.

use anyhow::Result;
use descheduler_core::{
    duration::{parse_time, parse_words},
    plan::Move,
};
use jiff::{SignedDuration, Timestamp, TimestampRound, Unit, civil::DateTime, tz::TimeZone};

pub fn length_of_time(text: &str) -> Result<SignedDuration, &'static str> {
    parse_words(text).filter(|length| length.as_secs() > 0).ok_or("write a time such as 30m, 4h or 7d")
}

/// A time as people type it, counted back from `now`.
pub fn past_time(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    parse_time(text, &now.to_zoned(TimeZone::system())).ok_or(
        "write a time such as 02:00, 'yesterday 02:00', '2026-01-31 02:00', 12h or 2026-01-31T12:00:00Z",
    )
}

/// A date means its start. Without an offset, it is in the local zone.
pub fn date_and_time(text: &str) -> Result<Timestamp, &'static str> {
    let local =
        |_| text.trim().parse::<DateTime>()?.to_zoned(TimeZone::system()).map(|time| time.timestamp());
    let time = text.trim().parse().or_else(local);
    time.map_err(|_| "write a time such as 2027-01-04, '2027-01-04 08:00' or 2027-01-04T08:00:00Z")
}

/// In whole seconds, as the API keeps it.
pub fn time_after(length: SignedDuration) -> Result<Timestamp> {
    Ok(Timestamp::now().checked_add(length)?.round(TimestampRound::new().smallest(Unit::Second))?)
}

/// Takes a node's name as kubectl prints it too.
pub fn node_name(given: &str) -> &str {
    given.trim().trim_start_matches("node/")
}

/// Whether a word is the `[NAMESPACE/]NAME` of a move's pod or VM, or that name as our tables print it.
pub fn is_called(planned: &Move, word: &str) -> bool {
    let mut keys = planned.vm().map(|vm| ("vm", vm)).into_iter().chain([("pod", planned.pod.clone())]);
    keys.any(|(kind, key)| {
        [key.name.to_string(), key.to_string(), format!("{kind}/{key}")].contains(&word.to_owned())
    })
}
