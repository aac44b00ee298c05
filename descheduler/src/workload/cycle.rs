//! One cycle: make sure of the inputs, plan, act, and plan again after each refusal.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use descheduler_core::model::{Cluster, Name};
use descheduler_core::plan::{Move, Pause, PauseReason, Plan};
use descheduler_core::policy::Policy;
use descheduler_core::preview::drain_blockers;
use descheduler_core::reason::Cause;
use descheduler_core::status::CycleSummary;
use descheduler_core::{Input, Refusals, plan, plan_observed};
use descheduler_runtime::lease::Leader;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::Workload;
use crate::act::{Answer, Guards, Obstacle};
use crate::tell::{CycleTrace, Narrator};

/// How long the watches may take to show our own evictions.
const CATCH_UP: Duration = Duration::from_secs(5);
/// Each refusal costs a plan. Past this many, the cluster is telling us something.
const MAX_REFUSALS: usize = 1000;
/// After this many moves in a row that no longer hold, the snapshot has had its day.
const MAX_STALE_STREAK: usize = 20;
/// After this many unclear answers in a row, we no longer know what we are doing to the cluster.
const MAX_UNKNOWN_STREAK: usize = 3;

/// What a cycle has done so far.
#[derive(Default)]
struct Progress {
    /// Each move that counts against the caps, and whether it goes on in the background.
    made: Vec<(Move, bool)>,
    refusals: Refusals,
    started: usize,
    refused: usize,
    stale_streak: usize,
    unknown_streak: usize,
}

impl Progress {
    fn reason_to_stop(&self) -> Option<&'static str> {
        [
            (self.refusals.len() >= MAX_REFUSALS, "too many moves were refused"),
            (self.stale_streak >= MAX_STALE_STREAK, "the cluster has changed too much since the plan"),
            (self.unknown_streak >= MAX_UNKNOWN_STREAK, "the API server keeps giving no clear answer"),
        ]
        .into_iter()
        .find_map(|(holds, why)| holds.then_some(why))
    }
}

/// What all the moves of a cycle share.
struct Cycle<'a> {
    policy: &'a Policy,
    cluster: &'a Cluster,
    trace: &'a CycleTrace,
}

#[derive(PartialEq)]
enum Step {
    Done,
    /// The rest of the plan is void.
    Refused,
}

impl Workload {
    /// Returns whether it got as far as planning.
    pub(super) async fn cycle(&mut self) -> bool {
        let (started, trace, stop) = (Instant::now(), self.traces.cycle(), self.stop.clone());
        self.show_health();
        let Some(inputs) = stop.run_until_cancelled(self.prepare()).await else { return false };
        let has_planned = inputs.is_ok();
        match inputs {
            Ok((policy, cluster)) => self.plan_and_act(&policy, &cluster, &trace).await,
            Err(pause) => {
                // A mismatch lasts only as long as a rollout.
                let will_last = pause.reason != PauseReason::PolicyMismatch;
                self.set_paused(Some(pause));
                self.show_health();
                let tidy = async {
                    self.follow_moves().await;
                    if will_last {
                        self.remove_taints().await;
                    }
                };
                stop.run_until_cancelled(tidy).await;
            }
        }
        stop.run_until_cancelled(self.publish()).await;
        self.teller.metrics.count_cycle(self.status.paused.is_some(), started.elapsed());
        has_planned
    }

    async fn prepare(&mut self) -> Result<(Rc<Policy>, Cluster), Pause> {
        let restored = self.restore().await;
        let policy = self.policy_file.load();
        self.status.policy_hash = self.policy_file.hash();
        let policy = policy?;
        self.view.follow(policy.needs().kinds.iter().copied()).await;
        if self.flags.descheduling_interval.is_zero() {
            // There is no next cycle to try again in.
            let _ = timeout(self.flags.max_view_age, self.view.recovered()).await;
        }
        self.view.check()?;
        restored?;
        self.see_own_evictions().await?;

        self.meter.measure(&policy, &self.view.snapshot()?).await;
        self.status.pressure = self.meter.pressure().cloned();
        if self.meter.failure().is_some() {
            self.teller.metrics.counters.usage_errors.inc();
        }
        self.cancel_stuck_moves().await;
        // Those may have taken a while.
        let cluster = self.view.snapshot()?;
        self.observe_moves(&cluster);
        Ok((policy, cluster))
    }

    async fn restore(&mut self) -> Result<(), Pause> {
        if let Some(store) = self.store.as_ref().filter(|_| !self.is_restored) {
            let stored = store
                .load()
                .await
                .map_err(|err| stale(format!("cannot read the status ConfigMap: {err}")))?;
            self.status.history = stored.unwrap_or_default().history;
        }
        self.is_restored = true;
        Ok(())
    }

    /// A view that lacks our last evictions would have us make as many again.
    async fn see_own_evictions(&mut self) -> Result<(), Pause> {
        let Some((pods, written)) = &self.unseen else { return Ok(()) };
        let are_leaving = |cluster: &Cluster| {
            pods.iter()
                .all(|(key, uid)| cluster.pod(key).is_none_or(|pod| pod.uid != *uid || pod.terminating))
        };
        if !self.view.caught_up(*written, CATCH_UP.min(self.flags.max_view_age / 3), are_leaving).await {
            return Err(stale("the view of pods does not show our last evictions yet".to_owned()));
        }
        self.unseen = None;
        Ok(())
    }

    async fn plan_and_act(&mut self, policy: &Policy, cluster: &Cluster, trace: &CycleTrace) {
        // Every plan of this cycle starts from the same moment.
        let (now, history) = (Timestamp::now(), self.status.history.clone());
        let mut narrator = Narrator::new(&self.teller.metrics, trace);
        let input = Input::new(policy, cluster, self.meter.usage(), &history, now);
        let mut current = plan_observed(&input, &mut |observation| narrator.observe(observation));
        let strategies = narrator.strategies;
        self.teller.notes(&current);
        self.set_paused(current.paused.clone());
        self.show_health();

        let (mut progress, mut cut_short) = (Progress::default(), None);
        if self.flags.dry_run {
            current.evictions.iter().for_each(|planned| self.teller.would_move(planned));
            progress.made = current.evictions.iter().map(|planned| (planned.clone(), false)).collect();
        } else {
            self.stop.clone().run_until_cancelled(self.write_taints(policy, &current)).await;
            let cycle = Cycle { policy, cluster, trace };
            loop {
                match self.follow(&current, &cycle, &mut progress).await {
                    Ok(Step::Done) => break,
                    Ok(Step::Refused) => {
                        let input = Input::new(policy, cluster, self.meter.usage(), &history, now);
                        current = plan(&input.refusing(&progress.refusals));
                    }
                    Err(why) => {
                        warn!(why, "Ended the cycle early");
                        let was_asked_for = self.stop.is_cancelled() || !self.policy_file.is_unchanged();
                        cut_short = (!was_asked_for).then_some(why);
                        break;
                    }
                }
            }
        }

        self.teller.kept(&current, cluster, policy);
        self.teller.totals(&strategies, &progress.made);
        let mut summary = CycleSummary::from(&current);
        (summary.started, summary.refused, summary.cut_short) =
            (progress.started, progress.refused, cut_short);
        self.status.last_cycle = Some(summary);
        if self.flags.report_drain_blockers {
            self.status.drain_blockers = drain_blockers(cluster);
        }
        self.show_moves(progress.made.iter().any(|(_, in_background)| *in_background));
    }

    /// Makes a plan's moves until one is refused. An error says why the cycle must end.
    async fn follow(
        &mut self,
        plan: &Plan,
        cycle: &Cycle<'_>,
        progress: &mut Progress,
    ) -> Result<Step, String> {
        let made: HashSet<Name> = progress.made.iter().map(|(made, _)| made.uid.clone()).collect();
        let (known, remaining): (Vec<_>, Vec<_>) =
            plan.evictions.iter().partition(|planned| made.contains(&planned.uid));
        // The new plan's caps would not count a move that it has forgotten.
        if known.len() < made.len()
            || remaining.iter().any(|planned| progress.refusals.contains_key(&planned.uid))
        {
            return Err("a plugin chose differently when asked again".to_owned());
        }
        for planned in remaining {
            if let Some(why) = progress.reason_to_stop() {
                return Err(why.to_owned());
            }
            if self.make(planned, cycle, progress).await? == Step::Refused {
                return Ok(Step::Refused);
            }
        }
        Ok(Step::Done)
    }

    async fn make(
        &mut self,
        planned: &Move,
        cycle: &Cycle<'_>,
        progress: &mut Progress,
    ) -> Result<Step, String> {
        let &Cycle { policy, cluster, trace } = cycle;
        self.show_health();
        let permit =
            || match (self.policy_file.is_unchanged(), self.leader.as_ref().is_none_or(Leader::is_held)) {
                (_, false) => Err("the Lease was lost".to_owned()),
                (false, _) => Err("the policy file has changed".to_owned()),
                (true, true) => Ok(()),
            };
        let (usage, history) = (self.meter.usage(), &self.status.history);
        let guards =
            Guards { view: &self.view, planned_on: cluster, policy, usage, history, permit: &permit };
        // Only the stored history can tell our next start that a migration is ours to cancel. So it is stored
        // as begun before it is, and the next save says what really happened.
        let store_intent = async |method, migration| {
            if let Some(store) = self.store.as_mut().filter(|_| permit().is_ok()) {
                let mut intended = self.status.clone();
                intended.history.started(planned, method, migration, cluster, Timestamp::now());
                store.save(&intended).await;
            }
        };
        let attempt = match self.actor.carry_out(planned, &guards, store_intent).await {
            Ok(attempt) => attempt,
            Err(Obstacle::Halt(why)) => return Err(why),
            Err(Obstacle::Stale(reason)) => {
                info!(v = 2, pod = %planned.pod, %reason, "Skipped a move that no longer holds");
                progress.stale_streak += 1;
                progress.refusals.insert(planned.uid.clone(), reason);
                return Ok(Step::Refused);
            }
        };
        attempt.record(planned, cluster, &mut self.status.history);
        self.teller.attempted(planned, &attempt, policy);
        trace_move(trace, planned, attempt.sent.into(), &attempt.answer);
        let is_unknown = matches!(attempt.answer, Answer::Unknown(_));
        progress.unknown_streak = if is_unknown { progress.unknown_streak + 1 } else { 0 };
        progress.stale_streak = 0;
        if let Answer::Refused(why) = &attempt.answer {
            progress.refused += 1;
            progress.refusals.insert(planned.uid.clone(), Cause::Refused.with(why));
            return Ok(Step::Refused);
        }

        progress.made.push((planned.clone(), attempt.method.migrates()));
        progress.started += usize::from(attempt.is_ours());
        if attempt.deleted_the_pod() {
            let mut pods = self.unseen.take().map(|(pods, _)| pods).unwrap_or_default();
            pods.push((planned.pod.clone(), planned.uid.clone()));
            self.unseen = Some((pods, Instant::now()));
        }
        Ok(Step::Done)
    }
}

fn trace_move(trace: &CycleTrace, planned: &Move, start: SystemTime, answer: &Answer) {
    let attributes = [
        ("podName", &*planned.pod.name),
        ("podNamespace", &*planned.pod.namespace),
        ("node", &*planned.node),
        ("reason", &*planned.reason),
        ("operation", "evict"),
    ];
    let error = match answer {
        Answer::Refused(why) | Answer::Unknown(why) => Some(why.as_str()),
        _ => None,
    };
    trace.step("EvictPod", start, &attributes, error);
}

fn stale(message: String) -> Pause {
    Pause { reason: PauseReason::StaleView, message }
}
