//! What `apply` and `evacuate` share: an engine for a command, and the list of its moves.

use std::{rc::Rc, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use descheduler_core::{
    model::{Cluster, Kind},
    plan::Move,
    policy::Policy,
    record::Record,
};
use descheduler_runtime::shutdown::CancellationToken;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    live::{Activity, Installation, Live},
    output::Terminal,
};
use crate::{
    act::Actuator,
    api::Throttle,
    engine::{Engine, Event, Options, Wait},
    measure::Gauge,
    recorder::Recorder,
    report::{
        self,
        moves::{MoveState, TrackedMove},
    },
    tell::{Events, Reporter},
    watch::{self, Cache},
};

/// The default of `--usage-step`.
const USUAL_STEP_SECONDS: i64 = 300;

/// Reads the cluster, and keeps watching it. The moves go into the installation's history under `command`.
pub async fn start_engine(
    live: &Live<'_>,
    installation: Option<&Installation>,
    command: &'static str,
    migration_timeout: Duration,
    terminal: &Terminal,
) -> Result<Engine> {
    let history = live.history(installation).await;
    terminal.working("Reading the cluster");
    let (kinds, home) = live.kinds();
    let mut cache = Cache::new(&live.config, watch::DEFAULT_MAX_AGE, Arc::default())?.at_home(home);
    // Only the descheduler may use an approval, or two processes could each use the same.
    cache.follow(kinds.into_iter().filter(|kind| *kind != Kind::MoveApproval)).await;

    let client = &live.client;
    let actuator = Actuator::new(client.clone(), Throttle::default(), CancellationToken::new(), None);
    let reporter = Reporter::new(Arc::default(), Some(Events::start(client.clone(), Throttle::default())));
    let mut engine =
        Engine::new(cache, actuator, reporter, Options { migration_timeout, ..Options::default() });
    engine.history = history;
    if let Some(installation) = installation {
        engine.source = Some(installation.source.clone());
        engine.recorder =
            installation.status.clone().map(|name| Recorder::new(client.clone(), name, Some(command)));
    }
    Ok(engine)
}

/// Writes the events and the history that are still to write.
pub async fn stop_engine(mut engine: Engine, terminal: &Terminal) {
    if let Some(recorder) = &mut engine.recorder
        && let Err(why) = recorder.finish().await
    {
        terminal.warn(format_args!("Moves are missing from `descheduler history`: {why}"));
    }
    engine.reporter.flush().await;
}

/// The cluster as it is now, with the history brought up to it. It is for a command that has moved nothing yet.
pub fn snapshot(engine: &mut Engine) -> Result<Cluster> {
    let cluster = engine.cache.snapshot().map_err(|pause| anyhow!(pause.message))?;
    engine.history.observe(&cluster, Timestamp::now());
    Ok(cluster)
}

/// Two evictors would each count only their own moves against the limits.
pub fn check_alone(installation: Option<&Installation>, terminal: &Terminal) -> Result<()> {
    match installation.map(|found| (found.activity, found.origin())) {
        Some((Activity::Evicting, origin)) => {
            bail!(
                "the descheduler of {origin} evicts by itself; put it in Predictive mode or a dry run first, \
                 or have it make a Manual workload's move with `descheduler approve`"
            )
        }
        Some((Activity::Occasional, origin)) => {
            terminal.warn(format_args!("The descheduler of {origin} evicts too, whenever its Job runs"));
        }
        _ => {}
    }
    Ok(())
}

/// A command's moves, each of which is told as it changes.
pub struct Moves<'a> {
    pub entries: Vec<TrackedMove>,
    pub policy: Rc<Policy>,
    pub terminal: &'a Terminal,
}

impl Moves<'_> {
    /// The history holds the descheduler's own moves too.
    pub fn owns(&self, record: &Record) -> bool {
        self.position(&record.made, |state| *state == MoveState::Begun).is_some()
    }

    pub async fn hear(&mut self, engine: &mut Engine, event: Event<'_>) {
        match event {
            Event::Attempted(planned, attempt) => {
                self.attempted(planned, MoveState::after(planned, &attempt.answer))
            }
            Event::Skipped(planned, reason) => {
                self.change(planned, MoveState::Holds, MoveState::Skipped(reason.to_string()))
            }
            Event::Ended(record) => {
                self.change(&record.made, MoveState::Begun, MoveState::from(&record.outcome))
            }
            Event::Cancelled(stuck) => {
                let failed = MoveState::Failed(format!("{}, so it was cancelled", stuck.why));
                self.change(&stuck.record.made, MoveState::Begun, failed);
            }
            Event::CannotCancel(stuck, error) => {
                self.terminal
                    .warn(format_args!("Cannot cancel the stuck migration of {}: {error}", stuck.vm));
            }
        }
        self.record(engine).await;
    }

    /// Stores what is new in the logbook, with the hosts' load at this moment.
    pub async fn record(&self, engine: &mut Engine) {
        if let Some(recorder) = engine.recorder.as_mut().filter(|recorder| recorder.has_news()) {
            let gauge = Gauge::of_the_present(&engine.actuator.client, &self.policy, USUAL_STEP_SECONDS);
            recorder.tend(|| engine.cache.snapshot().ok(), gauge).await;
        }
    }

    pub fn warn_of(&self, wait: &Wait) {
        if let Some(why) = &wait.fault {
            let seconds = wait.until.duration_since(Instant::now()).as_secs_f64();
            self.terminal.warn(format_args!("Waiting {seconds:.0} s: {why}"));
        }
    }

    /// Lists one more move, and returns its index.
    pub fn add(&mut self, planned: &Move) -> usize {
        let index = self.entries.len();
        self.entries.push(TrackedMove {
            number: index + 1,
            planned: planned.clone(),
            state: MoveState::Holds,
        });
        index
    }

    pub fn set(&mut self, index: usize, state: MoveState) {
        let entry = &mut self.entries[index];
        if entry.state != state {
            entry.state = state;
            self.terminal.note(report::progress(entry));
        }
    }

    /// A pod that is refused again and again is listed once.
    fn attempted(&mut self, planned: &Move, state: MoveState) {
        let listed = self.position(planned, |state| *state == MoveState::Holds);
        let listed =
            listed.or_else(|| self.position(planned, |state| matches!(state, MoveState::Refused(_))));
        let index = listed.unwrap_or_else(|| self.add(planned));
        self.set(index, state);
    }

    fn change(&mut self, planned: &Move, from: MoveState, to: MoveState) {
        if let Some(index) = self.position(planned, |state| *state == from) {
            self.set(index, to);
        }
    }

    fn position(&self, planned: &Move, is_in: impl Fn(&MoveState) -> bool) -> Option<usize> {
        self.entries.iter().position(|entry| entry.planned.uid == planned.uid && is_in(&entry.state))
    }
}
