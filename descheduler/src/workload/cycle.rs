//! One cycle: make sure of the inputs, plan, and drive the executor.

use std::rc::Rc;
use std::time::Duration;

use descheduler_core::model::Cluster;
use descheduler_core::plan::{Move, Pause, PauseReason, Plan};
use descheduler_core::policy::Policy;
use descheduler_core::preview::drain_blockers;
use descheduler_core::status::CycleSummary;
use descheduler_core::{Input, plan_observed};
use descheduler_core::{
    executor::{Counts, Executor},
    planner::Agenda,
};
use descheduler_runtime::logging::batched;
use jiff::Timestamp;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Controller;
use super::evacuation::orders;
use super::holds::Seen;
use crate::act::{FEW_RETRIES, Live, Progress};
use crate::tell::{CycleTrace, PlanLogger, trace_move};

/// How often a cycle looks whether the moves that it waits for have landed.
const LANDING_PERIOD: Duration = Duration::from_secs(1);
/// A cycle that is taken up again measures afresh if its usage is older than this.
const USAGE_LIFETIME: Duration = Duration::from_secs(120);

impl Controller {
    pub(super) async fn cycle(&mut self, agenda: Agenda<'_>) {
        let (started, trace, stop) = (Instant::now(), self.traces.cycle(), self.actuator.stop());
        self.show_health();
        let Some(inputs) = stop.run_until_cancelled(self.prepare(agenda)).await else { return };
        match inputs {
            Ok((policy, cluster)) => {
                stop.run_until_cancelled(self.delete_expired_approvals(&cluster)).await;
                self.plan_and_act(&policy, cluster, agenda, &trace).await;
            }
            Err(pause) => drop(stop.run_until_cancelled(self.pause(pause)).await),
        }
        self.show_standstill();
        stop.run_until_cancelled(self.publish()).await;
        self.reporter.metrics.count_cycle(self.publisher.status.paused.is_some(), started.elapsed());
    }

    pub(super) async fn prepare(&mut self, agenda: Agenda<'_>) -> Result<(Rc<Policy>, Cluster), Pause> {
        let restored = self.publisher.restore().await;
        // A single cycle has no next one to try again in.
        let patience = if self.runs_once() { self.flags.max_view_age } else { Duration::ZERO };
        let policy = self.inputs.sync(patience).await;
        self.publisher.status.policy_hash = self.inputs.policy_file.hash();
        let policy = policy?;
        restored?;
        self.inputs.see_deletions(self.flags.max_view_age).await?;
        if agenda == Agenda::Cycle || self.is_usage_old() {
            self.measure(&policy).await?;
        }
        self.follow_moves().await;
        let cluster = self.inputs.snapshot().await?;
        self.orders = orders(&cluster);
        Ok((policy, cluster))
    }

    fn is_usage_old(&self) -> bool {
        self.measured.is_none_or(|measured| measured.elapsed() > USAGE_LIFETIME)
    }

    async fn measure(&mut self, policy: &Policy) -> Result<(), Pause> {
        let collector = &mut self.inputs.collector;
        collector.measure(policy, &self.inputs.cache.snapshot()?).await;
        collector.report(&mut self.publisher.status);
        if collector.failure().is_some() {
            self.reporter.metrics.counters.usage_errors.inc();
        }
        self.measured = Some(Instant::now());
        Ok(())
    }

    pub(super) async fn pause(&mut self, pause: Pause) {
        // A mismatch lasts only as long as a rollout.
        let will_last = pause.reason != PauseReason::PolicyMismatch;
        self.suspend_evacuations(&pause);
        self.publisher.set_paused(Some(pause));
        self.show_health();
        self.follow_moves().await;
        self.show_moves(true);
        if will_last {
            self.actuator.remove_taints(&self.inputs.cache.last_seen()).await;
        }
        self.schedule.cycle_failed_to_start(Instant::now());
    }

    async fn plan_and_act(
        &mut self,
        policy: &Policy,
        cluster: Cluster,
        agenda: Agenda<'_>,
        trace: &CycleTrace,
    ) {
        let mut logger = PlanLogger::new(&self.reporter.metrics, trace);
        let (usage, history) = (self.inputs.collector.usage(), &self.publisher.status.history);
        let input = Input::new(policy, &cluster, usage, history, Timestamp::now());
        let input = input.with_agenda(agenda).recommending(self.recommendations());
        let plan = batched(|| plan_observed(&input, &mut |observation| logger.observe(observation)));
        self.seen = Seen::by(&input);
        let strategies = logger.strategies;
        self.reporter.notes(&plan);
        self.publisher.set_paused(plan.paused.clone());
        if self.flags.report_drain_blockers {
            self.publisher.status.drain_blockers = drain_blockers(&cluster);
        }

        if self.flags.dry_run {
            batched(|| plan.evictions.iter().for_each(|planned| self.reporter.would_move(planned)));
            self.reporter.kept(&plan, &cluster, policy);
            self.reporter.totals(&strategies, &plan.evictions);
            return self.summarize(&plan, Counts::default(), None);
        }
        let retries = if self.runs_once() { FEW_RETRIES } else { u32::MAX };
        let mut executor = Executor::new(plan, &cluster).retrying(retries);
        self.actuator.maintain_taints(policy.document().soft_tainter, &cluster).await;
        // The executor may go on for long, and moves on to newer snapshots.
        drop(cluster);
        let cut_short = self.execute(&mut executor, policy, agenda, trace).await;
        let Some(plan) = executor.plan() else { return };
        self.reporter.kept(&plan, &self.inputs.cache.last_seen(), policy);
        self.reporter.totals(&strategies, &executor.made().cloned().collect::<Vec<Move>>());
        self.summarize(&plan, executor.counts(), cut_short);
    }

    /// Returns the fault that cut the cycle short, if one did.
    pub(super) async fn execute(
        &mut self,
        executor: &mut Executor,
        policy: &Policy,
        agenda: Agenda<'_>,
        trace: &CycleTrace,
    ) -> Option<String> {
        loop {
            self.show_health();
            let (wait, fault) = match self.advance(executor, policy, agenda).await {
                Progress::Attempted(planned, attempt) => {
                    executor.answered(&attempt, &mut self.publisher.status.history, Timestamp::now());
                    self.reporter.attempted(&planned, &attempt, policy);
                    self.record_attempt(&planned, &attempt, executor);
                    trace_move(trace, &planned, &attempt);
                    if attempt.deleted_the_pod() {
                        self.inputs.expect_deletion(&planned, Instant::now());
                    }
                    continue;
                }
                Progress::Skipped(planned, reason) => {
                    info!(v = 2, pod = %planned.pod, %reason, "Skipped a move that no longer holds");
                    continue;
                }
                Progress::AwaitingLanding => (LANDING_PERIOD, None),
                Progress::BackingOff { wait, why } => {
                    warn!(why, seconds = wait.as_secs_f64().round(), "Waiting before the rest of the cycle");
                    (wait, Some(why))
                }
                Progress::Done { cut_short } => {
                    let why = cut_short?;
                    warn!(why, "Ended the cycle early");
                    return Some(why).filter(|_| !self.was_called_off());
                }
            };

            if let Some(plan) = executor.plan().filter(|_| agenda.runs_strategies()) {
                self.summarize(&plan, executor.counts(), fault.clone());
            }
            let (stop, until) = (self.actuator.stop(), Instant::now() + wait);
            stop.run_until_cancelled(self.publish()).await;
            self.rest(|_| until).await;
            if self.was_called_off() || self.schedule.due() <= Instant::now() {
                return fault;
            }
            stop.run_until_cancelled(self.keep_up()).await;
            if self.is_usage_old() {
                stop.run_until_cancelled(self.measure(policy)).await;
            }
        }
    }

    async fn advance(&mut self, executor: &mut Executor, policy: &Policy, agenda: Agenda<'_>) -> Progress {
        let (inputs, status, store) = (&self.inputs, &self.publisher.status, &mut self.publisher.store);
        let permit = || inputs.permit();
        let (cache, usage) = (&inputs.cache, inputs.collector.usage());
        let live = Live { cache, policy, usage, history: &status.history, agenda, permit: &permit };
        // Only the stored history can tell our next start that a migration is ours to cancel. So it is stored
        // as begun before it is, and the next save says what really happened.
        let store_intent = async |planned: Move, method, migration| {
            if let Some(store) = store.as_mut() {
                let mut intended = status.clone();
                intended.history.started(&planned, method, migration, &cache.last_seen(), Timestamp::now());
                store.save(&intended).await;
            }
        };
        self.actuator.advance(executor, &live, store_intent).await
    }

    fn was_called_off(&self) -> bool {
        self.actuator.stop().is_cancelled() || self.inputs.permit().is_err()
    }

    fn summarize(&mut self, plan: &Plan, counts: Counts, cut_short: Option<String>) {
        let mut summary = CycleSummary::from(plan);
        (summary.started, summary.refused, summary.cut_short) = (counts.started, counts.refused, cut_short);
        self.publisher.status.last_cycle = Some(summary);
        self.show_evacuations(plan.evacuations.clone());
        if plan.paused.is_some() {
            self.publisher.set_paused(plan.paused.clone());
        }
        self.show_moves(counts.started > 0 && plan.evictions.iter().any(|made| made.method.migrates()));
    }
}
