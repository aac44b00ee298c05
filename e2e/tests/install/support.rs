//! A cluster with nothing of ours installed, and what every path must then achieve.

use std::env;
use std::path::Path;
use std::process::Output;

use e2e::kubevirt::{self, KubeVirt};
use e2e::paths;
use e2e::prelude::*;

pub const REPOSITORY: &str = "registry.test/team/descheduler";
pub const IMAGE: &str = "registry.test/team/descheduler:v9";

static CLUSTER: Shared<KubeVirt> = Shared::new(|| {
    Box::pin(async {
        let builder = Cluster::builder().nodes(kubevirt::hosts(3)).objects(kubevirt::definitions());
        let cluster = builder.start().await?;
        restrict(&cluster, "kube-system").await?;
        KubeVirt::install(&cluster).await
    })
});

/// Runs a test once every right that an earlier one granted is gone.
pub fn on_bare_cluster(test: impl AsyncFnOnce(&Cluster, &KubeVirt) -> Result<()>) -> Result<()> {
    CLUSTER.run(async |kubevirt| {
        let cluster = kubevirt.cluster();
        kubevirt.reset().await?;
        for resource in
            ["deployments", "clusterrolebindings", "rolebindings", "configmaps", "leases", "secrets"]
        {
            for object in cluster.list(resource, "").await? {
                if object.name().contains("descheduler") {
                    cluster.delete(resource, &object.key()).await?;
                }
            }
        }
        eventually("no pod is left", async || {
            ensure!(cluster.list("pods", "").await?.is_empty());
            Ok(())
        })
        .await?;
        cluster.forget_audit();
        test(cluster, kubevirt).await
    })
}

/// Has a namespace enforce the `restricted` Pod Security level, and waits until it does.
pub async fn restrict(cluster: &Cluster, namespace: &str) -> Result<()> {
    cluster.namespace(namespace).await?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.patch("namespaces", namespace, json!({"metadata": {"labels": labels}})).await?;
    is_restricted(cluster, namespace).await
}

pub async fn is_restricted(cluster: &Cluster, namespace: &str) -> Result<()> {
    eventually(&format!("{namespace} refuses a lax pod"), async || {
        let answer =
            cluster.kubectl(&["run", "lax", "--image=lax", "--dry-run=server", "-n", namespace]).await;
        ensure!(answer.is_err_and(|error| error.to_string().contains("restricted:latest")));
        Ok(())
    })
    .await
}

/// Puts three replicas on one of the three nodes, which every default policy undoes.
pub async fn crowd_a_node(cluster: &Cluster) -> Result<()> {
    cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(3)).await
}

/// Waits until the service account `namespace:name` has evicted a pod that [`crowd_a_node`] placed.
pub async fn evicts(cluster: &Cluster, account: &str) -> Result<AuditEntry> {
    let user = format!("system:serviceaccount:{account}");
    eventually(&format!("{account} evicts a pod"), async || {
        let mut evictions = cluster.evictions()?.into_iter();
        evictions.find(|it| it.user == user && it.namespace == "shop" && it.succeeded()).context("it has not")
    })
    .await
}

/// Waits for the end of a cycle, as the status ConfigMap records it, and checks that RBAC refused nothing.
pub async fn finishes_a_cycle(cluster: &Cluster, status: &str) -> Result<()> {
    eventually(&format!("ConfigMap {status} records a cycle"), async || {
        let stored: Value =
            serde_json::from_str(text(&cluster.get("configmaps", status).await?["data"]["status.json"]))?;
        ensure!(stored["lastCycle"].is_object(), "{stored}");
        Ok(())
    })
    .await?;
    lacked_no_right(cluster)
}

pub fn lacked_no_right(cluster: &Cluster) -> Result<()> {
    let refused: Vec<_> =
        cluster.audit()?.into_iter().filter(|it| it.code == 403).map(|it| it.message).collect();
    ensure!(refused.is_empty(), "{refused:#?}");
    Ok(())
}

pub async fn completes(cluster: &Cluster, job: &str) -> Result<()> {
    eventually(&format!("Job {job} completes at the first attempt"), async || {
        let status = &cluster.get("jobs", job).await?["status"];
        ensure!(status["succeeded"] == 1 && status["failed"].is_null(), "{status}");
        Ok(())
    })
    .await
}

/// Starts a CronJob's job now, and waits until it is complete.
pub async fn trigger(cluster: &Cluster, namespace: &str, cron_job: &str) -> Result<()> {
    // Its own schedule might start a second job beside this one.
    cluster.patch("cronjobs", &format!("{namespace}/{cron_job}"), json!({"spec": {"suspend": true}})).await?;
    cluster
        .kubectl(&["create", "job", "now", "-n", namespace, &format!("--from=cronjob/{cron_job}")])
        .await?;
    completes(cluster, &format!("{namespace}/now")).await
}

/// A path inside the repository.
pub fn path(path: &str) -> String {
    paths::repository(path).to_string_lossy().into_owned()
}

pub fn documents(file: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&std::fs::read_to_string(paths::repository(file))?)?)
}

pub fn stdout(output: Output) -> Result<String> {
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs a program that needs the user's `PATH`. Its `KUBECONFIG` is still the local cluster's.
pub async fn run(cluster: &Cluster, program: impl AsRef<Path>, args: &[&str]) -> Result<String> {
    let mut command = cluster.command(program.as_ref());
    stdout(command.env("PATH", env::var("PATH")?).args(args).output().await?)
}

pub async fn make(cluster: &Cluster, args: &[&str]) -> Result<String> {
    let kubectl = format!("KUBECTL={}", paths::tool("kubectl")?.display());
    run(cluster, "make", &[&["-C", &path(""), &kubectl], args].concat()).await
}

/// Installs or upgrades the release `descheduler` of our chart.
pub async fn helm_install(cluster: &Cluster, namespace: &str, args: &[&str]) -> Result<String> {
    let (chart, image) = (path("manifests/chart"), format!("--set=image.repository={REPOSITORY}"));
    // The objects of an earlier test's release may be left.
    let install =
        ["upgrade", "--install", "--take-ownership", "descheduler", &chart, "-n", namespace, &image];
    cluster.helm(&[&install, args].concat()).await
}
