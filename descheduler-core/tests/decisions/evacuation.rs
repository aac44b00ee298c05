//! Emptying a node that an admin has annotated, or named on the command line.

use descheduler_core::{
    executor::{Answer, Attempt, Executor, Next},
    model::Kind,
    plan::{EvacuationState as State, Move, Plan},
    planner::{EVACUATE, Order, PlanScope},
};
use serde_json::{Value, json};

use crate::build::*;

fn cordoned(name: &str) -> Value {
    node(name).spec(json!({"unschedulable": true}))
}

fn asked(value: &str) -> Value {
    cordoned("n1").annotate(EVACUATE, value)
}

fn sized(name: &str, node: &str, gib: u32) -> [Value; 2] {
    let requests = json!({"cpu": "1", "memory": format!("{gib}Gi")});
    [launcher(name, node).requests(requests), vmi(name, node)]
}

/// `big` fits neither `n2` nor `n3`, until `small` has gone from the one to the other.
fn full() -> Scene {
    let vms =
        [sized("big", "n1", 50), sized("small", "n2", 20), sized("mid", "n2", 45), sized("large", "n3", 70)];
    Scene::of(nodes(3)).and([asked("true")]).and(vms.concat())
}

fn roomy(node: Value) -> Scene {
    Scene::of(nodes(2)).and([node]).and(vm("a", "n1"))
}

fn unmigratable(name: &str) -> [Value; 2] {
    let conditions = json!({"conditions": [{"type": "LiveMigratable", "status": "False"}]});
    [launcher(name, "n1"), vmi(name, "n1").status(conditions)]
}

/// A policy whose strategy finds no fault with anything.
fn idle() -> Value {
    policy("RemovePodsHavingTooManyRestarts", json!({"podRestartThreshold": 100}), json!({}))
}

#[track_caller]
fn state(plan: &Plan) -> State {
    assert_eq!(plan.evacuations.len(), 1, "{plan:#?}");
    plan.evacuations[0].state
}

fn begin(scene: &mut Scene, made: &Move) {
    let cluster = scene.store.cluster().clone();
    scene.history.started(made, made.method, Some("ours".into()), &cluster, scene.now);
}

fn land(scene: &mut Scene, made: &Move, gib: u32) {
    sized(&made.pod.name, made.target.as_ref().unwrap(), gib).into_iter().for_each(|it| scene.put(it));
    let cluster = scene.store.cluster().clone();
    scene.history.observe(&cluster, scene.now);
}

#[test]
fn room_is_made_first_and_each_step_waits_for_the_one_before() {
    let mut scene = full();
    let first = scene.plan(&idle());
    assert_eq!((moves(&first), state(&first)), (vec!["small>n3".to_owned()], State::Emptying));

    begin(&mut scene, &first.evictions[0]);
    let meanwhile = scene.plan(&idle());
    assert_eq!((moves(&meanwhile).len(), state(&meanwhile)), (0, State::Emptying));

    land(&mut scene, &first.evictions[0], 20);
    let second = scene.plan(&idle());
    assert_eq!(moves(&second), ["big>n2"]);
    begin(&mut scene, &second.evictions[0]);
    assert_eq!(state(&scene.plan(&idle())), State::Emptying);

    land(&mut scene, &second.evictions[0], 50);
    assert_eq!(state(&scene.plan(&idle())), State::Empty);
}

#[test]
fn no_strategy_fills_the_room_until_the_node_is_empty_or_cannot_be() {
    let (everything, web) = (evict_all(json!({})), || [pod("web-1", "n2")]);
    assert_eq!(moves(&full().and(web()).plan(&everything)), ["small>n3"]);
    let empty = Scene::of(nodes(3)).and([asked("true")]).and(web());
    assert_eq!(moves(&empty.plan(&everything)), ["web-1"]);
    let between_cycles =
        descheduler_core::plan(&empty.input(&parse(&everything)).with_scope(PlanScope::Annotated));
    assert_eq!(moves(&between_cycles), NOTHING);
    let blocked = empty.and(unmigratable("stuck")).plan(&everything);
    assert_eq!((moves(&blocked), state(&blocked)), (vec!["web-1".to_owned()], State::Blocked));
}

#[test]
fn it_takes_both_the_annotation_and_a_cordon() {
    let plan = roomy(node("n1").annotate(EVACUATE, "")).plan(&idle());
    assert_eq!((moves(&plan).len(), state(&plan)), (0, State::NotCordoned));
    assert!(notes(&plan).contains("not cordoned"));
    for unasked in [cordoned("n1"), asked(" False")] {
        let plan = roomy(unasked).plan(&idle());
        assert!(plan.evictions.is_empty() && plan.evacuations.is_empty());
    }
    assert_eq!(moves(&roomy(asked("")).plan(&idle())), ["a>n2"]);
}

#[test]
fn a_vm_that_cannot_migrate_holds_back_its_own_nodes_moves_unless_they_are_partial() {
    let stuck = |value| roomy(asked(value)).and(unmigratable("stuck"));
    let plan = stuck("true").plan(&idle());
    assert_eq!((moves(&plan).len(), state(&plan)), (0, State::Blocked));
    assert!(plan.evacuations[0].message.contains("shop/stuck"), "{plan:#?}");
    let beside = stuck("true").and([cordoned("n3").annotate(EVACUATE, "true")]).and(vm("b", "n3"));
    assert_eq!(moves(&beside.plan(&idle())), ["b>n2"]);

    let mut scene = stuck("partial");
    assert_eq!(moves(&scene.plan(&idle())), ["a>n2"]);
    vm("a", "n2").into_iter().for_each(|it| scene.put(it));
    let plan = scene.plan(&idle());
    assert_eq!((state(&plan), plan.evacuations[0].left), (State::Blocked, 1));
}

#[test]
fn a_spent_budget_is_waited_for_while_the_rest_moves() {
    let mut scene = roomy(asked("true")).and([pod("web-1", "n1"), budget("web", 0)]);
    assert_eq!(moves(&scene.plan(&idle())), ["a>n2"]);
    vm("a", "n2").into_iter().for_each(|it| scene.put(it));
    assert_eq!(state(&scene.plan(&idle())), State::Waiting);
    scene.put(budget("web", 1));
    assert_eq!(moves(&scene.plan(&idle())), ["web-1>n2"]);
}

#[test]
fn a_node_is_empty_once_its_pods_have_ended_but_for_its_own() {
    let mut scene =
        Scene::of(nodes(2)).and([asked("true"), pod("agent-1", "n1").owned_by("DaemonSet", "agent")]);
    assert_eq!(state(&scene.plan(&idle())), State::Empty);
    scene.put(pod("web-1", "n1").meta(json!({"deletionTimestamp": minute(0)})));
    assert_eq!(state(&scene.plan(&idle())), State::Emptying);
}

#[test]
fn a_lack_of_room_blocks_it_and_nothing_moves_in_vain() {
    let plan = full().and(sized("large", "n3", 90)).plan(&idle());
    assert_eq!((moves(&plan).len(), state(&plan)), (0, State::Blocked));
}

#[test]
fn the_caps_count_the_moves_under_way() {
    let capped = idle().with(json!({"maxNoOfPodsToEvictTotal": 1}));
    let mut scene = roomy(asked("true")).and(vm("b", "n1"));
    let first = scene.plan(&capped);
    assert_eq!(first.evictions.len(), 1);
    begin(&mut scene, &first.evictions[0]);
    let second = scene.plan(&capped);
    assert_eq!((moves(&second).len(), state(&second)), (0, State::Emptying));
}

#[test]
fn a_migration_that_fails_is_tried_three_times_and_again_much_later() {
    let mut scene = roomy(asked("true"));
    for _ in 0..3 {
        let made = scene.plan(&idle()).evictions.remove(0);
        begin(&mut scene, &made);
        scene.history.failed(&made.uid, "the link broke", scene.now);
    }
    let plan = scene.plan(&idle());
    assert_eq!((moves(&plan).len(), state(&plan)), (0, State::Blocked));
    assert!(plan.evacuations[0].message.contains("the link broke"), "{plan:#?}");
    scene.now = minute(11);
    assert_eq!(moves(&scene.plan(&idle())), ["a>n2"]);
}

#[test]
fn room_is_made_for_a_vm_that_a_drain_left_waiting() {
    let marked = vmi("big", "n1").status(json!({"evacuationNodeName": "n1"}));
    let mut scene = full().and([marked, migration("drain", "big", "Scheduling")]);
    let plan = scene.plan(&idle());
    assert_eq!(moves(&plan), ["small>n3"]);
    assert_eq!(moves(&scene.plan(&idle().with(json!({"maxNoOfPodsToEvictTotal": 1})))), ["small>n3"]);

    land(&mut scene, &plan.evictions[0], 20);
    let plan = scene.plan(&idle());
    assert_eq!((moves(&plan).len(), state(&plan)), (0, State::Emptying));
}

#[test]
fn where_a_cordon_would_start_kubevirts_own_drain_the_vms_leave_before_it() {
    let migrations = json!({"nodeDrainTaintKey": "node.kubernetes.io/unschedulable"});
    let kubevirt =
        object(Kind::KubeVirt, "kubevirt").spec(json!({"configuration": {"migrations": migrations}}));
    let mut scene = roomy(node("n1").annotate(EVACUATE, "true")).and([kubevirt, pod("web-1", "n1")]);
    assert_eq!(moves(&scene.plan(&idle())), ["a>n2"]);
    vm("a", "n2").into_iter().for_each(|it| scene.put(it));
    let plan = scene.plan(&idle());
    assert_eq!((moves(&plan).len(), state(&plan)), (0, State::NotCordoned));
    scene.put(asked("true"));
    assert_eq!(moves(&scene.plan(&idle())), ["web-1>n2"]);
}

#[test]
fn an_opted_out_vm_leaves_through_a_changing_cluster_until_the_annotation_goes() {
    let opted_out = |name| vm(name, "n1").map(|it| it.annotate(EVICT, "false"));
    let (mut scene, policy) = (roomy(asked("true")).and(opted_out("a")).and(opted_out("b")), parse(&idle()));
    let mut executor = Executor::new(scene.plan(&idle()), scene.store.cluster());
    scene.put(budget("other", 1));
    let Next::Send(first) = executor.next(&scene.input(&policy)) else { panic!("nothing is sent") };
    executor.answered(
        &Attempt::new(Answer::Migrating, first.method, scene.now),
        &mut scene.history,
        scene.now,
    );
    assert_eq!((executor.counts().revisions, executor.remaining().count()), (0, 1));

    scene.put(cordoned("n1"));
    assert_eq!(executor.next(&scene.input(&policy)), Next::Done { cut_short: None });
    assert_eq!(executor.plan().unwrap().evacuations, []);
}

#[test]
fn nodes_named_on_the_command_line_are_the_whole_scope_when_it_plans_again() {
    let (mut scene, policy) = (roomy(cordoned("n1")).and([pod("web-1", "n2")]), parse(&evict_all(json!({}))));
    let orders =
        [Order { node: "n1".into(), is_partial: false, overrides: false, delete_emptydir_data: false }];
    let plan = descheduler_core::plan(&scene.input(&policy).with_scope(PlanScope::Nodes(&orders)));
    assert_eq!(moves(&plan), ["a>n2"]);
    let mut executor = Executor::new(plan, scene.store.cluster());
    scene = scene.and([cordoned("n2"), node("n3")]);
    executor.next(&scene.input(&policy).with_scope(PlanScope::Nodes(&orders)));
    assert_eq!(moves(&executor.plan().unwrap()), ["a>n3"]);
}
