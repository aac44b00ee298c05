//! Explanations, drains and looking ahead.

use descheduler_core::{
    model::Kind,
    preview::drain_together,
    preview::{Drain, Ending, Fate, drain, drain_blockers, explain, look_ahead},
    reason::Cause,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::build::*;

fn low_utilization() -> Value {
    policy(
        "LowNodeUtilization",
        json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}),
        json!({"nodeFit": true}),
    )
}

#[test]
fn an_explanation_rules_out_each_node_as_the_strategy_did() {
    let sized = |name, node, cpu: u32| pod(name, node).requests(json!({"cpu": cpu}));
    let scene = Scene::of(nodes(4)).and([
        sized("web", "n1", 6),
        sized("mid", "n2", 3),
        node("n4").spec(json!({"unschedulable": true})),
    ]);
    let policy = parse(&low_utilization());
    let explanation = explain(&scene.input(&policy), &"shop/web".into()).unwrap();
    assert_eq!((explanation.planned, explanation.kept[0].reason.cause), (None, Cause::NoFit));
    let verdicts: Vec<_> = explanation.nodes.iter().map(|node| node.ruled_out.as_deref().unwrap()).collect();
    assert_eq!(
        verdicts,
        ["not one of the nodes that the strategy fills", "would go over its target utilization", "cordoned"]
    );

    let scene = scene.and([budget("mid", 0)]);
    let unwanted = explain(&scene.input(&policy), &"shop/mid".into()).unwrap();
    assert!(unwanted.kept.is_empty());
    assert_eq!(
        unwanted.candidacy[0].obstacle.as_ref().unwrap().detail.as_deref(),
        Some("PodDisruptionBudget shop/mid")
    );
}

#[test]
fn a_drain_tells_what_moves_what_blocks_and_what_stops() {
    let immobile = |name, strategy| {
        vmi(name, "n1").spec(json!({"evictionStrategy": strategy})).status(json!({"conditions": []}))
    };
    let scene = Scene::of(nodes(2))
        .and(["blocks", "migrates", "stops"].into_iter().flat_map(|name| vm(name, "n1")))
        .and([immobile("blocks", "LiveMigrate"), immobile("stops", "LiveMigrateIfPossible")])
        .and([
            pod("agent", "n1").owned_by("DaemonSet", "agent"),
            pod("guarded", "n1"),
            budget("guarded", 0),
            pod("web", "n1"),
        ])
        .and([pod("huge", "n1").requests(json!({"cpu": 11}))]);
    let outcome = drain(scene.store.cluster(), "n1", minute(0)).unwrap();
    assert_eq!(
        fates(&outcome),
        [
            "agent stays",
            "blocks blocks",
            "guarded blocks",
            "huge stops",
            "migrates migrates",
            "stops stops",
            "web restarts"
        ]
    );
    assert!(!outcome.is_clear() && drain(scene.store.cluster(), "n2", minute(0)).unwrap().is_clear());
}

#[test]
fn each_node_is_drained_alone_and_its_vms_share_the_room() {
    let sized =
        |name: &'static str, node| [launcher(name, node).requests(json!({"cpu": 4})), vmi(name, node)];
    let blockers = |scene: &Scene| {
        drain_blockers(scene.store.cluster())
            .unwrap()
            .into_iter()
            .map(|blocker| blocker.vm.to_string())
            .collect::<Vec<_>>()
    };
    let scene = Scene::of(nodes(3))
        .and([sized("a", "n1"), sized("b", "n1"), sized("c", "n2"), sized("d", "n2")].concat());
    assert_eq!(blockers(&scene), NOTHING);
    assert_eq!(blockers(&scene.and(sized("e", "n3"))), ["shop/b", "shop/d", "shop/e"]);
}

#[test]
fn a_level_or_an_opt_out_blocks_a_drain_that_nobody_asked_for() {
    let level = "descheduler.openshift.io/automation";
    let why = |objects: Vec<Value>| {
        let scene = Scene::of(nodes(2)).and(vm("db", "n1")).and(objects);
        drain_blockers(scene.store.cluster()).unwrap().pop().map(|it| format!("{}: {}", it.vm, it.why))
    };
    let shop = || global(Kind::Namespace, "shop").label(level, "Manual");
    let opted_out = launcher("db", "n1").annotate("descheduler.alpha.kubernetes.io/evict", "false");
    assert_eq!(why(vec![]), None);
    assert_eq!(why(vec![shop()]).unwrap(), "shop/db: its level is Manual");
    assert_eq!(why(vec![shop(), vmi("db", "n1").label(level, "Automatic")]), None);
    assert_eq!(
        why(vec![pod("web", "n2").label(level, "Disabled")]).unwrap(),
        "shop/web: its level is Disabled"
    );
    assert_eq!(why(vec![opted_out]).unwrap(), "shop/db: it has opted out of moves");
    let machine =
        object(Kind::VirtualMachine, "db").annotate("descheduler.alpha.kubernetes.io/evict", "false");
    assert_eq!(why(vec![machine]).unwrap(), "shop/db: it has opted out of moves");
    let post_copy = json!({"configuration": {"migrations": {"allowPostCopy": true}}});
    assert!(why(vec![object(Kind::KubeVirt, "kubevirt").spec(post_copy)]).unwrap().contains("post-copy"));
}

#[test]
fn looking_ahead_ends_at_rest() {
    let scene = Scene::of(nodes(4))
        .and((0..8).map(|index| pod(&format!("web-{index}"), "n1")))
        .and([global(Kind::Namespace, "shop")]);
    let policy = parse(&low_utilization().with(json!({"maxNoOfPodsToEvictTotal": 2})));
    let outlook = |cycles| look_ahead(&scene.input(&policy), cycles, SignedDuration::from_mins(5));
    assert_eq!(outlook(9).plans.iter().map(|plan| plan.evictions.len()).collect::<Vec<_>>(), [2, 1, 0]);
    assert_eq!([outlook(9).ending, outlook(2).ending], [Ending::AtRest, Ending::StillMoving]);
}

fn sized(name: &str, node: &str, gib: u32) -> [Value; 2] {
    [launcher(name, node).requests(json!({"memory": format!("{gib}Gi")})), vmi(name, node)]
}

/// A VM that is being copied from one node to another.
fn in_flight(name: &str, from: &str, to: &str, gib: u32) -> [Value; 4] {
    let [source, instance] = sized(name, from, gib);
    let [target, _] = sized(name, to, gib);
    let target = target
        .meta(json!({"name": format!("{name}-target"), "uid": "target", "creationTimestamp": minute(0)}));
    let instance = instance.status(json!({"migrationState": {"startTimestamp": minute(0)}}));
    [source, target, instance, migration("m", name, "Running")]
}

fn fates(drain: &Drain) -> Vec<String> {
    let fate = |fate: &Fate| serde_json::to_value(fate).unwrap()["fate"].as_str().unwrap().to_owned();
    drain.pods.iter().map(|pod| format!("{} {}", pod.pod.name, fate(&pod.fate))).collect()
}

#[test]
fn a_drain_comes_after_the_moves_in_flight() {
    let scene = Scene::of(nodes(2)).and(in_flight("big", "n1", "n2", 60));
    assert_eq!(fates(&drain(scene.store.cluster(), "n1", minute(0)).unwrap()), ["big migrates"]);
    assert_eq!(fates(&drain(scene.store.cluster(), "n2", minute(0)).unwrap()), ["big migrates"]);
    let closed = scene.and([node("n1").spec(json!({"unschedulable": true}))]);
    assert_eq!(fates(&drain(closed.store.cluster(), "n2", minute(0)).unwrap()), ["big blocks"]);
}

#[test]
fn nodes_that_are_drained_together_take_nothing_from_each_other() {
    let scene = Scene::of(nodes(3)).and([sized("a", "n1", 60), sized("b", "n2", 60)].concat());
    let is_clear =
        |nodes: &[&str]| drain_together(scene.store.cluster(), nodes, minute(0)).unwrap().is_clear();
    assert_eq!([is_clear(&["n1"]), is_clear(&["n2"]), is_clear(&["n1", "n2"])], [true, true, false]);
    assert_eq!(drain_together(scene.store.cluster(), &["n1", "n9"], minute(0)), Err("n9"));
}

#[test]
fn a_drain_that_works_in_only_some_orders_names_what_must_go_first() {
    let scene = |small| {
        let vms = [
            sized("large", "n1", 60),
            sized("small", "n1", small),
            sized("b", "n2", 30),
            sized("c", "n3", 60),
        ];
        Scene::of(nodes(3)).and(vms.concat())
    };
    let outcome = drain(scene(20).store.cluster(), "n1", minute(0)).unwrap();
    assert_eq!(fates(&outcome), ["large migrates", "small migrates"]);
    assert_eq!((outcome.is_clear(), outcome.must_go_first), (false, vec!["shop/large".into()]));
    assert!(drain(scene(10).store.cluster(), "n1", minute(0)).unwrap().is_clear());
}

#[test]
fn a_drain_is_blocked_by_an_external_vm_a_long_name_and_an_unreadable_pod() {
    let long = "x".repeat(64);
    let mut scene = Scene::of(nodes(2))
        .and([
            launcher("external", "n1"),
            vmi("external", "n1").spec(json!({"evictionStrategy": "External"})),
        ])
        .and([
            launcher(&long, "n1"),
            vmi(&long, "n1").spec(json!({"evictionStrategy": "LiveMigrateIfPossible"})),
        ]);
    assert!(
        scene.store.apply(Kind::Pod, &pod("odd", "n1").requests(json!({"cpu": "lots"})).to_string()).is_err()
    );
    let outcome = drain(scene.store.cluster(), "n1", minute(0)).unwrap();
    assert_eq!(fates(&outcome), ["external blocks", "odd blocks", &format!("{long} blocks")]);
}

#[test]
fn looking_ahead_finishes_flights_and_waits_out_cooldowns() {
    let mut resting = policy("RemovePodsViolatingNodeTaints", json!({}), json!({"nodeFit": true}));
    let profile = &mut resting["profiles"][0];
    profile["pluginConfig"].as_array_mut().unwrap().push(json!({"name": "KubevirtMigrationAware"}));
    profile["plugins"]["preevictionfilter"] = json!({"enabled": ["KubevirtMigrationAware"]});
    let (policy, tainted) = (parse(&resting), node("n2").tainted("repair", "NoSchedule"));
    let scene = Scene::of(nodes(2)).and([tainted]).and(in_flight("db", "n1", "n2", 4));
    let outlook = |cycles| look_ahead(&scene.input(&policy), cycles, SignedDuration::from_mins(5));
    assert_eq!(
        [1, 3, 4, 9].map(|cycles| outlook(cycles).ending),
        [Ending::Waiting, Ending::Waiting, Ending::StillMoving, Ending::AtRest]
    );
    assert_eq!(outlook(9).plans.iter().map(moves).collect::<Vec<_>>(), [&[][..], &[], &[], &["db>n1"], &[]]);
}

#[test]
fn a_vm_that_is_still_leaving_a_node_keeps_its_rivals_off_it() {
    let apart =
        |vm: [Value; 2]| vm.map(|it| it.label("app", "db").spec(pod_term("podAntiAffinity", "db", HOST)));
    let scene = Scene::of(nodes(3)).and([apart(vm("a", "n1")), apart(vm("b", "n2"))].concat());
    assert_eq!(moves(&scene.plan(&evict_all(json!({"nodeFit": true})))), ["a>n3"]);
}

#[test]
fn a_drain_waits_for_ever_on_a_dead_host_an_overdue_pod_and_a_vm_out_of_view() {
    let is_clear = |more: Vec<serde_json::Value>| {
        drain(Scene::of(nodes(2)).and(more).store.cluster(), "n1", minute(0)).unwrap().is_clear()
    };
    let ending = |minutes| vec![pod("queue", "n1").meta(json!({"deletionTimestamp": minute(minutes)}))];
    assert!(is_clear(ending(-1)) && !is_clear(ending(-60)));
    assert!(!is_clear(vec![crate::capacity::down(node("n1"))]));
    assert!(!is_clear(vec![vmi("unseen", "n1")]));

    let disk = || pod("osd", "n1").spec(json!({"nodeSelector": {HOST: "n1"}}));
    let engine = pod("engine", "n1").label("longhorn.io/component", "instance-manager");
    assert!(is_clear(vec![disk(), budget("osd", 1)]) && !is_clear(vec![disk(), budget("osd", 0)]));
    assert!(is_clear(vec![engine, budget("engine", 0)]));
}
