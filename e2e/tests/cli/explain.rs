//! `explain` on a live cluster.

use crate::fixture::*;

#[test]
fn it_says_what_would_leave_a_tainted_node() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        kubevirt.start([Vm::new("vms", "pet").on("n1")]).await?;
        taint(cluster).await?;
        cluster.write_file("taints.json", leave_tainted().to_string())?;

        let answer =
            descheduler(cluster, "explain vm/pet -n vms --policy taints.json")?.exits(0).await?.stdout;
        says(&answer, "vm/vms/pet would live-migrate from n1");
        let node = descheduler(cluster, "explain n1 --policy taints.json")?.exits(0).await?.stdout;
        says(&node, "1 workload would leave");
        says(&node, "tainted maintenance:NoSchedule");
        Ok(())
    })
}
