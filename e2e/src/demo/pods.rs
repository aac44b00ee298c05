//! The pod story: a crowded cluster is previewed, tuned and then balanced.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Bar, Narrator};
use crate::builders::{deployment, nodes};
use crate::cluster::{Cluster, OPERATOR_NAMESPACE};
use crate::exporters::quantity;
use crate::wait::eventually;
use crate::{Json, text};

const REPLICAS: usize = 20;
/// The target of the `Medium` thresholds, above which a node is overutilized.
const MEDIUM_TARGET: f64 = 0.5;

/// Starts four nodes and the operator, with all of a Deployment's pods on two of the nodes.
async fn crowded_cluster(narrator: &Narrator) -> Result<Cluster> {
    narrator.act("Start a cluster");
    narrator.say("Real etcd, API server, scheduler and controller manager; a stand-in for four kubelets.");
    let cluster = Cluster::builder().nodes(nodes(4)).start().await?;

    narrator.act("Install the operator");
    narrator.command("kubectl", &["apply", "-k", "manifests/operator"]);
    cluster.install_operator().await?;
    narrator.kubectl(&cluster, &["-n", OPERATOR_NAMESPACE, "get", "deployments"]).await?;

    narrator.act("Crowd two of the four nodes");
    narrator.say(&format!("{REPLICAS} replicas start while n3 and n4 are cordoned. Uncordoning moves none."));
    cluster
        .deploy_on(&["n1", "n2"], deployment("shop", "web").replicas(REPLICAS).requests("430m", "1Gi"))
        .await?;
    draw(narrator, &cluster, "CPU requested, before:").await?;
    Ok(cluster)
}

pub async fn story(narrator: &Narrator) -> Result<()> {
    let cluster = crowded_cluster(narrator).await?;
    let outcome = balance(narrator, &cluster).await;
    if outcome.is_err() {
        eprintln!("{}", cluster.diagnosis().await);
    }
    outcome
}

async fn balance(narrator: &Narrator, cluster: &Cluster) -> Result<()> {
    narrator.act("Ask what the descheduler would do");
    let spec = json!({"profiles": ["LongLifecycle"], "mode": "Predictive", "deschedulingIntervalSeconds": 1});
    narrator.say("Create a KubeDescheduler with this spec:");
    narrator.quote(&serde_saphyr::to_string(&spec)?);
    cluster.configure(spec).await?;
    let cautious = recommendations(narrator, cluster, 1).await?;
    let first_pod = cluster.descheduler_process().await?;

    narrator.act("Tighten the thresholds");
    patch(narrator, cluster, json!({"profileCustomizations": {"devLowNodeUtilizationThresholds": "Low"}}))
        .await?;
    let second_pod = cluster.descheduler_process().await?;
    ensure!(second_pod.name() != first_pod.name(), "the descheduler did not roll");
    narrator.say("The descheduler has rolled, and now aims for 30% on each node instead of 50%.");
    recommendations(narrator, cluster, cautious + 1).await?;
    second_pod.cycles(1).await?;
    ensure!(cluster.evictions()?.is_empty(), "Predictive mode evicted: {:?}", cluster.evictions()?);
    narrator.say("The API server's audit log shows no eviction so far.");

    narrator.act("Let it act");
    patch(narrator, cluster, json!({"mode": "Automatic"})).await?;
    eventually("the pods are spread evenly", async || {
        let placement = cluster.placement("shop").await?;
        let even = placement.len() == 4 && placement.values().all(|pods| pods.abs_diff(REPLICAS / 4) <= 1);
        ensure!(even && placement.values().sum::<usize>() == REPLICAS, "{placement:?}");
        Ok(())
    })
    .await?;
    let descheduler = cluster.descheduler_process().await?;
    descheduler.cycles(1).await?;
    cluster.rolled_out("shop/web").await?;
    let evicted = cluster.evictions()?.len();
    narrator.say(&format!("{evicted} pods were evicted, and the scheduler placed their replacements."));
    let bars = draw(narrator, cluster, "CPU requested, after:").await?;
    ensure!(bars.iter().all(|bar| bar.share < MEDIUM_TARGET), "a node is still crowded");

    narrator.act("See that it rests");
    descheduler.cycles(3).await?;
    ensure!(cluster.evictions()?.len() == evicted, "evictions went on in a balanced cluster");
    narrator.say("Three more cycles have evicted nothing.");
    narrator.kubectl(cluster, &["-n", OPERATOR_NAMESPACE, "get", "kubedescheduler"]).await.map(drop)
}

pub(crate) async fn patch(narrator: &Narrator, cluster: &Cluster, spec: Value) -> Result<()> {
    let patch = json!({"spec": spec}).to_string();
    let args =
        ["-n", OPERATOR_NAMESPACE, "patch", "kubedescheduler", "cluster", "--type", "merge", "-p", &patch];
    narrator.kubectl(cluster, &args).await?;
    cluster.observed().await.map(drop)
}

/// Waits until at least so many moves are recommended, lists them, and returns their number.
pub(crate) async fn recommendations(
    narrator: &Narrator,
    cluster: &Cluster,
    at_least: usize,
) -> Result<usize> {
    let moves = eventually(&format!("{at_least} or more moves are recommended"), async || {
        let status = cluster.descheduler_status().await?;
        let moves = status["lastCycle"]["moves"].items();
        ensure!(status["dryRun"] == true && moves.len() >= at_least, "{status:#}");
        Ok(moves.to_vec())
    })
    .await?;
    narrator.say(&format!("Predictive mode recommends {} moves:", moves.len()));
    for step in &moves {
        narrator.quote(&format!(
            "{}  {} -> {}",
            text(&step["pod"]),
            text(&step["node"]),
            text(&step["target"])
        ));
    }
    Ok(moves.len())
}

async fn draw(narrator: &Narrator, cluster: &Cluster, title: &str) -> Result<Vec<Bar>> {
    let pods = cluster.running_pods("shop").await?;
    let cores = |pod: &Value| quantity(text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]));
    let mut bars = Vec::new();
    for load in cluster.load().nodes() {
        let label = load.node.name_any();
        let requests: Vec<_> =
            pods.iter().filter(|pod| pod["spec"]["nodeName"] == label).filter_map(cores).collect();
        let share = requests.iter().fold(0.0, |sum, cores| sum + cores) / load.capacity.cores;
        bars.push(Bar { label, share, note: format!("{} pods", requests.len()) });
    }
    narrator.chart(title, &bars, MEDIUM_TARGET);
    Ok(bars)
}
