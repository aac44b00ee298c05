//! The stand-ins report what other tests rely on.

use e2e::prelude::*;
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
