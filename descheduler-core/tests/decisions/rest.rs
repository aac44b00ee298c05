//! Every set of profiles comes to rest, and not by backing off.

use descheduler_core::{
    framework::Registry,
    policy::Policy,
    preview::{Ending, look_ahead},
    resource::{Profile, Spec},
};
use jiff::SignedDuration;
use proptest::{collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner};
use serde_json::{Value, json};

use crate::{build::*, seeds::seeded};

const APPS: [&str; 5] = ["web", "db", "job", "cache", "queue"];
const CYCLES: usize = 60;

fn any_node() -> impl Strategy<Value = Value> {
    let taints = select(vec!["", "", "", "", "", "", "", "", "NoSchedule", "PreferNoSchedule"]);
    (select(vec!["a", "b", "c"]), select(vec![4, 8, 8, 16, 32]), select(vec![32, 64, 128]), taints).prop_map(
        |(zone, cores, gibibytes, effect)| {
            let size = json!({"allocatable": {"cpu": cores, "memory": format!("{gibibytes}Gi")}});
            let node = json!({}).label(ZONE, zone).label("kubevirt.io/schedulable", "true").status(size);
            if effect.is_empty() { node } else { node.tainted("old", effect) }
        },
    )
}

fn any_rules(app: &'static str) -> impl Strategy<Value = Value> {
    let both =
        |zone, host| json!({"topologySpreadConstraints": [spread(app, ZONE, zone), spread(app, HOST, host)]});
    let rules = vec![
        json!({}),
        json!({}),
        json!({}),
        json!({}),
        json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [label_in(ZONE, "a")]}}}}),
        preferring(50, ZONE, "b"),
        pod_term("podAntiAffinity", app, HOST),
        pod_term("podAffinity", "cache", ZONE),
        preferred_term("podAntiAffinity", 100, app, HOST),
        preferred_term("podAntiAffinity", 20, "db", ZONE),
        preferred_term("podAffinity", 40, "web", HOST),
        spreading(app, ZONE, "DoNotSchedule"),
        spreading(app, ZONE, "ScheduleAnyway"),
        spreading(app, HOST, "ScheduleAnyway"),
        spreading("web", HOST, "ScheduleAnyway"),
        both("DoNotSchedule", "DoNotSchedule"),
        both("DoNotSchedule", "ScheduleAnyway"),
        both("ScheduleAnyway", "ScheduleAnyway"),
    ];
    (select(rules.clone()), select(rules)).prop_map(|(first, second)| first.with(second))
}

/// Objects, and the cores that each pod uses.
type World = (Vec<Value>, Vec<(String, f32)>);

/// Three to eight unequal nodes. The pods of an app are alike, and some apps are VMs.
fn any_world() -> impl Strategy<Value = World> {
    let any_app = |app| (any_rules(app), select(vec![1, 3, 5, 10, 15_u16]), prop::bool::weighted(0.25));
    let any_pod = (0..APPS.len(), 0..8_usize, 0..8_usize, 0.3..2_f32);
    (vec(any_node(), 3..=8), APPS.map(any_app), vec(any_pod, 8..36)).prop_map(|(quirks, apps, pods)| {
        let count = quirks.len();
        let mut objects: Vec<Value> =
            nodes(count).into_iter().zip(quirks).map(|(node, it)| node.with(it)).collect();
        let mut cores = Vec::new();
        for (index, (app, here, there, busyness)) in pods.into_iter().enumerate() {
            let (name, node) =
                (format!("{}-{index}", APPS[app]), format!("n{}", here.min(there) % count + 1));
            let (rules, tenths, is_vm) = &apps[app];
            let pod = if *is_vm { launcher(&name, &node) } else { pod(&name, &node) };
            let requests = json!({"cpu": format!("{tenths}00m"), "memory": "2Gi"});
            objects.push(pod.spec(rules.clone()).requests(requests));
            objects.extend(is_vm.then(|| vmi(&name, &node).spec(rules.clone())));
            cores.push((name, f32::from(*tenths) / 10.0 * busyness));
        }
        (objects, cores)
    })
}

fn scene_of((objects, cores): World) -> Scene {
    let mut scene = Scene::of(objects);
    for (name, cores) in cores {
        scene.usage.pods.entry(format!("shop/{name}").as_str().into()).or_default().cpu =
            vec![Some(cores); 12];
    }
    scene
}

/// Each set of the profiles that move pods for the sake of where they land, if the API accepts it, with
/// each balancer. `LifecycleAndUtilization` is `LongLifecycle` with an age rule.
fn profile_sets() -> Vec<(String, Policy)> {
    use Profile::*;
    let profiles = [
        AffinityAndTaints,
        TopologyAndDuplicates,
        SoftTopologyAndDuplicates,
        LongLifecycle,
        CompactAndScale,
        KubeVirtRelieveAndMigrate,
    ];
    let mut sets = Vec::new();
    for chosen in 1..1_usize << profiles.len() {
        let set: Vec<Profile> =
            (0..profiles.len()).filter(|bit| chosen >> bit & 1 == 1).map(|bit| profiles[bit]).collect();
        let with_balancer = |name| json!({"profileCustomizations": {"balancer": name}});
        let with_goal = |name| json!({"virtualMachines": {"goal": name}});
        // A query's next answer cannot be told, so the KubeVirt profile is tried only with measured use.
        let settings = if set.contains(&KubeVirtRelieveAndMigrate) {
            vec![with_balancer("LoadAwareRebalance"), with_goal("Contention"), with_goal("Evenness")]
        } else if set.contains(&LongLifecycle) {
            vec![json!({}), with_balancer("LoadAwareRebalance")]
        } else {
            vec![json!({})]
        };
        for setting in settings {
            let spec = json!({"profiles": set}).with(setting);
            if let Ok(found) = Spec::from_value(&spec).unwrap().configuration(Some("https://localhost:9")) {
                let policy = Policy::from_document(found.policy, &Registry::default()).unwrap();
                sets.push((spec.to_string(), policy));
            }
        }
    }
    sets
}

/// Every strategy that mends a rule, with a balancer after them or before them.
fn policies_of_our_own() -> Vec<(String, Policy)> {
    let fitting = |name, args| policy(name, args, json!({"nodeFit": true}));
    let menders = [
        fitting("RemovePodsViolatingNodeTaints", json!({"includePreferNoSchedule": true})),
        fitting("RemovePodsViolatingNodeAffinity", json!({"nodeAffinityType": [REQUIRED, PREFERRED]})),
        fitting("RemovePodsViolatingInterPodAntiAffinity", json!({})),
        fitting("RemoveDuplicates", json!({})),
        fitting(
            "RemovePodsViolatingTopologySpreadConstraint",
            json!({"constraints": ["ScheduleAnyway", "DoNotSchedule"]}),
        ),
        fitting("MendVirtualMachineRules", json!({})),
    ];
    let around_mean =
        json!({"useDeviationThresholds": true, "thresholds": {"cpu": 0}, "targetThresholds": {"cpu": 10}});
    let balancers = [
        ("LoadAwareRebalance", json!({"aggressiveness": "Aggressive"})),
        ("LowNodeUtilization", around_mean),
        ("HighNodeUtilization", json!({"thresholds": {"cpu": 35, "memory": 35}})),
    ];
    let with = |(name, args): (&'static str, Value)| {
        let balancer = [fitting(name, args)];
        [("before", [&balancer[..], &menders].concat()), ("after", [&menders[..], &balancer].concat())]
            .map(|(order, policies)| (format!("{name} {order} every mender"), parse(&joined(policies))))
    };
    balancers.into_iter().flat_map(with).collect()
}

/// `PROPTEST_CASES` sets the number of clusters, and `--nocapture` shows what each policy did on them.
#[test]
fn every_set_of_profiles_comes_to_rest() {
    let mut runner = TestRunner::new(seeded(30));
    let worlds: Vec<Scene> = (0..runner.config().cases)
        .map(|_| scene_of(any_world().new_tree(&mut runner).unwrap().current()))
        .collect();
    let (sets, mut failures) = (profile_sets(), Vec::new());
    assert_eq!(sets.len(), 39);
    for (name, policy) in sets.into_iter().chain(policies_of_our_own()) {
        let (mut busy, mut restless, mut longest) = (0, Vec::new(), 0);
        for (index, scene) in worlds.iter().enumerate() {
            // A day between cycles outlasts every cooldown and backoff, so neither can bring the rest.
            let outlook = look_ahead(&scene.input(&policy), CYCLES, SignedDuration::from_hours(25));
            if outlook.ending != Ending::AtRest {
                let last = outlook.plans.iter().rev().take(2).rev().flat_map(|plan| &plan.evictions);
                let told = last.map(|made| {
                    format!("{} from {}: {} ({})", made.pod, made.node, made.reason, made.strategy)
                });
                restless.push((index, told.collect::<Vec<_>>()));
            }
            busy += usize::from(outlook.plans.len() > 1);
            longest = longest.max(outlook.plans.len() - 1);
        }
        println!(
            "{name}: moved pods in {busy} of {}, for up to {longest} cycles; {} never rest",
            worlds.len(),
            restless.len()
        );
        if !restless.is_empty() || busy == 0 {
            failures.push(format!("{name} moved pods in {busy} clusters, and never rests in {restless:#?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
