//! Nodes, namespaces and the pods on them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::{Value, json};

use super::Cluster;
use super::objects::unless;
use super::operator::{OPERATOR, OPERATOR_NAMESPACE};
use crate::builders::NodeBuilder;
use crate::kubelet::LINGER_ANNOTATION;
use crate::wait::eventually;
use crate::{Json, text};

/// Owners come before what they own, so that nothing is made again.
const WORKLOAD_RESOURCES: [&str; 8] = [
    "cronjobs",
    "jobs",
    "deployments",
    "replicasets",
    "statefulsets",
    "daemonsets",
    "poddisruptionbudgets",
    "pods",
];

impl Cluster {
    pub async fn add_nodes(&self, nodes: impl IntoIterator<Item = NodeBuilder>) -> Result<()> {
        for node in nodes {
            self.create(node).await?;
        }
        Ok(())
    }

    pub async fn cordon(&self, node: &str) -> Result<()> {
        self.set_unschedulable(node, true).await
    }

    pub async fn uncordon(&self, node: &str) -> Result<()> {
        self.set_unschedulable(node, false).await
    }

    /// Also sets the taint that mirrors the field, so that nobody has to wait for the node controller.
    async fn set_unschedulable(&self, name: &str, unschedulable: bool) -> Result<()> {
        let mirror = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
        loop {
            let node = self.get("nodes", name).await?;
            let mut taints = node["spec"]["taints"].items().to_vec();
            taints.retain(|taint| taint["key"] != mirror["key"]);
            taints.extend(unschedulable.then(|| mirror.clone()));
            let patch = json!({
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "spec": {"unschedulable": unschedulable, "taints": taints},
            });
            if unless(409, self.patch("nodes", name, patch).await)?.is_some() {
                return Ok(());
            }
        }
    }

    /// Creates a namespace, unless it exists, ready to take pods.
    pub async fn namespace(&self, name: &str) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let metadata = json!({"namespace": name, "name": "default"});
        for object in [namespace, json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})]
        {
            unless(409, self.create(object).await)?;
        }
        Ok(())
    }

    /// Applies a Deployment and its namespace, and waits until its pods are ready.
    pub async fn deploy(&self, deployment: impl Serialize) -> Result<()> {
        let deployment = serde_json::to_value(deployment)?;
        self.namespace(deployment.namespace()).await?;
        self.rolled_out(&self.apply(deployment).await?.key()).await.map(drop)
    }

    /// Deploys while all but these nodes are cordoned, so that the pods crowd onto them.
    pub async fn deploy_on(&self, crowded: &[&str], deployment: impl Serialize) -> Result<()> {
        let mut others = self.list("nodes", "").await?;
        others.retain(|node| !crowded.contains(&node.name()) && node["spec"]["unschedulable"] != true);
        try_join_all(others.iter().map(|node| self.cordon(node.name()))).await?;
        self.deploy(deployment).await?;
        try_join_all(others.iter().map(|node| self.uncordon(node.name()))).await.map(drop)
    }

    /// Waits until a Deployment has all its replicas, and only those, ready at its latest spec.
    pub async fn rolled_out(&self, key: &str) -> Result<Value> {
        eventually(&format!("Deployment {key} has rolled out"), async || {
            let deployment = self.get("deployments", key).await?;
            let status = &deployment["status"];
            let wanted = deployment["spec"]["replicas"].as_u64().unwrap_or(1);
            let counts = ["replicas", "updatedReplicas", "readyReplicas"];
            ensure!(
                status["observedGeneration"] == deployment["metadata"]["generation"]
                    && counts.iter().all(|count| status[count].as_u64().unwrap_or(0) == wanted),
                "{wanted} are wanted, and its status is {status}"
            );
            Ok(deployment)
        })
        .await
    }

    /// The pods of a namespace (of all for `""`) that run and are not being deleted.
    pub async fn running_pods(&self, namespace: &str) -> Result<Vec<Value>> {
        let mut pods = self.list("pods", namespace).await?;
        pods.retain(|pod| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        });
        Ok(pods)
    }

    /// How many of [`Self::running_pods`] each node holds. Empty nodes are absent.
    pub async fn placement(&self, namespace: &str) -> Result<BTreeMap<String, usize>> {
        let mut counts = BTreeMap::new();
        for pod in self.running_pods(namespace).await? {
            *counts.entry(text(&pod["spec"]["nodeName"]).to_owned()).or_default() += 1;
        }
        Ok(counts)
    }

    /// Says that a running pod's first container has restarted so many times.
    pub async fn set_restarts(&self, pod: &Value, count: u32) -> Result<()> {
        let mut containers = pod["status"]["containerStatuses"].clone();
        containers[0]["restartCount"] = json!(count);
        self.patch_status("pods", &pod.key(), json!({"containerStatuses": containers})).await.map(drop)
    }

    /// Makes the cluster fit for the next test. It ends what [`Self::start_as`] started, deletes every
    /// KubeDescheduler, its history and every workload but the operator, restores the first nodes, clears the load
    /// and forgets the audit log. Namespaces, RBAC and other objects stay.
    pub async fn reset(&self) -> Result<()> {
        self.end_programs().await?;
        let custom = self.serves("kubedeschedulers").await?.then_some("kubedeschedulers");
        if let Some(resource) = custom {
            eventually("no KubeDescheduler is left", async || self.delete_all(resource).await).await?;
            self.swept().await?;
        }
        eventually("no workload is left", async || {
            let mut outcome = Ok(());
            for resource in WORKLOAD_RESOURCES {
                outcome = outcome.and(self.delete_all(resource).await);
            }
            outcome
        })
        .await?;
        if custom.is_some() {
            self.delete("configmaps", &format!("{OPERATOR_NAMESPACE}/descheduler-status")).await?;
        }
        eventually("no node is left", async || self.delete_all("nodes").await).await?;
        self.add_nodes(self.0.first_nodes.clone()).await?;
        self.load().clear();
        self.forget_audit();
        Ok(())
    }

    /// Waits until the operator, if one runs, has removed the last of what a deleted resource left.
    async fn swept(&self) -> Result<()> {
        eventually("the operator has swept up", async || {
            let operator = self.find("deployments", &format!("{OPERATOR_NAMESPACE}/{OPERATOR}")).await?;
            let account = format!("{OPERATOR_NAMESPACE}/openshift-descheduler-operand");
            let last = self.find("serviceaccounts", &account).await?;
            ensure!(last.is_none() || operator.is_none_or(|it| it["spec"]["replicas"] == 0));
            Ok(())
        })
        .await
    }

    /// Deletes all but the operator's own, and fails if there was any.
    async fn delete_all(&self, resource: &str) -> Result<()> {
        let mut objects = self.list(resource, "").await?;
        objects.retain(|object| {
            !(object.namespace() == OPERATOR_NAMESPACE && object.name().starts_with(OPERATOR))
        });
        try_join_all(objects.iter().map(async |object| {
            if object["metadata"]["annotations"][LINGER_ANNOTATION].is_string() {
                let release = json!({"metadata": {"annotations": {LINGER_ANNOTATION: null}}});
                self.patch(resource, &object.key(), release).await?;
            }
            self.delete(resource, &object.key()).await
        }))
        .await?;
        ensure!(objects.is_empty(), "{resource}: {:?}", objects.iter().map(Json::key).collect::<Vec<_>>());
        Ok(())
    }
}
