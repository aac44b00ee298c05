//! Both ways to run on Harvester: our chart in place of the add-on, and our image under the add-on.

use e2e::kubevirt::{KubeVirt, Vm};
use e2e::prelude::*;

use crate::support::*;

const VALUES: &str = "manifests/harvester/values.yaml";

/// Requests 75% of one node's memory, a third of it for a system VM, beside pods that are no VMs.
async fn overload_a_host(cluster: &Cluster, kubevirt: &KubeVirt) -> Result<()> {
    crowd_a_node(cluster).await?;
    let vms = [("harvester-system", "a-system"), ("vms", "one"), ("vms", "two")];
    kubevirt.start(vms.map(|(namespace, name)| Vm::new(namespace, name).memory_gib(8).on("n1"))).await
}

async fn only_users_vms_migrate(cluster: &Cluster, kubevirt: &KubeVirt) -> Result<()> {
    let [process] = &cluster.processes_of("kube-system/descheduler").await?[..] else { bail!("not one pod") };
    process.logged("Number of evictions/requests").await?;
    // Harvester's manual selects the logs by this label, and has users look for this line.
    let selected =
        cluster.kubectl(&["get", "pods", "-n", "kube-system", "-l", "app.kubernetes.io/name=descheduler"]);
    assert!(selected.await?.contains("descheduler-"));
    process.logged("Node has been classified").await?;

    let record = kubevirt.settled().await?;
    assert!(!record.landings().is_empty() && record.stopped.is_empty(), "{record:?}");
    assert!(cluster.evictions()?.iter().all(|eviction| eviction.namespace == "vms"));
    lacked_no_right(cluster)
}

#[test]
fn the_values_wait_for_an_upgrade_and_then_migrate_virtual_machines_and_nothing_else() -> Result<()> {
    on_bare_cluster(async |cluster, kubevirt| {
        overload_a_host(cluster, kubevirt).await?;
        let state = |state| json!({"metadata": {"labels": {"harvesterhci.io/upgradeState": state}}});
        let upgrade = json!({
            "apiVersion": "harvesterhci.io/v1beta1", "kind": "Upgrade",
            "metadata": {"namespace": "harvester-system", "name": "hvst-1"},
        });
        cluster.apply(definition("Upgrade")).await?;
        cluster.create(upgrade).await?;
        cluster.patch("upgrades", "harvester-system/hvst-1", state("UpgradingNodes")).await?;

        // Whatever the release's namespace, the add-on's is used.
        helm_install(cluster, "default", &["-f", &path(VALUES), "--set=deschedulingInterval=1s"]).await?;
        cluster.get("configmaps", "kube-system/descheduler").await?;
        cluster
            .process_of("kube-system/descheduler")
            .await?
            .logged("on the hosts of Harvester's upgrade")
            .await?;
        assert!(cluster.evictions()?.is_empty());

        cluster.patch("upgrades", "harvester-system/hvst-1", state("Succeeded")).await?;
        eventually("a VM is evicted", async || cluster.evictions()?.pop().context("none is")).await?;
        only_users_vms_migrate(cluster, kubevirt).await
    })
}

/// Harvester would install the Go descheduler's chart with the add-on's values. Ours plays that here,
/// with no rights of its own and the same arguments.
#[test]
fn the_add_on_keeps_its_settings_and_gains_our_image_and_rights() -> Result<()> {
    on_bare_cluster(async |cluster, kubevirt| {
        overload_a_host(cluster, kubevirt).await?;
        let settings = std::fs::read_to_string(path(VALUES))?;
        let image = "image:\n  repository: go\n\n  # pinned\n  tag: v1\nkind: Deployment\n";
        cluster.apply(definition("Addon")).await?;
        cluster
            .apply(json!({
                "apiVersion": "harvesterhci.io/v1beta1", "kind": "Addon",
                "metadata": {"namespace": "kube-system", "name": "descheduler"},
                "spec": {"enabled": true, "valuesContent": settings.replace("kind: Deployment\n", image)},
            }))
            .await?;

        make(cluster, &["harvester-addon", &format!("IMAGE={IMAGE}")]).await?;
        let spec = &cluster.get("addons", "kube-system/descheduler").await?["spec"];
        let mut expected: Value = serde_saphyr::from_str(&settings)?;
        expected["image"] = json!({"repository": REPOSITORY, "tag": "v9"});
        assert_eq!(serde_saphyr::from_str::<Value>(text(&spec["valuesContent"]))?, expected);
        assert_eq!(spec["enabled"], true);

        let values = cluster.write_file("values.yaml", text(&spec["valuesContent"]))?;
        let as_the_go_chart = "--set=rbac.create=false,statusConfigMap.enabled=false";
        helm_install(cluster, "kube-system", &["-f", &values, as_the_go_chart]).await?;
        only_users_vms_migrate(cluster, kubevirt).await
    })
}

fn definition(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.harvesterhci.io")},
        "spec": {
            "group": "harvesterhci.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
