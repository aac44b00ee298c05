//! The stand-ins report what other tests rely on, and the cluster cleans up after itself.

use e2e::prelude::*;
use e2e::process::Sandbox;
use e2e::prometheus::Windows;

static CLUSTER: Shared =
    Shared::new(|| Box::pin(Cluster::builder().nodes(nodes(2)).prometheus().metrics_api().start()));

#[test]
fn load_reaches_prometheus_and_the_metrics_api() -> Result<()> {
    CLUSTER.run(async |cluster| {
        cluster.reset().await?;
        cluster.deploy_on(&["n1"], deployment("shop", "web").replicas(2).usage(Usage::new(1.0, 1.0))).await?;
        let node = cluster.get("nodes.metrics.k8s.io", "n1").await?;
        assert_eq!(node["usage"], json!({"cpu": "2000000000n", "memory": "2097152Ki"}));

        let prometheus = cluster.prometheus();
        let ramp = |ago: Duration| if ago > Duration::from_secs(1800) { 1.0 } else { 3.0 };
        let hour = Duration::from_secs(3600);
        prometheus.backfill(hour, |ago, load| load.set("shop/web", Usage::new(ramp(ago), 1.0))).await?;
        let then =
            r#"sum by (node) (rate(container_cpu_usage_seconds_total{container="app"}[5m] offset 45m))"#;
        assert!((prometheus.query_by("node", then).await?["n1"] - 2.0).abs() < 0.01);

        let busy = r#"avg by (instance) (1 - rate(node_cpu_seconds_total{mode="idle"}[1m]))"#;
        let rules =
            json!({"spec": {"groups": [{"name": "test", "rules": [{"record": "busy", "expr": busy}]}]}});
        prometheus.load_rules(&[rules], Windows::Short).await?;
        cluster.load().set_psi("n2", false);
        eventually("the rule follows the load, and n2 has no pressure series", async || {
            let busy = prometheus.query_by("instance", "busy").await?;
            ensure!(busy.get("n1").is_some_and(|share| (share - 0.75).abs() < 0.01), "{busy:?}");
            let pressure = prometheus.query_by("instance", "node_pressure_cpu_waiting_seconds_total").await?;
            ensure!(pressure.keys().eq(["n1"]), "{pressure:?}");
            Ok(())
        })
        .await
    })
}

#[tokio::test]
async fn a_killed_run_leaves_no_process_and_no_file() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_e2e"));
    command.arg("cluster").envs(std::env::vars()).env("TMPDIR", sandbox.folder());
    let run = sandbox.start("cluster", &mut command, sandbox.address())?;
    let folder = eventually("its etcd runs", async || {
        let mut folders = std::fs::read_dir(sandbox.folder())?.flatten().map(|entry| entry.path());
        folders.find(|folder| folder.join("etcd").exists()).with_context(|| run.logs())
    })
    .await?;
    let survivors = || -> Result<usize> {
        let processes = std::fs::read_dir("/proc")?.flatten();
        let homes = processes.filter_map(|process| std::fs::read_link(process.path().join("cwd")).ok());
        Ok(homes.filter(|home| home.to_string_lossy().starts_with(&*folder.to_string_lossy())).count())
    };
    assert!(survivors()? > 0);

    run.stop(Signal::KILL).await?;
    eventually("all is gone", async || {
        ensure!(survivors()? == 0 && !folder.exists(), "{} processes are left in {folder:?}", survivors()?);
        Ok(())
    })
    .await
}
