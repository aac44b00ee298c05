//! Failures of hosts, pending workloads, and clusters with other nodes.

use descheduler_core::{
    Input,
    model::Key,
    planner::{EVACUATE, Verdict},
    policy::Policy,
    preview::{Capacity, add_node, capacity, explain_pending, remove_nodes},
};
use serde_json::json;

use crate::{
    build::*,
    rearrange::{scene, sized, waiting},
};

fn ask(scene: &Scene) -> Capacity {
    capacity(&scene.input(&Policy::default()))
}

#[test]
fn each_host_and_zone_is_lost_in_turn() {
    let zoned = [("n1", "a"), ("n2", "a"), ("n3", "b")].map(|(name, zone)| node(name).label(ZONE, zone));
    let found = ask(&scene(3, &[("a", "n1", 60), ("b", "n2", 45), ("c", "n3", 45)]).and(zoned));
    assert_eq!(found.hosts.iter().map(|host| host.survives).collect::<Vec<_>>(), [false, true, true]);
    assert_eq!((&found.hosts[0].crowded_out[0].pod, found.hosts[1].memory), (&Key::from("shop/a"), 75.0));
    assert_eq!(
        found.zones.iter().map(|zone| (&*zone.name, zone.survives)).collect::<Vec<_>>(),
        [("a", false), ("b", true)]
    );
    assert_eq!((found.tolerance.hosts, found.tolerance.too_many), (0, vec!["n1".into()]));

    let largest = [found.largest_now, found.largest_after_rearranging].map(Option::unwrap);
    assert_eq!(largest.map(|it| (it.size.memory >> 30, it.moves)), [(55, 0), (100, 1)]);
}

#[test]
fn the_tolerance_counts_room_and_not_what_rules_bar() {
    let vms = [("a", "n1", 40), ("b", "n2", 40), ("c", "n3", 40), ("d", "n4", 40), ("e", "n5", 40)];
    let found = ask(&scene(5, &vms).and(ruled_vm("tied", "n1", &json!({"nodeSelector": {HOST: "n1"}}))));
    assert_eq!(
        (found.tolerance.hosts, found.tolerance.is_exhaustive, found.tolerance.too_many.len()),
        (2, true, 3)
    );
    assert_eq!((found.hosts[0].survives, found.hosts[0].barred.len()), (false, 1));
}

#[test]
fn a_vm_restarts_on_a_cpu_that_it_could_not_migrate_to() {
    let vendor = |name, vendor| node(name).label(&format!("cpu-vendor.node.kubevirt.io/{vendor}"), "true");
    assert!(
        ask(&Scene::of([vendor("n1", "Intel"), vendor("n2", "AMD")]).and(sized("a", "n1", 10))).hosts[0]
            .survives
    );
}

#[test]
fn the_peak_is_that_of_the_workloads_together() {
    let mut scene = scene(2, &[("day", "n1", 10), ("night", "n2", 10)]);
    assert_eq!(ask(&scene).hosts[0].peak, None);
    let busy = |hours: std::ops::Range<usize>| json!({"cpu": (0..48).map(|slot| if hours.contains(&(slot / 2)) { 4.0 } else { 1.0 }).collect::<Vec<_>>()});
    let pods = json!({"shop/day": busy(2..6), "shop/night": busy(12..16)});
    scene.usage = serde_json::from_value(json!({"stepSeconds": 1800, "pods": pods})).unwrap();
    let peak = ask(&scene).hosts.remove(0).peak.unwrap();
    assert_eq!((peak.cpu, &*peak.busiest, peak.hours), (50.0, "n2", 24.0));
}

#[test]
fn a_pending_vm_is_told_what_would_help() {
    let explain = |gib| {
        let scene = scene(2, &[("a", "n1", 30), ("b", "n2", 40)]).and([waiting("new", gib)]);
        let found = explain_pending(&scene.input(&Policy::default()), &Key::from("shop/new")).unwrap();
        (found.verdict == Verdict::Reached, found.evictions.len(), found.node_to_copy.is_some())
    };
    assert_eq!([50, 90, 101].map(explain), [(true, 0, true), (true, 1, true), (false, 0, false)]);
}

#[test]
fn nodes_can_be_taken_away_and_added() {
    let daemon = pod("agent", "n1").owned_by("DaemonSet", "agent");
    let scene = scene(2, &[("a", "n1", 60), ("b", "n1", 30), ("c", "n2", 60)]).and([daemon]);
    let mut cluster = scene.store.cluster().clone();
    assert_eq!(remove_nodes(&mut cluster, &["n9"], scene.now), Err("n9"));
    assert_eq!(remove_nodes(&mut cluster, &["n1"], scene.now), Ok(vec![Key::from("shop/a")]));
    assert_eq!(
        cluster.vms().map(|vm| vm.node.as_deref()).collect::<Vec<_>>(),
        [None, Some("n2"), Some("n2")]
    );
    assert_eq!((cluster.nodes().count(), cluster.pods().count()), (1, 3));

    let mut cluster = scene.store.cluster().clone();
    assert_eq!(add_node(&mut cluster, "n1").as_deref(), Some("new-1"));
    assert_eq!(cluster.node("new-1").unwrap().hostname().map(|name| &**name), Some("new-1"));
    assert_eq!(cluster.pods().filter(|pod| pod.node.as_deref() == Some("new-1")).count(), 1);
    assert_eq!(remove_nodes(&mut cluster, &["n1"], scene.now), Ok(vec![]));
}

#[test]
fn a_node_like_one_that_is_being_emptied_is_not_emptied_too() {
    let scene = scene(2, &[]).and([node("n1").annotate(EVACUATE, "true")]);
    let mut cluster = scene.store.cluster().clone();
    add_node(&mut cluster, "n1");
    let policy = Policy::default();
    let input = Input::new(&policy, &cluster, &scene.usage, &scene.history, scene.now);
    let emptied = descheduler_core::plan(&input).evacuations;
    assert_eq!(emptied.iter().map(|it| &*it.node).collect::<Vec<_>>(), ["n1"]);
}
