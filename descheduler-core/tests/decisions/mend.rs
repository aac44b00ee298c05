//! `MendVirtualMachineRules`.

use descheduler_core::{
    plan::{Method, Plan},
    preview::{Ending, look_ahead},
    reason::Cause,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::build::*;

fn mending() -> Value {
    policy("MendVirtualMachineRules", json!({}), json!({}))
}

/// The reason of the one move after which the cluster is at rest.
#[track_caller]
fn only_move(scene: &Scene) -> String {
    let outlook = look_ahead(&scene.input(&parse(&mending())), 5, SignedDuration::from_hours(1));
    let [Plan { evictions, .. }, _] = &outlook.plans[..] else { panic!("{outlook:#?}") };
    assert_eq!((outlook.ending, evictions.len(), evictions[0].method), (Ending::AtRest, 1, Method::Migrate));
    format!("{}: {}", moves(&outlook.plans[0])[0], evictions[0].reason)
}

#[test]
fn a_vm_goes_to_a_node_that_meets_its_rules() {
    let required =
        json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [label_in(HOST, "n3")]}}}});
    for (rules, expected) in [
        (json!({"nodeSelector": {HOST: "n3"}}), "db>n3: n1 does not meet its node selector"),
        (required, "db>n3: n1 does not meet its required node affinity"),
        (preferring(10, HOST, "n3"), "db>n3: its preferred node affinity is met better on n3 than on n1"),
    ] {
        assert_eq!(only_move(&Scene::of(nodes(3)).and(ruled_vm("db", "n1", &rules))), expected);
    }
}

#[test]
fn a_taint_moves_a_vm_but_a_cordon_does_not_and_no_pod_moves() {
    let scene = |key| {
        Scene::of(nodes(2)).and([node("n1").tainted(key, "NoSchedule"), pod("web", "n1")]).and(vm("db", "n1"))
    };
    assert_eq!(only_move(&scene("old")), "db>n2: it does not tolerate the taint old:NoSchedule of n1");
    assert_eq!(moves(&scene("node.kubernetes.io/unschedulable").plan(&mending())), NOTHING);
}

#[test]
fn one_vm_of_a_pair_moves() {
    let better = |rule: &str| format!("db-1>n2: {rule} is met better on n2 than on n1");
    for (rules, other_on, expected) in [
        (
            pod_term("podAntiAffinity", "db", HOST),
            "n1",
            format!("db-1>n2: it shares its {HOST} with shop/db-2, against its required anti-affinity"),
        ),
        (pod_term("podAffinity", "db", HOST), "n2", better("its required affinity to shop/db-2")),
        (
            preferred_term("podAntiAffinity", 1, "db", HOST),
            "n1",
            better("its preferred anti-affinity to shop/db-2"),
        ),
        (preferred_term("podAffinity", 1, "db", HOST), "n2", better("its preferred affinity to shop/db-2")),
        (
            spreading("db", HOST, "DoNotSchedule"),
            "n1",
            better(&format!("the required topology spread on {HOST}")),
        ),
        (
            spreading("db", HOST, "ScheduleAnyway"),
            "n1",
            better(&format!("the preferred topology spread on {HOST}")),
        ),
    ] {
        let scene =
            Scene::of(nodes(3)).and(ruled_vm("db-1", "n1", &rules)).and(ruled_vm("db-2", other_on, &rules));
        assert_eq!(only_move(&scene), expected);
    }
}

#[test]
fn a_vm_gives_way_to_the_rule_of_a_pod() {
    let scene = Scene::of(nodes(2)).and(vm("db", "n1")).and([pod("web", "n1").spec(pod_term(
        "podAntiAffinity",
        "db",
        HOST,
    ))]);
    assert!(only_move(&scene).ends_with("with shop/web, against that pod's required anti-affinity"));
}

#[test]
fn a_required_rule_breaks_a_preferred_one_only_for_want_of_a_better_node() {
    let rules = preferred_term("podAntiAffinity", 1, "web", HOST);
    let scene = Scene::of([node("n1").tainted("old", "NoSchedule"), node("n2"), pod("web", "n2")])
        .and(ruled_vm("db", "n1", &rules));
    assert!(only_move(&scene).ends_with("; the move breaks its preferred anti-affinity to shop/web"));
    let busier = [node("n3"), pod("batch", "n3").requests(json!({"cpu": 8}))];
    assert_eq!(only_move(&scene.and(busier)), "db>n3: it does not tolerate the taint old:NoSchedule of n1");
}

#[test]
fn a_rule_that_no_node_meets_better_moves_nothing() {
    let rules = preferred_term("podAntiAffinity", 1, "db", HOST);
    let vms =
        [("db-1", "n1"), ("db-2", "n1"), ("db-3", "n2")].map(|(name, node)| ruled_vm(name, node, &rules));
    let plan = Scene::of(nodes(2)).and(vms.concat()).plan(&mending());
    assert_eq!((moves(&plan).len(), kept(&plan, "db-1")), (0, Some(Cause::NoFit)));
}

#[test]
fn only_required_rules_are_mended_while_the_balancer_cannot_tell_the_load() {
    let scene = Scene::of(nodes(2))
        .and(ruled_vm("must", "n1", &json!({"nodeSelector": {HOST: "n2"}})))
        .and(ruled_vm("should", "n1", &preferring(1, HOST, "n2")));
    assert_eq!(moves(&scene.plan(&mending())), ["must>n2", "should>n2"]);
    let plan = scene.plan(&joined([policy("LoadAwareRebalance", json!({}), json!({})), mending()]));
    assert_eq!(moves(&plan), ["must>n2"]);
    assert!(notes(&plan).contains("No preferred rule is mended"));
}

#[test]
fn its_arguments_narrow_it() {
    let rules = json!({"nodeSelector": {HOST: "n2"}});
    let scene = Scene::of(nodes(2)).and(ruled_vm("db", "n1", &rules)).and(ruled_vm("web", "n1", &rules));
    let moved = |args| moves(&scene.plan(&policy("MendVirtualMachineRules", args, json!({}))));
    assert_eq!(moved(json!({"labelSelector": app_selector("web")})), ["web>n2"]);
    assert_eq!(moved(json!({"namespaces": {"exclude": ["shop"]}})), NOTHING);
}
