//! A VM moves exactly when its migration's target pod can be made and scheduled.

use e2e::kubevirt::host;

use crate::fixture::*;

#[test]
fn fit_comes_from_the_vmi_and_its_hosts_cpu() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        set_limits(kubevirt, 20, 20).await?;
        let gpu = "example.com/gpu";
        let newest = host("new", &["SapphireRapids", "Icelake-Server"])
            .label("cpu-feature.node.kubevirt.io/amx", "true");
        let amd =
            json!({"cpu-vendor.node.kubevirt.io/Intel": null, "cpu-vendor.node.kubevirt.io/AMD": "true"});
        let other_vendor = host("amd", &["Icelake-Server"]).with(json!({"metadata": {"labels": amd}}));
        cluster.add_nodes([newest.resource(gpu, "1"), other_vendor]).await?;

        let cpu = |name: &str, model: &str, features: Value| {
            vm(name).on("new").spec(&["domain", "cpu"], json!({"model": model, "features": features}))
        };
        let older = |name: &str| cpu(name, "Icelake-Server", json!([]));
        kubevirt
            .start([
                older("older-model"),
                vm("host-model").on("new"),
                cpu("newer-model", "SapphireRapids", json!([])),
                cpu("needs-feature", "Icelake-Server", json!([{"name": "amx"}])),
                cpu("likes-feature", "Icelake-Server", json!([{"name": "amx", "policy": "optional"}])),
                cpu("forbids-feature", "Icelake-Server", json!([{"name": "vmx", "policy": "forbid"}])),
                older("needs-device")
                    .spec(&["domain", "devices", "gpus"], json!([{"name": "g", "deviceName": gpu}])),
                older("needs-host").spec(&["nodeSelector"], json!({"kubernetes.io/hostname": "new"})),
                older("other-vendor").on("amd"),
            ])
            .await?;
        taint(cluster, "new").await?;
        taint(cluster, "amd").await?;

        leave_tainted().once(cluster).await?;
        let asked: Vec<String> =
            kubevirt.record().evictions.into_iter().map(|eviction| eviction.vm).collect();
        ensure!(asked == ["likes-feature", "older-model"], "{asked:?}");
        ensure!(kubevirt.settled().await?.landings().len() == 2, "{:#?}", kubevirt.record());
        Ok(())
    })
}

#[test]
fn a_vm_moved_by_hand_is_not_pinned_and_keeps_the_cpu_it_booted_with() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        cluster.add_nodes([host("new", &["SapphireRapids", "Icelake-Server"])]).await?;
        kubevirt.start([vm("traveller")]).await?;
        kubevirt.migrate(NAMESPACE, "traveller", Some("new")).await?;
        landed(kubevirt, 1).await?;

        taint(cluster, "new").await?;
        leave_tainted().once(cluster).await?;
        let record = kubevirt.settled().await?;
        ensure!(record.landings().len() == 2 && record.migrations[1].from == "new", "{record:#?}");
        Ok(())
    })
}

#[test]
fn a_vm_stays_until_its_quota_has_room_for_the_second_pod() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start(["a", "b"].map(|name| vm(name).memory_gib(4))).await?;
        // Room for three guests, but not for their launchers' overhead.
        ration(cluster, json!({"requests.memory": "12Gi"})).await?;
        taint(cluster, "n1").await?;
        let descheduler = leave_tainted().start(cluster).await?;
        keeps(&descheduler, "Quota").await?;
        ensure!(cluster.evictions()?.is_empty());

        // Room for one second pod, so the two VMs must take turns.
        kubevirt.set_copy_time(Duration::from_secs(1));
        ration(cluster, json!({"requests.memory": "14Gi"})).await?;
        let record = landed(kubevirt, 2).await?;
        ensure!(record.peak_in_flight == 1, "{record:#?}");
        Ok(())
    })
}
