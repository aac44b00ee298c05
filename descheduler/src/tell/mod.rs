//! Tells what was decided and done: logs, metrics, events, traces and the status.

mod answers;
mod events;
mod fullest;
mod help;
mod metrics;
mod plan_log;
mod series;
pub mod status;
#[cfg_attr(not(feature = "otlp"), path = "traces_off.rs")]
mod traces;
mod vm_events;

use std::collections::BTreeSet;
use std::sync::Arc;

use descheduler_core::executor::{Answer, Attempt};
use descheduler_core::framework::Point;
use descheduler_core::model::{Cluster, Key, Kind, Name};
use descheduler_core::plan::{
    Evacuation, EvacuationState, Hold, Kept, Method, Move, Note, Plan, Recommendation, Severity,
};
use descheduler_core::policy::Policy;
use descheduler_core::reason::{Cause, for_tenant};
use descheduler_core::record::{Outcome, Record, Stuck};
use tracing::{error, info, warn};

pub use self::events::{CONTROLLER, Events};
use self::events::{Event, Subject};
pub use self::metrics::Metrics;
use self::metrics::Stage;
pub use self::plan_log::PlanLogger;
pub use self::traces::{CycleTrace, Traces};
use crate::api;

pub struct Reporter {
    pub metrics: Arc<Metrics>,
    /// `None` in a dry run.
    events: Option<Events>,
    /// The last cycle's notes.
    notes: Vec<Note>,
    /// What holds every move.
    standstill: Option<Hold>,
}

impl Reporter {
    pub fn new(metrics: Arc<Metrics>, events: Option<Events>) -> Self {
        Self { metrics, events, notes: Vec::new(), standstill: None }
    }

    pub async fn flush(self) {
        if let Some(events) = self.events {
            events.flush().await;
        }
    }

    /// A note is a warning the first time, and information for as long as it then holds.
    pub fn notes(&mut self, plan: &Plan) {
        for note @ Note { strategy, message, .. } in &plan.notes {
            let strategy = strategy.as_deref();
            match note.severity {
                Severity::Error => error!(strategy, err = message, "Strategy failed"),
                Severity::Warning if !self.notes.contains(note) => warn!(strategy, "{message}"),
                _ => info!(v = 1, strategy, "{message}"),
            }
        }
        self.notes.clone_from(&plan.notes);
    }

    pub fn standstill(&mut self, hold: Option<Hold>) {
        self.metrics.set_held(hold.as_ref().map(|hold| hold.held_by));
        match &hold {
            _ if hold == self.standstill => {}
            Some(hold) => info!(why = %hold, "Every move is held"),
            None => info!("Moves are no longer held"),
        }
        self.standstill = hold;
    }

    pub fn would_move(&self, planned: &Move) {
        log_move(planned, "Evicted pod in dry run mode");
        self.count(planned, "success");
    }

    pub fn attempted(&mut self, planned: &Move, attempt: &Attempt, policy: &Policy) {
        let (pod, reason) = (&planned.pod, &planned.reason);
        match &attempt.answer {
            Answer::AlreadyMoving => return info!(v = 1, %pod, "Pod is already being evacuated"),
            Answer::Evicted | Answer::Migrating => {
                log_move(planned, "Evicted pod");
                self.count(planned, if attempt.answer == Answer::Evicted { "success" } else { "background" });
                if attempt.method != Method::Evacuate {
                    self.publish(pod, &planned.uid, Ok(&planned.strategy), note(&planned.node));
                }
            }
            Answer::Unknown(err) => {
                error!(err, %pod, reason, assumed = "evicted", "Error evicting pod");
                self.count(planned, "error");
            }
            Answer::Refused(err) => {
                error!(err, %pod, reason, "Error evicting pod");
                self.count(planned, "error");
                self.eviction_failed(pod, &planned.uid, &planned.node, err, policy);
            }
        }
        self.metrics
            .count_move(attempt.method, if attempt.is_ours() { Stage::Started } else { Stage::Refused });
    }

    /// Tells what a cycle's last plan left where it is.
    pub fn kept(&mut self, plan: &Plan, cluster: &Cluster, policy: &Policy) {
        self.metrics.show_plan(plan);
        for Recommendation { planned: Move { id, pod, node, target, reason, .. }, hold, .. } in
            &plan.recommendations
        {
            info!(v = 2, %id, %pod, %node, target = target.as_deref(), reason, held = %hold, "Recommended a move");
        }
        let mut told = BTreeSet::new();
        for kept @ Kept { pod, node, profile, strategy, .. } in &plan.kept {
            self.count_kubevirt_block(kept, cluster);
            // As in Go, a cap is told once for whatever it ends: a strategy, a node or one pod.
            let document = policy.document();
            let (scope, limit, ended) = match kept.reason.cause {
                Cause::TotalLimit => ("a descheduling cycle", document.max_no_of_pods_to_evict_total, ""),
                Cause::NodeLimit => ("node", document.max_no_of_pods_to_evict_per_node, &**node),
                Cause::NamespaceLimit => {
                    ("namespace", document.max_no_of_pods_to_evict_per_namespace, &*pod.name)
                }
                _ => continue,
            };
            if limit.is_some() && told.insert((profile, strategy, scope, ended)) {
                let err = format!("maximum number of evicted pods per {scope} reached");
                error!(err, limit, %pod, node = &**node, "Error evicting pod");
                let labels = [&pod.namespace, node, profile, &err.as_str().into(), strategy];
                self.metrics.pods_evicted.inc(labels.map(Name::clone));
                if let Some(found) = cluster.pod(pod) {
                    self.eviction_failed(pod, &found.uid, node, &err, policy);
                }
            }
        }
    }

    pub fn totals(&self, strategies: &[(String, String, Point)], made: &[Move]) {
        let in_background = |made: &Move| made.method.migrates() && self.events.is_some();
        let count = |belongs: &dyn Fn(&Move) -> bool| {
            let of = |is| made.iter().filter(|made| in_background(made) == is && belongs(made)).count();
            (of(false), of(true))
        };
        for group in strategies.chunk_by(|a, b| (&a.0, a.2) == (&b.0, b.2)) {
            let (evicted, requests) = count(&|made| {
                group
                    .iter()
                    .any(|(profile, strategy, _)| *made.profile == **profile && *made.strategy == **strategy)
            });
            let point = format!("{:?}", group[0].2);
            info!(
                v = 1,
                "extension point" = point,
                evictedPods = evicted,
                evictionRequests = requests,
                "Total number of evictions/requests"
            );
        }
        let (evicted, requests) = count(&|_| true);
        info!(v = 1, totalEvicted = evicted, evictionRequests = requests, "Number of evictions/requests");
    }

    pub fn ended(&mut self, record: &Record) {
        let made = &record.made;
        let (workload, node) = (made.workload.to_string(), &*made.node);
        let failure = record.outcome.failure();
        match &record.outcome {
            Outcome::Landed { node: target } => {
                info!(v = 2, workload, node, target = &**target, "Move has ended");
            }
            // Its owner may have shut it down, so this is neither a success nor a failure.
            Outcome::Gone if &*made.workload.kind == Kind::VirtualMachineInstance.name() => {
                return warn!(workload, node, "The VM ended during its move");
            }
            _ => {}
        }
        if let Some(why) = failure {
            warn!(workload, node, why, "Move did not work, so the workload is backed off");
            self.move_failed(made, why);
        }
        if self.events.is_some() {
            self.metrics
                .count_move(made.method, if failure.is_some() { Stage::Failed } else { Stage::Succeeded });
            if made.method.migrates() {
                self.count(made, if failure.is_some() { "error" } else { "success" });
            }
        }
    }

    /// Tells of each node whose evacuation has come to another state.
    pub fn evacuations(&mut self, before: &[Evacuation], now: &[Evacuation]) {
        let is_news =
            |it: &&Evacuation| !before.iter().any(|old| (&old.node, old.state) == (&it.node, it.state));
        for Evacuation { node, state, message, .. } in now.iter().filter(is_news) {
            let reason = match state {
                EvacuationState::Emptying => Ok("Evacuating"),
                EvacuationState::Empty => Ok("Evacuated"),
                EvacuationState::Waiting => Err("EvacuationWaiting"),
                EvacuationState::NotCordoned => Err("EvacuationNeedsCordon"),
                _ => Err("EvacuationBlocked"),
            };
            info!(%node, %state, detail = message, "Evacuation");
            self.publish_on(Subject::Node(node.clone()), reason, format!("Evacuation of {node}: {message}"));
        }
    }

    pub fn cancelled(&self, stuck: &Stuck) {
        info!(vm = %stuck.vm, why = stuck.why, "Cancelled our migration");
        self.metrics.count_move(stuck.record.made.method, Stage::Cancelled);
    }

    pub fn cannot_cancel(&mut self, stuck: &Stuck, err: &api::Error) {
        warn!(vm = %stuck.vm, why = stuck.why, %err, "Cannot cancel our migration, so KubeVirt keeps trying");
        self.move_failed(&stuck.record.made, &format!("{}, and it cannot be cancelled: {err}", stuck.why));
    }

    fn count(&self, made: &Move, result: &str) {
        let labels =
            [&made.pod.namespace, &made.node, &made.profile, &result.into(), &made.strategy.clone().into()];
        self.metrics.pods_evicted.inc(labels.map(Name::clone));
    }

    fn count_kubevirt_block(&self, kept: &Kept, cluster: &Cluster) {
        let reason = match kept.reason.cause {
            Cause::Cooldown => "cooldown",
            Cause::Moving if cluster.pod(&kept.pod).is_some_and(|pod| pod.runs_vm()) => {
                "migration_in_progress"
            }
            _ => return,
        };
        if let Some(cooldown) = kept.reason.cooldown {
            self.metrics.cooldown.observe(cooldown.0.as_secs_f64());
        }
        self.metrics.kubevirt_blocks.inc([kept.pod.namespace.clone(), kept.node.clone(), reason.into()]);
    }

    fn eviction_failed(&mut self, pod: &Key, uid: &Name, node: &str, cause: &str, policy: &Policy) {
        if policy.document().eviction_failure_event_notification {
            self.publish(pod, uid, Err("EvictionFailed"), format!("{} failed: {cause}", note(node)));
        }
    }

    fn move_failed(&mut self, made: &Move, why: &str) {
        let note = format!("moving {} from {} node did not work: {why}", made.workload, made.node);
        self.publish(&made.pod, &made.uid, Err("MoveFailed"), note);
    }

    fn publish(&mut self, pod: &Key, uid: &Name, reason: Result<&str, &str>, note: String) {
        self.publish_on(Subject::Pod { key: pod.clone(), uid: uid.clone() }, reason, note);
    }

    /// An `Err` reason makes a warning.
    fn publish_on(&mut self, subject: Subject, reason: Result<&str, &str>, note: String) {
        if let Some(events) = &mut self.events {
            let (is_warning, Ok(reason) | Err(reason)) = (reason.is_err(), reason);
            let note = match &subject {
                Subject::Pod { key, .. } | Subject::Vm { key, .. } => for_tenant(&note, &key.namespace),
                Subject::Node(_) | Subject::Approval { .. } => note,
            };
            events.publish(Event { subject, is_warning, reason: reason.into(), note });
        }
    }
}

pub fn trace_move(trace: &CycleTrace, planned: &Move, attempt: &Attempt) {
    let attributes = [
        ("podName", &*planned.pod.name),
        ("podNamespace", &*planned.pod.namespace),
        ("node", &*planned.node),
        ("reason", &*planned.reason),
        ("operation", "evict"),
    ];
    let error = match &attempt.answer {
        Answer::Refused(why) | Answer::Unknown(why) => Some(why.as_str()),
        _ => None,
    };
    trace.step("EvictPod", attempt.sent.into(), &attributes, error);
}

fn log_move(made: &Move, message: &str) {
    let Move { pod, reason, strategy, node, profile, target, .. } = made;
    info!(v = 1, %pod, reason, %strategy, %node, %profile, target = target.as_deref(), "{message}");
}

fn note(node: &str) -> String {
    format!("pod eviction from {node} node by sigs.k8s.io/descheduler")
}
