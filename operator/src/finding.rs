//! Words for conditions and events.

use std::fmt::Display;

/// An event's note holds 1 kB.
const MAX_BYTES: usize = 1000;
const MAX_NAMED: usize = 5;

/// A one-word reason, and a message that says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    pub fn new(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: line(message) }
    }
}

/// One bounded line, in which nothing from a user or the cluster can steer a terminal.
pub fn line(text: impl Display) -> String {
    let mut line = text.to_string().replace(char::is_control, " ");
    if line.len() > MAX_BYTES {
        line.truncate(line.floor_char_boundary(MAX_BYTES - "...".len()));
        line.push_str("...");
    }
    line
}

/// The first few names, and how many more there are.
pub fn listed(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(MAX_NAMED).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_one_bounded_line() {
        assert_eq!(line("a\n\u{1b}[2Jb"), "a  [2Jb");
        assert_eq!(line("é".repeat(MAX_BYTES)).len(), 999);
        assert_eq!(listed(1..=7), "1, 2, 3, 4, 5 and 2 more");
    }
}
