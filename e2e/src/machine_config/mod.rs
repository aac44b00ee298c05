//! A stand-in for the Machine Config Operator.
//!
//! It merges each pool's MachineConfigs, rolls the result out one node at a time, and switches a node's
//! pressure series as its kernel arguments say. A reboot takes a moment. In a pool that is annotated
//! [`DRAINS`], each node is drained first.

mod controller;
mod drain;
mod story;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::wait::eventually;
use crate::{Json, text};

pub const CONFIGS: &str = "machineconfigs";
pub const POOLS: &str = "machineconfigpools";
/// An annotation for a pool, with the value `true`.
pub const DRAINS: &str = "stand-in.test/drains";
const GROUP: &str = "machineconfiguration.openshift.io";
const ROLE: &str = "machineconfiguration.openshift.io/role";
const PASS_INTERVAL: Duration = Duration::from_millis(250);

/// The CustomResourceDefinitions, for [`crate::cluster::Builder::objects`].
pub fn definitions() -> [Value; 2] {
    let mut pools = open_definition(GROUP, "MachineConfigPool", "Cluster");
    pools["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    pools["spec"]["names"]["shortNames"] = json!(["mcp"]);
    let column = |kind| json!({"name": kind, "type": "string", "jsonPath": format!(r#".status.conditions[?(@.type=="{kind}")].status"#)});
    pools["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!(["Updated", "Updating", "Degraded"].map(column));
    [open_definition(GROUP, "MachineConfig", "Cluster"), pools]
}

/// The definition of a `v1` kind that takes any fields.
pub fn open_definition(group: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// A MachineConfig that gives the nodes of `role` a kernel argument.
pub fn config(name: &str, role: &str, argument: &str) -> Value {
    json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": "MachineConfig",
        "metadata": {"name": name, "labels": {ROLE: role}},
        "spec": {"kernelArguments": [argument]},
    })
}

/// The pool of the nodes that have this role. As on OpenShift, a custom one takes worker configs too.
pub fn pool(role: &str) -> Value {
    let roles = if role == "master" { vec![role] } else { vec!["worker", role] };
    let node_label = format!("node-role.kubernetes.io/{role}");
    json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": "MachineConfigPool",
        "metadata": {"name": role},
        "spec": {
            "machineConfigSelector": {"matchExpressions": [{"key": ROLE, "operator": "In", "values": roles}]},
            "nodeSelector": {"matchExpressions": [{"key": node_label, "operator": "Exists"}]},
        },
    })
}

/// The pools `master` and `worker` as OpenShift 4.20 makes them, with PSI off.
pub fn stock() -> Vec<Value> {
    let with_psi_off = |role| [pool(role), config(&format!("97-{role}-generated-kubelet"), role, "psi=0")];
    ["master", "worker"].into_iter().flat_map(with_psi_off).collect()
}

/// What the stand-in can be told to stall.
#[derive(Clone, Copy, Default)]
pub struct Stalls {
    /// New configs are not rendered.
    pub rendering: bool,
    /// A node that begins to reboot does not come back.
    pub reboots: bool,
    /// Every pool reports `Degraded`.
    pub degraded: bool,
}

#[derive(Default)]
struct State {
    stalls: Stalls,
    rebooted: Vec<String>,
    last_eviction: Option<Instant>,
    last_error: Option<String>,
}

#[derive(Clone)]
pub struct MachineConfigs {
    cluster: Cluster,
    state: Arc<Mutex<State>>,
    pass: Arc<tokio::sync::Mutex<()>>,
}

impl MachineConfigs {
    /// Starts the stand-in, with the [`stock`] pools, on a cluster that has [`definitions`] or the real ones.
    pub async fn install(cluster: &Cluster) -> Result<Self> {
        let stand_in = Self { cluster: cluster.clone(), state: Arc::default(), pass: Arc::default() };
        let task = stand_in.clone();
        cluster.spawn(async move {
            loop {
                let outcome = task.run_pass().await;
                task.state.lock().unwrap().last_error = outcome.err().map(|error| format!("{error:#}"));
                tokio::time::sleep(PASS_INTERVAL).await;
            }
        });
        stand_in.reset(stock()).await?;
        Ok(stand_in)
    }

    /// Replaces all pools and configs with these, as though the nodes had been installed with them.
    pub async fn reset(&self, objects: Vec<Value>) -> Result<()> {
        {
            let _between_passes = self.pass.lock().await;
            for resource in [POOLS, CONFIGS] {
                for object in self.cluster.list(resource, "").await? {
                    self.cluster.delete(resource, object.name()).await?;
                }
            }
            for object in objects {
                self.cluster.create(object).await?;
            }
            *self.state.lock().unwrap() = State::default();
        }
        self.rolled_out().await
    }

    pub fn stall(&self, stalls: Stalls) {
        self.state.lock().unwrap().stalls = stalls;
    }

    /// The nodes that have rebooted, in order.
    pub fn rebooted(&self) -> Vec<String> {
        self.state.lock().unwrap().rebooted.clone()
    }

    /// Waits until every node runs the config that its pool has rendered.
    pub async fn rolled_out(&self) -> Result<()> {
        eventually("every pool is up to date", async || {
            for pool in self.cluster.list(POOLS, "").await? {
                let (target, status) = (text(&pool["spec"]["configuration"]["name"]), &pool["status"]);
                let last_error = self.state.lock().unwrap().last_error.clone();
                ensure!(status["configuration"]["name"] == target, "{status}; last error: {last_error:?}");
            }
            Ok(())
        })
        .await
    }
}
