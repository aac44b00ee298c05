//! Reads the words that several commands take.

use anyhow::Result;
use descheduler_core::{duration::parse_words, plan::Move};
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

/// Whether a word is the `[NAMESPACE/]NAME` of a move's pod or VM, or that name as our tables print it.
pub fn is_called(planned: &Move, word: &str) -> bool {
    let mut keys = planned.vm().map(|vm| ("vm", vm)).into_iter().chain([("pod", planned.pod.clone())]);
    keys.any(|(kind, key)| {
        [key.name.to_string(), key.to_string(), format!("{kind}/{key}")].contains(&word.to_owned())
    })
}
