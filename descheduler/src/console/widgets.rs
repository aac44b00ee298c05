//! The small parts that pages share.

use std::fmt::Display;

use askama::Template;
use jiff::Timestamp;

use super::frame::Refusal;
use super::questions::Reply;
use super::visit::Visit;
use crate::report::page::{Span, Tone};
use crate::report::text::inert;

const PAGE_ROWS: usize = 100;
/// From this percentage on, a meter is marked as high.
const HIGH: f64 = 85.0;

/// A few words with a sign of how good they are, which is a shape as well as a colour.
#[derive(Template)]
#[template(ext = "html", source = r#"<span class="remark {{ span.class() }}">{{ span }}</span>"#)]
pub struct Remark {
    pub span: Span,
}

impl Remark {
    pub fn new(tone: Tone, text: impl Display) -> Self {
        Self { span: Span::new(tone, text) }
    }
}

/// Plain text for somebody who may not follow it.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if let Some(url) = url %}<a href="{{ url }}">{{ text }}</a>{% else %}{{ text }}{% endif %}"#
)]
pub struct Link {
    pub text: String,
    pub url: Option<String>,
}

impl Link {
    pub fn new(text: impl Display, url: impl Into<Option<String>>) -> Self {
        Self { text: inert(text), url: url.into() }
    }
}

/// A share of a host, in percent.
#[derive(Clone, Copy, Template)]
#[template(path = "console/meter.html")]
pub struct Meter {
    pub now: f64,
    pub after: Option<f64>,
    pub peak: Option<f64>,
}

impl Meter {
    pub fn new(amount: f64, whole: f64) -> Self {
        Self { now: percent(amount, whole), after: None, peak: None }
    }

    fn is_high(&self) -> bool {
        self.after.unwrap_or(self.now) >= HIGH
    }

    /// The width of what stays.
    fn base(&self) -> f64 {
        width(self.now.min(self.after.unwrap_or(self.now)))
    }

    /// The width of what comes or goes.
    fn change(&self) -> f64 {
        width(self.now.max(self.after.unwrap_or(self.now))) - self.base()
    }

    fn is_rising(&self) -> bool {
        self.after.is_some_and(|after| after > self.now)
    }

    fn peak_place(&self) -> Option<f64> {
        self.peak.map(|peak| width(peak).min(99.0))
    }
}

fn width(percent: f64) -> f64 {
    percent.clamp(0.0, 100.0).round()
}

pub fn percent(amount: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * amount / whole } else { 0.0 }
}

/// A form with one button, or the reason for which that is off.
#[derive(Template)]
#[template(path = "console/button.html")]
pub struct Button {
    label: &'static str,
    action: String,
    /// A link leads to a page that asks first.
    is_link: bool,
    is_primary: bool,
    hidden: Vec<(&'static str, String)>,
    choice: Option<Choice>,
    off: Option<String>,
}

/// A `select` in a form.
#[derive(Template)]
#[template(path = "console/choice.html")]
pub struct Choice {
    pub label: &'static str,
    pub name: &'static str,
    /// Each value with its words.
    pub options: &'static [(&'static str, &'static str)],
    pub chosen: String,
}

impl Choice {
    fn is_chosen(&self, value: &str) -> bool {
        self.chosen == value
    }
}

impl Button {
    /// It comes back to this page.
    pub fn post(visit: &Visit, label: &'static str, action: impl ToString, off: Option<String>) -> Self {
        let hidden = vec![("secret", visit.viewer.form_secret.clone()), ("back", visit.url())];
        Self {
            label,
            action: action.to_string(),
            is_link: false,
            is_primary: false,
            hidden,
            choice: None,
            off,
        }
    }

    pub fn link(label: &'static str, action: String, off: Option<String>) -> Self {
        Self { label, action, is_link: true, is_primary: false, hidden: Vec::new(), choice: None, off }
    }

    pub fn primary(self) -> Self {
        Self { is_primary: true, ..self }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.hidden.retain(|(other, _)| *other != name);
        self.hidden.push((name, value.to_string()));
        self
    }

    pub fn choosing(self, choice: Choice) -> Self {
        Self { choice: Some(choice), ..self }
    }
}

/// A headline number.
#[derive(Template)]
#[template(path = "console/tile.html")]
pub struct Tile {
    pub label: &'static str,
    pub value: Remark,
    pub detail: String,
    pub meter: Option<Meter>,
    pub url: Option<String>,
}

impl Tile {
    pub fn new(label: &'static str, tone: Tone, value: impl Display, detail: impl Display) -> Self {
        Self { label, value: Remark::new(tone, value), detail: inert(detail), meter: None, url: None }
    }

    pub fn metered(label: &'static str, meter: Meter, detail: String) -> Self {
        Self {
            meter: Some(meter),
            ..Self::new(label, Tone::Plain, format_args!("{:.0}%", meter.now), detail)
        }
    }

    pub fn leading_to(self, url: &str) -> Self {
        Self { url: Some(url.to_owned()), ..self }
    }
}

#[derive(Template)]
#[template(path = "console/pager.html")]
pub struct Pager {
    first: usize,
    last: usize,
    total: usize,
    previous: Option<String>,
    next: Option<String>,
}

impl Pager {
    /// Also returns the items of the page that is asked for.
    pub fn of<'i, T>(visit: &Visit, items: &'i [T]) -> (Self, &'i [T]) {
        let pages = items.len().div_ceil(PAGE_ROWS).max(1);
        let page = visit.fields.get("page").parse().unwrap_or(1).clamp(1, pages);
        let rows = (page - 1) * PAGE_ROWS..items.len().min(page * PAGE_ROWS);
        let pager = Self {
            first: rows.start + 1,
            last: rows.end,
            total: items.len(),
            previous: (page > 1).then(|| visit.url_with("page", page - 1)),
            next: (page < pages).then(|| visit.url_with("page", page + 1)),
        };
        (pager, &items[rows])
    }
}

/// A column's head, which sorts by it.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<th scope="col"{% if is_sorted %} aria-sort="other"{% endif %}>{{ link|safe }}</th>"#
)]
pub struct Column {
    link: Link,
    is_sorted: bool,
}

impl Column {
    /// Each is a label and the value of `sort`, or `None` if it does not sort.
    pub fn all(visit: &Visit, columns: &[(&str, Option<&str>)]) -> Vec<Self> {
        let column = |&(label, sort): &(&str, Option<&str>)| Self {
            link: Link::new(label, sort.map(|sort| visit.url_with("sort", sort))),
            is_sorted: sort == Some(visit.fields.get("sort")),
        };
        columns.iter().map(column).collect()
    }
}

/// The answer to a question, or word that it is coming.
#[derive(Template)]
#[template(path = "console/answer.html")]
pub struct Answered {
    verdict: Option<Remark>,
    body: String,
    time: String,
    done: usize,
    of: usize,
}

impl Answered {
    pub fn new(visit: &Visit, reply: &Reply) -> Result<Self, Refusal> {
        let (done, of) = (reply.step.done, reply.step.of);
        let mut shown = Self { verdict: None, body: String::new(), time: String::new(), done, of };
        let Some(outcome) = &reply.outcome else { return Ok(shown) };
        shown.time = clock(outcome.time);
        match &outcome.result {
            Ok(answer) => {
                shown.verdict = Some(Remark { span: answer.page.verdict.clone() });
                shown.body = visit.draw(&answer.page)?;
            }
            Err(why) => shown.verdict = Some(Remark::new(Tone::Warn, sentence(why))),
        }
        Ok(shown)
    }
}

/// With a capital letter, unless it begins with a name.
pub fn sentence(text: &str) -> String {
    let is_name = text.split(' ').next().is_some_and(|word| word.contains(|it: char| !it.is_alphabetic()));
    if is_name { text.to_owned() } else { crate::report::sentence(text) }
}

pub fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S UTC").to_string()
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// `40 s`, `12 min`, `3 h`, `2 days`.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn gib(bytes: f64) -> String {
    match bytes / f64::from(1 << 30) {
        gib if gib < 10.0 => format!("{} GiB", (gib * 10.0).round() / 10.0),
        gib if gib < 1024.0 => format!("{gib:.0} GiB"),
        gib => format!("{:.1} TiB", gib / 1024.0),
    }
}
