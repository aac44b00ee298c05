//! Keeps text from a cluster or a file from being anything but text.

use std::fmt::Display;

use indicatif::HumanCount;

/// Whether a character could steer a terminal, start a line, or reorder what is around it.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaping(text: String, applies: impl Fn(char) -> bool, escape: impl Fn(char) -> String) -> String {
    if !text.contains(&applies) {
        return text;
    }
    text.chars().map(|c| if applies(c) { escape(c) } else { c.to_string() }).collect()
}

pub fn is_inert(text: &str) -> bool {
    !text.contains(is_active)
}

/// One line, with each active character spelt out.
pub fn inert(text: impl Display) -> String {
    escaping(text.to_string(), is_active, |c| c.escape_default().to_string())
}

/// The same JSON value, with an escape for the active characters that JSON lets stand.
pub fn inert_json(json: String) -> String {
    escaping(json, |c| c > '~' && is_active(c), |c| format!("\\u{:04x}", u32::from(c)))
}

/// One word of a command that the user may paste into a shell.
pub fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// ` to worker-3`, or nothing if the target is not known.
pub fn to_target(target: Option<&str>) -> String {
    target.map(|target| format!(" to {target}")).unwrap_or_default()
}

/// `1 move`, `1,200 moves`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn active_characters_are_spelt_out() {
        assert_eq!(inert("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(inert_json("{\n\"é\u{9b}\"}".to_owned()), "{\n\"é\\u009b\"}");
    }

    #[test]
    fn a_word_stays_one_word() {
        assert_eq!(shell_word("db-1.a"), "db-1.a");
        assert_eq!(shell_word("a'; b $(c)"), r"'a'\''; b $(c)'");
    }
}
