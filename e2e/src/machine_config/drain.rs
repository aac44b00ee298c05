//! An update that drains each node before it reboots, with the marks that the real operator leaves.

use std::time::{Duration, Instant};

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use super::controller::{DESIRED, STATE, annotation};
use super::{MachineConfigs, Stalls};
use crate::cluster::status_code;
use crate::{Json, text};

const DESIRED_DRAIN: &str = "machineconfiguration.openshift.io/desiredDrain";
const APPLIED_DRAIN: &str = "machineconfiguration.openshift.io/lastAppliedDrain";
const UPDATE_TAINT: &str = "UpdateInProgress";
/// The real one waits five seconds after a refusal.
const EVICT_AGAIN_AFTER: Duration = Duration::from_secs(2);

impl MachineConfigs {
    /// Takes the first of the nodes that are `behind` one step on. Returns whether it changed a node.
    pub(super) async fn drain_and_reboot(
        &self,
        pool: &Value,
        nodes: &[Value],
        behind: &[&Value],
        target: &Value,
        stalls: Stalls,
    ) -> Result<bool> {
        let is_paused = pool["spec"]["paused"] == true;
        for node in behind {
            let has_to_wait = annotation(node, DESIRED) != target.name();
            if !is_paused && self.set_update_taint(node, has_to_wait).await? {
                return Ok(true);
            }
        }
        let Some(&node) = behind.first() else { return Ok(false) };
        let drain = format!("drain-{}", target.name());
        if annotation(node, DESIRED) != target.name() {
            // The pool's `maxUnavailable` is 1.
            if is_paused || nodes.iter().any(|node| is_cordoned(node) || !is_ready(node)) {
                return Ok(false);
            }
            self.annotate(node, json!({DESIRED: target.name(), STATE: "Working", DESIRED_DRAIN: drain}))
                .await?;
        } else if !is_cordoned(node) {
            self.cluster.cordon(node.name()).await?;
        } else if annotation(node, APPLIED_DRAIN) != drain {
            if !self.evict_pods(node).await? {
                return Ok(false);
            }
            self.cluster.kubelet().set_ready(node.name(), false).await?;
            self.annotate(node, json!({APPLIED_DRAIN: drain})).await?;
        } else if stalls.reboots {
            return Ok(false);
        } else {
            let uncordon = format!("uncordon-{}", target.name());
            self.cluster.kubelet().set_ready(node.name(), true).await?;
            self.cluster.uncordon(node.name()).await?;
            self.annotate(node, json!({DESIRED_DRAIN: uncordon, APPLIED_DRAIN: uncordon})).await?;
            self.boot(node, target).await?;
            self.state.lock().unwrap().rebooted.push(node.name().to_owned());
        }
        Ok(true)
    }

    /// Returns whether it changed the node.
    async fn set_update_taint(&self, node: &Value, is_wanted: bool) -> Result<bool> {
        let mut taints = node["spec"]["taints"].items().to_vec();
        if taints.iter().any(|taint| taint["key"] == UPDATE_TAINT) == is_wanted {
            return Ok(false);
        }
        taints.retain(|taint| taint["key"] != UPDATE_TAINT);
        taints.extend(is_wanted.then(|| json!({"key": UPDATE_TAINT, "effect": "PreferNoSchedule"})));
        let version = &node["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        self.cluster.patch("nodes", node.name(), patch).await?;
        Ok(true)
    }

    /// Returns whether none is left.
    async fn evict_pods(&self, node: &Value) -> Result<bool> {
        let mut pods = self.cluster.list("pods", "").await?;
        pods.retain(|pod| pod["spec"]["nodeName"] == node.name() && !belongs_to_its_node(pod));
        let last_try = self.state.lock().unwrap().last_eviction;
        if last_try.is_some_and(|tried| tried.elapsed() < EVICT_AGAIN_AFTER) {
            return Ok(pods.is_empty());
        }
        self.state.lock().unwrap().last_eviction = Some(Instant::now());
        for pod in &pods {
            let metadata = json!({"namespace": pod.namespace(), "name": pod.name()});
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
            let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", pod.namespace(), pod.name());
            match self.cluster.call(Method::POST, &path, "application/json", &eviction).await {
                // KubeVirt refuses with 429 until the VM has left, as a budget does.
                Err(error) if !matches!(status_code(&error), Some(404 | 429)) => return Err(error),
                _ => {}
            }
        }
        Ok(pods.is_empty())
    }
}

fn belongs_to_its_node(pod: &Value) -> bool {
    let owners = pod["metadata"]["ownerReferences"].items();
    owners.iter().any(|owner| matches!(text(&owner["kind"]), "DaemonSet" | "Node"))
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

fn is_ready(node: &Value) -> bool {
    node.condition("Ready")["status"] == "True"
}
