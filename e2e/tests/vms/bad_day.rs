//! Other people's drains, updates and dead hosts. Cycles are an hour apart, so only a trigger can act in time.

use std::time::Instant;

use e2e::demo::{Narrator, bad_day};

use crate::fixture::*;

const DRAIN: [&str; 4] = ["drain", "n1", "--ignore-daemonsets", "--delete-emptydir-data"];

/// It has a cluster of its own, and so runs beside the other tests.
#[tokio::test(flavor = "multi_thread")]
async fn a_drain_finishes_a_vm_starts_after_a_failure_and_a_full_pool_is_updated() -> Result<()> {
    bad_day::story(&Narrator::default()).await
}

/// Leaves room for 16 GiB on neither `n2` nor `n3`, until `small` has gone from the one to the other.
async fn crowd(kubevirt: &KubeVirt, on_n1: impl IntoIterator<Item = Vm>) -> Result<()> {
    let on = |name, node, gib| vm(name).on(node).memory_gib(gib);
    let others = [on("small", "n2", 6), on("mid", "n2", 13), on("large", "n3", 20)];
    kubevirt.start(on_n1.into_iter().chain(others)).await
}

/// Returns once its first cycle is over. It runs on `n3`, so that no drain restarts it into another.
async fn install(cluster: &Cluster) -> Result<Process> {
    let spec = json!({
        "profiles": ["KubeVirtRelieveAndMigrate"], "mode": "Automatic", "deschedulingIntervalSeconds": 3600,
        "virtualMachines": {"goal": "Contention"}, "prometheus": {"url": cluster.prometheus().url()},
        "pod": {"nodeSelector": {"kubernetes.io/hostname": "n3"}},
    });
    cluster.configure(spec).await?;
    let descheduler = cluster.descheduler_process().await?;
    eventually("the first cycle has run", async || {
        ensure!(cycles(&descheduler).await? == 1.0, "it has not");
        Ok(())
    })
    .await?;
    Ok(descheduler)
}

async fn cycles(descheduler: &Process) -> Result<f64> {
    descheduler.metric("descheduler_cycles_total", &[("result", "completed")]).await
}

/// What a command says, and its exit status.
async fn ask(cluster: &Cluster, args: &[&str]) -> Result<(String, Option<i32>)> {
    let output = cluster.command(&e2e::paths::binary("descheduler")?).args(args).output().await?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok((said.split_whitespace().collect::<Vec<_>>().join(" "), output.status.code()))
}

#[test]
fn a_drain_is_helped_at_once_and_names_the_vm_that_it_then_waits_on() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        crowd(kubevirt, [vm("big").memory_gib(16), vm("rooted").not_migratable()]).await?;
        let descheduler = install(cluster).await?;
        let drain = cluster.command(&e2e::paths::tool("kubectl")?).args(DRAIN).output();
        let checks = async {
            recorded(kubevirt, "the drain begins", |record| record.of("big").count() > 0).await?;
            let since = Instant::now();
            recorded(kubevirt, "room is being made", |record| record.of("small").count() > 0).await?;
            println!("Help began {:.1?} after the drain", since.elapsed());
            landed(kubevirt, 2).await?;
            is_told_to_be_stuck(cluster, &descheduler).await
        };
        tokio::select! {
            ended = drain => bail!("the drain ended: {ended:?}"),
            outcome = checks => outcome?,
        }
        let record = kubevirt.settled().await?;
        ensure!(record.landings() == [("big", "n2"), ("small", "n3")], "{record:#?}");
        ensure!(record.migrations.len() == 2 && record.cancelled.is_empty(), "{record:#?}");
        ensure!(cluster.get("nodes", "n1").await?["spec"]["unschedulable"] == true);
        ensure!(cycles(&descheduler).await? == 1.0, "the help came from a whole cycle");

        cluster.uncordon("n1").await?;
        eventually("the drain is forgotten", async || {
            let drains = cluster.kube_descheduler().await?["status"]["drains"].take();
            ensure!(drains.is_null(), "{drains}");
            Ok(())
        })
        .await
    })
}

async fn is_told_to_be_stuck(cluster: &Cluster, descheduler: &Process) -> Result<()> {
    let tells_all = |said: &str| {
        ["vms/rooted", "cannot live-migrate", "Remove the obstacle"].iter().all(|words| said.contains(words))
    };
    eventually("the status and the events name the VM", async || {
        let drain = cluster.kube_descheduler().await?["status"]["drains"][0].take();
        ensure!(drain["state"] == "Stuck" && drain["left"] == 1, "{drain}");
        ensure!(tells_all(text(&drain["message"])), "{drain}");
        for (namespace, subject) in [("kube-system", "n1"), ("vms", "rooted")] {
            let events = cluster.list("events", namespace).await?;
            let is_it = |event: &&Value| {
                event["reason"] == "DrainStuck" && event["involvedObject"]["name"] == subject
            };
            ensure!(
                events.iter().filter(is_it).any(|it| tells_all(text(&it["message"]))),
                "none on {subject}"
            );
        }
        Ok(())
    })
    .await?;
    ensure!(descheduler.metric("descheduler_drain_stuck", &[("node", "n1")]).await? == 1.0);
    for (command, code) in [("plan", 0), ("explain vm/vms/rooted", 0), ("explain node/n1", 0), ("doctor", 3)]
    {
        let args =
            [command.split(' ').collect(), vec!["--prometheus-url", cluster.prometheus().url()]].concat();
        let (said, status) = ask(cluster, &args).await?;
        ensure!(tells_all(&said) && status == Some(code), "{command} ended with {status:?}: {said}");
        ensure!(command != "doctor" || said.contains("e2e writes these fields"), "{said}");
    }
    Ok(())
}

#[test]
fn a_vm_that_was_given_more_memory_gets_the_room_to_migrate() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let sized_by_its_guest =
            vm("db").spec(&["domain", "resources"], json!({})).spec(&["domain", "memory", "guest"], "8Gi");
        crowd(kubevirt, [sized_by_its_guest, vm("rooted").memory_gib(22).not_migratable()]).await?;
        install(cluster).await?;
        kubevirt.amend("db", json!({"spec": {"domain": {"memory": {"guest": "16Gi"}}}})).await?;
        kubevirt.migrate(NAMESPACE, "db", None).await?;
        let record = landed(kubevirt, 2).await?;
        ensure!(record.landings() == [("db", "n2"), ("small", "n3")], "{record:#?}");
        Ok(())
    })
}

#[test]
fn a_pod_that_belongs_to_its_host_is_evicted_last_and_nobody_waits_for_its_replacement() -> Result<()> {
    with_kubevirt(async |kubevirt, cluster| {
        let pinned = json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}});
        cluster.deploy(deployment("storage", "osd").pod_spec(pinned)).await?;
        kubevirt.start([vm("db")]).await?;
        let (plan, _) = ask(cluster, &["plan", "--empty", "n1", "--delete-emptydir-data"]).await?;
        ensure!(plan.contains("n1, once it is back") && !plan.contains("Fit was not checked"), "{plan}");

        let (said, status) = ask(cluster, &["evacuate", "n1", "--yes", "--delete-emptydir-data"]).await?;
        ensure!(status == Some(0) && !said.contains("failed"), "{said}");
        let evicted = cluster.evictions()?.into_iter().find(|it| it.namespace == "storage" && it.succeeded());
        let evicted = evicted.context("the pod was not evicted")?;
        let launcher = kubevirt.launcher("db").await?;
        let arrived: jiff::Timestamp = text(&launcher["metadata"]["creationTimestamp"]).parse()?;
        ensure!(launcher["spec"]["nodeName"] != "n1" && arrived < evicted.received, "{said}");
        ensure!(cluster.placement("storage").await?.is_empty());
        Ok(())
    })
}
