//! Monday morning: a hundred desktops start at once, and each is sent to a host that has CPU to spare.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{KubeVirt, Vm, hosts};
use crate::cluster::{Cluster, OPERATOR_NAMESPACE};
use crate::demo::Narrator;
use crate::exporters::Usage;
use crate::process::Process;
use crate::wait::eventually;
use crate::{Json, text};

pub const NAMESPACE: &str = "vms";
/// Of the webhook's Service, Secret and configuration.
pub const WEBHOOK: &str = "descheduler-placement";
pub const PLACED_ON: &str = "descheduler.openshift.io/placed-on";
const BUSY_HOSTS: [&str; 2] = ["n1", "n2"];
const HISTORY: Duration = Duration::from_secs(70 * 60);

/// Where the launchers of a burst went.
#[derive(Debug, Default)]
pub struct Burst {
    pub placed: usize,
    pub on_chosen_host: usize,
    /// The chosen host is on it too.
    pub on_shortlist: usize,
    pub by_host: BTreeMap<String, usize>,
}

/// Starts hosts of 32 cores, and the operator. The VMs on two of them request little and use a lot, and
/// those on four others request more and idle. So the scheduler alone likes the busy hosts best.
pub async fn office(host_count: usize) -> Result<KubeVirt> {
    let nodes = hosts(host_count).map(|host| host.size("32", "128Gi"));
    let kubevirt = KubeVirt::launch(Cluster::builder().prometheus().operator().nodes(nodes)).await?;
    let server = |host: &str| {
        let vm = Vm::new(NAMESPACE, &format!("server-{host}")).on(host);
        if BUSY_HOSTS.contains(&host) {
            vm.vcpus(28).memory_gib(4).usage(Usage::new(25.0, 3.0))
        } else {
            vm.vcpus(32).memory_gib(32).usage(Usage::new(2.0, 8.0))
        }
    };
    kubevirt.start(["n1", "n2", "n3", "n4", "n5", "n6"].map(server)).await?;
    kubevirt.cluster().prometheus().backfill(HISTORY, |_, _| ()).await?;
    Ok(kubevirt)
}

pub fn spec(cluster: &Cluster, mode: &str) -> Value {
    json!({
        "profiles": ["KubeVirtRelieveAndMigrate"],
        "mode": mode,
        "prometheus": {"url": cluster.prometheus().url()},
        "virtualMachines": {"goal": "Contention", "placement": true},
    })
}

/// Waits until the API server reaches the operator's descheduler, and that is ready to choose.
pub async fn is_placing(cluster: &Cluster) -> Result<()> {
    eventually("the descheduler chooses hosts", async || {
        let descheduler = cluster.descheduler_process().await?;
        // The log goes on across a restart.
        let logs = descheduler.logs();
        let [choosing, left, started] =
            ["Choosing the hosts", "Leaving the hosts", "Starting the"].map(|it| logs.rfind(it));
        ensure!(choosing > left.max(started), "{}", descheduler.last_lines(10));
        let answers = async || descheduler.metric("descheduler_placement_answers_total", &[]).await;
        let before = answers().await?;
        probe(cluster).await?;
        ensure!(answers().await? > before, "it is not asked");
        Ok(())
    })
    .await
}

/// Has the API server ask the webhook about a pod, in a dry run.
pub async fn probe(cluster: &Cluster) -> Result<()> {
    let pod = json!({
        "metadata": {"name": "probe", "labels": {"kubevirt.io": "virt-launcher"}},
        "spec": {"containers": [{"name": "compute", "image": "virt-launcher"}]},
    });
    let path = "/api/v1/namespaces/kubevirt/pods?dryRun=All";
    cluster.call(http::Method::POST, path, "application/json", &pod).await.map(drop)
}

/// Starts VMs `<name>-0`, `<name>-1` and so on, and waits until they run.
pub async fn burst(kubevirt: &KubeVirt, name: &str, count: usize) -> Result<Burst> {
    let desktop = |number| Vm::new(NAMESPACE, &format!("{name}-{number}")).usage(Usage::new(0.5, 0.5));
    kubevirt.start((0..count).map(desktop)).await?;
    let mut burst = Burst::default();
    for pod in kubevirt.cluster().list("pods", NAMESPACE).await? {
        let is_first = pod["metadata"]["labels"][super::objects::MIGRATION_UID].is_null();
        if !is_first || !pod.name().starts_with(&format!("virt-launcher-{name}-")) {
            continue;
        }
        let (host, chosen) = (&pod["spec"]["nodeName"], &pod["metadata"]["annotations"][PLACED_ON]);
        let terms =
            &pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
        burst.placed += usize::from(chosen.is_string());
        burst.on_chosen_host += usize::from(chosen == host);
        burst.on_shortlist +=
            usize::from(terms[1]["preference"]["matchExpressions"][0]["values"].items().contains(host));
        *burst.by_host.entry(text(host).to_owned()).or_default() += 1;
    }
    Ok(burst)
}

/// Returns the cluster, for more to be tried on.
pub async fn story(narrator: &Narrator) -> Result<KubeVirt> {
    narrator.act("Monday morning, on a cluster of six larger hosts");
    let kubevirt = office(6).await?;
    let outcome = async {
        preview(narrator, &kubevirt).await?;
        rush(narrator, &kubevirt).await
    };
    if let Err(error) = outcome.await {
        eprintln!("{}", kubevirt.cluster().diagnosis().await);
        return Err(error);
    }
    Ok(kubevirt)
}

async fn preview(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    narrator
        .cpu_chart(cluster, "The scheduler sees only requests, and n1 and n2 have the fewest. CPU in use:");
    narrator.say("Create a KubeDescheduler with this spec:");
    narrator.quote(&serde_saphyr::to_string(&spec(cluster, "Predictive"))?);
    cluster.configure(spec(cluster, "Predictive")).await?;
    cluster.route_service(&format!("{OPERATOR_NAMESPACE}/{WEBHOOK}")).await?;
    is_placing(cluster).await?;

    let early = burst(kubevirt, "early", 1).await?;
    let told = eventually("the status says what would have been chosen", async || {
        let resource = cluster.kube_descheduler().await?;
        resource["status"]["placements"].items().first().cloned().context("it does not")
    })
    .await?;
    narrator.say("The first desktop starts. Predictive mode changes no pod, and says in its status:");
    narrator.quote(&serde_saphyr::to_string(&told)?);
    let is_busy = |field: &str| BUSY_HOSTS.contains(&text(&told[field]));
    ensure!(early.placed == 0 && is_busy("node") && !is_busy("chosen"), "{early:?} {told}");
    Ok(())
}

async fn rush(narrator: &Narrator, kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    narrator.act("Switch to Automatic, and start a hundred desktops at once");
    cluster.configure(spec(cluster, "Automatic")).await?;
    is_placing(cluster).await?;
    let rush = burst(kubevirt, "desktop", 100).await?;
    narrator.cpu_chart(
        cluster,
        &format!("{} landed on the host that was chosen. CPU in use:", rush.on_chosen_host),
    );
    let hottest =
        cluster.load().nodes().iter().map(|it| it.used.cores / it.capacity.cores).fold(0.0, f64::max);
    if rush.on_chosen_host < 95 || hottest >= 0.9 {
        let page = cluster.descheduler_process().await?.get(Process::SECURE_PORT, "/metrics").await?;
        let answers: Vec<_> =
            page.lines().filter(|line| line.starts_with("descheduler_placement_answers")).collect();
        bail!("the hottest is at {hottest}: {rush:?}\n{}", answers.join("\n"));
    }

    let event = eventually("a desktop has its event", async || {
        let events = cluster.list("events", NAMESPACE).await?;
        events.into_iter().find(|event| event["reason"] == "HostChosen").context("none has")
    })
    .await?;
    narrator.say(&format!("Each VM's events say why. For {}:", text(&event["involvedObject"]["name"])));
    narrator.quote(text(&event["message"]));
    Ok(())
}
