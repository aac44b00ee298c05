//! A round of maintenance over three hosts.

use std::{fs, path::PathBuf};

use crate::fixture::*;

const ROLL: &str = "descheduler.openshift.io/roll";

/// Stands in for an admin's script. It notes each host, waits while `hold-HOST` exists, and fails if `fail-HOST` does.
struct Patcher {
    folder: PathBuf,
    command: String,
}

impl Patcher {
    fn new(cluster: &Cluster) -> Result<Self> {
        let folder = cluster.sandbox().folder().join(format!("roll-{}", cluster.sandbox().next_number()));
        fs::create_dir(&folder)?;
        let script = r#"cd "$(dirname "$0")"; echo "$1" >> log; while [ -e "hold-$1" ]; do sleep 0.1; done; [ ! -e "fail-$1" ]"#;
        fs::write(folder.join("patch.sh"), script)?;
        fs::write(folder.join("log"), "")?;
        Ok(Self { command: format!("sh '{}/patch.sh'", folder.display()), folder })
    }

    fn set(&self, file: &str, exists: bool) -> Result<()> {
        let path = self.folder.join(file);
        Ok(if exists { fs::write(path, "") } else { fs::remove_file(path) }?)
    }

    fn patched(&self) -> Result<Vec<String>> {
        Ok(fs::read_to_string(self.folder.join("log"))?.lines().map(str::to_owned).collect())
    }

    fn start(&self, cluster: &Cluster) -> Result<Process> {
        start(cluster, &["--run", &self.command, "--settle=0s"])
    }
}

fn start(cluster: &Cluster, flags: &[&str]) -> Result<Process> {
    let mut command = cluster.sandbox().command(e2e::paths::binary("descheduler")?);
    command.args(["evacuate", "--roll", "--yes"]).args(flags);
    command.env("KUBECONFIG", cluster.kubeconfig()).env("TMPDIR", cluster.sandbox().folder());
    command.env("PATH", "/usr/bin:/bin");
    let name = format!("roll-{}", cluster.sandbox().next_number());
    cluster.sandbox().start(&name, &mut command, cluster.sandbox().next_address())
}

async fn ensure_exit(run: &Process, status: i32) -> Result<()> {
    ensure!(run.exited().await?.code() == Some(status), "{}", run.logs());
    Ok(())
}

/// Each node's stage, with a `!` if it is cordoned.
async fn stages(cluster: &Cluster) -> Result<Vec<String>> {
    let stage = |node: &Value| {
        let stage = text(&node["metadata"]["annotations"][ROLL]).split(',').next().unwrap_or_default();
        format!("{stage}{}", if node["spec"]["unschedulable"] == true { "!" } else { "" })
    };
    Ok(cluster.list("nodes", "").await?.iter().map(stage).collect())
}

async fn ensure_stages(cluster: &Cluster, expected: [&str; 3]) -> Result<()> {
    let stages = stages(cluster).await?;
    ensure!(stages == expected, "{stages:?}");
    Ok(())
}

#[test]
fn a_round_that_is_killed_half_way_carries_on_and_patches_no_host_twice() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let on = |name, node, gib| vm(name).on(node).memory_gib(gib);
        kubevirt
            .start([on("a", "n1", 4), on("b", "n2", 2), on("c", "n2", 2), on("d", "n3", 6), on("e", "n3", 6)])
            .await?;
        let patcher = Patcher::new(cluster)?;
        patcher.set("hold-n2", true)?;

        // The first kill comes in the middle of the second host's migrations, and the next during its patch.
        kubevirt.set_fault("b", Some(Fault::NeverConverges));
        let first = patcher.start(cluster)?;
        recorded(kubevirt, "b is migrating", |record| record.of("b").count() == 1).await?;
        first.stop(Signal::KILL).await?;
        ensure_stages(cluster, ["done", "emptying!", "pending"]).await?;
        kubevirt.set_fault("b", None);
        let second = patcher.start(cluster)?;
        eventually("n2 is being patched", async || {
            ensure!(patcher.patched()? == ["n1", "n2"], "{}", second.logs());
            Ok(())
        })
        .await?;
        second.stop(Signal::KILL).await?;
        ensure!(kubevirt.placement().await?.values().all(|node| node != "n2"));

        let third = patcher.start(cluster)?;
        third.logged("Turn 1 of 2: n2").await?;
        cluster.kubelet().set_ready("n2", false).await?;
        patcher.set("hold-n2", false)?;
        eventually("n2 is waited for", async || {
            ensure_stages(cluster, ["done", "patched!", "pending"]).await
        })
        .await?;
        cluster.kubelet().set_ready("n2", true).await?;
        ensure_exit(&third, 0).await?;

        ensure!(patcher.patched()? == ["n1", "n2", "n3"], "{:?}", patcher.patched());
        ensure_stages(cluster, ["", "", ""]).await?;
        let record = kubevirt.settled().await?;
        ensure!(record.landings().len() == 6 && record.of("a").count() == 2, "{record:#?}");
        ensure!(third.logs().contains("leaves n3 empty"), "{}", third.logs());
        Ok(())
    })
}

#[test]
fn a_round_stops_at_a_blocker_or_a_failed_patch_and_can_be_finished_by_hand() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("stuck").on("n3").not_migratable().strategy(Some("None"))]).await?;
        let patcher = Patcher::new(cluster)?;
        let blocked = patcher.start(cluster)?;
        ensure_exit(&blocked, 3).await?;
        ensure!(blocked.logs().contains("vms/stuck"), "{}", blocked.logs());
        ensure_stages(cluster, ["", "", ""]).await?;

        cluster.cordon("n2").await?;
        patcher.set("fail-n1", true)?;
        let failed = start(cluster, &["n1", "n2", "--run", &patcher.command])?;
        ensure_exit(&failed, 3).await?;
        ensure!(failed.logs().contains("the command for n1 exited with 1"), "{}", failed.logs());
        ensure_stages(cluster, ["emptying!", "pending!", ""]).await?;

        let by_hand = start(cluster, &["n1", "n2"])?;
        by_hand.logged("n1 is empty. Patch it").await?;
        cluster.uncordon("n1").await?;
        by_hand.logged("n2 is empty. Patch it").await?;
        ensure!(by_hand.stop(Signal::INT).await?.code() == Some(130), "{}", by_hand.logs());

        // No command of ours began that patch, so none may take it for done, or do it again.
        let in_doubt = patcher.start(cluster)?;
        ensure_exit(&in_doubt, 3).await?;
        ensure_stages(cluster, ["done", "patching!", ""]).await?;
        cluster
            .kubectl(&["annotate", "node", "n2", "--overwrite", &format!("{ROLL}=patched,was-cordoned")])
            .await?;
        ensure_exit(&patcher.start(cluster)?, 0).await?;
        ensure!(patcher.patched()? == ["n1"], "{:?}", patcher.patched());
        ensure_stages(cluster, ["", "!", ""]).await
    })
}
