//! What an admin is told of a broken rule whose mending waits for approval, and of each approval.

use crate::fixture::*;

fn approval(name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": OPERATOR_NAMESPACE, "name": name});
    json!({"apiVersion": "descheduler.openshift.io/v1", "kind": "MoveApproval", "metadata": metadata, "spec": spec})
}

async fn status_once(cluster: &Cluster, name: &str, state: &str) -> Result<Value> {
    eventually(&format!("the approval {name} is {state}"), async || {
        let status =
            cluster.get("moveapprovals", &format!("{OPERATOR_NAMESPACE}/{name}")).await?["status"].take();
        ensure!(status["state"] == state, "{status}");
        Ok(status)
    })
    .await
}

async fn event(cluster: &Cluster, namespace: &str, about: &str, reason: &str) -> Result<()> {
    eventually(&format!("{about} has the event {reason}"), async || {
        let events = cluster.list("events", namespace).await?;
        ensure!(events.iter().any(|it| it["involvedObject"]["name"] == about && it["reason"] == reason));
        Ok(())
    })
    .await
}

#[test]
fn an_approval_may_name_just_the_vm_and_says_what_became_of_it() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let licensed = vm("licensed").label("descheduler.openshift.io/automation", "Manual");
        kubevirt.start([licensed, vm("other").on("n2")]).await?;
        taint(cluster, "n1").await?;
        let profiles = ["AffinityAndTaints", "EvictPodsWithLocalStorage"];
        cluster
            .configure(json!({"profiles": profiles, "mode": "Automatic", "deschedulingIntervalSeconds": 2}))
            .await?;
        event(cluster, NAMESPACE, "licensed", "MoveNeedsApproval").await?;
        cluster.reports("VMRulesMet", "False").await?;
        ensure!(
            cluster.descheduler_process().await?.metric("descheduler_vms_breaking_rules", &[]).await? == 1.0
        );
        kubevirt.migrate(NAMESPACE, "other", Some("n3")).await?;

        let held = cluster.kube_descheduler().await?["status"]["heldMoves"][0].take();
        cluster
            .create(approval(
                "wrong",
                json!({"id": held["id"], "pod": "vms/licensed", "target": held["target"]}),
            ))
            .await?;
        ensure!(
            text(&status_once(cluster, "wrong", "Invalid").await?["message"]).contains("no pod vms/licensed")
        );
        event(cluster, OPERATOR_NAMESPACE, "wrong", "ApprovalInvalid").await?;
        ensure!(cluster.descheduler(&["approve"]).await?.contains("Waiting for approval"));

        let forged =
            cluster.create(approval("forged", json!({"vm": "vms/licensed", "approvedBy": "the-boss"}))).await;
        ensure!(forged.is_err_and(|refusal| format!("{refusal:#}").contains("approvedBy must be")));
        let me = cluster.kubectl(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await?;
        cluster.create(approval("right", json!({"vm": "vms/licensed", "approvedBy": me}))).await?;
        ensure!(status_once(cluster, "right", "Done").await?["approvedBy"] == me);
        event(cluster, OPERATOR_NAMESPACE, "right", "ApprovalDone").await?;
        cluster.reports("VMRulesMet", "True").await?;
        eventually("the history has each migration once, with who wanted it", async || {
            let history: Value =
                cluster.descheduler(&["history", "-n", NAMESPACE, "-o", "json"]).await?.parse()?;
            let origins = |vm: &str| {
                let own = history["moves"].items().iter().filter(|it| it["vm"] == vm);
                own.map(|it| format!("{} {}", text(&it["origin"]), text(&it["approvedBy"])))
                    .collect::<Vec<_>>()
            };
            ensure!(
                origins("vms/licensed") == [format!("approved {me}")] && origins("vms/other") == ["person "],
                "{history:#}"
            );
            Ok(())
        })
        .await
    })
}
