//! Each answer as a value, which is its JSON, and as a [`Page`], which is drawn as text or HTML.
//!
//! Nothing here reads a cluster or a file, or prints.

mod capacity;
pub mod doctor;
mod drain;
pub mod evacuate;
pub mod explain;
pub mod finding;
pub mod held;
pub mod history;
pub mod moves;
mod nodes;
mod outlook;
pub mod own_vm;
pub mod page;
mod past;
mod pending;
mod plan;
mod rearrange;
pub mod render;
mod replay;
pub mod roll;
mod rules;
mod score;
mod situation;
mod start;
pub mod status;
pub mod text;
mod workloads;

use std::fmt::Display;

use descheduler_core::{
    framework::some_of,
    plan::{Note, Pause, Severity},
};
use jiff::Timestamp;

use self::page::{Cell, Figure, Page, Span, Tone};
pub use self::start::start;
pub use self::{
    capacity::capacity,
    doctor::doctor,
    drain::drain,
    evacuate::{evacuation_plan, evacuation_progress, evacuation_results},
    explain::{node, workload},
    held::waiting,
    history::history,
    moves::{entries, progress},
    outlook::Outlook,
    own_vm::own_vm,
    past::past,
    pending::pending,
    plan::plan,
    rearrange::rearranged,
    replay::{Comparison, assumed_of_files, assumed_of_prometheus, replay},
    rules::rules,
    score::{Scored, score_line},
    situation::{Settings, Situation},
    workloads::{name, name_of, sentence},
};

/// A page that opens with what it rests on.
fn new_page(title: impl Display, verdict: Span, situation: &Situation) -> Page {
    let mut page = Page::new(title, verdict, &situation.origin);
    if !situation.settings.origin.is_empty() {
        page.facts.push(("Policy", situation.settings.origin.as_str().into()));
    }
    page.facts.push(("Time", time(situation.now).into()));
    page.facts.extend(situation.assumed.iter().map(|it| ("Caveat", Span::new(Tone::Warn, it))));
    page
}

/// A verdict that leads with the hosts that are down, if any is.
fn after_dead_hosts(situation: &Situation, verdict: Span) -> Span {
    let down: Vec<_> = situation.cluster.nodes().filter(|node| !node.ready).map(|node| &node.name).collect();
    let Some(names) = some_of(&down) else { return verdict };
    let verb = if down.len() == 1 { "is" } else { "are" };
    Span::new(Tone::Bad, format_args!("{names} {verb} down. {}", verdict))
}

/// The gravest first.
fn notices(paused: Option<&Pause>, notes: &[Note]) -> Vec<Span> {
    let mut notes: Vec<&Note> = notes.iter().collect();
    notes.sort_by_key(|note| std::cmp::Reverse(note.severity));
    let notice = |note: &Note| {
        let tone = match note.severity {
            Severity::Info => Tone::Muted,
            Severity::Warning => Tone::Warn,
            Severity::Error => Tone::Bad,
        };
        match &note.strategy {
            Some(strategy) => Span::new(tone, format_args!("{strategy}: {}", note.message)),
            None => Span::new(tone, &note.message),
        }
    };
    let pause = paused.map(|pause| Span::new(Tone::Bad, format_args!("Paused: {}", pause.message)));
    pause.into_iter().chain(notes.into_iter().map(notice)).collect()
}

fn figure(label: &str, value: impl Into<Span>, detail: impl Into<Span>) -> Figure {
    Figure { label: label.into(), value: value.into(), detail: detail.into() }
}

fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn number(number: usize) -> String {
    indicatif::HumanCount(number as u64).to_string()
}

fn plain(text: impl Display) -> Cell {
    toned(Tone::Plain, text)
}

fn toned(tone: Tone, text: impl Display) -> Cell {
    Span::new(tone, text).into()
}

/// `a`, `a and b`, `a, b and c`.
fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}
