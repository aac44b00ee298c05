//! The dashboards and the health alerts, on a real descheduler's metrics.

use std::collections::BTreeSet;

use e2e::kubevirt::{Fault, KubeVirt, Vm, definitions, hosts};
use e2e::prelude::*;
use e2e::prometheus::Windows;

use crate::{manifest, rules};

static KUBEVIRT: Shared<KubeVirt> = Shared::new(|| {
    Box::pin(async {
        KubeVirt::install(
            &Cluster::builder().prometheus().nodes(hosts(2)).objects(definitions()).start().await?,
        )
        .await
    })
});

/// Classes the nodes, and moves every VM that has been on its node for a second.
fn policy() -> String {
    let utilization = json!({"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}});
    let plugins = json!([
        {"name": "DefaultEvictor", "args": {"evictLocalStoragePods": true}},
        {"name": "PodLifeTime", "args": {"maxPodLifeTimeSeconds": 0}},
        {"name": "LowNodeUtilization", "args": utilization},
    ]);
    let enabled =
        json!({"deschedule": {"enabled": ["PodLifeTime"]}, "balance": {"enabled": ["LowNodeUtilization"]}});
    let profile = json!({"name": "default", "pluginConfig": plugins, "plugins": enabled});
    json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]})
        .to_string()
}

/// Every `expr` in a dashboard.
fn queries(dashboard: &Value) -> BTreeSet<&str> {
    match dashboard {
        Value::Object(fields) => {
            fields.values().flat_map(queries).chain(dashboard["expr"].as_str()).collect()
        }
        other => other.items().iter().flat_map(queries).collect(),
    }
}

/// Waits until exactly these alerts are pending or firing, and returns their labels.
async fn raised(cluster: &Cluster, expected: &[&str]) -> Result<Vec<Value>> {
    eventually(&format!("the alerts are {expected:?}"), async || {
        let alerts = cluster.prometheus().query("ALERTS").await?;
        let names: BTreeSet<&str> = alerts.iter().map(|alert| text(&alert["metric"]["alertname"])).collect();
        ensure!(names == expected.iter().copied().collect(), "they are {names:?}");
        Ok(alerts.iter().map(|alert| alert["metric"].clone()).collect())
    })
    .await
}

async fn scrape(descheduler: &Process, token: Option<&str>) -> Result<String> {
    let client = e2e::web::client(&format!("https://{}:{}", descheduler.address(), Process::SECURE_PORT))?;
    let mut request = http::Request::get("/metrics");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    Ok(e2e::web::send(&client, request.body(Vec::new())?).await?.1)
}

#[test]
fn every_panel_has_data_and_every_alert_is_raised_by_its_cause() -> Result<()> {
    const NO_CYCLE: &str = "DeschedulerNoCycle";
    const PAUSED: &str = "DeschedulerPaused";
    const UPDATING: &str = "DeschedulerPausedByNodeUpdate";
    const CYCLES: &str = "DeschedulerCyclesFailing";
    const RESERVE: &str = "DeschedulerFailoverReserveMissing";
    const RULE: &str = "DeschedulerVMRuleBroken";
    const RESTLESS: &str = "DeschedulerWorkloadMovedRepeatedly";
    const FAILING: &str = "DeschedulerMigrationsFailing";
    const STUCK: &str = "DeschedulerDrainStuck";
    const DOWN: &str = "DeschedulerVirtualMachineWithoutRoom";
    const OVERLOADED: &str = "DeschedulerHostOverloaded";
    let alerts = manifest("alerts.yaml")?;
    ensure!(
        rules(&alerts).iter().map(|rule| text(&rule["alert"])).eq([
            NO_CYCLE, PAUSED, UPDATING, CYCLES, RESERVE, RULE, RESTLESS, FAILING, STUCK, DOWN, OVERLOADED
        ])
    );
    let grafana = manifest("grafana-dashboard.json")?;
    let console: Value =
        serde_json::from_str(text(&manifest("console-dashboard.yaml")?["data"]["descheduler.json"]))?;
    ensure!(!queries(&grafana).is_empty() && queries(&grafana) == queries(&console));

    KUBEVIRT.run(async |kubevirt| {
        let (cluster, prometheus) = (kubevirt.cluster(), kubevirt.cluster().prometheus());
        prometheus.load_rules(std::slice::from_ref(&alerts), Windows::AsWritten).await?;
        raised(cluster, &[NO_CYCLE]).await?;

        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let account = cluster.service_account("kube-system", "descheduler", everything).await?;
        let file = format!("--policy-config-file={}", cluster.write_file("policy.json", policy())?);
        let descheduler = cluster.start_as(
            &account,
            "descheduler",
            &[&file, "--descheduling-interval=1s", "--usage-step=10s"],
        )?;
        let scraping = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
        let scraper = cluster.service_account("monitoring", "prometheus", scraping).await?;
        // A ServiceMonitor logs in, and attaches the target's namespace, like this.
        let attach = json!({
            "bearer_token": scraper.token,
            "relabel_configs": [{"target_label": "namespace", "replacement": "kube-system"}],
        });
        prometheus
            .scrape_with("descheduler", (descheduler.address(), Process::SECURE_PORT).into(), attach)
            .await?;
        raised(cluster, &[]).await?;

        let unlucky = ["unlucky-a", "unlucky-b", "unlucky-c"];
        kubevirt.set_retry_backoff(Duration::ZERO);
        kubevirt.configure(json!({"migrations": {"parallelOutboundMigrationsPerNode": 5}})).await?;
        unlucky.iter().for_each(|vm| kubevirt.set_fault(vm, Some(Fault::FailsMidCopy)));
        let vm = |name| Vm::new("vms", name).on("n1");
        kubevirt.start(unlucky.map(vm).into_iter().chain([vm("restless")])).await?;
        eventually("one VM has moved four times", async || {
            ensure!(kubevirt.record().landings().len() >= 4, "{:#?}", kubevirt.record());
            Ok(())
        })
        .await?;
        let stay =
            json!({"metadata": {"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}});
        cluster.patch("virtualmachineinstances", "vms/restless", stay).await?;
        let labels = raised(cluster, &[RESTLESS, FAILING]).await?;
        let names_it = |labels: &Value| {
            labels["workload_namespace"] == "vms" && text(&labels["workload"]).contains("restless")
        };
        ensure!(labels.iter().any(names_it), "{labels:?}");
        let tenant = cluster.service_account("vms", "tenant", json!([])).await?;
        for token in [None, Some("made-up"), Some(&tenant.token)] {
            let page = scrape(&descheduler, token).await?;
            ensure!(page.contains("descheduler_moves_total") && !page.contains("restless"), "{page}");
        }

        for query in queries(&grafana) {
            eventually(&format!("{query} has data"), async || {
                let samples = prometheus.query(query).await?;
                ensure!(
                    !samples.is_empty() && samples.iter().all(|sample| sample["value"][1] != "NaN"),
                    "{samples:?}"
                );
                Ok(())
            })
            .await?;
        }

        let mut exposed: Value = serde_json::from_str(&policy())?;
        exposed["failoverHosts"] = json!(2);
        cluster.write_file("policy.json", exposed.to_string())?;
        raised(cluster, &[RESTLESS, FAILING, RESERVE]).await?;

        // The policy gives no source of usage.
        let blind = json!({
            "name": "blind",
            "pluginConfig": [{"name": "LoadAwareRebalance"}],
            "plugins": {"balance": {"enabled": ["LoadAwareRebalance"]}},
        });
        let mut failing: Value = serde_json::from_str(&policy())?;
        failing["profiles"] = json!([blind]);
        cluster.write_file("policy.json", failing.to_string())?;
        raised(cluster, &[RESTLESS, FAILING, CYCLES]).await?;

        let config = |name: &str| format!("machineconfiguration.openshift.io/{name}Config");
        let updating =
            json!({"metadata": {"annotations": {config("current"): "old", config("desired"): "new"}}});
        cluster.patch("nodes", "n2", updating).await?;
        raised(cluster, &[RESTLESS, FAILING, CYCLES, UPDATING]).await?;

        // The update drains `n2`, whose VM is too busy for it and cannot leave. Another fits no host.
        let rooted = Vm::new("vms", "rooted").on("n2").vcpus(8).usage(Usage::new(7.8, 1.0)).not_migratable();
        let license = async |licence: Value| {
            cluster.patch("nodes", "n2", json!({"metadata": {"labels": {"licence": licence}}})).await
        };
        license(json!("db")).await?;
        let rooted = rooted.spec(&["nodeSelector"], json!({"licence": "db"}));
        kubevirt.start([rooted, Vm::new("vms", "huge").memory_gib(64).stuck()]).await?;
        cluster.cordon("n2").await?;
        // This also wipes out the failed migrations.
        prometheus.backfill(Duration::from_secs(150), |_, _| ()).await?;
        failing["metricsProviders"] =
            json!([{"source": "Prometheus", "prometheus": {"url": prometheus.url()}}]);
        cluster.write_file("policy.json", failing.to_string())?;
        raised(cluster, &[RESTLESS, UPDATING, STUCK, DOWN, OVERLOADED]).await?;
        license(Value::Null).await?;
        raised(cluster, &[RESTLESS, UPDATING, STUCK, DOWN, OVERLOADED, RULE]).await?;
        license(json!("db")).await?;
        raised(cluster, &[RESTLESS, UPDATING, STUCK, DOWN, OVERLOADED]).await?;
        cluster.write_file("policy.json", "not a policy")?;
        raised(cluster, &[RESTLESS, PAUSED]).await?;
        descheduler.stop(Signal::KILL).await?;
        raised(cluster, &[NO_CYCLE]).await.map(drop)
    })
}
