//! The operator's speed and size. Run it on a release build:
//!
//! `E2E_BIN_DIR=$PWD/target/dist cargo test --workspace --test operator -- --ignored --nocapture bench_`

use std::time::Instant;

use e2e::builders::NodeBuilder;
use e2e::kubevirt::hosts;
use e2e::paths;
use e2e::prelude::*;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};

use crate::support::*;

const PATCHES: usize = 50;
const MIB: f64 = 1024.0 * 1024.0;

static CLUSTER: Shared = Shared::new(|| Box::pin(Cluster::bare().start()));

/// A node of about a real one's size, with 150 labels about its processor and 50 images.
fn life_sized(node: NodeBuilder) -> NodeBuilder {
    let image =
        |n| json!({"names": [format!("registry.example/team/image-{n}@sha256:{n:064}")], "sizeBytes": n});
    let node =
        (0..150).fold(node, |node, n| node.label(&format!("cpu-feature.node.kubevirt.io/f{n}"), "true"));
    node.with(json!({"status": {"images": (0..50).map(image).collect::<Value>()}}))
}

/// From sending each patch to seeing the changed Deployment on a watch, in order of length.
async fn latencies(cluster: &Cluster) -> Result<Vec<Duration>> {
    let api = Api::<Deployment>::namespaced(cluster.client(), OPERATOR_NAMESPACE);
    let config = watcher::Config::default().fields("metadata.name=descheduler");
    let mut deployments = watcher(api, config).applied_objects().boxed();
    deployments.try_next().await?;
    let mut times = Vec::new();
    for _ in 0..PATCHES {
        let limits = json!({"spec": {"evictionLimits": {"total": cluster.sandbox().next_number()}}});
        let start = Instant::now();
        cluster.patch("kubedeschedulers", &own("cluster"), limits).await?;
        deployments.try_next().await?;
        times.push(start.elapsed());
        cluster.observed().await?;
    }
    times.sort();
    Ok(times)
}

#[test]
#[ignore = "a benchmark"]
fn bench_operator_latency_and_memory() -> Result<()> {
    CLUSTER.run(async |cluster| {
        cluster.kubectl(&["apply", "-k", &paths::repository("manifests/operator").to_string_lossy()]).await?;
        let account = cluster.account(OPERATOR_NAMESPACE, OPERATOR_ACCOUNT).await?;
        println!("binary: {}", paths::binary("descheduler-operator")?.display());
        let mut present = 0;
        for nodes in [3, 1000] {
            for batch in hosts(nodes).skip(present).map(life_sized).collect::<Vec<_>>().chunks(20) {
                cluster.add_nodes(batch.to_vec()).await?;
            }
            present = nodes;
            let operator = cluster.start_as(&account, "descheduler-operator", &["--operand-image=descheduler:unset"])?;
            // No pod runs on this cluster, so nothing asks that Prometheus.
            let prometheus = json!({"url": "http://127.0.0.1:9"});
            let spec = json!({"profiles": ["KubeVirtRelieveAndMigrate"], "mode": "Automatic", "prometheus": prometheus});
            cluster.configure(spec).await?;
            edit(cluster, json!({"evictionLimits": {"node": nodes}})).await?;

            let times = latencies(cluster).await?;
            let [median, slowest] = [times[PATCHES / 2], times[PATCHES - 1]];
            let mib = |field| operator.memory(field).map(|bytes| bytes as f64 / MIB);
            let (resident, heap, peak) = (mib("VmRSS")?, mib("RssAnon")?, mib("VmHWM")?);
            println!(
                "{nodes} nodes: patch to Deployment {median:.1?} (median of {PATCHES}), {slowest:.1?} (slowest); \
                 resident {resident:.1} MiB ({heap:.1} anonymous), peak {peak:.1} MiB"
            );
            operator.stop(Signal::TERM).await?;
        }
        Ok(())
    })
}
