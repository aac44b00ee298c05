//! The one loop that plans, acts and follows.
//!
//! ```text
//!    ┌─▶ Task::next ─┬─▶ plan ─▶ send each move ─▶ Task::finish ─┐
//!    │               └─▶ sleep ─▶ follow the moves under way ────┤
//!    └───────────────────────────────────────────────────────────┘
//! ```
//!
//! The long-running descheduler, `apply` and `evacuate` are each a [`Task`], which says what is to be done
//! and when. Every request that moves a workload is sent from [`Engine::run`].

mod follow;
mod send;
mod source;
mod task;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use descheduler_core::Input;
use descheduler_core::executor::{Attempt, Executor, Fault, Next};
use descheduler_core::model::{Cluster, Name};
use descheduler_core::plan::{Move, Plan};
use descheduler_core::planner::PlanScope;
use descheduler_core::policy::Policy;
use descheduler_core::record::History;
use descheduler_core::usage::Usage;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

pub use self::send::Obstacle;
pub use self::source::PolicySource;
pub use self::task::{Event, Task, Wait, Work};
use crate::act::Actuator;
use crate::recorder::Recorder;
use crate::tell::Reporter;
use crate::watch::Cache;

/// The engine never sleeps for longer before it follows the moves and lets its task look at the cluster.
pub const TICK: Duration = Duration::from_secs(5);
/// How often a round looks whether the moves that it waits for have landed.
const LANDING_PERIOD: Duration = Duration::from_secs(1);
/// How many faults in a row are waited out when somebody is waiting for the process to end.
const FEW_RETRIES: u32 = 3;

pub struct Engine {
    pub cache: Cache,
    pub actuator: Actuator,
    pub reporter: Reporter,
    pub history: History,
    pub recorder: Option<Recorder>,
    /// Read before each move.
    pub source: Option<PolicySource>,
    pub usage: Arc<Usage>,
    /// The latest round's, with the moves that were really made. It is `None` from a round's start until the
    /// round waits or ends.
    pub plan: Option<Arc<Plan>>,
    pub options: Options,
    /// The stuck moves, by pod UID, that we failed to cancel, and when we last tried.
    uncancellable: BTreeMap<Name, Instant>,
    failed_to_aim: Option<Instant>,
}

#[derive(Default)]
pub struct Options {
    /// Plans are made, and nothing is sent or cancelled.
    pub is_dry_run: bool,
    /// Whether a round waits out any number of faults.
    pub retries_for_ever: bool,
    /// How long a migration may take to begin copying.
    pub migration_timeout: Duration,
}

/// One plan, while it is carried out.
pub struct Round<'a> {
    pub policy: Rc<Policy>,
    /// What a new plan would be for.
    pub scope: PlanScope<'a>,
    pub executor: Executor,
}

impl Engine {
    pub fn new(cache: Cache, actuator: Actuator, reporter: Reporter, options: Options) -> Self {
        Self {
            cache,
            actuator,
            reporter,
            options,
            history: History::default(),
            recorder: None,
            source: None,
            usage: Arc::default(),
            plan: None,
            uncancellable: BTreeMap::new(),
            failed_to_aim: None,
        }
    }

    /// Returns once the task is done, or the process is to stop.
    pub async fn run<'a>(&mut self, task: &mut impl Task<'a>) -> Result<()> {
        while !self.is_stopping() {
            let mut round = match task.next(self).await? {
                Work::Plan { policy, cluster, scope } => {
                    let executor = self.make_plan(task, &policy, cluster, scope);
                    Round { policy, scope, executor }
                }
                Work::Make { policy, executor } => {
                    Round { policy, scope: PlanScope::Cycle, executor: *executor }
                }
                Work::Sleep(until) => {
                    self.sleep(task, until).await;
                    continue;
                }
                Work::Done => break,
            };
            if !self.options.retries_for_ever {
                round.executor = round.executor.retrying(FEW_RETRIES);
            }
            let cut_short = if self.options.is_dry_run { None } else { self.execute(task, &mut round).await };
            self.publish_plan(&round);
            task.finish(self, round, cut_short).await?;
        }
        Ok(())
    }

    pub fn is_stopping(&self) -> bool {
        self.actuator.stop.is_cancelled()
    }

    /// Puts a question to the planner, about `cluster` at this moment.
    pub fn ask<T>(&self, policy: &Policy, cluster: &Cluster, question: impl FnOnce(Input<'_>) -> T) -> T {
        question(Input::new(policy, cluster, &self.usage, &self.history, Timestamp::now()))
    }

    /// Follows the moves under way until this time.
    pub async fn wait<'a>(&mut self, task: &mut impl Task<'a>, until: Instant) {
        while Instant::now() < until && !self.is_stopping() {
            self.sleep(task, until).await;
        }
    }

    /// Sleeps for one tick at most.
    async fn sleep<'a>(&mut self, task: &mut impl Task<'a>, until: Instant) {
        let stop = self.actuator.stop.clone();
        let tick = async {
            tokio::select! {
                () = sleep_until(until.min(Instant::now() + TICK)) => {}
                () = task.woken() => {}
            }
            self.follow(task).await;
            task.tick(self).await;
        };
        stop.run_until_cancelled(tick).await;
    }

    fn publish_plan(&mut self, round: &Round<'_>) {
        self.plan = round.executor.plan().map(Arc::new);
    }

    fn make_plan<'a>(
        &mut self,
        task: &mut impl Task<'a>,
        policy: &Policy,
        cluster: Cluster,
        scope: PlanScope<'a>,
    ) -> Executor {
        // A large cluster's plan is too big to hold twice.
        self.plan = None;
        let input = Input::new(policy, &cluster, &self.usage, &self.history, Timestamp::now());
        Executor::new(task.plan(input.with_scope(scope), &mut self.reporter), &cluster)
    }

    /// Does as the executor says. Returns what cut the round short, if anything did.
    async fn execute<'a>(&mut self, task: &mut impl Task<'a>, round: &mut Round<'a>) -> Option<String> {
        let stop = self.actuator.stop.clone();
        loop {
            self.actuator.show_progress();
            if round.executor.remaining().next().is_some() {
                stop.run_until_cancelled(self.actuator.throttle.ready()).await;
            }
            let wait = match self.next_step(round) {
                Next::Send(planned) => {
                    match self.send(task, round, &planned).await {
                        Ok(attempt) => self.answered(task, round, &planned, &attempt).await,
                        Err(Obstacle::Outdated) => {}
                        Err(Obstacle::Fault(fault)) => round.executor.failed(fault, Timestamp::now()),
                        Err(Obstacle::Forbidden(why)) => return Some(ended_early(why)),
                    }
                    continue;
                }
                Next::Taint(changes) => {
                    let changes = changes.into_iter().map(|change| (change.node, change.taints));
                    stop.run_until_cancelled(self.actuator.set_taints(changes)).await;
                    continue;
                }
                Next::Skip(planned, reason) => {
                    info!(v = 2, pod = %planned.pod, %reason, "Skipped a move that no longer holds");
                    task.hear(self, Event::Skipped(&planned, &reason)).await;
                    continue;
                }
                Next::AwaitLanding => Wait { until: Instant::now() + LANDING_PERIOD, fault: None },
                Next::BackOff { until, why } => {
                    let length = until.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
                    warn!(
                        why,
                        seconds = length.as_secs_f64().round(),
                        "Waiting before the rest of the cycle"
                    );
                    Wait { until: Instant::now() + length, fault: Some(why) }
                }
                Next::Done { cut_short } => return cut_short.map(ended_early),
            };
            self.publish_plan(round);
            if !task.wait(self, round, &wait).await || self.is_stopping() {
                return wait.fault;
            }
        }
    }

    fn next_step(&self, round: &mut Round<'_>) -> Next {
        loop {
            if let Some(next) = round.executor.held_back(Timestamp::now()) {
                return next;
            }
            match self.ask_executor(round, Executor::next) {
                Ok(next) => return next,
                Err(fault) => round.executor.failed(fault, Timestamp::now()),
            }
        }
    }

    /// Puts a question to the executor, about the cluster as it is now.
    fn ask_executor<T>(
        &self,
        round: &mut Round<'_>,
        question: impl FnOnce(&mut Executor, &Input<'_>) -> T,
    ) -> Result<T, Fault> {
        let cluster = self.cache.snapshot().map_err(|pause| Fault::Unavailable(pause.message))?;
        let Round { policy, scope, executor } = round;
        Ok(self.ask(policy, &cluster, |input| question(executor, &input.with_scope(*scope))))
    }

    async fn answered<'a>(
        &mut self,
        task: &mut impl Task<'a>,
        round: &mut Round<'a>,
        planned: &Move,
        attempt: &Attempt,
    ) {
        round.executor.answered(attempt, &mut self.history, Timestamp::now());
        self.reporter.attempted(planned, attempt, &round.policy);
        self.reporter.vm_attempted(planned, attempt, round.executor.grounds().0);
        if let Some(recorder) = &mut self.recorder {
            recorder.attempted(attempt, &round.executor, &self.history);
        }
        task.hear(self, Event::Attempted(planned, attempt)).await;
    }
}

fn ended_early(why: String) -> String {
    warn!(why, "Ended the cycle early");
    why
}
