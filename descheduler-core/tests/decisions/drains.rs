//! Other people's drains, and the steps that make room between cycles.

use descheduler_core::{
    model::{Drainer, Kind},
    plan::{DrainState, Method, Plan},
    planner::PlanScope,
    reason::Cause,
    status::Status,
};
use jiff::SignedDuration;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    build::*,
    seeds,
    spare_room::{drs, hosts, pending},
};

fn host(name: &str) -> Value {
    node(name).label("kubevirt.io/schedulable", "true")
}

fn cordoned() -> Value {
    host("n1").spec(json!({"unschedulable": true}))
}

/// Only `n1` has room for `big`, until `small` has gone from `n2` to `n3`.
fn crowded() -> Scene {
    let scene = hosts(3).covered("big", "n1", 1.0, 50).covered("large", "n3", 1.0, 65);
    scene.covered("small", "n2", 1.0, 20).covered("mid", "n2", 1.0, 42)
}

/// What an eviction leaves of a VM on `n1` that fits nowhere.
fn evicted(name: &str) -> [Value; 3] {
    let [target, _] = pending(name, 50, 0);
    [
        target
            .meta(json!({"name": format!("{name}-target"), "uid": "target", "creationTimestamp": minute(0)})),
        vmi(name, "n1").status(json!({"evacuationNodeName": "n1"})),
        migration("evacuation", name, "Scheduling").annotate("kubevirt.io/evacuationMigration", "n1"),
    ]
}

fn draining() -> Scene {
    crowded().and([cordoned()]).and(evicted("big"))
}

fn step(scene: &Scene, policy: &Value) -> Plan {
    descheduler_core::plan(&scene.input(&parse(policy)).with_scope(PlanScope::Urgent))
}

#[test]
fn each_drainer_is_known_by_its_mark_and_gets_room() {
    let taint = |key| host("n1").tainted(key, "NoSchedule");
    let marks = [
        (
            cordoned().annotate("machineconfiguration.openshift.io/desiredDrain", "drain-x"),
            Drainer::MachineConfig,
        ),
        (taint("medik8s.io/drain"), Drainer::NodeMaintenance),
        (taint("kubevirt.io/drain"), Drainer::Taint),
        (host("n1").annotate("harvesterhci.io/drain-requested", "true"), Drainer::Harvester),
        (cordoned().annotate("weave.works/kured-reboot-in-progress", "now"), Drainer::Kured),
    ];
    let scenes = marks.into_iter().map(|(node, by)| (crowded().and([node]), by));
    for (scene, by) in scenes.chain([(draining(), Drainer::Eviction)]) {
        let plan = step(&scene, &drs(json!({})));
        assert_eq!(moves(&plan), ["small>n3"], "{by}");
        assert_eq!((plan.drains[0].by, plan.drains[0].state), (by, DrainState::MakingRoom));
        assert_eq!(
            plan.drains[0].message,
            "1 still to leave, with room once VM shop/small has migrated to n3"
        );
    }
    let cordon_alone = step(&crowded().and([cordoned()]), &drs(json!({})));
    assert!(cordon_alone.drains.is_empty() && cordon_alone.evictions.is_empty());
}

#[test]
fn a_drain_is_stuck_on_a_pod_only_if_no_wait_opens_its_budget() {
    let marked = || cordoned().annotate("machineconfiguration.openshift.io/desiredDrain", "drain-x");
    let wanting =
        |healthy: u32| budget("web", 0).status(json!({"expectedPods": 2, "desiredHealthy": healthy}));
    let drains =
        |objects: Vec<Value>| step(&hosts(2).and([pod("web-1", "n1")]).and(objects), &drs(json!({}))).drains;
    let [stuck] = &drains(vec![marked(), wanting(2)])[..] else { panic!() };
    assert_eq!(stuck.state, DrainState::Stuck);
    assert!(stuck.message.starts_with("pod shop/web-1 cannot leave"), "{}", stuck.message);
    assert_eq!(drains(vec![cordoned(), wanting(2)])[0].state, DrainState::Suspected);
    assert_eq!(drains(vec![marked(), wanting(1)]), []);
    assert_eq!(drains(vec![cordoned(), wanting(2), pod("api-1", "n1")]), []);
    assert_eq!(drains(vec![host("n1").tainted("kubevirt.io/drain", "NoSchedule"), wanting(2)]), []);
}

#[test]
fn a_step_makes_room_and_no_move_that_could_wait() {
    let policy = joined([evict_all(json!({})), policy("MakeRoomForVirtualMachines", json!({}), json!({}))]);
    let scene = crowded().and(pending("new", 55, 1)).and([pod("web", "n1")]);
    assert!(moves(&scene.plan(&policy)).len() > 1);
    let plan = step(&scene, &policy);
    assert_eq!(moves(&plan).len(), 1);
    assert_eq!(scene.plan(&policy).evictions[0], plan.evictions[0]);
    assert!(plan.vms_without_room[0].is_helped, "{:?}", plan.vms_without_room);
}

#[test]
fn a_stuck_drain_says_what_would_help() {
    let remedy = |scene: Scene, policy: Value| {
        let plan = step(&scene, &policy);
        assert_eq!((plan.drains[0].state, &*plan.drains[0].stuck[0].vm.name), (DrainState::Stuck, "big"));
        plan.drains[0].message.clone()
    };
    let helping = || drs(json!({}));
    assert!(remedy(draining(), drs(json!({"helpDrains": false}))).contains("Turn helpDrains on"));
    let paused = remedy(draining(), helping().with(json!({"pausedUntil": minute(60)})));
    assert!(paused.contains("No VM may make room") && paused.contains("paused"), "{paused}");
    assert!(remedy(draining().covered("filler", "n3", 1.0, 30), helping()).contains("Add a host"));

    let limits = json!({"configuration": {"migrations": {"parallelMigrationsPerCluster": 1}}});
    let starved = remedy(draining().and([object(Kind::KubeVirt, "kubevirt").spec(limits)]), helping());
    assert!(starved.contains("all 1 of parallelMigrationsPerCluster"), "{starved}");
}

#[test]
fn a_drain_stays_known_when_only_a_vm_that_refuses_it_is_left() {
    let obstacle = json!([{"type": "LiveMigratable", "status": "False", "reason": "DisksNotLiveMigratable"}]);
    let scene = || crowded().and([cordoned(), vmi("big", "n1").status(json!({"conditions": obstacle}))]);
    let state = |scene: &Scene| {
        let drain = step(scene, &drs(json!({}))).drains.remove(0);
        assert_eq!(drain.stuck[0].cause, Cause::VmNotMigratable);
        drain.state
    };
    assert_eq!(state(&scene()), DrainState::Suspected);

    let left = json!({"migrationUid": "evacuation-uid", "sourceNode": "n1", "targetNode": "n2", "endTimestamp": minute(-9)});
    let scene = scene().and([
        vmi("small", "n2").status(json!({"migrationState": left})),
        migration("evacuation", "small", "Succeeded").annotate("kubevirt.io/evacuationMigration", "n1"),
    ]);
    assert_eq!(state(&scene), DrainState::Stuck);
}

#[test]
fn a_vm_without_room_is_reported_even_if_nothing_makes_any() {
    let reported = |gib, minutes, section| {
        step(&crowded().and(pending("new", gib, minutes)), &drs(section)).vms_without_room
    };
    assert!(reported(55, 0, json!({})).is_empty());
    assert!(reported(55, 1, json!({"makeRoom": false}))[0].message.contains("makeRoom is off"));
    let hopeless = &reported(150, 1, json!({}))[0];
    assert!(!hopeless.is_helped && hopeless.message.starts_with("no room can be made"), "{hopeless:?}");
}

#[test]
fn without_a_cooldown_no_vm_makes_room_for_ever() {
    let policy = evict_all(json!({})).with(json!({"helpDrains": true}));
    let mut scene = draining();
    for _ in 0..3 {
        let made = step(&scene, &policy).evictions.remove(0);
        scene.history.started(&made, Method::Migrate, None, scene.store.cluster(), scene.now);
        scene.put(vmi("small", "n3"));
        scene.history.observe(scene.store.cluster(), scene.now);
        scene.put(vmi("small", "n2"));
    }
    assert_eq!(moves(&step(&scene, &policy)), NOTHING);
    scene.now = minute(11);
    assert_eq!(moves(&step(&scene, &policy)), ["small>n3"]);
}

#[test]
fn an_evacuation_of_ours_is_not_cancelled_once_a_drain_wants_it_too() {
    let mut scene = crowded();
    let made = scene.plan(&evict_all(json!({}))).evictions.into_iter().find(|it| &*it.node == "n1").unwrap();
    scene.history.started(&made, Method::Evacuate, None, scene.store.cluster(), scene.now);
    let scene = scene.and(evicted("big"));
    let to_cancel = |scene: &Scene| {
        scene.history.stuck(scene.store.cluster(), minute(10), SignedDuration::from_mins(1)).len()
    };
    assert_eq!(to_cancel(&scene), 1);
    assert_eq!(to_cancel(&scene.and([host("n1").tainted("kubevirt.io/drain", "NoSchedule")])), 0);
}

#[test]
fn the_stored_status_keeps_the_stuck_drains_of_however_many() {
    let stuck = step(&draining(), &drs(json!({"helpDrains": false}))).drains.remove(0);
    let helped = step(&draining(), &drs(json!({}))).drains.remove(0);
    let status = Status { drains: [vec![helped; 5000], vec![stuck.clone()]].concat(), ..Status::default() };
    let stored = Status::from_json(&status.to_json()).unwrap();
    assert_eq!((stored.drains.len(), &stored.drains[0]), (20, &stuck));
}

#[test]
fn a_vm_that_has_room_but_keeps_failing_to_leave_is_stuck() {
    let state = |failed_minutes_ago: &[i64]| {
        let mut scene = hosts(2)
            .covered("big", "n1", 1.0, 50)
            .and([host("n1").tainted("kubevirt.io/drain", "NoSchedule")]);
        for minutes in failed_minutes_ago {
            let failed = migration(&format!("e{minutes}"), "big", "Failed")
                .meta(json!({"creationTimestamp": minute(-minutes)}));
            scene.put(failed.annotate("kubevirt.io/evacuationMigration", "n1"));
        }
        step(&scene, &drs(json!({}))).drains[0].state
    };
    assert_eq!(state(&[5]), DrainState::Draining);
    assert_eq!(state(&[5, 900]), DrainState::Draining);
    assert_eq!(state(&[5, 10]), DrainState::Stuck);
}

/// A VM on one of four hosts of 100 GiB, of which the first is being drained.
#[derive(Clone, Copy, Debug)]
struct Guest {
    host: usize,
    gib: u32,
}

fn free(guests: &[Guest], host: usize) -> u32 {
    100 - guests.iter().filter(|guest| guest.host == host).map(|guest| guest.gib).sum::<u32>()
}

fn plan_for(guests: &[Guest]) -> Plan {
    let mut scene = hosts(4).and([host("n1").tainted("kubevirt.io/drain", "NoSchedule")]);
    for (index, guest) in guests.iter().enumerate() {
        scene = scene.covered(&index.to_string(), &format!("n{}", guest.host + 1), 0.1, guest.gib);
    }
    step(&scene, &drs(json!({})))
}

/// Whether one move between the other hosts leaves room for a VM of this size.
fn one_move_makes_room(guests: &[Guest], gib: u32) -> bool {
    guests.iter().filter(|guest| guest.host > 0).any(|guest| {
        let can_move = (1..4).any(|host| host != guest.host && free(guests, host) >= guest.gib);
        can_move && free(guests, guest.host) + guest.gib >= gib
    })
}

proptest! {
    #![proptest_config(seeds::seeded(100))]

    /// The scheduler takes no notice of our plan, and puts each of the drain's VMs wherever it fits first.
    #[test]
    fn a_drain_ends_or_is_called_stuck_and_then_no_single_move_would_help(
        sizes in prop::collection::vec(10..55_u32, 9),
        first_host in 0..3_usize,
    ) {
        let mut guests = Vec::new();
        for (host, gib) in [0, 1, 2, 3, 1, 2, 3, 0, 1].into_iter().zip(sizes) {
            if free(&guests, host) >= gib {
                guests.push(Guest { host, gib });
            }
        }
        for _ in 0..12 {
            for index in 0..guests.len() {
                let Guest { host, gib } = guests[index];
                let mut hosts = (0..3).map(|turn| 1 + (first_host + turn) % 3);
                if let Some(host) = hosts.find(|other| host == 0 && free(&guests, *other) >= gib) {
                    guests[index].host = host;
                }
            }
            let plan = plan_for(&guests);
            if plan.evictions.is_empty() {
                let smallest = guests.iter().filter(|guest| guest.host == 0).map(|guest| guest.gib).min();
                prop_assert_eq!(plan.drains.first().map(|it| it.state), smallest.map(|_| DrainState::Stuck));
                prop_assert!(!smallest.is_some_and(|gib| one_move_makes_room(&guests, gib)), "{guests:?}");
                return Ok(());
            }
            for made in &plan.evictions {
                let index: usize = made.pod.name.parse().unwrap();
                let host = made.target.as_ref().unwrap()[1..].parse::<usize>().unwrap() - 1;
                prop_assert!(guests[index].host > 0 && host > 0 && free(&guests, host) >= guests[index].gib);
                guests[index].host = host;
            }
        }
        prop_assert!(false, "it never comes to rest: {guests:?}");
    }
}
