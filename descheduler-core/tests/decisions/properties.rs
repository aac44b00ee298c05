//! What must hold for any cluster.

use std::collections::BTreeMap;

use descheduler_core::{
    Refusals,
    model::Key,
    plan::{Method, Plan},
    preview::{Ending, look_ahead},
    reason::Cause,
    verify,
};
use jiff::SignedDuration;
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{build::*, seeds::seeded};

const APPS: [&str; 4] = ["web", "db", "job", "cache"];

/// Each strategy that moves pods for the sake of where they land, with its arguments.
fn placement_strategies() -> Vec<(&'static str, Value)> {
    let low = json!({"thresholds": {"cpu": 25, "memory": 40}, "targetThresholds": {"cpu": 45, "memory": 60}});
    let around_mean =
        json!({"useDeviationThresholds": true, "thresholds": {"cpu": 0}, "targetThresholds": {"cpu": 10}});
    vec![
        ("RemovePodsViolatingNodeTaints", json!({"includePreferNoSchedule": true})),
        ("RemovePodsViolatingNodeAffinity", json!({"nodeAffinityType": [REQUIRED, PREFERRED]})),
        ("RemovePodsViolatingInterPodAntiAffinity", json!({})),
        ("RemoveDuplicates", json!({})),
        (
            "RemovePodsViolatingTopologySpreadConstraint",
            json!({"constraints": ["DoNotSchedule", "ScheduleAnyway"]}),
        ),
        ("LowNodeUtilization", low),
        ("LowNodeUtilization", around_mean),
        ("HighNodeUtilization", json!({"thresholds": {"cpu": 35}})),
        ("LoadAwareRebalance", json!({"aggressiveness": "Aggressive"})),
    ]
}

fn any_node() -> impl Strategy<Value = Value> {
    let quirks = vec![
        json!({}),
        json!({}),
        json!({}),
        json!({}).tainted("old", "NoSchedule"),
        json!({}).tainted("slow", "PreferNoSchedule"),
        json!({}).spec(json!({"unschedulable": true})),
        json!({}).status(json!({"allocatable": {"cpu": "24"}})),
    ];
    (select(vec!["a", "b", "c"]), select(quirks)).prop_map(|(zone, quirk)| quirk.label(ZONE, zone))
}

/// The placement rules that all pods of an app share.
fn any_rules(app: &'static str) -> impl Strategy<Value = Value> {
    let spreading = |constraints: Value| json!({"topologySpreadConstraints": constraints});
    let rules = vec![
        json!({}),
        json!({"tolerations": [{"operator": "Exists"}]}),
        json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [label_in(ZONE, "a")]}}}}),
        json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 5, "preference": label_in(ZONE, "b")}]}}}),
        pod_term("podAntiAffinity", app, HOST),
        pod_term("podAntiAffinity", "db", ZONE),
        pod_term("podAffinity", "cache", ZONE),
        spreading(json!([spread(app, ZONE, "DoNotSchedule")])),
        spreading(json!([spread(app, ZONE, "ScheduleAnyway"), spread(app, HOST, "ScheduleAnyway")])),
        spreading(json!([spread(app, HOST, "DoNotSchedule"), spread("web", ZONE, "ScheduleAnyway")])),
    ];
    (select(rules.clone()), select(rules)).prop_map(|(first, second)| first.with(second))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Nature {
    Plain,
    Vm,
    StoppingVm,
    Daemon,
    Bare,
    System,
}

#[derive(Clone, Debug)]
struct World {
    objects: Vec<Value>,
    natures: BTreeMap<Key, Nature>,
    cores: BTreeMap<Key, f32>,
    /// What the budget of `web` allows.
    allowed: usize,
}

fn any_world() -> impl Strategy<Value = World> {
    use Nature::*;
    let nature =
        select(vec![Plain, Plain, Plain, Plain, Plain, Plain, Vm, Vm, StoppingVm, Daemon, Bare, System]);
    let any_pod = (0..APPS.len(), 0..6_usize, 0..6_usize, 1..16_u16, nature);
    (vec(any_node(), 2..7), APPS.map(any_rules), vec(any_pod, 0..30), 0..4_usize).prop_map(
        |(quirks, rules, pods, allowed)| {
            let count = quirks.len();
            let objects = nodes(count)
                .into_iter()
                .zip(quirks)
                .map(|(node, quirk)| node.with(quirk))
                .chain([budget("web", allowed)]);
            let mut world = World {
                objects: objects.collect(),
                natures: BTreeMap::new(),
                cores: BTreeMap::new(),
                allowed,
            };
            for (index, (app, here, there, tenths, nature)) in pods.into_iter().enumerate() {
                // The lower of two draws crowds the first nodes.
                let (name, node) =
                    (format!("{}-{index}", APPS[app]), format!("n{}", here.min(there) % count + 1));
                let pod = match nature {
                    Plain => pod(&name, &node),
                    Vm | StoppingVm => launcher(&name, &node).annotate(EVICT, ""),
                    Daemon => pod(&name, &node).owned_by("DaemonSet", "agent"),
                    Bare => pod(&name, &node).meta(json!({"ownerReferences": null})),
                    System => pod(&name, &node).annotate(EVICT, "").meta(json!({"namespace": "kube-system"})),
                };
                if matches!(nature, Vm | StoppingVm) {
                    let strategy = if nature == Vm { "LiveMigrate" } else { "None" };
                    world.objects.push(
                        vmi(&name, &node)
                            .spec(rules[app].clone())
                            .spec(json!({"evictionStrategy": strategy})),
                    );
                }
                let key = Key::new(pod["metadata"]["namespace"].as_str().unwrap(), name);
                world.natures.insert(key.clone(), nature);
                world.cores.insert(key, f32::from(tenths) / 10.0);
                world.objects.push(
                    pod.spec(rules[app].clone())
                        .requests(json!({"cpu": format!("{tenths}00m"), "memory": "4Gi"})),
                );
            }
            world
        },
    )
}

impl World {
    fn scene(&self) -> Scene {
        let mut scene = Scene::of(self.objects.clone());
        for (key, cores) in &self.cores {
            scene.usage.pods.entry(key.clone()).or_default().cpu = vec![Some(*cores); 12];
        }
        scene
    }
}

/// Several strategies, each in a profile of its own, under caps for the total, a node and a namespace.
fn any_policy() -> impl Strategy<Value = (Value, [usize; 3])> {
    let mut strategies = placement_strategies();
    strategies.push(("PodLifeTime", json!({"maxPodLifeTimeSeconds": 0})));
    (vec(select(strategies), 1..4), any::<bool>(), [0..12_usize, 1..5, 1..9]).prop_map(
        |(strategies, fit, caps)| {
            let profile = |(index, (name, args))| {
                policy(name, args, json!({"nodeFit": fit}))["profiles"][0]
                    .take()
                    .with(json!({"name": format!("p{index}")}))
            };
            let policy = evict_all(json!({})).with(json!({
                "profiles": strategies.into_iter().enumerate().map(profile).collect::<Vec<_>>(),
                "protectedNamespaces": ["kube-*"],
                "maxNoOfPodsToEvictTotal": caps[0],
                "maxNoOfPodsToEvictPerNode": caps[1],
                "maxNoOfPodsToEvictPerNamespace": caps[2],
            }));
            (policy, caps)
        },
    )
}

fn most_alike<K: Ord>(keys: impl Iterator<Item = K>) -> usize {
    let mut counts = BTreeMap::<K, usize>::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts.into_values().max().unwrap_or(0)
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn no_cap_budget_or_protection_is_broken(world in any_world(), (policy, caps) in any_policy()) {
        let Plan { evictions, .. } = world.scene().plan(&policy);
        prop_assert!(evictions.len() <= caps[0]);
        prop_assert!(most_alike(evictions.iter().map(|made| &made.node)) <= caps[1]);
        prop_assert!(most_alike(evictions.iter().map(|made| &made.pod.namespace)) <= caps[2]);
        prop_assert!(most_alike(evictions.iter().map(|made| &made.pod)) <= 1);
        prop_assert!(most_alike(evictions.iter().filter(|made| made.vm().is_some()).map(|made| &made.node)) <= 2);
        prop_assert!(evictions.iter().filter(|made| made.pod.name.starts_with("web")).count() <= world.allowed);
        for made in &evictions {
            let expected = if made.method == Method::Evict { Nature::Plain } else { Nature::Vm };
            prop_assert_eq!(world.natures[&made.pod], expected);
        }
    }

    #[test]
    fn the_order_of_the_input_changes_nothing(
        (world, shuffled) in any_world().prop_flat_map(|world| (Just(world.clone()), Just(world.objects).prop_shuffle())),
        (policy, _) in any_policy(),
    ) {
        let plan = world.scene().plan(&policy);
        prop_assert_eq!(World { objects: shuffled, ..world }.scene().plan(&policy), plan);
    }

    #[test]
    fn a_refusal_changes_no_earlier_move(world in any_world(), (policy, _) in any_policy()) {
        let (scene, policy) = (world.scene(), parse(&policy));
        let planned = descheduler_core::plan(&scene.input(&policy)).evictions;
        prop_assert!(verify(&scene.input(&policy), &planned).iter().all(Result::is_ok));
        for (index, made) in planned.iter().enumerate() {
            let refused = Refusals::from([(made.uid.clone(), Cause::Refused.into())]);
            let again = descheduler_core::plan(&scene.input(&policy).refusing(&refused)).evictions;
            prop_assert_eq!(&again[..index], &planned[..index]);
            prop_assert!(again.iter().all(|other| other.pod != made.pod));
        }
    }

    #[test]
    fn each_placement_strategy_comes_to_rest(world in any_world()) {
        let scene = world.scene();
        for (strategy, args) in placement_strategies() {
            let policy = parse(&policy(strategy, args, json!({"nodeFit": true})));
            let outlook = look_ahead(&scene.input(&policy), 100, SignedDuration::ZERO);
            prop_assert_eq!(outlook.ending, Ending::AtRest, "{}", strategy);
            // Rest must come of the strategy, not of backing off.
            prop_assert!(outlook.plans.iter().all(|plan| !plan.kept_by_cause().contains_key(&Cause::BackedOff)));
        }
    }
}

#[test]
fn the_generated_clusters_give_every_strategy_work() {
    let mut runner = proptest::test_runner::TestRunner::new(seeded(1));
    let scenes: Vec<Scene> = (0..60)
        .map(|_| proptest::strategy::ValueTree::current(&any_world().new_tree(&mut runner).unwrap()).scene())
        .collect();
    for (strategy, args) in placement_strategies() {
        let policy = policy(strategy, args, json!({"nodeFit": true}));
        let busy = scenes.iter().filter(|scene| !scene.plan(&policy).evictions.is_empty()).count();
        assert!(busy >= 6, "{strategy} moved pods in only {busy} clusters");
    }
}
