//! One pass: render, roll out, report.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use serde_json::{Value, json};

use super::{CONFIGS, DRAINS, GROUP, MachineConfigs, POOLS, ROLE, Stalls};
use crate::{Json, text};

const CURRENT: &str = "machineconfiguration.openshift.io/currentConfig";
pub(super) const DESIRED: &str = "machineconfiguration.openshift.io/desiredConfig";
pub(super) const STATE: &str = "machineconfiguration.openshift.io/state";

impl MachineConfigs {
    pub(super) async fn run_pass(&self) -> Result<()> {
        let _pass = self.pass.lock().await;
        let mut pools = self.cluster.list(POOLS, "").await?;
        let configs = self.cluster.list(CONFIGS, "").await?;
        let mut nodes = self.cluster.list("nodes", "").await?;
        let stalls = self.state.lock().unwrap().stalls;
        // A node belongs to the first pool that selects it.
        pools.sort_by_key(|pool| (pool.name() != "master", pool.name() == "worker"));
        for pool in &pools {
            let members: Vec<Value> =
                nodes.extract_if(.., |node| selects(&pool["spec"]["nodeSelector"], node)).collect();
            if stalls.rendering || !self.render(pool, &configs).await? {
                let target = &pool["spec"]["configuration"]["name"];
                let target = configs.iter().find(|config| config.name() == target).unwrap_or(&Value::Null);
                if !self.roll_out(pool, &members, target, stalls).await? {
                    self.report(pool, &members, stalls).await?;
                }
            }
        }
        Ok(())
    }

    /// Returns whether the pool got a new target.
    async fn render(&self, pool: &Value, configs: &[Value]) -> Result<bool> {
        let selector = &pool["spec"]["machineConfigSelector"];
        let mut sources: Vec<&Value> = configs.iter().filter(|config| selects(selector, config)).collect();
        sources.sort_by_key(|config| (config["metadata"]["labels"][ROLE] != "worker", config.name()));
        let arguments: Vec<&str> =
            sources.iter().flat_map(|config| config["spec"]["kernelArguments"].items()).map(text).collect();
        let mut hash = DefaultHasher::new();
        arguments.hash(&mut hash);
        let name = format!("rendered-{}-{:x}", pool.name(), hash.finish());

        let sources: Vec<Value> = sources.iter().map(|config| json!({"name": config.name()})).collect();
        let configuration = json!({"name": name, "source": sources});
        if pool["spec"]["configuration"] == configuration {
            return Ok(false);
        }
        let rendered = json!({
            "apiVersion": format!("{GROUP}/v1"), "kind": "MachineConfig",
            "metadata": {"name": name}, "spec": {"kernelArguments": arguments},
        });
        self.cluster.apply(rendered).await?;
        self.cluster.patch(POOLS, pool.name(), json!({"spec": {"configuration": configuration}})).await?;
        Ok(true)
    }

    /// Returns whether it changed a node.
    async fn roll_out(&self, pool: &Value, nodes: &[Value], target: &Value, stalls: Stalls) -> Result<bool> {
        let behind: Vec<_> = nodes.iter().filter(|node| annotation(node, CURRENT) != target.name()).collect();
        let Some(&next) = behind.first() else { return Ok(false) };
        if pool["status"]["configuration"].is_null() || annotation(next, CURRENT).is_empty() {
            // Nodes are installed with their pool's config.
            for node in behind {
                self.boot(node, target).await?;
            }
        } else if annotation(pool, DRAINS) == "true" {
            return self.drain_and_reboot(pool, nodes, &behind, target, stalls).await;
        } else if annotation(next, DESIRED) == target.name() && !stalls.reboots {
            self.boot(next, target).await?;
            self.state.lock().unwrap().rebooted.push(next.name().to_owned());
        } else if annotation(next, DESIRED) != target.name() && pool["spec"]["paused"] != true {
            self.annotate(next, json!({DESIRED: target.name(), STATE: "Working"})).await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub(super) async fn boot(&self, node: &Value, config: &Value) -> Result<()> {
        let arguments =
            config["spec"]["kernelArguments"].items().iter().flat_map(|entry| text(entry).split(' '));
        // Without an argument the kernel's default holds, which is the test's to set.
        if let Some(psi) = arguments.filter_map(|argument| argument.strip_prefix("psi=")).next_back() {
            self.cluster.load().set_psi(node.name(), psi == "1");
        }
        self.annotate(node, json!({CURRENT: config.name(), DESIRED: config.name(), STATE: "Done"})).await
    }

    pub(super) async fn annotate(&self, node: &Value, annotations: Value) -> Result<()> {
        self.cluster
            .patch("nodes", node.name(), json!({"metadata": {"annotations": annotations}}))
            .await
            .map(drop)
    }

    async fn report(&self, pool: &Value, nodes: &[Value], stalls: Stalls) -> Result<()> {
        let target = &pool["spec"]["configuration"];
        let updated = nodes.iter().filter(|node| annotation(node, CURRENT) == target["name"]).count();
        let unavailable = nodes
            .iter()
            .filter(|node| node["spec"]["unschedulable"] == true || annotation(node, STATE) == "Working")
            .count();
        let done = updated == nodes.len() && unavailable == 0;
        let condition = |kind, holds| {
            let status = if holds { "True" } else { "False" };
            match pool.condition(kind) {
                unchanged if unchanged["status"] == status => unchanged.clone(),
                _ => json!({"type": kind, "status": status, "lastTransitionTime": jiff::Timestamp::now()}),
            }
        };
        let status = json!({
            "configuration": if updated == nodes.len() { target } else { &pool["status"]["configuration"] },
            "machineCount": nodes.len(),
            "updatedMachineCount": updated,
            "unavailableMachineCount": unavailable,
            "conditions": [
                condition("Updated", done),
                condition("Updating", !done && pool["spec"]["paused"] != true),
                condition("Degraded", stalls.degraded),
            ],
        });
        if pool["status"] != status {
            self.cluster.patch_status(POOLS, pool.name(), status).await?;
        }
        Ok(())
    }
}

pub(super) fn annotation<'a>(node: &'a Value, key: &str) -> &'a str {
    text(&node["metadata"]["annotations"][key])
}

/// Knows the two operators that [`super::pool`] uses.
fn selects(selector: &Value, object: &Value) -> bool {
    selector["matchExpressions"].items().iter().all(|term| {
        let label = &object["metadata"]["labels"][text(&term["key"])];
        if term["operator"] == "Exists" { label.is_string() } else { term["values"].items().contains(label) }
    })
}
