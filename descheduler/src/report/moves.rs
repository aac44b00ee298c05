//! A command's moves, before and after they are made.

use descheduler_core::{executor::Answer, plan::Move, record::Outcome};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    listed,
    page::{Block, Page, Span, Table, Tone},
    plain,
    text::count,
    time, toned, workloads,
};

/// A move of the plan, and how far it got.
#[derive(Debug, Serialize)]
pub struct TrackedMove {
    /// Its place in the plan, from 1.
    pub number: usize,
    #[serde(rename = "move")]
    pub planned: Move,
    #[serde(flatten)]
    pub state: MoveState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "result", content = "detail", rename_all = "camelCase")]
pub enum MoveState {
    /// It passes every check, and has not been sent.
    Holds,
    Skipped(String),
    /// The API server or KubeVirt said no.
    Refused(String),
    /// It was sent, and has not been seen to end.
    Begun,
    /// It now runs on this node.
    Landed(String),
    /// The pod is gone, and nothing takes its place.
    Removed,
    Failed(String),
}

impl MoveState {
    pub fn after(planned: &Move, answer: &Answer) -> Self {
        match answer {
            Answer::Refused(why) => Self::Refused(why.clone()),
            Answer::AlreadyMoving => Self::Skipped("it is already moving".to_owned()),
            Answer::Evicted if !planned.is_replaced() => Self::Removed,
            Answer::Evicted | Answer::Migrating | Answer::Unknown(_) => Self::Begun,
        }
    }
}

impl From<&Outcome> for MoveState {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Landed { node } => Self::Landed(node.to_string()),
            Outcome::Gone => Self::Removed,
            other => other.failure().map_or(Self::Begun, |why| Self::Failed(why.to_owned())),
        }
    }
}

pub fn entries(cluster: &str, planned: Timestamp, entries: &[TrackedMove]) -> Page {
    let words = ["still good", "landed", "removed", "under way", "skipped", "refused", "failed"];
    let counts =
        words.map(|word| (entries.iter().filter(|entry| outcome(&entry.state).1 == word).count(), word));
    let counts = listed(
        counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}")),
    );
    let tone = if entries.iter().any(|entry| result(entry).is_alarming()) { Tone::Warn } else { Tone::Good };
    let verdict = match entries.len() {
        0 => Span::new(tone, "There is no move to make."),
        all => Span::new(tone, format_args!("{}: {counts}.", count(all, "move"))),
    };
    let age = Timestamp::now().duration_since(planned).as_mins().max(0).unsigned_abs() as usize;
    let age = if age < 120 { count(age, "minute") } else { count(age / 60, "hour") };
    let mut page = Page::new("Descheduler moves", verdict, cluster);
    page.facts.push(("Planned", format!("{}, {age} ago", time(planned)).into()));
    page.section("Moves", table(entries));
    page
}

pub(super) fn table(entries: &[TrackedMove]) -> Vec<Block> {
    let row = |entry: &TrackedMove| {
        let made = &entry.planned;
        let name = toned(Tone::Strong, workloads::name_of(made));
        let action = workloads::action_cell(made);
        vec![
            toned(Tone::Muted, entry.number),
            name,
            action,
            plain(&made.node),
            workloads::target(made),
            result(entry).into(),
        ]
    };
    let table = Table::new(&["#", "Workload", "Action", "From", "To", "Result"], entries.iter().map(row));
    let legend = workloads::target_legend(entries.iter().map(|entry| &entry.planned));
    [Block::Table(table)].into_iter().chain(legend).collect()
}

/// One line for an entry whose state has just changed.
pub fn progress(entry: &TrackedMove) -> Span {
    let result = result(entry);
    Span::new(
        result.tone,
        format_args!("[{}] {}: {result}", entry.number, workloads::name_of(&entry.planned)),
    )
}

fn result(entry: &TrackedMove) -> Span {
    let (tone, word, detail) = outcome(&entry.state);
    Span::new(tone, format_args!("{word}{detail}"))
}

fn outcome(state: &MoveState) -> (Tone, &'static str, String) {
    match state {
        MoveState::Holds => (Tone::Plain, "still good", String::new()),
        MoveState::Begun => (Tone::Plain, "under way", String::new()),
        MoveState::Landed(node) => (Tone::Good, "landed", format!(" on {node}")),
        MoveState::Removed => (Tone::Good, "removed", String::new()),
        MoveState::Skipped(why) => (Tone::Warn, "skipped", format!(": {why}")),
        MoveState::Refused(why) => (Tone::Bad, "refused", format!(": {why}")),
        MoveState::Failed(why) => (Tone::Bad, "failed", format!(": {why}")),
    }
}
