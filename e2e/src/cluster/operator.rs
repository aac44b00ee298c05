//! Our operator, installed as users install it.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Cluster;
use crate::process::Process;
use crate::wait::eventually;
use crate::{Json, paths, text};

pub const OPERATOR_NAMESPACE: &str = "openshift-kube-descheduler-operator";
pub(super) const OPERATOR: &str = "descheduler-operator";
const RESOURCE_KEY: &str = "openshift-kube-descheduler-operator/cluster";

impl Cluster {
    /// Runs `kubectl apply -k manifests/operator`, and waits until the operator is ready.
    pub async fn install_operator(&self) -> Result<Process> {
        self.apply_operator_manifests().await?;
        self.operator().await
    }

    pub(super) async fn apply_operator_manifests(&self) -> Result<()> {
        self.kubectl(&["apply", "-k", &paths::repository("manifests/operator").to_string_lossy()])
            .await
            .map(drop)
    }

    /// The operator's process, once it is ready.
    pub async fn operator(&self) -> Result<Process> {
        self.process_of(&format!("{OPERATOR_NAMESPACE}/{OPERATOR}")).await
    }

    /// The process of the descheduler that the operator runs, once its rollout is complete.
    pub async fn descheduler_process(&self) -> Result<Process> {
        self.process_of(&format!("{OPERATOR_NAMESPACE}/descheduler")).await
    }

    /// The `KubeDescheduler` that the operator reads.
    pub async fn kube_descheduler(&self) -> Result<Value> {
        self.get("kubedeschedulers", RESOURCE_KEY).await
    }

    /// What the operator's descheduler has stored in its status ConfigMap.
    pub async fn descheduler_status(&self) -> Result<Value> {
        let stored = self.get("configmaps", &format!("{OPERATOR_NAMESPACE}/descheduler-status")).await?;
        serde_json::from_str(text(&stored["data"]["status.json"])).context("no status is stored")
    }

    /// Gives the `KubeDescheduler` this spec, and waits until the operator has applied it.
    pub async fn configure(&self, spec: Value) -> Result<Value> {
        self.set_spec(spec).await?;
        self.observed().await
    }

    /// Creates or changes the `KubeDescheduler`, and waits for nothing.
    pub async fn set_spec(&self, spec: Value) -> Result<Value> {
        self.apply(json!({
            "apiVersion": "operator.openshift.io/v1", "kind": "KubeDescheduler",
            "metadata": {"namespace": OPERATOR_NAMESPACE, "name": "cluster"}, "spec": spec,
        }))
        .await
    }

    /// Waits until the `KubeDescheduler`'s status is about its latest spec.
    pub async fn observed(&self) -> Result<Value> {
        eventually("the operator has seen the spec", async || {
            let resource = self.kube_descheduler().await?;
            let (generation, status) = (&resource["metadata"]["generation"], &resource["status"]);
            ensure!(
                status["observedGeneration"] == *generation,
                "generation {generation} has status {status}"
            );
            Ok(resource)
        })
        .await
    }

    /// Waits until a condition of the `KubeDescheduler` has this status, and returns the condition.
    pub async fn reports(&self, condition: &str, status: &str) -> Result<Value> {
        eventually(&format!("{condition} is {status}"), async || {
            let resource = self.kube_descheduler().await?;
            ensure!(
                resource.condition(condition)["status"] == status,
                "{:#}",
                resource["status"]["conditions"]
            );
            Ok(resource.condition(condition).clone())
        })
        .await
    }
}
