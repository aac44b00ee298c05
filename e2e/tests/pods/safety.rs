//! What must stop an eviction. The bait is a pod that has restarted too often for `LongLifecycle`.

use e2e::prelude::*;

static CLUSTER: Shared = Shared::new(|| Box::pin(Cluster::builder().nodes(nodes(2)).operator().start()));

fn automatic() -> Value {
    json!({"profiles": ["LongLifecycle"], "mode": "Automatic", "deschedulingIntervalSeconds": 1})
}

/// Deploys one pod, makes it bait, and returns its key.
async fn bait(cluster: &Cluster, namespace: &str, app: &str) -> Result<String> {
    cluster.deploy_on(&["n1"], deployment(namespace, app)).await?;
    let pods = cluster.running_pods(namespace).await?;
    let pod = pods.iter().find(|pod| pod["metadata"]["labels"]["app"] == app).context("no pod runs")?;
    cluster.set_restarts(pod, 500).await?;
    Ok(pod.key())
}

async fn evicted(cluster: &Cluster, pod: &str) -> Result<()> {
    eventually(&format!("{pod} is evicted"), async || {
        let evictions = cluster.evictions()?;
        ensure!(evictions.iter().any(|entry| entry.succeeded() && entry.key() == pod), "{evictions:?}");
        Ok(())
    })
    .await
}

fn never_asked_for(cluster: &Cluster, pod: &str) -> Result<()> {
    ensure!(
        cluster.evictions()?.iter().all(|entry| entry.key() != pod),
        "the eviction of {pod} was asked for"
    );
    Ok(())
}

/// An empty cluster whose descheduler has just shown that it evicts.
async fn evicting(cluster: &Cluster) -> Result<Process> {
    cluster.reset().await?;
    cluster.configure(automatic()).await?;
    evicted(cluster, &bait(cluster, "shop", "control").await?).await?;
    cluster.descheduler_process().await
}

#[test]
fn a_bad_spec_stops_evictions_and_is_named_in_status() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let descheduler = evicting(cluster).await?;
        let mut spec = automatic();
        spec["profileCustomizations"] = json!({"namespaces": {"included": ["shop", "kube-system"]}});
        cluster.configure(spec).await?;

        let degraded = cluster.reports("Degraded", "True").await?;
        assert!(text(&degraded["message"]).contains("kube-system"), "{degraded}");
        descheduler.exited().await?;
        let pod = bait(cluster, "shop", "web").await?;
        consistently("nothing is evicted", Duration::from_secs(2), async || never_asked_for(cluster, &pod))
            .await?;
        let deployment = cluster.get("deployments", &format!("{OPERATOR_NAMESPACE}/descheduler")).await?;
        assert_eq!(deployment["spec"]["replicas"], 0);

        cluster.configure(automatic()).await?;
        cluster.reports("Degraded", "False").await?;
        evicted(cluster, &pod).await
    })
}

#[test]
fn an_openshift_namespace_made_later_is_protected() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let descheduler = evicting(cluster).await?;
        let protected = bait(cluster, "openshift-x", "web").await?;
        evicted(cluster, &bait(cluster, "openshiftx", "web").await?).await?;
        descheduler.cycles(1).await?;
        never_asked_for(cluster, &protected)
    })
}

#[test]
fn a_pod_under_a_spent_budget_stays_and_does_not_stall_the_cycle() -> Result<()> {
    CLUSTER.run(async |cluster| {
        let descheduler = evicting(cluster).await?;
        cluster.apply(budget("shop", "a-guarded", 1)).await?;
        // Its name puts it ahead of the other in the cycle.
        let guarded = bait(cluster, "shop", "a-guarded").await?;
        evicted(cluster, &bait(cluster, "shop", "b-free").await?).await?;
        descheduler.cycles(2).await?;
        assert!(cluster.running_pods("shop").await?.iter().any(|pod| pod.key() == guarded));

        cluster.delete("poddisruptionbudgets", "shop/a-guarded").await?;
        evicted(cluster, &guarded).await
    })
}

#[test]
fn a_switch_back_to_predictive_stops_evictions() -> Result<()> {
    CLUSTER.run(async |cluster| {
        evicting(cluster).await?;
        let mut spec = automatic();
        spec["mode"] = json!("Predictive");
        cluster.configure(spec).await?;
        eventually("status reports Predictive", async || {
            let status = &cluster.kube_descheduler().await?["status"];
            ensure!(status["mode"] == "Predictive", "{status:#}");
            Ok(())
        })
        .await?;

        let pod = bait(cluster, "shop", "web").await?;
        let descheduler = cluster.descheduler_process().await?;
        descheduler.logged(&pod).await?;
        descheduler.cycles(2).await?;
        never_asked_for(cluster, &pod)
    })
}
