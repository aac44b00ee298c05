//! Compares the nodes that we predict for a pod with those that the real kube-scheduler scores highest.
//!
//! The scheduler places pods one at a time, and logs each node's final score. We then predict each placement
//! on the cluster as it was at that moment.

use std::collections::BTreeMap;

use descheduler_core::{Input, Store, framework::Registry, model::Kind, policy::Policy, record::History};
use e2e::prelude::*;
use futures::future::try_join_all;

use crate::dice::Dice;
use crate::pods::{APPS, node_terms, pod_term, spread, toleration};
use crate::world::{self, NAMESPACES, ZONE, ZONES};

const NODES: usize = 12;
const WORKLOADS: usize = 50;

/// A scheduler's settings, and a policy that presumes them.
struct Setup {
    profile: Value,
    policy: &'static str,
}

fn spreading() -> Setup {
    let policy = "{apiVersion: descheduler/v1alpha2, kind: DeschedulerPolicy, profiles: [{name: none}]}";
    Setup { profile: json!({}), policy }
}

/// As OpenShift's `HighNodeUtilization` scheduler profile.
fn packing() -> Setup {
    let profile = json!({
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
        "plugins": {"score": {
            "disabled": [{"name": "NodeResourcesBalancedAllocation"}],
            "enabled": [{"name": "NodeResourcesFit", "weight": 5}],
        }},
    });
    let policy = "{apiVersion: descheduler/v1alpha2, kind: DeschedulerPolicy, profiles: [{name: pack, \
        pluginConfig: [{name: HighNodeUtilization, args: {thresholds: {cpu: 0}, numberOfNodes: 99}}], \
        plugins: {balance: {enabled: [HighNodeUtilization]}}}]}";
    Setup { profile, policy }
}

fn worker(dice: &Dice, number: usize) -> Value {
    let mut node = node(&format!("n{number}"))
        .size(dice.pick(&["16", "32", "64"]), dice.pick(&["32Gi", "64Gi", "256Gi"]))
        .resource("pods", "110");
    for (key, values) in [(ZONE, &ZONES[..]), ("disk", &["ssd", "hdd"]), ("generation", &["1", "3", "10"])] {
        if dice.chance(90) {
            node = node.label(key, dice.pick(values));
        }
    }
    for key in ["dedicated", "flaky"] {
        if dice.chance(15) {
            node = node.taint(key, "a", dice.pick(&["NoSchedule", "PreferNoSchedule", "PreferNoSchedule"]));
        }
    }
    json!(node)
}

fn template(dice: &Dice, name: &str) -> Value {
    let preferred = |key: &str, term: &dyn Fn() -> Value| {
        let wishes = dice.several(1..=2, || json!({"weight": dice.number(1..=100), key: term()}));
        json!({"preferredDuringSchedulingIgnoredDuringExecution": wishes})
    };
    let requests = json!({
        "cpu": dice.maybe(85, || dice.pick(&["100m", "500m", "1", "2"])),
        "memory": dice.maybe(85, || dice.pick(&["256Mi", "1Gi", "4Gi"])),
    });
    let requests: BTreeMap<_, _> =
        requests.as_object().into_iter().flatten().filter(|it| !it.1.is_null()).collect();
    let soften = |mut constraint: Value| {
        if dice.chance(75) {
            (constraint["whenUnsatisfiable"], constraint["minDomains"]) =
                (json!("ScheduleAnyway"), Value::Null);
        }
        constraint
    };
    let mut affinity = json!({
        "nodeAffinity": dice.maybe(25, || preferred("preference", &|| node_terms(dice).remove(0))),
        "podAffinity": dice.maybe(10, || preferred("podAffinityTerm", &|| pod_term(dice))),
        "podAntiAffinity": dice.maybe(15, || preferred("podAffinityTerm", &|| pod_term(dice))),
    });
    if dice.chance(5) {
        affinity["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = json!([pod_term(dice)]);
    }
    json!({
        "metadata": {"labels": {"app": dice.pick(&APPS), "release": dice.pick(&["old", "new"]), "workload": name}},
        "spec": {
            "containers": [{"name": "main", "image": "app:unset", "resources": {"requests": requests}}],
            "tolerations": dice.several(0..=1, || toleration(dice)),
            "affinity": affinity,
            "topologySpreadConstraints": dice.maybe(30, || Vec::from_iter(spread(dice).into_iter().map(soften))),
        },
    })
}

/// Unbound pods, most of which belong to a ReplicaSet and so are spread by default.
async fn create_workload(cluster: &Cluster, dice: &Dice, name: String) -> Result<Vec<Value>> {
    let (namespace, mut pod) = (dice.pick(&NAMESPACES), template(dice, &name));
    if dice.chance(70) {
        let set = json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"namespace": namespace, "name": name},
            "spec": {"selector": {"matchLabels": {"workload": name}}, "template": pod},
        });
        let uid = cluster.create(set).await?["metadata"]["uid"].take();
        pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true}]);
    }
    (pod["apiVersion"], pod["kind"], pod["metadata"]["namespace"]) =
        (json!("v1"), json!("Pod"), json!(namespace));
    let replica = |number| {
        pod["metadata"]["name"] = json!(format!("{name}-{number}"));
        pod.clone()
    };
    Ok((0..dice.number(1..=10)).map(replica).collect())
}

/// One pod's turn, with each node's score. The scheduler scores nothing if only one node fits.
struct Turn {
    pod: String,
    scores: BTreeMap<String, i64>,
}

/// Each pod's last turn, in order.
fn turns(log: &str) -> Vec<Turn> {
    let mut turns: Vec<Turn> = Vec::new();
    for line in log.lines() {
        let field = |key| Some(line.split_once(key)?.1.split(' ').next()?.trim_matches('"'));
        if let Some(pod) = field(" pod=").filter(|_| line.contains("Attempting to schedule pod")) {
            turns.retain(|turn| turn.pod != pod);
            turns.push(Turn { pod: pod.to_owned(), scores: BTreeMap::new() });
        } else if let Some(turn) = turns.last_mut().filter(|_| line.contains("final score for pod")) {
            let score = field(" score=").and_then(|score| score.parse().ok());
            turn.scores.extend(field(" node=").map(str::to_owned).zip(score));
        }
    }
    turns
}

async fn schedule(cluster: &Cluster, seed: u64, setup: &Setup) -> Result<(Vec<Turn>, Vec<Value>)> {
    world::clear(cluster).await?;
    let dice = &Dice::new(seed);
    let mut objects: Vec<Value> = (1..=NODES).map(|number| worker(dice, number)).collect();
    for number in 1..=WORKLOADS {
        objects.extend(create_workload(cluster, dice, format!("w{seed}-{number}")).await?);
    }
    for batch in objects.chunks(32) {
        try_join_all(batch.iter().map(|object| cluster.create(object))).await?;
    }
    // It starts only now, so that its caches hold the whole cluster.
    let settings =
        json!({"profiles": [setup.profile], "podInitialBackoffSeconds": 3600, "podMaxBackoffSeconds": 3600});
    let scheduler = cluster.control_plane().scheduler_with_flags(
        settings,
        "--vmodule=schedule_one=10 --feature-gates=SchedulerPopFromBackoffQ=false",
    )?;
    eventually("the scheduler has tried every pod", async || {
        let pods = cluster.list("pods", "").await?;
        let waiting = pods.iter().filter(|pod| pod.condition("PodScheduled").is_null()).count();
        ensure!(waiting == 0, "{waiting} pods are waiting");
        Ok(())
    })
    .await?;
    // The log goes on from that of the last world's scheduler.
    let mut turns = turns(&scheduler.logs());
    turns.retain(|turn| turn.pod.contains(&format!("/w{seed}-")));
    Ok((turns, world::objects(cluster).await?))
}

/// How many placements were scored, and those for which we named a node that was not among the top-scored.
fn compare(turns: &[Turn], objects: &[Value], setup: &Setup) -> Result<(usize, Vec<String>)> {
    let (mut store, policy) = (Store::default(), Policy::parse(setup.policy, &Registry::default())?);
    for (kind, name) in [(Kind::Node, "Node"), (Kind::Namespace, "Namespace")] {
        for object in objects.iter().filter(|object| object["kind"] == name) {
            store.apply(kind, &object.to_string())?;
        }
    }
    let (usage, history, mut scored, mut misses) = (Default::default(), History::default(), 0, Vec::new());
    for (turn, number) in turns.iter().zip((1..=NODES).cycle()) {
        let pod =
            objects.iter().find(|it| it["kind"] == "Pod" && it.key() == turn.pod).context("a pod is gone")?;
        if let Some(top) = turn.scores.values().max() {
            // We are asked about a pod that is to be evicted, so it is put on some node first.
            let mut running = pod.clone();
            running["spec"]["nodeName"] = json!(format!("n{number}"));
            store.apply(Kind::Pod, &running.to_string())?;
            let input = Input::new(&policy, store.cluster(), &usage, &history, jiff::Timestamp::UNIX_EPOCH);
            let explanation = descheduler_core::preview::explain(&input, &turn.pod.as_str().into());
            let ours = explanation.context("we do not know the pod")?.likely_nodes;
            scored += 1;
            if ours.is_empty() || ours.iter().any(|node| turn.scores.get(&**node) != Some(top)) {
                misses.push(format!(
                    "{}: we {ours:?}, the scheduler {:?}\n  {}",
                    turn.pod, turn.scores, pod["spec"]
                ));
            }
        }
        store.apply(Kind::Pod, &pod.to_string())?;
    }
    Ok((scored, misses))
}

#[tokio::test(flavor = "multi_thread")]
async fn we_predict_the_node_that_the_scheduler_scores_highest() -> Result<()> {
    let cluster = Cluster::bare().start().await?;
    world::prepare(&cluster).await?;
    let mut seeds = crate::seeds()?.start..;
    for (name, setup, wanted) in [("default", spreading(), 1000), ("MostAllocated", packing(), 200)] {
        let (mut scored, mut misses) = (0, Vec::new());
        for seed in seeds.by_ref() {
            let (turns, objects) = schedule(&cluster, seed, &setup).await?;
            let (more, missed) = compare(&turns, &objects, &setup)?;
            ensure!(more > 0, "the scheduler logged no scores");
            scored += more;
            misses.extend(missed);
            if scored >= wanted {
                break;
            }
        }
        println!("{name}: {} of {scored} predictions were right", scored - misses.len());
        let shown = misses[..misses.len().min(5)].join("\n");
        assert!(
            100 * misses.len() <= 5 * scored,
            "{name}: {} of {scored} missed, the first:\n{shown}",
            misses.len()
        );
    }
    Ok(())
}
