//! `explain` on a live cluster.

use e2e::paths;

use crate::fixture::*;

#[test]
fn the_printed_patch_moves_a_misplaced_annotation() -> Result<()> {
    const ANNOTATION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
    on_cluster(async |kubevirt, cluster| {
        kubevirt.start([Vm::new("vms", "pet").on("n1")]).await?;
        let metadata =
            json!({"namespace": "vms", "name": "pet", "annotations": {ANNOTATION: "", "owner": "me"}});
        cluster
            .create(json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": metadata}))
            .await?;
        taint(cluster).await?;
        cluster.write_file("taints.json", leave_tainted().to_string())?;
        let explain = || descheduler(cluster, "explain vm/pet -n vms --policy taints.json");

        let answer = explain()?.exits(0).await?.stdout;
        says(&answer, "vm/vms/pet would live-migrate from n1");
        let patch =
            answer.lines().find(|line| line.contains("kubectl patch")).context("no patch is printed")?;
        let tools = paths::tool("kubectl")?.with_file_name("");
        let pasted =
            cluster.command("/bin/sh".as_ref()).env("PATH", tools).args(["-c", patch]).output().await?;
        assert!(pasted.status.success(), "{pasted:?}");

        let vm = cluster.get("virtualmachines", "vms/pet").await?;
        assert_eq!(vm["metadata"]["annotations"], json!({"owner": "me"}));
        assert_eq!(vm["spec"]["template"]["metadata"]["annotations"], json!({ANNOTATION: "true"}));
        assert_eq!(explain()?.json(0).await?["misplaced"], Value::Null);

        let node = descheduler(cluster, "explain n1 --policy taints.json")?.exits(0).await?.stdout;
        says(&node, "1 workload would leave");
        says(&node, "tainted maintenance:NoSchedule");
        Ok(())
    })
}
