//! The long-running descheduler as a task of the engine: when a cycle is due, and what is told of it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use descheduler_core::executor::Counts;
use descheduler_core::framework::Point;
use descheduler_core::model::Cluster;
use descheduler_core::plan::{Move, Pause, PauseReason, Plan};
use descheduler_core::planner::PlanScope;
use descheduler_core::policy::Policy;
use descheduler_core::preview::{broken_rules, drain_blockers};
use descheduler_core::record::{History, Record};
use descheduler_core::status::CycleSummary;
use descheduler_core::{Input, plan, plan_observed};
use descheduler_runtime::logging::batched;
use tokio::time::Instant;

use super::answers::Answers;
use super::console::ConsoleSupply;
use super::holds::{SeenApprovals, delete_expired_approvals};
use super::inputs::Inputs;
use super::publisher::Publisher;
use super::schedule::Schedule;
use super::triggers::{Trigger, triggers};
use crate::engine::{Engine, Event, Round, TICK, Task, Wait, Work};
use crate::flags::Flags;
use crate::tell::{CycleTrace, PlanLogger, Reporter, Traces, trace_move};
use crate::watch::Cache;
use crate::webhook::Webhook;

pub struct Controller {
    pub flags: Flags,
    pub inputs: Inputs,
    pub schedule: Schedule,
    pub publisher: Publisher,
    pub traces: Traces,
    pub answers: Answers,
    pub webhook: Option<Webhook>,
    pub console: Option<ConsoleSupply>,
    /// The round under way.
    pub cycle: Option<Cycle>,
    /// What the last plan saw.
    pub triggers: BTreeSet<Trigger>,
    pub approvals: SeenApprovals,
}

/// What is told of a round once it is over.
pub struct Cycle {
    scope: PlanScope<'static>,
    started: Instant,
    trace: CycleTrace,
    /// Each profile's strategies, in the order in which they ran.
    strategies: Vec<(String, String, Point)>,
}

impl Task<'static> for Controller {
    async fn next(&mut self, engine: &mut Engine) -> Result<Work<'static>> {
        if self.runs_once() && self.schedule.has_begun() {
            return Ok(Work::Done);
        }
        let Some(scope) = self.schedule.take_due(Instant::now()) else {
            return Ok(Work::Sleep(self.schedule.next_work()));
        };
        if scope == PlanScope::Cycle {
            self.inputs.node_events.mark_unchanged();
        }
        self.cycle = Some(Cycle {
            scope,
            started: Instant::now(),
            trace: self.traces.cycle(),
            strategies: Vec::new(),
        });
        let stop = engine.actuator.stop.clone();
        match stop.run_until_cancelled(self.prepare(engine, scope)).await {
            Some(Ok((policy, cluster))) => Ok(Work::Plan { policy, cluster, scope }),
            Some(Err(pause)) => {
                stop.run_until_cancelled(self.pause(engine, pause, scope)).await;
                self.end_cycle(engine).await;
                Ok(if self.runs_once() { Work::Done } else { Work::Sleep(Instant::now()) })
            }
            None => Ok(Work::Done),
        }
    }

    fn plan(&mut self, input: Input<'_>, reporter: &mut Reporter) -> Plan {
        let Some(cycle) = self.cycle.as_mut().filter(|cycle| cycle.scope.runs_strategies()) else {
            let started = Instant::now();
            let plan = plan(&input);
            self.schedule.planned_step_in(started.elapsed(), Instant::now());
            return plan;
        };
        let input = input.recommending(self.publisher.recommendations());
        let mut logger = PlanLogger::new(&reporter.metrics, &cycle.trace);
        let plan = batched(|| plan_observed(&input, &mut |observation| logger.observe(observation)));
        cycle.strategies = logger.strategies;
        self.approvals = SeenApprovals::of(&input);
        reporter.notes(&plan);
        self.publisher.set_paused(plan.paused.clone());
        plan
    }

    fn permit(&self, cache: &Cache) -> Result<(), String> {
        self.inputs.permit(cache)
    }

    /// Only the stored history can tell our next start that a migration is ours to cancel. So it is stored
    /// as begun before it is, and the next save says what really happened.
    async fn before_migration(&mut self, intended: History) {
        self.publisher.save(intended).await;
    }

    async fn hear(&mut self, engine: &mut Engine, event: Event<'_>) {
        let Event::Attempted(planned, attempt) = event else { return };
        if let Some(cycle) = &self.cycle {
            trace_move(&cycle.trace, planned, attempt);
        }
        if attempt.deleted_the_pod() {
            self.inputs.expect_deletion(planned, Instant::now());
        }
        self.show_health(engine);
    }

    async fn wait(&mut self, engine: &mut Engine, round: &Round<'static>, wait: &Wait) -> bool {
        if round.scope.runs_strategies()
            && let Some(plan) = engine.plan.clone()
        {
            self.summarize(engine, &plan, round.executor.counts(), wait.fault.clone());
        }
        let stop = engine.actuator.stop.clone();
        stop.run_until_cancelled(self.publish(engine)).await;
        engine.wait(self, wait.until).await;
        if self.is_called_off(engine) || self.schedule.due() <= Instant::now() || self.has_new_trigger(engine)
        {
            return false;
        }
        if self.inputs.is_usage_old() {
            stop.run_until_cancelled(self.measure(engine, &round.policy)).await;
        }
        true
    }

    async fn finish(
        &mut self,
        engine: &mut Engine,
        round: Round<'static>,
        cut_short: Option<String>,
    ) -> Result<()> {
        let Some(plan) = engine.plan.clone() else { return Ok(()) };
        let Round { policy, scope, executor } = round;
        if scope.runs_strategies() {
            let mut made: Vec<Move> = executor.made().cloned().collect();
            if self.flags.dry_run {
                made.clone_from(&plan.evictions);
                batched(|| made.iter().for_each(|planned| engine.reporter.would_move(planned)));
            }
            engine.reporter.kept(&plan, &engine.cache.last_seen(), &policy);
            if let Some(cycle) = &self.cycle {
                engine.reporter.totals(&cycle.strategies, &made);
            }
            let failure = cut_short.filter(|_| !self.is_called_off(engine));
            self.summarize(engine, &plan, executor.counts(), failure);
        } else {
            self.show_progress(engine, &plan);
            self.publisher.show_moves(engine, executor.counts().started > 0);
        }
        self.end_cycle(engine).await;
        Ok(())
    }

    fn owns(&self, _: &Record) -> bool {
        true
    }

    async fn woken(&mut self) {
        if !self.flags.react_to_node_events || self.inputs.node_events.changed().await.is_err() {
            return std::future::pending().await;
        }
        self.schedule.node_changed(Instant::now());
    }

    async fn tick(&mut self, engine: &mut Engine) {
        if !self.schedule.take_upkeep(Instant::now()) {
            return;
        }
        self.publisher.set_cache_pause(self.inputs.check(&engine.cache).err());
        let last_cycle = self.publisher.status.last_cycle.as_ref();
        self.publisher.show_moves(engine, last_cycle.is_some_and(|cycle| cycle.in_flight_count > 0));
        self.measure_for_webhook(engine).await;
        self.measure_for_console(engine).await;
        self.publish(engine).await;
        if let Some(policy) = self.inputs.policy_file.last_valid() {
            self.inputs.collector.sample(&policy, || engine.cache.last_seen()).await;
        }
        self.notice_triggers(engine);
        self.notice_holds(engine);
        self.tend_answers(engine).await;
    }
}

impl Controller {
    pub fn runs_once(&self) -> bool {
        self.flags.descheduling_interval.is_zero()
    }

    /// Makes sure of all that a plan reads.
    async fn prepare(
        &mut self,
        engine: &mut Engine,
        scope: PlanScope<'_>,
    ) -> Result<(Rc<Policy>, Cluster), Pause> {
        self.show_health(engine);
        let restored = self.publisher.restore(&mut engine.history).await;
        // A single cycle has no next one to try again in.
        let patience = if self.runs_once() { self.flags.max_view_age } else { Duration::ZERO };
        let policy = self.inputs.sync(&mut engine.cache, patience).await;
        self.publisher.status.policy_hash = self.inputs.policy_file.hash();
        let policy = policy?;
        restored?;
        self.inputs.see_deletions(&engine.cache, self.flags.max_view_age).await?;
        if scope == PlanScope::Cycle || self.inputs.is_usage_old() {
            self.measure(engine, &policy).await?;
        }
        if scope.runs_strategies() && !self.flags.dry_run {
            self.answer_approvals(engine, &policy).await;
            delete_expired_approvals(engine).await;
            engine.actuator.maintain_taints(policy.document().soft_tainter, &engine.cache.last_seen()).await;
        }
        engine.follow(self).await;
        let cluster = self.inputs.snapshot(&mut engine.cache).await?;
        self.triggers = triggers(&cluster);
        if scope.runs_strategies() {
            self.publisher.status.broken_rules = broken_rules(&cluster);
        }
        if scope.runs_strategies() && self.flags.report_drain_blockers {
            self.publisher.status.drain_blockers = drain_blockers(&cluster);
        }
        Ok((policy, cluster))
    }

    pub(super) async fn measure(&mut self, engine: &mut Engine, policy: &Policy) -> Result<(), Pause> {
        engine.usage = self.inputs.measure(policy, &engine.cache.snapshot()?).await.into();
        self.inputs.collector.report(&mut self.publisher.status);
        if self.inputs.collector.failure().is_some() {
            engine.reporter.metrics.counters.usage_errors.inc();
        }
        Ok(())
    }

    async fn pause(&mut self, engine: &mut Engine, pause: Pause, scope: PlanScope<'_>) {
        // A mismatch lasts only as long as a rollout.
        let will_last = pause.reason != PauseReason::PolicyMismatch;
        // The API server often falters in an upgrade, and each time would otherwise bring a whole cycle early.
        let owes_only_a_step = scope == PlanScope::Urgent && pause.reason == PauseReason::StaleView;
        self.triggers = triggers(&engine.cache.last_seen());
        self.suspend_progress(engine, &pause);
        self.publisher.set_paused(Some(pause));
        self.show_health(engine);
        engine.follow(self).await;
        self.publisher.show_moves(engine, true);
        if will_last {
            engine.actuator.remove_taints(&engine.cache.last_seen()).await;
        }
        if owes_only_a_step {
            self.schedule.step_after(Some(TICK), Instant::now());
        } else {
            self.schedule.cycle_failed_to_start(Instant::now());
        }
    }

    async fn end_cycle(&mut self, engine: &mut Engine) {
        self.show_standstill(engine);
        engine.actuator.stop.clone().run_until_cancelled(self.publish(engine)).await;
        if let Some(cycle) = self.cycle.take().filter(|cycle| cycle.scope.runs_strategies()) {
            engine
                .reporter
                .metrics
                .count_cycle(self.publisher.status.paused.is_some(), cycle.started.elapsed());
        }
    }

    fn summarize(&mut self, engine: &mut Engine, plan: &Plan, counts: Counts, cut_short: Option<String>) {
        let mut summary = CycleSummary::from(plan);
        summary.started = counts.started;
        summary.refused = counts.refused;
        summary.cut_short = cut_short;
        self.publisher.status.last_cycle = Some(summary);
        self.show_progress(engine, plan);
        if plan.paused.is_some() {
            self.publisher.set_paused(plan.paused.clone());
        }
        let has_migrated = counts.started > 0 && plan.evictions.iter().any(|made| made.method.migrates());
        self.publisher.show_moves(engine, has_migrated);
    }

    fn is_called_off(&self, engine: &Engine) -> bool {
        engine.is_stopping() || self.inputs.permit(&engine.cache).is_err()
    }

    /// Brings health, gauges, the status ConfigMap and the logbook up to date.
    pub async fn publish(&mut self, engine: &mut Engine) {
        self.show_health(engine);
        self.supply_webhook(engine);
        self.supply_console(engine);
        if !engine.actuator.leads() {
            return;
        }
        self.publisher.save(engine.history.clone()).await;
        // The logbook shares the ConfigMap.
        if self.publisher.is_stored()
            && let Some(recorder) = &mut engine.recorder
        {
            let policy = self.inputs.policy_file.last_valid();
            let gauge = policy.and_then(|policy| self.inputs.collector.gauge(&policy));
            recorder.tend(|| engine.cache.snapshot().ok(), gauge).await;
        }
        self.show_health(engine);
    }

    fn show_health(&self, engine: &Engine) {
        engine.reporter.metrics.gauges.view_age.set(engine.cache.age().unwrap_or_default().as_secs_f64());
        self.publisher.show_health(self.inputs.problem(&engine.cache));
    }
}
