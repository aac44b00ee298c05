use descheduler_core::{
    plan::PauseReason,
    resource::{Condition, Mode, Status, Truth},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Outcome;
use crate::{
    catalog,
    finding::Finding,
    intent::{Intent, Setup},
    rollout::Rollout,
};

pub const AVAILABLE: &str = "Available";
pub const PROGRESSING: &str = "Progressing";
pub const DEGRADED: &str = "Degraded";
pub const PSI_AVAILABLE: &str = "PSIAvailable";
pub const FAILOVER_RESERVE: &str = "FailoverReserve";
/// The one that Red Hat's operator sets, and that runbooks look for.
const CONFIG_DEGRADED: &str = "TargetConfigControllerDegraded";

/// How long a rollout may take, and a cycle be overdue.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

type Entry = (&'static str, Truth, Finding);

pub fn compose(old: &Status, outcome: &Outcome, rollout: &Rollout) -> Vec<Condition> {
    let progress = outcome.waiting.cloned().or_else(|| progress(outcome, rollout));
    let config_fault = match outcome.intent {
        Intent::Stop(why) => outcome.failure.or(Some(why)).cloned(),
        _ => outcome.failure.cloned(),
    };
    let fault = config_fault.clone().or_else(|| match (outcome.intent, &progress) {
        (Intent::LeaveAlone, _) => None,
        (_, Some(progress)) => stall(old, outcome, rollout, progress),
        (Intent::Run(setup), None) => descheduler_fault(old, outcome, setup),
        (_, None) => None,
    });
    let psi = outcome.psi.map_or_else(
        || (Truth::Unknown, Finding::new("NotChecked", "the operator runs no descheduler")),
        |decision| (decision.available, decision.finding.clone()),
    );
    let (available, why) = availability(outcome, rollout);
    let entries = [
        (AVAILABLE, available, why),
        flag(PROGRESSING, progress),
        flag(DEGRADED, fault),
        (PSI_AVAILABLE, psi.0, psi.1),
        flag(CONFIG_DEGRADED, config_fault),
    ];
    let entries = entries.into_iter().chain(super::rules::condition(outcome));
    dated(entries.into_iter().chain(failover_reserve(outcome)), old, outcome.now)
}

/// Only for a resource that asks for a reserve.
fn failover_reserve(outcome: &Outcome) -> Option<Entry> {
    let Intent::Run(setup) = outcome.intent else { return None };
    let hosts = Some(setup.configuration.policy.failover_hosts).filter(|hosts| *hosts > 0)?;
    let failover = outcome.report.and_then(|report| report.last_cycle.as_ref()?.failover.as_ref());
    let (truth, finding) = match failover.map(|failover| (&failover.missing, &failover.unproven)) {
        None => (Truth::Unknown, Finding::new("NotChecked", "the descheduler has not finished a cycle")),
        Some((None, Some(why))) => {
            (Truth::Unknown, Finding::new("NotProven", format!("not proven, as {why}")))
        }
        Some((None, None)) => (
            Truth::True,
            Finding::new("Kept", format!("every workload could restart after {hosts} host(s) failed")),
        ),
        Some((Some(why), _)) => {
            (Truth::False, Finding::new("Missing", format!("{why}; see: descheduler capacity")))
        }
    };
    Some((FAILOVER_RESERVE, truth, finding))
}

pub fn refusal(old: &Status, why: &Finding, now: Timestamp) -> Vec<Condition> {
    let entries = [
        (AVAILABLE, Truth::Unknown, why.clone()),
        flag(DEGRADED, Some(why.clone())),
        flag(CONFIG_DEGRADED, Some(why.clone())),
    ];
    dated(entries, old, now)
}

/// Red Hat's operator sets conditions too, but never `Available`.
pub fn is_ours(status: &Status) -> bool {
    status.conditions.is_empty() || find(status, AVAILABLE).is_some()
}

/// Whether the descheduler has been failing to come up for longer than a rollout takes.
pub fn is_stalled(status: &Status, now: Timestamp) -> bool {
    true_since(status, PROGRESSING).is_some_and(|since| now.duration_since(since) > PATIENCE)
}

pub fn find<'a>(status: &'a Status, kind: &str) -> Option<&'a Condition> {
    status.conditions.iter().find(|condition| condition.kind == kind)
}

fn true_since(status: &Status, kind: &str) -> Option<Timestamp> {
    find(status, kind).filter(|it| it.status == Truth::True).map(|it| it.last_transition_time.0)
}

fn availability(outcome: &Outcome, rollout: &Rollout) -> (Truth, Finding) {
    let pause = outcome.report.and_then(|report| report.paused.as_ref());
    let wait = outcome.report.and_then(|report| report.last_cycle.as_ref()?.wait_for_history());
    let (truth, reason, message) = match (outcome.intent, pause) {
        (Intent::LeaveAlone, _) => (Truth::Unknown, "Unmanaged", "spec.managementState is Unmanaged"),
        (Intent::Remove, _) => (Truth::False, "Removed", "the descheduler was told to go"),
        (Intent::Stop(_), _) => (Truth::False, "Stopped", "nothing is evicted until Degraded is cured"),
        _ if rollout.ready() == 0 || rollout.is_inherited() => (Truth::False, "NotReady", "no pod is ready"),
        (_, Some(pause)) => (Truth::True, "Paused", pause.message.as_str()),
        _ if let Some(wait) = wait => (Truth::True, "WaitingForHistory", wait),
        _ => (Truth::True, "Running", "the descheduler is running"),
    };
    (truth, Finding::new(reason, message))
}

fn progress(outcome: &Outcome, rollout: &Rollout) -> Option<Finding> {
    match outcome.intent {
        Intent::Run(setup) if !rollout.has_reached(&setup.revision) || rollout.ready() == 0 => {
            let doing = match setup.revision.mode {
                Mode::Automatic => "starting the descheduler in Automatic mode",
                Mode::Predictive => "starting the descheduler in Predictive mode",
            };
            Some(Finding::new("RollingOut", doing))
        }
        Intent::Stop(_) if !outcome.facts.pods.is_empty() => {
            Some(Finding::new("Stopping", "waiting for the descheduler's pod to end"))
        }
        _ => None,
    }
}

fn stall(old: &Status, outcome: &Outcome, rollout: &Rollout, progress: &Finding) -> Option<Finding> {
    rollout.refusal().map(|why| Finding::new("PodRefused", why)).or_else(|| {
        let look = format!("kubectl describe pods -n {} -l app=descheduler", outcome.facts.namespace);
        let message = format!("still {} after {PATIENCE:#}; see: {look}", progress.message);
        is_stalled(old, outcome.now).then(|| Finding::new("RolloutStalled", message))
    })
}

fn descheduler_fault(old: &Status, outcome: &Outcome, setup: &Setup) -> Option<Finding> {
    if let Some(pause) = outcome.report.and_then(|report| report.paused.as_ref()) {
        // That one is by design, and ends by itself.
        return (pause.reason != PauseReason::NodesUpdating).then(|| Finding::new("Paused", &pause.message));
    }
    let cycle = outcome.report.and_then(|report| report.last_cycle.as_ref());
    if let Some(why) = cycle.and_then(|cycle| cycle.strategy_failure()) {
        let cause = outcome.report.and_then(|report| report.usage_problem.as_ref());
        let message = cause.map_or_else(|| why.to_owned(), |cause| format!("{why}. {cause}"));
        return Some(Finding::new("StrategyFailed", message));
    }
    if let Some(why) = cycle.and_then(|cycle| cycle.cut_short.as_ref()) {
        return Some(Finding::new(
            "CycleCutShort",
            format!("the last cycle could not make all its moves: {why}"),
        ));
    }
    // A new pod has had no time for a cycle, however old the last one is.
    let settled = find(old, PROGRESSING).filter(|it| it.status == Truth::False)?.last_transition_time.0;
    let since = cycle.map_or(settled, |cycle| cycle.time.max(settled));
    let allowed = SignedDuration::from_secs(setup.spec.interval_seconds().into()) + PATIENCE;
    (outcome.now.duration_since(since) > allowed).then(|| {
        let (namespace, name) = (&outcome.facts.namespace, catalog::DEPLOYMENT.name);
        Finding::new(
            "CycleOverdue",
            format!("a cycle is overdue; see: kubectl logs -n {namespace} deploy/{name}"),
        )
    })
}

fn flag(kind: &'static str, raised: Option<Finding>) -> Entry {
    match raised {
        Some(why) => (kind, Truth::True, why),
        None => (kind, Truth::False, Finding::new("AsExpected", "")),
    }
}

fn dated(entries: impl IntoIterator<Item = Entry>, old: &Status, now: Timestamp) -> Vec<Condition> {
    let condition = |(kind, status, Finding { reason, message }): Entry| {
        let unchanged = find(old, kind).filter(|before| before.status == status);
        let last_transition_time = unchanged.map_or(Time(now), |before| before.last_transition_time.clone());
        Condition { kind: kind.to_owned(), status, reason: reason.to_owned(), message, last_transition_time }
    };
    entries.into_iter().map(condition).collect()
}
