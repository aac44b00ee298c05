//! Events, which are the news in a change of status.

use descheduler_core::resource::{Status, Truth};

use super::conditions::{DEGRADED, PROGRESSING, PSI_AVAILABLE, find};
use crate::finding::{line, listed};

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Event {
    pub fn normal(reason: &str, note: impl std::fmt::Display) -> Self {
        Self { warning: false, reason: reason.to_owned(), note: line(note) }
    }

    fn warning(reason: &str, note: &str) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}

pub fn between(old: &Status, new: &Status) -> Vec<Event> {
    let changed = |kind| {
        let before = find(old, kind).map(|it| (it.status, &it.reason));
        find(new, kind).filter(|now| before != Some((now.status, &now.reason)))
    };
    let was_true = |kind| find(old, kind).is_some_and(|it| it.status == Truth::True);
    let mut events = Vec::new();
    match changed(DEGRADED) {
        Some(now) if now.status == Truth::True => events.push(Event::warning(&now.reason, &now.message)),
        Some(_) if was_true(DEGRADED) => events.push(Event::normal("Recovered", "no longer degraded")),
        _ => {}
    }
    match (changed(PROGRESSING), new.mode) {
        (Some(now), _) if now.status == Truth::True => events.push(Event::normal(&now.reason, &now.message)),
        (Some(_), Some(mode)) => events.push(Event::normal("RolledOut", format!("running in {mode:?} mode"))),
        _ => {}
    }
    if let Some(now) = changed(PSI_AVAILABLE).filter(|now| now.status != Truth::Unknown) {
        events.push(Event::normal(&format!("PSI{}", now.reason), &now.message));
    }
    let warnings = new.warnings.iter().filter(|warning| !old.warnings.contains(warning));
    events.extend(warnings.map(|warning| Event::warning("CheckSetting", warning)));
    events.extend(cycle(old, new));
    events
}

fn cycle(old: &Status, new: &Status) -> Option<Event> {
    let cycle = new.last_cycle.as_ref().filter(|cycle| cycle.moves > 0)?;
    let moves = if cycle.moves == 1 { "1 move".to_owned() } else { format!("{} moves", cycle.moves) };
    let workloads = |status: &Status| status.recommendations.iter().map(|it| it.workload.clone()).collect();
    let recommended: Vec<String> = workloads(new);
    if !recommended.is_empty() {
        let note = format!("Automatic mode would make {moves}: {}", listed(&recommended));
        return (recommended != workloads(old)).then(|| Event::normal("MovesRecommended", note));
    }
    // Within one cycle, only the moves in flight change.
    let before = old.last_cycle.as_ref().map(|before| (&before.time, before.moves));
    let note = format!("began {moves}");
    (before != Some((&cycle.time, cycle.moves))).then(|| Event::normal("MovesStarted", note))
}
