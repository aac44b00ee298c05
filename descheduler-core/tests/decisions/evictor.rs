//! Protections, caps and budgets.

use descheduler_core::{
    Refusals,
    model::Kind,
    plan::PauseReason,
    reason::Cause::{self, *},
};
use serde_json::{Value, json};

use crate::build::*;

fn verdict(subject: Value, evictor: Value) -> Option<Cause> {
    let fast = object(Kind::PersistentVolumeClaim, "fast").spec(json!({"storageClassName": "ssd"}));
    kept(&Scene::of(nodes(2)).and([subject, fast]).plan(&evict_all(evictor)), "web")
}

fn web() -> Value {
    pod("web", "n1")
}

/// A pod, evictor arguments under which it is kept, and the cause.
fn liftable() -> Vec<(Value, Value, Cause)> {
    let extra = |name| json!({"podProtections": {"extraEnabled": [name]}});
    vec![
        (web().meta(json!({"ownerReferences": null})), json!({}), NoOwner),
        (web().owned_by("DaemonSet", "agent"), json!({}), DaemonSet),
        (web().spec(json!({"priority": 2_000_000_000})), json!({}), SystemCritical),
        (web().spec(json!({"priority": 5})), json!({"priorityThreshold": {"value": 5}}), Priority),
        (web().spec(json!({"volumes": [{"name": "tmp", "emptyDir": {}}]})), json!({}), LocalStorage),
        (web().claiming("fast"), json!({"ignorePvcPods": true}), PersistentVolumeClaim),
        (
            web().spec(json!({"resourceClaims": [{"name": "gpu"}]})),
            extra("PodsWithResourceClaims"),
            ResourceClaims,
        ),
        (web(), extra("PodsWithoutPDB"), NoBudget),
        (web(), json!({"labelSelector": app_selector("db")}), LabelSelector),
        (web(), json!({"minReplicas": 2}), MinReplicas),
        (web(), json!({"minPodAge": "11h"}), MinPodAge),
        (
            web().annotate(PREFER_NO_EVICTION, "false"),
            json!({"noEvictionPolicy": "Mandatory"}),
            PreferNoEviction,
        ),
    ]
}

#[test]
fn each_protection_keeps_its_pod_until_the_evict_annotation_lifts_it() {
    for (subject, evictor, cause) in liftable() {
        assert_eq!(verdict(subject.clone(), evictor.clone()), Some(cause));
        assert_eq!(verdict(subject.clone().annotate(EVICT, "false"), evictor.clone()), Some(Cause::OptedOut));
        assert_eq!(verdict(subject.annotate(EVICT, ""), evictor), None, "{cause}");
    }
}

#[test]
fn the_evict_annotation_lifts_no_guard() {
    let web = || web().annotate(EVICT, "true");
    assert_eq!(verdict(web().meta(json!({"deletionTimestamp": minute(1)})), json!({})), Some(Terminating));
    assert_eq!(verdict(web().annotate("kubernetes.io/config.mirror", "x"), json!({})), Some(StaticPod));
    assert_eq!(verdict(web().annotate("kubernetes.io/config.source", "file"), json!({})), Some(StaticPod));
    assert_eq!(verdict(web(), json!({"namespaceLabelSelector": app_selector("x")})), Some(NamespaceSelector));

    let scene = Scene::of(nodes(2)).and([web().meta(json!({"namespace": "openshift-x"}))]);
    let protecting = |pattern| evict_all(json!({})).with(json!({"protectedNamespaces": [pattern]}));
    assert_eq!(kept(&scene.plan(&protecting("openshift-*")), "web"), Some(ProtectedNamespace));
    assert_eq!(kept(&scene.plan(&protecting("openshift")), "web"), None);
}

#[test]
fn listed_storage_classes_narrow_the_claim_protection() {
    let protecting = |class| {
        let config = json!({"PodsWithPVC": {"protectedStorageClasses": [{"name": class}]}});
        json!({"podProtections": {"extraEnabled": ["PodsWithPVC"], "config": config}})
    };
    assert_eq!(verdict(web().claiming("fast"), protecting("ssd")), Some(PersistentVolumeClaim));
    assert_eq!(verdict(web().claiming("fast"), protecting("hdd")), None);
    assert_eq!(verdict(web().claiming("missing"), protecting("hdd")), Some(PersistentVolumeClaim));
}

#[test]
fn a_missing_priority_class_pauses_the_policy() {
    let policy = evict_all(json!({"priorityThreshold": {"name": "gold"}}));
    let scene = Scene::of(nodes(2)).and([web()]);
    assert_eq!(scene.plan(&policy).paused.unwrap().reason, PauseReason::InvalidPolicy);
    assert_eq!(moves(&scene.plan(&policy)), NOTHING);
    let scene = scene.and([global(Kind::PriorityClass, "gold").with(json!({"value": 10}))]);
    assert_eq!(moves(&scene.plan(&policy)), ["web"]);
}

#[test]
fn an_upgrade_of_harvester_holds_optional_moves_until_it_has_ended() {
    let plan = |state| {
        let upgrade = object(Kind::HarvesterUpgrade, "hvst-1").label("harvesterhci.io/upgradeState", state);
        Scene::of(nodes(2)).and([web(), upgrade]).plan(&evict_all(json!({})))
    };
    for state in ["PreparingNodes", "UpgradingNodes", "OfALaterRelease"] {
        assert_eq!(kept(&plan(state), "web"), Some(Cause::Updating), "{state}");
        assert_eq!(plan(state).update.unwrap(), "Harvester's upgrade hvst-1");
    }
    for state in ["Succeeded", "Failed"] {
        assert_eq!(moves(&plan(state)), ["web"], "{state}");
    }
}

fn three_replicas() -> Scene {
    Scene::of(nodes(2)).and([pod("web-1", "n1"), pod("web-2", "n1"), pod("web-3", "n2")])
}

#[test]
fn budgets_are_spent_as_the_api_spends_them() {
    let plan = |extra: Vec<Value>| three_replicas().and(extra).plan(&evict_all(json!({})));
    assert_eq!(moves(&plan(vec![budget("web", 2)])), ["web-1", "web-2"]);
    assert_eq!(kept(&plan(vec![budget("web", 2).meta(json!({"generation": 2}))]), "web-1"), Some(Budget));
    assert_eq!(
        kept(&plan(vec![budget("web", 9), budget("web", 9).meta(json!({"name": "b"}))]), "web-1"),
        Some(SeveralBudgets)
    );

    let pending = pod("web-2", "n1").status(json!({"phase": "Pending"}));
    assert_eq!(moves(&plan(vec![budget("web", 0), pending])), ["web-2"]);
    let unready = || pod("web-2", "n1").status(json!({"conditions": []}));
    assert_eq!(moves(&plan(vec![budget("web", 0), unready()])), NOTHING);
    let lenient = budget("web", 0).spec(json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"}));
    assert_eq!(moves(&plan(vec![lenient, unready()])), ["web-2"]);
    let healthy = budget("web", 0).status(json!({"currentHealthy": 2, "desiredHealthy": 2}));
    assert_eq!(moves(&plan(vec![healthy, unready()])), ["web-2"]);
}

#[test]
fn each_cap_binds_and_zero_permits_nothing() {
    let plan = |cap: &str, most| {
        three_replicas().plan(&evict_all(json!({})).with(json!({format!("maxNoOfPodsToEvict{cap}"): most})))
    };
    assert_eq!(moves(&plan("Total", 2)), ["web-1", "web-2"]);
    assert_eq!(moves(&plan("PerNode", 1)), ["web-1", "web-3"]);
    assert_eq!(kept(&plan("PerNamespace", 1), "web-3"), Some(NamespaceLimit));
    assert_eq!(moves(&plan("Total", 0)), NOTHING);
}

#[test]
fn a_refused_pod_uses_up_no_cap() {
    let (scene, policy) =
        (three_replicas(), parse(&evict_all(json!({})).with(json!({"maxNoOfPodsToEvictTotal": 2}))));
    let refused = Refusals::from([("web-2-uid".into(), Refused.into())]);
    let plan = descheduler_core::plan(&scene.input(&policy).refusing(&refused));
    assert_eq!(moves(&plan), ["web-1", "web-3"]);
    assert_eq!(kept(&plan, "web-2"), Some(Refused));
}
