//! Removal in the wrong order: the operator goes first, as when its ClusterServiceVersion is deleted.

use e2e::prelude::*;

use crate::lifecycle::nothing_is_left;
use crate::support::*;
use crate::taints::tainting;

const RELEASED_FINALIZER: &str = "descheduler.openshift.io/cleanup";

/// Starts a descheduler that taints n2 and evicts for taints, and then stops the operator.
async fn orphan(cluster: &Cluster) -> Result<Process> {
    let mut spec = tainting(cluster);
    spec["profiles"] = json!(["KubeVirtRelieveAndMigrate", "AffinityAndTaints"]);
    cluster.configure(spec).await?;
    has_taints(cluster, "n2", &[soft_taint()]).await?;
    running(cluster).await?;
    scale_operator(cluster, 0).await?;
    cluster.descheduler_process().await
}

async fn set_mode(cluster: &Cluster, mode: &str) -> Result<()> {
    cluster.patch("kubedeschedulers", &own("cluster"), json!({"spec": {"mode": mode}})).await.map(drop)
}

async fn set_finalizers(cluster: &Cluster, names: &[&str]) -> Result<()> {
    cluster
        .patch("kubedeschedulers", &own("cluster"), json!({"metadata": {"finalizers": names}}))
        .await
        .map(drop)
}

#[test]
fn without_an_operator_the_mode_and_a_deletion_still_hold_and_the_status_owns_up() -> Result<()> {
    on_plain(async |cluster| {
        let descheduler = orphan(cluster).await?;
        set_mode(cluster, "Predictive").await?;
        has_taints(cluster, "n2", &[]).await?;
        misplace_a_pod(cluster).await?;
        // This takes many cycles.
        reason(cluster, "Degraded", "NoOperator").await?;
        assert_eq!(cluster.kube_descheduler().await?.condition("Available")["status"], "Unknown");
        assert!(cluster.evictions()?.is_empty());

        set_mode(cluster, "Automatic").await?;
        eventually("the pod is evicted", async || cluster.evictions()?.pop().context("it is not")).await?;
        has_taints(cluster, "n2", &[soft_taint()]).await?;

        // Someone else's finalizer keeps the resource, and with it the descheduler's pod.
        set_finalizers(cluster, &["example.com/backup"]).await?;
        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        let paused = descheduler.logged("is being deleted").await;
        set_finalizers(cluster, &[]).await.and(paused)?;
        assert_eq!(cluster.find("kubedeschedulers", &own("cluster")).await?, None);
        descheduler.exited().await?;
        has_taints(cluster, "n2", &[]).await?;

        // An operator that comes back finds the rest.
        cluster.get("clusterrolebindings", DESCHEDULER_ACCOUNT).await?;
        scale_operator(cluster, 1).await?;
        nothing_is_left(cluster).await
    })
}

#[test]
fn deleting_the_namespace_leaves_nothing() -> Result<()> {
    on_plain(async |cluster| {
        orphan(cluster).await?;
        let removed = async {
            cluster.delete("namespaces", OPERATOR_NAMESPACE).await?;
            gone(cluster, "namespaces", OPERATOR_NAMESPACE).await?;
            nothing_is_left(cluster).await?;
            gone(cluster, "validatingadmissionpolicies", GUARD).await?;
            gone(cluster, "validatingadmissionpolicybindings", GUARD).await?;
            has_taints(cluster, "n2", &[]).await
        };
        removed.await.and(cluster.install_operator().await.map(drop))
    })
}

#[test]
fn the_finalizer_of_an_earlier_release_holds_nothing_up() -> Result<()> {
    on_plain(async |cluster| {
        let (ours, other) = (RELEASED_FINALIZER, "example.com/backup");
        cluster.configure(simple("Predictive")).await?;
        set_finalizers(cluster, &[ours, other]).await?;
        let resource = edit(cluster, json!({"logLevel": "Debug"})).await?;
        set_finalizers(cluster, &[]).await?;
        assert_eq!(resource["metadata"]["finalizers"], json!([other]));

        // One whose deletion hung before the upgrade.
        scale_operator(cluster, 0).await?;
        set_finalizers(cluster, &[ours]).await?;
        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        scale_operator(cluster, 1).await?;
        gone(cluster, "kubedeschedulers", &own("cluster")).await?;
        nothing_is_left(cluster).await
    })
}

#[test]
fn the_documented_commands_finish_an_uninstall_without_the_operator() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Predictive")).await?;
        scale_operator(cluster, 0).await?;
        set_finalizers(cluster, &[RELEASED_FINALIZER]).await?;
        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        run_documented(cluster, "CHANGELOG.md", "finalizers").await?;
        gone(cluster, "deployments", &own("descheduler")).await?;

        set_taints(cluster, "n2", json!([soft_taint()])).await?;
        run_documented(cluster, "docs/uninstall.md", "managed-by").await?;
        has_taints(cluster, "n2", &[]).await?;
        nothing_is_left(cluster).await
    })
}
