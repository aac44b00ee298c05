//! The list of rules on VMs.

use descheduler_core::{
    model::Kind,
    preview::{Remedy, RuleBook, broken_rules, rules},
    reason::Cause,
};
use serde_json::{Value, json};

use crate::build::*;

fn book_under(scene: &Scene, policy: &Value) -> RuleBook {
    let policy = parse(policy);
    let input = scene.input(&policy);
    rules(&input, &descheduler_core::plan(&input))
}

fn book(scene: &Scene) -> RuleBook {
    book_under(scene, &policy("MendVirtualMachineRules", json!({}), json!({})))
}

#[test]
fn each_example_of_the_manual_is_seen_to_be_broken_and_holds_after_the_move() {
    let page = include_str!("../../../docs/rules.md");
    let examples: Vec<&str> =
        page.split("```yaml\n").skip(1).filter_map(|it| it.split("```").next()).collect();
    let expected = [
        ("n1", "must not share a host with workloads labelled group=db in shop"),
        ("n2", "should share a host with workloads labelled group=shop in shop (weight 100)"),
        ("n2", "must run on hosts with licence=db"),
    ];
    assert_eq!(examples.len(), expected.len());
    for (example, (second_on, words)) in examples.into_iter().zip(expected) {
        let template = serde_saphyr::from_str::<Value>(example).unwrap()["spec"]["template"].take();
        let patched = |name, node| vm(name, node).map(|object| object.with(template.clone()));
        let hosts = [node("n1"), node("n2").label("licence", "db")];
        let scene = Scene::of(hosts).and(patched("a", "n1")).and(patched("b", second_on));
        let [rule] = &book(&scene).rules[..] else { panic!("{example}") };
        assert_eq!((&*rule.words, rule.vms.len(), &rule.matches_nothing), (words, 2, &None));
        assert_eq!(rule.broken[0].remedy, Remedy::Moves { target: Some("n2".into()) }, "{words}");
        let counted = broken_rules(scene.store.cluster()).unwrap().vms;
        assert_eq!(counted, if rule.is_required { rule.broken.len() } else { 0 });
        assert_eq!(book(&scene.and(patched("a", "n2"))).rules[0].broken, []);
    }
}

#[test]
fn a_broken_rule_says_why_nothing_is_done() {
    let unlicensed =
        || Scene::of(nodes(2)).and(ruled_vm("db", "n1", &json!({"nodeSelector": {"licence": "db"}})));
    let rule = book(&unlicensed()).rules.remove(0);
    assert_eq!(rule.matches_nothing.as_deref(), Some("it matches no host"));
    assert!(
        matches!(&rule.broken[0].remedy, Remedy::Kept { reason } if reason.cause == Cause::NoFit),
        "{rule:?}"
    );
    let other = policy("RemoveFailedPods", json!({}), json!({}));
    assert_eq!(book_under(&unlicensed(), &other).rules[0].broken[0].remedy, Remedy::NoStrategy);
}

#[test]
fn every_kind_of_required_rule_can_be_broken_but_a_drains_taint_is_none() {
    let pair = |rules: Value, other_on| {
        Scene::of(nodes(2)).and(ruled_vm("db-1", "n1", &rules)).and(vm("db-2", other_on))
    };
    let tainted = |key| Scene::of([node("n1").tainted(key, "NoSchedule")]).and(vm("db-1", "n1"));
    let elsewhere =
        json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [label_in(HOST, "n2")]}}}});
    for (scene, why) in [
        (pair(elsewhere, "n1"), Some("it runs on n1")),
        (pair(pod_term("podAffinity", "db", HOST), "n2"), Some("it runs on n1, and shop/db-2 on n2")),
        (pair(pod_term("podAffinity", "db", HOST), "n1"), None),
        (pair(pod_term("podAffinity", "typo", HOST), "n1"), Some("no such workload runs")),
        (pair(pod_term("podAntiAffinity", "db", HOST), "n1"), Some("it shares its host with shop/db-2")),
        (pair(spreading("db", HOST, "DoNotSchedule"), "n1"), Some("its host has 2, and another has 0")),
        (pair(spreading("db", HOST, "DoNotSchedule"), "n2"), None),
        (tainted("old"), Some("it runs on n1")),
        (tainted("kubevirt.io/drain"), None),
    ] {
        assert_eq!(book(&scene).broken_required().next().map(|rule| &*rule.broken[0].why), why);
    }
}

#[test]
fn a_rule_that_is_only_in_the_template_or_matches_nothing_is_pointed_out() {
    let apart = pod_term("podAntiAffinity", "typo", HOST);
    let machine = object(Kind::VirtualMachine, "db").spec(json!({"template": {"spec": apart}}));
    let scene = Scene::of(nodes(2)).and(vm("db", "n1")).and([machine]);
    let [rule] = &book(&scene).rules[..] else { panic!() };
    assert_eq!((rule.vms.len(), &rule.only_in_template[..]), (0, &["shop/db".into()][..]));
    assert_eq!(rule.matches_nothing.as_deref(), Some("it matches no running workload"));
    let [rule] = &book(&scene.and(ruled_vm("db", "n1", &apart))).rules[..] else { panic!() };
    assert_eq!((rule.vms.len(), rule.only_in_template.len()), (1, 0));
}

#[test]
fn a_zone_rule_is_not_known_to_hold_on_a_host_without_a_zone() {
    let apart = pod_term("podAntiAffinity", "db", ZONE);
    let mut scene =
        Scene::of(nodes(2)).and(ruled_vm("db-1", "n1", &apart)).and(ruled_vm("db-2", "n2", &apart));
    let unchecked = |scene: &Scene| {
        (book(scene).unchecked().len(), broken_rules(scene.store.cluster()).unwrap().unreadable)
    };
    assert_eq!(unchecked(&scene), (2, 2));
    scene.put(node("n1").label(ZONE, "a"));
    assert_eq!(unchecked(&scene), (1, 1));
    scene.put(node("n2").label(ZONE, "b"));
    assert_eq!(unchecked(&scene), (0, 0));
}
