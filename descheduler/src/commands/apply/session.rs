//! Checks, makes and follows moves from the command line, with the same executor as the workload.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use descheduler_core::{
    Input,
    executor::{Executor, Next},
    history::{History, Record},
    model::{Cluster, Kind},
    plan::{Move, NodeReport},
    planner::Agenda,
    policy::Policy,
    usage::Usage,
};
use descheduler_runtime::shutdown::{self, CancellationToken};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{
    act::{self, Actuator, FEW_RETRIES, MoveTracker, Progress, Update},
    api::Throttle,
    commands::{live::Live, output::Console},
    measure::Gauge,
    report::{
        self,
        misplaced::{Misplaced, PREFER_NO_EVICTION},
        moves::{Entry, State},
        text::count,
    },
    scribe::Scribe,
    tell::{Events, Metrics, Reporter},
    watch::{self, Cache},
};

const FOLLOWING_PERIOD: Duration = Duration::from_millis(250);
/// The default of `--usage-step`.
const USUAL_STEP_SECONDS: i64 = 300;

pub struct Session<'a> {
    live: &'a Live<'a>,
    policy: &'a Policy,
    console: &'a Console,
    cache: Cache,
    misplaced: Misplaced,
    /// Empty for a saved plan, as no check reads it: the strategies have had their say.
    pub usage: Usage,
    pub history: History,
    pub scribe: Option<Scribe>,
    /// The nodes of a saved plan.
    pub predicted: Vec<NodeReport>,
}

/// What sends a session's moves, tells of them and follows them.
pub struct Crew {
    actuator: Actuator,
    reporter: Reporter,
    tracker: MoveTracker,
}

impl<'a> Session<'a> {
    pub async fn open(
        live: &'a Live<'a>,
        policy: &'a Policy,
        history: History,
        console: &'a Console,
    ) -> Result<Self> {
        console.working("Reading the cluster");
        let (kinds, home) = live.kinds();
        let mut cache = Cache::new(&live.config, watch::DEFAULT_MAX_AGE, Arc::default())?.at_home(home);
        // Only the descheduler may use an approval, or two processes could each use the same.
        cache.follow(kinds.into_iter().filter(|kind| *kind != Kind::MoveApproval)).await;
        let misplaced = live.misplaced(&cache.last_seen()).await;
        Ok(Self {
            live,
            policy,
            console,
            cache,
            misplaced,
            usage: Usage::default(),
            history,
            scribe: None,
            predicted: Vec::new(),
        })
    }

    /// The cluster as it is now, with the history brought up to it.
    pub fn snapshot(&mut self) -> Result<Cluster> {
        let cluster = self.last_seen_if_fresh()?;
        self.history.observe(&cluster, Timestamp::now());
        Ok(cluster)
    }

    pub fn last_seen_if_fresh(&self) -> Result<Cluster> {
        self.cache.snapshot().map_err(|pause| anyhow!(pause.message))
    }

    pub fn input<'s>(&'s self, cluster: &'s Cluster) -> Input<'s> {
        Input::new(self.policy, cluster, &self.usage, &self.history, Timestamp::now())
    }

    /// `patience` is how long a migration may take to begin copying.
    pub fn crew(&self, stop: CancellationToken, patience: Duration) -> Crew {
        let client = &self.live.client;
        let events = Events::start(client.clone(), Throttle::default());
        Crew {
            actuator: Actuator::new(client.clone(), Throttle::default(), stop, None),
            reporter: Reporter::new(Arc::new(Metrics::default()), Some(events)),
            tracker: MoveTracker::new(patience),
        }
    }

    /// Writes the events and the history that are still to write.
    pub async fn dismiss(&mut self, crew: Crew) {
        if let Some(scribe) = &mut self.scribe
            && let Err(why) = scribe.finish().await
        {
            self.console.warn(format_args!("Moves are missing from `descheduler history`: {why}"));
        }
        crew.reporter.flush().await;
    }

    async fn tend_logbook(&mut self) {
        if let Some(scribe) = self.scribe.as_mut().filter(|scribe| scribe.has_news()) {
            let gauge = Gauge::of_the_present(&self.live.client, self.policy, USUAL_STEP_SECONDS);
            scribe.tend(|| self.cache.snapshot().ok(), gauge).await;
        }
    }

    /// [`Actuator::advance`], with any answer passed on to the executor.
    pub async fn advance(
        &mut self,
        executor: &mut Executor,
        crew: &mut Crew,
        agenda: Agenda<'_>,
    ) -> Progress {
        let (cache, policy, usage, history) = (&self.cache, self.policy, &self.usage, &self.history);
        let live = act::Live { cache, policy, usage, history, agenda, permit: &|| Ok(()) };
        let progress = crew.actuator.advance(executor, &live, async |_, _, _| ()).await;
        if let Progress::Attempted(planned, attempt) = &progress {
            executor.answered(attempt, &mut self.history, Timestamp::now());
            crew.reporter.attempted(planned, attempt, policy);
            crew.reporter.vm_attempted(planned, attempt, executor.grounds().0);
            self.scribe.iter_mut().for_each(|scribe| scribe.attempted(attempt, executor, &self.history));
            self.tend_logbook().await;
        }
        progress
    }

    /// Skips the moves that no longer hold. Those of later steps can be checked only when their turn comes.
    pub fn check(&mut self, entries: &mut [Entry]) -> Result<()> {
        let (mut executor, cluster) = self.executor(entries)?;
        let input = self.input(&cluster);
        let mut skipped = Vec::new();
        while let Next::Skip(planned, reason) = executor.next(&input) {
            skipped.push((planned, reason));
        }
        // Of two entries for one pod, it is the later that fails.
        for (planned, reason) in skipped {
            if let Some(entry) = holding(entries).filter(|entry| entry.planned == planned).last() {
                entry.state = State::Skipped(reason.to_string());
            }
        }
        for vm in holding(entries).filter_map(|entry| entry.planned.vm()) {
            if self.misplaced.of(&vm).is_some_and(|it| it.annotations.contains(&PREFER_NO_EVICTION)) {
                self.console.warn(report::unprotected(&vm));
            }
        }
        Ok(())
    }

    /// Makes the moves that hold, and follows each step's for up to `wait`. Returns whether a signal cut
    /// that short.
    pub async fn carry_out(
        mut self,
        entries: &mut [Entry],
        wait: Duration,
        patience: Duration,
    ) -> Result<bool> {
        let stop = shutdown::on_signal()?;
        let (mut executor, mut crew) = (self.executor(entries)?.0, self.crew(stop.clone(), patience));
        for entry in entries.iter().filter(|entry| entry.state != State::Holds) {
            self.console.note(report::progress(entry));
        }

        let mut last_sent = Instant::now();
        let cut_short = loop {
            self.console.working(format_args!("Starting {}", count(holding(entries).count(), "move")));
            match self.advance(&mut executor, &mut crew, Agenda::Cycle).await {
                Progress::Attempted(planned, attempt) => {
                    self.settle(entries, &planned, State::Holds, State::after(&planned, &attempt.answer));
                    last_sent = Instant::now();
                }
                Progress::Skipped(planned, reason) => {
                    self.settle(entries, &planned, State::Holds, State::Skipped(reason.to_string()));
                }
                Progress::AwaitingLanding if last_sent.elapsed() >= wait => {
                    break Some("the moves before it have not ended within --wait".to_owned());
                }
                Progress::AwaitingLanding => self.wait(entries, &mut crew).await,
                Progress::BackingOff { wait, why } => {
                    self.console.warn(format_args!("Waiting {:.0} s: {why}", wait.as_secs_f64()));
                    stop.run_until_cancelled(sleep(wait)).await;
                }
                Progress::Done { cut_short } => break cut_short,
            }
            if stop.is_cancelled() {
                break Some("the process is stopping".to_owned());
            }
        };
        for entry in holding(entries) {
            entry.state = State::Skipped(cut_short.clone().unwrap_or_default());
            self.console.note(report::progress(entry));
        }

        // The history does not follow a finished pod.
        let is_followed = |entry: &Entry| entry.state == State::Begun && !entry.planned.finished;
        while entries.iter().any(is_followed) && last_sent.elapsed() < wait && !stop.is_cancelled() {
            stop.run_until_cancelled(self.wait(entries, &mut crew)).await;
        }
        self.dismiss(crew).await;
        Ok(stop.is_cancelled())
    }

    /// For the moves that still hold, on the cluster as it is now.
    fn executor(&mut self, entries: &mut [Entry]) -> Result<(Executor, Cluster)> {
        let cluster = self.snapshot()?;
        let moves = holding(entries).map(|entry| entry.planned.clone()).collect();
        let executor = Executor::approved(moves, &cluster).predicting(self.predicted.clone());
        Ok((executor.retrying(FEW_RETRIES), cluster))
    }

    /// Waits a moment, and notes the moves that have ended.
    async fn wait(&mut self, entries: &mut [Entry], crew: &mut Crew) {
        let begun = entries.iter().filter(|entry| entry.state == State::Begun).count();
        self.console.working(format_args!("Waiting for {} to end", count(begun, "move")));
        sleep(FOLLOWING_PERIOD).await;
        if let Ok(cluster) = self.cache.snapshot() {
            self.follow(entries, crew, &cluster).await;
        }
    }

    /// Notes the moves that have ended, and cancels those that are stuck.
    pub async fn follow(&mut self, entries: &mut [Entry], crew: &mut Crew, cluster: &Cluster) {
        let begun = || entries.iter().filter(|entry| entry.state == State::Begun);
        // The history holds the descheduler's own moves too.
        let is_ours = |record: &Record| begun().any(|entry| entry.planned.uid == record.made.uid);
        let mut ended = Vec::new();
        let note = |update| match update {
            Update::Ended(record) => {
                if is_ours(&record) {
                    crew.reporter.vm_ended(&record, cluster);
                    self.scribe.iter_mut().for_each(|scribe| scribe.ended(&record, cluster));
                }
                ended.push((State::from(&record.outcome), record.made));
            }
            Update::Cancelled(stuck) => {
                ended.push((State::Failed(format!("{}, so it was cancelled", stuck.why)), stuck.record.made));
            }
            Update::CannotCancel(stuck, error) => {
                self.console.warn(format_args!("Cannot cancel the stuck migration of {}: {error}", stuck.vm));
            }
        };
        crew.tracker
            .follow(&crew.actuator, cluster, &mut self.history, Timestamp::now(), is_ours, note)
            .await;
        for (state, made) in ended {
            self.settle(entries, &made, State::Begun, state);
        }
        self.tend_logbook().await;
    }

    pub fn settle(&self, entries: &mut [Entry], planned: &Move, from: State, to: State) {
        if let Some(entry) = entries.iter_mut().find(|it| it.state == from && it.planned.uid == planned.uid) {
            entry.state = to;
            self.console.note(report::progress(entry));
        }
    }
}

fn holding(entries: &mut [Entry]) -> impl Iterator<Item = &mut Entry> {
    entries.iter_mut().filter(|entry| entry.state == State::Holds)
}
