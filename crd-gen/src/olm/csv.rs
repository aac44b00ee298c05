//! The ClusterServiceVersion: what OLM installs, and what the console shows.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use descheduler_core::resource::{ApprovalSpec, DEFAULT_NAMESPACE, MoveApproval};
use descheduler_operator::{ACCOUNT, NAME, rights};
use serde_json::{Map, Value, json};

use super::{DISPLAY_NAME, PACKAGE, PROVIDER, SUMMARY, VERSION, descriptors};
use crate::operator::{IMAGE, deployment_spec, namespace};

/// The first with ValidatingAdmissionPolicy v1, which guards the soft taints.
const OLDEST_KUBERNETES: &str = "1.30.0";

/// The console's form opens with the first.
const EXAMPLES: [&str; 3] = [
    include_str!("../../../manifests/examples/operator/follow-affinity-and-taints.yaml"),
    include_str!("../../../manifests/examples/operator/balance-virtual-machines.yaml"),
    include_str!("../../../manifests/examples/operator/balance-pods.yaml"),
];

/// Of these only `disconnected` holds: every image is named by digest, and nothing else is fetched.
/// The descheduler follows the cluster's TLS profile, but the operator's own port does not.
const FEATURES: [(&str, bool); 10] = [
    ("disconnected", true),
    ("fips-compliant", false),
    ("proxy-aware", false),
    ("tls-profiles", false),
    ("token-auth-aws", false),
    ("token-auth-azure", false),
    ("token-auth-gcp", false),
    ("cnf", false),
    ("cni", false),
    ("csi", false),
];

pub fn cluster_service_version(definition: &Value) -> Result<Value> {
    let modes = [
        ("OwnNamespace", true),
        ("SingleNamespace", false),
        ("MultiNamespace", false),
        ("AllNamespaces", true),
    ];
    let icon = BASE64_STANDARD.encode(include_str!("icon.svg"));
    Ok(json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {
            "name": format!("{PACKAGE}.v{VERSION}"),
            "labels": {"operatorframework.io/os.linux": "supported", "operatorframework.io/arch.amd64": "supported"},
            "annotations": annotations()?,
        },
        "spec": {
            "displayName": DISPLAY_NAME,
            "description": include_str!("description.md"),
            "provider": {"name": PROVIDER},
            "keywords": ["descheduler", "scheduling", "load balancing", "KubeVirt", "live migration", "DRS"],
            "icon": [{"mediatype": "image/svg+xml", "base64data": icon}],
            "version": VERSION,
            "maturity": "alpha",
            "minKubeVersion": OLDEST_KUBERNETES,
            "installModes": modes.map(|(mode, supported)| json!({"type": mode, "supported": supported})),
            "customresourcedefinitions": {"owned": [owned(definition)?, owned_approval()]},
            "relatedImages": [{"name": "descheduler", "image": IMAGE}],
            "install": {
                "strategy": "deployment",
                "spec": {
                    "deployments": [{"name": NAME, "label": {"name": NAME}, "spec": deployment_spec(IMAGE)}],
                    "permissions": [{"serviceAccountName": ACCOUNT, "rules": rights::operator_namespace_rules()}],
                    "clusterPermissions": [{"serviceAccountName": ACCOUNT, "rules": rights::operator_cluster_rules()}],
                },
            },
        },
    }))
}

fn annotations() -> Result<Map<String, Value>> {
    let mut examples = EXAMPLES.into_iter().map(example).collect::<Result<Vec<_>>>()?;
    examples.push(example_approval());
    let plain = [
        ("alm-examples", serde_json::to_string_pretty(&examples)?),
        ("capabilities", "Basic Install".into()),
        ("categories", "OpenShift Optional".into()),
        ("containerImage", IMAGE.into()),
        ("description", SUMMARY.into()),
        ("olm.skipRange", format!("<{VERSION}")),
        ("operatorframework.io/cluster-monitoring", "true".into()),
        ("operatorframework.io/initialization-resource", examples[0].to_string()),
        ("operatorframework.io/suggested-namespace", DEFAULT_NAMESPACE.into()),
        ("operatorframework.io/suggested-namespace-template", namespace().to_string()),
        ("console.openshift.io/operator-monitoring-default", "true".into()),
    ];
    let features =
        FEATURES.map(|(name, holds)| (format!("features.operators.openshift.io/{name}"), holds.to_string()));
    let all = plain.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(features);
    Ok(all.map(|(key, value)| (key, value.into())).collect())
}

/// Without its namespace: the resource belongs wherever the operator was installed.
fn example(text: &str) -> Result<Value> {
    let mut example: Value = serde_saphyr::from_str(text)?;
    example["metadata"] = json!({"name": example["metadata"]["name"]});
    Ok(example)
}

/// No move has this id, so creating it unchanged approves nothing.
fn example_approval() -> Value {
    let spec = ApprovalSpec {
        id: Some("0000000000".into()),
        pod: Some("prod/virt-launcher-db-x7k2p".into()),
        target: Some("worker-3".into()),
        ..ApprovalSpec::default()
    };
    json!(MoveApproval::new("move-db", spec))
}

fn owned_approval() -> Value {
    let definition = descheduler_core::resource::approval_definition();
    let version = &definition["spec"]["versions"][0];
    json!({
        "name": definition["metadata"]["name"],
        "kind": definition["spec"]["names"]["kind"],
        "version": version["name"],
        "displayName": "Move Approval",
        "description": version["schema"]["openAPIV3Schema"]["description"],
    })
}

fn owned(definition: &Value) -> Result<Value> {
    let version = &definition["spec"]["versions"][0];
    let schema = &version["schema"]["openAPIV3Schema"];
    let resources = [("Deployment", "descheduler"), ("ConfigMap", "cluster"), ("Service", "metrics")];
    Ok(json!({
        "name": definition["metadata"]["name"],
        "kind": definition["spec"]["names"]["kind"],
        "version": version["name"],
        "displayName": "Kube Descheduler",
        "description": schema["description"],
        "resources": resources.map(|(kind, name)| json!({"kind": kind, "name": name, "version": "v1"})),
        "specDescriptors": descriptors::of_spec(&schema["properties"]["spec"])?,
        "statusDescriptors": descriptors::of_status(&schema["properties"]["status"])?,
    }))
}
