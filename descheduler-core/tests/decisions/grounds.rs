//! What binds a move of each ground, and what the state of a host means for it.

use descheduler_core::{
    model::HostState,
    plan::{DrainState, Ground, Plan},
    planner::EVACUATE,
    preview::drain_together,
    reason::Cause,
};
use serde_json::{Value, json};

use crate::build::*;

const MCO: &str = "machineconfiguration.openshift.io";

fn relieving() -> Value {
    policy("LoadAwareRebalance", json!({"goal": "Contention"}), json!({}))
}

fn in_pool(node: Value, pool: &str, desired: &str) -> Value {
    node.annotate(&format!("{MCO}/currentConfig"), &format!("rendered-{pool}-old"))
        .annotate(&format!("{MCO}/desiredConfig"), &format!("rendered-{pool}-{desired}"))
}

fn grounds(plan: &Plan) -> Vec<Ground> {
    plan.evictions.iter().map(|made| made.ground()).collect()
}

#[test]
fn a_hosts_state_is_read_from_its_marks() {
    let down = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    for (marked, state) in [
        (node("n"), HostState::Ready),
        (node("n").tainted("UpdateInProgress", "PreferNoSchedule"), HostState::Outdated),
        (node("n").spec(json!({"unschedulable": true})), HostState::Closed),
        (node("n").tainted("medik8s.io/drain", "NoSchedule"), HostState::Leaving),
        (node("n").annotate("harvesterhci.io/drain-requested", "true"), HostState::Leaving),
        (in_pool(node("n"), "worker", "new"), HostState::Leaving),
        (node("n").status(down), HostState::Down),
    ] {
        let scene = Scene::of([marked]);
        let cluster = scene.store.cluster();
        assert_eq!(cluster.host_state(cluster.node("n").unwrap()), state);
    }
}

#[test]
fn an_update_holds_only_what_can_wait_in_its_own_pool_and_while_it_makes_progress() {
    let workers = || nodes(2).into_iter().map(|node| in_pool(node, "worker", "old"));
    let plan =
        |updated: Value| Scene::of(workers()).and([pod("web", "n1"), updated]).plan(&evict_all(json!({})));
    let updated = || in_pool(node("n3"), "worker", "new");
    assert_eq!(kept(&plan(updated()), "web"), Some(Cause::Updating));
    assert_eq!(moves(&plan(in_pool(node("n3"), "infra", "new"))), ["web"]);
    assert_eq!(moves(&plan(updated().annotate(&format!("{MCO}/state"), "Degraded"))), ["web"]);

    let overloaded =
        Scene::of(workers()).and([updated()]).covered("a", "n1", 7.0, 4).covered("b", "n1", 3.0, 2);
    assert_eq!(grounds(&overloaded.plan(&relieving())), [Ground::Overload]);
}

#[test]
fn an_outdated_host_is_a_target_only_if_no_other_will_do_as_well() {
    let target = |cores| {
        let scene = Scene::of(nodes(3)).covered("a", "n1", 4.0, 4).covered("b", "n3", cores, 4);
        let emptied = node("n1").annotate(EVACUATE, "true").spec(json!({"unschedulable": true}));
        let scene = scene.and([emptied, node("n2").tainted("UpdateInProgress", "PreferNoSchedule")]);
        moves(&scene.plan(&relieving()))
    };
    assert_eq!((target(2.0), target(8.0)), (vec!["a>n3".to_owned()], vec!["a>n2".to_owned()]));
}

#[test]
fn a_vm_that_a_drain_has_just_moved_may_end_an_overload_but_one_that_we_moved_rests() {
    let plan = |annotation: &str| {
        let last = json!({"migrationUid": "m-uid", "startTimestamp": minute(-2), "endTimestamp": minute(-1)});
        let pinned =
            vmi("a", "n1").spec(json!({"nodeSelector": {HOST: "n1"}, "domain": {"cpu": {"cores": 8}}}));
        let moved = vmi("b", "n1").status(json!({"migrationState": last}));
        let scene = Scene::of(nodes(2)).covered("a", "n1", 8.0, 4).covered("b", "n1", 4.0, 2);
        let mut policy = relieving();
        policy["profiles"][0]["pluginConfig"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "KubevirtMigrationAware"}));
        policy["profiles"][0]["plugins"]["preEvictionFilter"] =
            json!({"enabled": ["KubevirtMigrationAware"]});
        scene.and([pinned, moved, migration("m", "b", "Succeeded").annotate(annotation, "n2")]).plan(&policy)
    };
    assert_eq!(moves(&plan("kubevirt.io/evacuationMigration")), ["b>n2"]);
    assert_eq!(moves(&plan("unrelated")), NOTHING);
}

#[test]
fn an_overload_is_ended_at_the_least_cost_in_preferences_and_no_mender_undoes_it() {
    let wish = |weight, host| json!({"weight": weight, "preference": label_in(HOST, host)});
    let rules =
        json!({"affinity": {"nodeAffinity": {PREFERRED: [wish(9, "n1"), wish(1, "n2"), wish(5, "n3")]}}});
    let scene = |node| {
        let pinned =
            vmi("a", "n1").spec(json!({"nodeSelector": {HOST: "n1"}, "domain": {"cpu": {"cores": 8}}}));
        let scene = Scene::of(nodes(3)).covered("a", "n1", 8.0, 4).covered("b", node, 3.0, 2);
        scene.and([pinned, vmi("b", node).spec(rules.clone())])
    };
    let mending = policy("MendVirtualMachineRules", json!({}), json!({}));
    for policy in [joined([relieving(), mending.clone()]), joined([mending, relieving()])] {
        let relief = scene("n1").plan(&policy);
        assert_eq!(moves(&relief), ["b>n3"]);
        assert!(relief.evictions[0].reason.ends_with("the move breaks its preferred node affinity"));
        assert_eq!(moves(&scene("n3").plan(&policy)), NOTHING);
    }
}

#[test]
fn room_is_made_for_someone_elses_drain_only_with_help_drains() {
    let scene = Scene::of(nodes(3))
        .covered("large", "n1", 1.0, 70)
        .covered("a", "n2", 1.0, 40)
        .covered("b", "n3", 1.0, 45);
    let scene = scene.and([node("n1").tainted("kubevirt.io/drain", "NoSchedule")]);
    let plan = |helps: bool| scene.plan(&relieving().with(json!({"helpDrains": helps})));
    assert_eq!(
        (grounds(&plan(true)), plan(true).drains[0].state),
        (vec![Ground::MakingRoom], DrainState::MakingRoom)
    );
    assert_eq!((grounds(&plan(false)), plan(false).drains[0].state), (vec![], DrainState::Stuck));
    assert!(plan(true).evictions.iter().all(|made| &*made.node != "n1"));
}

#[test]
fn a_word_that_is_no_ground_leaves_an_object_readable() {
    let scene = Scene::of([pod("web", "n1").annotate("descheduler.openshift.io/ground", "whim")]);
    assert_eq!(scene.store.cluster().pods().count(), 1);
}

#[test]
fn a_hold_is_no_proof_that_no_room_can_be_made() {
    let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": minute(-5)});
    let pending = launcher("new", "")
        .requests(json!({"memory": "70Gi"}))
        .status(json!({"phase": "Pending", "conditions": [refusal]}));
    let scene = Scene::of(nodes(2)).covered("a", "n1", 1.0, 40).covered("b", "n2", 1.0, 40);
    let scene = scene.and([pending, vmi("new", "").status(json!({"phase": "Scheduling"}))]);
    let paused =
        policy("MakeRoomForVirtualMachines", json!({}), json!({})).with(json!({"pausedUntil": minute(60)}));
    assert!(notes(&scene.plan(&paused)).contains("VM shop/new: while a pause"));
}

#[test]
fn pods_that_belong_to_two_hosts_share_their_budget_until_the_hosts_are_back() {
    let osd = |name, host| pod(name, host).spec(json!({"nodeSelector": {HOST: host}}));
    let scene = Scene::of(nodes(3)).and([osd("osd-1", "n1"), osd("osd-2", "n2"), budget("osd", 1)]);
    let is_clear =
        |nodes: &[&str]| drain_together(scene.store.cluster(), nodes, minute(0)).unwrap().is_clear();
    assert!(is_clear(&["n1"]) && !is_clear(&["n1", "n2"]));
}

#[test]
fn a_drain_is_not_clear_if_it_would_fill_overcommitted_memory() {
    let drain = |gib| {
        let scene = Scene::of(nodes(2)).running("a", "n1", 1.0, 50.0).running("b", "n2", 1.0, gib);
        let sized = |name, node| vmi(name, node).spec(json!({"domain": {"memory": {"guest": "60Gi"}}}));
        let scene = scene.and([sized("a", "n1"), sized("b", "n2")]);
        let drain = drain_together(scene.store.cluster(), &["n1"], minute(0)).unwrap();
        drain.weighed(&scene.input(&parse(&relieving())))
    };
    assert!(drain(30.0).is_clear());
    assert_eq!((drain(50.0).is_clear(), drain(50.0).overfilled), (false, vec!["n2".into()]));
}

#[test]
fn a_vm_does_not_arrive_while_the_memory_that_it_needs_is_still_leaving() {
    let sized = |name, node| vmi(name, node).spec(json!({"domain": {"memory": {"guest": "60Gi"}}}));
    let scene = Scene::of(nodes(3)).running("a", "n1", 1.0, 50.0).running("b", "n2", 1.0, 50.0);
    let only_to = |host| json!({"nodeSelector": {HOST: host}});
    let scene = scene.and([sized("a", "n1").spec(only_to("n2")), sized("b", "n2").spec(only_to("n3"))]);
    assert_eq!(moves(&scene.plan(&policy("MendVirtualMachineRules", json!({}), json!({})))), ["b>n3"]);
    let leaving = scene.and([migration("m", "b", "Running")]);
    assert_eq!(moves(&leaving.plan(&policy("MendVirtualMachineRules", json!({}), json!({})))), NOTHING);
}
