//! What kubectl has taught people to expect.

use crate::fixture::*;

#[test]
fn another_user_can_be_impersonated_and_names_are_completed() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        kubevirt.start([Vm::new("vms", "db").on("n1")]).await?;
        descheduler(cluster, "capacity")?.exits(0).await?;
        says(&descheduler(cluster, "--as nobody capacity")?.exits(1).await?.stderr, "nodes");
        descheduler(cluster, "--as nobody --as-group system:masters capacity")?.exits(0).await?;

        for (line, names) in [("evacuate n", "n1\nn2\nn3\n"), ("-n vms explain v", "vm/db\n")] {
            let line = format!("completion bash -- descheduler {line}");
            assert_eq!(descheduler(cluster, &line)?.exits(0).await?.stdout, names);
        }

        for line in ["approve -n vms", "pause --for 1d", "pause --for 1d -n vms"] {
            let refusal = descheduler(cluster, line)?.exits(1).await?.stderr;
            ensure!(refusal.contains("found no") && !refusal.contains("--policy"), "{refusal}");
        }
        Ok(())
    })
}

#[test]
fn status_shows_the_mode_a_pause_and_a_closed_host() -> Result<()> {
    on_cluster(async |_, cluster| {
        cluster.configure(json!({"profiles": ["AffinityAndTaints"], "mode": "Automatic"})).await?;
        cluster.descheduler_process().await?;
        cluster.kubectl(&["cordon", "n2"]).await?;
        descheduler(cluster, "pause --for 1d --reason storage")?.exits(0).await?;
        eventually("it shows a cycle", async || {
            let screen = descheduler(cluster, "status")?.exits(0).await?.stdout;
            let parts = ["Automatic mode, but all moves are held", "paused: storage", "n2    Closed"];
            ensure!(parts.iter().all(|part| screen.contains(part)), "{screen}");
            Ok(())
        })
        .await
    })
}
