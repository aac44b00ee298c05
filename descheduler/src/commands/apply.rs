//! `descheduler apply`

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint::FilePath;
use descheduler_core::{
    executor::{Executor, Next},
    framework::Registry,
    model::Cluster,
    plan::{Move, NodeReport},
    policy::{Document, Policy, WindowEffect},
    record::Record,
    resource::Spec,
};
use descheduler_runtime::shutdown;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    Exit,
    input::{self, Source},
    live::{Connection, Installation, Live},
    moving::{Moves, check_alone, snapshot, start_engine, stop_engine},
    output::{Presentation, Terminal, even_unread},
    saved::{SavedPlan, SavedPolicy},
    settings::PLATFORM_PROMETHEUS,
    words::is_called,
};
use crate::{
    engine::{Engine, Event, Round, Task, Wait, Work},
    flags::duration_from,
    report::{
        self,
        moves::{MoveState, TrackedMove},
        text::count,
    },
};

const FOLLOWING_PERIOD: Duration = Duration::from_millis(250);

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
    moves: &'a [TrackedMove],
}

pub async fn run(args: Args, registry: &Registry, terminal: &Terminal) -> Result<Exit> {
    let SavedPlan { plan, policy: saved, .. } = args.plan.read(input::plan::parse)?;
    let entries = choose(plan.evictions, &args.only, args.namespace.as_deref())?;
    let policy = saved.compile(registry, terminal)?;
    let live = Live::connect(&args.connection, terminal).await?;
    let installation = live.installation_to_obey(args.dry_run).await?;
    if saved.installed {
        let found = installation.as_ref().with_context(|| {
            format!("cannot tell whether {} has changed, as it was not found", saved.origin)
        })?;
        check_unchanged(&saved, &policy, found, registry)?;
    }
    check_alone(installation.as_ref().filter(|_| !args.dry_run), terminal)?;
    let policy = match &installation {
        Some(found) => with_holds_of(found, &policy, registry)?,
        None => policy,
    };

    let mut engine =
        start_engine(&live, installation.as_ref(), "apply", args.migration_timeout, terminal).await?;
    let is_whole = args.only.is_empty() && args.namespace.is_none();
    let mut task = Apply {
        moves: Moves { entries, policy: Rc::new(policy), terminal },
        // The plan's figures count on all its moves.
        predicted: if is_whole { plan.nodes } else { Vec::new() },
        patience: args.wait,
        last_sent: Instant::now(),
    };
    task.check(&mut engine)?;

    let report = |entries: &[TrackedMove]| report::entries(&live.address(), plan.time, entries);
    let holding = task.holding().count();
    if holding > 0 && !args.dry_run {
        if !args.yes {
            terminal.preview(&report(&task.moves.entries));
            if !terminal.confirm(format_args!("Make {} on {}?", count(holding, "move"), live.address()))? {
                terminal.note("Nothing was moved. Answer y, or pass --yes, to make the moves.");
                return Ok(Exit::No);
            }
        }
        for entry in task.moves.entries.iter().filter(|entry| entry.state != MoveState::Holds) {
            terminal.note(report::progress(entry));
        }
        engine.actuator.stop = shutdown::on_signal()?;
        engine.run(&mut task).await?;
    }
    let was_interrupted = engine.is_stopping();
    stop_engine(engine, terminal).await;

    let entries = task.moves.entries;
    let is_as_asked = |entry: &TrackedMove| match entry.state {
        MoveState::Holds | MoveState::Landed(_) | MoveState::Removed => true,
        MoveState::Begun => args.wait.is_zero(),
        MoveState::Skipped(_) | MoveState::Refused(_) | MoveState::Failed(_) => false,
    };
    let exit = match (was_interrupted, entries.iter().all(is_as_asked)) {
        (true, _) => Exit::Interrupted,
        (false, true) => Exit::Done,
        (false, false) => Exit::No,
    };
    even_unread(terminal.present(&args.presentation, &Results { moves: &entries }, || report(&entries)), exit)
}

struct Apply<'a> {
    moves: Moves<'a>,
    /// The nodes of the saved plan.
    predicted: Vec<NodeReport>,
    /// How long each step's moves are followed.
    patience: Duration,
    last_sent: Instant,
}

impl<'a> Task<'a> for Apply<'a> {
    async fn next(&mut self, engine: &mut Engine) -> Result<Work<'a>> {
        let holding = self.holding().count();
        if holding > 0 {
            self.moves.terminal.working(format_args!("Starting {}", count(holding, "move")));
            self.last_sent = Instant::now();
            let executor = Box::new(self.executor(&snapshot(engine)?));
            return Ok(Work::Make { policy: Rc::clone(&self.moves.policy), executor });
        }
        // The history does not follow a finished pod.
        let is_followed = |entry: &TrackedMove| entry.state == MoveState::Begun && !entry.planned.finished;
        if self.moves.entries.iter().any(is_followed) && self.last_sent.elapsed() < self.patience {
            Ok(Work::Sleep(Instant::now() + FOLLOWING_PERIOD))
        } else {
            Ok(Work::Done)
        }
    }

    async fn hear(&mut self, engine: &mut Engine, event: Event<'_>) {
        if let Event::Attempted(..) = event {
            self.last_sent = Instant::now();
        }
        self.moves.hear(engine, event).await;
    }

    async fn wait(&mut self, engine: &mut Engine, _: &Round<'a>, wait: &Wait) -> bool {
        if wait.fault.is_none() && self.last_sent.elapsed() >= self.patience {
            return false;
        }
        self.moves.warn_of(wait);
        engine.wait(self, wait.until).await;
        true
    }

    async fn finish(&mut self, engine: &mut Engine, _: Round<'a>, cut_short: Option<String>) -> Result<()> {
        let why = if engine.is_stopping() {
            "the process is stopping"
        } else {
            cut_short.as_deref().unwrap_or("the moves before it have not ended within --wait")
        };
        for entry in self.moves.entries.iter_mut().filter(|entry| entry.state == MoveState::Holds) {
            entry.state = MoveState::Skipped(why.to_owned());
            self.moves.terminal.note(report::progress(entry));
        }
        Ok(())
    }

    fn owns(&self, record: &Record) -> bool {
        self.moves.owns(record)
    }

    async fn tick(&mut self, engine: &mut Engine) {
        let begun = self.moves.entries.iter().filter(|entry| entry.state == MoveState::Begun).count();
        self.moves.terminal.working(format_args!("Waiting for {} to end", count(begun, "move")));
        self.moves.record(engine).await;
    }
}

impl Apply<'_> {
    fn holding(&self) -> impl Iterator<Item = &TrackedMove> {
        self.moves.entries.iter().filter(|entry| entry.state == MoveState::Holds)
    }

    fn executor(&self, cluster: &Cluster) -> Executor {
        let moves = self.holding().map(|entry| entry.planned.clone()).collect();
        Executor::approved(moves, cluster).predicting(self.predicted.clone())
    }

    /// Skips the moves that no longer hold. Those of later steps can be checked only when their turn comes.
    fn check(&mut self, engine: &mut Engine) -> Result<()> {
        let cluster = snapshot(engine)?;
        let mut executor = self.executor(&cluster);
        while let Next::Skip(planned, reason) =
            engine.ask(&self.moves.policy, &cluster, |input| executor.next(&input))
        {
            // Of two entries for one pod, it is the later that fails.
            let is_this =
                |entry: &&mut TrackedMove| entry.state == MoveState::Holds && entry.planned == planned;
            if let Some(entry) = self.moves.entries.iter_mut().rfind(is_this) {
                entry.state = MoveState::Skipped(reason.to_string());
            }
        }
        Ok(())
    }
}

fn choose(moves: Vec<Move>, only: &[String], namespace: Option<&str>) -> Result<Vec<TrackedMove>> {
    let numbered =
        (1..).zip(moves).map(|(number, planned)| TrackedMove { number, planned, state: MoveState::Holds });
    let mut entries: Vec<TrackedMove> =
        numbered.filter(|entry| namespace.is_none_or(|it| *entry.planned.pod.namespace == *it)).collect();
    let is_named = |entry: &TrackedMove, name: &String| {
        *name == entry.number.to_string() || is_called(&entry.planned, name)
    };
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
    let present = installation.settings(Some(PLATFORM_PROMETHEUS), registry, &Terminal::silent())?.policy;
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

/// The cluster's pause and windows bind a plan that was made under another policy too.
fn with_holds_of(installation: &Installation, policy: &Policy, registry: &Registry) -> Result<Policy> {
    let installed = installation.settings(Some(PLATFORM_PROMETHEUS), registry, &Terminal::silent());
    let installed = installed.context("cannot tell whether moves are paused or frozen")?.policy;
    let (theirs, mut document) = (installed.document(), policy.document().clone());
    // One more Allow window would widen the hours that the cluster allows.
    if theirs.windows.iter().any(|window| window.effect == WindowEffect::Allow) {
        document.windows.retain(|window| window.effect == WindowEffect::Deny);
    }
    document.windows.retain(|window| !theirs.windows.contains(window));
    document.windows.extend(theirs.windows.iter().cloned());
    if theirs.paused_until > document.paused_until {
        document.paused_until = theirs.paused_until;
        document.pause_reason.clone_from(&theirs.pause_reason);
    }
    let policy = if document == *policy.document() {
        policy.clone()
    } else {
        Policy::from_document(document, registry)?
    };
    let spec = installation.resource().and_then(|resource| Spec::from_value(&resource["spec"]).ok());
    Ok(policy.pausing(spec.and_then(|spec| spec.suspension())))
}
