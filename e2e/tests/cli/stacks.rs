//! Load as each monitoring stack labels and scrapes it, in a real Prometheus that has no recording rules.

use e2e::exporters::Stack;
use jiff::Timestamp;

use crate::fixture::*;

/// Three VMs on `n1`, and the cores that each uses when it is busy.
const VMS: [(&str, f64); 3] = [("db", 2.6), ("etl", 2.3), ("web", 2.0)];

async fn start(kubevirt: &KubeVirt, cluster: &Cluster) -> Result<()> {
    for number in 1..=3 {
        let addresses = json!([{"type": "InternalIP", "address": format!("127.0.9.{number}")}]);
        let patch = json!({"status": {"addresses": addresses}}).to_string();
        let node = format!("n{number}");
        cluster
            .kubectl(&["patch", "node", &node, "--subresource=status", "--type=merge", "-p", &patch])
            .await?;
    }
    kubevirt.start(VMS.map(|(name, _)| Vm::new("vms", name).on("n1").vcpus(4))).await.map(drop)
}

/// Gives Prometheus a past in which the VMs went from idle to busy at once, about an hour ago.
async fn record(cluster: &Cluster, stack: Stack, minutes: u64) -> Result<()> {
    // Where a five-minute mean begins, a rate's lead shows most.
    let busy_for = Duration::from_secs(3900 + Timestamp::now().as_second() as u64 % 300);
    let past = cluster.prometheus().backfill(Duration::from_secs(60 * minutes), |ago, load| {
        load.set_stack(stack);
        load.set_background("n2", Usage::new(5.6, 0.0));
        load.set_background("n3", Usage::new(3.2, 0.0));
        for (name, cores) in VMS {
            load.set(&format!("vms/{name}"), Usage::new(if ago < busy_for { cores } else { 0.0 }, 1.0));
        }
    });
    past.await
}

/// A command under the KubeVirt profile, with only the URL and `more` in its spec.
fn run(cluster: &Cluster, command: &str, more: Value) -> Result<Run> {
    let mut spec =
        json!({"profiles": ["KubeVirtRelieveAndMigrate"], "prometheus": {"url": cluster.prometheus().url()}});
    e2e::builders::merge(&mut spec, more);
    cluster.write_file("stack.json", resource(&spec).to_string())?;
    descheduler(cluster, &format!("{command} --policy stack.json"))
}

fn querying(query: &str) -> Value {
    json!({"profileCustomizations": {"devActualUtilizationProfile": query}})
}

fn for_contention() -> Value {
    json!({"virtualMachines": {"goal": "Contention", "cpuLimit": 80}})
}

#[track_caller]
fn loads_are(plan: &Value, measure: &str, expected: [f64; 3]) {
    let loads: Vec<_> =
        plan["nodes"].items().iter().filter_map(|node| node["before"][measure].as_f64()).collect();
    let are_near = loads.iter().zip(expected).all(|(load, expected)| (load - expected).abs() < 3.0);
    assert!(loads.len() == 3 && are_near, "{loads:?} is not {expected:?}: {:#}", plan["notes"]);
}

fn notes(plan: &Value) -> String {
    plan["notes"].items().iter().map(|note| text(&note["message"])).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_kubevirt_profile_needs_only_the_url_on_each_stack() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        start(kubevirt, cluster).await?;
        // Against the mean, n1 is 21 points higher in CPU, 6 in memory and 11 in pressure, where that is kept.
        // Pressure also shows that it wants more CPU than it gets.
        for (stack, hottest, wanted) in [
            (Stack::OpenShift, 73.0, 100.0),
            (Stack::MinimalOpenShift, 65.0, 86.0),
            (Stack::KubePrometheusStack, 73.0, 100.0),
            (Stack::Harvester, 73.0, 100.0),
        ] {
            println!("On {stack:?}");
            record(cluster, stack, 85).await?;
            let plan = run(cluster, "plan", json!({}))?.json(0).await?;
            loads_are(&plan, "score", [hottest, 14.0, 0.0]);
            assert!(!planned_pods(&plan).is_empty() && !notes(&plan).contains("Cannot"), "{plan:#}");

            let saved = run(cluster, "snapshot", for_contention())?.exits(0).await?.stdout;
            assert!(!saved.contains("127.0.9."), "a snapshot holds a node's address");
            let peaks =
                saved.parse::<Value>()?["snapshot"]["usage"]["nodes"]["n1"]["unexplainedCpuPeaks"].take();
            let highest = peaks.items().iter().filter_map(Value::as_f64).reduce(f64::max);
            assert!(highest.is_some_and(|cores| cores < 0.2), "the rise is taken for other load: {peaks}");
            cluster.write_file("snapshot.json", saved)?;
            let plan = descheduler(cluster, "plan --cluster snapshot.json")?.json(0).await?;
            loads_are(&plan, "cpu", [wanted, 70.0, 40.0]);
            assert!(plan["evictions"][0]["target"] == "n3" && !notes(&plan).contains("Cannot"), "{plan:#}");
        }
        let plan = run(cluster, "plan", querying("PrometheusCPUUsage"))?.json(0).await?;
        loads_are(&plan, "score", [86.0, 70.0, 40.0]);
        let own = r#"query:1 - avg by (instance) (irate(node_cpu_seconds_total{mode="idle"}[5m]))"#;
        loads_are(&run(cluster, "plan", querying(own))?.json(0).await?, "score", [86.0, 70.0, 40.0]);
        Ok(())
    })
}

#[test]
fn a_series_that_is_missing_is_named_with_its_cause() -> Result<()> {
    on_cluster(async |kubevirt, cluster| {
        start(kubevirt, cluster).await?;
        let noted = async |more| anyhow::Ok(notes(&run(cluster, "plan", more)?.json(0).await?));

        cluster.load().set_silent("n3", true);
        cluster.load().set_psi("n2", false);
        record(cluster, Stack::Harvester, 4).await?;
        let silent = "node_cpu_seconds_total, node_memory_MemTotal_bytes, node_memory_MemAvailable_bytes: \
                      Prometheus has no sample from n3";
        says(&noted(json!({})).await?, silent);
        let for_vms = noted(for_contention()).await?;
        says(&for_vms, silent);
        says(&for_vms, "Waiting for usage history");
        says(&noted(querying("PrometheusCPUPSIPressure")).await?, "(PSI) is off on n2");
        let recorded = "query:descheduler:node:actuation_priority:p66_5m";
        says(&noted(querying(recorded)).await?, "has not loaded the descheduler's recording rules");
        says(&noted(querying("query:rate(up[1m])")).await?, "each range in it holds two scrapes");

        cluster.load().clear();
        record(cluster, Stack::MinimalOpenShift, 4).await?;
        says(
            &noted(querying("PrometheusCPUPSIPressure")).await?,
            r#"profile "minimal" drops pressure series"#,
        );

        for node in ["n1", "n2", "n3"] {
            cluster.load().set_silent(node, true);
        }
        record(cluster, Stack::Harvester, 1).await?;
        says(
            &noted(for_contention()).await?,
            "container_memory_working_set_bytes: Prometheus has no such series",
        );
        for node in ["n1", "n2", "n3"] {
            let counter = "node_pressure_io_waiting_seconds_total";
            cluster.prometheus().insert(counter, &[("instance", node)], &[(Duration::ZERO, 1.0)]).await?;
        }
        says(&noted(querying("PrometheusIOPSIPressure")).await?, "only one sample from n1, n2, n3");
        let elsewhere = [("instance", "elsewhere:9100"), ("mode", "idle")];
        cluster.prometheus().insert("node_cpu_seconds_total", &elsewhere, &[(Duration::ZERO, 1.0)]).await?;
        says(&noted(json!({})).await?, r#"nodes (one has instance="elsewhere:9100")"#);
        Ok(())
    })
}
