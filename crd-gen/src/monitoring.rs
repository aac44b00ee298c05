//! `manifests/monitoring`: the dashboard, and the rules for clusters that run no operator.

use anyhow::Result;
use descheduler_operator::{
    builders::{map, named},
    rules,
};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::File;

pub fn files() -> Result<Vec<File>> {
    let mut metadata = named("descheduler-dashboard", Some("openshift-config-managed"));
    metadata.labels = map([("console.openshift.io/dashboard", "true")]);
    let data = map([("descheduler.json", pretty(&rules::console_dashboard())?)]);
    let console = json!(ConfigMap { metadata, data, ..Default::default() });
    Ok(vec![
        rule_file("alerts", rules::health_alerts())?,
        rule_file("load-rules", rules::recording_rules())?,
        rule_file("psi-alert", rules::psi_alert())?,
        File::yaml("manifests/monitoring/console-dashboard.yaml", &[console])?,
        File::text("manifests/monitoring/grafana-dashboard.json", pretty(&rules::grafana_dashboard())?),
    ])
}

fn rule_file(name: &str, group: Value) -> Result<File> {
    let rule = json!({
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": format!("descheduler-{name}")},
        "spec": {"groups": [group]},
    });
    File::yaml(format!("manifests/monitoring/{name}.yaml"), &[rule])
}

fn pretty(dashboard: &Value) -> Result<String> {
    Ok(serde_json::to_string_pretty(dashboard)? + "\n")
}
