//! `descheduler apply`

mod session;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint::FilePath;
use descheduler_core::{
    framework::Registry,
    plan::Move,
    policy::{Document, Policy},
};
use serde::Serialize;

pub use self::session::{Crew, Session};
use super::{
    Exit,
    input::{self, Source},
    live::{Activity, Connection, Installation, Live},
    output::{Console, Presentation, even_unread},
    saved::{SavedPlan, SavedPolicy},
    settings::PLATFORM_PROMETHEUS,
    words::is_called,
};
use crate::{
    flags::duration_from,
    report::{
        self,
        moves::{Entry, State},
        text::count,
    },
};

const EXAMPLES: &str = "\
Examples:
  descheduler plan -o json > plan.json
  descheduler apply plan.json --dry-run            See which of its moves still hold
  descheduler apply plan.json                      Make them, after a question
  descheduler apply plan.json --only 1,prod/db     Make only the first, and that of one VM";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A plan saved with `plan -o json` or `plan -o yaml`
    #[arg(value_hint = FilePath)]
    plan: Source,
    /// Make only these moves, each given by its number or by its pod's or VM's [NAMESPACE/]NAME
    #[arg(long, value_name = "MOVE", value_delimiter = ',')]
    only: Vec<String>,
    /// Make only this namespace's moves
    #[arg(short, long)]
    namespace: Option<String>,
    /// Check the moves, and make none
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// How long to follow the moves of each step once they have begun; 0 does not follow them
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration_from::<0>)]
    wait: Duration,
    /// While following, cancel a migration that has not begun to copy in this time
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_from::<1>)]
    migration_timeout: Duration,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Results<'a> {
    moves: &'a [Entry],
}

pub async fn run(args: Args, registry: &Registry, console: &Console) -> Result<Exit> {
    let SavedPlan { plan, policy: saved, .. } = args.plan.read(input::plan::parse)?;
    let mut entries = choose(plan.evictions, &args.only, args.namespace.as_deref())?;
    let policy = saved.compile(registry, console)?;
    let live = Live::connect(&args.connection, console).await?;
    let installation = if saved.installed {
        let found = live.installation().await;
        let found = found.with_context(|| format!("cannot tell whether {} has changed", saved.origin))?;
        check_unchanged(&saved, &policy, &found, registry)?;
        Some(found)
    } else {
        live.installation_if_any().await
    };
    check_alone(installation.as_ref().filter(|_| !args.dry_run), console)?;

    let mut session =
        Session::open(&live, &policy, live.history(installation.as_ref()).await, console).await?;
    session.scribe = live.scribe(installation.as_ref(), "apply");
    // The plan's figures count on all its moves.
    if args.only.is_empty() && args.namespace.is_none() {
        session.predicted = plan.nodes;
    }
    session.check(&mut entries)?;
    let report = |entries: &[Entry]| report::entries(&live.address(), plan.time, entries);
    let holding = entries.iter().filter(|entry| entry.state == State::Holds).count();
    let mut was_interrupted = false;
    if holding > 0 && !args.dry_run {
        if !args.yes {
            console.preview(&report(&entries));
            if !console.confirm(format_args!("Make {} on {}?", count(holding, "move"), live.address()))? {
                console.note("Nothing was moved. Answer y, or pass --yes, to make the moves.");
                return Ok(Exit::No);
            }
        }
        was_interrupted = session.carry_out(&mut entries, args.wait, args.migration_timeout).await?;
    }

    let is_as_asked = |entry: &Entry| match entry.state {
        State::Holds | State::Landed(_) | State::Removed => true,
        State::Begun => args.wait.is_zero(),
        State::Skipped(_) | State::Refused(_) | State::Failed(_) => false,
    };
    let exit = match (was_interrupted, entries.iter().all(is_as_asked)) {
        (true, _) => Exit::Interrupted,
        (false, true) => Exit::Done,
        (false, false) => Exit::No,
    };
    even_unread(console.present(&args.presentation, &Results { moves: &entries }, || report(&entries)), exit)
}

fn choose(moves: Vec<Move>, only: &[String], namespace: Option<&str>) -> Result<Vec<Entry>> {
    let numbered = (1..).zip(moves).map(|(number, planned)| Entry { number, planned, state: State::Holds });
    let mut entries: Vec<Entry> =
        numbered.filter(|entry| namespace.is_none_or(|it| *entry.planned.pod.namespace == *it)).collect();
    let is_named =
        |entry: &Entry, name: &String| *name == entry.number.to_string() || is_called(&entry.planned, name);
    for name in only {
        match entries.iter().filter(|entry| is_named(entry, name)).count() {
            0 => bail!("--only: the plan has no move {name}"),
            1 => {}
            several => bail!("--only: {name} fits {several} moves; write NAMESPACE/NAME"),
        }
    }
    entries.retain(|entry| only.is_empty() || only.iter().any(|name| is_named(entry, name)));
    Ok(entries)
}

/// An edit since the plan was made may have been meant to protect something.
fn check_unchanged(
    saved: &SavedPolicy,
    policy: &Policy,
    installation: &Installation,
    registry: &Registry,
) -> Result<()> {
    let present = installation.settings(Some(PLATFORM_PROMETHEUS), registry, &Console::silent())?.policy;
    // The way to Prometheus differs between a command and the descheduler, and is not saved whole.
    let decisions = |policy: &Policy| {
        let mut document: Document = policy.document().clone();
        document.metrics_providers.clear();
        document.prometheus_client = Default::default();
        document
    };
    ensure!(
        decisions(&present) == decisions(policy),
        "{} has changed since the plan was made; make a new plan",
        saved.origin
    );
    Ok(())
}

/// Two evictors would each count only their own moves against the limits.
pub fn check_alone(installation: Option<&Installation>, console: &Console) -> Result<()> {
    match installation.map(|found| (found.activity, found.origin())) {
        Some((Activity::Evicting, origin)) => {
            bail!(
                "the descheduler of {origin} evicts by itself; put it in Predictive mode or a dry run first, \
                 or have it make a Manual workload's move with `descheduler approve`"
            )
        }
        Some((Activity::Occasional, origin)) => {
            console.warn(format_args!("The descheduler of {origin} evicts too, whenever its Job runs"));
        }
        _ => {}
    }
    Ok(())
}
