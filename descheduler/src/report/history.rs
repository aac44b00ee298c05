//! Past moves, and what came of them.

use descheduler_core::{
    duration::GoDuration,
    model::{Dimensions, Key, Name},
    plan::{Basis, Move},
    record::{Entry, FOLLOWED_FOR, Prediction, Share},
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{
    figure, listed, number,
    page::{Block, Cell, Page, Span, Table, Tone},
    plain,
    text::count,
    time, toned, workloads,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer<'a> {
    /// What was asked for.
    pub since: Option<Timestamp>,
    /// Nothing is known of the time before this.
    pub reaches_back_to: Timestamp,
    /// Whether older moves were dropped for lack of room.
    pub is_full: bool,
    /// Set if the user's rights reach only this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_namespace: Option<String>,
    /// Newest first.
    pub moves: Vec<PastMove<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PastMove<'a> {
    pub time: Timestamp,
    pub ended: Option<Timestamp>,
    pub duration_seconds: Option<f64>,
    pub vm: Option<Key>,
    /// As it was planned.
    #[serde(flatten)]
    pub made: &'a Move,
    pub size: Option<Dimensions>,
    pub outcome: Ending,
    pub landed_on: Option<&'a Name>,
    pub failure: Option<&'a str>,
    pub origin: &'static str,
    /// The approval or the command.
    pub by: Option<&'a Name>,
    /// The user who approved it, if the cluster vouched for that.
    pub approved_by: Option<&'a Name>,
    /// The source, then the target.
    pub hosts: Vec<Host<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Landed,
    Failed,
    /// The workload ended, and nothing took its place.
    Gone,
    UnderWay,
    /// Nobody saw it end.
    Unknown,
}

#[derive(Serialize)]
pub struct Host<'a> {
    pub name: &'a Name,
    pub before: Option<Share>,
    pub after: Option<Share>,
    pub predicted: Option<Prediction>,
}

impl<'a> PastMove<'a> {
    pub fn of(entry: &'a Entry, now: Timestamp) -> Self {
        let record = &entry.record;
        let host = |name: &'a Name| Host {
            name,
            before: entry.before.as_ref().and_then(|hosts| hosts.get(name).copied()),
            after: entry.after.as_ref().and_then(|hosts| hosts.get(name).copied()),
            predicted: entry.predicted.get(name).copied(),
        };
        let (landed_on, failure) = (record.outcome.landing(), record.outcome.failure());
        let outcome = match record.outcome.is_pending() {
            true if now.duration_since(record.started) > FOLLOWED_FOR => Ending::Unknown,
            true => Ending::UnderWay,
            false if landed_on.is_some() => Ending::Landed,
            false if failure.is_some() => Ending::Failed,
            false => Ending::Gone,
        };
        Self {
            time: record.started,
            ended: record.ended,
            duration_seconds: record.duration().map(|time| time.as_millis() as f64 / 1000.0),
            vm: record.made.vm(),
            made: &record.made,
            size: entry.size,
            outcome,
            landed_on,
            failure,
            origin: entry.origin.kind(),
            by: entry.origin.by(),
            approved_by: entry.approver.as_ref(),
            hosts: entry.hosts().map(host).collect(),
        }
    }
}

const GLANCE: usize = 30;
const ENDINGS: [(Ending, &str); 5] = [
    (Ending::Landed, "landed"),
    (Ending::Failed, "failed"),
    (Ending::Gone, "ended with nothing in its place"),
    (Ending::UnderWay, "under way"),
    (Ending::Unknown, "not seen to end"),
];

/// `scope` names what was asked about, and is empty for the whole cluster.
pub fn history(cluster: &str, scope: &str, answer: &Answer<'_>) -> Page {
    let Answer { since, reaches_back_to, is_full, only_namespace, moves } = answer;
    let ended = |ending| moves.iter().filter(|past| past.outcome == ending).count();
    let endings = tally(ENDINGS.map(|(ending, words)| (ended(ending), words)));
    let scope = if scope.is_empty() { String::new() } else { format!(" for {scope}") };
    let start = time(since.unwrap_or(*reaches_back_to).max(*reaches_back_to));
    let verdict = match moves.len() {
        0 => Span::new(Tone::Strong, format_args!("No move is recorded{scope} since {start}.")),
        all => Span::new(
            if ended(Ending::Failed) > 0 { Tone::Warn } else { Tone::Strong },
            format_args!("{}{scope} since {start}: {endings}.", count(all, "move")),
        ),
    };
    let limit = match only_namespace {
        Some(_) => "its oldest migration",
        None if *is_full => "older moves were dropped for lack of room",
        None => "when it was begun",
    };
    let reach = format!("reaches back to {}, {limit}", time(*reaches_back_to));
    let mut page = Page::new("Descheduler history", verdict, cluster);
    page.facts.push(("History", reach.into()));
    if let Some(namespace) = only_namespace {
        let notice = format!(
            "Your rights reach only the namespace {namespace}, so these are the migrations that KubeVirt still \
             keeps there: the last five of each running VM"
        );
        page.notices.push(Span::new(Tone::Muted, notice));
    } else if since.is_some_and(|since| since < *reaches_back_to) {
        let tone = if *is_full { Tone::Warn } else { Tone::Muted };
        page.notices.push(Span::new(tone, "The history does not reach as far back as --since asks"));
    }

    let from = |origin| (moves.iter().filter(|past| past.origin == origin).count(), origin);
    let origins = [
        from("automatic"),
        from("approved"),
        (from("command").0, "by a command"),
        (from("drain").0, "by a drain"),
        (from("workloadUpdate").0, "by a workload update"),
        (from("person").0, "by a person"),
    ];
    page.figures.push(figure("Moves", number(moves.len()), tally(origins)));
    page.figures.push(figure(
        "Failed",
        number(ended(Ending::Failed)),
        "cancelled, broken off, or back on the same node",
    ));

    page.section("Moves, newest first (UTC)", [table(moves)]);
    page.section("The load of their hosts", loads(moves));
    page
}

pub(super) fn table(moves: &[PastMove<'_>]) -> Block {
    let headers = ["#", "Began", "Workload", "Size", "From", "To", "Took", "Outcome", "Origin", "Why"];
    Block::Table(Table::new(&headers, (1..).zip(moves).map(row)).compact().at_a_glance(GLANCE))
}

/// `2 landed and 1 failed`.
fn tally<'a>(counts: impl IntoIterator<Item = (usize, &'a str)>) -> String {
    let present = counts.into_iter().filter(|(count, _)| *count > 0);
    listed(present.map(|(count, words)| format!("{} {words}", number(count))))
}

fn row((index, past): (usize, &PastMove<'_>)) -> Vec<Cell> {
    let made = past.made;
    let outcome = match past.outcome {
        Ending::Landed => toned(Tone::Good, "landed"),
        Ending::Failed => toned(Tone::Bad, "failed"),
        Ending::Gone => plain("gone"),
        Ending::UnderWay => plain("under way"),
        Ending::Unknown => toned(Tone::Warn, "unknown"),
    };
    let took = |seconds: f64| plain(GoDuration(SignedDuration::from_secs(seconds.round() as i64)));
    let failure = past.failure.map(|why| format!(". {}", workloads::sentence(why))).unwrap_or_default();
    vec![
        toned(Tone::Muted, index),
        plain(past.time.strftime("%m-%d %H:%M:%S")),
        toned(Tone::Strong, workloads::name_of(made)),
        past.size.map_or_else(Cell::default, plain),
        plain(&made.node),
        past.hosts.get(1).map_or_else(|| toned(Tone::Muted, "-"), |target| plain(target.name)),
        past.duration_seconds.map_or_else(Cell::default, took),
        outcome,
        match (past.approved_by, past.by) {
            (Some(user), _) => plain(format_args!("approved by {user}")),
            (None, Some(by)) => plain(format_args!("{}: {by}", past.origin)),
            (None, None) => plain(past.origin),
        },
        plain(format_args!("{} ({}){failure}", made.reason, made.strategy)),
    ]
}

fn loads(moves: &[PastMove<'_>]) -> Vec<Block> {
    let is_known =
        |host: &Host<'_>| host.before.is_some() || host.after.is_some() || host.predicted.is_some();
    let mut rows = Vec::new();
    for (index, past) in (1..).zip(moves) {
        for (host, role) in past.hosts.iter().zip(["source", "target"]).filter(|(host, _)| is_known(host)) {
            let name = workloads::name_of(past.made);
            rows.push(vec![
                toned(Tone::Muted, index),
                plain(name),
                plain(host.name),
                toned(Tone::Muted, role),
                measured(host, |share| share.cpu),
                predicted(host, |it| it.cpu),
                measured(host, |share| share.memory),
                predicted(host, |it| it.memory),
            ]);
        }
    }
    if rows.is_empty() {
        return Vec::new();
    }
    let headers = [
        "#",
        "Workload",
        "Host",
        "Role",
        "CPU measured",
        "CPU predicted",
        "Memory measured",
        "Memory predicted",
    ];
    let table = Table::new(&headers, rows).compact().at_a_glance(2 * GLANCE);
    let is_measured = moves.iter().flat_map(|past| &past.hosts).any(|it| it.before.or(it.after).is_some());
    let legend = if is_measured {
        "Load is measured before a move and some minutes after it; ? marks a reading that is not due yet or \
         could not be had. A prediction counts all moves of the same plan, and the CPU that workloads wait for."
    } else {
        "No load was measured. The descheduler does that some minutes after a move, if its policy reads \
         Prometheus or metrics.k8s.io."
    };
    vec![Block::Table(table), Block::Text(Span::new(Tone::Muted, legend))]
}

fn measured(host: &Host<'_>, of: fn(Share) -> f64) -> Cell {
    let (before, after) = (host.before.map(of), host.after.map(of));
    if before.or(after).is_none() {
        return Cell::default();
    }
    let [from, to] = [before, after].map(|load| load.map_or("?".to_owned(), |load| format!("{load:.0}%")));
    Cell { span: format!("{from} → {to}").into(), gauge: before.zip(after) }
}

fn predicted(host: &Host<'_>, of: fn(Prediction) -> f64) -> Cell {
    match host.predicted {
        Some(it) if it.basis == Basis::Usage => plain(format_args!("{:.0}%", of(it))),
        Some(it) => toned(Tone::Muted, format_args!("{:.0}% requested", of(it))),
        None => Cell::default(),
    }
}
