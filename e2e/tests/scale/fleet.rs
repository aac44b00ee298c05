//! `LoadAwareRebalance` on 1,000 nodes and 20,000 VMs, against a real Prometheus with its default limits,
//! under each goal and with a week of history.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use e2e::prelude::*;
use e2e::prometheus::{Batch, Prometheus};
use e2e::{kubevirt, paths, web};
use jiff::Timestamp;

use crate::meter::measure;
use crate::{LOADING, start};

const NODES: usize = 1000;
const VMS_PER_NODE: usize = 20;
const CORES: usize = 64;
const VCPUS: usize = 4;
const GIB: f64 = (1 << 30) as f64;
const CPU_MODES: [&str; 8] = ["idle", "iowait", "irq", "nice", "softirq", "steal", "system", "user"];

const SCRAPE_SECONDS: i64 = 30;
/// The twelve samples of history, and the window of the oldest.
const HISTORY_SECONDS: i64 = 65 * 60;
/// Samples up to here keep the present fresh while the descheduler runs. Prometheus takes ten minutes at most.
const AHEAD_SECONDS: i64 = 9 * 60;
/// Before the last hour, only CPU counters are written, with a sample for each five minutes.
const SPARSE_SECONDS: i64 = 300;
const WEEK_SECONDS: i64 = 7 * 24 * 3600;
/// Prometheus takes no sample that is half a day older than its newest.
const SHIFT_SECONDS: i64 = 8 * 3600;

/// Each VM of a node, and the cores that it uses. One node in five is hot.
fn vms(node: usize) -> Vec<(String, f64)> {
    let mut rng = fastrand::Rng::with_seed(node as u64);
    let most = if node.is_multiple_of(5) { 4.0 } else { 2.0 };
    (0..VMS_PER_NODE).map(|slot| (format!("vm-{node}-{slot}"), most * rng.f64())).collect()
}

fn launcher_of(vm: &str) -> String {
    format!("virt-launcher-{vm}-abcde")
}

/// A node and what runs on it, each with its key in etcd.
fn objects(index: usize) -> Vec<(String, Value)> {
    let name = format!("node-{index}");
    let host = kubevirt::host(&name, &["Icelake-Server"]).size(&CORES.to_string(), "512Gi");
    let mut objects = vec![(format!("minions/{name}"), json!(host))];
    for (vm, _) in vms(index) {
        let owner =
            json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": vm, "uid": vm});
        let compute = json!({"name": "compute", "resources": {"requests": {"cpu": "400m", "memory": "8Gi"}}});
        let launcher = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"namespace": "vms", "name": launcher_of(&vm), "uid": format!("{vm}-pod"), "ownerReferences": [owner]},
            "spec": {"nodeName": name, "containers": [compute]},
            "status": {"phase": "Running"},
        });
        let instance = json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance",
            "metadata": {"namespace": "vms", "name": vm, "uid": vm},
            "spec": {"evictionStrategy": "LiveMigrate", "domain": {"cpu": {"cores": VCPUS}}},
            "status": {"phase": "Running", "nodeName": name, "conditions": [{"type": "LiveMigratable", "status": "True"}]},
        });
        objects.push((format!("pods/vms/{}", launcher_of(&vm)), launcher));
        objects.push((format!("kubevirt.io/virtualmachineinstances/vms/{vm}"), instance));
    }
    objects
}

/// Writing to etcd is far quicker than the API, and keeps each status.
async fn store_objects(cluster: &Cluster) -> Result<()> {
    let etcd = web::client(&cluster.control_plane().etcd_url)?;
    let put = |(key, object): (String, Value)| {
        let [key, value] =
            [format!("/registry/{key}"), object.to_string()].map(|it| BASE64_STANDARD.encode(it));
        json!({"requestPut": {"key": key, "value": value}})
    };
    for index in 0..NODES {
        let transaction = json!({"success": objects(index).into_iter().map(put).collect::<Value>()});
        let request = http::Request::post("/v3/kv/txn").body(transaction.to_string().into())?;
        let (status, reply) = web::send(&etcd, request).await?;
        ensure!(status.is_success(), "etcd answered {status}: {reply}");
    }
    Ok(())
}

/// The series that the descheduler's queries touch on one node, under a steady load.
fn series(index: usize, seconds: &Range<i64>) -> Batch {
    let (node, vms, mut batch) = (format!("node-{index}"), vms(index), Batch::new());
    let mut add = |name: &str, pairs: &[(&'static str, &str)], value: f64| {
        let labels =
            pairs.iter().copied().chain([("__name__", name)]).map(|(key, text)| (key, text.to_owned()));
        // A counter's value is its rate.
        let is_counter = name.ends_with("_total");
        let at = |second: i64| (second * 1000, Some(if is_counter { value * second as f64 } else { value }));
        batch.insert(labels.collect(), seconds.clone().step_by(SCRAPE_SECONDS as usize).map(at).collect());
    };
    let instance = ("instance", node.as_str());
    let busy = vms.iter().map(|(_, cores)| cores).sum::<f64>() / CORES as f64;
    for (cpu, mode) in (0..CORES).flat_map(|cpu| CPU_MODES.map(|mode| (cpu.to_string(), mode))) {
        let share = match mode {
            "user" => busy,
            "idle" => 1.0 - busy,
            _ => 0.0,
        };
        add("node_cpu_seconds_total", &[instance, ("cpu", &cpu), ("mode", mode)], share);
    }
    add("node_uname_info", &[instance, ("nodename", &node)], 1.0);
    add("node_memory_MemTotal_bytes", &[instance], 512.0 * GIB);
    add("node_memory_MemAvailable_bytes", &[instance], 380.0 * GIB);
    add("node_pressure_cpu_waiting_seconds_total", &[instance], 0.01);
    add("node_pressure_memory_waiting_seconds_total", &[instance], 0.0);
    for (vm, cores) in &vms {
        let [node, namespace, name] = [("node", node.as_str()), ("namespace", "vms"), ("name", vm)];
        add("kubevirt_vmi_cpu_usage_seconds_total", &[node, namespace, name], *cores);
        add("kubevirt_vmi_memory_resident_bytes", &[node, namespace, name], 6.0 * GIB);
        add("kubevirt_vmi_dirty_rate_bytes_per_second", &[node, namespace, name], 1e6);
        for id in (0..VCPUS).map(|id| id.to_string()) {
            add("kubevirt_vmi_vcpu_delay_seconds_total", &[node, namespace, name, ("id", &id)], 0.001);
        }
        for (container, share) in [("", 1.0), ("compute", 1.0), ("guest-console-log", 0.0)] {
            let launcher = launcher_of(vm);
            let labels = [node, namespace, ("pod", &launcher), ("container", container)];
            let labels = &labels[..labels.len() - usize::from(container.is_empty())];
            add("container_cpu_usage_seconds_total", labels, share * cores);
            add("container_memory_working_set_bytes", labels, share * 6.0 * GIB);
        }
    }
    batch
}

/// The counters of [`series`] that peaks are read from, on a node with one core's counter for all.
fn sparse_series(index: usize, seconds: &Range<i64>) -> Batch {
    let (node, vms) = (format!("node-{index}"), vms(index));
    let counter = |name: &str, pairs: &[(&'static str, &str)], cores: f64| {
        let labels =
            pairs.iter().copied().chain([("__name__", name)]).map(|(key, text)| (key, text.to_owned()));
        let at = |second: i64| (second * 1000, Some(cores * second as f64));
        (labels.collect(), seconds.clone().step_by(SPARSE_SECONDS as usize).map(at).collect())
    };
    let of_vm = |(vm, cores): &(String, f64)| {
        counter(
            "kubevirt_vmi_cpu_usage_seconds_total",
            &[("node", &node), ("namespace", "vms"), ("name", vm)],
            *cores,
        )
    };
    let busy = vms.iter().map(|(_, cores)| cores).sum();
    let labels = [("instance", node.as_str()), ("cpu", "all"), ("mode", "user")];
    vms.iter().map(of_vm).chain([counter("node_cpu_seconds_total", &labels, busy)]).collect()
}

async fn store_week(prometheus: &Prometheus, end: i64) -> Result<()> {
    let start = (end - WEEK_SECONDS) / SPARSE_SECONDS * SPARSE_SECONDS;
    for shift in (start..end).step_by(SHIFT_SECONDS as usize) {
        for index in 0..NODES {
            prometheus.write(&sparse_series(index, &(shift..end.min(shift + SHIFT_SECONDS)))).await?;
        }
    }
    Ok(())
}

/// Writes what has happened since `written`, and a little of what is to come.
async fn catch_up(prometheus: &Prometheus, written: &mut i64) -> Result<()> {
    let until = Timestamp::now().as_second() + AHEAD_SECONDS;
    store_series(prometheus, std::mem::replace(written, until)..until).await
}

async fn store_series(prometheus: &Prometheus, seconds: Range<i64>) -> Result<()> {
    for index in 0..NODES {
        prometheus.write(&series(index, &seconds)).await?;
    }
    Ok(())
}

async fn run(cluster: &Cluster, prometheus: &Prometheus, goal: &str) -> Result<()> {
    // The hot nodes are at about 62%.
    let balancer = json!({"name": "LoadAwareRebalance", "args": {"goal": goal, "cpuLimit": if goal == "Evenness" { 90 } else { 60 }}});
    let policy = json!({
        "apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy",
        "metricsProviders": [{"source": "Prometheus", "prometheus": {"url": prometheus.url()}}],
        "profiles": [{"pluginConfig": [balancer], "plugins": {"balance": {"enabled": [balancer["name"]]}}}],
    });
    let policy = cluster.write_file("policy.json", policy.to_string())?;
    let flags = ["-v=1", "--status-configmap=default/status"];
    let started = std::time::Instant::now();
    let process =
        start(cluster, &paths::binary("descheduler")?, cluster.kubeconfig(), policy.as_ref(), &flags)?;
    if goal == "Contention" {
        eventually_within("the week has come", Duration::from_secs(3600), async || {
            ensure!(process.logs().contains("Fetched the week's peaks"), "{}", process.last_lines(5));
            Ok(())
        })
        .await?;
        println!(
            "The week came in {} s. The next line's cycle 1 holds all of that time",
            started.elapsed().as_secs()
        );
    }
    let figures = measure(process.clone(), 3, LOADING).await?;
    let logs = process.logs();
    let has_failed = logs.contains("Cannot use Prometheus") || logs.contains("could be fetched");
    ensure!(!has_failed && logs.contains("Evicted pod in dry run"), "{logs}");
    println!("{goal}, {NODES} nodes, {} VMs: {figures}", NODES * VMS_PER_NODE);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn bench_fleet() -> Result<()> {
    let cluster = Cluster::bare().objects(kubevirt::definitions()).start().await?;
    store_objects(&cluster).await?;
    let prometheus = Prometheus::alone([]).await?;
    // The past takes minutes to write, so what has happened meanwhile follows it.
    let begun = Timestamp::now().as_second();
    store_week(&prometheus, begun - HISTORY_SECONDS).await?;
    store_series(&prometheus, begun - HISTORY_SECONDS..begun).await?;
    let mut written = begun;
    catch_up(&prometheus, &mut written).await?;
    prometheus.log_queries().await?;

    let goals = async {
        run(&cluster, &prometheus, "Evenness").await?;
        run(&cluster, &prometheus, "Contention").await
    };
    let feed = async {
        loop {
            tokio::time::sleep(Duration::from_secs(AHEAD_SECONDS as u64 / 3)).await;
            catch_up(&prometheus, &mut written).await?;
        }
    };
    tokio::select! {
        ended = goals => ended,
        failed = feed => failed,
    }?;

    let queries = prometheus.logged_queries()?;
    let times = queries.iter().filter_map(|query| query["stats"]["timings"]["execTotalTime"].as_f64());
    let slowest = times.reduce(f64::max).context("Prometheus logged no query")?;
    let series = NODES * series(0, &(0..0)).len();
    println!("{} queries over {series} series, none refused, the slowest in {slowest:.1} s", queries.len());
    Ok(())
}
