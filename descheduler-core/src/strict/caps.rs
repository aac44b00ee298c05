//! Finds a cap on moves where nothing reads it. Ignoring one would mean no cap at all.

use serde_json::Value;

use super::{Path, Problem};

/// In lower case, the keys that cap moves in a policy and in the resource.
const CAPS: [&str; 5] = [
    "maxnoofpodstoevicttotal",
    "maxnoofpodstoevictpernode",
    "maxnoofpodstoevictpernamespace",
    "maxnoofpodstoevictperowner",
    "evictionlimits",
];
/// Words of which a cap has one, however it was misremembered.
const WORDS: [&str; 6] = ["limit", "toevict", "pernode", "pernamespace", "perowner", "total"];
/// The parts of `metadata` whose keys are anyone's to choose.
const FREE_KEYS: [&str; 3] = ["labels", "annotations", "managedFields"];

/// Whether the author of a key that nothing reads may have meant it as a cap.
pub(crate) fn is_like_a_cap(key: &str) -> bool {
    let letters: String = key.chars().filter(char::is_ascii_alphabetic).take(64).collect();
    let letters = letters.to_lowercase();
    letters.starts_with("max")
        || WORDS.iter().any(|word| letters.contains(word))
        || CAPS.iter().any(|cap| strsim::osa_distance(&letters, cap) <= cap.len() / 4)
}

/// Refuses a cap inside the value at `keys`, which is otherwise ignored.
pub(crate) fn refuse_caps(ignored: &Value, keys: &str) -> Result<(), Problem> {
    match find(ignored, &Path::default().keys(keys)) {
        Some(path) => {
            Err(Problem::at(path, "a cap has no effect here, so more would be evicted than it says"))
        }
        None => Ok(()),
    }
}

fn find(value: &Value, path: &Path) -> Option<Path> {
    let mut entries = value.as_object()?.iter().filter(|(key, _)| !FREE_KEYS.contains(&key.as_str()));
    entries.find_map(|(key, inner)| match is_like_a_cap(key) {
        true => Some(path.key(key)),
        false => find(inner, &path.key(key)),
    })
}
