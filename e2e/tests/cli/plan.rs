//! `plan` and `policy` on a live cluster.

use std::collections::BTreeSet;

use e2e::paths;

use crate::fixture::*;

/// Switches to Automatic, and waits for the one cycle that an interval of an hour allows.
async fn one_automatic_cycle(cluster: &Cluster, mut spec: Value) -> Result<()> {
    spec["mode"] = json!("Automatic");
    cluster.configure(spec).await?;
    eventually("an Automatic cycle has ended", async || {
        let status = cluster.descheduler_status().await?;
        ensure!(status["dryRun"] == false && status["lastCycle"].is_object(), "{status:#}");
        Ok(())
    })
    .await
}

#[test]
fn plan_lists_exactly_the_evictions_that_automatic_then_makes() -> Result<()> {
    on_cluster(async |_, cluster| {
        cluster.deploy_on(&["n1"], deployment("shop", "guarded").replicas(2)).await?;
        cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(5)).await?;
        cluster.apply(budget("shop", "guarded", 1)).await?;
        taint(cluster).await?;
        let spec = json!({"profiles": ["AffinityAndTaints"], "evictionLimits": {"total": 4}});
        cluster.configure(spec.clone()).await?;
        eventually("the budget has been counted", async || {
            ensure!(
                cluster.get("poddisruptionbudgets", "shop/guarded").await?["status"]["disruptionsAllowed"]
                    == 1
            );
            Ok(())
        })
        .await?;

        let planned = planned_pods(&descheduler(cluster, "plan")?.json(0).await?);
        assert_eq!(planned.len(), 4);
        assert!(cluster.evictions()?.is_empty());
        one_automatic_cycle(cluster, spec).await?;
        assert_eq!(evicted_pods(cluster)?, planned);
        Ok(())
    })
}

#[test]
fn plan_lists_exactly_the_migrations_that_automatic_then_makes_and_explain_recalls_them() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let spec = one_hot_node(kubevirt, cluster).await?;
        cluster.configure(spec.clone()).await?;
        let plan = descheduler(cluster, "plan")?.json(0).await?;
        let moves = plan["evictions"].as_array().context("no evictions")?.iter();
        let planned: BTreeSet<_> =
            moves.map(|made| (text(&made["workload"]["name"]), text(&made["target"]))).collect();
        assert_eq!(planned.len(), 2, "{plan:#}");
        says(&descheduler(cluster, "plan --cycles 5")?.exits(0).await?.stdout, "At rest after 1 cycle");

        one_automatic_cycle(cluster, spec).await?;
        let record = kubevirt.settled().await?;
        assert_eq!(record.landings().into_iter().collect::<BTreeSet<_>>(), planned);

        let (vm, target) = planned.first().context("no move")?;
        let answer = descheduler(cluster, &format!("explain vm/{vm}"))?.exits(0).await?.stdout;
        says(&answer, &format!("landed on {target}"));
        Ok(())
    })
}

#[test]
fn every_question_is_answered_with_rights_to_get_and_list() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        kubevirt
            .start([Vm::new("vms", "db").on("n1"), Vm::new("vms", "old").on("n1").not_migratable()])
            .await?;
        taint(cluster).await?;
        cluster.configure(json!({"profiles": ["AffinityAndTaints", "EvictPodsWithLocalStorage"]})).await?;
        let account = reader(cluster, "reader", &["*"]).await?;
        for (line, status, answer) in [
            ("plan", 0, "would make 1 live migration"),
            ("plan --drain n1", 3, "1 workload would block it"),
            ("plan -o html", 0, "vm/vms/db"),
            ("explain old", 0, "cannot live-migrate"),
            ("policy", 0, "RemovePodsViolatingNodeTaints"),
            ("snapshot", 0, "virt-launcher-db"),
        ] {
            let said = descheduler(cluster, line)?.by(&account).exits(status).await?;
            says(&said.stdout, answer);
            assert_eq!(said.stderr, "", "{line}");
        }
        let requests: Vec<_> =
            cluster.audit()?.into_iter().filter(|entry| entry.user == account.user).collect();
        assert!(!requests.is_empty() && requests.iter().all(|entry| !entry.is_write() && entry.code != 403));

        // Without a view of VMs, the plan moves none and names the right.
        let blinkered = reader(cluster, "blinkered", &["", "policy", "operator.openshift.io"]).await?;
        let table = descheduler(cluster, "plan")?.by(&blinkered).exits(0).await?.stdout;
        says(&table, "Nothing would move");
        says(&table, "virtualmachineinstances.kubevirt.io, no VM is moved");
        Ok(())
    })
}

#[test]
fn the_policy_of_a_descheduler_without_an_operator_is_found_and_an_edit_is_previewed() -> Result<()> {
    on_cluster(async |_, cluster| {
        cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(2)).await?;
        taint(cluster).await?;
        says(&descheduler(cluster, "plan")?.exits(1).await?.stderr, "pass --policy");

        let (metadata, mut policy) = (json!({"namespace": "shop", "name": "rules"}), leave_tainted());
        let data = json!({"policy.yaml": policy.to_string()});
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
        let pod = json!({
            "containers": [{
                "name": "descheduler", "image": "descheduler:v0.34.0", "command": ["/bin/descheduler"],
                "args": ["--policy-config-file", "/policy-dir/policy.yaml"],
                "volumeMounts": [{"name": "policy", "mountPath": "/policy-dir"}],
            }],
            "volumes": [{"name": "policy", "configMap": {"name": "rules"}}],
        });
        cluster.apply(deployment("shop", "theirs").replicas(0).pod_spec(pod)).await?;
        let table = descheduler(cluster, "plan")?.exits(0).await?.stdout;
        says(&table, "ConfigMap shop/rules");
        says(&table, "2 pod restarts");

        policy["maxNoOfPodsToEvictTotal"] = json!(1);
        cluster.write_file("edited.json", policy.to_string())?;
        says(&descheduler(cluster, "plan --policy edited.json")?.exits(0).await?.stdout, "1 pod restart.");
        Ok(())
    })
}

#[test]
fn it_is_a_kubectl_plugin_that_honours_the_context() -> Result<()> {
    on_cluster(async |_, cluster| {
        let folder = cluster.sandbox().folder();
        std::os::unix::fs::symlink(paths::binary("descheduler")?, folder.join("kubectl-descheduler"))?;
        let account = reader(cluster, "reader", &["*"]).await?;
        let mut config: Value = std::fs::read_to_string(&account.kubeconfig)?.parse()?;
        config["current-context"] = json!("gone");
        let kubeconfig = cluster.write_file("two-contexts", config.to_string())?;

        let drain = async |flags: &[&str]| {
            let mut kubectl = cluster.command(&paths::tool("kubectl")?);
            kubectl.env("PATH", folder).env("KUBECONFIG", &kubeconfig);
            anyhow::Ok(kubectl.args(["descheduler", "plan", "--drain", "n3"]).args(flags).output().await?)
        };
        assert_eq!(drain(&[]).await?.status.code(), Some(1));
        says(&String::from_utf8(drain(&["--context", "local"]).await?.stdout)?, "Yes, n3 can be drained");
        Ok(())
    })
}
