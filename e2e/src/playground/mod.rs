//! What `make cluster` adds to the demo's cluster, so that guides written for OpenShift can be followed on it.

mod logs;
mod machines;
mod monitoring;

use std::collections::HashSet;
use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::Json as _;
use crate::cluster::{Cluster, OPERATOR_NAMESPACE};
use crate::exporters::Usage;
use crate::kubevirt::KubeVirt;
use crate::kubevirt::monday::WEBHOOK;
use crate::machine_config::MachineConfigs;
use crate::process::Process;

const PASS_INTERVAL: Duration = Duration::from_millis(500);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// The two forms of `oc` that guides use and kubectl lacks.
const OC: &str = r#"#!/bin/sh
case $1 in
  adm) shift ;;
  project) [ $# -eq 2 ] && exec kubectl config set-context --current --namespace "$2" ;;
esac
exec kubectl "$@"
"#;

/// The cluster needs Prometheus, and the definitions of PrometheusRule and the machine config kinds.
/// Returns the path of an `oc`, which runs the `kubectl` on the `PATH`.
pub async fn furnish(kubevirt: &KubeVirt) -> Result<PathBuf> {
    let cluster = kubevirt.cluster();
    // OpenShift's default.
    kubevirt.configure(json!({"evictionStrategy": "LiveMigrate"})).await?;
    MachineConfigs::install(cluster).await?;
    logs::serve(cluster).await?;
    monitoring::install(cluster).await?;
    route_placement(cluster);
    if !kubevirt.is_real() {
        machines::install(cluster).await?;
    }
    let oc = cluster.write_file("bin/oc", OC)?;
    set_permissions(&oc, Permissions::from_mode(0o755))?;
    Ok(oc.into())
}

/// Lets the API server reach the placement webhook, each time that someone turns it on.
fn route_placement(cluster: &Cluster) {
    let (task, key) = (cluster.clone(), format!("{OPERATOR_NAMESPACE}/{WEBHOOK}"));
    cluster.spawn(async move {
        let (mut routed, mut last_error) = (HashSet::new(), None);
        loop {
            let outcome = match task.get("services", &key).await {
                Ok(service) if routed.insert(service["spec"]["clusterIP"].to_string()) => {
                    task.route(service).await
                }
                _ => Ok(()),
            };
            end_pass(outcome, &mut last_error).await;
        }
    });
}

/// Takes the full hosts past the default `cpuLimit`, now and for the week that forecasts and `replay` read.
/// It must come before [`furnish`], as a rule that records the present makes Prometheus refuse the past.
pub async fn record_a_busy_week(kubevirt: &KubeVirt) -> Result<()> {
    let cluster = kubevirt.cluster();
    for vm in cluster.list("virtualmachineinstances", "").await? {
        cluster.load().set(&vm.key(), Usage::new(0.97, 1.5));
    }
    cluster.prometheus().backfill(WEEK, |_, _| {}).await
}

/// `descheduler ui`, which runs until this is dropped.
pub struct Console {
    /// With its token.
    pub address: String,
    _process: Process,
}

pub async fn serve_console(cluster: &Cluster, kubeconfig: &str) -> Result<Console> {
    let sandbox = cluster.sandbox();
    let mut command = sandbox.command(crate::paths::binary("descheduler")?);
    command.args(["ui", "--kubeconfig", kubeconfig, "--prometheus-url", cluster.prometheus().url()]);
    let process = sandbox.start(&format!("ui-{}", sandbox.next_number()), &mut command, sandbox.address())?;
    let address = process.logged("/?token=").await?.trim().to_owned();
    Ok(Console { address, _process: process })
}

/// Prints an error unless it is the same as the last, and waits until the next pass is due.
async fn end_pass(outcome: Result<()>, last_error: &mut Option<String>) {
    let error = outcome.err().map(|error| format!("{error:#}"));
    if let Some(news) = error.as_ref().filter(|_| error != *last_error) {
        eprintln!("A stand-in will try again: {news}");
    }
    *last_error = error;
    tokio::time::sleep(PASS_INTERVAL).await;
}
