//! Durations as a schema's `format: duration` admits them: Go's, and also `1d` or `2 weeks`.

use jiff::SignedDuration;

use super::nanoseconds;

/// Short names; the stem of the long name; and so many of a unit that Go knows.
const UNITS: [(&[&str], &str, i32, &str); 8] = [
    (&["ns"], "nano", 1, "ns"),
    (&["us", "µs"], "micro", 1, "us"),
    (&["ms"], "milli", 1, "ms"),
    (&["s"], "sec", 1, "s"),
    (&["m"], "min", 1, "m"),
    (&["h", "hr", "hrs"], "hour", 1, "h"),
    (&["d"], "day", 24, "h"),
    (&["w", "wk", "wks"], "week", 7 * 24, "h"),
];

pub fn parse_words(text: &str) -> Option<SignedDuration> {
    nanoseconds(text).map(SignedDuration::from_nanos).or_else(|| spelt_out(text))
}

fn spelt_out(text: &str) -> Option<SignedDuration> {
    let mut total = SignedDuration::ZERO;
    let mut rest = text.trim();
    loop {
        let (number, tail) = split_after(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, tail) = split_after(tail.trim_start(), char::is_alphabetic);
        // A capital M is a month to many, unless it follows a longer unit.
        if unit == "M" && total.is_zero() {
            return None;
        }
        let unit = &*unit.to_lowercase();
        let (_, _, factor, go_unit) =
            UNITS.iter().find(|(short, stem, ..)| short.contains(&unit) || unit.starts_with(stem))?;
        let term = SignedDuration::from_nanos(nanoseconds(&format!("{number}{go_unit}"))?);
        total = total.checked_add(term.checked_mul(*factor)?)?;
        rest = tail.trim_start_matches([' ', ',']).trim_start_matches("and ").trim_start_matches("AND ");
        if rest.is_empty() {
            // The policy holds Go durations, which end at 292 years.
            return i64::try_from(total.as_nanos()).is_ok().then_some(total);
        }
    }
}

fn split_after(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_days_weeks_and_words() {
        for (text, seconds) in [
            ("1h30m", 5400),
            ("1H30M", 5400),
            ("5 Min", 300),
            ("1d", 86_400),
            ("1.5d", 129_600),
            ("1d12h", 129_600),
            ("2 Weeks", 1_209_600),
            ("1 hr, 2 minutes and 3 secs", 3723),
        ] {
            assert_eq!(parse_words(text), Some(SignedDuration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for text in ["", "d", "5", "-1d", "1 month 2d", "about 1d", "99999w", "1M", "3 M", "1M2d", "1mo"] {
            assert_eq!(parse_words(text), None, "{text}");
        }
    }
}
