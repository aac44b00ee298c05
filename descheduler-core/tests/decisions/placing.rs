//! The host that is chosen for a VM that starts or that someone else migrates, on nodes of 10 cores and 100 GiB.

use descheduler_core::{
    launcher_from,
    model::{Kind, PLACED_ON, Pod},
    placing::{Booking, Placement, Placer, Unplaced},
    plan::SoftTaint,
    preview::explain_start,
    replay::{Events, Replay, ReplayError, Script, replay},
    resource::Spec,
    usage::Peaks,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::build::*;

fn placing(args: Value) -> Value {
    let args = json!({"goal": "Contention"}).with(args);
    policy("LoadAwareRebalance", args, json!({})).with(json!({"placement": true}))
}

fn new_launcher(name: &str, gib: u32) -> Value {
    let requests = json!({"cpu": "200m", "memory": format!("{gib}Gi")});
    launcher(name, "").requests(requests).with(json!({"status": null, "spec": {"nodeName": null}}))
}

impl Scene {
    fn place_all(
        &self,
        policy: &Value,
        launchers: &[Value],
        booked: &[Booking],
    ) -> Vec<Result<Placement, Unplaced>> {
        let pods: Vec<Pod> = launchers.iter().map(|pod| launcher_from("shop", pod).unwrap()).collect();
        let policy = parse(policy);
        let mut placer = Placer::new(&self.input(&policy), booked);
        pods.iter().map(|pod| placer.place(pod)).collect()
    }

    fn place(&self, policy: &Value, launcher: Value) -> Result<Placement, Unplaced> {
        self.place_all(policy, &[launcher], &[]).remove(0)
    }

    fn host_for(&self, launcher: Value) -> String {
        self.place(&placing(json!({})), launcher).unwrap().host.to_string()
    }

    /// Gives a VM a week in which it used `cores` for three hours a day, from `hour` hours after now.
    fn remembering(mut self, name: &str, hour: usize, cores: f32) -> Self {
        let peak = |slot: usize| Some(if (slot / 2 + 24 - hour) % 24 < 3 { cores } else { 0.2 });
        let history = self.usage.vms.entry(format!("shop/{name}").into()).or_default();
        history.cpu_peaks = Peaks::from_iter((0..Peaks::MOST).map(peak));
        self
    }
}

/// `n1` is the emptier by requests, and `n2` by load.
fn lopsided() -> Scene {
    Scene::of(nodes(2)).covered("busy", "n1", 8.0, 4).covered("idle", "n2", 1.0, 30)
}

fn hosts(placements: Vec<Result<Placement, Unplaced>>) -> Vec<String> {
    placements.into_iter().map(|it| it.unwrap().host.to_string()).collect()
}

#[test]
fn a_vm_starts_where_load_is_low_and_not_where_requests_are() {
    let placement = lopsided().place(&placing(json!({})), new_launcher("new", 4)).unwrap();
    assert_eq!(placement.shortlist, ["n2".into(), "n1".into()]);
    assert!(
        placement.reason.ends_with("CPU peak over the week goes from 10% to 20%"),
        "{}",
        placement.reason
    );
}

#[test]
fn a_vm_that_has_run_before_avoids_the_host_that_is_busy_when_it_is() {
    let scene = || Scene::of(nodes(2)).nightly("a", "n1", 6, 7).nightly("b", "n2", 12, 7);
    assert_eq!(scene().remembering("new", 6, 5.0).host_for(new_launcher("new", 4)), "n2");
    assert_eq!(scene().remembering("new", 12, 5.0).host_for(new_launcher("new", 4)), "n1");
}

#[test]
fn a_new_vm_is_taken_to_be_like_the_others_of_its_pool() {
    let member = |name| object(Kind::VirtualMachine, name).owned_by("VirtualMachinePool", "web");
    let scene = |hour| {
        let scene = Scene::of(nodes(2)).nightly("a", "n1", 6, 7).nightly("b", "n2", 12, 7);
        scene.and([member("web-0"), member("web-1"), vmi("web-0", "")]).remembering("web-0", hour, 5.0)
    };
    let placement = scene(6).place(&placing(json!({})), new_launcher("web-1", 4)).unwrap();
    assert!(placement.reason.contains("of its pool"), "{}", placement.reason);
    assert_eq!((&*placement.host, &*scene(12).host_for(new_launcher("web-1", 4))), ("n2", "n1"));
}

#[test]
fn a_burst_spreads_whether_it_is_booked_or_has_only_just_started() {
    let (policy, scene) = (placing(json!({})), || {
        let scene = Scene::of(nodes(3)).covered("a", "n1", 1.0, 4).covered("b", "n2", 1.1, 4);
        scene
            .covered("c", "n3", 1.2, 4)
            .remembering("x", 0, 4.0)
            .remembering("y", 0, 4.0)
            .remembering("z", 0, 4.0)
    });
    let burst = ["x", "y", "z"].map(|name| new_launcher(name, 0));
    assert_eq!(hosts(scene().place_all(&policy, &burst, &[])), ["n1", "n2", "n3"]);

    let booking = scene().place(&policy, burst[0].clone()).unwrap().booking;
    assert_eq!(hosts(scene().place_all(&policy, &burst[1..], std::slice::from_ref(&booking))), ["n2", "n3"]);
    assert!(!booking.is_settled(scene().store.cluster(), minute(0)));
    assert!(booking.is_settled(scene().store.cluster(), minute(1)));

    let bound =
        burst[0].clone().spec(json!({"nodeName": "n1"})).meta(json!({"creationTimestamp": minute(0)}));
    let started = scene().and([bound, vmi("x", "n1")]);
    assert!(booking.is_settled(started.store.cluster(), minute(0)));
    assert_eq!(hosts(started.place_all(&policy, &burst[1..], &[])), ["n2", "n3"]);
}

#[test]
fn the_vms_of_one_burst_keep_their_rules_among_themselves() {
    for rules in [pod_term("podAntiAffinity", "web", HOST), preferred_term("podAntiAffinity", 1, "web", HOST)]
    {
        let burst = ["web-1", "web-2"].map(|name| new_launcher(name, 1).spec(rules.clone()));
        assert_eq!(hosts(lopsided().place_all(&placing(json!({})), &burst, &[])), ["n2", "n1"]);
    }
}

#[test]
fn a_preference_or_a_taint_that_the_scheduler_heeds_outranks_load() {
    assert_eq!(lopsided().host_for(new_launcher("new", 4).spec(preferring(1, HOST, "n1"))), "n1");
    for key in ["UpdateInProgress", SoftTaint::Overutilized.key()] {
        let scene = lopsided().and([node("n2").tainted(key, "PreferNoSchedule")]);
        assert_eq!(scene.host_for(new_launcher("new", 4)), "n1");
    }
}

#[test]
fn a_spare_host_stays_empty_under_packing() {
    let scene = Scene::of(nodes(3)).covered("a", "n2", 1.0, 4).covered("b", "n3", 3.0, 4);
    let host = |goal| scene.place(&placing(json!({"goal": goal})), new_launcher("new", 4)).unwrap().host;
    assert_eq!((&*host("Contention"), &*host("Packing")), ("n1", "n3"));
}

#[test]
fn the_failover_reserve_is_kept() {
    let scene = Scene::of(nodes(3))
        .covered("large", "n1", 3.0, 90)
        .covered("a", "n2", 4.0, 30)
        .covered("b", "n3", 0.1, 1);
    let host = |hosts: u32| {
        let policy = placing(json!({})).with(json!({"failoverHosts": hosts}));
        scene.place(&policy, new_launcher("new", 20)).unwrap().host
    };
    assert_eq!((&*host(0), &*host(1)), ("n3", "n2"));
}

#[test]
fn a_small_vm_of_a_drain_leaves_the_room_that_a_large_one_needs() {
    let scene = Scene::of(nodes(3)).covered("large", "n1", 1.0, 70).covered("small", "n1", 1.0, 20);
    let scene = scene.covered("a", "n2", 0.1, 25).covered("b", "n3", 6.0, 60);
    assert_eq!(scene.host_for(new_launcher("new", 20)), "n2");
    let drained = scene.and([node("n1").tainted("kubevirt.io/drain", "NoSchedule")]);
    let targets = [new_launcher("small", 20), new_launcher("large", 70)];
    assert_eq!(hosts(drained.place_all(&placing(json!({})), &targets, &[])), ["n3", "n2"]);
}

#[test]
fn in_doubt_the_scheduler_is_left_to_choose() {
    let (policy, new) = (placing(json!({})), || new_launcher("new", 4));
    let why = |scene: &Scene, policy: &Value, pod| scene.place(policy, pod).unwrap_err();
    assert_eq!(why(&Scene::of(nodes(2)), &policy, new()), Unplaced::UnknownLoad);
    let mut stale = lopsided();
    stale.usage.end = Some(minute(-30));
    assert_eq!(why(&stale, &policy, new()), Unplaced::UnknownLoad);
    let paused = policy.clone().with(json!({"pausedUntil": minute(60)}));
    assert!(matches!(why(&lopsided(), &paused, new()), Unplaced::Paused(_)));
    let partial = policy.clone().with(json!({"nodeSelector": format!("{HOST}=n1")}));
    assert_eq!(why(&lopsided(), &partial, new()), Unplaced::OutsidePolicy("n2".into()));
    for pod in [new().label("descheduler.openshift.io/automation", "Disabled"), new_launcher("huge", 200)] {
        assert!(matches!(why(&lopsided(), &policy, pod), Unplaced::Refused(_)));
    }
    assert_eq!(launcher_from("shop", &pod("web", "")), None);
}

#[test]
fn our_own_terms_are_not_read_as_the_owners() {
    let term = |weight, host| json!({"weight": weight, "preference": label_in(HOST, host)});
    let terms = [term(7, "n1"), term(100, "n2"), term(30, "n2")];
    let placed = new_launcher("new", 4).spec(json!({"affinity": {"nodeAffinity": {PREFERRED: terms}}}));
    assert_eq!(lopsided().host_for(placed.clone()), "n2");
    let placed = placed.annotate(PLACED_ON, "n2");
    assert_eq!(launcher_from("shop", &placed).unwrap().placed_on(), Some(&"n2".into()));
    assert_eq!(lopsided().host_for(placed), "n1");
}

#[test]
fn soft_taints_are_off_with_placement_unless_asked_for_or_needed() {
    let taints = |section: Value, custom: Value| {
        let spec = json!({"profiles": ["KubeVirtRelieveAndMigrate"], "virtualMachines": section, "profileCustomizations": custom});
        Spec::from_value(&spec).unwrap().configuration(None).unwrap().policy.soft_tainter
    };
    assert!(taints(json!({"goal": "Contention"}), json!({})));
    assert!(!taints(json!({"goal": "Contention", "placement": true}), json!({})));
    assert!(taints(json!({"goal": "Contention", "placement": true}), json!({"softTainter": true})));
    assert!(taints(json!({"goal": "Packing", "placement": true}), json!({})));

    let scene = Scene::of(nodes(2)).covered("a", "n1", 8.0, 4).covered("b", "n2", 1.0, 4);
    let tainted = |places| {
        scene.plan(&placing(json!({})).with(json!({"softTainter": true, "placement": places}))).taints
    };
    assert_eq!((tainted(false).len(), tainted(true).len()), (1, 0));
}

#[test]
fn a_stopped_vm_is_told_where_it_would_start() {
    let stopped = |spec: Value| {
        let template = json!({"domain": {"cpu": {"cores": 2}, "memory": {"guest": "4Gi"}}}).with(spec);
        object(Kind::VirtualMachine, "off").spec(json!({"template": {"spec": template}}))
    };
    let policy = parse(&placing(json!({})));
    let start =
        |machine| explain_start(&lopsided().and([machine]).input(&policy), &"shop/off".into()).unwrap();
    assert_eq!(start(stopped(json!({}))).target, Some("n2".into()));
    assert_eq!(start(stopped(json!({"nodeSelector": {HOST: "n1"}}))).target, Some("n1".into()));
    for domain in [
        json!({"devices": {"gpus": [{"deviceName": "example.com/gpu"}]}}),
        json!({"memory": {"hugepages": {"pageSize": "1Gi"}}}),
    ] {
        assert_eq!(start(stopped(json!({"domain": domain}))).target, None);
    }
    let unsized_vm = start(stopped(json!({})).spec(json!({"instancetype": {"name": "u1.large"}})));
    assert!(unsized_vm.target.is_none() && unsized_vm.reason.contains("size is not known"));
}

fn replayed(events: Value, places: bool) -> Result<Replay, ReplayError> {
    let scene = Scene::of(nodes(3)).covered("busy", "n1", 8.0, 4).covered("idle", "n2", 1.0, 30);
    let (scene, events) =
        (scene.covered("db", "n3", 2.0, 40), serde_json::from_value::<Events>(events).unwrap());
    let script =
        Script { from: minute(-30), interval: SignedDuration::from_mins(5), events: &events, places };
    replay(&scene.input(&parse(&placing(json!({})))), script, &mut |_, _| {})
}

#[test]
fn a_replay_answers_starts_drains_and_failures() {
    let landings = |events: Value, places| -> Vec<String> {
        let replay = replayed(events, places).unwrap();
        replay.placements.iter().map(|it| format!("{}>{}", it.vm.name, it.target)).collect()
    };
    for verb in ["drain", "fail"] {
        let events = json!({"events": [{"time": minute(-20), verb: "n3"}]});
        assert_eq!(landings(events.clone(), true), ["db>n2"]);
        assert_eq!(landings(events, false), ["db>n1"]);
    }
    let events =
        [("fail", "n3"), ("start", "shop/db"), ("back", "n3"), ("stop", "shop/db"), ("start", "shop/db")];
    let events = events.map(|(verb, name)| json!({"time": minute(-20), verb: name}));
    assert_eq!(landings(json!({"off": ["shop/db"], "events": events}), true), ["db>n2", "db>n3"]);
}

#[test]
fn a_host_that_was_cordoned_at_the_start_of_a_replay_takes_vms_once_it_is_back() {
    let cordoned =
        node("n3").label("kubevirt.io/schedulable", "false").with(json!({"spec": {"unschedulable": true}}));
    let scene = Scene::of(nodes(2)).and([cordoned]).covered("db", "n3", 2.0, 40);
    let events = [("back", "n3"), ("stop", "shop/db"), ("start", "shop/db")];
    let events = events.map(|(verb, name)| json!({"time": minute(-20), verb: name}));
    let events: Events = serde_json::from_value(json!({"events": events})).unwrap();
    let script =
        Script { from: minute(-30), interval: SignedDuration::from_mins(5), events: &events, places: false };

    let replay = replay(&scene.input(&parse(&placing(json!({})))), script, &mut |_, _| {}).unwrap();
    let targets: Vec<&str> = replay.placements.iter().map(|it| &*it.target).collect();
    assert_eq!(targets, ["n3"]);
}

#[test]
fn an_event_that_makes_no_sense_is_named() {
    for (event, told) in [
        (json!({"time": minute(-20), "start": "shop/db"}), "events[0]: shop/db is running then"),
        (json!({"time": minute(-20), "stop": "db"}), "events[0]: the cluster has no VM db"),
        (json!({"time": minute(-20), "drain": "n9"}), "events[0]: the cluster has no node n9"),
        (json!({"time": minute(-40), "drain": "n1"}), "events[0]: it comes before the replay starts"),
    ] {
        let error = replayed(json!({"events": [event]}), true).unwrap_err().to_string();
        assert!(error.starts_with(told), "{error}");
    }
    let both = json!({"events": [{"time": minute(0), "drain": "n1", "fail": "n1"}]});
    assert!(serde_json::from_value::<Events>(both).is_err());
}
