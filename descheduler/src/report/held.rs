//! The moves that wait for an approval, a window or the end of a pause.

use descheduler_core::plan::{HeldBy, Recommendation};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    page::{Block, Cell, Page, Span, Table, Tone},
    plain,
    text::count,
    time, toned, workloads,
};

#[derive(Serialize)]
pub struct Waiting {
    /// When the descheduler made these recommendations.
    pub time: Timestamp,
    pub recommendations: Vec<WaitingMove>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingMove {
    #[serde(flatten)]
    pub recommended: Recommendation,
    /// When its approval expires, if it has one.
    pub approved_until: Option<Timestamp>,
}

pub fn waiting(cluster: &str, waiting: &Waiting) -> Page {
    let entries = &waiting.recommendations;
    let unapproved = |it: &&WaitingMove| it.recommended.needs_approval && it.approved_until.is_none();
    let approved = entries.iter().filter(|it| it.approved_until.is_some()).count();
    let verdict = match (entries.iter().filter(unapproved).count(), approved) {
        (0, 0) => Span::new(Tone::Good, "No move waits for approval."),
        (0, approved) => Span::new(Tone::Good, format_args!("Approved: {}.", count(approved, "move"))),
        (open, _) => Span::new(Tone::Strong, format_args!("Waiting for approval: {}.", count(open, "move"))),
    };
    let mut page = Page::new("Descheduler recommendations", verdict, cluster);
    page.facts.push(("Recommended", time(waiting.time).into()));
    page.section("Moves", [table(entries.iter().map(|it| (&it.recommended, it.approved_until)))]);
    page
}

pub(super) fn recommendations<'r>(recommendations: impl IntoIterator<Item = &'r Recommendation>) -> Block {
    table(recommendations.into_iter().map(|recommended| (recommended, None)))
}

/// Each comes with the end of its approval, if it has one.
fn table<'r>(rows: impl Iterator<Item = (&'r Recommendation, Option<Timestamp>)>) -> Block {
    let row = |(it, approved_until): (&Recommendation, _)| {
        vec![
            toned(Tone::Muted, &it.planned.id),
            toned(Tone::Strong, workloads::name_of(&it.planned)),
            it.size
                .filter(|_| it.planned.method.migrates())
                .map_or_else(|| workloads::action_cell(&it.planned), plain),
            plain(&it.planned.node),
            workloads::target(&it.planned),
            waits_for(it, approved_until),
            plain(&it.planned.reason),
        ]
    };
    let headers = ["Id", "Workload", "Size", "From", "To", "Waits", "Why"];
    Block::Table(Table::new(&headers, rows.map(row)).compact())
}

fn waits_for(it: &Recommendation, approved_until: Option<Timestamp>) -> Cell {
    let approval = match approved_until {
        Some(until) => Some(format!("approved until {}", time(until))),
        None => it.needs_approval.then(|| "for approval".to_owned()),
    };
    let hold = (it.hold.held_by != HeldBy::Level).then(|| it.hold.to_string());
    let tone = if approved_until.is_some() && hold.is_none() { Tone::Good } else { Tone::Warn };
    toned(tone, approval.into_iter().chain(hold).collect::<Vec<_>>().join("; "))
}
