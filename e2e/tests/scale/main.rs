//! The descheduler's CPU and memory on large clusters, against the real API server. `make bench` runs this.
//!
//! `BENCH_DATA` is the folder with the cluster generator and the policy. `BENCH_NODES` lists the sizes.
//! `GO_DESCHEDULER`, if set, is measured too, at the sizes in `BENCH_PEER_NODES`. `EARLIER_DESCHEDULER`
//! is measured at every size.

mod fleet;
mod meter;

use std::env;
use std::path::{Path, PathBuf};

use e2e::paths;
use e2e::prelude::*;

use self::meter::{Figures, cpu_seconds_of_children, measure};

const MIB: f64 = 1024.0 * 1024.0;
/// Loading or first listing the largest cluster takes minutes.
const LOADING: Duration = Duration::from_secs(3600);

fn sizes(variable: &str) -> Result<Vec<usize>> {
    Ok(env::var(variable).unwrap_or_default().split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

/// Writes the objects into etcd while the API server is down, which is far quicker than the API.
async fn load(data: &Path, nodes: usize) -> Result<Cluster> {
    let cluster = Cluster::bare().etcd_on_localhost().start().await?;
    let plane = cluster.control_plane();
    plane.api_server.stop();
    let mut generator = tokio::process::Command::new("python3");
    generator.arg(data.join("tools/big-cluster")).args([&nodes.to_string(), "--etcd", &plane.etcd_url]);
    ensure!(generator.kill_on_drop(true).status().await?.success(), "the generator failed");
    plane.api_server.start()?;
    // A watch is refused until the API server has filled its own cache.
    let watch = ["get", "--raw", "/api/v1/namespaces/default/pods?watch=true&timeoutSeconds=1"];
    eventually_within("the API server has read every pod", LOADING, async || cluster.kubectl(&watch).await)
        .await?;
    Ok(cluster)
}

/// The CPU that a client spends to receive the nodes and pods and throw them away.
async fn reading_cost(cluster: &Cluster) -> Result<f64> {
    let before = cpu_seconds_of_children()?;
    for path in ["/api/v1/nodes", "/api/v1/pods"] {
        let mut kubectl = cluster.command(&paths::tool("kubectl")?);
        kubectl.args(["get", "--disable-compression", "--raw", path]).stdout(std::process::Stdio::null());
        ensure!(kubectl.status().await?.success(), "kubectl could not read {path}");
    }
    Ok(cpu_seconds_of_children()? - before)
}

fn start(
    cluster: &Cluster,
    program: &Path,
    kubeconfig: &str,
    policy: &Path,
    flags: &[&str],
) -> Result<Process> {
    let mut command = cluster.sandbox().command(program);
    command.args(["--dry-run", "--secure-port=0", "--descheduling-interval=1s"]).args(flags);
    command.args(["--kubeconfig", kubeconfig, "--policy-config-file"]).arg(policy);
    let name = format!("descheduler-{}", cluster.sandbox().next_number());
    cluster.sandbox().start(&name, &mut command, cluster.sandbox().address())
}

/// Peak memory through two lists of everything. An account that may not watch has to list again.
async fn peak_with_relist(cluster: &Cluster, policy: &Path) -> Result<f64> {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]);
    let account = cluster.service_account("default", "lister", rules).await?;
    // One list of the largest cluster outlasts the usual limit, and then no cycle would run beside the next.
    let flags = ["-v=3", "--max-view-age=4m"];
    let process = start(cluster, &paths::binary("descheduler")?, &account.kubeconfig, policy, &flags)?;
    eventually_within("pods were listed again", LOADING, async || {
        let logs = process.logs();
        let lists = logs
            .lines()
            .filter(|line| line.contains("Listed objects") && line.contains(r#"resource="pods""#));
        ensure!(lists.count() > 1 && logs.contains(meter::CYCLE_END), "{}", process.last_lines(5));
        Ok(())
    })
    .await?;
    let peak = process.memory("VmHWM")? as f64 / MIB;
    process.stop(Signal::KILL).await?;
    Ok(peak)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn bench_cycles_at_scale() -> Result<()> {
    let data = PathBuf::from(env::var_os("BENCH_DATA").context("BENCH_DATA is not set")?);
    let policy = data.join("scale-policy.yaml");
    let [peer, earlier] = ["GO_DESCHEDULER", "EARLIER_DESCHEDULER"]
        .map(|variable| env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from));
    for nodes in sizes("BENCH_NODES")? {
        let cluster = load(&data, nodes).await?;
        let run = async |program: &Path, cycles| -> Result<Figures> {
            measure(start(&cluster, program, cluster.kubeconfig(), &policy, &["-v=1"])?, cycles, LOADING)
                .await
        };
        let ours = run(&paths::binary("descheduler")?, 20).await?;
        println!("{nodes} nodes, ours: {ours}");
        if let Some(earlier) = &earlier {
            println!("{nodes} nodes, the earlier release: {}", run(earlier, 20).await?);
        }
        println!(
            "{nodes} nodes, ours with a relist: peak {:.1} MiB",
            peak_with_relist(&cluster, &policy).await?
        );
        if sizes("BENCH_PEER_NODES")?.contains(&nodes) {
            println!("{nodes} nodes, only reading the bytes: {:.2} CPU-s", reading_cost(&cluster).await?);
            if let Some(peer) = &peer {
                let go = run(peer, 1).await?;
                println!("{nodes} nodes, Go: {go}\n{nodes} nodes, Go over ours: {}", go.over(&ours));
            }
        }
    }
    Ok(())
}
