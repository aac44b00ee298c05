use descheduler_core::status::CycleSummary;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::*;
use crate::{
    facts::Mirror,
    intent::{Setup, tests::plain},
};

/// An hourly Predictive descheduler that has rolled out.
struct Scene {
    intent: Intent,
    facts: Facts,
    report: Report,
    status: Status,
}

impl Scene {
    fn new(ready: i32) -> Self {
        let setup = Setup::new(&json!({"profiles": ["AffinityAndTaints"]}), &plain()).unwrap();
        let deployment = json!({
            "spec": {"replicas": 1, "template": {"metadata": {"annotations": crate::builders::map(setup.revision.annotations())}}},
            "status": {"replicas": 1, "updatedReplicas": 1, "readyReplicas": ready},
        });
        let pods = Mirror::of([("pod", Some(setup.revision.clone()))]);
        let facts = Facts { pods, ..plain().with(catalog::DEPLOYMENT, deployment) };
        let report = Report { dry_run: true, ..Report::default() };
        Self { intent: Intent::Run(Box::new(setup)), facts, report, status: Status::default() }
    }

    fn cycle(&mut self, minute: i64, moves: Value) {
        let planned = moves.as_array().map_or(0, Vec::len);
        let cycle = json!({"time": at(minute), "planned": planned, "moves": moves});
        self.report.last_cycle = Some(serde_json::from_value::<CycleSummary>(cycle).unwrap());
    }

    /// Returns whether the status would be written.
    fn pass(&mut self, minute: i64) -> bool {
        let outcome = Outcome {
            intent: &self.intent,
            facts: &self.facts,
            generation: Some(1),
            report: Some(&self.report),
            psi: None,
            waiting: None,
            failure: None,
            now: at(minute),
        };
        let new = compose(&self.status, &outcome);
        let stored = serde_json::from_value(json!(new)).unwrap();
        std::mem::replace(&mut self.status, stored) != new
    }

    fn degraded(&self) -> &str {
        &conditions::find(&self.status, conditions::DEGRADED).unwrap().reason
    }
}

fn at(minute: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute) + SignedDuration::from_millis(1)
}

#[test]
fn cycles_that_come_out_the_same_are_written_every_five_minutes() {
    let mut scene = Scene::new(1);
    let written = [0, 1, 4, 5, 6].map(|minute| {
        scene.cycle(minute, json!([]));
        scene.pass(minute)
    });
    assert_eq!(written, [true, false, false, true, false]);
}

#[test]
fn the_status_is_bounded_whatever_the_report_holds() {
    let long = "x".repeat(5000);
    let planned = json!({
        "pod": long, "uid": "", "workload": {"namespace": long, "kind": long, "name": long}, "node": long,
        "target": long, "method": "evict", "profile": "", "strategy": "", "reason": long,
    });
    let mut scene = Scene::new(1);
    scene.cycle(0, json!(vec![planned; 100]));
    scene.pass(0);
    assert_eq!(scene.status.last_cycle.as_ref().unwrap().moves, 100);
    assert_eq!(scene.status.recommendations.len(), MAX_LISTED);
    assert!(json!(scene.status).to_string().len() < 64 * 1024);
}

#[test]
fn a_cycle_that_could_not_act_is_degraded_until_one_can() {
    let mut scene = Scene::new(1);
    scene.cycle(0, json!([]));
    scene.report.last_cycle.as_mut().unwrap().cut_short = Some("the API server is overloaded".into());
    scene.pass(0);
    assert_eq!(scene.degraded(), "CycleCutShort");
    scene.cycle(1, json!([]));
    scene.pass(1);
    assert_eq!(scene.degraded(), "AsExpected");
}

#[test]
fn a_descheduler_that_stops_cycling_is_degraded() {
    let mut scene = Scene::new(1);
    scene.cycle(0, json!([]));
    for (minute, expected) in [(0, "AsExpected"), (64, "AsExpected"), (66, "CycleOverdue")] {
        scene.pass(minute);
        assert_eq!(scene.degraded(), expected);
    }
}

#[test]
fn a_pod_that_never_gets_ready_is_degraded_once_and_with_an_event() {
    let mut scene = Scene::new(0);
    scene.pass(0);
    assert_eq!(scene.degraded(), "AsExpected");
    let before = scene.status.clone();
    assert!(scene.pass(6) && !scene.pass(7));
    let events = events::between(&before, &scene.status);
    let events: Vec<_> = events.iter().map(|event| (event.warning, event.reason.as_str())).collect();
    assert_eq!(events, [(true, "RolloutStalled")]);
}

#[test]
fn each_move_in_flight_is_counted_once() {
    let workload = |name| json!({"namespace": "a", "kind": "Pod", "name": name});
    let record = |name, method| {
        let made = json!({
            "pod": format!("a/{name}"), "uid": name, "workload": workload(name), "node": "n1",
            "method": method, "profile": "p", "strategy": "s", "reason": "",
        });
        json!({"move": made, "started": at(0), "outcome": {"state": "moving"}})
    };
    let report = json!({
        "lastCycle": {"time": at(0), "inFlightCount": 1, "inFlight": [{"workload": workload("vm"), "node": "n1"}]},
        "history": {"moves": [record("vm", "migrate"), record("web", "evict")]},
    });
    let mut scene = Scene { report: serde_json::from_value(report).unwrap(), ..Scene::new(1) };
    scene.pass(0);
    assert_eq!((scene.status.last_cycle.unwrap().in_flight, scene.status.moves_in_flight.len()), (2, 2));
}
