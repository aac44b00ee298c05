//! `LoadAwareRebalance`, on nodes of 10 cores and 100 GiB.

use descheduler_core::{
    plan::{Class, Method, Plan},
    preview::{Ending, look_ahead},
    reason::Cause,
    usage::WorkloadHistory,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::build::*;

pub const GIB: f32 = (1 << 30) as f32;

fn balancer(args: Value) -> Value {
    policy("LoadAwareRebalance", args, json!({}))
}

impl Scene {
    /// Adds a VM that has used these cores and this much memory for an hour.
    pub fn running(self, name: &str, node: &str, cores: f32, gib: f32) -> Self {
        let instance = vmi(name, node).spec(json!({"domain": {"cpu": {"cores": (cores as u32).max(2)}}}));
        self.and([launcher(name, node).requests(json!({"cpu": "100m"})), instance]).measured(
            name,
            &[cores; 12],
            gib,
        )
    }

    pub fn measured(mut self, name: &str, cores: &[f32], gib: f32) -> Self {
        let history = self.history_of(name);
        history.cpu = cores.iter().copied().map(Some).collect();
        history.memory = vec![Some(gib * GIB); cores.len()];
        self
    }

    pub fn history_of(&mut self, name: &str) -> &mut WorkloadHistory {
        self.usage.step_seconds = Some(300);
        self.usage.pods.entry(format!("shop/{name}").into()).or_default()
    }

    fn rebalanced(&self) -> Plan {
        self.plan(&balancer(json!({})))
    }
}

/// `n1` at 70%, `n2` at 40% and `n3` at 10%.
fn uneven() -> Scene {
    Scene::of(nodes(3))
        .running("big", "n1", 3.0, 4.0)
        .running("fixed", "n1", 3.5, 4.0)
        .running("small", "n1", 0.5, 4.0)
        .running("b", "n2", 4.0, 4.0)
        .running("c", "n3", 1.0, 4.0)
        .and([vmi("fixed", "n1").annotate(PREFER_NO_EVICTION, "")])
}

#[test]
fn the_vm_that_heats_a_node_goes_to_the_node_that_suits_it() {
    let plan = uneven().rebalanced();
    assert_eq!(moves(&plan), ["big>n3"]);
    assert_eq!(plan.evictions[0].method, Method::Migrate);
    assert_eq!(
        plan.evictions[0].reason,
        "n1 is hot against a mean of 40%; the move takes its CPU from 70% to 40%, and that of n3 from 10% to 40%"
    );
    assert_eq!(plan.nodes.iter().map(|node| node.after.cpu).collect::<Vec<_>>(), [40.0; 3]);
}

#[test]
fn soft_taints_steer_to_the_planned_target_and_past_other_idle_nodes() {
    let scene = uneven().running("b", "n2", 3.5, 4.0);
    let plan = scene.plan(&balancer(json!({})).with(json!({"softTainter": true})));
    assert_eq!((moves(&plan), plan.nodes[1].class), (vec!["big>n3".to_owned()], Some(Class::Underutilized)));
    let taints: Vec<_> = plan.taints.iter().map(|change| (&*change.node, change.taints.len())).collect();
    assert_eq!(taints, [("n1", 2), ("n2", 1)]);
}

#[test]
fn fit_and_budgets_hold() {
    assert_eq!(
        moves(&uneven().and([node("n3").tainted("infra", "NoSchedule"), node("n4")]).rebalanced())[0],
        "big>n4"
    );
    assert_eq!(kept(&uneven().and([budget("big", 0)]).rebalanced(), "big"), Some(Cause::Budget));
    assert_eq!(moves(&uneven().plan(&balancer(json!({"evictionLimits": {"node": 0}})))), NOTHING);
}

#[test]
fn a_migrating_vm_counts_once_on_its_target_whichever_watch_is_ahead() {
    let target = launcher("big", "n3")
        .meta(json!({"name": "big-target", "uid": "target", "creationTimestamp": minute(0)}));
    let state = json!({"migrationUid": "m-uid", "sourceNode": "n1", "targetNode": "n3", "startTimestamp": minute(-1)});
    let instance = |node, state: Value| vmi("big", node).status(json!({"migrationState": state}));
    let ended = state.clone().with(json!({"endTimestamp": minute(0), "completed": true}));
    for instance in [instance("n1", state.clone()), instance("n3", state), instance("n3", ended)] {
        for (source, phase) in ["Running", "Succeeded"]
            .into_iter()
            .flat_map(|source| [(source, "Running"), (source, "Succeeded")])
        {
            let source = launcher("big", "n1").status(json!({"phase": source}));
            let mut scene =
                uneven().and([instance.clone(), source, target.clone(), migration("m", "big", phase)]);
            scene.usage.vms = scene.usage.pods.clone();
            let plan = scene.rebalanced();
            assert_eq!(
                plan.nodes.iter().map(|node| node.before.cpu).collect::<Vec<_>>(),
                [40.0; 3],
                "{plan:#?}"
            );
            assert!(plan.evictions.is_empty() && plan.in_flight.iter().all(|flight| &*flight.node == "n1"));
        }
    }
}

#[test]
fn memory_matters_only_when_it_is_short() {
    let using = |gib| {
        Scene::of(nodes(2))
            .running("a", "n1", 0.1, gib)
            .running("b", "n1", 0.1, 20.0)
            .running("c", "n2", 0.1, 30.0)
    };
    assert_eq!(moves(&using(55.0).rebalanced()), NOTHING);
    let plan = using(70.0).rebalanced();
    assert_eq!(moves(&plan), ["b>n2"]);
    assert!(
        plan.evictions[0]
            .reason
            .starts_with("n1 is short of memory; the move takes its memory from 90% to 70%")
    );

    let mut pressed = using(55.0);
    pressed.usage.nodes.entry("n1".into()).or_default().memory_pressure = Some(0.2);
    assert_eq!(moves(&pressed.rebalanced()), ["b>n2"]);
}

#[test]
fn memory_is_a_cost_until_it_could_run_out() {
    let target_using = |gib| kept(&uneven().running("c", "n3", 1.0, gib).rebalanced(), "big");
    assert_eq!([target_using(78.0), target_using(92.0)], [None, Some(Cause::NoFit)]);
}

#[test]
fn a_move_for_memory_must_make_the_fullest_host_safer() {
    let hosts = |fullest: f32, small: f32| {
        Scene::of(nodes(2))
            .running("a", "n1", 0.1, fullest - small)
            .running("b", "n1", 0.1, small)
            .running("c", "n2", 0.1, 79.0)
            .rebalanced()
    };
    assert_eq!(moves(&hosts(97.0, 6.0)), ["b>n2"]);
    assert_eq!(moves(&hosts(80.4, 0.3)), NOTHING);
}

#[test]
fn pressure_on_a_roomy_host_is_one_pod_at_its_own_limit() {
    let mut scene = uneven().running("b", "n2", 4.0, 60.0);
    for node in ["n2", "n3"] {
        scene.usage.nodes.entry(node.into()).or_default().memory_pressure = Some(0.3);
    }
    assert_eq!(moves(&scene.rebalanced()), ["big>n3"]);
}

#[test]
fn an_idle_pool_of_huge_pages_is_no_free_memory() {
    let pool = json!({"cpu": "10", "memory": "100Gi", "pods": "110", "hugepages-1Gi": "90Gi"});
    let plan = uneven().and([node("n3").status(json!({"capacity": pool}))]).rebalanced();
    assert_eq!((plan.nodes[2].before.memory, kept(&plan, "big")), (94.0, Some(Cause::NoFit)));
}

#[test]
fn shared_pages_count_once() {
    let mut scene = Scene::of(nodes(2)).running("a", "n1", 0.1, 44.0).running("b", "n1", 0.1, 44.0);
    let node = scene.usage.nodes.entry("n1".into()).or_default();
    (node.unexplained_cpu, node.unexplained_memory) = (vec![Some(0.0); 12], vec![Some(-32.0 * GIB); 12]);
    let plan = scene.rebalanced();
    assert_eq!((plan.nodes[0].before.memory, moves(&plan)), (56.0, vec![]));
}

#[test]
fn a_node_whose_workloads_have_no_metrics_is_no_target() {
    let silent = pod("agent", "n0").requests(json!({"cpu": "10m"}));
    let plan = uneven().and([node("n0"), silent]).rebalanced();
    assert_eq!(moves(&plan), ["big>n3"]);
    assert!(notes(&plan).contains("Left out for lack of fresh usage: n0"));
}

#[test]
fn a_sample_far_above_what_a_vm_has_is_a_gap() {
    let mut scene = Scene::of(nodes(2)).running("a", "n1", 1.0, 4.0).running("b", "n1", 1.0, 4.0);
    scene.history_of("a").cpu[11] = Some(3000.0);
    assert_eq!(scene.rebalanced().nodes[0].before.cpu, 20.0);
}

#[test]
fn evenness_reads_only_the_last_hour_of_a_long_history() {
    let day: Vec<f32> = [vec![0.0; 276], vec![3.0; 12]].concat();
    assert_eq!(uneven().measured("big", &day, 4.0).rebalanced(), uneven().rebalanced());
}

#[test]
fn nodes_of_different_sizes_are_compared_by_share() {
    let large = node("n2").status(json!({"allocatable": {"cpu": "40"}}));
    let loaded = |cores| {
        Scene::of([node("n1"), large.clone()])
            .running("a", "n1", cores, 4.0)
            .running("b", "n1", cores, 4.0)
            .running("c", "n2", 12.0, 4.0)
    };
    assert_eq!(moves(&loaded(1.5).rebalanced()), NOTHING);
    assert_eq!(moves(&loaded(3.5).rebalanced()), ["a>n2"]);
}

#[test]
fn a_vm_too_big_for_any_node_stays() {
    let plan = Scene::of(nodes(3))
        .running("giant", "n1", 9.0, 4.0)
        .running("idle", "n1", 0.0, 4.0)
        .running("b", "n2", 1.0, 4.0)
        .rebalanced();
    assert_eq!(moves(&plan), NOTHING);
    assert_eq!(
        [kept(&plan, "giant"), kept(&plan, "idle")],
        [Some(Cause::NoFit), Some(Cause::NotWorthMoving)]
    );
}

#[test]
fn a_spike_that_has_ended_moves_nothing() {
    let even = || {
        Scene::of(nodes(2))
            .running("a", "n1", 1.0, 4.0)
            .running("b", "n1", 1.0, 4.0)
            .running("c", "n2", 1.5, 4.0)
    };
    let ended = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 4.0, 4.0, 4.0, 4.0, 4.0, 1.0];
    assert_eq!(moves(&even().measured("a", &ended, 4.0).measured("b", &ended, 4.0).rebalanced()), NOTHING);
    let going_on = [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 4.0, 4.0, 4.0, 4.0, 4.0];
    assert_eq!(
        even().measured("a", &going_on, 4.0).measured("b", &going_on, 4.0).rebalanced().evictions.len(),
        1
    );
}

#[test]
fn an_idle_pool_that_nothing_may_use_makes_nobody_hot() {
    let pool = (1..=4).map(|index| node(&format!("gpu{index}")).tainted("gpu", "NoSchedule"));
    let plan = Scene::of(nodes(2))
        .and(pool)
        .running("a", "n1", 5.0, 4.0)
        .running("b", "n1", 1.0, 4.0)
        .running("c", "n2", 5.0, 4.0)
        .rebalanced();
    assert_eq!(moves(&plan), NOTHING);
    assert!(plan.nodes.iter().all(|node| node.class != Some(Class::Overutilized)));
}

#[test]
fn waiting_for_cpu_shows_demand_that_use_hides() {
    let busy = || {
        Scene::of(nodes(2))
            .running("a", "n1", 6.5, 4.0)
            .running("b", "n1", 1.0, 4.0)
            .running("c", "n2", 6.5, 4.0)
    };
    assert_eq!(moves(&busy().rebalanced()), NOTHING);
    let mut stalled = busy();
    stalled.usage.nodes.entry("n1".into()).or_default().cpu_pressure = Some(0.4);
    assert_eq!(moves(&stalled.rebalanced()), ["b>n2"]);
    let mut waiting = busy();
    waiting.history_of("a").cpu_wait = Some(3.0);
    assert!(waiting.rebalanced().evictions[0].reason.starts_with("n1 has workloads waiting for CPU"));
}

#[test]
fn nothing_moves_when_every_node_is_saturated() {
    let mut scene = Scene::of(nodes(2))
        .running("a", "n1", 8.8, 4.0)
        .running("b", "n1", 1.0, 4.0)
        .running("c", "n2", 7.2, 4.0);
    for node in ["n1", "n2"] {
        scene.usage.nodes.entry(node.into()).or_default().cpu_pressure = Some(0.15);
    }
    assert_eq!(moves(&scene.rebalanced()), NOTHING);
    assert!(notes(&scene.rebalanced()).starts_with("Some nodes are overloaded"));
}

#[test]
fn dedicated_cpus_huge_pages_and_unexplained_load_count_in_full() {
    let pinned = vmi("c", "n3").spec(json!({"domain": {"cpu": {"cores": 6, "dedicatedCpuPlacement": true}}}));
    assert_eq!(uneven().and([pinned]).rebalanced().nodes[2].before.cpu, 60.0);
    let backed = launcher("c", "n3").requests(json!({"hugepages-1Gi": "50Gi"}));
    assert_eq!(uneven().and([backed]).rebalanced().nodes[2].before.memory, 54.0);
    let mut scene = uneven();
    scene.usage.nodes.entry("n3".into()).or_default().unexplained_cpu = vec![Some(5.0); 12];
    assert_eq!(scene.rebalanced().nodes[2].before.cpu, 60.0);
}

#[test]
fn a_history_that_is_still_building_is_a_wait_and_no_failure() {
    let mut new = uneven();
    for history in new.usage.pods.values_mut() {
        history.cpu[..11].fill(None);
    }
    let summary = |plan| descheduler_core::status::CycleSummary::from(&plan);
    assert!(summary(new.rebalanced()).strategy_failure().is_some(), "a single run would wait for ever");

    new.usage.is_growing = true;
    let waiting = summary(new.rebalanced());
    assert_eq!((waiting.planned, waiting.strategy_failure()), (0, None));
    assert!(waiting.wait_for_history().is_some_and(|note| note.ends_with("in about 10m")), "{waiting:?}");

    new.usage.pods.clear();
    assert!(summary(new.rebalanced()).strategy_failure().is_some(), "nothing is building");
}

#[test]
fn stale_short_or_missing_series_move_nothing_wrongly() {
    let mut stale = uneven();
    stale.usage.end = Some(minute(-11));
    assert_eq!(
        (moves(&stale.rebalanced()), notes(&stale.rebalanced())),
        (vec![], "The usage history ends 11m ago, so nothing is moved".to_owned())
    );

    let mut unmeasured = uneven();
    unmeasured.usage.pods.clear();
    assert!(notes(&unmeasured.rebalanced()).starts_with("No workload has enough fresh usage"));

    assert_eq!(kept(&uneven().measured("big", &[3.0; 2], 4.0).rebalanced(), "big"), Some(Cause::NoUsage));

    let mut lapsed = uneven();
    lapsed.history_of("c").cpu[9..].fill(None);
    let plan = lapsed.rebalanced();
    assert!(notes(&plan).contains("Left out for lack of fresh usage: n3"));
    assert!(plan.evictions.iter().all(|made| made.target.as_deref() != Some("n3")));
}

#[test]
fn of_two_alike_the_cheaper_to_move_goes() {
    let twins = || Scene::of(nodes(2)).running("a", "n1", 3.0, 4.0).running("b", "n1", 3.0, 4.0);
    assert_eq!(moves(&twins().rebalanced()), ["a>n2"]);
    assert_eq!(moves(&twins().running("a", "n1", 3.0, 60.0).rebalanced()), ["b>n2"]);
    let mut churning = twins();
    churning.history_of("a").dirty_rate = Some(1e8);
    assert_eq!(moves(&churning.rebalanced()), ["b>n2"]);
    let just_moved = vmi("a", "n1")
        .status(json!({"migrationState": {"startTimestamp": minute(-31), "endTimestamp": minute(-30)}}));
    assert_eq!(moves(&twins().and([just_moved]).rebalanced()), ["b>n2"]);
    let mut with_pod = twins().and([pod("a", "n1")]);
    with_pod.delete(vmi("a", "n1"));
    assert_eq!(moves(&with_pod.rebalanced()), ["b>n2"], "a restart costs more than a migration");
}

#[test]
fn aggressiveness_trades_moves_for_balance() {
    // Five nodes became hot half an hour ago, each with smaller VMs than the one before.
    let mut scene = Scene::of(nodes(10));
    for (node, cores) in [("n1", 1.2), ("n2", 0.6), ("n3", 0.3), ("n4", 0.12), ("n5", 0.06)] {
        let mut history = [cores; 12];
        history[0] = 0.0;
        for name in (0..(4.8 / cores) as usize).map(|index| format!("{node}vm-{index}")) {
            scene = scene.running(&name, node, cores, 1.0).measured(&name, &history, 1.0);
        }
    }
    let outcomes = ["Conservative", "Moderate", "Aggressive"].map(|level| {
        let policy = parse(&balancer(json!({"aggressiveness": level})));
        let outlook = look_ahead(&scene.input(&policy), 50, SignedDuration::from_mins(5));
        assert_eq!(outlook.ending, Ending::AtRest);
        let hot = outlook
            .plans
            .last()
            .unwrap()
            .nodes
            .iter()
            .filter(|node| node.class == Some(Class::Overutilized))
            .count();
        (outlook.plans.iter().map(|plan| plan.evictions.len()).sum::<usize>(), hot)
    });
    assert!(
        outcomes.is_sorted_by(|gentler, keener| gentler.0 < keener.0 && gentler.1 > keener.1),
        "{outcomes:?}"
    );
}
