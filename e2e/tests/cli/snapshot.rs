//! `snapshot`, and `plan` on what it saves.

use crate::fixture::*;

#[test]
fn a_snapshot_holds_no_secret_and_plans_as_the_cluster_does() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let container = json!({"name": "c", "image": "i", "args": ["hunter2"], "env": [{"name": "K", "value": "hunter2"}]});
        let web = deployment("shop", "web")
            .annotation("note", "hunter2")
            .pod_spec(json!({"containers": [container]}));
        cluster.deploy_on(&["n2"], web).await?;
        let spec = one_hot_node(kubevirt, cluster).await?;
        cluster.write_file("balance.json", resource(&spec).to_string())?;
        let live = descheduler(cluster, "plan --policy balance.json")?.json(0).await?;
        assert_eq!(planned_pods(&live).len(), 2, "{live:#}");

        // History is saved even under a policy that reads none.
        cluster.write_file("taints.json", leave_tainted().to_string())?;
        let unasked = format!("--policy taints.json --prometheus-url {}", cluster.prometheus().url());
        for (saved_with, opened_with) in [("--policy balance.json", ""), (&unasked, " --policy balance.json")]
        {
            let snapshot = descheduler(cluster, &format!("snapshot {saved_with}"))?.exits(0).await?.stdout;
            assert!(snapshot.contains("\"shop\"") && !snapshot.contains("hunter2"));
            cluster.write_file("snapshot.json", snapshot)?;
            let saved =
                descheduler(cluster, &format!("plan --cluster snapshot.json{opened_with}"))?.json(0).await?;
            assert_eq!(planned_pods(&saved), planned_pods(&live));
        }
        Ok(())
    })
}

#[test]
fn a_snapshot_remembers_what_its_author_could_not_see() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        kubevirt.start([Vm::new("vms", "db").on("n1")]).await?;
        taint(cluster).await?;
        let account = reader(cluster, "no-budgets", &["", "kubevirt.io"]).await?;
        let said = descheduler(cluster, "snapshot")?.by(&account).exits(0).await?;
        says(&said.stderr, "No policy is saved");
        cluster.write_file("snapshot.json", said.stdout)?;
        cluster.write_file("taints.json", leave_tainted().to_string())?;
        let plan = descheduler(cluster, "plan --cluster snapshot.json --policy taints.json")?.json(0).await?;
        assert_eq!(plan["evictions"], json!([]));
        says(&plan["kept"].to_string(), "list and watch on poddisruptionbudgets.policy");
        Ok(())
    })
}
