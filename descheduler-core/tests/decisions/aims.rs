//! Every move helps: the gate predicts the landing, and keeps the higher aims.

use descheduler_core::{
    framework::Registry,
    model::Kind,
    plan::{Class, Plan},
    policy::Policy,
    reason::Cause,
    redact,
};
use serde_json::{Value, json};

use crate::build::*;

fn relief() -> Value {
    let args = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}});
    policy("LowNodeUtilization", args, json!({"nodeFit": true}))
}

fn packing() -> Value {
    policy("HighNodeUtilization", json!({"thresholds": {"cpu": 30}}), json!({"nodeFit": true}))
}

fn ballast(node: &str, cores: u32) -> Value {
    pod(&format!("ballast-{node}"), node).owned_by("DaemonSet", "ballast").requests(json!({"cpu": cores}))
}

/// `n1` is overutilized, and `n2` is empty.
fn crowded(pods: impl IntoIterator<Item = Value>) -> Scene {
    Scene::of(nodes(2)).and([ballast("n1", 5)]).and(pods)
}

fn why(plan: &Plan, pod: &str) -> String {
    let reason = &plan.kept.iter().find(|kept| &*kept.pod.name == pod).unwrap().reason;
    format!("{}: {}", reason.cause, reason.detail.as_deref().unwrap_or_default())
}

#[test]
fn a_pod_that_would_come_back_stays_where_fit_is_checked() {
    let scene = crowded([pod("web", "n1").spec(preferring(1, HOST, "n1"))]);
    assert_eq!(kept(&scene.plan(&relief()), "web"), Some(Cause::ComesBack));
    let mut plain = relief();
    plain["profiles"][0]["pluginConfig"][0]["args"] = json!({});
    assert_eq!(moves(&scene.plan(&plain)), ["web"]);
    assert_eq!(moves(&scene.plan(&evict_all(json!({"nodeFit": true})))), ["web>n2"]);
}

#[test]
fn a_pod_that_would_land_on_another_full_node_stays() {
    let scene = crowded([pod("web", "n1").spec(preferring(1, HOST, "n3")), node("n3"), ballast("n3", 5)]);
    assert_eq!(why(&scene.plan(&relief()), "web"), "LandsBadly: n3: would go over its target utilization");
    assert_eq!(moves(&scene.and([ballast("n3", 3)]).plan(&relief())), ["web>n3"]);
}

#[test]
fn soft_taints_steer_a_pod_that_its_requests_would_send_back() {
    let source = json!({"source": "Prometheus", "prometheus": {"query": "load"}});
    let args = json!({"thresholds": {"MetricResource": 20}, "targetThresholds": {"MetricResource": 50}, "metricsUtilization": source});
    let providers = json!([{"source": "Prometheus", "prometheus": {"url": "http://127.0.0.1:9"}}]);
    let policy = policy("LowNodeUtilization", args, json!({"nodeFit": true}))
        .with(json!({"metricsProviders": providers}));
    let mut scene = Scene::of(nodes(2)).and([pod("web", "n1"), ballast("n2", 5)]);
    scene.usage.node_score = [("n1".into(), 0.9), ("n2".into(), 0.1)].into();
    assert_eq!(kept(&scene.plan(&policy), "web"), Some(Cause::ComesBack));
    assert_eq!(moves(&scene.plan(&policy.with(json!({"softTainter": true})))), ["web>n2"]);
}

/// The scheduler never sends a VM back, so only the gate keeps these rules.
#[test]
fn relief_breaks_no_rule_of_a_vm_or_of_its_neighbours() {
    let none = json!({});
    let cases = [
        (preferring(1, HOST, "n1"), none.clone(), "n2", "its preferred node affinity"),
        (
            preferred_term("podAntiAffinity", 1, "peer", HOST),
            none.clone(),
            "n2",
            "its preferred anti-affinity to shop/peer",
        ),
        (
            preferred_term("podAffinity", 1, "peer", HOST),
            none.clone(),
            "n1",
            "its preferred affinity to shop/peer",
        ),
        (
            none.clone(),
            preferred_term("podAntiAffinity", 1, "db", HOST),
            "n2",
            "the preferred anti-affinity of shop/peer",
        ),
        (
            none.clone(),
            preferred_term("podAffinity", 1, "db", HOST),
            "n1",
            "the preferred affinity of shop/peer",
        ),
        (none.clone(), pod_term("podAffinity", "db", HOST), "n1", "the required affinity of shop/peer"),
    ];
    for (own, theirs, peer_on, rule) in cases {
        let peer = pod("peer", peer_on).owned_by("DaemonSet", "agent").spec(theirs);
        let scene = crowded(ruled_vm("db", "n1", &own)).and([peer]);
        assert_eq!(why(&scene.plan(&relief()), "db"), format!("Outranked: n2: would break {rule}"));
    }
    let soft = spreading("db", HOST, "ScheduleAnyway");
    let scene = crowded(ruled_vm("db-1", "n1", &soft)).and(ruled_vm("db-2", "n2", &soft));
    assert_eq!(
        why(&scene.plan(&relief()), "db-1"),
        format!("Outranked: n2: would break the preferred topology spread on {HOST}")
    );
}

#[test]
fn preferred_rules_are_weighed_against_each_other() {
    for (apart, expected) in [(49, None), (51, Some(Cause::Outranked))] {
        let rules = preferring(50, HOST, "n2").with(preferred_term("podAntiAffinity", apart, "peer", HOST));
        let scene = crowded(ruled_vm("db", "n1", &rules)).and([pod("peer", "n2")]);
        assert_eq!(kept(&scene.plan(&relief()), "db"), expected);
    }
}

#[test]
fn a_snapshot_keeps_preferred_terms_and_the_restart_policy() {
    let spec = preferred_term("podAffinity", 3, "db", ZONE)
        .with(preferred_term("podAntiAffinity", 5, "web", HOST))
        .with(json!({"restartPolicy": "Never"}));
    for (kind, object) in [(Kind::Pod, pod("web", "n1")), (Kind::VirtualMachineInstance, vmi("web", "n1"))] {
        let saved = redact(kind, &object.spec(spec.clone()).to_string()).unwrap();
        assert_eq!(saved["spec"]["affinity"], spec["affinity"]);
        assert_eq!(saved["spec"]["restartPolicy"] == "Never", kind == Kind::Pod);
    }
}

#[test]
fn packing_stacks_replicas_only_if_no_strategy_would_part_them() {
    let scene = Scene::of(nodes(2)).and([ballast("n1", 6), pod("web-1", "n1"), pod("web-2", "n2")]);
    assert_eq!(moves(&scene.plan(&packing())), ["web-2>n1"]);
    let both = joined([packing(), policy("RemoveDuplicates", json!({}), json!({"nodeFit": true}))]);
    assert_eq!(why(&scene.plan(&both), "web-2"), "Outranked: n1: already has its share of these pods");
}

#[test]
fn packing_fills_an_idle_node_when_the_busy_ones_are_full() {
    let scene = Scene::of(nodes(3)).and([ballast("n1", 10), pod("a", "n2"), pod("b", "n3"), pod("c", "n3")]);
    assert_eq!(moves(&scene.plan(&packing())), ["a>n3"]);
}

#[test]
fn packing_takes_no_node_for_idle_that_lacks_the_resource() {
    let policy = policy("HighNodeUtilization", json!({"thresholds": {"example.test/gpu": 40}}), json!({}));
    assert_eq!(crowded([]).plan(&policy).nodes[0].class, Some(Class::Appropriate));
}

#[test]
fn balancing_keeps_a_one_shot_pod_where_told_to_unless_it_opts_in() {
    let upload = pod("upload", "n1").spec(json!({"restartPolicy": "Never"}));
    let careful = |mut policy: Value| {
        policy["profiles"][0]["pluginConfig"][0]["args"]["balanceOneShotPods"] = json!(false);
        policy
    };
    let scene = crowded([upload.clone()]);
    assert_eq!(kept(&scene.plan(&relief()), "upload"), None);
    assert_eq!(kept(&scene.plan(&careful(relief())), "upload"), Some(Cause::OneShot));
    assert_eq!(kept(&scene.plan(&careful(evict_all(json!({})))), "upload"), None);
    assert_eq!(kept(&crowded([upload.annotate(EVICT, "true")]).plan(&careful(relief())), "upload"), None);
}

#[test]
fn load_aware_rebalance_keeps_a_one_shot_pod_by_default() {
    let mut scene = crowded([pod("upload", "n1").spec(json!({"restartPolicy": "OnFailure"}))]);
    for (pod, cores) in [("shop/upload", 4.0), ("shop/ballast-n1", 5.9)] {
        scene.usage.pods.entry(pod.into()).or_default().cpu = vec![Some(cores); 12];
    }
    let verdict = |evictor| kept(&scene.plan(&policy("LoadAwareRebalance", json!({}), evictor)), "upload");
    assert_eq!(verdict(json!({})), Some(Cause::OneShot));
    assert_eq!(verdict(json!({"balanceOneShotPods": true})), None);
}

#[test]
fn a_vm_opts_out_on_its_instance_too() {
    let scene = Scene::of(nodes(2)).and([launcher("db", "n1"), vmi("db", "n1").annotate(EVICT, "False")]);
    assert_eq!(kept(&scene.plan(&evict_all(json!({}))), "db"), Some(Cause::OptedOut));
}

#[test]
fn a_restart_says_that_it_loses_local_data() {
    let scratch = json!({"volumes": [{"name": "scratch", "emptyDir": {}}]});
    let scene = Scene::of(nodes(2)).and([pod("a", "n1").spec(scratch.clone()), pod("b", "n1")]);
    let plan =
        scene.and(ruled_vm("c", "n1", &scratch)).plan(&evict_all(json!({"evictLocalStoragePods": true})));
    assert_eq!(Vec::from_iter(plan.evictions.iter().map(|made| made.loses_local_data)), [true, false, false]);
}

#[test]
fn a_rest_binds_every_profile() {
    let landed = json!({"migrationState": {"startTimestamp": minute(-2), "endTimestamp": minute(-1)}});
    let scene = Scene::of(nodes(2)).and([launcher("db", "n1"), vmi("db", "n1").status(landed)]);
    let resting = json!({"profiles": [{
        "name": "resting",
        "pluginConfig": [{"name": "KubevirtMigrationAware"}],
        "plugins": {"preevictionfilter": {"enabled": ["KubevirtMigrationAware"]}},
    }]});
    assert_eq!(kept(&scene.plan(&evict_all(json!({}))), "db"), None);
    assert_eq!(kept(&scene.plan(&joined([evict_all(json!({})), resting])), "db"), Some(Cause::Cooldown));
}

#[test]
fn the_evictor_draws_a_warning_where_it_does_nothing() {
    for point in ["presort", "sort", "evict"] {
        let mut policy = evict_all(json!({}));
        policy["profiles"][0]["plugins"][point] = json!({"enabled": ["DefaultEvictor"]});
        let policy = Policy::parse(&policy.to_string(), &Registry::default()).unwrap();
        assert!(policy.warnings()[0].contains(&format!("DefaultEvictor does nothing under {point}")));
    }
}

#[test]
fn spread_takes_the_fewest_moves_in_either_order_of_its_rules() {
    let rules = [spread("web", ZONE, "DoNotSchedule"), spread("web", HOST, "DoNotSchedule")];
    for (first, fit) in [(0, false), (0, true), (1, false), (1, true)] {
        let zoned =
            nodes(9).into_iter().enumerate().map(|(index, it)| it.label(ZONE, ["a", "b", "c"][index / 3]));
        let spec = json!({"topologySpreadConstraints": [rules[first], rules[1 - first]]});
        let replica = |index| pod(&format!("web-{index}"), &format!("n{}", index / 6 + 1)).spec(spec.clone());
        let scene = Scene::of(zoned).and((0..36).map(replica));
        let plan = scene.plan(&policy(
            "RemovePodsViolatingTopologySpreadConstraint",
            json!({}),
            json!({"nodeFit": fit}),
        ));
        assert_eq!(plan.evictions.len(), 12);
        assert!(plan.nodes.iter().all(|node| node.after.cpu == 40.0), "{:?}", moves(&plan));
    }
}
