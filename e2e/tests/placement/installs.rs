//! The chart and the kustomize overlay get their certificate as the operator's descheduler does.

use e2e::kubevirt::monday::{self, WEBHOOK};
use e2e::kubevirt::{KubeVirt, hosts};
use e2e::paths;
use e2e::prelude::*;

use crate::{nothing_is_left, rights};

/// Or upgrades it. Load comes from `metrics.k8s.io`.
async fn install_chart(cluster: &Cluster, replicas: usize) -> Result<()> {
    let profile = json!({
        "name": "vms",
        "pluginConfig": [{"name": "LoadAwareRebalance"}],
        "plugins": {"balance": {"enabled": ["LoadAwareRebalance"]}},
    });
    let values = json!({
        "kind": "Deployment", "replicas": replicas, "leaderElection": {"enabled": true},
        "deschedulingInterval": "20s", "cmdOptions": {"usage-step": "5s"},
        "image": {"repository": "registry.test/descheduler"},
        "deschedulerPolicy": {"placement": true, "profiles": [profile]},
    });
    let values = cluster.write_file("values.json", values.to_string())?;
    let chart = paths::repository("manifests/chart").to_string_lossy().into_owned();
    cluster
        .helm(&["upgrade", "--install", "descheduler", &chart, "-n", "kube-system", "-f", &values])
        .await
        .map(drop)
}

/// Waits until each replica has its certificate, and the API server trusts it.
async fn all_are_trusted(cluster: &Cluster, namespace: &str, replicas: usize) -> Result<()> {
    cluster.route_service(&format!("{namespace}/{WEBHOOK}")).await?;
    eventually("each replica has registered, and one has been asked", async || {
        monday::probe(cluster).await?;
        let mut processes = cluster.kubelet().processes();
        processes.retain(|process| process.exit_status().is_none());
        let (mut registered, mut answers) = (0.0, 0.0);
        for process in processes {
            registered += process.metric("descheduler_placement_registered", &[]).await?;
            answers +=
                process.metric("descheduler_placement_answers_total", &[("outcome", "DryRun")]).await?;
        }
        ensure!(registered == replicas as f64 && answers > 0.0, "{registered} have, with {answers} answers");
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_chart_and_the_overlay_register_it_within_their_rights_and_remove_it() -> Result<()> {
    let kubevirt = KubeVirt::launch(Cluster::builder().metrics_api().nodes(hosts(2))).await?;
    let cluster = kubevirt.cluster();

    install_chart(cluster, 2).await?;
    all_are_trusted(cluster, "kube-system", 2).await?;
    let stored = async || cluster.get("secrets", &format!("kube-system/{WEBHOOK}")).await;
    let before = stored().await?;
    install_chart(cluster, 2).await?;
    ensure!(stored().await?["data"] == before["data"], "an upgrade has changed the certificate");
    rights::of_the_descheduler(cluster, "kube-system:descheduler").await?;
    cluster.helm(&["uninstall", "descheduler", "-n", "kube-system"]).await?;
    nothing_is_left(cluster).await?;

    cluster.namespace("balancing").await?;
    let overlay = json!({"namespace": "balancing", "resources": ["descheduler/placement"]});
    let file = cluster.write_file("overlay/kustomization.yaml", overlay.to_string())?;
    let folder = file.trim_end_matches("/kustomization.yaml");
    std::os::unix::fs::symlink(paths::repository("manifests/descheduler"), format!("{folder}/descheduler"))?;
    cluster.kubectl(&["apply", "-k", folder]).await?;
    all_are_trusted(cluster, "balancing", 1).await?;
    rights::of_the_descheduler(cluster, "balancing:descheduler-sa").await?;
    cluster.kubectl(&["delete", "-k", folder]).await?;
    nothing_is_left(cluster).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark; `make bench-placement` runs it"]
async fn bench_placement_where_the_scheduler_samples() -> Result<()> {
    let kubevirt = KubeVirt::launch(Cluster::builder().metrics_api().nodes(hosts(500))).await?;
    let cluster = kubevirt.cluster();
    install_chart(cluster, 1).await?;
    all_are_trusted(cluster, "kube-system", 1).await?;
    eventually_within("load has been gathered", Duration::from_secs(300), async || {
        let name = format!("early{}", cluster.sandbox().next_number());
        ensure!(monday::burst(&kubevirt, &name, 1).await?.placed == 1, "a VM was not placed");
        Ok(())
    })
    .await?;
    let monday::Burst { placed, on_chosen_host, on_shortlist, .. } =
        monday::burst(&kubevirt, "desktop", 100).await?;
    println!(
        "Of 100 VMs on 500 hosts, {placed} were placed, {on_chosen_host} landed on the chosen host, and {on_shortlist} on the shortlist"
    );
    Ok(())
}
