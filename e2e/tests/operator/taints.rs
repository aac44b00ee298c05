//! The admission policy on nodes, and taints that nothing maintains.

use e2e::prelude::*;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams};

use crate::support::*;

/// n1 is idle and the others are near the mean, so they get a taint.
pub fn tainting(cluster: &Cluster) -> Value {
    let scores = r#"0.5 * kube_node_info{node!="n1"} or 0.4 * kube_node_info"#;
    for_vms(
        cluster,
        "Automatic",
        &format!(r#"query:label_replace({scores}, "instance", "$1", "node", "(.*)")"#),
    )
}

#[test]
fn our_accounts_can_change_our_taints_and_nothing_else_on_a_node() -> Result<()> {
    on_plain(async |cluster| {
        cluster.configure(for_vms(cluster, "Automatic", "query:vector(0)")).await?;
        let writes = operator_writes(cluster)?;
        let refused_probe = writes.iter().position(|write| write.resource == "nodes" && write.code == 422);
        let grant =
            writes.iter().position(|it| it.resource == "clusterrolebindings" && it.name.ends_with("taints"));
        assert!(refused_probe.is_some() && refused_probe < grant, "{writes:#?}");

        // One key under two effects is legal, and must not lock the node.
        let taint = |key, effect| json!({"key": key, "effect": effect});
        let (hard, soft) = (taint("gpu", "NoSchedule"), taint("gpu", "PreferNoSchedule"));
        set_taints(cluster, "n1", json!([hard, soft])).await?;
        let taints = |taints: Value| json!({"spec": {"taints": taints}});
        for name in [DESCHEDULER_ACCOUNT, OPERATOR_ACCOUNT] {
            let nodes = Api::<Node>::all(cluster.account(OPERATOR_NAMESPACE, name).await?.client().await?);
            let attempt = async |patch| {
                nodes.patch("n1", &PatchParams::default().dry_run(), &Patch::Merge(patch)).await
            };
            eventually("our taint is allowed", async || {
                Ok(attempt(taints(json!([soft, soft_taint(), hard]))).await?)
            })
            .await?;
            for patch in [
                taints(json!([hard, taint("other", "PreferNoSchedule")])),
                taints(json!([hard])),
                taints(json!([hard, soft, taint(SOFT_TAINT, "NoExecute")])),
                json!({"spec": {"unschedulable": true}}),
                json!({"metadata": {"labels": {"kubernetes.io/os": null}}}),
                json!({"metadata": {"finalizers": ["example.com/hold"]}}),
            ] {
                let refusal =
                    attempt(patch.clone()).await.err().with_context(|| format!("{name} may {patch}"))?;
                assert!(refusal.to_string().contains("only its own soft taints"), "{refusal}");
            }
        }
        Ok(())
    })
}

#[test]
fn taints_go_when_nothing_maintains_them() -> Result<()> {
    on_plain(async |cluster| {
        let foreign = json!({"key": "gpu", "effect": "PreferNoSchedule"});
        set_taints(cluster, "n2", json!([foreign])).await?;
        let (tainted, untainted) = ([foreign.clone(), soft_taint()], [foreign]);
        for stop in [json!({"mode": "Predictive"}), json!({"evictionLimits": {"total": -1}})] {
            cluster.configure(tainting(cluster)).await?;
            has_taints(cluster, "n2", &tainted).await?;
            edit(cluster, stop).await?;
            has_taints(cluster, "n2", &untainted).await?;
        }

        edit(cluster, json!({"evictionLimits": null})).await?;
        has_taints(cluster, "n2", &tainted).await?;
        cluster
            .patch("nodes", "n2", json!({"metadata": {"labels": {"kubevirt.io/schedulable": "false"}}}))
            .await?;
        has_taints(cluster, "n2", &untainted).await?;
        has_taints(cluster, "n3", &[soft_taint()]).await?;

        cluster.prometheus().stop();
        let outage = async {
            has_taints(cluster, "n3", &[]).await?;
            cluster.reports("Degraded", "True").await.map(drop)
        };
        outage.await.and(cluster.prometheus().resume().await)
    })
}

#[test]
fn the_tainter_works_under_a_priority_class_threshold() -> Result<()> {
    on_plain(async |cluster| {
        let name = "hypershift-control-plane";
        let mut class =
            json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 100_000_000});
        class["metadata"]["name"] = json!(name);
        cluster.apply(class).await?;
        let mut spec = tainting(cluster);
        spec["profiles"] = json!(["DevKubeVirtRelieveAndMigrate", "SoftTopologyAndDuplicates"]);
        spec["profileCustomizations"]["thresholdPriorityClassName"] = json!(name);
        cluster.configure(spec).await?;
        has_taints(cluster, "n2", &[soft_taint()]).await?;
        assert_eq!(running(cluster).await?.condition("Degraded")["status"], "False");
        Ok(())
    })
}
