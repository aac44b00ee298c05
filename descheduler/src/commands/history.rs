//! `descheduler history`

use anyhow::{Context, Result, ensure};
use clap::ValueHint::FilePath;
use descheduler_core::{
    model::Key,
    record::{Entry, Logbook},
};
use jiff::{SignedDuration, Timestamp};

use super::{
    Exit,
    explain::Type,
    input::{self, Source},
    live::{Connection, Live},
    output::{Console, Presentation},
    words::length_of_time,
};
use crate::report::{
    self,
    history::{Answer, PastMove},
};

const EXAMPLES: &str = "\
Examples:
  descheduler history --since 12h                  What moved last night, and what came of it?
  descheduler history node/worker-3                What has left this host, and what has arrived?
  descheduler history vm/prod/db                   When and why was this VM moved?
  descheduler history --since 7d -o html > week.html";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only the moves of a VM, node or pod, as [vm/|node/|pod/][NAMESPACE/]NAME, or as a kind and a name
    #[arg(value_name = "SUBJECT", num_args = 0..=2)]
    subject: Vec<String>,
    /// Only the moves in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// How far back to look, such as 12h, 7d or 2026-01-31T12:00:00Z [default: as far as it reaches]
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Since>,
    #[command(flatten)]
    presentation: Presentation,
    /// A snapshot, or the status ConfigMap as `kubectl get` prints it, to use in place of a live cluster
    #[arg(long, value_name = "FILE", value_hint = FilePath, help_heading = "Files")]
    #[arg(conflicts_with = "descheduler_namespace")]
    cluster: Option<Source>,
    /// The time that --since counts back from [default: now, or a snapshot's time]
    #[arg(long, value_name = "TIME", help_heading = "Files")]
    now: Option<Timestamp>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug)]
enum Since {
    Time(Timestamp),
    Ago(SignedDuration),
}

fn since(text: &str) -> Result<Since, &'static str> {
    let since = text.parse().map(Since::Time).or_else(|_| length_of_time(text).map(Since::Ago));
    since.map_err(|_| "write a time such as 12h, 7d or 2026-01-31T12:00:00Z")
}

pub async fn run(args: Args, console: &Console) -> Result<Exit> {
    let (origin, stored, history, saved_at) = match &args.cluster {
        Some(source) => {
            let (stored, snapshot) = input::logbook::read(source)?;
            let saved_at = snapshot.as_ref().map(|snapshot| snapshot.time);
            let history = snapshot.map_or_else(|| stored.history(), |snapshot| snapshot.history);
            (source.to_string(), stored, history, saved_at)
        }
        None => {
            let live = Live::connect(&args.connection, console).await?;
            let stored = live.stored_moves().await?;
            let history = stored.history();
            (live.address(), stored, history, None)
        }
    };
    let now = args.now.or(saved_at).unwrap_or_else(Timestamp::now);
    let mut logbook = stored.logbook().context(origin.clone())?.unwrap_or_else(|| Logbook::new(now));
    logbook.adopt(&history);

    let since = args.since.map(|since| match since {
        Since::Time(time) => time,
        Since::Ago(period) => now.checked_sub(period).unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH),
    });
    ensure!(since.is_none_or(|since| since <= now), "--since is in the future");
    let subject = args.subject.join("/");
    let readings = Type::readings(&subject);
    let is_wanted = |entry: &&Entry| {
        let record = &entry.record;
        since.is_none_or(|since| record.ended.unwrap_or(record.started) >= since)
            && args.namespace.as_ref().is_none_or(|it| **it == *record.made.pod.namespace)
            && (subject.is_empty() || readings.iter().any(|(kind, name)| is_about(entry, *kind, name)))
    };
    let moves = logbook.entries().iter().rev().filter(is_wanted).map(|entry| PastMove::of(entry, now));
    let answer = Answer {
        since,
        reaches_back_to: logbook.since(),
        is_full: logbook.is_full(),
        moves: moves.collect(),
    };
    let scope = [Some(subject), args.namespace.map(|it| format!("the namespace {it}"))];
    let scope = Vec::from_iter(scope.into_iter().flatten().filter(|part| !part.is_empty())).join(" in ");
    console.present(&args.presentation, &answer, || report::history(&origin, &scope, &answer))?;
    Ok(Exit::Done)
}

/// Names are looked for among the moves, as what they stand for may be gone by now.
fn is_about(entry: &Entry, kind: Option<Type>, wanted: &Key) -> bool {
    let made = &entry.record.made;
    let hosts = entry.hosts().map(|host| (Type::Node, Key::global(host.clone())));
    let mut named = hosts.chain(made.vm().map(|vm| (Type::Vm, vm))).chain([(Type::Pod, made.pod.clone())]);
    named.any(|(its_kind, key)| {
        kind.is_none_or(|kind| kind == its_kind)
            && key.name == wanted.name
            && (wanted.namespace.is_empty() || key.namespace == wanted.namespace)
    })
}
