//! A pause or a freeze is obeyed by whatever moves workloads, or it does not run.

use e2e::faults::{Fault, Proxy};
use jiff::Timestamp;

use crate::fixture::*;

#[test]
fn a_command_that_writes_refuses_when_it_cannot_see_the_resource_and_obeys_it_when_it_can() -> Result<()> {
    on_cluster(async |_, cluster| {
        cluster.deploy_on(&["n1"], deployment("shop", "web")).await?;
        taint(cluster).await?;
        cluster.write_file("taints.json", leave_tainted().to_string())?;
        let plan = descheduler(cluster, "plan --policy taints.json")?.json(0).await?;
        cluster.write_file("plan.json", plan.to_string())?;
        let freeze = json!({"name": "audit", "effect": "Deny", "until": "2100-01-01T00:00:00Z"});
        cluster.configure(json!({"profiles": ["AffinityAndTaints"], "windows": [freeze]})).await?;
        cluster.descheduler_process().await?;

        // With `apps` it finds the operator's Deployment and its policy, which say nothing of a pause.
        for (name, more) in [("blind", "policy"), ("half-blind", "apps")] {
            let groups = ["", "policy", "kubevirt.io", "batch", more];
            let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
            let account = cluster.service_account("default", name, rules).await?;
            for line in ["evacuate n1 --yes", "apply plan.json --yes"] {
                let said = descheduler(cluster, line)?.by(&account).exits(1).await?;
                says(&said.stderr, "cannot tell whether moves are paused or frozen");
                says(&said.stderr, "kubedeschedulers");
            }
        }
        let said = descheduler(cluster, "evacuate n1 --yes --descheduler-namespace shop")?.exits(1).await?;
        says(&said.stderr, "no descheduler in the namespace shop");
        assert!(cluster.get("nodes", "n1").await?["spec"]["unschedulable"].is_null());

        // The plan's own policy has no window.
        let applied = descheduler(cluster, "apply plan.json --yes")?.json(3).await?;
        says(text(&applied["moves"][0]["detail"]), "the window audit denies moves");
        assert!(cluster.evictions()?.is_empty());
        Ok(())
    })
}

#[test]
fn a_pause_holds_although_the_watch_has_stalled_and_a_shorter_one_does_not_end_it() -> Result<()> {
    on_cluster(async |_, cluster| {
        cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(30).requests("10m", "10Mi")).await?;
        taint(cluster).await?;
        // The operator's own descheduler may move nothing here, so that each eviction is this test's.
        let elsewhere = json!({"namespaces": {"excluded": ["shop"]}});
        let spec = json!({"profiles": ["AffinityAndTaints"], "mode": "Automatic", "profileCustomizations": elsewhere});
        cluster.set_spec(spec).await?;
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch", "create"]}]);
        let account = cluster.service_account("default", "stalled", rules).await?;
        let direct = &cluster.control_plane().url;
        let proxy = Proxy::start(cluster, direct).await?;
        proxy.inject(Fault::StallWatches);
        let kubeconfig = std::fs::read_to_string(&account.kubeconfig)?.replace(direct, proxy.url());
        let flags = [
            format!("--kubeconfig={}", cluster.write_file("stalled.json", kubeconfig)?),
            format!(
                "--policy-config-file={}",
                cluster.write_file("taints.json", leave_tainted().to_string())?
            ),
            format!("--resource={OPERATOR_NAMESPACE}/cluster"),
        ];
        let slowly =
            ["--descheduling-interval=1h", "--client-connection-qps=1", "--client-connection-burst=1"];
        let flags: Vec<&str> = flags.iter().map(String::as_str).chain(slowly).collect();
        let process = cluster.start_as(&account, "descheduler", &flags)?;
        eventually("a pod is evicted", async || {
            ensure!(!cluster.evictions()?.is_empty(), "{}", process.logs());
            Ok(())
        })
        .await?;

        descheduler(cluster, "pause --for 4h --reason storage")?.exits(0).await?;
        let paused = Timestamp::now();
        process.logged("moves are paused, which the watch does not show yet").await?;
        process.stop(Signal::TERM).await?;
        // One request may have been on its way.
        assert!(cluster.evictions()?.iter().filter(|it| it.received > paused).count() <= 1);

        let first = cluster.kube_descheduler().await?["spec"].take();
        let said = descheduler(cluster, "pause --for 5m --reason network")?.exits(0).await?;
        says(
            &said.stdout,
            &format!("already paused for longer, until {} (storage)", text(&first["pausedUntil"])),
        );
        assert_eq!(cluster.kube_descheduler().await?["spec"], first);
        descheduler(cluster, "pause --for 8h")?.exits(0).await?;
        assert!(
            text(&cluster.kube_descheduler().await?["spec"]["pausedUntil"]) > text(&first["pausedUntil"])
        );
        Ok(())
    })
}
