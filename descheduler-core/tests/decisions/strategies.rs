//! What the recorded cases do not show of the strategies.

use descheduler_core::{
    plan::{Class, Plan, SoftTaint},
    reason::Cause,
    usage::Reading,
};
use serde_json::{Value, json};

use crate::build::*;

fn by_score() -> Value {
    let source = json!({"source": "Prometheus", "prometheus": {"query": "load"}});
    let args = json!({"thresholds": {"MetricResource": 0}, "targetThresholds": {"MetricResource": 10}, "useDeviationThresholds": true, "metricsUtilization": source});
    let providers = json!([{"source": "Prometheus", "prometheus": {"url": "http://127.0.0.1:9"}}]);
    policy("LowNodeUtilization", args, json!({"nodeFit": true}))
        .with(json!({"softTainter": true, "metricsProviders": providers}))
}

fn scored(scores: &[f64]) -> Scene {
    let mut scene = Scene::of(nodes(3)).and([pod("web-1", "n1"), pod("web-2", "n1")]);
    scene.usage.node_score =
        scores.iter().zip(1..).map(|(score, index)| (format!("n{index}").into(), *score)).collect();
    scene
}

fn taints(plan: &Plan) -> Vec<(&str, usize)> {
    plan.taints.iter().map(|change| (&*change.node, change.taints.len())).collect()
}

#[test]
fn soft_taints_follow_the_classes_and_change_no_decision() {
    let plan = scored(&[0.9, 0.55, 0.1]).plan(&by_score());
    assert_eq!(moves(&plan), ["web-1>n3"]);
    assert_eq!(kept(&plan, "web-2"), Some(Cause::SourceLimit));
    assert_eq!(taints(&plan), [("n1", 2), ("n2", 1)]);

    let tainted = |name| node(name).tainted(SoftTaint::Appropriate.key(), SoftTaint::EFFECT);
    let plan = scored(&[0.9, 0.55, 0.1]).and([tainted("n2"), tainted("n3")]).plan(&by_score());
    assert_eq!(moves(&plan), ["web-1>n3"]);
    assert_eq!(taints(&plan), [("n1", 2), ("n3", 0)]);
}

#[test]
fn an_outage_moves_nothing_and_lifts_the_soft_taints() {
    let plan = scored(&[])
        .and([node("n1").tainted(SoftTaint::Overutilized.key(), SoftTaint::EFFECT)])
        .plan(&by_score());
    assert_eq!(moves(&plan), NOTHING);
    assert_eq!(taints(&plan), [("n1", 0)]);
    assert!(notes(&plan).contains("No node has a usage sample"));
}

#[test]
fn a_sample_that_is_no_number_leaves_its_node_out() {
    let plan = scored(&[0.9, 0.1, f64::NAN]).plan(&by_score());
    assert_eq!(moves(&plan), ["web-1>n2"]);
    assert_eq!(plan.nodes[2].class, None);
    assert_eq!(notes(&plan), "Left out for lack of a usage sample: n3");
}

#[test]
fn equal_nodes_are_all_at_their_mean() {
    let plan = scored(&[0.1, 0.1, 0.1]).plan(&by_score());
    assert!(plan.nodes.iter().all(|node| node.class == Some(Class::Underutilized)));
}

#[test]
fn measured_use_weighs_pods_and_skips_those_without_a_sample() {
    let args = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}, "metricsUtilization": {"source": "KubernetesMetrics"}});
    let policy = policy("LowNodeUtilization", args, json!({"nodeFit": true}))
        .with(json!({"metricsCollector": {"enabled": true}}));
    let mut scene = Scene::of(nodes(2)).and(["a", "b", "c", "d"].map(|name| pod(name, "n1")));
    let cores = |cpu| Reading { cpu, memory: 0.0 };
    scene.usage.node_metrics = [("n1".into(), cores(8.0)), ("n2".into(), cores(1.0))].into();
    scene.usage.pod_metrics =
        [("shop/b".into(), cores(4.5)), ("shop/c".into(), cores(3.0)), ("shop/d".into(), cores(0.1))].into();
    let plan = scene.plan(&policy);
    assert_eq!(moves(&plan), ["c>n2"]);
    assert_eq!([kept(&plan, "a"), kept(&plan, "b")], [Some(Cause::NoUsage), Some(Cause::NoFit)]);
    assert_eq!(
        plan.nodes.iter().map(|node| (node.before.cpu, node.after.cpu)).collect::<Vec<_>>(),
        [(80.0, 50.0), (10.0, 40.0)]
    );
}

#[test]
fn included_namespaces_bind_the_utilization_strategies() {
    let args = json!({"thresholds": {"cpu": 5}, "targetThresholds": {"cpu": 10}, "evictableNamespaces": {"include": ["other"]}});
    let scene = Scene::of(nodes(2)).and([
        pod("a", "n1"),
        pod("b", "n1").meta(json!({"namespace": "other"})),
        pod("c", "n1"),
    ]);
    assert_eq!(moves(&scene.plan(&policy("LowNodeUtilization", args, json!({})))), ["b"]);
}

#[test]
fn a_replacement_avoids_the_taint_that_it_was_evicted_for() {
    let scene = Scene::of(nodes(3)).and([
        node("n1").tainted("old", "PreferNoSchedule"),
        node("n2").tainted("old", "PreferNoSchedule"),
        pod("web", "n1"),
    ]);
    let policy = policy(
        "RemovePodsViolatingNodeTaints",
        json!({"includePreferNoSchedule": true}),
        json!({"nodeFit": true}),
    );
    assert_eq!(moves(&scene.plan(&policy)), ["web>n3"]);
}

#[test]
fn replicas_with_different_tolerations_are_not_spread_twice() {
    let replica = |name: &str| {
        pod(name, "n1").spec(json!({"topologySpreadConstraints": [spread("web", HOST, "DoNotSchedule")], "tolerations": [{"key": name}]}))
    };
    let scene = Scene::of(nodes(2)).and(["web-1", "web-2", "web-3", "web-4"].map(replica));
    let policy = policy(
        "RemovePodsViolatingTopologySpreadConstraint",
        json!({"topologyBalanceNodeFit": false}),
        json!({}),
    );
    assert_eq!(moves(&scene.plan(&policy)), ["web-1", "web-2"]);
}

#[test]
fn every_profile_deschedules_before_any_balances() {
    let mut policy = policy("RemoveDuplicates", json!({}), json!({}));
    let second = crate::build::policy(
        "PodLifeTime",
        json!({"maxPodLifeTimeSeconds": 0, "labelSelector": app_selector("old")}),
        json!({}),
    );
    policy["profiles"].as_array_mut().unwrap().push(second["profiles"][0].clone());
    let scene = Scene::of(nodes(2)).and([pod("web-1", "n1"), pod("web-2", "n1"), pod("old", "n2")]);
    assert_eq!(moves(&scene.plan(&policy)), ["old", "web-1"]);
}

#[test]
fn a_condition_matches_with_its_status_unquoted() {
    let since = |minutes| json!({"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": minute(minutes)}]});
    let scene = Scene::of(nodes(2)).and([
        pod("long", "n1").status(since(-5)),
        pod("brief", "n1").status(since(-4)),
        pod("ready", "n1"),
    ]);
    let args =
        json!({"conditions": [{"type": "Ready", "status": false, "minTimeSinceLastTransitionSeconds": 300}]});
    assert_eq!(moves(&scene.plan(&policy("PodLifeTime", args, json!({})))), ["long"]);
}

#[test]
fn without_a_fit_check_two_spread_rules_are_still_solved_together() {
    let rules =
        ["DoNotSchedule"; 2].into_iter().zip([ZONE, HOST]).map(|(when, key)| spread("web", key, when));
    let rules = json!({"topologySpreadConstraints": Vec::from_iter(rules)});
    let zoned =
        [("n1", "a"), ("n2", "a"), ("n3", "b"), ("n4", "b")].map(|(name, zone)| node(name).label(ZONE, zone));
    let args = json!({"topologyBalanceNodeFit": false});
    let policy = policy("RemovePodsViolatingTopologySpreadConstraint", args, json!({}));
    // The fewest moves that leave one pod on each node.
    for (homes, fewest) in [(["n1", "n1", "n2", "n2"], 2), (["n1", "n1", "n2", "n3"], 1), (["n1"; 4], 3)] {
        let pods = homes.iter().zip(1..).map(|(home, n)| pod(&format!("web-{n}"), home).spec(rules.clone()));
        assert_eq!(Scene::of(zoned.clone()).and(pods).plan(&policy).evictions.len(), fewest, "{homes:?}");
    }
}
