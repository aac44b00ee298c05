//! `KubeVirtRelieveAndMigrate` under the operator, with the rights and arguments that it renders.

use std::collections::BTreeMap;

use e2e::exporters::Pressure;
use e2e::prometheus::Windows;

use crate::fixture::*;

const TAINT_PREFIX: &str = "nodeutilization.descheduler.openshift.io/";

fn spec(cluster: &Cluster, mode: &str, query: &str) -> Value {
    json!({
        "profiles": ["KubeVirtRelieveAndMigrate"],
        "mode": mode,
        "deschedulingIntervalSeconds": 3600,
        "prometheus": {"url": cluster.prometheus().url()},
        "profileCustomizations": {
            "devEnableSoftTainter": true,
            "devDeviationThresholds": "AsymmetricLow",
            "devActualUtilizationProfile": query,
        },
    })
}

/// Gives Prometheus a few minutes of the present load, and the recording rules.
async fn record_load(cluster: &Cluster) -> Result<()> {
    let rules = std::fs::read_to_string(e2e::paths::repository("manifests/monitoring/load-rules.yaml"))?;
    cluster.prometheus().load_rules(&[serde_saphyr::from_str(&rules)?], Windows::AsWritten).await?;
    cluster.prometheus().backfill(Duration::from_secs(120), |_, _| ()).await?;
    eventually("the rules are evaluated", async || {
        ensure!(cluster.prometheus().query("descheduler:node:actuation_priority:p66_5m").await?.len() == 3);
        Ok(())
    })
    .await
}

/// The policy that the operator writes for this spec.
async fn rendered(cluster: &Cluster, spec: Value) -> Result<Value> {
    cluster.configure(spec).await?;
    let config = cluster.get("configmaps", &format!("{OPERATOR_NAMESPACE}/cluster")).await?;
    Ok(serde_saphyr::from_str(text(&config["data"]["policy.yaml"]))?)
}

/// Our taints on `n1`, `n2` and `n3`.
async fn soft_taints(cluster: &Cluster) -> Result<Vec<String>> {
    let ours = |node: &Value| {
        let keys = node["spec"]["taints"].items().iter().map(|taint| text(&taint["key"]));
        let mut names: Vec<&str> = keys.filter_map(|key| key.strip_prefix(TAINT_PREFIX)).collect();
        names.sort_unstable();
        names.join(" ")
    };
    Ok(cluster.list("nodes", "").await?.iter().map(ours).collect())
}

#[test]
fn soft_taints_come_before_the_moves_and_steer_them() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        // n3 has the most requested, so the scheduler alone would choose n2.
        let sleeper = vm("sleeper").on("n3").vcpus(40).memory_gib(16);
        kubevirt.start(busy_vms("n1", 6, 1.2).chain(busy_vms("n2", 1, 4.0)).chain([sleeper])).await?;
        record_load(cluster).await?;

        cluster.configure(spec(cluster, "Automatic", "PrometheusCPUCombined")).await?;
        landed(kubevirt, 2).await?;
        let record = kubevirt.settled().await?;
        ensure!(record.landings().iter().map(|(_, node)| *node).eq(["n3", "n3"]), "{record:#?}");
        let taints = soft_taints(cluster).await?;
        ensure!(taints == ["appropriate overutilized", "appropriate", ""], "{taints:?}");

        let audit = cluster.audit()?;
        let first_move = audit.iter().find(|entry| entry.is_eviction()).context("no eviction")?;
        let tainted: Vec<_> =
            audit.iter().filter(|entry| entry.resource == "nodes" && entry.is_write()).collect();
        ensure!(tainted.len() >= 2 && tainted.iter().all(|entry| entry.answered <= first_move.received));
        let forbidden: Vec<_> =
            audit.iter().filter(|entry| entry.code == 403).map(|entry| &entry.message).collect();
        ensure!(forbidden.is_empty(), "{forbidden:#?}");

        cluster.configure(spec(cluster, "Predictive", "PrometheusCPUCombined")).await?;
        eventually("the taints are gone", async || {
            let taints = soft_taints(cluster).await?;
            ensure!(taints == ["", "", ""], "{taints:?}");
            Ok(())
        })
        .await
    })
}

#[test]
fn every_named_query_scores_each_node_from_0_to_1() -> Result<()> {
    with_kubevirt(async |_, cluster| {
        let load = cluster.load();
        for (node, cores) in [("n1", 6.0), ("n2", 4.0), ("n3", 2.0)] {
            load.set_background(node, Usage::new(cores, 8.0));
            load.set_pressure(node, Pressure { cpu: 0.3, memory: 0.2, io: 0.1 });
        }
        record_load(cluster).await?;

        // n1 is 25 points above the mean in utilization and 20 in pressure.
        let distance = 3.0 * 0.25_f64.hypot(0.2);
        for (name, expected) in [
            ("PrometheusCPUUsage", [0.75, 0.5, 0.25]),
            ("PrometheusCPUPSIPressure", [0.3; 3]),
            ("PrometheusMemoryPSIPressure", [0.2; 3]),
            ("PrometheusIOPSIPressure", [0.1; 3]),
            ("PrometheusCPUPSIPressureByUtilization", [0.3, 0.0, 0.0]),
            ("PrometheusCPUCombined", [0.75, 0.5, 0.25]),
            ("PrometheusCPUMemoryCombinedProfile", [distance, 0.0, 0.0]),
            ("query:descheduler:nodeutilization:memory:avg1m", [0.25; 3]),
        ] {
            let policy = rendered(cluster, spec(cluster, "Predictive", name)).await?;
            let plugins = policy["profiles"][0]["pluginConfig"].items();
            let query = plugins
                .iter()
                .find_map(|plugin| plugin["args"]["metricsUtilization"]["prometheus"]["query"].as_str());
            let scores: BTreeMap<_, _> =
                cluster.prometheus().query_by("instance", query.context("no query")?).await?;
            let close =
                scores.values().zip(expected).all(|(score, expected)| (score - expected).abs() < 0.04);
            ensure!(scores.keys().eq(["n1", "n2", "n3"]) && close, "{name} gives {scores:?}");
        }
        Ok(())
    })
}

#[test]
fn both_names_of_the_profile_give_one_policy() -> Result<()> {
    with_kubevirt(async |_, cluster| {
        let mut spec = spec(cluster, "Predictive", "PrometheusCPUCombined");
        let policy = rendered(cluster, spec.clone()).await?;
        spec["profiles"] = json!(["DevKubeVirtRelieveAndMigrate"]);
        ensure!(rendered(cluster, spec).await? == policy && policy["softTainter"] == true, "{policy:#}");
        cluster.reports("Degraded", "False").await.map(drop)
    })
}

#[test]
fn a_failing_evacuation_is_cancelled_between_cycles_with_the_operators_rights() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start(busy_vms("n1", 1, 4.0)).await?;
        kubevirt.set_fault("n1-0", Some(Fault::FailsMidCopy));
        kubevirt.set_retry_backoff(Duration::from_secs(2));
        record_load(cluster).await?;

        cluster.configure(spec(cluster, "Automatic", "PrometheusCPUCombined")).await?;
        recorded(kubevirt, "it is cancelled", |record| record.cancelled == ["n1-0"]).await?;
        let record = kubevirt.settled().await?;
        ensure!(record.landings().is_empty() && record.evictions.len() == 1, "{record:#?}");
        Ok(())
    })
}
