//! Reads the words that several commands take.

use anyhow::Result;
use descheduler_core::duration::parse_words;
use jiff::{SignedDuration, Timestamp, TimestampRound, Unit};

pub fn length_of_time(text: &str) -> Result<SignedDuration, &'static str> {
    parse_words(text).filter(|length| length.as_secs() > 0).ok_or("write a time such as 30m, 4h or 7d")
}

/// In whole seconds, as the API keeps it.
pub fn time_after(length: SignedDuration) -> Result<Timestamp> {
    Ok(Timestamp::now().checked_add(length)?.round(TimestampRound::new().smallest(Unit::Second))?)
}

/// Takes a node's name as kubectl prints it too.
pub fn node_name(given: &str) -> &str {
    given.trim().trim_start_matches("node/")
}
