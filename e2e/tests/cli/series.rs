//! How a real Prometheus's series are read, as a snapshot shows it.

use std::collections::HashMap;

use axum::Router;
use e2e::prometheus::Batch;
use http::{StatusCode, Uri};
use jiff::Timestamp;

use crate::fixture::*;

const CORES: f64 = 5.9;
const WAIT: f64 = 0.5;
const TARGET_LABEL: &str = "kubernetes_vmi_label_kubevirt_io_migrationTargetNodeName";

/// Two hours of a steady VM, scraped by two jobs. `place` gives its node and its label at each minute.
fn series(vm: &str, place: impl Fn(i64) -> (&'static str, &'static str)) -> Batch {
    let (now, mut batch) = (Timestamp::now().as_second(), Batch::new());
    let counters =
        [("kubevirt_vmi_cpu_usage_seconds_total", CORES), ("kubevirt_vmi_vcpu_delay_seconds_total", WAIT)];
    for ((name, rate), job) in counters.into_iter().flat_map(|counter| [(counter, "one"), (counter, "other")])
    {
        // It goes on for a few minutes, so that the present has samples however slow the test is.
        for second in (0..7500).step_by(15) {
            let (node, target) = place((second - 7200_i64).div_euclid(60));
            let labels =
                [("__name__", name), ("job", job), ("namespace", "vms"), ("name", vm), ("node", node)];
            let labels = labels.into_iter().chain([("id", "0"), (TARGET_LABEL, target)]);
            let labels =
                labels.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key, value.to_owned()));
            let sample = ((now - 7200 + second) * 1000, Some(rate * (1000 + second) as f64));
            batch.entry(labels.collect()).or_default().push(sample);
        }
    }
    batch
}

#[test]
fn a_vms_series_count_once_and_whole_across_labels_nodes_and_jobs() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        let vm = |name| Vm::new("vms", name).on("n1").vcpus(8);
        kubevirt.start(["relabelled", "moved"].map(vm)).await?;
        cluster.load().set_silent("n1", true);
        cluster.prometheus().backfill(Duration::from_secs(2 * 3600), |_, _| ()).await?;
        // The label comes and goes within every five minutes.
        let relabelled =
            series("relabelled", |minute| ("n1", if minute.rem_euclid(4) < 2 { "n2" } else { "" }));
        let moved = series("moved", |minute| (if minute < -2 { "n3" } else { "n1" }, ""));
        cluster.prometheus().write(&relabelled.into_iter().chain(moved).collect()).await?;

        let spec = json!({
            "profiles": ["KubeVirtRelieveAndMigrate"], "virtualMachines": {"goal": "Contention"},
            "prometheus": {"url": cluster.prometheus().url()},
        });
        cluster.write_file("contention.json", resource(&spec).to_string())?;
        let saved = descheduler(cluster, "snapshot --policy contention.json")?.exits(0).await?.stdout;
        let usage = &saved.parse::<Value>()?["snapshot"]["usage"];
        // Each node's part of a migration is known only to within half a minute.
        for (vm, tolerance) in [("vms/relabelled", 0.01), ("vms/moved", 0.11)] {
            let history = &usage["vms"][vm];
            let is_near = |sample: &Value, right: f64| {
                sample.as_f64().is_some_and(|it| (it / right - 1.0).abs() < tolerance)
            };
            let (hour, peaks) = (history["cpu"].items(), history["cpuPeaks"].items());
            assert!(hour.len() == 12 && peaks.len() >= 3, "{history:#}");
            assert!(hour.iter().chain(&peaks[1..]).all(|cores| is_near(cores, CORES)), "{vm}: {history:#}");
            assert!(is_near(&history["cpuWait"], WAIT), "{vm}: {history:#}");
        }
        assert!(!usage["nodes"]["n2"]["unexplainedCpuPeaks"].items().is_empty(), "{usage:#}");
        cluster.write_file("snapshot.json", saved)?;
        descheduler(cluster, "plan --cluster snapshot.json")?.exits(0).await.map(drop)
    })
}

#[test]
fn a_command_gets_an_ordinary_pods_peak_from_a_prometheus_that_refuses_long_ranges() -> Result<()> {
    const HOUR: u64 = 3600;
    on_cluster(async |kubevirt, cluster| {
        kubevirt.start([Vm::new("vms", "db").on("n1").vcpus(2)]).await?;
        cluster.deploy_on(&["n1"], deployment("storage", "osd").replicas(1)).await?;
        let past = cluster.prometheus().backfill(Duration::from_secs(8 * HOUR), |ago, load| {
            let is_night = (4 * HOUR..6 * HOUR).contains(&ago.as_secs());
            load.set("storage/osd", Usage::new(if is_night { 6.0 } else { 0.1 }, 1.0));
            load.set("vms/db", Usage::new(1.0, 1.0));
        });
        past.await?;

        let prometheus = e2e::web::client(cluster.prometheus().url())?;
        let relay = async move |uri: Uri| {
            let pairs = uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
            let numbers: HashMap<_, u64> =
                pairs.filter_map(|(key, it)| Some((key, it.parse().ok()?))).collect();
            if numbers.get("start").zip(numbers.get("end")).is_some_and(|(start, end)| end - start > 7 * HOUR)
            {
                return Err(StatusCode::UNPROCESSABLE_ENTITY);
            }
            e2e::web::get(&prometheus, &uri.to_string()).await.map_err(|_| StatusCode::BAD_GATEWAY)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let server = tokio::spawn(axum::serve(listener, Router::new().fallback(relay)).into_future());
        let spec = json!({
            "profiles": ["KubeVirtRelieveAndMigrate"], "virtualMachines": {"goal": "Contention"},
            "prometheus": {"url": url},
        });
        cluster.write_file("contention.json", resource(&spec).to_string())?;
        let saved = descheduler(cluster, "snapshot --policy contention.json")?.exits(0).await?.stdout;
        server.abort();

        let usage = &saved.parse::<Value>()?["snapshot"]["usage"];
        let highest = |peaks: &Value| peaks.items().iter().filter_map(Value::as_f64).fold(0.0, f64::max);
        let mut pods = usage["pods"].as_object().into_iter().flatten();
        let osd =
            pods.find(|(key, _)| key.starts_with("storage/osd")).map(|(_, it)| highest(&it["cpuPeaks"]));
        assert!(osd.is_some_and(|cores| (cores - 6.0).abs() < 0.1), "{usage}");
        assert!(highest(&usage["nodes"]["n1"]["unexplainedCpuPeaks"]) < 0.3, "{usage}");
        assert!(usage["problems"].is_null(), "{}", usage["problems"]);
        Ok(())
    })
}
