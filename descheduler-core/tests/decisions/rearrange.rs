//! Plans that empty nodes, make room or pack, and their way through the executor.

use descheduler_core::{
    executor::{Answer, Attempt, Executor, Next},
    model::{Key, Kind},
    plan::Move,
    planner::{Feasibility, Rearranged, Rearrangement, rearrange},
    policy::Policy,
    reason::Cause,
    verify,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{build::*, seeds};

fn memory(gib: u32) -> Value {
    json!({"memory": format!("{gib}Gi")})
}

/// Nodes have 100 GiB.
pub fn sized(name: &str, node: &str, gib: u32) -> [Value; 2] {
    [launcher(name, node).requests(memory(gib)), vmi(name, node)]
}

pub fn scene(node_count: usize, vms: &[(&str, &str, u32)]) -> Scene {
    Scene::of(nodes(node_count)).and(vms.iter().flat_map(|(name, node, gib)| sized(name, node, *gib)))
}

pub fn waiting(name: &str, gib: u32) -> Value {
    launcher(name, "")
        .requests(memory(gib))
        .spec(json!({"nodeName": null}))
        .status(json!({"phase": "Pending"}))
}

fn opted_out([launcher, vmi]: [Value; 2]) -> [Value; 2] {
    [launcher.annotate(EVICT, "false"), vmi]
}

fn stuck([launcher, vmi]: [Value; 2]) -> [Value; 2] {
    [launcher, vmi.status(json!({"conditions": [{"type": "LiveMigratable", "status": "False"}]}))]
}

fn emptying(node: &str) -> Rearrangement {
    Rearrangement::Empty { nodes: vec![node.into()], leave_behind: false, delete_emptydir_data: false }
}

fn ask(scene: &Scene, goal: &Rearrangement) -> Rearranged {
    rearrange(&scene.input(&Policy::default()), goal)
}

/// Each move as `step:pod>target`.
fn steps(found: &Rearranged) -> Vec<String> {
    let numbers = found.plan.evictions.iter().map(|made| made.step);
    numbers.zip(moves(&found.plan)).map(|(step, made)| format!("{step}:{made}")).collect()
}

#[track_caller]
fn impossible(found: Rearranged) -> String {
    assert_eq!(moves(&found.plan), NOTHING);
    let Feasibility::Impossible(why) = found.verdict else { panic!("{:?}", found.verdict) };
    why
}

/// `big` fits only on `n2`, once `small` has left it.
fn crowded() -> Scene {
    scene(3, &[("big", "n1", 60), ("small", "n2", 20), ("base", "n2", 35), ("full", "n3", 75)])
}

/// Carries moves out as `apply` does, landing those under way whenever the executor waits. Returns what was sent
/// between those waits, and what was skipped.
fn carry_out(
    scene: &mut Scene,
    policy: &Policy,
    moves: Vec<Move>,
) -> (Vec<Vec<String>>, Vec<(String, Cause)>) {
    let mut executor = Executor::approved(moves, scene.store.cluster());
    let (mut sent, mut skipped, mut underway) = (Vec::new(), Vec::new(), Vec::<Move>::new());
    loop {
        match executor.next(&scene.input(policy)) {
            Next::Send(made) => {
                let answer = if made.method.migrates() { Answer::Migrating } else { Answer::Evicted };
                executor.answered(
                    &Attempt::new(answer, made.method, scene.now),
                    &mut scene.history,
                    scene.now,
                );
                underway.push(made);
            }
            Next::Skip(made, reason) => skipped.push((made.pod.name.to_string(), reason.cause)),
            next => {
                let is_done = next == Next::Done { cut_short: None };
                assert!(is_done || (next == Next::AwaitLanding && !underway.is_empty()), "{next:?}");
                let step: Vec<String> = underway.drain(..).map(|made| land(scene, &made)).collect();
                sent.extend((!step.is_empty()).then_some(step));
                if is_done {
                    return (sent, skipped);
                }
            }
        }
    }
}

fn land(scene: &mut Scene, made: &Move) -> String {
    let (name, target) = (&*made.pod.name, made.target.as_deref().unwrap());
    let requests = memory((scene.store.cluster().pod(&made.pod).unwrap().requests().memory >> 30) as u32);
    scene.delete(pod(name, ""));
    let next = if made.method.migrates() { launcher(name, target) } else { pod(name, target) };
    let identity =
        json!({"name": format!("{name}b"), "uid": format!("{name}b"), "creationTimestamp": scene.now});
    scene.put(next.requests(requests).meta(identity));
    if made.method.migrates() {
        scene.put(vmi(name, target));
    }
    scene.history.observe(scene.store.cluster(), scene.now);
    name.to_owned()
}

#[test]
fn room_is_made_a_step_ahead() {
    let found = ask(&crowded(), &emptying("n1"));
    assert_eq!(
        (steps(&found), &found.verdict),
        (vec!["1:small>n3".into(), "2:big>n2".into()], &Feasibility::Reached)
    );
    assert_eq!(found.plan.nodes.iter().map(|node| node.after.memory).collect::<Vec<_>>(), [0.0, 95.0, 95.0]);
}

#[test]
fn a_nodes_own_vms_leave_despite_an_opt_out_but_no_other_does() {
    let own = crowded().and(opted_out(sized("big", "n1", 60)));
    assert_eq!(steps(&ask(&own, &emptying("n1"))).len(), 2);
    let other = own.and(opted_out(sized("small", "n2", 20)));
    assert!(
        matches!(ask(&other, &emptying("n1")).verdict, Feasibility::NoneFound(why) if why.contains("VM shop/big"))
    );
}

#[test]
fn only_what_the_policys_balancer_could_move_makes_room() {
    let verdict = |args, evictor| {
        rearrange(&crowded().input(&parse(&policy("LoadAwareRebalance", args, evictor))), &emptying("n1"))
            .verdict
    };
    assert_eq!(verdict(json!({}), json!({"labelSelector": app_selector("small")})), Feasibility::Reached);
    assert_ne!(verdict(json!({}), json!({"labelSelector": app_selector("big")})), Feasibility::Reached);
    assert_ne!(
        verdict(json!({"evictableNamespaces": {"exclude": ["shop"]}}), json!({})),
        Feasibility::Reached
    );
}

#[test]
fn what_cannot_leave_is_named_and_may_be_left_behind() {
    let tied = ruled_vm("tied", "n1", &json!({"nodeSelector": {HOST: "n1"}}));
    let scene = crowded()
        .and(stuck(sized("disk", "n1", 1)))
        .and(tied)
        .and([pod("agent", "n1").owned_by("DaemonSet", "d")]);
    assert!(
        impossible(ask(&scene, &emptying("n1"))).starts_with("VM shop/disk cannot leave, as this VM cannot")
    );

    let found = ask(
        &scene,
        &Rearrangement::Empty { nodes: vec!["n1".into()], leave_behind: true, delete_emptydir_data: false },
    );
    assert_eq!(steps(&found), ["1:small>n3", "2:big>n2"]);
    assert_eq!(
        ["disk", "tied"].map(|vm| kept(&found.plan, vm)),
        [Some(Cause::VmNotMigratable), Some(Cause::NoFit)]
    );
    let mut scene = scene.and(opted_out(sized("big", "n1", 60)));
    assert_eq!(carry_out(&mut scene, &Policy::default(), found.plan.evictions).1, []);
}

#[test]
fn impossible_is_said_only_with_a_proof() {
    let too_much = scene(2, &[("a", "n1", 60), ("b", "n2", 50)]);
    assert!(
        impossible(ask(&too_much, &emptying("n1")))
            .contains("60 GiB of memory, and the nodes that can take pods have 50 GiB")
    );
    let pinned =
        scene(3, &[("a", "n1", 60)]).and(stuck(sized("b", "n2", 50))).and(stuck(sized("c", "n3", 50)));
    assert!(
        impossible(ask(&pinned, &emptying("n1")))
            .contains("whatever else moves (2 nodes: insufficient memory)")
    );
    // The room is there, but only if `b` and `c` could trade places.
    let swap =
        scene(3, &[("a", "n1", 30), ("b", "n2", 50), ("x", "n2", 35), ("c", "n3", 35), ("y", "n3", 50)]);
    assert!(matches!(ask(&swap, &emptying("n1")).verdict, Feasibility::NoneFound(_)));
}

#[test]
fn a_pending_vm_gets_room_by_the_move_that_copies_least() {
    let scene = scene(3, &[("a", "n1", 30), ("b", "n1", 20), ("c", "n2", 65), ("d", "n3", 70)])
        .and([waiting("new", 70)]);
    for goal in
        [Rearrangement::Fit(Key::from("shop/new")), Rearrangement::FitSize("4c,70Gi".parse().unwrap())]
    {
        let found = ask(&scene, &goal);
        assert_eq!((steps(&found), found.place.as_deref()), (vec!["1:b>n2".into()], Some("n1")));
    }
}

#[test]
fn a_rival_is_moved_out_of_the_way() {
    let apart = pod_term("podAntiAffinity", "db", HOST);
    let scene = scene(3, &[("large", "n1", 0)])
        .and(ruled_vm("db-1", "n2", &apart))
        .and([waiting("db-2", 1).spec(apart).spec(json!({"nodeSelector": {HOST: "n2"}}))]);
    let found = ask(&scene, &Rearrangement::Fit(Key::from("shop/db-2")));
    assert!(matches!(&moves(&found.plan)[..], [only] if only.starts_with("db-1>")), "{found:?}");
}

#[test]
fn a_hard_spread_holds_at_each_step() {
    let rules = spreading("web", HOST, "DoNotSchedule");
    let zoned = |name: &str| pod(name, "n1").spec(rules.clone());
    let scene = Scene::of(nodes(3)).and(["web-1", "web-2"].map(zoned)).and(sized("a", "n3", 90));
    let mut targets: Vec<_> =
        ask(&scene, &emptying("n1")).plan.evictions.into_iter().flat_map(|it| it.target).collect();
    targets.sort();
    assert_eq!(targets, ["n2".into(), "n3".into()]);
}

#[test]
fn preferred_rules_and_then_load_choose_among_targets() {
    let mut scene = scene(3, &[("a", "n1", 10), ("busy", "n2", 10), ("idle", "n3", 50)]);
    assert_eq!(moves(&ask(&scene, &emptying("n1")).plan), ["a>n2"]);
    let use_of = |cores: f64| json!({"cpu": [cores, cores, cores]});
    let pods = json!({"shop/a": use_of(2.0), "shop/busy": use_of(5.0), "shop/idle": use_of(0.1)});
    scene.usage = serde_json::from_value(json!({"stepSeconds": 300, "pods": pods})).unwrap();
    assert_eq!(moves(&ask(&scene, &emptying("n1")).plan), ["a>n3"]);
    let scene = scene.and(ruled_vm("a", "n1", &preferring(5, HOST, "n2")));
    assert_eq!(moves(&ask(&scene, &emptying("n1")).plan), ["a>n2"]);
}

#[test]
fn packing_frees_the_most_nodes_with_the_fewest_moves_and_lifts_no_opt_out() {
    let vms = [
        ("a", "n1", 30),
        ("b", "n1", 30),
        ("c", "n2", 40),
        ("d", "n3", 20),
        ("e", "n4", 10),
        ("f", "n4", 10),
    ];
    let found = ask(&scene(4, &vms), &Rearrangement::Pack);
    assert_eq!((found.emptied, found.plan.evictions.len()), (vec!["n2".into(), "n3".into()], 2));
    let found = ask(&scene(4, &vms).and(opted_out(sized("d", "n3", 20))), &Rearrangement::Pack);
    assert_eq!((found.emptied.len(), kept(&found.plan, "d")), (2, Some(Cause::OptedOut)));
}

#[test]
fn packing_restarts_no_pod_for_a_strategy_that_moves_only_vms() {
    let scene = Scene::of(nodes(3)).and([pod("web-1", "n1"), pod("api-1", "n2"), pod("app-1", "n3")]);
    let packed = |strategy| {
        let mut policy = policy(strategy, json!({}), json!({})).with(json!({"failoverHosts": 1}));
        policy["profiles"][0]["plugins"] = json!({"balance": {"enabled": [strategy]}});
        rearrange(&scene.input(&parse(&policy)), &Rearrangement::Pack).plan.evictions.len()
    };
    assert_eq!(
        ["RemoveDuplicates", "MendVirtualMachineRules", "RestoreFailoverReserve"].map(packed),
        [1, 0, 0]
    );
}

#[test]
fn a_step_waits_while_somebody_elses_migration_uses_up_the_cap_of_its_pool() {
    let pooled = |name| object(Kind::VirtualMachine, name).owned_by("VirtualMachinePool", "farm");
    let scene = scene(3, &[("a", "n1", 10), ("b", "n2", 10)]).and(["a", "b"].map(pooled));
    let capped = parse(&evict_all(json!({})).with(json!({"maxNoOfPodsToEvictPerOwner": 1})));
    let planned = rearrange(&scene.input(&capped), &emptying("n1")).plan.evictions;
    let scene = scene.and([migration("other", "b", "Running")]);
    let mut executor = Executor::approved(planned, scene.store.cluster());
    assert_eq!(executor.next(&scene.input(&capped)), Next::AwaitLanding);
}

#[test]
fn the_executor_carries_every_step_out_within_caps_and_budgets() {
    let capped = parse(
        &policy("LoadAwareRebalance", json!({}), json!({})).with(json!({"maxNoOfPodsToEvictTotal": 2})),
    );
    for policy in [Policy::default(), capped] {
        let mut scene = crowded()
            .and(opted_out(sized("big", "n1", 60)))
            .and(["web-1", "web-2"].map(|name| pod(name, "n1").annotate(EVICT, "false")))
            .and([budget("web", 1)]);
        let planned = rearrange(&scene.input(&policy), &emptying("n1")).plan.evictions;
        assert!(verify(&scene.input(&policy), &planned).iter().all(Result::is_ok));
        let (mut sent, skipped) = carry_out(&mut scene, &policy, planned);
        sent[2..].sort();
        assert_eq!(
            (sent.concat(), sent.len(), skipped),
            (["small", "big", "web-1", "web-2"].map(String::from).into(), 4, vec![])
        );
        assert!(scene.store.cluster().pods().all(|pod| pod.node.as_deref() != Some("n1")));
    }
}

#[test]
fn a_plan_that_does_not_empty_the_node_lifts_no_protection() {
    let start = || scene(2, &[("b", "n1", 10)]).and(opted_out(sized("a", "n1", 20)));
    let planned = ask(&start(), &emptying("n1")).plan.evictions;
    let edits: [fn(&mut Move); 4] = [
        |other| other.profile = "unknown".into(),
        |other| other.pod.name = "nobody".into(),
        |other| other.target = Some("n1".into()),
        |other| (other.step, other.target) = (9, Some("nowhere".into())),
    ];
    for edit in edits {
        let mut edited = planned.clone();
        edited.sort_by(|a, b| a.pod.cmp(&b.pod));
        edit(&mut edited[1]);
        let policy = Policy::default();
        assert_eq!(verify(&start().input(&policy), &edited)[0].as_ref().unwrap_err().cause, Cause::OptedOut);
        let (sent, skipped) = carry_out(&mut start(), &policy, edited);
        assert_eq!((sent.len(), &skipped[0]), (0, &("a".to_owned(), Cause::OptedOut)));
    }
    // Nor does any plan move a VM that cannot migrate.
    let (_, skipped) = carry_out(&mut start().and(stuck(sized("a", "n1", 20))), &Policy::default(), planned);
    assert_eq!(skipped, [("a".to_owned(), Cause::VmNotMigratable)]);
}

#[test]
fn a_step_waits_for_a_slot_that_another_migration_holds() {
    let mut scene = scene(2, &[("a", "n1", 10), ("x", "n1", 10), ("y", "n1", 10)])
        .and([migration("mx", "x", "Running"), migration("my", "y", "Running")]);
    let (policy, planned) = (Policy::default(), ask(&scene, &emptying("n1")).plan.evictions);
    let mut executor = Executor::approved(planned, scene.store.cluster());
    assert_eq!(executor.next(&scene.input(&policy)), Next::AwaitLanding);
    scene = scene.and(sized("x", "n2", 10)).and([migration("mx", "x", "Succeeded")]);
    assert!(matches!(executor.next(&scene.input(&policy)), Next::Send(made) if &*made.pod.name == "a"));
}

/// The fewest moves, one at a time and each VM once at most, that empty node 0.
fn fewest(vms: &mut [(usize, u32, bool)], depth: usize) -> bool {
    let room = |vms: &[(usize, u32, bool)], node| {
        100 - vms.iter().filter(|vm| vm.0 == node).map(|vm| vm.1).sum::<u32>()
    };
    let left = vms.iter().filter(|vm| vm.0 == 0).count();
    left == 0
        || left <= depth
            && (0..vms.len()).any(|index| {
                let vm = vms[index];
                (1..4).any(|node| {
                    if vm.2 || node == vm.0 || room(vms, node) < vm.1 {
                        return false;
                    }
                    vms[index] = (node, vm.1, true);
                    let works = fewest(vms, depth - 1);
                    vms[index] = vm;
                    works
                })
            })
}

proptest! {
    #![proptest_config(seeds::seeded(60))]

    #[test]
    fn emptying_takes_the_moves_that_trying_everything_does(sizes in prop::collection::vec(10..55_u32, 9)) {
        let (mut vms, mut taken) = (Vec::new(), [0; 4]);
        for (node, gib) in [0, 1, 2, 3, 1, 2, 3, 0, 1].into_iter().zip(sizes) {
            if taken[node] + gib <= 100 {
                taken[node] += gib;
                vms.push((node, gib, false));
            }
        }
        let objects = vms.iter().enumerate().flat_map(|(index, vm)| sized(&format!("v{index}"), &format!("n{}", vm.0 + 1), vm.1));
        let mut scene = Scene::of(nodes(4)).and(objects);
        let planned = ask(&scene, &emptying("n1")).plan.evictions;
        let best = (1..=vms.len()).find(|depth| fewest(&mut vms, *depth));
        prop_assert_eq!(planned.len(), best.unwrap_or(0));
        prop_assert_eq!(carry_out(&mut scene, &Policy::default(), planned).1, []);
    }
}

#[test]
fn a_node_is_not_emptied_of_a_vm_out_of_view_or_against_a_budget_that_never_opens() {
    let unseen = scene(2, &[]).and([vmi("unseen", "n1")]);
    assert!(matches!(ask(&unseen, &emptying("n1")).verdict, Feasibility::Impossible(_)));

    let causes = |pod: Value, expected: u32| {
        let budget = budget("web", 0).status(json!({"desiredHealthy": 1, "expectedPods": expected}));
        let found = ask(&scene(2, &[]).and([pod, budget]), &emptying("n1"));
        found.plan.kept.iter().map(|kept| kept.reason.cause).collect::<Vec<_>>()
    };
    assert_eq!(causes(pod("web", "n1"), 1), [Cause::BudgetNeverOpens]);
    let uncounted = budget("web", 0).status(json!({"conditions": [{"reason": "SyncFailed"}]}));
    let found = ask(&scene(2, &[]).and([pod("web", "n1"), uncounted]), &emptying("n1"));
    assert_eq!(kept(&found.plan, "web"), Some(Cause::BudgetNeverOpens));
    assert_eq!(causes(pod("web", "n1"), 2), [Cause::Budget]);
    assert_eq!(
        causes(pod("web", "n1").label("longhorn.io/component", "instance-manager"), 1),
        [Cause::Budget]
    );
}

#[test]
fn held_vms_are_not_blamed_where_no_move_could_help() {
    let mut manual = policy("LoadAwareRebalance", json!({}), json!({}));
    manual["defaultAutomation"] = "Manual".into();
    let why = |scene: &Scene, goal| match rearrange(&scene.input(&parse(&manual)), &goal).verdict {
        Feasibility::Impossible(why) => why,
        other => panic!("{other:?}"),
    };
    let crowded = scene(3, &[("a", "n1", 30), ("b", "n1", 30), ("c", "n2", 65), ("d", "n3", 90)]);
    assert!(why(&crowded, emptying("n1")).starts_with("2 workloads together take 60 GiB"));
    let giant = crowded.and([waiting("giant", 256)]);
    assert!(why(&giant, Rearrangement::Fit("shop/giant".into())).starts_with("no node can take"));
}
