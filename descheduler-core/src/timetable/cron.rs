//! Reads a schedule, with the forms that other schedulers have taught people.

use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, Seconds, Year},
};

/// One of cron's five fields.
struct CronField {
    first: u8,
    last: u8,
    /// Of its values in order, if they have names.
    names: &'static [&'static str],
}

const MONTHS: [&str; 12] =
    ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const FIELDS: [CronField; 5] = [
    CronField { first: 0, last: 59, names: &[] },
    CronField { first: 0, last: 23, names: &[] },
    CronField { first: 1, last: 31, names: &[] },
    CronField { first: 1, last: 12, names: &MONTHS },
    CronField { first: 0, last: 6, names: &WEEKDAYS },
];

pub fn parse(text: &str) -> Result<Cron, CronError> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    parser.parse(&standard(text))
}

/// The same schedule in the forms that croner knows.
fn standard(text: &str) -> String {
    let text = text.trim().to_uppercase();
    if text == "@MIDNIGHT" {
        return "@DAILY".to_owned();
    }
    let words: Vec<&str> = text.split_whitespace().collect();
    if words.len() != FIELDS.len() {
        return text;
    }
    let mut fields = Vec::new();
    for (field, word) in FIELDS.iter().zip(words) {
        let terms = word.split(',').map(|term| field.rewrite(term).unwrap_or_else(|| term.to_owned()));
        fields.push(terms.collect::<Vec<_>>().join(","));
    }
    fields.join(" ")
}

impl CronField {
    /// `None` if the term needs no change, or cannot be understood.
    fn rewrite(&self, term: &str) -> Option<String> {
        let Self { first, last, names } = self;
        if let Some((start, step)) = term.split_once('/') {
            return Some(format!("{}-{last}/{step}", self.value(start)?));
        }
        let (start, end) = term.split_once('-')?;
        let (start, end) = (self.value(start)?, self.value(end)?);
        // Hours do not wrap, as `22-2` on a Friday could end on Friday or on Saturday.
        (start > end && !names.is_empty()).then(|| format!("{start}-{last},{first}-{end}"))
    }

    fn value(&self, word: &str) -> Option<u8> {
        let named = (self.first..).zip(self.names).find(|(_, name)| **name == word);
        named.map(|(value, _)| value).or_else(|| word.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{DateTime, date};

    use super::*;

    fn openings(text: &str) -> Vec<DateTime> {
        let schedule = parse(text).unwrap();
        let next = |time: &DateTime| schedule.find_next_occurrence(time, false).ok();
        std::iter::successors(Some(date(2026, 1, 1).into()), next).take(30).collect()
    }

    #[test]
    fn common_forms_mean_what_they_do_elsewhere() {
        for (typed, meant) in [
            (" @Midnight", "0 0 * * *"),
            ("0/30 * * * *", "0,30 * * * *"),
            ("0 2/8 * * *", "0 2,10,18 * * *"),
            ("0 0 * * 1/2", "0 0 * * 1,3,5"),
            ("0 22 * * FRI-MON", "0 22 * * 0,1,5,6"),
            ("0 22 * * wed,sat-sun", "0 22 * * 0,3,6"),
            ("0 22 * * 6-1", "0 22 * * 0,1,6"),
            ("0 0 1 NOV-FEB *", "0 0 1 1,2,11,12 *"),
            ("*/20 1-5/2 * * MON-FRI", "0,20,40 1,3,5 * * 1,2,3,4,5"),
        ] {
            assert_eq!(openings(typed), openings(meant), "{typed}");
        }
    }

    #[test]
    fn what_would_be_a_guess_is_refused() {
        for text in ["0 22-2 * * FRI", "0 0 * * FRI-MON/2", "60/5 * * * *", "0 0 * 13-2 *", "@reboot"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
