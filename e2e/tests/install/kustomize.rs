//! The three bases, each under an overlay that takes it from a git URL and names an image.

use e2e::paths;
use e2e::prelude::*;

use crate::support::*;

async fn install(cluster: &Cluster, base: &str, namespace: Option<&str>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let git_dir = format!("{}/descheduler.git", folder.path().display());
    let (repository, tree) = (format!("--git-dir={git_dir}"), format!("--work-tree={}", path("")));
    let author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    run(cluster, "git", &["init", "--bare", "--initial-branch=main", &git_dir]).await?;
    run(cluster, "git", &[&repository, &tree, "add", &path("manifests/descheduler")]).await?;
    run(cluster, "git", &[&author[..], &[&repository, &tree, "commit", "--message=bases"]].concat()).await?;

    let overlay = json!({
        "namespace": namespace,
        "resources": [format!("file://{git_dir}//manifests/descheduler/{base}?ref=main")],
        "images": [{"name": "descheduler", "newName": REPOSITORY, "newTag": "v9"}],
    });
    std::fs::write(folder.path().join("kustomization.yaml"), overlay.to_string())?;
    run(cluster, paths::tool("kubectl")?, &["apply", "-k", &folder.path().to_string_lossy()]).await.map(drop)
}

async fn works_in(cluster: &Cluster, namespace: &str) -> Result<()> {
    let eviction = evicts(cluster, &format!("{namespace}:descheduler-sa")).await?;
    let pod = cluster.get("pods", &format!("{namespace}/{}", eviction.caller_pod)).await?;
    assert_eq!(pod["spec"]["containers"][0]["image"], IMAGE);
    finishes_a_cycle(cluster, &format!("{namespace}/descheduler-status")).await
}

#[test]
fn the_job_evicts_and_completes() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        install(cluster, "job", None).await?;
        completes(cluster, "kube-system/descheduler-job").await?;
        works_in(cluster, "kube-system").await
    })
}

#[test]
fn the_cron_job_evicts_and_completes() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        install(cluster, "cronjob", None).await?;
        trigger(cluster, "kube-system", "descheduler-cronjob").await?;
        works_in(cluster, "kube-system").await
    })
}

#[test]
fn the_deployment_evicts() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        install(cluster, "deployment", None).await?;
        works_in(cluster, "kube-system").await
    })
}

#[test]
fn an_overlay_can_choose_another_namespace() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        restrict(cluster, "balancing").await?;
        install(cluster, "deployment", Some("balancing")).await?;
        works_in(cluster, "balancing").await
    })
}
