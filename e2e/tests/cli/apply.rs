//! `apply`: approval by hand.

use e2e::kubevirt::{Fault, Webhook};

use crate::fixture::*;

async fn save_plan(cluster: &Cluster, flags: &str) -> Result<Value> {
    cluster.write_file("taints.json", leave_tainted().to_string())?;
    let plan = descheduler(cluster, &format!("plan{flags}"))?.json(0).await?;
    cluster.write_file("plan.json", plan.to_string())?;
    Ok(plan)
}

fn results(applied: &Value) -> Vec<&str> {
    applied["moves"].as_array().into_iter().flatten().map(|step| text(&step["result"])).collect()
}

#[test]
fn it_asks_first_makes_the_chosen_moves_and_skips_stale_ones() -> Result<()> {
    on_cluster(async |_, cluster| {
        cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(3)).await?;
        taint(cluster).await?;
        let plan = save_plan(cluster, " --policy taints.json").await?;
        let pod = |index: usize| text(&plan["evictions"][index]["pod"]).to_owned();

        for answer in ["", "\n", "no\n"] {
            let said = descheduler(cluster, "apply plan.json")?.answering(answer).exits(3).await?;
            says(&said.stderr, "Make 3 moves on https://");
        }
        assert_eq!(results(&descheduler(cluster, "apply plan.json --dry-run")?.json(0).await?), ["holds"; 3]);
        assert!(cluster.evictions()?.is_empty());

        let said = descheduler(cluster, "apply plan.json --only 2")?.answering("y\n").exits(0).await?;
        says(&said.stderr, &format!("[2] pod/{}: landed on n", pod(1)));
        assert_eq!(evicted_pods(cluster)?, [pod(1)].into());
        let events = cluster.list("events", "shop").await?;
        let is_about_it = |event: &&Value| pod(1).ends_with(text(&event["involvedObject"]["name"]));
        assert!(events.iter().filter(is_about_it).any(|event| event["action"] == "Descheduled"));

        let applied = descheduler(cluster, "apply plan.json --yes")?.json(3).await?;
        assert_eq!(results(&applied), ["landed", "skipped", "landed"], "{applied:#}");
        assert_eq!((evicted_pods(cluster)?, cluster.evictions()?.len()), (planned_pods(&plan), 3));
        Ok(())
    })
}

#[test]
fn it_stops_evicting_once_the_targets_are_closed() -> Result<()> {
    on_cluster(async |_, cluster| {
        // More than a burst, so that the last are sent seconds after the first.
        cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(25).requests("10m", "10Mi")).await?;
        taint(cluster).await?;
        let plan = save_plan(cluster, " --policy taints.json").await?;
        let first = text(&plan["evictions"][0]["pod"]).trim_start_matches("shop/");
        let rules =
            json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "create"]}]);
        let account = cluster.service_account("default", "approver", rules).await?;
        let direct = &cluster.control_plane().url;
        let proxy = e2e::faults::Proxy::start(cluster, direct).await?;
        proxy.inject(e2e::faults::Fault::HoldEviction(first.to_owned()));
        cluster.write_file(
            "proxied.json",
            std::fs::read_to_string(&account.kubeconfig)?.replace(direct, proxy.url()),
        )?;

        let close = async {
            proxy.harmed(1).await?;
            for node in ["n2", "n3"] {
                let taints = json!([{"key": "closed", "effect": "NoSchedule"}]);
                cluster.patch("nodes", node, json!({"spec": {"taints": taints}})).await?;
            }
            proxy.heal();
            anyhow::Ok(())
        };
        let apply = descheduler(cluster, "apply plan.json -y --wait 0 --kubeconfig proxied.json")?.json(3);
        let (applied, ()) = tokio::try_join!(apply, close)?;
        assert_eq!([results(&applied)[0], results(&applied)[24]], ["begun", "skipped"], "{applied:#}");
        says(text(&applied["moves"][24]["detail"]), "closed");
        Ok(())
    })
}

#[test]
fn it_keeps_every_guard_and_limit_on_vms() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let limits = |node| json!({"migrations": {"parallelMigrationsPerCluster": 5, "parallelOutboundMigrationsPerNode": node}});
        kubevirt.configure(limits(4)).await?;
        kubevirt.start(["a", "b", "c", "d"].map(|name| Vm::new("vms", name).on("n1"))).await?;
        taint(cluster).await?;
        let mut plan = save_plan(cluster, " --policy taints.json").await?;
        let vm = |index: usize| text(&plan["evictions"][index]["workload"]["name"]).to_owned();
        let (changed, lucky) = (vm(0), vm(2));

        // With KubeVirt's webhook blind, an ordinary eviction would stop the VM.
        kubevirt.set_webhook(Webhook::Blind).await?;
        let applied = descheduler(cluster, &format!("apply plan.json -y --only {lucky}"))?.json(3).await?;
        says(text(&applied["moves"][0]["detail"]), "left running");
        kubevirt.set_webhook(Webhook::Up).await?;

        let strategy = json!({"spec": {"evictionStrategy": "None"}});
        cluster.patch("virtualmachineinstances", &format!("vms/{changed}"), strategy).await?;
        plan["evictions"][1]["method"] = json!("evict");
        cluster.write_file("plan.json", plan.to_string())?;
        kubevirt.configure(limits(1)).await?;
        let applied = descheduler(cluster, "apply plan.json -y")?.json(3).await?;
        assert_eq!(results(&applied), ["skipped", "skipped", "landed", "skipped"], "{applied:#}");
        for (index, why) in
            [(0, "evictionStrategy None"), (1, "not what the plan took it for"), (3, "no migration slot")]
        {
            says(text(&applied["moves"][index]["detail"]), why);
        }
        let record = kubevirt.settled().await?;
        assert_eq!(record.landings().iter().map(|(vm, _)| *vm).collect::<Vec<_>>(), [&lucky]);
        Ok(())
    })
}

#[test]
fn it_aims_migrations_and_cancels_one_that_is_stuck() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let spec = one_hot_node(kubevirt, cluster).await?;
        cluster.write_file("balance.json", resource(&spec).to_string())?;
        let plan = save_plan(cluster, " --policy balance.json").await?;
        let [first, second] = [0, 1].map(|index| &plan["evictions"][index]);

        let applied = descheduler(cluster, "apply plan.json -y --only 1")?.json(0).await?;
        assert_eq!(applied["moves"][0]["detail"], first["target"]);
        kubevirt.set_fault(text(&second["workload"]["name"]), Some(Fault::StaysPending));
        let applied =
            descheduler(cluster, "apply plan.json -y --only 2 --migration-timeout 1s")?.json(3).await?;
        says(text(&applied["moves"][0]["detail"]), "so it was cancelled");
        let on_the_vm = format!("--for=virtualmachineinstance/{}", text(&second["workload"]["name"]));
        let warnings = cluster.kubectl(&["events", "-n", "vms", "--types=Warning", &on_the_vm]).await?;
        says(
            &warnings,
            &format!("Not moved from n1 to {}: the migration did not begin", text(&second["target"])),
        );
        let record = kubevirt.settled().await?;
        assert_eq!(record.landings(), [(text(&first["workload"]["name"]), text(&first["target"]))]);
        Ok(())
    })
}

#[test]
fn it_refuses_after_an_edit_of_the_policy_and_beside_an_automatic_descheduler() -> Result<()> {
    on_cluster(async |_, cluster| {
        cluster.deploy_on(&["n1"], deployment("shop", "web")).await?;
        taint(cluster).await?;
        let mut spec = json!({"profiles": ["AffinityAndTaints"]});
        cluster.set_spec(spec.clone()).await?;
        save_plan(cluster, "").await?;
        assert_eq!(results(&descheduler(cluster, "apply plan.json --dry-run")?.json(0).await?), ["holds"]);

        spec["profileCustomizations"] = json!({"namespaces": {"excluded": ["shop"]}});
        cluster.set_spec(spec.clone()).await?;
        says(
            &descheduler(cluster, "apply plan.json -y")?.exits(1).await?.stderr,
            "has changed since the plan",
        );

        spec["mode"] = json!("Automatic");
        cluster.set_spec(spec).await?;
        save_plan(cluster, " --policy taints.json").await?;
        says(&descheduler(cluster, "apply plan.json -y")?.exits(1).await?.stderr, "evicts by itself");
        assert!(cluster.evictions()?.is_empty());
        Ok(())
    })
}
