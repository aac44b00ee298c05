//! The operator as a process: idle, killed, doubled, and short of rights.

use e2e::faults::{Fault, Proxy};
use e2e::prelude::*;

use crate::support::*;

#[test]
fn a_settled_operator_writes_nothing_and_ignores_heartbeats() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Automatic")).await?;
        running(cluster).await?;
        let (operator, descheduler) = (cluster.operator().await?, cluster.descheduler_process().await?);
        descheduler.cycles(1).await?;
        cluster.forget_audit();
        descheduler.cycles(2).await?;
        assert!(operator_writes(cluster)?.is_empty(), "{:#?}", operator_writes(cluster)?);

        edit(cluster, json!({"deschedulingIntervalSeconds": 3600})).await?;
        running(cluster).await?;
        // The policy is the same, so until then the status may show the old pod's cycle.
        cluster.descheduler_process().await?.logged("Number of evictions/requests").await?;
        let passes = at_rest(&operator).await?;
        cluster.forget_audit();
        cluster.kubelet().heartbeat().await?;
        let beat = json!({"metadata": {"annotations": {"kubevirt.io/heartbeat": "now"}}});
        cluster.patch("nodes", "n1", beat).await?;
        assert_eq!(at_rest(&operator).await?, passes);
        cluster.cordon("n3").await?;
        assert!(at_rest(&operator).await? > passes);

        scale_operator(cluster, 0).await?;
        scale_operator(cluster, 1).await?;
        let restarted = cluster.operator().await?;
        eventually("it has made a pass", async || {
            ensure!(reconciles(&restarted).await? > 0);
            Ok(())
        })
        .await?;
        at_rest(&restarted).await?;
        assert!(operator_writes(cluster)?.is_empty(), "{:#?}", operator_writes(cluster)?);
        Ok(())
    })
}

#[test]
fn killed_after_each_write_it_converges() -> Result<()> {
    on_plain(async |cluster| {
        scale_operator(cluster, 0).await?;
        let account = cluster.account(OPERATOR_NAMESPACE, OPERATOR_ACCOUNT).await?;
        let mut kills = 0;
        for spec in [for_vms(cluster, "Automatic", "query:vector(0)"), simple("Predictive")] {
            let generation = cluster.apply(resource(spec)).await?["metadata"]["generation"].take();
            while cluster.kube_descheduler().await?["status"]["observedGeneration"] != generation {
                let operator = start_operator(cluster, &account)?;
                let has_acted =
                    || ["Wrote", "Deleted", "Event"].iter().any(|word| operator.logs().contains(word));
                // Finer than `eventually`, as writes are milliseconds apart.
                let acted = tokio::time::timeout(Duration::from_secs(5), async {
                    while !has_acted() {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                });
                kills += usize::from(acted.await.is_ok());
                operator.stop(Signal::KILL).await?;
                ensure!(kills < 100, "it makes no progress");
            }
        }
        assert!(kills >= 6, "only {kills} kills");

        scale_operator(cluster, 1).await?;
        status_has(cluster, "/mode", json!("Predictive")).await?;
        assert_eq!(running(cluster).await?.condition("Degraded")["status"], "False");
        assert_eq!(policy(cluster).await?["profiles"][0]["name"], "AffinityAndTaints");
        gone(cluster, "clusterrolebindings", "openshift-descheduler-operand-taints").await
    })
}

/// The shipped rights, lifted to the whole cluster as by OLM.
async fn rights_with_and_without_nodes(cluster: &Cluster) -> Result<(Value, Value)> {
    let shipped = [("clusterroles", OPERATOR_ACCOUNT.to_owned()), ("roles", own(OPERATOR_ACCOUNT))];
    let mut rules = Vec::new();
    for (resource, key) in shipped {
        rules.extend_from_slice(cluster.get(resource, &key).await?["rules"].items());
    }
    let mut blind = rules.clone();
    let resources = blind.iter_mut().filter_map(|rule| rule.get_mut("resources")?.as_array_mut());
    for resource in resources.flatten().filter(|resource| *resource == "nodes") {
        *resource = json!("nothing");
    }
    Ok((json!(rules), json!(blind)))
}

#[test]
fn a_watch_that_keeps_failing_is_reported_and_does_not_keep_evictions_going() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(for_vms(cluster, "Automatic", "query:vector(0)")).await?;
        scale_operator(cluster, 0).await?;
        let (rules, blind) = rights_with_and_without_nodes(cluster).await?;
        let proxy = Proxy::start(cluster, &cluster.control_plane().url).await?;
        cluster.kubelet().set_api_url(proxy.url());
        let account = cluster.service_account("default", "dimming", rules.clone()).await;
        cluster.kubelet().set_api_url(&cluster.control_plane().url);
        let operator = start_operator(cluster, &account?)?;
        edit(cluster, json!({"logLevel": "Debug"})).await?;

        // An open watch outlives its right.
        cluster.service_account("default", "dimming", blind).await?;
        proxy.inject(Fault::ExpireWatches);
        assert!(reason(cluster, "Degraded", "CannotWatch").await?.contains("nodes"));
        assert!(operator.get(OPERATOR_PORT, "/healthz").await?.contains("unwell"));
        assert!(!operator.get(OPERATOR_PORT, "/metrics").await?.contains("reconcile_errors_total 0"));
        cluster.patch("kubedeschedulers", &own("cluster"), json!({"spec": {"mode": "Predictive"}})).await?;
        status_has(cluster, "/mode", json!("Predictive")).await?;

        cluster.service_account("default", "dimming", rules).await?;
        cluster.reports("TargetConfigControllerDegraded", "False").await?;
        operator.get(OPERATOR_PORT, "/readyz").await.map(drop)
    })
}

#[test]
fn nothing_is_stopped_on_half_a_picture() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(for_vms(cluster, "Predictive", "query:vector(0)")).await?;
        scale_operator(cluster, 0).await?;
        let (rules, blind) = rights_with_and_without_nodes(cluster).await?;
        let account = cluster.service_account("default", "blind", blind).await?;
        let operator = start_operator(cluster, &account)?;

        assert!(reason(cluster, "Degraded", "CannotWatch").await?.contains("forbidden"));
        assert!(operator.get(OPERATOR_PORT, "/readyz").await.is_err());
        assert_eq!(descheduler_deployment(cluster).await?["spec"]["replicas"], 1);

        cluster.service_account("default", "blind", rules).await?;
        cluster.reports("TargetConfigControllerDegraded", "False").await?;
        operator.get(OPERATOR_PORT, "/readyz").await?;
        assert_eq!(descheduler_deployment(cluster).await?["metadata"]["generation"], 1);
        edit(cluster, json!({"mode": "Automatic"})).await.map(drop)
    })
}

#[test]
fn a_standby_acts_only_once_the_leader_has_gone() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Predictive")).await?;
        let account = cluster.account(OPERATOR_NAMESPACE, OPERATOR_ACCOUNT).await?;
        let standby =
            cluster.start_as(&account, "descheduler-operator", &["--operand-image=descheduler:next"])?;
        standby.logged("Attempting to acquire").await?;
        edit(cluster, json!({"logLevel": "Trace"})).await?;
        assert_eq!(descheduler_args(cluster).await?.last().context("no args")?, "-v=6");
        assert_eq!(reconciles(&standby).await?, 0);

        scale_operator(cluster, 0).await?;
        eventually("the standby has applied its image", async || {
            let pod = descheduler_deployment(cluster).await?["spec"]["template"]["spec"].take();
            ensure!(pod["containers"][0]["image"] == "descheduler:next");
            Ok(())
        })
        .await?;
        assert!(standby.stop(Signal::TERM).await?.success());
        Ok(())
    })
}
