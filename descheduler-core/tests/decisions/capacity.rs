//! Failures of hosts, pending workloads, and clusters with other nodes.

use descheduler_core::{
    Input,
    model::{Key, Kind},
    planner::{EVACUATE, Feasibility, Rearranged, Rearrangement, rearrange},
    policy::Policy,
    preview::{Capacity, add_node, capacity, explain_pending, remove_nodes},
};
use serde_json::{Value, json};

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
        (found.verdict == Feasibility::Reached, found.evictions.len(), found.node_to_copy.is_some())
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

pub fn down(node: Value) -> Value {
    node.tainted("node.kubernetes.io/unreachable", "NoSchedule")
        .status(json!({"conditions": [{"type": "Ready", "status": "False"}]}))
}

pub fn leaving(node: Value) -> Value {
    node.tainted("kubevirt.io/drain", "NoSchedule")
}

fn three_of_40() -> Scene {
    scene(3, &[("a", "n1", 40), ("b", "n2", 40), ("c", "n3", 40)])
}

#[test]
fn what_needs_a_host_already_takes_the_room_that_looks_spare() {
    assert_eq!(ask(&three_of_40()).tolerance.hosts, 1);
    let [ending, _] = sized("c", "n3", 40).map(|it| it.meta(json!({"deletionTimestamp": minute(-5)})));
    let troubles = [vec![down(node("n3"))], vec![down(node("n3")), ending], vec![leaving(node("n3"))]];
    for trouble in troubles {
        let found = ask(&three_of_40().and(trouble));
        assert_eq!((found.tolerance.hosts, &*found.absent[0].name, found.hosts.len()), (0, "n3", 2));
    }
    let found = ask(&three_of_40().and([waiting("new", 55)]));
    assert_eq!((found.tolerance.hosts, found.pending.len(), found.without_place.len()), (1, 1, 0));
    let found = ask(&three_of_40().and([waiting("new", 70)]));
    assert_eq!((found.tolerance.hosts, found.without_place.len()), (0, 1));
    let found = ask(&three_of_40().and([waiting("absurd", 500)]));
    assert_eq!((found.tolerance.hosts, found.left_out.len()), (1, 1));
}

#[test]
fn nothing_is_proven_of_a_vm_whose_pod_is_not_in_view() {
    let found = ask(&three_of_40().and([vmi("unseen", "n1")])).tolerance;
    assert_eq!((found.hosts, found.is_exhaustive), (0, false));
}

#[test]
fn vms_that_must_be_together_need_room_together() {
    let together = pod_term("podAffinity", "db", HOST);
    let pair = || {
        ["db-1", "db-2"]
            .into_iter()
            .flat_map(|name| sized(name, "n1", 30))
            .map(|it| it.spec(together.clone()))
    };
    let survives =
        |taken| ask(&scene(3, &[("a", "n2", taken), ("b", "n3", 50)]).and(pair())).hosts[0].survives;
    assert_eq!([40, 50].map(survives), [true, false]);
}

#[test]
fn a_failover_may_not_take_overcommitted_memory_past_the_ceiling() {
    let tolerance = |gib: i64| {
        let mut scene = scene(2, &[("a", "n1", 30), ("b", "n2", 30)]);
        let history = json!({"cpu": vec![1.0; 12], "memory": vec![gib << 30; 12]});
        let pods = json!({"shop/a": history, "shop/b": history});
        scene.usage = serde_json::from_value(json!({"stepSeconds": 300, "pods": pods})).unwrap();
        ask(&scene).tolerance.hosts
    };
    assert_eq!([47, 48].map(tolerance), [1, 0]);
}

#[test]
fn alike_hosts_are_one_case_and_the_rest_is_not_proven() {
    let tolerance = |gib_on: fn(u32) -> u32| {
        let vms = (1..=60).flat_map(|host| sized(&format!("vm{host}"), &format!("n{host}"), gib_on(host)));
        ask(&scene(60, &[]).and(vms)).tolerance
    };
    let alike = tolerance(|_| 30);
    assert_eq!((alike.hosts, alike.is_exhaustive, alike.too_many.len()), (40, true, 41));
    let unlike = tolerance(|host| 1 + host % 40);
    assert!(unlike.hosts > 10 && !unlike.is_exhaustive && unlike.too_many.is_empty(), "{unlike:?}");
}

fn fit(scene: &Scene, batch: &str) -> Rearranged {
    rearrange(&scene.input(&Policy::default()), &Rearrangement::FitSize(batch.parse().unwrap()))
}

fn reserving(hosts: u32) -> Policy {
    parse(&evict_all(json!({})).with(json!({"failoverHosts": hosts})))
}

#[test]
fn new_vms_fit_only_beside_the_failover_reserve() {
    let scene = scene(3, &[("a", "n1", 30), ("b", "n2", 30), ("c", "n3", 30)]);
    let fit = |batch: &str, hosts| {
        rearrange(&scene.input(&reserving(hosts)), &Rearrangement::FitSize(batch.parse().unwrap()))
    };
    for batch in ["1c,60Gi", "3x1c,30Gi"] {
        assert_eq!(fit(batch, 1).verdict, Feasibility::Reached, "{batch}");
        assert!(!notes(&fit(batch, 0).plan).contains("failoverHosts"), "{batch}");
    }
    for (batch, hosts) in [("4x1c,30Gi", 1), ("3x1c,60Gi", 1), ("1c,80Gi", 2)] {
        let refused = fit(batch, hosts);
        assert_eq!(refused.verdict, Feasibility::NoneFound("the failover reserve would be missing".into()));
        assert_eq!(refused.plan.evictions, []);
    }
    let unguarded = fit("4x1c,30Gi", 0);
    assert!(
        unguarded.verdict == Feasibility::Reached && notes(&unguarded.plan).contains("Set failoverHosts")
    );
}

#[test]
fn packing_leaves_the_hosts_that_the_failover_reserve_needs() {
    let scene = scene(4, &[("a", "n1", 20), ("b", "n2", 20), ("c", "n3", 20), ("d", "n4", 20)]);
    let packed = |hosts| {
        let found = rearrange(&scene.input(&reserving(hosts)), &Rearrangement::Pack);
        assert_eq!(found.verdict, Feasibility::Reached);
        (found.emptied.len(), found.plan.evictions.len())
    };
    assert_eq!([0, 1, 2, 3].map(packed), [(3, 3), (2, 2), (1, 1), (0, 0)]);
}

#[test]
fn several_new_vms_fit_in_the_gaps_and_in_those_that_moves_make() {
    let scene = scene(4, &[("a", "n1", 30), ("b", "n2", 30), ("c", "n3", 30)]);
    let moves = |batch| {
        Some(fit(&scene, batch))
            .filter(|it| it.verdict == Feasibility::Reached)
            .map(|it| it.plan.evictions.len())
    };
    assert_eq!(
        ["9x1c,30Gi", "10x1c,30Gi", "2x1c,80Gi", "4x1c,80Gi"].map(moves),
        [Some(0), None, Some(1), None]
    );
    assert!(
        ["0x1c,1Gi", "1001x1c,1Gi", "x1c,1Gi"]
            .iter()
            .all(|it| it.parse::<descheduler_core::planner::Batch>().is_err())
    );
}

#[test]
fn a_new_vm_gets_neither_a_dead_hosts_room_nor_a_node_that_it_does_not_select() {
    let fits = |scene: Scene| fit(&scene, "1c,65Gi").verdict == Feasibility::Reached;
    assert!(fits(three_of_40()) && !fits(three_of_40().and([down(node("n3"))])));
    let selecting = |selectors| {
        let settings = json!({"configuration": {"developerConfiguration": {"nodeSelectors": selectors}}});
        scene(2, &[]).and([node("n1").label("pool", "a"), object(Kind::KubeVirt, "kubevirt").spec(settings)])
    };
    assert!(fits(selecting(json!({"pool": "a"}))) && !fits(selecting(json!({"pool": "b"}))));
}

#[test]
fn a_node_like_one_in_maintenance_is_open() {
    for model in [down(node("n1")), leaving(node("n1"))] {
        let scene = Scene::of([model.label("kubevirt.io/schedulable", "false")]);
        let mut cluster = scene.store.cluster().clone();
        add_node(&mut cluster, "n1");
        let new = cluster.node("new-1").unwrap();
        assert!(new.ready && new.taints.is_empty() && new.labels.has("kubevirt.io/schedulable", "true"));
    }
}
