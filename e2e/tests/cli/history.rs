//! `history`: what commands add to it while the descheduler runs, and the events on a VM.

use crate::fixture::*;

async fn preview_every(cluster: &Cluster, seconds: u32) -> Result<()> {
    let profiles = ["AffinityAndTaints", "EvictPodsWithLocalStorage"];
    cluster.configure(json!({"profiles": profiles, "deschedulingIntervalSeconds": seconds})).await?;
    cluster.descheduler_process().await?.cycles(1).await.map(drop)
}

/// Each VM's move as `VM origin outcome`, in order of name. Our own pods may have been on an emptied node.
async fn listed(cluster: &Cluster, arguments: &str) -> Result<Vec<String>> {
    let history = descheduler(cluster, format!("history -n vms {arguments}").trim())?.json(0).await?;
    let describe = |past: &Value| [&past["vm"], &past["by"], &past["outcome"]].map(text).join(" ");
    // An eviction that its command could not record looks like anyone else's.
    let ours = history["moves"].items().iter().filter(|past| past["origin"] != "drain");
    let mut moves: Vec<String> = ours.map(describe).collect();
    moves.sort();
    Ok(moves)
}

#[test]
fn commands_write_it_side_by_side_with_the_descheduler() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let limits = json!({"parallelMigrationsPerCluster": 9, "parallelOutboundMigrationsPerNode": 9});
        kubevirt.configure(json!({"migrations": limits})).await?;
        let names = ["ha", "hb", "hc", "hasty", "hidden", "last"];
        kubevirt.start(names.map(|name| Vm::new("vms", name).on("n1").vcpus(2).memory_gib(3))).await?;
        let metadata = json!({"namespace": "vms", "name": "ha"});
        let machine = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": metadata});
        let machine = cluster.create(machine).await?;
        let owner = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": "ha",
            "uid": machine["metadata"]["uid"], "controller": true});
        let owned = json!({"metadata": {"ownerReferences": [owner]}});
        let instance = cluster.patch("virtualmachineinstances", "vms/ha", owned).await?;
        taint(cluster).await?;
        preview_every(cluster, 1).await?;
        cluster.write_file("taints.json", leave_tainted().to_string())?;
        let plan = descheduler(cluster, "plan --policy taints.json")?.json(0).await?;
        cluster.write_file("plan.json", plan.to_string())?;
        let since = format!("--since {}", text(&plan["time"]));

        let apply =
            async |only| descheduler(cluster, &format!("apply plan.json -y --only {only}"))?.exits(0).await;
        tokio::try_join!(apply("ha"), apply("hb"), apply("hc"), apply("hasty --wait 0"))?;
        let rules =
            json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "create"]}]);
        let no_patcher = cluster.service_account("default", "no-patcher", rules).await?;
        let said = descheduler(cluster, "apply plan.json -y --only hidden")?.by(&no_patcher).exits(0).await?;
        says(&said.stderr, "Moves are missing from `descheduler history`");
        descheduler(cluster, "evacuate n1 -y")?.exits(0).await?;
        // A new pod looks at once for moves that nobody follows, where the old one would within a minute.
        preview_every(cluster, 2).await?;
        let expected = ["ha apply", "hasty apply", "hb apply", "hc apply", "last evacuate"]
            .map(|made| format!("vms/{made} landed"));
        eventually("every move is on record with its end", async || {
            let moves = listed(cluster, &since).await?;
            ensure!(moves == expected, "{moves:#?}");
            let shown = cluster.kube_descheduler().await?["status"]["history"].take();
            let latest = shown.items().iter().find(|it| text(&it["workload"]).contains("vms/"));
            let latest = latest.context("the status shows no VM's move")?;
            ensure!(
                latest["origin"] == "command: evacuate"
                    && text(&latest["workload"]).ends_with("vms/last")
                    && text(&latest["outcome"]).starts_with("landed on ")
                    && latest["started"].is_string()
                    && text(&latest["ended"]) >= text(&latest["started"]),
                "{latest:#}"
            );
            Ok(())
        })
        .await?;

        let history = descheduler(cluster, "history vm/ha")?.json(0).await?;
        let [past] = history["moves"].items() else { anyhow::bail!("{history:#}") };
        assert_eq!(
            (&past["size"], text(&past["origin"])),
            (&json!({"cpus": 2.0, "memory": 3_u64 << 30}), "command")
        );
        let landing = &kubevirt.launcher("ha").await?["spec"]["nodeName"];
        assert!(past["landedOn"] == *landing && past["durationSeconds"].as_f64() > Some(0.0), "{past:#}");
        cluster.write_file("snapshot.json", descheduler(cluster, "snapshot")?.exits(0).await?.stdout)?;
        assert_eq!(listed(cluster, &format!("{since} --cluster snapshot.json")).await?, expected);

        let events = cluster.list("events", "vms").await?;
        for object in [&machine, &instance] {
            let note = |reason: &str| {
                let is_it = |it: &&Value| {
                    it["involvedObject"]["uid"] == object["metadata"]["uid"] && it["reason"] == reason
                };
                let event = events
                    .iter()
                    .find(is_it)
                    .with_context(|| format!("no {reason} on the {}", object["kind"]))?;
                ensure!(event["involvedObject"]["kind"] == object["kind"], "{event:#}");
                Ok(text(&event["message"]))
            };
            says(note("MoveStarted")?, "Live-migrating from n1 to ");
            says(note("MoveLanded")?, &format!("from n1 to {} in ", text(landing)));
            says(note("MoveLanded")?, text(&past["reason"]));
        }
        cluster.delete("virtualmachines", "vms/ha").await.map(drop)
    })
}
