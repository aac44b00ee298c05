//! Builders for the objects that most tests need. Each serializes to its manifest.

use serde::Serialize;
use serde_json::{Value, json};

use crate::exporters::{CPU_ANNOTATION, MEMORY_ANNOTATION, Usage};

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => drop(target.remove(&key)),
                    value => merge(target.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeBuilder(Value);

/// A Ready worker with 8 cores, 32 GiB and room for 110 pods.
pub fn node(name: &str) -> NodeBuilder {
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "KubeletReady",
        "lastHeartbeatTime": now, "lastTransitionTime": now,
    });
    let node = json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"conditions": [ready]},
    });
    NodeBuilder(node)
        .label("kubernetes.io/hostname", name)
        .label("kubernetes.io/os", "linux")
        .label("kubernetes.io/arch", "amd64")
        .label("node-role.kubernetes.io/worker", "")
        .size("8", "32Gi")
        .resource("pods", "110")
}

/// Nodes `n1`, `n2` and so on.
pub fn nodes(count: usize) -> impl Iterator<Item = NodeBuilder> {
    (1..=count).map(|number| node(&format!("n{number}")))
}

impl NodeBuilder {
    pub fn size(self, cpu: &str, memory: &str) -> Self {
        self.resource("cpu", cpu).resource("memory", memory)
    }

    /// Sets a resource's capacity, all of it allocatable.
    pub fn resource(self, name: &str, amount: &str) -> Self {
        self.with(json!({"status": {"capacity": {name: amount}, "allocatable": {name: amount}}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        push(&mut self.0["spec"]["taints"], json!({"key": key, "value": value, "effect": effect}));
        self
    }

    pub fn cordoned(self) -> Self {
        self.with(json!({"spec": {"unschedulable": true}}))
    }

    /// Anything else, as a merge patch of the Node.
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.0, patch);
        self
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct DeploymentBuilder(Value);

/// One replica labelled `app=<name>`, which requests nothing and runs no process.
pub fn deployment(namespace: &str, name: &str) -> DeploymentBuilder {
    DeploymentBuilder(json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "app", "image": "app:unset"}]},
            },
        },
    }))
}

impl DeploymentBuilder {
    pub fn replicas(mut self, count: usize) -> Self {
        self.0["spec"]["replicas"] = json!(count);
        self
    }

    pub fn requests(mut self, cpu: &str, memory: &str) -> Self {
        let container = &mut self.0["spec"]["template"]["spec"]["containers"][0];
        container["resources"]["requests"] = json!({"cpu": cpu, "memory": memory});
        self
    }

    /// What the exporters report for each replica.
    pub fn usage(self, usage: Usage) -> Self {
        self.annotation(CPU_ANNOTATION, &usage.cores.to_string())
            .annotation(MEMORY_ANNOTATION, &usage.bytes.to_string())
    }

    /// A label of the pods.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.template(json!({"metadata": {"labels": {key: value}}}))
    }

    /// An annotation of the pods.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.template(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Anything else, as a merge patch of the pods' spec.
    pub fn pod_spec(self, patch: Value) -> Self {
        self.template(json!({"spec": patch}))
    }

    fn template(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"]["template"], patch);
        self
    }
}

/// A PodDisruptionBudget called `app` over the pods labelled `app=<app>`.
pub fn budget(namespace: &str, app: &str, min_available: usize) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": app},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    })
}
