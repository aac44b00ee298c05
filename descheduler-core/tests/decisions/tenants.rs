//! What one namespace can do to the others, and what is safe unless someone asks for more.

use descheduler_core::{model::Kind, plan::EvacuationState, planner::EVACUATE, reason::Cause};
use serde_json::{Value, json};

use crate::build::*;

fn of_tenant(object: Value) -> Value {
    object.meta(json!({"namespace": "tenant"}))
}

fn unschedulable(pod: Value) -> Value {
    let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": minute(-5)});
    pod.spec(json!({"nodeName": null})).status(json!({"phase": "Pending", "conditions": [refusal]}))
}

fn pending_vm(name: &str, memory: &str) -> [Value; 2] {
    let instance = vmi(name, "").status(json!({"phase": "Scheduling", "nodeName": null}));
    [unschedulable(launcher(name, "").requests(json!({"memory": memory}))), instance]
}

/// Two hosts with 60 GiB free each, so that one migration makes room for 70.
fn fragmented() -> Scene {
    let sized = |name, node| [launcher(name, node).requests(json!({"memory": "40Gi"})), vmi(name, node)];
    Scene::of(nodes(2)).and(sized("a", "n1")).and(sized("b", "n2"))
}

fn make_room() -> Value {
    policy("MakeRoomForVirtualMachines", json!({}), json!({}))
}

fn one_move_in_shop() -> Value {
    let args = json!({"maxPodLifeTimeSeconds": 0, "namespaces": {"include": ["shop"]}});
    policy("PodLifeTime", args, json!({})).with(json!({"maxNoOfPodsToEvictTotal": 1}))
}

#[test]
fn annotations_and_migrations_that_get_nowhere_take_no_slot() {
    let claimed = |pod: Value| {
        pod.annotate("descheduler.alpha.kubernetes.io/request-evict-only", "")
            .annotate("descheduler.alpha.kubernetes.io/eviction-in-progress", "")
    };
    let pinned = ruled_vm("x", "n2", &json!({"nodeSelector": {HOST: "n2"}})).to_vec();
    let target_pod = unschedulable(launcher("x", "").meta(json!({"name": "x-target"})));
    let old = migration("m", "x", "Pending").meta(json!({"creationTimestamp": minute(-60)}));
    for mischief in [
        vec![claimed(pod("idle", "n2"))],
        vec![claimed(launcher("x", "n2")), vmi("x", "n2")],
        [pinned, vec![migration("m", "x", "Pending")]].concat(),
        [vm("x", "n2").to_vec(), vec![migration("m", "x", "Scheduling"), target_pod]].concat(),
        [vm("x", "n2").to_vec(), vec![old]].concat(),
    ] {
        let scene = Scene::of(nodes(2)).and(vm("db", "n1")).and(mischief.into_iter().map(of_tenant));
        assert_eq!(moves(&scene.plan(&one_move_in_shop())), ["db"]);
    }

    let real = vm("x", "n2").into_iter().chain([migration("m", "x", "Pending")]);
    let scene = Scene::of(nodes(2)).and(vm("db", "n1")).and(real.map(of_tenant));
    assert_eq!(kept(&scene.plan(&one_move_in_shop()), "db"), Some(Cause::TotalLimit));
}

#[test]
fn a_rule_starts_a_move_only_in_its_own_namespace() {
    let term = json!({"labelSelector": app_selector("db"), "namespaceSelector": {}, "topologyKey": HOST});
    let weighted = json!([{"weight": 100, "podAffinityTerm": term}]);
    let mend = policy("MendVirtualMachineRules", json!({}), json!({}));
    for (node, affinity) in [
        ("n1", json!({"podAntiAffinity": {REQUIRED: [term]}})),
        ("n1", json!({"podAntiAffinity": {PREFERRED: weighted}})),
        ("n2", json!({"podAffinity": {REQUIRED: [term]}})),
        ("n2", json!({"podAffinity": {PREFERRED: weighted}})),
    ] {
        let holder = pod("broom", node).spec(json!({"affinity": affinity}));
        let plan = |holder| Scene::of(nodes(2)).and(vm("db", "n1")).and([holder]).plan(&mend);
        assert_eq!(moves(&plan(of_tenant(holder.clone()))), NOTHING, "{affinity}");
        assert_eq!(moves(&plan(holder)), ["db>n2"], "{affinity}");
    }
}

#[test]
fn a_pending_vm_cannot_drive_other_tenants_off_a_host_with_its_rules() {
    let term = json!({"labelSelector": {}, "namespaceSelector": {}, "topologyKey": HOST});
    let aloof = pending_vm("new", "1Gi")
        .map(|it| it.spec(json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})));
    assert_eq!(moves(&fragmented().and(aloof.clone().map(of_tenant)).plan(&make_room())), NOTHING);
    assert_eq!(moves(&fragmented().and(aloof).plan(&make_room())).len(), 1);
}

#[test]
fn room_is_made_only_for_a_vm_that_lacks_nothing_else() {
    let [pod, instance] = pending_vm("new", "70Gi");
    let told = |message: &str| {
        let mut pod = pod.clone().claiming("disk");
        pod["status"]["conditions"][0]["message"] = message.into();
        pod
    };
    let claims = [object(Kind::PersistentVolumeClaim, "disk"), object(Kind::ResourceClaim, "gpu")];
    for (pod, count) in [
        (pod.clone(), 1),
        (pod.clone().claiming("disk"), 0),
        (told("0/2 nodes are available: 2 Insufficient memory."), 1),
        (told("0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."), 0),
        (pod.clone().spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})), 0),
    ] {
        let scene = fragmented().and(claims.clone()).and([pod.clone(), instance.clone()]);
        assert_eq!(scene.plan(&make_room()).evictions.len(), count, "{pod}");
    }
}

#[test]
fn no_number_of_hopeless_vms_keeps_another_tenant_from_getting_room() {
    let hopeless = (0..80).flat_map(|index| pending_vm(&format!("huge{index}"), "500Gi")).map(of_tenant);
    let late = pending_vm("new", "70Gi").map(|it| it.meta(json!({"creationTimestamp": minute(-6)})));
    assert_eq!(fragmented().and(hopeless).and(late).plan(&make_room()).evictions.len(), 1);
}

#[test]
fn an_opt_out_holds_wherever_the_virtual_machine_has_it() {
    let machine = object(Kind::VirtualMachine, "db");
    let in_template = json!({"template": {"metadata": {"annotations": {EVICT: "No"}}}});
    for (machine, cause) in [
        (machine.clone().annotate(PREFER_NO_EVICTION, "true"), Some(Cause::PreferNoEviction)),
        (machine.clone().annotate(EVICT, "false"), Some(Cause::OptedOut)),
        (machine.clone().spec(in_template), Some(Cause::OptedOut)),
        (machine, None),
    ] {
        let scene = Scene::of(nodes(2)).and(vm("db", "n1")).and([machine]);
        assert_eq!(kept(&scene.plan(&evict_all(json!({}))), "db"), cause);
    }
}

#[test]
fn a_vm_that_post_copy_could_stop_is_manual_unless_it_says_otherwise() {
    let settings = json!({"configuration": {"migrations": {"allowPostCopy": true}}});
    let willing = vm("web", "n1").map(|it| it.label("descheduler.openshift.io/automation", "Automatic"));
    let scene = Scene::of(nodes(2))
        .and([object(Kind::KubeVirt, "kubevirt").spec(settings)])
        .and(vm("db", "n1"))
        .and(willing);
    let plan = scene.plan(&evict_all(json!({})));
    assert_eq!(moves(&plan), ["web"]);
    assert!(plan.recommendations[0].hold.why.contains("post-copy"), "{plan:#?}");
}

#[test]
fn a_node_is_emptied_only_as_far_as_its_annotation_plainly_says() {
    let cache = pod("cache", "n1").spec(json!({"volumes": [{"name": "data", "emptyDir": {}}]}));
    for (value, expected, state) in [
        ("no", &[][..], None),
        ("Off", &[], None),
        ("0", &[], None),
        ("flase", &[], Some(EvacuationState::Blocked)),
        ("true", &[], Some(EvacuationState::Blocked)),
        ("partial", &["db>n2"], Some(EvacuationState::Emptying)),
        ("Delete-EmptyDir-Data", &["db>n2"], Some(EvacuationState::Emptying)),
    ] {
        let host = node("n1").spec(json!({"unschedulable": true})).annotate(EVACUATE, value);
        let plan = Scene::of([host, node("n2"), cache.clone()]).and(vm("db", "n1")).plan(&make_room());
        assert_eq!(moves(&plan), expected, "{value}");
        assert_eq!(plan.evacuations.first().map(|it| it.state), state, "{value}");
        let keeps_data = plan.kept.iter().any(|kept| kept.reason.cause == Cause::EmptyDir);
        assert_eq!(keeps_data, ["true", "partial"].contains(&value), "{value}");
    }
}
