//! KubeVirt renders a migration's target pod afresh, so it need not ask for what the launcher does.

use e2e::kubevirt::host;

use crate::fixture::*;

const MIGRATIONS: &str = "virtualmachineinstancemigrations";
const GUEST: &str = "guest";

/// Leaves the VM on `n1` only one node to go to, of this size.
async fn only_destination(cluster: &Cluster, cpu: &str, memory: &str) -> Result<()> {
    cluster.cordon("n2").await?;
    cluster.cordon("n3").await?;
    cluster.add_nodes([host("small", &["Icelake-Server"]).size(cpu, memory)]).await
}

/// We leave the VM where it is, and a migration by hand shows that we are right.
async fn stays(kubevirt: &KubeVirt, cluster: &Cluster, descheduler: Descheduler) -> Result<()> {
    taint(cluster, "n1").await?;
    descheduler.once(cluster).await?;
    ensure!(cluster.evictions()?.is_empty(), "{:#?}", kubevirt.record());

    let key = kubevirt.migrate(NAMESPACE, GUEST, None).await?;
    let is_stuck = async || {
        let migration = cluster.get(MIGRATIONS, &key).await?;
        let pods = cluster.list("pods", NAMESPACE).await?;
        let target = pods
            .iter()
            .find(|pod| pod["metadata"]["labels"]["kubevirt.io/migrationJobUID"] == migration.uid());
        let stuck = match target {
            None => migration.condition("migrationRejectedByResourceQuota")["status"] == "True",
            // It waits for its attachment pod.
            Some(pod) if pod["status"]["phase"] == "Running" => migration["status"]["phase"] == "Pending",
            Some(pod) => pod.condition("PodScheduled")["status"] == "False",
        };
        ensure!(stuck, "{migration:#}");
        Ok(())
    };
    eventually("the migration is stuck", is_stuck).await?;
    consistently("the migration is stuck", Duration::from_secs(1), is_stuck).await?;
    cluster.delete(MIGRATIONS, &key).await?;
    kubevirt.settled().await.map(drop)
}

async fn moves(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    leave_tainted().start(cluster).await?;
    landed(kubevirt, 1).await.map(drop)
}

#[test]
fn hot_plugged_memory_needs_room() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let sized_by_its_guest =
            vm(GUEST).spec(&["domain", "resources"], json!({})).spec(&["domain", "memory", "guest"], "1Gi");
        kubevirt.start([sized_by_its_guest]).await?;
        only_destination(cluster, "8", "3Gi").await?;
        kubevirt.amend(GUEST, json!({"spec": {"domain": {"memory": {"guest": "4Gi"}}}})).await?;
        stays(kubevirt, cluster, leave_tainted()).await?;

        cluster.uncordon("n2").await?;
        moves(kubevirt, cluster).await
    })
}

#[test]
fn a_lower_cpu_allocation_ratio_needs_room() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let set_ratio = async |ratio: u32| {
            kubevirt.configure(json!({"developerConfiguration": {"cpuAllocationRatio": ratio}})).await
        };
        kubevirt.start([vm(GUEST).vcpus(4)]).await?;
        only_destination(cluster, "3", "32Gi").await?;
        set_ratio(1).await?;
        stays(kubevirt, cluster, leave_tainted()).await?;

        set_ratio(2).await?;
        moves(kubevirt, cluster).await
    })
}

#[test]
fn a_quota_on_limits_that_came_after_the_boot_counts_the_automatic_limit() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm(GUEST)]).await?;
        ration(cluster, json!({"limits.memory": "2Gi"})).await?;
        stays(kubevirt, cluster, leave_tainted()).await?;

        ration(cluster, json!({"limits.memory": "3Gi"})).await?;
        moves(kubevirt, cluster).await
    })
}

#[test]
fn an_attachment_pod_needs_quota_even_without_node_fit() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm(GUEST).hotplug()]).await?;
        ration(cluster, json!({"pods": "3"})).await?;
        stays(kubevirt, cluster, leave_tainted().evictor(json!({"nodeFit": false}))).await?;

        ration(cluster, json!({"pods": "4"})).await?;
        moves(kubevirt, cluster).await
    })
}

#[test]
fn a_selector_that_the_owner_removed_pins_the_vm_no_more() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let selector = json!({"kubevirt.io/ksm-enabled": "true"});
        cluster.patch("nodes", "n1", json!({"metadata": {"labels": selector}})).await?;
        kubevirt.start([vm(GUEST).spec(&["nodeSelector"], selector)]).await?;
        stays(kubevirt, cluster, leave_tainted()).await?;

        kubevirt.amend(GUEST, json!({"spec": {"nodeSelector": null}})).await?;
        moves(kubevirt, cluster).await
    })
}

#[test]
fn a_vm_whose_name_is_too_long_for_a_migration_is_left_alone() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let [longest, too_long] = [63, 64].map(|length| "x".repeat(length));
        kubevirt.start([vm(&longest), vm(&too_long)]).await?;
        taint(cluster, "n1").await?;
        leave_tainted().once(cluster).await?;
        let asked: Vec<String> =
            kubevirt.record().evictions.into_iter().map(|eviction| eviction.vm).collect();
        ensure!(asked == [longest], "{asked:?}");
        landed(kubevirt, 1).await.map(drop)
    })
}
