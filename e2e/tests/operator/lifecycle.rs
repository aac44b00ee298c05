//! Management states, deletion, and what comes and goes around the operator.

use e2e::prelude::*;

use crate::support::*;

/// The names of all that carries the operator's label, but for what stays until the namespace goes.
async fn managed(cluster: &Cluster) -> Result<String> {
    let kinds =
        "deployments,configmaps,services,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
    let label = "app.kubernetes.io/managed-by=descheduler-operator";
    let not_history = "--field-selector=metadata.name!=descheduler-status";
    cluster.kubectl(&["get", kinds, "-A", "-l", label, not_history, "-o", "name"]).await
}

pub async fn nothing_is_left(cluster: &Cluster) -> Result<()> {
    eventually("nothing is left", async || {
        let left = managed(cluster).await?;
        ensure!(left.is_empty(), "{left}");
        Ok(())
    })
    .await
}

#[test]
fn unmanaged_is_hands_off_and_removed_takes_everything_away() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(simple("Predictive")).await?;
        edit(cluster, json!({"managementState": "Unmanaged"})).await?;
        cluster.patch("configmaps", &own("cluster"), json!({"data": {"policy.yaml": "mine: true"}})).await?;
        set_taints(cluster, "n1", json!([soft_taint()])).await?;
        edit(cluster, json!({"mode": "Automatic"})).await?;
        assert_eq!(policy(cluster).await?, json!({"mine": true}));
        assert!(descheduler_args(cluster).await?.contains(&"--dry-run=true".to_owned()));
        has_taints(cluster, "n1", &[soft_taint()]).await?;

        let resource = edit(cluster, json!({"managementState": "Removed"})).await?;
        assert_eq!(resource.condition("Available")["reason"], "Removed");
        assert_eq!(managed(cluster).await?, "");
        has_taints(cluster, "n1", &[]).await
    })
}

#[test]
fn the_history_outlives_a_removal_and_the_resource_but_the_last_cycle_does_not() -> Result<()> {
    on_plain(async |cluster| {
        let remembers = async || {
            let history: Value = serde_json::from_str(&cluster.descheduler(&["history", "-o=json"]).await?)?;
            ensure!(history["moves"][0]["workload"]["namespace"] == "shop", "{history}");
            Ok(())
        };
        misplace_a_pod(cluster).await?;
        cluster.configure(simple("Automatic")).await?;
        eventually("the move is in the history", remembers).await?;
        edit(cluster, json!({"managementState": "Removed"})).await?;
        remembers().await?;

        // Earlier releases made the resource its owner.
        let uid = cluster.kube_descheduler().await?.uid().to_owned();
        let owner = json!({"apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler", "name": "cluster", "uid": uid});
        let status = own("descheduler-status");
        cluster.patch("configmaps", &status, json!({"metadata": {"ownerReferences": [owner]}})).await?;
        eventually("it has no owner", async || {
            ensure!(cluster.get("configmaps", &status).await?["metadata"]["ownerReferences"].is_null());
            Ok(())
        })
        .await?;
        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        nothing_is_left(cluster).await?;
        remembers().await?;

        // This descheduler never starts, so nothing but the old report could speak for it.
        let mut spec = simple("Automatic");
        spec["pod"] = json!({"nodeSelector": {"no": "such-node"}});
        let resource = cluster.configure(spec).await?;
        assert_eq!(resource["status"]["history"][0]["node"], "n1");
        assert_eq!(resource["status"]["lastCycle"], Value::Null);
        Ok(())
    })
}

#[test]
fn deletion_removes_taints_and_cluster_scoped_objects_but_no_namesake() -> Result<()> {
    on_plain(async |cluster| {
        cluster.apply(own_object("rbac.authorization.k8s.io/v1", "Role", "prometheus-k8s")).await?;
        cluster.configure(for_vms(cluster, "Automatic", "query:vector(0)")).await?;
        running(cluster).await?;
        // A frozen descheduler cannot tidy up after itself.
        let descheduler = cluster.descheduler_process().await?;
        descheduler.signal(Signal::STOP)?;
        set_taints(cluster, "n1", json!([soft_taint()])).await?;
        assert!(managed(cluster).await?.contains("openshift-descheduler-operand-taints"));

        cluster.delete("kubedeschedulers", &own("cluster")).await?;
        has_taints(cluster, "n1", &[]).await?;
        cluster.get("clusterrolebindings", DESCHEDULER_ACCOUNT).await?;
        descheduler.stop(Signal::KILL).await?;
        nothing_is_left(cluster).await?;
        cluster.get("roles", &own("prometheus-k8s")).await?;
        cluster.delete("leases", &own("descheduler")).await
    })
}

#[test]
fn a_resource_in_another_namespace_is_told_so() -> Result<()> {
    on_plain(async |cluster| {
        let mut stray = resource(simple("Automatic"));
        stray["metadata"]["namespace"] = json!("default");
        cluster.create(stray).await?;
        eventually("its status names the right namespace, and an event warns of it", async || {
            let stray = cluster.get("kubedeschedulers", "default/cluster").await?;
            ensure!(text(&stray.condition("Degraded")["message"]).contains(OPERATOR_NAMESPACE), "{stray}");
            let events = cluster.list("events", "default").await?;
            let event = events.iter().find(|it| it["involvedObject"]["uid"] == stray["metadata"]["uid"]);
            ensure!(
                event.is_some_and(|it| it["type"] == "Warning" && it["reason"] == "Misplaced"),
                "{events:?}"
            );
            Ok(())
        })
        .await?;
        assert_eq!(managed(cluster).await?, "");
        Ok(())
    })
}

#[test]
fn an_api_that_arrives_later_gets_its_objects() -> Result<()> {
    on_plain(async |cluster| {
        // A new operator looks for absent APIs most often.
        scale_operator(cluster, 0).await?;
        scale_operator(cluster, 1).await?;
        let resource = cluster.configure(simple("Predictive")).await?;
        assert_eq!(resource.condition("Degraded")["status"], "False");
        let definition = cluster.create(monitoring_definition("ServiceMonitor")).await?;
        let monitor = exists(cluster, "servicemonitors", &own("kube-descheduler")).await?;
        assert_eq!(monitor["spec"]["endpoints"][0]["tlsConfig"], json!({"insecureSkipVerify": true}));
        assert!(monitor["spec"]["endpoints"][0]["bearerTokenFile"].is_string());
        cluster.descheduler_process().await?.get(Process::SECURE_PORT, "/metrics").await?;

        cluster.delete("customresourcedefinitions", definition.name()).await?;
        gone(cluster, "customresourcedefinitions", definition.name()).await?;
        cluster.reports("Degraded", "False").await.map(drop)
    })
}
