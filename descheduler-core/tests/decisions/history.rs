//! Outcomes, backoff, and what survives a restart.

use descheduler_core::{
    plan::{Method, Move},
    reason::Cause,
    record::{History, Outcome},
    status::{CycleSummary, Status},
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::build::*;

const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

impl Scene {
    fn begin(&mut self, migration: Option<&str>) -> Vec<Move> {
        let planned = self.plan(&evict_all(json!({}))).evictions;
        for made in &planned {
            let method = if migration.is_some() { Method::Migrate } else { made.method };
            self.history.started(made, method, migration.map(Into::into), self.store.cluster(), self.now);
        }
        planned
    }

    fn observe(&mut self) -> Vec<Outcome> {
        self.history
            .observe(self.store.cluster(), self.now)
            .into_iter()
            .map(|record| record.outcome)
            .collect()
    }

    fn replace(&mut self, old: &str, new: &str, node: &str) {
        self.delete(pod(old, "n1"));
        self.put(pod(new, node).meta(json!({"creationTimestamp": self.now})));
    }

    fn stuck(&self) -> Vec<String> {
        let describe = |stuck: descheduler_core::record::Stuck| {
            let names: Vec<_> = stuck.migrations.iter().map(|(key, _)| &*key.name).collect();
            format!("{names:?} {}", stuck.why)
        };
        self.history.stuck(self.store.cluster(), self.now, PATIENCE).into_iter().map(describe).collect()
    }
}

fn landed(node: &str) -> Outcome {
    Outcome::Landed { node: node.into() }
}

fn failed(why: &str) -> Outcome {
    Outcome::Failed { why: why.to_owned() }
}

fn evacuation(name: &str, phase: &str) -> Value {
    migration(name, "db", phase).annotate("kubevirt.io/evacuationMigration", "n1")
}

#[test]
fn a_replacement_that_comes_back_is_left_alone_for_longer_each_time() {
    let mut scene = Scene::of(nodes(2)).and([pod("web-0", "n1")]);
    for (round, rest) in [10, 20, 40].into_iter().enumerate() {
        assert_eq!(scene.begin(None).len(), 1);
        let next = format!("web-{}", round + 1);
        scene.replace(&format!("web-{round}"), &next, "n1");
        assert_eq!(scene.observe(), [Outcome::CameBack]);

        let stored = Status { history: std::mem::take(&mut scene.history), ..Status::default() };
        scene.history = Status::from_json(&stored.to_json()).unwrap().history;

        scene.now += SignedDuration::from_mins(rest - 1);
        assert_eq!(kept(&scene.plan(&evict_all(json!({}))), &next), Some(Cause::BackedOff));
        scene.now += SignedDuration::from_mins(1);
    }
}

#[test]
fn replicas_are_paired_with_the_node_that_they_returned_to() {
    let mut scene = Scene::of(nodes(3)).and([pod("web-1", "n1"), pod("web-2", "n2")]);
    scene.begin(None);
    scene.replace("web-1", "web-3", "n2");
    scene.replace("web-2", "web-4", "n3");
    scene.observe();
    assert_eq!(
        scene.history.records().iter().map(|record| record.outcome.clone()).collect::<Vec<_>>(),
        [landed("n3"), Outcome::CameBack]
    );
}

#[test]
fn a_young_replica_that_was_there_before_is_no_replacement() {
    let young = pod("web-2", "n1").meta(json!({"creationTimestamp": minute(0)}));
    let mut scene = Scene::of(nodes(2)).and([pod("web-1", "n1"), young]);
    assert_eq!(scene.begin(None).len(), 1);
    assert_eq!(scene.observe(), []);
    scene.replace("web-1", "web-3", "n2");
    assert_eq!(scene.observe(), [landed("n2")]);
}

#[test]
fn a_replacement_that_finds_no_node_is_a_failure_and_none_at_all_is_not() {
    let mut scene = Scene::of(nodes(2)).and([pod("job", "n1"), pod("web-1", "n1")]);
    scene.begin(None);
    scene.delete(pod("job", "n1"));
    scene.replace("web-1", "web-2", "");
    assert_eq!(scene.observe(), []);
    scene.now = minute(10);
    assert_eq!(scene.observe(), [Outcome::Gone, failed("its replacement found no node")]);
}

#[test]
fn a_vm_that_dies_of_its_migration_is_a_failure_and_one_that_is_shut_down_is_not() {
    let outcome = |status: Value| {
        let mut scene = Scene::of(nodes(2)).and(vm("db", "n1"));
        scene.begin(Some("ours"));
        scene.put(vmi("db", "n1").status(status));
        scene.observe()
    };
    let died = json!({"phase": "Failed", "migrationState": {"failed": true, "endTimestamp": minute(0)}});
    assert_eq!(outcome(died), [failed("the migration failed, and the VM no longer runs")]);
    assert_eq!(outcome(json!({"phase": "Succeeded"})), [Outcome::Gone]);
}

#[test]
fn times_from_a_clock_that_ran_ahead_are_not_waited_for() {
    let mut scene = Scene::of(nodes(2)).and([pod("db", "n1"), pod("web", "n1")]);
    scene.now = minute(1_000_000);
    scene.begin(None);
    scene.history.failed("db-uid", "refused", scene.now);
    scene.now = minute(0);
    assert_eq!(scene.observe(), []);
    scene.now = minute(2);
    assert_eq!(scene.observe(), [failed("the pod was not evicted")]);
    assert_eq!(scene.history.backoffs(minute(24 * 60)).count(), 0);
}

#[test]
fn an_eviction_that_never_took_effect_holds_its_cap_for_two_minutes() {
    let mut scene = Scene::of(nodes(2)).and([pod("web", "n1")]);
    scene.begin(None);
    scene.now = minute(1);
    assert_eq!((scene.observe(), scene.plan(&evict_all(json!({}))).in_flight.len()), (vec![], 1));
    scene.now = minute(2);
    assert_eq!(scene.observe(), [failed("the pod was not evicted")]);
}

#[test]
fn a_migration_ends_as_the_cluster_shows() {
    let outcome = |changes: Vec<Value>, minutes| {
        let mut scene = Scene::of(nodes(2)).and(vm("db", "n1"));
        scene.begin(Some("ours"));
        scene.now = minute(minutes);
        scene.and(changes).observe()
    };
    assert_eq!(outcome(vec![], 1), []);
    assert_eq!(outcome(vec![], 2), [failed("the migration never began")]);
    assert_eq!(outcome(vec![migration("ours", "db", "Running")], 60), []);
    assert_eq!(outcome(vec![migration("ours", "db", "Succeeded")], 1), []);
    assert_eq!(outcome(vec![vmi("db", "n2")], 1), [landed("n2")]);
    let broken = json!({"migrationState": {"completed": true, "failed": true, "failureReason": "link down", "endTimestamp": minute(1)}});
    assert_eq!(outcome(vec![vmi("db", "n1").status(broken)], 1), [failed("the migration failed: link down")]);
}

#[test]
fn only_our_own_waiting_migration_gets_stuck() {
    let mut scene = Scene::of(nodes(2)).and(vm("db", "n1"));
    scene.begin(Some("ours"));
    scene.put(migration("ours", "db", "Scheduling"));
    assert_eq!(scene.stuck(), NOTHING);
    scene.now = minute(5);
    assert_eq!(scene.stuck(), [r#"["ours"] the migration did not begin within 5m"#]);
    scene.put(migration("ours", "db", "Running"));
    assert_eq!(scene.stuck(), NOTHING);
    scene.delete(migration("ours", "db", "Running"));
    scene.put(migration("theirs", "db", "Scheduling"));
    assert_eq!(scene.stuck(), NOTHING);
}

#[test]
fn an_evacuation_that_keeps_failing_is_stuck_unless_its_node_is_being_drained() {
    let mut scene = Scene::of(nodes(2)).and(vm("db", "n1"));
    scene.begin(None);
    let mut scene = scene.and([
        vmi("db", "n1").status(json!({"evacuationNodeName": "n1"})),
        evacuation("e1", "Failed"),
        evacuation("e2", "Pending"),
    ]);
    assert_eq!((scene.observe(), scene.stuck()), (vec![], vec![]));
    let scene = scene.and([evacuation("e2", "Failed"), evacuation("e3", "Pending")]);
    assert_eq!(scene.stuck(), [r#"["e3"] the migration failed 2 times"#]);
    assert_eq!(scene.and([node("n1").spec(json!({"unschedulable": true}))]).stuck(), NOTHING);
}

#[test]
fn the_history_stays_bounded_and_keeps_migrations_in_flight() {
    let long = "x".repeat(240);
    let pods = (0..1500).map(|index| pod(&format!("{long}{index}"), "n1"));
    let mut scene = Scene::of(nodes(2)).and(vm("db", "n1")).and(pods);
    for made in scene.begin(None).iter().filter(|made| made.vm().is_none()) {
        scene.history.failed(&made.uid, &long, scene.now);
    }
    scene.observe();
    assert_eq!(scene.history.records().len(), 500);
    assert_eq!(&*scene.history.records()[0].made.pod.name, "db");
    let status = Status {
        last_cycle: Some(CycleSummary::from(&scene.plan(&evict_all(json!({}))))),
        history: std::mem::take(&mut scene.history),
        ..Status::default()
    };
    assert!(status.to_json().len() < 1 << 20);

    // The backoffs that did not fit hold all the same.
    scene.history = Status::from_json(&status.to_json()).unwrap().history;
    assert!(scene.history.backoffs(scene.now).count() < 1500);
    assert_eq!(&*scene.history.records()[0].made.pod.name, "db");
    assert_eq!(moves(&scene.plan(&evict_all(json!({})))), NOTHING);
}

#[test]
fn however_many_workloads_come_back_none_is_moved_before_its_backoff_ends() {
    for count in [650, 2050] {
        let name = |index, round| format!("app{index}-{round}");
        let mut scene = Scene::of(nodes(2)).and((0..count).map(|index| pod(&name(index, 0), "n1")));
        for (round, rest) in [10, 20].into_iter().enumerate() {
            assert_eq!(scene.begin(None).len(), count);
            (0..count).for_each(|index| scene.replace(&name(index, round), &name(index, round + 1), "n1"));
            assert_eq!(scene.observe().len(), count);
            scene.now += SignedDuration::from_mins(rest - 1);
            assert_eq!(scene.plan(&evict_all(json!({}))).kept_by_cause(), [(Cause::BackedOff, count)].into());
            scene.now += SignedDuration::from_mins(1);
        }
    }
}

#[test]
fn a_status_stored_as_version_1_opens_whole() {
    let stored = include_str!("cases/status-v1.json");
    let status = Status::from_json(stored).unwrap();
    assert_ne!(status.history, History::default());
    assert_eq!(
        serde_json::from_str::<Value>(&status.to_json()).unwrap(),
        serde_json::from_str::<Value>(stored).unwrap()
    );
    assert!(Status::from_json(r#"{"version": 2}"#).unwrap_err().to_string().contains("version 2"));
    assert!(Status::from_json(&stored[..200]).unwrap_err().to_string().contains("damaged"));
}

#[test]
fn a_move_stays_pending_while_its_vm_or_its_migration_cannot_be_read() {
    for object in [vmi("db", "n1"), migration("ours", "db", "Pending")] {
        let mut scene = Scene::of(nodes(2)).and(vm("db", "n1"));
        scene.begin(Some("ours"));
        scene.put(migration("ours", "db", "Pending"));
        assert_eq!(scene.observe(), []);
        scene.store.apply(kind_of(&object), &object.spec(json!(7)).to_string()).unwrap_err();
        assert_eq!(scene.observe(), []);
        scene.put(vmi("db", "n2"));
        scene.put(migration("ours", "db", "Succeeded"));
        assert_eq!(scene.observe(), [landed("n2")]);
    }
}
