//! Releases of the chart.

use e2e::prelude::*;

use crate::support::*;

const ACCOUNT: &str = "kube-system:descheduler";
const STATUS: &str = "kube-system/descheduler-status";

#[test]
fn the_default_cron_job_evicts_and_completes() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        helm_install(cluster, "kube-system", &[]).await?;
        trigger(cluster, "kube-system", "descheduler").await?;
        evicts(cluster, ACCOUNT).await?;
        finishes_a_cycle(cluster, STATUS).await
    })
}

#[test]
fn a_deployment_previews_and_then_evicts() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        let notes =
            helm_install(cluster, "kube-system", &["-f", &path("manifests/examples/helm/preview.yaml")])
                .await?;
        assert!(notes.contains("This is a dry run"), "{notes}");
        cluster.process_of("kube-system/descheduler").await?.logged("Evicted pod in dry run mode").await?;
        finishes_a_cycle(cluster, STATUS).await?;
        assert!(cluster.evictions()?.is_empty());
        let user = format!("--as=system:serviceaccount:{ACCOUNT}");
        let answer =
            cluster.kubectl(&["auth", "can-i", "create", "pods", "--subresource=eviction", &user]).await;
        assert!(answer.is_err(), "a preview may evict");

        let notes = helm_install(cluster, "kube-system", &["--set=kind=Deployment"]).await?;
        assert!(notes.contains("It evicts pods"), "{notes}");
        evicts(cluster, ACCOUNT).await?;
        finishes_a_cycle(cluster, STATUS).await?;

        cluster.helm(&["uninstall", "descheduler", "-n", "kube-system"]).await?;
        assert_eq!(cluster.find("clusterrolebindings", "descheduler").await?, None);
        assert_eq!(cluster.find("configmaps", STATUS).await?, None);
        Ok(())
    })
}

#[test]
fn the_chart_the_command_and_the_metric_name_one_version() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        let version = env!("CARGO_PKG_VERSION");
        helm_install(cluster, "kube-system", &["--set=kind=Deployment"]).await?;
        let labels = &cluster.get("deployments", "kube-system/descheduler").await?["metadata"]["labels"];
        assert_eq!(labels["app.kubernetes.io/version"], version);
        assert!(cluster.descheduler(&["version"]).await?.contains(version));
        let process = cluster.process_of("kube-system/descheduler").await?;
        assert_eq!(process.metric("descheduler_build_info", &[("AppVersion", version)]).await?, 1.0);
        Ok(())
    })
}

#[test]
fn of_two_replicas_one_evicts_and_the_other_takes_over() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        crowd_a_node(cluster).await?;
        // The Lease stays in kube-system, so its rights are needed outside the release's namespace.
        restrict(cluster, "balancing").await?;
        let values = path("manifests/examples/helm/high-availability.yaml");
        helm_install(cluster, "balancing", &["-f", &values, "--set=leaderElection.resourceName=turns"])
            .await?;
        let holder = async || -> Result<String> {
            Ok(text(&cluster.get("leases", "kube-system/turns").await?["spec"]["holderIdentity"]).to_owned())
        };

        let leader = evicts(cluster, "balancing:descheduler").await?.caller_pod;
        let replicas = cluster.processes_of("balancing/descheduler").await?;
        finishes_a_cycle(cluster, "balancing/descheduler-status").await?;
        assert_eq!(replicas.len(), 2);
        assert!(cluster.evictions()?.iter().all(|eviction| eviction.caller_pod == leader));

        let first = holder().await?;
        cluster.delete("pods", &format!("balancing/{leader}")).await?;
        eventually("another replica holds the Lease", async || {
            let next = holder().await?;
            ensure!(!next.is_empty() && next != first, "{next:?} does");
            Ok(())
        })
        .await?;
        lacked_no_right(cluster)
    })
}

#[test]
fn a_policy_brings_the_rights_that_it_needs_and_no_more() -> Result<()> {
    on_bare_cluster(async |cluster, _| {
        let user = format!("--as=system:serviceaccount:{ACCOUNT}");
        let may = async |verb, object| {
            cluster.kubectl(&["auth", "can-i", verb, object, "-n", "kubevirt", &user]).await.is_ok()
        };
        helm_install(cluster, "kube-system", &["--set=suspend=true"]).await?;
        assert!(may("list", "persistentvolumes").await && may("list", "virtualmachineinstances").await);
        assert!(!may("patch", "nodes").await && !may("get", "secrets/token").await);

        let token = json!({"secretReference": {"namespace": "kubevirt", "name": "token"}});
        let provider =
            json!({"source": "Prometheus", "prometheus": {"url": "http://127.0.0.1:1", "authToken": token}});
        let login =
            json!({"username": "me", "secretReference": {"namespace": "kubevirt", "name": "password"}});
        let policy = json!({"softTainter": true, "metricsProviders": [provider], "prometheusClient": {"basicAuth": login}});
        let values = json!({"suspend": true, "deschedulerPolicy": policy});
        helm_install(
            cluster,
            "kube-system",
            &["-f", &cluster.write_file("values.yaml", values.to_string())?],
        )
        .await?;
        assert!(may("get", "secrets/token").await && !may("get", "secrets/other").await);
        assert!(may("get", "secrets/password").await);

        let taint =
            async |taint| cluster.kubectl(&["taint", "node", "n1", taint, "--dry-run=server", &user]).await;
        eventually("the admission policy refuses a foreign taint", async || {
            let answer = taint("other=true:NoExecute").await;
            ensure!(answer.is_err_and(|error| error.to_string().contains("only its own soft taints")));
            Ok(())
        })
        .await?;
        taint("nodeutilization.descheduler.openshift.io/overutilized=true:PreferNoSchedule").await?;
        cluster.helm(&["uninstall", "descheduler", "-n", "kube-system"]).await.map(drop)
    })
}
