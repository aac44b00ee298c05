//! What `spec.virtualMachines` does with room: `makeRoom`, `failoverHosts` and the goal `Packing`.

use descheduler_core::{
    plan::Plan,
    preview::{Ending, look_ahead},
    reason::Cause,
    resource::Spec,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::build::*;

/// The policy of a resource with this `virtualMachines` section.
pub fn drs(section: Value) -> Value {
    let spec = json!({"profiles": ["KubeVirtRelieveAndMigrate"], "virtualMachines": json!({"goal": "Contention"}).with(section)});
    json!(Spec::from_value(&spec).unwrap().configuration(None).unwrap().policy)
}

pub fn hosts(count: usize) -> Scene {
    Scene::of(nodes(count).into_iter().map(|node| node.label("kubevirt.io/schedulable", "true")))
}

fn cycles(scene: &Scene, policy: &Value) -> Vec<Plan> {
    let outlook = look_ahead(&scene.input(&parse(policy)), 30, SignedDuration::from_mins(5));
    assert_eq!(outlook.ending, Ending::AtRest, "{outlook:#?}");
    outlook.plans
}

fn all_moves(plans: &[Plan]) -> Vec<String> {
    plans.iter().flat_map(moves).collect()
}

/// A VM that the scheduler has been unable to place for some minutes.
pub fn pending(name: &str, gib: u32, minutes: i64) -> [Value; 2] {
    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": minute(-minutes)});
    let launcher = launcher(name, "").requests(json!({"memory": format!("{gib}Gi")}));
    [
        launcher.status(json!({"phase": "Pending", "conditions": [unschedulable]})),
        vmi(name, "").status(json!({"phase": "Scheduling"})),
    ]
}

/// 50 and 40 GiB are free.
fn fragmented() -> Scene {
    hosts(2).covered("small", "n1", 1.0, 20).covered("a", "n1", 1.0, 30).covered("b", "n2", 1.0, 60)
}

#[test]
fn room_is_made_for_a_vm_that_has_been_pending_for_want_of_it() {
    let plan = fragmented().and(pending("new", 70, 1)).plan(&drs(json!({})));
    assert_eq!(moves(&plan), ["small>n2"]);
    assert_eq!(plan.evictions[0].reason, "it makes room for VM shop/new, which is pending, to start on n1");

    assert_eq!(
        moves(&fragmented().and(pending("new", 70, 1)).plan(&drs(json!({"makeRoom": false})))),
        NOTHING
    );
    assert_eq!(moves(&fragmented().and(pending("new", 70, 0)).plan(&drs(json!({})))), NOTHING);
    assert_eq!(moves(&fragmented().and(pending("new", 40, 1)).plan(&drs(json!({})))), NOTHING);
    let too_large = fragmented().and(pending("new", 95, 1)).plan(&drs(json!({})));
    assert!(
        too_large.evictions.is_empty() && notes(&too_large).contains("No room was found for VM shop/new")
    );
}

#[test]
fn a_vm_that_opts_out_is_not_moved_to_make_room() {
    let scene =
        fragmented().and(pending("new", 70, 1)).and([vmi("small", "n1").annotate(PREFER_NO_EVICTION, "")]);
    assert_eq!(moves(&scene.plan(&drs(json!({})))), ["a>n2"]);
}

#[test]
fn nothing_of_ours_fills_the_gap_meanwhile() {
    let overloaded =
        || hosts(3).covered("small", "n1", 0.1, 20).covered("a", "n1", 0.1, 30).covered("b", "n2", 7.0, 75);
    let overloaded = || overloaded().covered("c", "n3", 7.0, 85).covered("hot", "n3", 4.0, 5);
    assert_eq!(moves(&overloaded().plan(&drs(json!({})))), ["hot>n1"]);
    let plans = cycles(&overloaded().and(pending("new", 70, 1)), &drs(json!({})));
    assert_eq!([moves(&plans[0]), moves(&plans[1])], [vec!["small>n2"], vec![]]);
}

/// Only `n3` has room for `large`, and only `n3` is idle.
fn one_gap() -> Scene {
    hosts(3)
        .covered("large", "n1", 7.0, 70)
        .covered("hot", "n2", 7.0, 35)
        .covered("b", "n2", 4.0, 35)
        .covered("c", "n3", 0.1, 15)
}

#[test]
fn no_move_takes_the_failover_reserve_away() {
    assert_eq!(moves(&one_gap().plan(&drs(json!({})))), ["b>n3"]);
    let plan = one_gap().plan(&drs(json!({"failoverHosts": 1})));
    assert_eq!((moves(&plan), kept(&plan, "hot")), (vec![], Some(Cause::FailoverReserve)));
    assert_eq!(plan.failover.map(|it| (it.hosts, it.missing)), Some((1, None)));
}

#[test]
fn moves_restore_the_reserve_where_they_can() {
    let scene = hosts(3)
        .covered("large", "n1", 1.0, 70)
        .covered("a", "n2", 1.0, 40)
        .covered("b", "n3", 1.0, 20)
        .covered("c", "n3", 1.0, 15);
    let plans = cycles(&scene, &drs(json!({"failoverHosts": 1})));
    let missing: Vec<_> = plans.iter().map(|plan| plan.failover.clone().unwrap().missing).collect();
    assert_eq!(missing, [Some("without n1, some workload could not restart".to_owned()), None]);
    assert_eq!(all_moves(&plans).len(), 1);
    assert_eq!(all_moves(&cycles(&scene, &drs(json!({"failoverHosts": 2})))), NOTHING);
}

/// Three hosts, whose VMs are busy an hour from now and at `hour`.
fn thinly_spread(hour: usize, days: usize) -> Scene {
    hosts(3).nightly("a", "n1", 1, days).nightly("b", "n2", hour, days).nightly("c", "n3", 1, days)
}

fn spare(plans: &[Plan]) -> Vec<&str> {
    plans.last().unwrap().spare_nodes.iter().map(|name| &**name).collect()
}

#[test]
fn packing_empties_a_host_only_if_the_others_carry_its_vms_all_week() {
    let packing = drs(json!({"goal": "Packing"}));
    let plans = cycles(&thinly_spread(12, 7), &packing);
    assert_eq!((all_moves(&plans), spare(&plans)), (vec!["a>n2".to_owned()], vec!["n1"]));
    assert!(plans[0].spare_nodes.is_empty(), "a host is not spare while its VM is still leaving");
    assert_eq!(all_moves(&cycles(&thinly_spread(1, 7), &packing)), NOTHING);
    assert!(
        notes(&thinly_spread(1, 7).plan(&packing)).contains("No host is emptied, as the others would be")
    );
}

#[test]
fn packing_waits_for_a_day_of_history() {
    let plan =
        hosts(2).covered("a", "n1", 1.0, 4).covered("b", "n2", 1.0, 4).plan(&drs(json!({"goal": "Packing"})));
    assert!(plan.evictions.is_empty() && notes(&plan).contains("until there is a day of usage history"));
}

#[test]
fn packing_keeps_failover_hosts_to_spare() {
    let scene = hosts(3).nightly("a", "n1", 1, 7).nightly("b", "n1", 12, 7);
    let spare_with =
        |hosts| spare(&cycles(&scene, &drs(json!({"goal": "Packing", "failoverHosts": hosts})))).len();
    assert_eq!([0, 1, 2].map(spare_with), [2, 1, 0]);
}

#[test]
fn an_empty_host_is_used_again_before_the_load_comes_and_only_if_no_other_will_do() {
    let together = || hosts(3).nightly("a", "n1", 1, 7).nightly("b", "n1", 1, 7);
    let packing = drs(json!({"goal": "Packing"}));
    assert_eq!(all_moves(&cycles(&together(), &packing)), ["a>n2"]);
    assert_eq!(all_moves(&cycles(&together().nightly("c", "n3", 12, 7), &packing)), ["a>n3"]);
}

#[test]
fn a_section_that_cannot_mean_what_it_says_is_refused() {
    let refusal = |profile: &str, section: Value| {
        let spec =
            json!({"profiles": [profile], "virtualMachines": json!({"goal": "Contention"}).with(section)});
        Spec::from_value(&spec).unwrap().configuration(None).err().unwrap().to_string()
    };
    let kubevirt = "KubeVirtRelieveAndMigrate";
    assert!(refusal("AffinityAndTaints", json!({})).contains("needs the profile KubeVirtRelieveAndMigrate"));
    assert!(refusal(kubevirt, json!({"cpuLimit": 0})).contains("spec.virtualMachines.cpuLimit"));
    assert!(refusal(kubevirt, json!({"memoryLimit": 101})).contains("spec.virtualMachines.memoryLimit"));
    assert!(refusal(kubevirt, json!({"failoverHosts": -1})).contains("spec.virtualMachines.failoverHosts"));
}

#[test]
fn a_vm_that_must_be_apart_keeps_the_only_host_that_it_could_restart_on() {
    let apart = pod_term("podAntiAffinity", "db", HOST);
    let scene = hosts(3).nightly("db-1", "n1", 1, 7).nightly("db-2", "n2", 12, 7);
    let scene = scene.and([vmi("db-1", "n1"), vmi("db-2", "n2")].map(|vmi| vmi.spec(apart.clone())));
    let spare_with =
        |hosts| scene.plan(&drs(json!({"goal": "Packing", "failoverHosts": hosts}))).spare_nodes.len();
    assert_eq!([0, 1].map(spare_with), [1, 0]);
}
