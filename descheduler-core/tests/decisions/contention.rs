//! The goal `Contention`, and replay, on nodes of 10 cores and 100 GiB.

use descheduler_core::{
    plan::Plan,
    preview::{Ending, explain, look_ahead},
    reason::Cause,
    replay::{Replay, ReplayError, replay},
    usage::Usage,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{build::*, load_aware::GIB};

const DAY: usize = 288;

fn contention(args: Value) -> Value {
    policy("LoadAwareRebalance", json!({"goal": "Contention"}).with(args), json!({}))
}

impl Scene {
    fn relieved(&self) -> Plan {
        self.plan(&contention(json!({})))
    }

    /// Adds a VM whose requests cover the memory that it uses.
    pub fn covered(self, name: &str, node: &str, cores: f32, gib: u32) -> Self {
        let requests = json!({"cpu": "100m", "memory": format!("{gib}Gi")});
        self.running(name, node, cores, gib as f32).and([launcher(name, node).requests(requests)])
    }

    /// Adds a VM that for `days` has used 6 cores for three hours a day, from `hour` hours after now, and else 1.
    pub fn nightly(self, name: &str, node: &str, hour: usize, days: usize) -> Self {
        let cores = |sample: usize| if (sample / 12 + 24 - hour) % 24 < 3 { 6.0 } else { 1.0 };
        let samples: Vec<f32> = (0..days * DAY).map(cores).collect();
        self.covered(name, node, 6.0, 4).measured(name, &samples, 4.0)
    }
}

#[test]
fn an_uneven_cluster_in_which_nobody_waits_is_left_alone() {
    let scene = Scene::of(nodes(3)).covered("a", "n1", 4.5, 4).covered("b", "n1", 4.4, 4);
    assert_eq!(moves(&scene.relieved()), NOTHING);
    assert_eq!(moves(&scene.plan(&contention(json!({"cpuLimit": 70})))).len(), 1);
}

#[test]
fn an_overloaded_host_is_relieved_after_a_quarter_of_an_hour() {
    let with = |samples| {
        let scene = Scene::of(nodes(2)).covered("a", "n1", 7.0, 4).covered("b", "n1", 3.0, 2);
        scene.measured("a", &vec![7.0; samples], 4.0).measured("b", &vec![3.0; samples], 2.0).relieved()
    };
    assert_eq!(moves(&with(2)), NOTHING);
    assert_eq!(
        with(3).evictions[0].reason,
        "n1 is over its CPU limit of 90%; the move takes its CPU demand from 100% to 70%, and that of n2 from 0% to 30%"
    );
}

#[test]
fn a_host_is_relieved_before_its_nightly_peak() {
    let plan = Scene::of(nodes(2)).nightly("a", "n1", 1, 7).nightly("b", "n1", 1, 7).relieved();
    assert_eq!((moves(&plan), plan.nodes[0].before.cpu), (vec!["a>n2".to_owned()], 20.0));
    assert_eq!(
        plan.evictions[0].reason,
        "n1's workloads go over its CPU limit of 90% for 21 hours a week; the move makes that 0, and takes n2 from \
         0 to 0. Together their demand over the limit goes from 63 to 0 core-hours, and the gain is 4.8 times the move's price"
    );
}

#[test]
fn vms_that_are_busy_together_are_kept_apart() {
    let scene = |other_hour| Scene::of(nodes(3)).nightly("a", "n1", 1, 7).nightly("b", "n1", other_hour, 7);
    assert_eq!(moves(&scene(12).relieved()), NOTHING);
    // The host that is emptier now has a VM with the same peak.
    let plan =
        scene(1).nightly("c", "n2", 1, 7).nightly("d", "n3", 12, 7).covered("e", "n3", 1.0, 4).relieved();
    assert_eq!(moves(&plan), ["a>n3"]);
}

#[test]
fn peaks_beside_an_hour_of_samples_decide_as_the_samples_would_and_survive_a_file() {
    let mut scene = Scene::of(nodes(2)).nightly("a", "n1", 1, 7).nightly("b", "n1", 1, 7);
    let from_samples = scene.relieved();
    for history in scene.usage.pods.values_mut() {
        history.cpu_peaks = history.cpu.chunks(6).map(|half_hour| half_hour[0]).collect();
        history.cpu.drain(..7 * DAY - 12);
    }
    scene.usage = serde_json::from_str::<Usage>(&serde_json::to_string(&scene.usage).unwrap()).unwrap();
    assert_eq!(scene.relieved(), from_samples);
}

#[test]
fn memory_that_requests_cover_costs_nothing() {
    let hot = || Scene::of(nodes(2)).covered("a", "n1", 7.0, 90).covered("b", "n1", 3.0, 8);
    assert_eq!(moves(&hot().covered("c", "n2", 1.0, 91).relieved()), ["b>n2"]);
    assert_eq!(kept(&hot().running("c", "n2", 1.0, 91.0).relieved(), "b"), Some(Cause::NoFit));
    let full = || Scene::of(nodes(2)).covered("b", "n1", 1.0, 8);
    assert_eq!(moves(&full().covered("a", "n1", 1.0, 90).relieved()), NOTHING);
    assert_eq!(moves(&full().running("a", "n1", 1.0, 90.0).relieved()), ["b>n2"]);
}

/// `hot` must leave `n1`, but `n2` is full and `n3` is too busy for it.
fn full_target() -> Scene {
    Scene::of(nodes(3))
        .covered("fixed", "n1", 7.0, 50)
        .covered("hot", "n1", 5.0, 40)
        .covered("large", "n2", 0.5, 55)
        .covered("quiet", "n2", 0.1, 30)
        .covered("busy", "n3", 7.5, 65)
}

#[test]
fn room_is_first_cleared_on_a_full_target() {
    let (scene, policy) = (full_target(), parse(&contention(json!({}))));
    let outlook = look_ahead(&scene.input(&policy), 9, SignedDuration::from_mins(5));
    assert_eq!(outlook.plans.iter().map(moves).collect::<Vec<_>>(), [&["quiet>n3"][..], &["hot>n2"], &[]]);
    assert_eq!(
        outlook.plans[0].evictions[0].reason,
        "it makes room on n2 for shop/hot, which is to relieve n1"
    );
    assert_eq!((kept(&outlook.plans[0], "hot"), outlook.ending), (Some(Cause::AwaitingRoom), Ending::AtRest));
}

#[test]
fn no_more_room_is_cleared_while_some_is_being_cleared() {
    let mut scene = full_target()
        .covered("other", "n2", 0.1, 5)
        .and([node("n4").status(json!({"allocatable": {"memory": "35Gi"}}))]);
    let first = scene.relieved().evictions.remove(0);
    scene.history.started(&first, first.method, Some("m".into()), scene.store.cluster(), scene.now);
    let plan = scene.relieved();
    assert_eq!((moves(&plan), kept(&plan, "hot")), (vec![], Some(Cause::AwaitingRoom)));
}

#[test]
fn ordinary_pods_count_but_need_not_move() {
    let mut scene = Scene::of(nodes(2)).covered("a", "n1", 7.0, 4).and([pod("web", "n1"), budget("a", 0)]);
    scene = scene.measured("web", &[4.0; 12], 1.0);
    assert_eq!(moves(&scene.relieved()), ["web>n2"]);
    assert_eq!(
        kept(&scene.plan(&contention(json!({"virtualMachinesOnly": true}))), "web"),
        Some(Cause::NotVm)
    );
}

#[test]
fn a_slow_vm_is_explained_by_its_wait_its_neighbours_and_the_limit_that_bars_each_node() {
    let mut scene = Scene::of(nodes(2))
        .covered("a", "n1", 7.0, 4)
        .covered("b", "n1", 3.0, 8)
        .running("c", "n2", 1.0, 91.0);
    scene.history_of("b").cpu_wait = Some(0.5);
    let explanation = explain(&scene.input(&parse(&contention(json!({})))), &"shop/b".into()).unwrap();
    let load = explanation.load.unwrap();
    assert_eq!((load.cpu, load.memory, load.cpu_wait), (Some(3.0), Some(8.0 * f64::from(GIB)), Some(0.5)));
    assert_eq!((load.node_cpu, &*load.neighbours[0].pod.name, load.neighbours[0].cpu), (100.0, "a", 7.0));
    assert_eq!(
        explanation.nodes[0].ruled_out.as_deref(),
        Some("would have its overcommitted memory over 95%")
    );
}

fn replayed(scene: &Scene, policy: &Value, minutes: i64) -> Result<Replay, ReplayError> {
    let (from, interval) = (minute(-minutes), SignedDuration::from_mins(5));
    let script =
        descheduler_core::replay::Script { from, interval, events: &Default::default(), places: false };
    replay(&scene.input(&parse(policy)), script, &mut |_, _| {})
}

#[test]
fn a_replay_sees_no_sample_before_its_time_and_scores_what_follows() {
    // Both become busy 55 minutes before the end.
    let samples = [vec![1.0; 24], vec![6.0; 12]].concat();
    let scene = ["a", "b"].into_iter().fold(Scene::of(nodes(2)), |scene, name| {
        scene.covered(name, "n1", 6.0, 4).measured(name, &samples, 4.0)
    });
    let replay = replayed(&scene, &contention(json!({})), 120).unwrap();
    let [made] = &replay.moves[..] else { panic!("{replay:#?}") };
    assert_eq!((made.time, made.vm.clone(), &*made.target), (minute(-55), Some("shop/a".into()), "n2"));
    assert_eq!(
        (replay.cycles, replay.score.gib_copied, replay.score.overloaded_percent),
        (24, 4.0, 100.0 / 24.0)
    );
    assert_eq!(replay.score.hosts[0].cpu[11..14], [20, 120, 60]);

    let capped =
        replayed(&scene, &contention(json!({})).with(json!({"maxNoOfPodsToEvictTotal": 0})), 120).unwrap();
    assert_eq!((capped.score.migrations, capped.score.overloaded_percent), (0, 50.0));
    assert!(matches!(replayed(&scene, &contention(json!({})), 600), Err(ReplayError::OutOfRange { .. })));
}

#[test]
fn a_replay_keeps_to_cooldowns() {
    // Wherever `a` goes, its new neighbour becomes busy a moment later.
    let phases = |first, second| [vec![1.0; 12], vec![first; 2], vec![second; 10]].concat();
    let scene = Scene::of(nodes(2))
        .covered("a", "n1", 5.0, 4)
        .measured("a", &[5.0; 24], 4.0)
        .covered("b", "n1", 8.0, 95)
        .measured("b", &phases(8.0, 1.0), 95.0)
        .covered("c", "n2", 8.0, 95)
        .measured("c", &phases(1.0, 8.0), 95.0);
    let mut resting = contention(json!({}));
    let profile = &mut resting["profiles"][0];
    profile["pluginConfig"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "KubevirtMigrationAware", "args": {"migrationCooldown": "30m"}}));
    profile["plugins"]["preevictionfilter"] = json!({"enabled": ["KubevirtMigrationAware"]});
    let times = |policy: &Value| {
        replayed(&scene, policy, 60).unwrap().moves.iter().map(|made| made.time).collect::<Vec<_>>()
    };
    assert_eq!(times(&contention(json!({}))), [minute(-55), minute(-45)]);
    assert_eq!(times(&resting), [minute(-55), minute(-25)]);
}

#[test]
fn a_preferred_rule_is_broken_only_to_end_real_overload_and_the_plan_says_so() {
    let licensed = json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 50, "preference": label_in(HOST, "n1")}]}}});
    let scene = |other_cores| {
        let scene = Scene::of(nodes(2)).covered("db", "n1", 4.0, 4).covered("other", "n1", other_cores, 4);
        scene.and([vmi("db", "n1").spec(licensed.clone())])
    };
    assert_eq!(moves(&scene(7.0).relieved()), ["other>n2"]);
    let plan = scene(7.0).and([budget("other", 0)]).relieved();
    assert!(plan.evictions[0].reason.ends_with("the move breaks its preferred node affinity"), "{plan:#?}");
    let uneven = scene(4.0).and([budget("other", 0)]).plan(&contention(json!({"goal": "Evenness"})));
    assert_eq!(kept(&uneven, "db"), Some(Cause::Outranked));
}
