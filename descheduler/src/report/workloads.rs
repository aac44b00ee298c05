//! Tables of workloads: those that move, stay, are under way, or moved before.

use std::{cmp::Reverse, collections::BTreeMap};

use descheduler_core::{
    model::{Cluster, Dimensions, Key},
    plan::{Flight, Kept, Method, Move},
    reason::{Cause, Reason},
    record::{Outcome, Record},
};

use super::{
    listed, number,
    page::{Block, Cell, Group, Span, Table, Tone},
    plain,
    text::count,
    time, toned,
};

/// The name that `explain` takes: a VM's own, rather than its launcher's.
pub fn name(cluster: &Cluster, pod: &Key) -> String {
    let vm = cluster.pod(pod).filter(|pod| pod.runs_vm()).and_then(|pod| pod.vm());
    vm.map_or_else(|| format!("pod/{pod}"), |vm| format!("vm/{vm}"))
}

pub fn name_of(made: &Move) -> String {
    made.vm().map_or_else(|| format!("pod/{}", made.pod), |vm| format!("vm/{vm}"))
}

/// Empty for an ordinary pod.
pub fn vm_size(cluster: &Cluster, made: &Move) -> Cell {
    let launcher = made.vm().and_then(|vm| cluster.launcher(cluster.vm(&vm)?));
    launcher.and_then(|pod| Dimensions::of(cluster, &pod.key)).map_or_else(Cell::default, plain)
}

pub fn action(made: &Move) -> &'static str {
    match (made.method.migrates(), made.finished) {
        (true, _) => "live-migrate",
        (false, false) => "restart",
        (false, true) => "clean up",
    }
}

/// Only an aimed migration is sure of its target; for the rest it is where room was found.
pub fn target(made: &Move) -> Cell {
    match &made.target {
        Some(target) if made.method == Method::Migrate => plain(target),
        Some(target) => plain(format_args!("~{target}")),
        None if made.finished => toned(Tone::Muted, "-"),
        None if made.evicts_host_pod() => toned(Tone::Muted, format_args!("{}, once it is back", made.node)),
        None => toned(Tone::Muted, "anywhere"),
    }
}

pub fn target_legend<'a>(moves: impl IntoIterator<Item = &'a Move>) -> Option<Block> {
    let is_expected = |made: &Move| made.target.is_some() && made.method != Method::Migrate;
    let legend = "~ marks where it is expected to land; the scheduler has the last word.";
    moves.into_iter().any(is_expected).then(|| Block::Text(Span::new(Tone::Muted, legend)))
}

pub fn action_cell(made: &Move) -> Cell {
    if made.loses_local_data {
        toned(Tone::Warn, "restart without its local data")
    } else {
        plain(action(made))
    }
}

/// `2 live migrations and 1 pod restart`.
pub fn summary<'a>(moves: impl Iterator<Item = &'a Move> + Clone) -> String {
    let kinds = [("live-migrate", "live migration"), ("restart", "pod restart"), ("clean up", "clean-up")];
    let counts = kinds.map(|(verb, noun)| (moves.clone().filter(|made| action(made) == verb).count(), noun));
    listed(counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)))
}

/// `label` heads the first column, which holds each move's number.
pub fn moves<'a>(
    cluster: &Cluster,
    label: &'static str,
    moves: impl Iterator<Item = (Option<usize>, &'a Move)> + Clone,
) -> Vec<Block> {
    let row = |(number, made): (Option<usize>, &Move)| {
        vec![
            number.map_or_else(Cell::default, |number| toned(Tone::Muted, number)),
            toned(Tone::Strong, name_of(made)),
            vm_size(cluster, made),
            action_cell(made),
            plain(&made.node),
            target(made),
            plain(format_args!("{} ({})", made.reason, made.strategy)),
        ]
    };
    let table =
        Table::new(&[label, "Workload", "Size", "Action", "From", "To", "Why"], moves.clone().map(row));
    [Block::Table(table.compact())].into_iter().chain(target_legend(moves.map(|(_, made)| made))).collect()
}

pub fn kept(cluster: &Cluster, kept: &[Kept]) -> Vec<Block> {
    by_cause(kept.iter().map(|kept| (name(cluster, &kept.pod), &*kept.node, &kept.reason)))
}

/// A group for each cause, the commonest first. Each workload comes with its node.
pub fn by_cause<'a>(staying: impl Iterator<Item = (String, &'a str, &'a Reason)>) -> Vec<Block> {
    let mut by_cause = BTreeMap::<Cause, Vec<_>>::new();
    for (workload, node, reason) in staying {
        let detail = toned(Tone::Muted, reason.detail.as_deref().unwrap_or_default());
        by_cause.entry(reason.cause).or_default().push(vec![plain(workload), plain(node), detail]);
    }
    let mut groups: Vec<_> = by_cause.into_iter().collect();
    groups.sort_by_key(|(_, rows)| Reverse(rows.len()));
    let group = |(cause, rows): (Cause, Vec<_>)| {
        Block::Group(Group {
            title: format!("{} ({})", sentence(cause.summary()), number(rows.len())).into(),
            advice: Some(cause.remedy().into()),
            table: Table::new(&["Workload", "Node", "Detail"], rows).compact().at_a_glance(5),
        })
    };
    groups.into_iter().map(group).collect()
}

pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn flights(flights: &[Flight]) -> Block {
    let row = |flight: &Flight| {
        vec![
            plain(&flight.workload),
            plain(&flight.node),
            plain(flight.target.as_deref().unwrap_or("not yet known")),
        ]
    };
    Block::Table(Table::new(&["Workload", "From", "To"], flights.iter().map(row)).at_a_glance(10))
}

/// The latest first.
pub fn history(records: &[Record]) -> Block {
    let row = |record: &Record| {
        let outcome = match &record.outcome {
            Outcome::Landed { node } => toned(Tone::Good, format_args!("landed on {node}")),
            Outcome::CameBack => toned(Tone::Warn, "came back"),
            Outcome::Failed { why } => toned(Tone::Bad, why),
            Outcome::Gone => plain("ended"),
            _ => plain("under way"),
        };
        let made = &record.made;
        vec![
            plain(time(record.started)),
            plain(name_of(made)),
            plain(&made.node),
            outcome,
            plain(&made.reason),
        ]
    };
    let headers = ["When", "Workload", "From", "Outcome", "Why"];
    Block::Table(Table::new(&headers, records.iter().rev().map(row)).at_a_glance(10))
}
