//! The VM story: a node comes back from maintenance, and VMs live-migrate until the load is even.
//! Later, one more moves ahead of a nightly peak.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{KubeVirt, Outcome, Vm, host, hosts};
use crate::cluster::{Cluster, OPERATOR_NAMESPACE};
use crate::demo::Narrator;
use crate::demo::pods::{patch, recommendations};
use crate::exporters::Usage;
use crate::machine_config::{self, MachineConfigs};
use crate::prometheus::Windows;
use crate::wait::eventually;

const NAMESPACE: &str = "vms";
const VMS_PER_NODE: usize = 8;
/// Long enough for the shortened rules to show one cycle's moves before the next cycle begins.
const INTERVAL_SECONDS: u32 = 10;
const HOUR: u64 = 3600;

/// Starts four hosts and the operator. Three hosts are full of busy VMs, and the fourth was cordoned.
pub async fn busy_cluster(narrator: &Narrator) -> Result<KubeVirt> {
    narrator.act("Start a cluster");
    narrator.say("Real etcd, API server, scheduler, controller manager and Prometheus.");
    let rules = machine_config::open_definition("monitoring.coreos.com", "PrometheusRule", "Namespaced");
    let kinds = machine_config::definitions().into_iter().chain([rules]);
    // n4 has memory for its share of the VMs and no more. On a slow machine a cycle may act on load from
    // before the last moves, and the cooldown would then hold the surplus there.
    let nodes = hosts(3).chain([host("n4", &["Icelake-Server"]).size("8", "15Gi")]);
    let kubevirt = KubeVirt::launch(Cluster::builder().prometheus().nodes(nodes).objects(kinds)).await?;
    let cluster = kubevirt.cluster().clone();
    let played = if kubevirt.is_real() { "virt-handler" } else { "KubeVirt" };
    narrator.say(&format!(
        "Stand-ins play the kubelets, {played}, the exporters and the machine config operator."
    ));
    narrator.command("kubectl", &["apply", "-k", "manifests/operator"]);
    cluster.install_operator().await?;

    narrator.act("Run busy VMs while one node is in maintenance");
    narrator.kubectl(&cluster, &["cordon", "n4"]).await?;
    let vm = |number: usize| {
        let vm = Vm::new(NAMESPACE, &format!("vm-{:02}", number + 1)).vcpus(4).memory_gib(2);
        vm.usage(Usage::new(0.9, 1.5)).on(&format!("n{}", number / VMS_PER_NODE + 1))
    };
    kubevirt.start((0..3 * VMS_PER_NODE).map(vm)).await?;
    narrator.kubectl(&cluster, &["uncordon", "n4"]).await?;
    narrator.cpu_chart(&cluster, "The node is back, and Kubernetes alone leaves it empty. CPU in use:");
    Ok(kubevirt)
}

pub async fn story(narrator: &Narrator) -> Result<()> {
    let kubevirt = busy_cluster(narrator).await?;
    let outcome = async {
        relieve(narrator, &kubevirt).await?;
        look_ahead(narrator, &kubevirt).await
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        eprintln!("{}", kubevirt.cluster().diagnosis().await);
    }
    outcome
}

async fn relieve(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    let machines = MachineConfigs::install(cluster).await?;

    narrator.act("Ask what the descheduler would do");
    let spec = json!({
        "profiles": ["DevKubeVirtRelieveAndMigrate"],
        "mode": "Predictive",
        "deschedulingIntervalSeconds": 1,
        "prometheus": {"url": cluster.prometheus().url()},
        "profileCustomizations": {
            "devEnableSoftTainter": true,
            "devDeviationThresholds": "AsymmetricLow",
            "devActualUtilizationProfile": "PrometheusCPUCombined",
        },
    });
    narrator.say("Create a KubeDescheduler with this spec:");
    narrator.quote(&serde_saphyr::to_string(&spec)?);
    cluster.configure(spec).await?;
    let rules = cluster.list("prometheusrules", OPERATOR_NAMESPACE).await?;
    cluster.prometheus().load_rules(&rules, Windows::Short).await?;
    narrator.say("Prometheus runs the operator's rules, with each minute cut to four seconds.");
    recommendations(narrator, cluster, 5).await?;
    machines.show_psi_is_off(narrator).await?;

    narrator.act("Ask for a gentler pace");
    patch(narrator, cluster, json!({"evictionLimits": {"node": 1}})).await?;
    planned(cluster, 3).await?;
    recommendations(narrator, cluster, 3).await?;
    ensure!(cluster.evictions()?.is_empty(), "Predictive mode evicted: {:?}", cluster.evictions()?);

    narrator.act("Let it act");
    patch(narrator, cluster, json!({"mode": "Automatic", "deschedulingIntervalSeconds": INTERVAL_SECONDS}))
        .await?;
    machines.show_psi_rollout(narrator).await?;
    narrator
        .say("Soft taints steer the scheduler, and KubeVirt answers each eviction with a live migration:");
    let moves = follow(narrator, kubevirt, 0, |mean| mean + 0.1).await?;
    narrator.cpu_chart(cluster, "CPU in use, once a whole cycle has found nothing more to move:");
    let record = kubevirt.record();
    let moved_twice = record.migrations.iter().any(|migration| record.of(&migration.vm).count() > 1);
    ensure!(!moved_twice && record.stopped.is_empty(), "{record:#?}");
    narrator.say(&format!("{moves} migrations. No VM moved twice, and none was stopped."));
    narrator.kubectl(cluster, &["-n", OPERATOR_NAMESPACE, "get", "kubedescheduler"]).await.map(drop)
}

async fn look_ahead(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    narrator.act("Move a VM only when it would otherwise wait");
    patch(narrator, cluster, json!({"mode": "Predictive", "deschedulingIntervalSeconds": 1})).await?;
    cluster.descheduler_process().await?;

    let placement = kubevirt.placement().await?;
    let on = |node: &'static str| placement.iter().filter(move |(_, at)| *at == node).map(|(vm, _)| vm);
    // A VM that has just migrated would be resting.
    let record = kubevirt.record();
    let nightly: Vec<_> = on("n1").filter(|vm| record.of(vm).next().is_none()).take(2).cloned().collect();
    // A rule that recorded the present would make Prometheus refuse the past.
    cluster.prometheus().load_rules(&[], Windows::Short).await?;
    let days = cluster.prometheus().backfill(Duration::from_secs(3 * 24 * HOUR), |ago, load| {
        // The next night begins in an hour.
        let is_night = (19 * HOUR..23 * HOUR).contains(&(ago.as_secs() % (24 * HOUR)));
        for vm in on("n1").chain(on("n2")) {
            let cores = if is_night && nightly.contains(vm) { 3.5 } else { 0.2 };
            load.set(&format!("{NAMESPACE}/{vm}"), Usage::new(cores, 1.5));
        }
    });
    days.await?;
    let title =
        format!("Three days pass. n1 and n2 go quiet, but each night {} fill n1:", nightly.join(" and "));
    narrator.cpu_chart(cluster, &title);

    narrator.say("So far it knew only which node is hot now. With this section it knows each VM's week.");
    let for_vms = json!({"virtualMachines": {"goal": "Contention"}, "profileCustomizations": null});
    patch(narrator, cluster, for_vms).await?;
    let plan = planned(cluster, 1).await?;
    narrator.descheduler(cluster, &["replay", "--since", "1d", "--interval", "30m"]).await?;
    narrator.descheduler(cluster, &["plan"]).await?;
    let before = kubevirt.record().migrations.len();
    patch(narrator, cluster, json!({"mode": "Automatic"})).await?;
    // The new process's first cycle may come before its week does, and find nothing to move.
    eventually("a migration begins", async || {
        ensure!(kubevirt.record().migrations.len() > before, "none has");
        Ok(())
    })
    .await?;
    follow(narrator, kubevirt, before, |_| 0.9).await?;

    let (record, planned) = (kubevirt.settled().await?, &plan["moves"][0]);
    let mover = nightly.iter().find(|vm| planned["workload"]["name"] == vm.as_str());
    let landed = mover.is_some_and(|vm| record.landings().last() == Some(&(vm, "n2")));
    let as_planned = planned["target"] == "n2" && record.migrations.len() == before + 1;
    ensure!(as_planned && landed && record.stopped.is_empty(), "{plan:#}\n{record:#?}");
    narrator.say("One migration, an hour before the peak. The rest stays uneven, as no VM waits.");
    Ok(())
}

/// The last cycle, if it began after `since`, classed the nodes and planned this many moves.
async fn last_cycle(cluster: &Cluster, since: Timestamp, moves: usize) -> Result<Value> {
    let cycle = cluster.descheduler_status().await?["lastCycle"].take();
    let fresh = serde_json::from_value::<Timestamp>(cycle["time"].clone())? > since;
    let classed = cycle["nodes"].as_object().is_some_and(|classes| !classes.is_empty());
    ensure!(fresh && classed && cycle["planned"] == moves, "{cycle:#}");
    Ok(cycle)
}

/// Waits until a cycle under the present policy has planned this many moves.
async fn planned(cluster: &Cluster, moves: usize) -> Result<Value> {
    cluster.descheduler_process().await?;
    let since = Timestamp::now();
    eventually(&format!("a cycle plans {moves} moves"), async || last_cycle(cluster, since, moves).await)
        .await
}

/// Tells of each migration after the first `told`, until no node is hot and a later cycle has planned
/// nothing. `hot` gives the share above which a node is, from the mean. Returns how many migrations there
/// have been in all.
async fn follow(
    narrator: &Narrator,
    kubevirt: &KubeVirt,
    mut told: usize,
    hot: fn(f64) -> f64,
) -> Result<usize> {
    let mut last_landing = Timestamp::now();
    eventually("the cluster is balanced and at rest", async || {
        let record = kubevirt.record();
        for migration in &record.migrations[told..] {
            let Some(Outcome::Landed(node)) = &migration.outcome else { bail!("{migration:?}") };
            narrator.quote(&format!("{}  {} -> {node}", migration.vm, migration.from));
            (told, last_landing) = (told + 1, Timestamp::now());
        }
        let nodes = kubevirt.cluster().load().nodes();
        let shares: Vec<f64> = nodes.iter().map(|node| node.used.cores / node.capacity.cores).collect();
        let mean = shares.iter().sum::<f64>() / shares.len() as f64;
        ensure!(shares.iter().all(|share| *share <= hot(mean)), "a node is hot: {shares:?}");
        let cycle = last_cycle(kubevirt.cluster(), last_landing, 0).await?;
        ensure!(cycle["inFlightCount"] == 0, "{cycle:#}");
        Ok(told)
    })
    .await
}
