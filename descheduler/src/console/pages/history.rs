//! Past moves, and what came of them.

use askama::Template;
use descheduler_core::duration::parse_words;
use descheduler_core::record::{Entry, Outcome};
use jiff::Timestamp;

use super::Shown;
use crate::console::frame::Screen;
use crate::console::visit::Visit;
use crate::console::widgets::{Choice, Remark};
use crate::report::history::{Answer, PastMove};
use crate::report::page::{Block, Page, Span, Tone};
use crate::report::{self, name_of};

const MOST_ROWS: usize = 200;

#[derive(Template)]
#[template(path = "console/history.html")]
struct HistoryPage<'a> {
    query: &'a str,
    since: Choice,
    verdict: Remark,
    body: String,
}

pub fn show(visit: &Visit) -> Shown {
    let (query, period) = (visit.fields.get("q"), visit.fields.get("since"));
    let since = parse_words(period).and_then(|period| visit.scene.situation.now.checked_sub(period).ok());
    let wanted = query.to_lowercase();
    let is_wanted = |entry: &Entry| {
        name_of(&entry.record.made).contains(&wanted) || entry.hosts().any(|host| **host == *wanted)
    };
    let page = page(visit, since, is_wanted);
    let options =
        &[("", "All that is kept"), ("1h", "Hour"), ("12h", "12 hours"), ("1d", "Day"), ("7d", "Week")];
    let since = Choice { label: "Last", name: "since", options, chosen: period.to_owned() };
    let body = visit.draw(&page)?;
    Screen::new("History", &HistoryPage { query, since, verdict: Remark { span: page.verdict }, body })
}

/// Only the table of moves, for the page of a host or a VM.
pub fn excerpt(visit: &Visit, is_wanted: impl Fn(&Entry) -> bool) -> Page {
    let mut sections = page(visit, None, is_wanted).sections;
    sections.truncate(1);
    Page { sections, ..Page::default() }
}

fn page(visit: &Visit, since: Option<Timestamp>, is_wanted: impl Fn(&Entry) -> bool) -> Page {
    let now = visit.scene.situation.now;
    let logbook = visit.scene.logbook();
    let mut entries = Vec::new();
    for entry in logbook.entries().iter().rev() {
        let record = &entry.record;
        let is_recent = since.is_none_or(|since| record.ended.unwrap_or(record.started) >= since);
        if is_recent && visit.visibility.moves_of(&record.made) && is_wanted(entry) {
            entries.push(as_seen(visit, entry));
        }
    }
    let answer = Answer {
        since: since.map(|since| since.max(logbook.since())),
        reaches_back_to: logbook.since(),
        is_full: logbook.is_full(),
        only_namespace: None,
        moves: entries.iter().map(|entry| PastMove::of(entry, now)).collect(),
    };
    let mut page = report::history("", "", &answer);
    if entries.len() > MOST_ROWS {
        for block in page.sections.iter_mut().flat_map(|section| &mut section.blocks) {
            if let Block::Table(table) = block {
                table.rows.truncate(MOST_ROWS);
            }
        }
        let notice = format!("Only the newest {MOST_ROWS} are listed; name a VM or a host to see older ones");
        page.notices.push(Span::new(Tone::Muted, notice));
    }
    page
}

/// A tenant is told neither of other namespaces nor of the hosts' load.
fn as_seen(visit: &Visit, entry: &Entry) -> Entry {
    let mut seen = entry.clone();
    if !visit.visibility.every_name() {
        let namespace = &entry.record.made.pod.namespace;
        seen.record.made.reason = visit.visibility.reason(&entry.record.made.reason, namespace);
        if let Outcome::Failed { why } = &mut seen.record.outcome {
            *why = visit.visibility.reason(why, namespace);
        }
        seen.approver = None;
        seen.predicted.clear();
        (seen.before, seen.after) = (None, None);
    }
    seen
}
