//! Checks, makes and follows a saved plan's moves, with the same executor as the workload.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use descheduler_core::{
    Input,
    history::{History, Record},
    internal::{Answer, Executor, Next, is_replaced},
    model::{Cluster, Kind},
    plan::Move,
    policy::Policy,
    usage::Usage,
};
use descheduler_runtime::shutdown;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Entry, State};
use crate::{
    act::{self, Actuator, FEW_RETRIES, MoveTracker, Progress, Update},
    api::Throttle,
    commands::{
        live::Live,
        misplaced::{Misplaced, PREFER_NO_EVICTION},
        output::{Console, count},
        report,
    },
    tell::{Events, Metrics, Reporter},
    watch::{self, Cache},
};

const FOLLOWING_PERIOD: Duration = Duration::from_millis(250);

pub struct Session<'a> {
    live: &'a Live<'a>,
    policy: &'a Policy,
    console: &'a Console,
    cache: Cache,
    misplaced: Misplaced,
    /// No check reads usage: the strategies have had their say.
    usage: Usage,
    history: History,
}

impl<'a> Session<'a> {
    pub async fn open(
        live: &'a Live<'a>,
        policy: &'a Policy,
        history: History,
        console: &'a Console,
    ) -> Result<Self> {
        console.working("Reading the cluster");
        let mut cache = Cache::new(&live.config, watch::DEFAULT_MAX_AGE, Arc::default())?;
        cache.follow(Kind::ALL.iter().copied()).await;
        let misplaced = live.misplaced(&cache.last_seen(), |_| {}).await;
        Ok(Self { live, policy, console, cache, misplaced, usage: Usage::default(), history })
    }

    /// Skips the moves that no longer hold. Those of later steps can be checked only when their turn comes.
    pub fn check(&mut self, entries: &mut [Entry]) -> Result<()> {
        let (mut executor, cluster) = self.executor(entries)?;
        let input = Input::new(self.policy, &cluster, &self.usage, &self.history, Timestamp::now());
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
        let (stop, client) = (shutdown::on_signal()?, &self.live.client);
        let mut actuator = Actuator::new(client.clone(), Throttle::default(), stop.clone(), None);
        let events = Events::start(client.clone(), Throttle::default());
        let mut reporter = Reporter::new(Arc::new(Metrics::default()), Some(events));
        let (mut executor, mut tracker) = (self.executor(entries)?.0, MoveTracker::new(patience));
        for entry in entries.iter().filter(|entry| entry.state != State::Holds) {
            self.console.note(report::progress(entry));
        }

        let mut last_sent = Instant::now();
        let cut_short = loop {
            self.console.working(format_args!("Starting {}", count(holding(entries).count(), "move")));
            let (cache, policy, usage, history) = (&self.cache, self.policy, &self.usage, &self.history);
            let live = act::Live { cache, policy, usage, history, permit: &|| Ok(()) };
            match actuator.advance(&mut executor, &live, async |_, _, _| ()).await {
                Progress::Attempted(planned, attempt) => {
                    executor.answered(&attempt, &mut self.history, Timestamp::now());
                    reporter.attempted(&planned, &attempt, policy);
                    self.settle(entries, &planned, State::Holds, state_after(&planned, &attempt.answer));
                    last_sent = Instant::now();
                }
                Progress::Skipped(planned, reason) => {
                    self.settle(entries, &planned, State::Holds, State::Skipped(reason.to_string()));
                }
                Progress::AwaitingLanding if last_sent.elapsed() >= wait => {
                    break Some("the moves before it have not ended within --wait".to_owned());
                }
                Progress::AwaitingLanding => self.follow(entries, &mut tracker, &actuator).await,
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
            stop.run_until_cancelled(self.follow(entries, &mut tracker, &actuator)).await;
        }
        reporter.flush().await;
        Ok(stop.is_cancelled())
    }

    /// For the moves that still hold, on the cluster as it is now.
    fn executor(&mut self, entries: &mut [Entry]) -> Result<(Executor, Cluster)> {
        let cluster = self.cache.snapshot().map_err(|pause| anyhow!(pause.message))?;
        self.history.observe(&cluster, Timestamp::now());
        let moves = holding(entries).map(|entry| entry.planned.clone()).collect();
        Ok((Executor::approved(moves, &cluster).retrying(FEW_RETRIES), cluster))
    }

    /// Waits a moment, and notes the moves that have ended.
    async fn follow(&mut self, entries: &mut [Entry], tracker: &mut MoveTracker, actuator: &Actuator) {
        let begun = || entries.iter().filter(|entry| entry.state == State::Begun);
        self.console.working(format_args!("Waiting for {} to end", count(begun().count(), "move")));
        sleep(FOLLOWING_PERIOD).await;
        let Ok(cluster) = self.cache.snapshot() else { return };
        // The history holds the descheduler's own moves too.
        let is_ours = |record: &Record| begun().any(|entry| entry.planned.uid == record.made.uid);
        let mut ended = Vec::new();
        let note = |update| match update {
            Update::Ended(record) => ended.push((State::from(&record.outcome), record.made)),
            Update::Cancelled(stuck) => {
                ended.push((State::Failed(format!("{}, so it was cancelled", stuck.why)), stuck.record.made));
            }
            Update::CannotCancel(stuck, error) => {
                self.console.warn(format_args!("Cannot cancel the stuck migration of {}: {error}", stuck.vm));
            }
        };
        tracker.follow(actuator, &cluster, &mut self.history, Timestamp::now(), is_ours, note).await;
        for (state, made) in ended {
            self.settle(entries, &made, State::Begun, state);
        }
    }

    fn settle(&self, entries: &mut [Entry], planned: &Move, from: State, to: State) {
        if let Some(entry) = entries.iter_mut().find(|it| it.state == from && it.planned.uid == planned.uid) {
            entry.state = to;
            self.console.note(report::progress(entry));
        }
    }
}

fn holding(entries: &mut [Entry]) -> impl Iterator<Item = &mut Entry> {
    entries.iter_mut().filter(|entry| entry.state == State::Holds)
}

fn state_after(planned: &Move, answer: &Answer) -> State {
    match answer {
        Answer::Refused(why) => State::Refused(why.clone()),
        Answer::AlreadyMoving => State::Skipped("it is already moving".to_owned()),
        Answer::Evicted if !is_replaced(planned) => State::Removed,
        Answer::Evicted | Answer::Migrating | Answer::Unknown(_) => State::Begun,
    }
}
