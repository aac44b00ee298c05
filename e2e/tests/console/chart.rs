//! The console as the chart deploys it.

use e2e::prelude::*;

use crate::fixture::*;

const VALUES: &str = "image.repository=registry.test/team/descheduler,kind=Deployment,console.enabled=true";

#[test]
fn each_replica_of_the_chart_leads_to_the_one_console() -> Result<()> {
    with_tenants(async |_, cluster| {
        let chart = e2e::paths::repository("manifests/chart").to_string_lossy().into_owned();
        let apis = "--api-versions=route.openshift.io/v1,oauth.openshift.io/v1,console.openshift.io/v1";
        let host = "--set=console.host=drs.apps.invalid";
        let rendered = cluster.helm(&["template", "ours", &chart, "--set", VALUES, host, apis]).await?;
        for part in [
            "https://drs.apps.invalid/oauth/callback",
            "kind: ConsoleLink",
            "termination: reencrypt",
            "--console-oauth-client=ours-descheduler-console",
            "secretName: ours-descheduler-console",
        ] {
            ensure!(rendered.contains(part), "no {part} in {rendered}");
        }

        let several = "--set=replicas=2,leaderElection.enabled=true,deschedulerPolicy.profiles=null";
        let policy = "--set=deschedulerPolicy.maxNoOfPodsToEvictTotal=0";
        let release = ["ours", "--namespace=kube-system"];
        cluster
            .helm(
                &[&["install"], &release[..], &[&chart, "--skip-crds", "--set", VALUES, several, policy]]
                    .concat(),
            )
            .await?;
        let outcome = one_login_serves_on_both(cluster).await;
        cluster.helm(&[&["uninstall"], &release[..]].concat()).await?;
        outcome
    })
}

async fn one_login_serves_on_both(cluster: &Cluster) -> Result<()> {
    let form = format!("token={}", admin(cluster).await?.token);
    eventually("both replicas show the VMs", async || {
        let replicas = cluster.processes_of("kube-system/ours-descheduler").await?;
        let consoles: Vec<_> = replicas.iter().map(|it| format!("https://{}:{PORT}", it.address())).collect();
        ensure!(consoles.len() == 2);
        let entered = request(&consoles[0], "/login", &[], Some(&form)).await?;
        for console in &consoles {
            let page = request(console, "/vms", &[("cookie", entered.cookie())], None).await?.body;
            ensure!(page.contains("/vms/bank/vault"), "{page}");
        }
        Ok(())
    })
    .await
}
