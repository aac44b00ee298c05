//! Keeping the model up to date, whatever the API sends.

use descheduler_core::{NodeEvent, model::Kind, plan::SoftTaint, reason::Cause, redact};
use serde_json::{Value, json};

use crate::build::*;

#[test]
fn a_relist_drops_what_it_does_not_show_and_leaves_snapshots_alone() {
    let mut scene = Scene::of([pod("a", "n1"), pod("b", "n1")]);
    let snapshot = scene.store.cluster().clone();
    scene.store.begin_relist(Kind::Pod);
    scene.put(pod("b", "n1"));
    scene.put(pod("c", "n1"));
    assert_eq!(scene.store.cluster().pods().count(), 3);
    scene.store.finish_relist(Kind::Pod);
    assert_eq!(scene.store.cluster().pods().map(|pod| &*pod.key.name).collect::<Vec<_>>(), ["b", "c"]);
    assert_eq!(snapshot.pods().map(|pod| &*pod.key.name).collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn whatever_depends_on_an_unreadable_object_is_left_alone_until_it_is_mended() {
    let policy = evict_all(json!({"nodeFit": true}));
    let cases = [
        (pod("odd", "n2"), json!({"overhead": {"cpu": "lots"}}), Cause::NoFit),
        (
            budget("db", 1),
            json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}),
            Cause::Budget,
        ),
    ];
    for (object, damage, cause) in cases {
        let mut scene = Scene::of(nodes(2)).and([pod("web", "n1")]);
        let error =
            scene.store.apply(kind_of(&object), &object.clone().spec(damage).to_string()).unwrap_err();
        let plan = scene.plan(&policy);
        assert_eq!((moves(&plan), kept(&plan, "web")), (vec![], Some(cause)));
        assert!(notes(&plan).contains(&error.key.unwrap().to_string()));
        assert_eq!(kept(&scene.and([object]).plan(&policy), "web"), None);
    }
}

#[test]
fn node_events_are_never_set_off_by_heartbeats_or_our_own_taints() {
    let event = |old: Value, new: Value| {
        Scene::of([old]).store.apply(Kind::Node, &new.to_string()).unwrap().node_event
    };
    let n1 = || node("n1");
    let ready =
        |status| json!({"conditions": [{"type": "Ready", "status": status, "lastHeartbeatTime": minute(1)}]});
    assert_eq!(event(node("n2"), n1()), Some(NodeEvent::Joined));
    assert_eq!(event(n1().status(ready("False")), n1()), Some(NodeEvent::Joined));
    assert_eq!(event(n1().spec(json!({"unschedulable": true})), n1()), Some(NodeEvent::Uncordoned));
    assert_eq!(event(n1(), n1().tainted("old", "NoSchedule")), Some(NodeEvent::Tainted));
    assert_eq!(event(n1(), n1().label("disk", "ssd")), Some(NodeEvent::Relabelled));
    assert_eq!(event(n1(), n1().status(ready("True"))), None);
    assert_eq!(event(n1(), n1().tainted(SoftTaint::Overutilized.key(), SoftTaint::EFFECT)), None);
}

#[test]
fn redaction_leaves_nothing_that_decisions_do_not_read() {
    let container =
        json!({"image": "app", "args": ["--password=hunter2"], "env": [{"name": "KEY", "value": "hunter2"}]});
    let pod = pod("web", "n1")
        .annotate("note", "hunter2")
        .annotate(EVICT, "")
        .spec(json!({"containers": [container]}));
    let vm = vmi("db", "n1").spec(json!({"volumes": [{"cloudInitNoCloud": {"userData": "hunter2"}}]}));
    let redacted = [pod, vm].map(|object| redact(kind_of(&object), &object.to_string()).unwrap());
    assert!(!json!(redacted).to_string().contains("hunter2"));
    assert_eq!(redacted[0]["metadata"]["annotations"], json!({EVICT: ""}));
}
