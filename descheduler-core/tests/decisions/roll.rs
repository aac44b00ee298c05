//! Rounds of maintenance, on nodes of 10 cores and 100 GiB.

use descheduler_core::{
    model::{HostState, ROLL, RollMark, Stage},
    planner::{Hosts, MaxUnavailable, Order, Pool, Roll, RollRequest, Survival, plan_evacuation, roll},
    policy::Policy,
    reason::Cause,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    build::*,
    rearrange::{scene, sized},
    seeds,
};

fn ask(scene: &Scene, hosts: Hosts, at_once: usize) -> Result<Roll, String> {
    roll(&scene.input(&Policy::default()), &RollRequest { hosts, at_once, delete_emptydir_data: false })
}

fn whole(scene: &Scene) -> Roll {
    ask(scene, every_node(), 1).unwrap()
}

fn every_node() -> Hosts {
    Hosts::Selected(HOST.parse().unwrap())
}

fn named(nodes: &[&str]) -> Hosts {
    Hosts::Named(nodes.iter().map(|node| (*node).into()).collect())
}

fn order(roll: &Roll) -> Vec<String> {
    roll.turns.iter().map(|turn| turn.nodes.join("+")).collect()
}

fn landings(roll: &Roll) -> Vec<String> {
    roll.moves().map(|made| format!("{}>{}", made.pod.name, made.target.as_deref().unwrap_or(""))).collect()
}

fn causes(roll: &Roll) -> Vec<(String, Cause, bool)> {
    let of_pods =
        roll.blockers.iter().filter_map(|it| Some((it.pod.as_ref()?.to_string(), it.cause?, it.lasts)));
    let mut causes = Vec::from_iter(of_pods);
    causes.sort();
    causes
}

fn marked(name: &str, stage: &str) -> Value {
    node(name).annotate(ROLL, stage)
}

fn unmigratable(name: &str, node: &str) -> [Value; 2] {
    let [launcher, vmi] = sized(name, node, 10);
    [launcher, vmi.status(json!({"conditions": [{"type": "LiveMigratable", "status": "False"}]}))]
}

fn pooled(name: &str, zone: Option<&str>, created: i64) -> Value {
    let config = "machineconfiguration.openshift.io/currentConfig";
    node(name)
        .annotate(config, "rendered-worker-1a2b")
        .meta(json!({"creationTimestamp": minute(created), "labels": {ZONE: zone}}))
}

fn update(scene: &Scene, max_unavailable: MaxUnavailable, policy: &Policy) -> Roll {
    let hosts = Hosts::Pool(Pool { name: "worker".into(), max_unavailable, is_paused: false });
    roll(&scene.input(policy), &RollRequest { hosts, at_once: 1, delete_emptydir_data: false }).unwrap()
}

#[test]
fn only_the_vms_of_the_first_host_move_twice() {
    let vms = [
        ("a", "n1", 20),
        ("b", "n1", 20),
        ("c", "n1", 20),
        ("d", "n2", 30),
        ("e", "n3", 25),
        ("f", "n3", 25),
    ];
    let roll = whole(&scene(3, &vms));
    assert_eq!((order(&roll)[0].as_str(), roll.moves().count(), roll.vms), ("n2", 7, 6));
    assert!(roll.blockers.is_empty() && roll.turns.iter().all(|turn| turn.seconds > 0), "{roll:#?}");
}

#[test]
fn an_overloaded_target_is_worse_than_a_second_move() {
    let with = |cores| {
        let scene = Scene::of([marked("n1", "emptying"), marked("n2", "done"), marked("n3", "pending")]);
        landings(&whole(&scene.covered("tiny", "n1", 0.05, 1).covered("busy", "n2", cores, 4)))
    };
    assert_eq!(with(8.5), ["tiny>n2"]);
    assert_eq!(with(9.5), ["tiny>n3", "tiny>n1"]);
}

#[test]
fn a_live_evacuation_heeds_the_marks_and_packs_the_finished_hosts() {
    let marks =
        [marked("n1", "emptying"), marked("n2", "pending"), marked("n3", "done"), marked("n4", "done")];
    let scene = scene(4, &[("a", "n1", 20), ("b", "n4", 70)]).and(marks);
    let cluster = scene.store.cluster();
    let states = ["n2", "n3"].map(|name| cluster.host_state(cluster.node(name).unwrap()));
    assert_eq!(states, [HostState::Outdated, HostState::Ready]);
    let orders = [Order { node: "n1".into(), ..Order::default() }];
    assert_eq!(moves(&plan_evacuation(&scene.input(&Policy::default()), &orders).plan), ["a>n4"]);
}

#[test]
fn optional_moves_wait_only_while_a_round_makes_progress() {
    let with = |minutes| {
        let mark = RollMark { stage: Stage::Done, since: Some(minute(minutes)), was_cordoned: true };
        assert_eq!(RollMark::read(&mark.to_string()), mark);
        let scene = Scene::of([marked("n1", &mark.to_string()), marked("n2", &mark.to_string())]);
        let scene = scene.covered("a", "n1", 3.0, 4).covered("b", "n1", 3.0, 4);
        moves(&scene.plan(&policy("LoadAwareRebalance", json!({"goal": "Evenness"}), json!({})))).len()
    };
    assert_eq!((with(-10), with(-180)), (0, 1));
}

#[test]
fn every_blocker_of_the_round_is_listed() {
    let scene = scene(3, &[("free", "n1", 10)]).and(unmigratable("gpu", "n1")).and(unmigratable("usb", "n3"));
    let roll = whole(&scene.and([pod("web-1", "n2"), budget("web", 0)]));
    let expected = [
        ("shop/gpu".to_owned(), Cause::VmNotMigratable, true),
        ("shop/usb".to_owned(), Cause::VmNotMigratable, true),
        ("shop/web-1".to_owned(), Cause::Budget, false),
    ];
    assert_eq!((causes(&roll), roll.turns.len()), (expected.into(), 3));
}

#[test]
fn room_is_made_where_a_turn_needs_it() {
    let scene = scene(3, &[("big", "n1", 60), ("small", "n2", 20), ("base", "n2", 35), ("full", "n3", 75)]);
    let roll = ask(&scene, named(&["n1"]), 1).unwrap();
    assert_eq!((landings(&roll), roll.spare_hosts), (vec!["small>n3".to_owned(), "big>n2".to_owned()], 0));
    assert!(matches!(roll.turns[0].failure, Survival::NotSurvived(_)));
    assert_eq!(roll.turns[0].peak.as_ref().map(|peak| peak.percent), Some(95.0));
}

#[test]
fn several_hosts_can_share_a_turn() {
    let scene = scene(4, &[("a", "n1", 40), ("b", "n2", 40), ("c", "n3", 40), ("d", "n4", 40)]);
    let two = ask(&scene, every_node(), 2).unwrap();
    assert_eq!((two.turns.len(), two.spare_hosts, two.blockers.len()), (2, 2, 0));
    let three = ask(&scene, every_node(), 3).unwrap();
    assert!(three.blockers.iter().any(|it| it.cause == Some(Cause::NoRoom)), "{three:#?}");
    assert_eq!(whole(&scene).turns[0].failure, Survival::Survived);
}

#[test]
fn two_hosts_of_one_turn_share_the_budget_of_their_storage() {
    let disk = |name, node| pod(name, node).spec(json!({"nodeSelector": {HOST: node}}));
    let scene = scene(3, &[]).and([disk("osd-1", "n1"), disk("osd-2", "n2"), budget("osd", 1)]);
    let blockers = |at_once| causes(&ask(&scene, named(&["n1", "n2"]), at_once).unwrap());
    assert_eq!(blockers(1), []);
    assert_eq!(blockers(2), [("shop/osd-2".to_owned(), Cause::SharedBudget, true)]);
}

#[test]
fn a_round_that_is_under_way_is_carried_on_and_no_other_begins() {
    let cordoned = marked("n3", "Patched").spec(json!({"unschedulable": true}));
    let scene = scene(4, &[("a", "n2", 10)]).and([marked("n1", "done"), marked("n2", "pending"), cordoned]);
    let roll = ask(&scene, Hosts::All, 1).unwrap();
    assert_eq!((order(&roll), roll.done), (vec!["n3".to_owned(), "n2".to_owned()], vec!["n1".into()]));
    assert!(ask(&scene, named(&["n4"]), 1).unwrap_err().contains("a round is under way"));
}

#[test]
fn a_pool_goes_by_zone_and_then_by_age() {
    let nodes = [
        pooled("n1", None, -900),
        pooled("n2", Some("b"), -800),
        pooled("n3", Some("a"), -600),
        pooled("n4", Some("a"), -700),
    ];
    let (scene, policy) = (Scene::of(nodes), Policy::default());
    assert_eq!(order(&update(&scene, MaxUnavailable::Percent(10), &policy)), ["n4", "n3", "n2", "n1"]);
    assert_eq!(order(&update(&scene, MaxUnavailable::Percent(70), &policy)), ["n4+n3", "n2+n1"]);
    let scene = scene.and([pooled("n1", None, -900).spec(json!({"unschedulable": true}))]);
    let blockers = update(&scene, MaxUnavailable::Nodes(1), &policy).blockers;
    assert!(blockers.iter().any(|it| it.why == "maxUnavailable is 1, and is used up by n1"), "{blockers:#?}");
}

#[test]
fn an_update_has_room_made_only_if_the_policy_helps_drains() {
    let vms = [("big", "n1", 60), ("small", "n2", 20), ("base", "n2", 35), ("full", "n3", 75)];
    let scene = scene(3, &vms).and([pooled("n1", None, -600)]);
    let with = |helps: bool| {
        let policy = policy("LoadAwareRebalance", json!({}), json!({})).with(json!({"helpDrains": helps}));
        causes(&update(&scene, MaxUnavailable::Nodes(1), &parse(&policy)))
    };
    assert_eq!((with(true), with(false)), (vec![], vec![("shop/big".to_owned(), Cause::NoRoom, true)]));
}

proptest! {
    #![proptest_config(seeds::seeded(48))]

    #[test]
    fn each_turn_empties_its_hosts_and_overfills_no_other(
        vms in prop::collection::vec((0..5_usize, 1..45_u32), 1..24),
        at_once in 1..3_usize,
    ) {
        let (mut scene, mut used, mut places) = (scene(5, &[]), [0; 5], Vec::new());
        for (host, gib) in vms {
            if used[host] + gib <= 100 {
                used[host] += gib;
                scene = scene.and(sized(&format!("v{}", places.len()), &format!("n{}", host + 1), gib));
                places.push((host, gib));
            }
        }
        let number = |name: &str| name[1..].parse::<usize>().unwrap();
        let roll = ask(&scene, every_node(), at_once).unwrap();
        prop_assert_eq!(roll.turns.iter().map(|turn| turn.nodes.len()).sum::<usize>(), 5);
        for turn in &roll.turns {
            for step in turn.evictions.chunk_by(|one, next| one.step == next.step) {
                let mut freed = Vec::new();
                for made in step {
                    let (place, target) = (&mut places[number(&made.pod.name)], made.target.as_ref().unwrap());
                    prop_assert!(place.0 + 1 == number(&made.node) && !turn.nodes.contains(target));
                    freed.push(*place);
                    place.0 = number(target) - 1;
                    used[place.0] += place.1;
                    prop_assert!(used[place.0] <= 100);
                }
                freed.into_iter().for_each(|(host, gib)| used[host] -= gib);
            }
            let is_blocked = roll.blockers.iter().filter_map(|it| it.node.as_ref()).any(|it| turn.nodes.contains(it));
            prop_assert_eq!(turn.nodes.iter().any(|node| used[number(node) - 1] > 0), is_blocked);
        }
    }
}
