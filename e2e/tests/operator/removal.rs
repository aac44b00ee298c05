//! Removal in the wrong order: the operator goes first, as when its ClusterServiceVersion is deleted.

use e2e::prelude::*;

use crate::lifecycle::nothing_is_left;
use crate::support::*;
use crate::taints::tainting;

/// Starts a descheduler that taints n2 and evicts for taints, and then stops the operator.
async fn orphan(cluster: &Cluster) -> Result<Process> {
    let mut spec = tainting(cluster);
    spec["profiles"] = json!(["KubeVirtRelieveAndMigrate", "AffinityAndTaints"]);
    cluster.configure(spec).await?;
    has_taints(cluster, "n2", &[soft_taint()]).await?;
    running(cluster).await?;
    scale_operator(cluster, 0).await?;
    cluster.workload().await
}

#[test]
fn deleting_the_namespace_leaves_nothing() -> Result<()> {
    on_plain(async |cluster| {
        orphan(cluster).await?;
        let removed = async {
            cluster.delete("namespaces", OPERATOR_NAMESPACE).await?;
            gone(cluster, "namespaces", OPERATOR_NAMESPACE).await?;
            nothing_is_left(cluster).await?;
            has_taints(cluster, "n2", &[]).await
        };
        removed.await.and(cluster.install_operator().await.map(drop))
    })
}

#[test]
fn the_finalizer_of_an_earlier_release_holds_nothing_up() -> Result<()> {
    on_plain(async |cluster| {
        let (ours, other) = ("descheduler.openshift.io/cleanup", "example.com/backup");
        let finalize = async |names: &[&str]| {
            cluster
                .patch("kubedeschedulers", &own("cluster"), json!({"metadata": {"finalizers": names}}))
                .await
        };
        cluster.configure(simple("Predictive")).await?;
        finalize(&[ours, other]).await?;
        let resource = edit(cluster, json!({"logLevel": "Debug"})).await?;
        finalize(&[]).await?;
        assert_eq!(resource["metadata"]["finalizers"], json!([other]));

        // One whose deletion hung before the upgrade.
        scale_operator(cluster, 0).await?;
        finalize(&[ours]).await?;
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
        let released = json!({"metadata": {"finalizers": ["descheduler.openshift.io/cleanup"]}});
        cluster.patch("kubedeschedulers", &own("cluster"), released).await?;
        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        run_documented(cluster, "docs/uninstall.md", "finalizers").await?;
        gone(cluster, "deployments", &own("descheduler")).await?;

        set_taints(cluster, "n2", json!([soft_taint()])).await?;
        run_documented(cluster, "docs/uninstall.md", "managed-by").await?;
        has_taints(cluster, "n2", &[]).await?;
        nothing_is_left(cluster).await
    })
}
