//! The operator's own installation, for kustomize here and for OLM's bundle.

use anyhow::Result;
use descheduler_core::resource::{self, DEFAULT_NAMESPACE};
use descheduler_operator::{ACCOUNT, NAME, PORT, pod, rights};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use crate::File;

/// Stands for the image of both binaries, which whoever installs must name.
pub const IMAGE: &str = "descheduler:unset";

pub fn files() -> Result<Vec<File>> {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT}});
    let rbac = [
        vec![account],
        grant("ClusterRole", ACCOUNT, rights::operator_cluster_rules()),
        grant("Role", ACCOUNT, rights::operator_namespace_rules()),
    ];
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": NAME, "labels": {"name": NAME}},
        "spec": deployment_spec(IMAGE),
    });
    Ok(vec![
        File::yaml("manifests/operator/crd.yaml", &[resource::definition()])?,
        File::yaml("manifests/operator/namespace.yaml", &[namespace()])?,
        File::yaml("manifests/operator/rbac.yaml", &rbac.concat())?,
        File::yaml("manifests/operator/deployment.yaml", &[deployment])?,
    ])
}

pub fn namespace() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {
            "name": DEFAULT_NAMESPACE,
            "labels": {
                "openshift.io/cluster-monitoring": "true",
                "pod-security.kubernetes.io/enforce": "restricted",
            },
        },
    })
}

/// A role of `kind` and its binding, both named after the account. Kustomize fills in the namespaces.
pub fn grant(kind: &str, account: &str, rules: Vec<PolicyRule>) -> Vec<Value> {
    let group = "rbac.authorization.k8s.io";
    let (api_version, metadata) = (format!("{group}/v1"), json!({"name": account}));
    vec![
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": kind, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account}],
        }),
    ]
}

/// The `spec` of the operator's Deployment, which names no namespace.
pub fn deployment_spec(image: &str) -> Value {
    let probe = |path, period| json!({"httpGet": {"path": path, "port": PORT, "scheme": "HTTPS"}, "periodSeconds": period, "timeoutSeconds": 5});
    json!({
        "replicas": 1,
        "selector": {"matchLabels": {"name": NAME}},
        "template": {
            "metadata": {"labels": {"name": NAME}, "annotations": {"openshift.io/required-scc": "restricted-v2"}},
            "spec": {
                "serviceAccountName": ACCOUNT,
                "securityContext": pod::security(),
                "containers": [{
                    "name": NAME,
                    "image": image,
                    "command": ["/bin/descheduler-operator"],
                    "env": [
                        {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
                        {"name": "RELATED_IMAGE_OPERAND_IMAGE", "value": image},
                    ],
                    "ports": [{"name": "https", "containerPort": PORT}],
                    "readinessProbe": probe("/readyz", 5),
                    "livenessProbe": probe("/healthz", 30),
                    "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
                    "securityContext": pod::container_security(),
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                }],
            },
        },
    })
}
