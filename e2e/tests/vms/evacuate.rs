//! Emptying a host, and starting a VM, where no host has the room until another VM has moved.

use crate::fixture::*;

const EVACUATE: &str = "descheduler.openshift.io/evacuate";

/// Leaves room for 16 GiB on neither `n2` nor `n3`, until `small` has gone from the one to the other.
async fn crowd(kubevirt: &KubeVirt, on_n1: Vm) -> Result<()> {
    let on = |name, node, gib| vm(name).on(node).memory_gib(gib);
    kubevirt.start([on_n1, on("small", "n2", 6), on("mid", "n2", 13), on("large", "n3", 20)]).await
}

fn big() -> Vm {
    vm("big").memory_gib(16)
}

async fn ensure_landings(kubevirt: &KubeVirt, expected: &[(&str, &str)]) -> Result<Record> {
    let record = kubevirt.settled().await?;
    ensure!(record.landings() == expected, "{record:#?}");
    Ok(record)
}

async fn is_cordoned(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.get("nodes", "n1").await?["spec"]["unschedulable"] == true)
}

/// What a command says when its answer is no.
async fn refusal(cluster: &Cluster, args: &[&str]) -> Result<String> {
    let output = cluster.command(&e2e::paths::binary("descheduler")?).args(args).output().await?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.code() == Some(3), "{}: {said}", output.status);
    Ok(said)
}

/// A descheduler whose own strategy moves nothing here, and whose next cycle is an hour away.
async fn install(cluster: &Cluster, mode: &str) -> Result<()> {
    // A launcher has local storage, and only a VM that the policy may move makes room.
    let profiles = ["AffinityAndTaints", "EvictPodsWithLocalStorage"];
    let spec = json!({"profiles": profiles, "mode": mode, "deschedulingIntervalSeconds": 3600});
    cluster.configure(spec).await?;
    eventually("the first cycle has run", async || {
        let status = &cluster.kube_descheduler().await?["status"];
        ensure!(status["mode"] == mode && status["lastCycle"].is_object(), "{status:#}");
        Ok(())
    })
    .await
}

async fn reaches(cluster: &Cluster, state: &str) -> Result<()> {
    let condition = format!(r#"--for=jsonpath={{.status.evacuations[?(@.node=="n1")].state}}={state}"#);
    let args = ["wait", "-n", OPERATOR_NAMESPACE, "kubedescheduler/cluster", "--timeout=100s", &condition];
    cluster.kubectl(&args).await.map(drop)
}

#[test]
fn the_command_empties_a_host_on_which_a_drain_hangs() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        crowd(kubevirt, big()).await?;
        let mut drain = cluster.command(&e2e::paths::tool("kubectl")?);
        let mut drain =
            drain.args(["drain", "n1", "--ignore-daemonsets", "--delete-emptydir-data"]).spawn()?;
        eventually("the scheduler finds no node for the target pod", async || {
            let pods = cluster.list("pods", NAMESPACE).await?;
            ensure!(pods.iter().any(|pod| pod.condition("PodScheduled")["reason"] == "Unschedulable"));
            Ok(())
        })
        .await?;
        ensure!(drain.try_wait()?.is_none(), "the drain has ended");
        drain.kill().await?;

        cluster.descheduler(&["evacuate", "n1", "--yes"]).await?;
        ensure_landings(kubevirt, &[("big", "n2"), ("small", "n3")]).await.map(drop)
    })
}

#[test]
fn the_command_carries_on_after_an_interruption_and_a_failed_migration() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        crowd(kubevirt, big().annotation(EVICT, "false")).await?;
        cluster.deploy_on(&["n1"], deployment(NAMESPACE, "web").replicas(1)).await?;
        kubevirt.set_fault("small", Some(Fault::NeverConverges));
        let mut command = cluster.sandbox().command(e2e::paths::binary("descheduler")?);
        command.args(["evacuate", "n1", "--yes"]).env("KUBECONFIG", cluster.kubeconfig());
        let first = cluster.sandbox().start("evacuate", &mut command, cluster.sandbox().next_address())?;
        recorded(kubevirt, "room is being made", |record| record.of("small").count() == 1).await?;
        ensure!(first.stop(Signal::INT).await?.code() == Some(130), "{}", first.logs());

        kubevirt.set_fault("small", None);
        kubevirt.set_fault("big", Some(Fault::FailsMidCopy));
        let heal = async {
            let has_failed = |record: &Record| record.of("big").any(|it| it.outcome == Some(Outcome::Failed));
            recorded(kubevirt, "a migration has failed", has_failed).await?;
            kubevirt.set_fault("big", None);
            Ok(())
        };
        tokio::try_join!(cluster.descheduler(&["evacuate", "n1", "--yes"]), heal)?;
        ensure_landings(kubevirt, &[("small", "n3"), ("big", "n2")]).await?;
        let left = cluster.placement(NAMESPACE).await?.get("n1").copied().unwrap_or(0);
        ensure!(left == 0 && is_cordoned(cluster).await?, "{left} pods are left");
        Ok(())
    })
}

#[test]
fn the_command_names_a_vm_that_cannot_migrate_and_moves_the_rest_only_if_told_to() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("free"), vm("stuck").not_migratable().strategy(Some("None"))]).await?;
        let said = refusal(cluster, &["evacuate", "n1", "--yes"]).await?;
        ensure!(said.contains("vms/stuck") && said.contains("--partial"), "{said}");
        ensure!(!is_cordoned(cluster).await? && kubevirt.record().migrations.is_empty());

        let said = refusal(cluster, &["evacuate", "n1", "--yes", "--partial"]).await?;
        let record = kubevirt.settled().await?;
        ensure!(
            moved(&record).into_iter().eq(["free"]) && record.evictions.is_empty(),
            "{said}\n{record:#?}"
        );
        Ok(())
    })
}

#[test]
fn the_command_deletes_emptydir_data_only_with_the_flag_or_a_yes_at_a_terminal() -> Result<()> {
    with_kubevirt(async |_, cluster| {
        let scratch = json!({"volumes": [{"name": "scratch", "emptyDir": {}}]});
        cluster.deploy_on(&["n1"], deployment(NAMESPACE, "cache").replicas(1).pod_spec(scratch)).await?;
        let said = refusal(cluster, &["evacuate", "n1", "--yes"]).await?;
        ensure!(said.contains("vms/cache-") && said.contains("--delete-emptydir-data"), "{said}");
        refusal(cluster, &["plan", "--empty", "n1"]).await?;
        cluster.descheduler(&["plan", "--empty", "n1", "--delete-emptydir-data"]).await?;
        cluster.descheduler(&["evacuate", "n1", "--dry-run", "--delete-emptydir-data"]).await?;

        let evacuate = format!("{} evacuate n1", e2e::paths::binary("descheduler")?.display());
        let run = async |line: String| {
            let mut shell = cluster.command("/bin/sh".as_ref());
            let output = shell.env("PATH", "/usr/bin:/bin").args(["-c", &line]).output().await?;
            anyhow::Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
        };
        let (status, said) = run(format!("yes | {evacuate}")).await?;
        ensure!(status == Some(3) && !is_cordoned(cluster).await?, "{said}");
        let at_terminal = |answers| format!("printf '{answers}' | script -qec '{evacuate}' /dev/null");
        let (status, said) = run(at_terminal(r"n\n")).await?;
        ensure!(status == Some(3) && said.contains("Delete the emptyDir data of 1 pod?"), "{said}");
        ensure!(cluster.evictions()?.is_empty());
        let (status, said) = run(at_terminal(r"y\ny\n")).await?;
        ensure!(status == Some(0) && cluster.evictions()?.len() == 1, "{said}");
        Ok(())
    })
}

#[test]
fn the_command_cordons_last_where_a_cordon_starts_kubevirts_own_drain() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let migrations = json!({"nodeDrainTaintKey": "node.kubernetes.io/unschedulable"});
        kubevirt.configure(json!({"migrations": migrations})).await?;
        crowd(kubevirt, big()).await?;
        kubevirt.set_fault("big", Some(Fault::NeverConverges));
        let watch = async {
            recorded(kubevirt, "the last VM is leaving", |record| record.of("big").count() == 1).await?;
            ensure!(!is_cordoned(cluster).await?, "it is cordoned already");
            kubevirt.set_fault("big", None);
            Ok(())
        };
        tokio::try_join!(cluster.descheduler(&["evacuate", "n1", "--yes"]), watch)?;
        ensure!(is_cordoned(cluster).await?);
        ensure_landings(kubevirt, &[("small", "n3"), ("big", "n2")]).await.map(drop)
    })
}

#[test]
fn the_annotation_empties_a_host_once_it_is_cordoned_and_the_mode_is_automatic() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        crowd(kubevirt, big()).await?;
        cluster.kubectl(&["annotate", "node", "n1", &format!("{EVACUATE}=true")]).await?;
        cluster.cordon("n1").await?;
        install(cluster, "Predictive").await?;
        reaches(cluster, "Blocked").await?;
        let shown = cluster.kube_descheduler().await?["status"]["recommendations"].take();
        ensure!(text(&shown[0]["workload"]).ends_with("vms/small"), "{shown:#}");

        cluster.uncordon("n1").await?;
        install(cluster, "Automatic").await?;
        reaches(cluster, "NotCordoned").await?;
        ensure!(kubevirt.record().migrations.is_empty());

        cluster.cordon("n1").await?;
        reaches(cluster, "Empty").await?;
        ensure_landings(kubevirt, &[("small", "n3"), ("big", "n2")]).await?;
        eventually("the node has its events", async || {
            let described = cluster.kubectl(&["describe", "node", "n1"]).await?;
            ensure!(described.contains("Evacuating") && described.contains("Evacuated"), "{described}");
            Ok(())
        })
        .await
    })
}

#[test]
fn beside_automatic_mode_the_command_leaves_the_moves_to_the_descheduler() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        crowd(kubevirt, big()).await?;
        install(cluster, "Automatic").await?;
        let said = cluster.descheduler(&["evacuate", "n1", "--yes", "-o", "json"]).await?;
        let results: Value = serde_json::from_str(&said)?;
        // The descheduler's own pod may be on the node too.
        let migrations =
            |list: &Value| list.items().iter().filter(|it| it["move"]["method"] == "migrate").count();
        ensure!(results["nodes"][0]["state"] == "Empty" && migrations(&results["moves"]) == 2, "{said}");
        ensure_landings(kubevirt, &[("small", "n3"), ("big", "n2")]).await?;

        let history = cluster.descheduler_status().await?["history"].take();
        ensure!(migrations(&history["moves"]) == 2, "{history:#}");
        let node = cluster.get("nodes", "n1").await?;
        ensure!(node["metadata"]["annotations"][EVACUATE].is_null() && is_cordoned(cluster).await?);
        Ok(())
    })
}

#[test]
fn a_run_ends_well_although_another_has_removed_the_annotation_first() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        kubevirt.start([vm("db")]).await?;
        kubevirt.set_fault("db", Some(Fault::NeverConverges));
        install(cluster, "Automatic").await?;
        let mut command = cluster.sandbox().command(e2e::paths::binary("descheduler")?);
        command.args(["evacuate", "n1", "--yes"]).env("KUBECONFIG", cluster.kubeconfig());
        let slower = cluster.sandbox().start("slower", &mut command, cluster.sandbox().next_address())?;
        recorded(kubevirt, "the VM is leaving", |record| record.of("db").count() == 1).await?;
        slower.signal(Signal::STOP)?;

        kubevirt.set_fault("db", None);
        cluster.descheduler(&["evacuate", "n1", "--yes"]).await?;
        eventually("the descheduler no longer reports on the node", async || {
            ensure!(cluster.descheduler_status().await?["evacuations"].items().is_empty());
            Ok(())
        })
        .await?;
        slower.signal(Signal::CONT)?;
        ensure!(slower.exited().await?.success(), "{}", slower.logs());
        Ok(())
    })
}

/// Asks for a VM that fits nowhere, and waits until it runs once `make_room` has had its turn.
async fn starts_after(kubevirt: &KubeVirt, make_room: impl Future<Output = Result<()>>) -> Result<()> {
    crowd(kubevirt, vm("huge").memory_gib(28)).await?;
    let help = async {
        eventually("the VM is unschedulable", async || {
            let pods = kubevirt.cluster().list("pods", NAMESPACE).await?;
            ensure!(pods.iter().any(|pod| pod.condition("PodScheduled")["reason"] == "Unschedulable"));
            Ok(())
        })
        .await?;
        make_room.await
    };
    tokio::try_join!(kubevirt.start([Vm::new(NAMESPACE, "new").memory_gib(16)]), help)?;
    ensure!(kubevirt.placement().await?["new"] == "n2");
    ensure_landings(kubevirt, &[("small", "n3")]).await.map(drop)
}

#[test]
fn a_pending_vm_starts_once_a_plan_has_made_room() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        starts_after(kubevirt, async {
            let plan = cluster.descheduler(&["plan", "--fit", "vms/new", "-o", "json"]).await?;
            cluster.descheduler(&["apply", &cluster.write_file("plan.json", plan)?, "--yes"]).await.map(drop)
        })
        .await
    })
}

#[test]
fn a_pending_vm_starts_once_the_descheduler_has_made_room() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let spec = json!({
            "profiles": ["KubeVirtRelieveAndMigrate"],
            "mode": "Automatic",
            "deschedulingIntervalSeconds": 5,
            "prometheus": {"url": cluster.prometheus().url()},
            "virtualMachines": {"goal": "Contention"},
        });
        starts_after(kubevirt, async { cluster.configure(spec).await.map(drop) }).await
    })
}
