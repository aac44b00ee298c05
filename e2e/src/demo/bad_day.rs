//! The bad day: a drain that hangs, a host that dies, and an update of a cluster that is too full for it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Narrator;
use super::pods::patch;
use crate::cluster::Cluster;
use crate::kubevirt::{KubeVirt, Outcome, Vm, hosts};
use crate::machine_config::{self, DRAINS, MachineConfigs, POOLS};
use crate::wait::{eventually, eventually_within};
use crate::{Json, text};

const NAMESPACE: &str = "vms";
const DRAIN: [&str; 4] = ["drain", "n1", "--ignore-daemonsets", "--delete-emptydir-data"];

pub async fn story(narrator: &Narrator) -> Result<()> {
    narrator.act("Start a cluster that is nearly full");
    let parts = Cluster::builder().prometheus().operator().nodes(hosts(3));
    let kubevirt = KubeVirt::launch(parts.objects(machine_config::definitions())).await?;
    let outcome = async {
        install(narrator, kubevirt.cluster()).await?;
        finish_a_drain(narrator, &kubevirt).await?;
        survive_a_failure(narrator, &kubevirt).await?;
        update_the_pool(narrator, &kubevirt).await
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        eprintln!("{}\n{:#?}", kubevirt.cluster().diagnosis().await, kubevirt.record());
    }
    outcome
}

async fn install(narrator: &Narrator, cluster: &Cluster) -> Result<()> {
    let spec = json!({
        "profiles": ["KubeVirtRelieveAndMigrate"],
        "mode": "Predictive",
        "virtualMachines": {"goal": "Contention"},
        "deschedulingIntervalSeconds": 3600,
        "prometheus": {"url": cluster.prometheus().url()},
    });
    narrator.say("Three hosts have 32 GiB each. The descheduler's cycles are an hour apart:");
    narrator.quote(&serde_saphyr::to_string(&spec)?);
    cluster.configure(spec).await?;
    cluster.descheduler_process().await.map(drop)
}

/// Only `n1` has room for `db`, until `small` has gone from `n2` to `n3`. `scene` ends each VM's name.
async fn crowd(narrator: &Narrator, kubevirt: &KubeVirt, scene: u32) -> Result<Vm> {
    kubevirt.shut_down_all().await?;
    let vm = |name: &str, gib| Vm::new(NAMESPACE, &format!("{name}-{scene}")).memory_gib(gib);
    kubevirt.start([vm("small", 6).on("n2"), vm("mid", 13).on("n2"), vm("large", 20).on("n3")]).await?;
    let db = vm("db", 16);
    kubevirt.start_machine(db.clone(), json!({})).await?;
    narrator
        .say(&format!("db-{scene} has 16 GiB and runs on n1. The other hosts have about 12 GiB free each."));
    Ok(db)
}

async fn finish_a_drain(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    narrator.act("Drain a host with kubectl");
    crowd(narrator, kubevirt, 1).await?;
    let impatient = [&DRAIN[..], &["--timeout=15s"]].concat();
    let hang = narrator.kubectl(cluster, &impatient).await.err().context("the drain finished unaided")?;
    ensure!(hang.to_string().contains("global timeout reached"), "{hang}");
    narrator.say("It hangs until its timeout. In Predictive mode the descheduler only says what would help:");
    let drain = reported(cluster, "drains", "VM vms/small-1 has migrated to n3").await?;
    narrator.quote(text(&drain["message"]));
    ensure!(drain["state"] == "Stuck" && kubevirt.record().landings().is_empty(), "{drain}");

    patch(narrator, cluster, json!({"mode": "Automatic"})).await?;
    narrator.command("kubectl", &DRAIN);
    let said = cluster.kubectl(&DRAIN).await?;
    narrator.quote(said.lines().last().unwrap_or_default());
    let landings = tell_landings(narrator, kubevirt, 1).await?;
    ensure!(landings == ["db-1>n2", "small-1>n3"], "{landings:?}");
    narrator.kubectl(cluster, &["uncordon", "n1"]).await.map(drop)
}

async fn survive_a_failure(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    narrator.act("Lose a host");
    let db = crowd(narrator, kubevirt, 2).await?;
    narrator.say("n1 dies and is fenced. db-2 is restarted, and the scheduler finds no host for it.");
    let fence = "node.kubernetes.io/out-of-service=nodeshutdown:NoSchedule";
    cluster.kubelet().set_ready("n1", false).await?;
    cluster.kubectl(&["taint", "node", "n1", fence]).await?;
    kubevirt.restart_machine(db).await?;
    let since = Instant::now();
    kubevirt.start([]).await?;
    let waited = since.elapsed().as_secs();
    narrator.say("The scheduler gets 30 seconds, and then the descheduler makes room:");
    let landings = tell_landings(narrator, kubevirt, 2).await?;
    let placement = kubevirt.placement().await?;
    ensure!(landings == ["small-2>n3"] && placement["db-2"] == "n2", "{landings:?} led to {placement:?}");
    narrator.say(&format!("db-2 runs on n2, {waited} s after it was restarted."));
    cluster.kubelet().set_ready("n1", true).await?;
    cluster.kubectl(&["taint", "node", "n1", &format!("{fence}-")]).await.map(drop)
}

async fn update_the_pool(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    narrator.act("Update every host");
    crowd(narrator, kubevirt, 3).await?;
    let machines = MachineConfigs::install(cluster).await?;
    cluster.patch(POOLS, "worker", json!({"metadata": {"annotations": {DRAINS: "true"}}})).await?;
    narrator.say("A stand-in for the machine config operator drains and reboots each host in turn.");
    cluster.create(machine_config::config("50-upgrade", "worker", "quiet")).await?;
    eventually_within("every host has rebooted", Duration::from_secs(300), async || {
        ensure!(machines.rebooted() == ["n1", "n2", "n3"], "{:?} have", machines.rebooted());
        Ok(())
    })
    .await?;
    tell_landings(narrator, kubevirt, 3).await?;
    let record = kubevirt.record();
    let made_room = record.of("small-3").any(|migration| migration.aimed_at.is_some());
    let was_hindered = record.migrations.iter().any(|it| it.outcome == Some(Outcome::Aborted));
    ensure!(made_room && !was_hindered && record.cancelled.is_empty() && record.stopped.is_empty());
    narrator.say("All three are updated. No VM was stopped, and no migration of a drain was cancelled.");
    Ok(())
}

/// Waits until the first entry of a list in the resource's status has these words in its message.
async fn reported(cluster: &Cluster, list: &str, words: &str) -> Result<Value> {
    eventually(&format!("status.{list} says {words}"), async || {
        let entries = cluster.kube_descheduler().await?["status"][list].take();
        let first = entries.items().first().filter(|first| text(&first["message"]).contains(words));
        first.cloned().with_context(|| format!("it is {entries}"))
    })
    .await
}

/// Tells of a scene's migrations, and returns each as `vm>host`, in the order in which they were asked for.
async fn tell_landings(narrator: &Narrator, kubevirt: &KubeVirt, scene: u32) -> Result<Vec<String>> {
    let mut landings = Vec::new();
    for migration in kubevirt.settled().await?.migrations {
        let (vm, from) = (&migration.vm, &migration.from);
        if let Some(Outcome::Landed(host)) = &migration.outcome
            && vm.ends_with(&format!("-{scene}"))
        {
            let by = if migration.evacuation { "the drain" } else { "the descheduler" };
            narrator.quote(&format!("{vm:8} {from} -> {host}, by {by}"));
            landings.push(format!("{vm}>{host}"));
        }
    }
    Ok(landings)
}
