//! Levels, approvals and a pause, as an admin uses them under the operator.

use jiff::Timestamp;

use crate::fixture::*;

const AUTOMATION: &str = "descheduler.openshift.io/automation";

/// Moves whatever does not tolerate its node's taints.
async fn install(cluster: &Cluster, interval: u32, more: Value) -> Result<Process> {
    let profiles = ["AffinityAndTaints", "EvictPodsWithLocalStorage"];
    let mut spec =
        json!({"profiles": profiles, "mode": "Automatic", "deschedulingIntervalSeconds": interval});
    e2e::builders::merge(&mut spec, more);
    cluster.configure(spec).await?;
    cluster.descheduler_process().await
}

/// Waits until `kubectl get kubedescheduler` shows this.
async fn shows(cluster: &Cluster, wanted: &str) -> Result<String> {
    eventually(&format!("the table shows {wanted}"), async || {
        let table = cluster.kubectl(&["get", "kubedescheduler", "-n", OPERATOR_NAMESPACE]).await?;
        ensure!(table.contains(wanted), "{table}");
        Ok(table)
    })
    .await
}

async fn held_move(cluster: &Cluster, held_by: &str) -> Result<Value> {
    eventually(&format!("a move is held by a {held_by}"), async || {
        let status = &cluster.kube_descheduler().await?["status"];
        ensure!(status["heldMoves"][0]["heldBy"] == held_by, "{status:#}");
        Ok(status["heldMoves"][0].clone())
    })
    .await
}

#[test]
fn a_manual_vm_moves_once_it_is_approved_and_the_pause_is_over() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start_machine(vm("db"), json!({"labels": {AUTOMATION: "Manual"}})).await?;
        kubevirt.start([vm("vault").label(AUTOMATION, "Disabled"), vm("web")]).await?;
        taint(cluster, "n1").await?;
        install(cluster, 3600, json!({})).await?;
        let held = held_move(cluster, "Level").await?;
        ensure!(moved(&landed(kubevirt, 1).await?) == ["web"].into());
        let list = cluster.descheduler(&["approve"]).await?;
        ensure!(
            [text(&held["id"]), "vm/vms/db", "GiB", "taint"].iter().all(|it| list.contains(it)),
            "{list}"
        );

        // Neither the descheduler nor anyone in another namespace can approve.
        let descheduler =
            format!("--as=system:serviceaccount:{OPERATOR_NAMESPACE}:openshift-descheduler-operand");
        let may = async |verb| {
            cluster
                .kubectl(&["auth", "can-i", verb, "moveapprovals", "-n", OPERATOR_NAMESPACE, &descheduler])
                .await
        };
        ensure!(may("watch").await.is_ok() && may("create").await.is_err() && may("patch").await.is_err());
        let foreign = json!({
            "apiVersion": "descheduler.openshift.io/v1", "kind": "MoveApproval",
            "metadata": {"namespace": NAMESPACE, "name": "own"},
            "spec": {"id": held["id"], "pod": held["pod"], "target": held["target"]},
        });
        cluster.apply(foreign).await?;
        let plan: Value = serde_json::from_str(&cluster.descheduler(&["plan", "-o", "json"]).await?)?;
        ensure!(plan["recommendations"][0]["needsApproval"] == true, "{plan:#}");

        cluster.descheduler(&["pause", "--for", "2d", "--reason", "storage incident"]).await?;
        cluster.descheduler(&["approve", "db"]).await?;
        let plan: Value = serde_json::from_str(&cluster.descheduler(&["plan", "-o", "json"]).await?)?;
        let approved = &plan["recommendations"][0];
        ensure!(approved["heldBy"] == "Pause" && approved["needsApproval"] == false, "{plan:#}");
        cluster.descheduler(&["resume"]).await?;

        landed(kubevirt, 2).await?;
        let record = kubevirt.settled().await?;
        ensure!(record.landings()[1..] == [("db", text(&held["target"]))], "{record:#?}");
        eventually("the history says who let it move", async || {
            let history = cluster.descheduler(&["history", "vm/vms/db"]).await?;
            ensure!(history.contains("approved"), "{history}");
            Ok(())
        })
        .await
    })
}

#[test]
fn a_pause_stops_a_cycle_within_two_seconds_and_without_a_rollout() -> Result<()> {
    with_kubevirt(async |_, cluster| {
        cluster.deploy_on(&["n1"], deployment(NAMESPACE, "web").replicas(40)).await?;
        let descheduler = install(cluster, 1, json!({})).await?;
        taint(cluster, "n1").await?;
        let evicted = async |least: usize| {
            eventually(&format!("{least} pods are evicted"), async || {
                ensure!(cluster.evictions()?.len() >= least);
                Ok(())
            })
            .await
        };
        evicted(1).await?;
        cluster.descheduler(&["pause", "--for", "4h", "--reason", "storage incident"]).await?;
        let paused = Timestamp::now();
        let table = shows(cluster, "moves are paused: storage incident").await?;
        ensure!(
            table.contains(&(paused + Duration::from_secs(4 * 3600)).strftime("%FT%H").to_string()[..10]),
            "{table}"
        );
        held_move(cluster, "Pause").await?;
        ensure!(descheduler.metric("descheduler_held", &[("held_by", "Pause")]).await? == 1.0);
        let evictions = cluster.evictions()?;
        ensure!(
            evictions.len() < 40 && evictions.iter().all(|it| it.received < paused + Duration::from_secs(2))
        );

        cluster.descheduler(&["resume"]).await?;
        evicted(evictions.len() + 1).await?;
        ensure!(descheduler.exit_status().is_none(), "it was rolled out");
        install(cluster, 1, json!({"evictionLimits": {"total": 0}})).await?;
        shows(cluster, "the limit of moves for a cycle is 0").await.map(drop)
    })
}

#[test]
fn an_evacuation_waits_for_a_freeze_unless_it_is_told_to_override_it() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("db").label(AUTOMATION, "Disabled")]).await?;
        let freeze = json!({"name": "audit", "effect": "Deny", "until": "2100-01-01T00:00:00Z"});
        install(cluster, 3600, json!({"windows": [freeze]})).await?;
        let table = shows(cluster, "the window audit denies moves").await?;
        ensure!(table.contains("2100-01-01T00:00:00Z"), "{table}");
        let order = json!({"metadata": {"annotations": {"descheduler.openshift.io/evacuate": "true"}}, "spec": {"unschedulable": true}});
        cluster.patch("nodes", "n1", order).await?;
        eventually("it waits", async || {
            let evacuation = &cluster.kube_descheduler().await?["status"]["evacuations"][0];
            ensure!(
                evacuation["state"] == "Waiting" && text(&evacuation["message"]).contains("audit"),
                "{evacuation}"
            );
            Ok(())
        })
        .await?;
        ensure!(kubevirt.record().migrations.is_empty());
        cluster.descheduler(&["evacuate", "n1", "--override", "--yes"]).await?;
        ensure!(moved(&kubevirt.settled().await?) == ["db"].into());
        Ok(())
    })
}
