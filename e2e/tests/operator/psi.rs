//! The MachineConfig that turns on pressure stall information, and every reason not to create it.

use e2e::exporters::{Pressure, Stack};
use e2e::kubevirt::Vm;
use e2e::machine_config::{CONFIGS, POOLS, Stalls, config, pool, stock};
use e2e::prelude::*;

use crate::support::*;
use crate::takeover::inherit;

const OURS: &str = "99-openshift-machineconfig-worker-psi-karg";

/// A query that has a value for each node with a pressure series, from the first sample on.
pub fn on_pressure(cluster: &Cluster, mode: &str, setting: &str) -> Value {
    let mut spec = for_vms(cluster, mode, "query:irate(node_pressure_cpu_waiting_seconds_total[5s])");
    spec["psiMachineConfig"] = json!(setting);
    spec
}

async fn psi(cluster: &Cluster, expected: &str) -> Result<String> {
    reason(cluster, "PSIAvailable", expected).await
}

/// Waits for a reason, and checks that no MachineConfig has been asked for.
async fn holds(cluster: &Cluster, expected: &str) -> Result<String> {
    let message = psi(cluster, expected).await?;
    ensure!(config_writes(cluster)?.is_empty(), "wrote a MachineConfig despite {expected}");
    Ok(message)
}

fn config_writes(cluster: &Cluster) -> Result<Vec<String>> {
    let writes = operator_writes(cluster)?.into_iter().filter(|it| it.resource == CONFIGS && it.code != 409);
    Ok(writes.map(|write| format!("{} {}", write.verb, write.request.name())).collect())
}

async fn give_role(cluster: &Cluster, node: &str, role: &str) -> Result<()> {
    let label = format!("node-role.kubernetes.io/{role}");
    cluster.patch("nodes", node, json!({"metadata": {"labels": {label: ""}}})).await.map(drop)
}

async fn pause_workers(cluster: &Cluster, paused: bool) -> Result<()> {
    cluster.patch(POOLS, "worker", json!({"spec": {"paused": paused}})).await.map(drop)
}

async fn waits_for_an_update(cluster: &Cluster) -> Result<()> {
    eventually("the status names the update", async || {
        let status = &cluster.kube_descheduler().await?["status"];
        ensure!(text(&status["update"]).contains("machine config update of n1"), "{status:#}");
        Ok(())
    })
    .await
}

#[test]
fn predictive_only_publishes_and_automatic_turns_psi_on_once() -> Result<()> {
    on_openshift(async |cluster, OpenShift { kubevirt, machines }| {
        kubevirt.start([Vm::new("vms", "busy").on("n1")]).await?;
        cluster.load().set_pressure("n1", Pressure { cpu: 0.6, memory: 0.0, io: 0.0 });
        cluster.configure(on_pressure(cluster, "Predictive", "Auto")).await?;
        assert_eq!(running(cluster).await?["status"]["lastCycle"]["moves"], 0);
        assert!(holds(cluster, "AwaitingAutomaticMode").await?.contains("reboot the pools worker (3 nodes)"));
        let published = cluster.get("configmaps", &own("descheduler-psi")).await?;
        let published: Value = serde_saphyr::from_str(text(&published["data"]["worker.yaml"]))?;
        assert_eq!(published, config(OURS, "worker", "psi=1"));

        machines.stall(Stalls { reboots: true, ..Stalls::default() });
        edit(cluster, json!({"mode": "Automatic"})).await?;
        assert_eq!(exists(cluster, CONFIGS, OURS).await?["metadata"]["ownerReferences"], Value::Null);
        waits_for_an_update(cluster).await?;
        psi(cluster, "RollingOut").await?;
        machines.stall(Stalls::default());
        psi(cluster, "Enabled").await?;
        assert_eq!(machines.rebooted(), ["n1", "n2", "n3"]);
        eventually("the VM leaves the node under pressure", async || {
            ensure!(kubevirt.placement().await?.get("busy").is_some_and(|node| node != "n1"));
            Ok(())
        })
        .await?;

        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        gone(cluster, "kubedeschedulers", &own("cluster")).await?;
        cluster.get(CONFIGS, OURS).await?;
        cluster.delete(CONFIGS, OURS).await?;
        cluster.configure(on_pressure(cluster, "Automatic", "Auto")).await?;
        psi(cluster, "DeletedBefore").await?;
        assert_eq!(config_writes(cluster)?, [format!("create {OURS}")]);
        Ok(())
    })
}

#[test]
fn a_new_cluster_under_the_minimal_profile_is_not_rebooted_and_waits_for_history() -> Result<()> {
    on_openshift(async |cluster, OpenShift { kubevirt, .. }| {
        kubevirt.start([Vm::new("vms", "new").on("n1")]).await?;
        cluster
            .prometheus()
            .backfill(Duration::from_secs(120), |_, it| it.set_stack(Stack::MinimalOpenShift))
            .await?;
        cluster.configure(on_pressure(cluster, "Automatic", "Always")).await?;
        assert!(holds(cluster, "SeriesDropped").await?.contains("collectionProfile to full"));
        let failure = reason(cluster, "Degraded", "StrategyFailed").await?;
        assert!(
            failure.contains("node_pressure_cpu_waiting_seconds_total: OpenShift's collection"),
            "{failure}"
        );

        edit(cluster, json!({"virtualMachines": {"goal": "Contention"}, "profileCustomizations": null}))
            .await?;
        assert!(reason(cluster, "Available", "WaitingForHistory").await?.contains("in about 10m"));
        assert_eq!(running(cluster).await?.condition("Degraded")["status"], "False");
        Ok(())
    })
}

#[test]
fn an_update_of_nodes_is_no_pause_and_a_broken_rule_is_still_mended() -> Result<()> {
    on_openshift(async |cluster, OpenShift { machines, .. }| {
        machines.stall(Stalls { reboots: true, ..Stalls::default() });
        cluster.create(config("50-other", "worker", "quiet")).await?;
        cluster.configure(simple("Automatic")).await?;
        waits_for_an_update(cluster).await?;
        misplace_a_pod(cluster).await?;
        eventually("the pod is evicted", async || {
            ensure!(!cluster.evictions()?.is_empty());
            Ok(())
        })
        .await?;
        let resource = running(cluster).await?;
        assert_ne!(resource.condition("Available")["reason"], "Paused");
        assert_eq!(resource.condition("Degraded")["status"], "False");
        assert_eq!(cluster.get(POOLS, "worker").await?.condition("Updating")["status"], "True");
        Ok(())
    })
}

#[test]
fn automatic_holds_back_while_a_reboot_is_unsafe() -> Result<()> {
    on_openshift(async |cluster, OpenShift { kubevirt, machines }| {
        // Each hold is raised before the last is lifted, so there is never a safe moment.
        kubevirt.start([Vm::new("vms", "pinned").on("n1").not_migratable()]).await?;
        cluster.configure(on_pressure(cluster, "Automatic", "Auto")).await?;
        assert!(holds(cluster, "DrainBlocked").await?.contains("vms/pinned"));
        cluster.cordon("n3").await?;
        holds(cluster, "PoolShortOfNodes").await?;
        machines.stall(Stalls { reboots: true, ..Stalls::default() });
        cluster.create(config("50-other", "worker", "quiet")).await?;
        holds(cluster, "PoolUpdating").await?;
        pause_workers(cluster, true).await?;
        holds(cluster, "PoolPaused").await?;
        machines.stall(Stalls { degraded: true, ..Stalls::default() });
        holds(cluster, "PoolDegraded").await?;
        for node in ["n2", "n3"] {
            cluster.delete("nodes", node).await?;
        }
        holds(cluster, "SingleNode").await?;

        machines.stall(Stalls::default());
        edit(cluster, json!({"psiMachineConfig": "Always"})).await?;
        psi(cluster, "RolloutPaused").await?;
        pause_workers(cluster, false).await?;
        psi(cluster, "Enabled").await.map(drop)
    })
}

#[test]
fn a_takeover_reboots_nothing_until_the_spec_is_edited_and_no_pause_holds() -> Result<()> {
    on_openshift(async |cluster, _| {
        // The operator's own write of the TLS profile is no edit.
        cluster.apply(setting("APIServer", json!({}))).await?;
        scale_operator(cluster, 0).await?;
        let inherited = inherit(cluster, on_pressure(cluster, "Automatic", "Auto")).await;
        scale_operator(cluster, 1).await.and(inherited)?;
        assert!(running(cluster).await?["spec"]["observedConfig"].is_object());
        holds(cluster, "TakenOver").await?;
        cluster.descheduler(&["pause", "--for=1h"]).await?;
        cluster.observed().await?;
        cluster.descheduler(&["resume"]).await?;
        cluster.observed().await?;
        holds(cluster, "TakenOver").await?;
        for mode in ["Predictive", "Automatic"] {
            edit(cluster, json!({"mode": mode})).await?;
        }
        holds(cluster, "TakenOver").await?;

        edit(cluster, json!({"logLevel": "Debug", "pausedUntil": "2999-01-01T00:00:00Z"})).await?;
        running(cluster).await?;
        assert!(holds(cluster, "MovesHeld").await?.contains("moves are paused"));
        cluster.descheduler(&["resume"]).await?;
        exists(cluster, CONFIGS, OURS).await.map(drop)
    })
}

#[test]
fn even_always_creates_nothing_that_is_needless_or_in_vain() -> Result<()> {
    on_openshift(async |cluster, OpenShift { machines, .. }| {
        cluster.configure(on_pressure(cluster, "Predictive", "Never")).await?;
        holds(cluster, "Published").await?;
        cluster.get("configmaps", &own("descheduler-psi")).await?;

        machines.stall(Stalls { rendering: true, ..Stalls::default() });
        cluster.create(config("98-admin", "worker", "psi=1")).await?;
        holds(cluster, "AdminConfigPending").await?;
        edit(cluster, json!({"psiMachineConfig": "Always"})).await?;
        assert!(holds(cluster, "AdminConfigPending").await?.contains("98-admin"));

        machines.stall(Stalls::default());
        holds(cluster, "Enabled").await?;
        gone(cluster, "configmaps", &own("descheduler-psi")).await?;

        cluster.create(config("99-zz-admin", "worker", "psi=0")).await?;
        assert!(holds(cluster, "Overridden").await?.contains("99-zz-admin"));
        Ok(())
    })
}

#[test]
fn without_a_psi_argument_only_missing_series_call_for_one() -> Result<()> {
    on_openshift(async |cluster, OpenShift { machines, .. }| {
        machines.reset(vec![pool("master"), pool("worker")]).await?;
        cluster.load().clear();
        eventually("every node has pressure series", async || {
            ensure!(cluster.prometheus().query("node_pressure_cpu_waiting_seconds_total").await?.len() == 3);
            Ok(())
        })
        .await?;
        cluster.configure(on_pressure(cluster, "Predictive", "Always")).await?;
        holds(cluster, "Enabled").await?;
        cluster.load().set_psi("n2", false);
        exists(cluster, CONFIGS, OURS).await.map(drop)
    })
}

#[test]
fn a_compact_cluster_gets_the_master_role_and_a_custom_pool_is_named() -> Result<()> {
    on_openshift(async |cluster, OpenShift { machines, .. }| {
        give_role(cluster, "n3", "infra").await?;
        machines.reset([stock(), vec![pool("infra")]].concat()).await?;
        cluster.configure(on_pressure(cluster, "Predictive", "Auto")).await?;
        eventually("both pools are named", async || {
            let message = holds(cluster, "AwaitingAutomaticMode").await?;
            ensure!(message.contains("infra (1 nodes), worker (2 nodes)"), "{message}");
            Ok(())
        })
        .await?;

        for node in ["n1", "n2", "n3"] {
            give_role(cluster, node, "master").await?;
        }
        machines.reset(stock()).await?;
        edit(cluster, json!({"psiMachineConfig": "Always"})).await?;
        psi(cluster, "Enabled").await?;
        assert_eq!(config_writes(cluster)?, ["create 99-openshift-machineconfig-master-psi-karg"]);
        Ok(())
    })
}

#[test]
fn a_hosted_cluster_is_sent_to_its_node_pool() -> Result<()> {
    on_openshift(async |cluster, _| {
        let mut hosted = setting("Infrastructure", json!({}));
        hosted["status"] = json!({"controlPlaneTopology": "External"});
        cluster.apply(hosted).await?;
        cluster.configure(on_pressure(cluster, "Automatic", "Auto")).await?;
        assert!(holds(cluster, "HostedControlPlane").await?.contains("NodePool"));
        cluster.get("configmaps", &own("descheduler-psi")).await.map(drop)
    })
}

#[test]
fn without_the_api_a_node_that_lacks_series_is_named_and_the_rest_are_judged() -> Result<()> {
    on_plain(async |cluster| {
        cluster.load().set_psi("n2", false);
        cluster.configure(on_pressure(cluster, "Automatic", "Always")).await?;
        let expected = "1 of 3 nodes have no pressure series (n2); boot them with the kernel argument psi=1";
        eventually("n2 is named", async || {
            let message = psi(cluster, "KernelArgumentNeeded").await?;
            ensure!(message == expected, "{message}");
            Ok(())
        })
        .await?;
        status_has(cluster, "/lastCycle/nodes", json!({"underutilized": 2})).await?;
        cluster.load().set_psi("n2", true);
        psi(cluster, "Enabled").await.map(drop)
    })
}
