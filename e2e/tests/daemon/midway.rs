//! Cycles during which the cluster changes, or the API server falters.

use e2e::faults::{Fault, Proxy};
use e2e::prelude::*;
use jiff::Timestamp;

use crate::{CLUSTER, Running, Scene, names, policy};

const HOURLY: &str = "--descheduling-interval=1h";

fn requesting(node: &str, cores: u32) -> Value {
    let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": cores}}});
    json!({"spec": {"nodeName": node, "containers": [container]}})
}

async fn set_taints(cluster: &Cluster, nodes: &[&str], taints: Value) -> Result<()> {
    for node in nodes {
        cluster.patch("nodes", node, json!({"spec": {"taints": taints}})).await?;
    }
    Ok(())
}

/// A single cycle whose eviction of pod `a` is on its way, so that a test can change the cluster.
struct Held<'a> {
    scene: Scene<'a>,
    process: Running,
    proxy: Proxy,
}

impl<'a> Held<'a> {
    /// `pods` run on `n1`, and request a core each.
    async fn start(cluster: &'a Cluster, name: &'static str, pods: &str, policy: &Value) -> Result<Self> {
        let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}]);
        let scene = Scene::with_rights(cluster, name, rules).await?;
        for pod in pods.split(' ') {
            scene.pod(pod, requesting("n1", 1)).await?;
        }
        let (proxy, proxied) = scene.proxy(Fault::HoldEviction("a".to_owned())).await?;
        let process = scene.start(policy, &[&proxied, "--max-view-age=6s"])?;
        proxy.harmed(1).await?;
        Ok(Self { scene, process, proxy })
    }

    /// Lets the cycle go on once it has seen the changes, and returns the pods that it then had evicted.
    async fn finish(&self) -> Result<String> {
        let (changed, user) = (Timestamp::now(), format!(":{}", self.scene.name));
        eventually("a watch of each kind has begun and ended since", async || {
            let mut watches = self.scene.cluster.audit()?;
            watches.retain(|it| it.verb == "watch" && it.user.ends_with(&user) && it.received > changed);
            ensure!(["nodes", "pods"].iter().all(|kind| watches.iter().any(|it| it.resource == *kind)));
            Ok(())
        })
        .await?;
        self.proxy.heal();
        ensure!(self.process.exited().await?.success(), "{}", self.process.logs());
        let told = self.process.logs().matches("\"Evicted pod\"").count();
        Ok(names(&self.scene.evicted(told).await?).join(" "))
    }
}

#[test]
fn only_the_moves_whose_reason_and_fit_still_hold_are_sent() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let taint = || json!([{"key": "old", "effect": "NoSchedule"}]);
        for (change, evicted) in [("cured", "a"), ("barred", "a"), ("filled", "a"), ("narrowed", "a c d")] {
            cluster.reset().await?;
            set_taints(cluster, &["n1"], taint()).await?;
            let args = json!({"namespaces": {"include": [change]}});
            let mut policy = policy("deschedule", "RemovePodsViolatingNodeTaints", args, json!({}));
            let plugins = policy["profiles"][0]["pluginConfig"].as_array_mut().context("no plugins")?;
            plugins.push(json!({"name": "DefaultEvictor", "args": {"nodeFit": true}}));
            let held = Held::start(cluster, change, "a b c d", &policy).await?;
            match change {
                "cured" => set_taints(cluster, &["n1"], json!([])).await?,
                "barred" => set_taints(cluster, &["n2", "n3"], taint()).await?,
                "filled" => {
                    held.scene.pod("x", requesting("n2", 8)).await?;
                    held.scene.pod("y", requesting("n3", 8)).await?;
                }
                _ => {
                    cluster.cordon("n3").await?;
                    cluster.delete("pods", "narrowed/b").await?;
                }
            }
            assert_eq!(held.finish().await?, evicted, "{change}");
        }
        cluster.reset().await
    })
}

#[test]
fn a_new_plan_brings_its_own_taints() -> Result<()> {
    CLUSTER.run(async |cluster| {
        cluster.reset().await?;
        let args = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 55}});
        let policy = policy("balance", "LowNodeUtilization", args, json!({"softTainter": true}));
        let held = Held::start(cluster, "retainted", "a b c d e f", &policy).await?;
        let taints = async || anyhow::Ok(cluster.get("nodes", "n3").await?["spec"]["taints"].items().len());
        assert_eq!(taints().await?, 0);
        held.scene.pod("x", requesting("n3", 3)).await?;
        assert_eq!((held.finish().await?.as_str(), taints().await?), ("a b", 1));
        cluster.reset().await
    })
}

#[test]
fn a_cycle_that_an_overloaded_server_cut_short_goes_on_within_its_cap() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let scene = Scene::new(cluster, "overloaded").await?;
        scene.pods(&["a", "b", "c", "d"]).await?;
        let (proxy, proxied) = scene.proxy(Fault::HoldEviction("a".to_owned())).await?;
        let process =
            scene.start(&scene.evict_all(json!({"maxNoOfPodsToEvictTotal": 3})), &[HOURLY, &proxied])?;
        proxy.harmed(1).await?;
        proxy.inject(Fault::Refuse(429));
        process.health_says("the API server is overloaded").await?;
        proxy.heal();
        process.shows("descheduler_cycles_total", &[("result", "completed")], 1.0).await?;
        assert_eq!(names(&scene.evicted(3).await?), ["a", "b", "c"]);
        assert_eq!(process.metric("descheduler_last_cycle_failed", &[]).await?, 0.0);
        Ok(())
    })
}

#[test]
fn a_history_with_no_room_for_a_backoff_holds_every_move() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "patch"]}]);
        let scene = Scene::with_rights(cluster, "full", rules).await?;
        scene.pods(&["a", "b"]).await?;
        let workload = |name: &str| json!({"namespace": "full", "kind": "Pod", "name": name});
        let until = Timestamp::now() + Duration::from_secs(3600);
        let backoff = |index: u32| {
            json!({"workload": workload(&index.to_string()), "node": "n1", "strikes": 3, "until": until, "why": ""})
        };
        // Asked for long ago, and the pod is still there: one more failure.
        let failing = json!({"started": Timestamp::UNIX_EPOCH, "outcome": {"state": "requested"}, "move": {
            "pod": "full/a", "uid": cluster.get("pods", "full/a").await?.uid(), "workload": workload("a"),
            "node": "n1", "method": "evict", "profile": "test", "strategy": "PodLifeTime", "reason": "",
        }});
        let history = json!({"moves": [failing], "backoffs": Value::from_iter((0..2000).map(backoff))});
        let data = json!({"status.json": json!({"version": 1, "history": history}).to_string()});
        let metadata = json!({"namespace": "full", "name": "last"});
        cluster.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await?;

        for _restart in 0..2 {
            scene.run_once(&scene.evict_all(json!({})), &["--status-configmap=full/last"]).await?;
            let stored = cluster.get("configmaps", "full/last").await?;
            let status: Value = serde_json::from_str(text(&stored["data"]["status.json"]))?;
            assert_eq!(status["lastCycle"]["kept"]["BackedOff"], 2, "{}", status["lastCycle"]);
        }
        assert!(scene.evictions()?.is_empty());
        Ok(())
    })
}
