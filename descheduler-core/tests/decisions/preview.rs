//! Explanations, drains and looking ahead.

use descheduler_core::{
    model::Kind,
    preview::{Ending, Fate, drain, drain_blockers, explain, look_ahead},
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
    let outcome = drain(scene.store.cluster(), "n1").unwrap();
    let fate = |fate: &Fate| serde_json::to_value(fate).unwrap()["fate"].as_str().unwrap().to_owned();
    let fates: Vec<_> =
        outcome.pods.iter().map(|pod| format!("{} {}", pod.pod.name, fate(&pod.fate))).collect();
    assert_eq!(
        fates,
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
    assert!(!outcome.is_clear() && drain(scene.store.cluster(), "n2").unwrap().is_clear());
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
fn looking_ahead_ends_at_rest() {
    let scene = Scene::of(nodes(4))
        .and((0..8).map(|index| pod(&format!("web-{index}"), "n1")))
        .and([global(Kind::Namespace, "shop")]);
    let policy = parse(&low_utilization().with(json!({"maxNoOfPodsToEvictTotal": 2})));
    let outlook = |cycles| look_ahead(&scene.input(&policy), cycles, SignedDuration::from_mins(5));
    assert_eq!(outlook(9).plans.iter().map(|plan| plan.evictions.len()).collect::<Vec<_>>(), [2, 1, 0]);
    assert_eq!([outlook(9).ending, outlook(2).ending], [Ending::AtRest, Ending::StillMoving]);
}
