//! Times in the past, as people type them.

use jiff::{
    Timestamp, ToSpan, Zoned,
    civil::{Date, Time, Weekday},
};

use super::parse_words;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Reads `02:00`, `2am`, `yesterday 02:00`, `monday 14:00`, `2026-01-31 02:00`, `3h`, `3h ago` or RFC 3339.
///
/// A time of day or a weekday means the last one that has passed. All but RFC 3339 are in the zone of `now`.
pub fn parse_time(text: &str, now: &Zoned) -> Option<Timestamp> {
    if let Ok(exact) = text.trim().parse() {
        return Some(exact);
    }
    let text = text.trim().to_lowercase();
    if text == "now" {
        return Some(now.timestamp());
    }
    on_calendar(&text, now).or_else(|| {
        let length = parse_words(text.trim_end_matches("ago").trim_end()).filter(|it| it.is_positive())?;
        Some(now.timestamp().checked_sub(length).ok()?.max(Timestamp::UNIX_EPOCH))
    })
}

fn on_calendar(text: &str, now: &Zoned) -> Option<Timestamp> {
    let text = text.replace(" am", "am").replace(" pm", "pm");
    let mut words = Vec::new();
    for word in text.split([' ', ',']).filter(|word| !["", "at", "last"].contains(word)) {
        match word.split_once('t').filter(|(date, _)| date.parse::<Date>().is_ok()) {
            Some((date, time)) => words.extend([date, time]),
            None => words.push(word),
        }
    }
    let (day, time) = match words[..] {
        [only] => clock(only).map_or((only, Time::midnight()), |time| ("", time)),
        [first, second] => {
            clock(second).map(|time| (first, time)).or_else(|| Some((second, clock(first)?)))?
        }
        _ => return None,
    };
    let on = |date: Date| Some(date.to_datetime(time).to_zoned(now.time_zone().clone()).ok()?.timestamp());
    let latest = |is_meant: &dyn Fn(Weekday) -> bool| {
        let dates = now.date().series((-1).day()).take(8).filter(|date| is_meant(date.weekday()));
        dates.filter_map(on).find(|time| *time <= now.timestamp())
    };
    let weekday = WEEKDAYS.iter().position(|name| day.len() >= 3 && name.starts_with(day));
    match (day, weekday) {
        ("" | "night", _) => latest(&|_| true),
        ("today", _) => on(now.date()),
        ("yesterday", _) => on(now.date().yesterday().ok()?),
        (_, Some(offset)) => latest(&|it| it.to_monday_zero_offset() as usize == offset),
        _ => on(day.parse().ok()?),
    }
}

/// `2:00`, `02:00:30`, `2am` or `2:30pm`.
fn clock(word: &str) -> Option<Time> {
    let halves = [("am", 0), ("pm", 12)];
    let half = halves.into_iter().find_map(|(suffix, hours)| Some((word.strip_suffix(suffix)?, hours)));
    let digits = half.map_or(word, |(digits, _)| digits);
    let numbers: Vec<i8> = digits.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (hour, minute, second) = match numbers[..] {
        [hour] if half.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some((_, hours)) if (1..=12).contains(&hour) => hour % 12 + hours,
        Some(_) => return None,
        None => hour,
    };
    Time::new(hour, minute, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_the_local_zone_and_lie_in_the_past() {
        // A Monday, the day after the clocks went forward.
        let now: Zoned = "2026-03-30T09:30[Europe/Berlin]".parse().unwrap();
        for (text, expected) in [
            ("02:00", "2026-03-30T00:00:00Z"),
            ("2 AM", "2026-03-30T00:00:00Z"),
            ("last night at 11:30pm", "2026-03-29T21:30:00Z"),
            ("14:00", "2026-03-29T12:00:00Z"),
            ("Yesterday 01:00", "2026-03-29T00:00:00Z"),
            ("1:00 yesterday", "2026-03-29T00:00:00Z"),
            ("sat 12am", "2026-03-27T23:00:00Z"),
            ("monday 10:00", "2026-03-23T09:00:00Z"),
            ("2026-03-01", "2026-02-28T23:00:00Z"),
            ("2026-03-01 02:00", "2026-03-01T01:00:00Z"),
            ("2026-03-01T02:00", "2026-03-01T01:00:00Z"),
            ("2026-03-01T02:00:00-05:00", "2026-03-01T07:00:00Z"),
            ("90m", "2026-03-30T06:00:00Z"),
            ("2 days ago", "2026-03-28T07:30:00Z"),
        ] {
            assert_eq!(parse_time(text, &now), expected.parse().ok(), "{text}");
        }
        for text in ["", "2", "25:00", "13pm", "-3h", "soon", "2026-02-30", "today 2 3"] {
            assert_eq!(parse_time(text, &now), None, "{text}");
        }
    }
}
