//! `descheduler history`

use anyhow::{Context, Result, ensure};
use clap::ValueHint::FilePath;
use descheduler_core::{
    model::{Key, Kind},
    record::{Entry, Logbook, Unreadable},
};
use jiff::Timestamp;

use super::{
    Exit,
    explain::Type,
    input::{self, Source},
    live::{Connection, Live, NotInstalled},
    output::{Presentation, Terminal},
    words::{date_and_time, past_time},
};
use crate::{
    recorder::StoredMoves,
    report::{
        self,
        history::{Answer, PastMove},
    },
    watch,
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
    /// How far back to look, such as 12h, 7d, yesterday or 2026-01-31T12:00:00Z [default: as far as it reaches]
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<String>,
    #[command(flatten)]
    presentation: Presentation,
    /// A snapshot, or the status ConfigMap as `kubectl get` prints it, to use in place of a live cluster
    #[arg(long, value_name = "FILE", value_hint = FilePath, help_heading = "Files")]
    #[arg(conflicts_with = "descheduler_namespace")]
    cluster: Option<Source>,
    /// The time that --since counts back from [default: now, or a snapshot's time]
    #[arg(long, value_name = "TIME", help_heading = "Files", value_parser = date_and_time)]
    now: Option<Timestamp>,
    #[command(flatten)]
    connection: Connection,
}

/// It is read again once the time to count back from is known.
fn since(text: &str) -> Result<String, &'static str> {
    past_time(text, Timestamp::now()).map(|_| text.to_owned())
}

/// What is known of past moves, and where that came from.
struct Known {
    origin: String,
    logbook: Logbook,
    now: Timestamp,
    /// Set if it is only what KubeVirt still keeps of this namespace.
    only_namespace: Option<String>,
}

fn logbook_in(stored: &StoredMoves, now: Timestamp, terminal: &Terminal) -> Result<Logbook, Unreadable> {
    match stored.logbook() {
        Err(damage @ Unreadable::Damaged(_)) if let Some(rest) = stored.salvaged() => {
            terminal.warn(format_args!("Moves may be missing, as {damage}"));
            Ok(rest)
        }
        unpacked => Ok(unpacked?.unwrap_or_else(|| Logbook::new(now))),
    }
}

fn from_file(source: &Source, now: Option<Timestamp>, terminal: &Terminal) -> Result<Known> {
    let (stored, snapshot) = input::logbook::read(source)?;
    let now = now.or(snapshot.as_ref().map(|snapshot| snapshot.time)).unwrap_or_else(Timestamp::now);
    let mut logbook = logbook_in(&stored, now, terminal).context(source.to_string())?;
    logbook.adopt(&snapshot.map_or_else(|| stored.history(), |snapshot| snapshot.history));
    Ok(Known { origin: source.to_string(), logbook, now, only_namespace: None })
}

async fn from_cluster(args: &Args, terminal: &Terminal) -> Result<Known> {
    let live = Live::connect(&args.connection, terminal).await?;
    let (origin, now) = (live.address(), args.now.unwrap_or_else(Timestamp::now));
    if live.is_tenant().await && live.installation().await.is_err_and(|error| !error.is::<NotInstalled>()) {
        let (_, named) = Type::readings(&args.subject.join("/")).swap_remove(0);
        let named = Some(&*named.namespace).filter(|namespace| !namespace.is_empty());
        let namespace = named.or(args.namespace.as_deref()).unwrap_or(&live.config.default_namespace);
        let logbook = Logbook::of_migrations(&live.read_namespace(namespace).await?, now);
        return Ok(Known { origin, logbook, now, only_namespace: Some(namespace.to_owned()) });
    }
    let stored = live.stored_moves().await?;
    let mut logbook = logbook_in(&stored, now, terminal).context(origin.clone())?;
    logbook.adopt(&stored.history());
    // The descheduler stores others' migrations only once they have ended, and within a minute.
    let migrations = watch::read_once(
        &live.client,
        [Kind::VirtualMachineInstance, Kind::VirtualMachineInstanceMigration],
        "",
        |_, _| {},
    )
    .await?;
    Ok(Known { origin, logbook: logbook.with_present(&migrations), now, only_namespace: None })
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<Exit> {
    let Known { origin, logbook, now, only_namespace } = match &args.cluster {
        Some(source) => from_file(source, args.now, terminal)?,
        None => from_cluster(&args, terminal).await?,
    };
    let since =
        args.since.as_deref().map(|text| past_time(text, now)).transpose().map_err(anyhow::Error::msg)?;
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
        only_namespace,
        moves: moves.collect(),
    };
    let scope = [Some(subject), args.namespace.map(|it| format!("the namespace {it}"))];
    let scope = Vec::from_iter(scope.into_iter().flatten().filter(|part| !part.is_empty())).join(" in ");
    terminal.present(&args.presentation, &answer, || report::history(&origin, &scope, &answer))?;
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
