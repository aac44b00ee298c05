//! Minimal definitions of KubeVirt's kinds. Like the real ones, they prune what they do not know.

use serde_json::{Value, json};

use super::Release;

/// The CustomResourceDefinitions of the current release, for [`crate::cluster::Builder::objects`].
pub fn definitions() -> [Value; 4] {
    [machine(), vmi(), migration(Release::Current), config()]
}

fn machine() -> Value {
    definition("VirtualMachine", "vm", json!({"runStrategy": string(), "template": free()}), json!({}), &[])
}

fn vmi() -> Value {
    let spec = json!({
        "affinity": free(),
        "architecture": string(),
        "domain": free(),
        "evictionStrategy": string(),
        "networks": list(),
        "nodeSelector": free(),
        "priorityClassName": string(),
        "tolerations": list(),
        "topologySpreadConstraints": list(),
        "volumes": list(),
    });
    let status = json!({
        "conditions": list(),
        "evacuationNodeName": string(),
        "memory": free(),
        "migrationMethod": string(),
        "migrationState": free(),
        "nodeName": string(),
        "phase": string(),
        "selinuxContext": string(),
        "volumeStatus": list(),
    });
    let columns = [("Phase", ".status.phase"), ("NodeName", ".status.nodeName")];
    definition("VirtualMachineInstance", "vmi", spec, status, &columns)
}

pub(super) fn migration(release: Release) -> Value {
    let mut spec = json!({"vmiName": string()});
    if release == Release::Current {
        spec["addedNodeSelector"] = json!({"type": "object", "additionalProperties": string()});
        spec["priority"] = string();
    }
    let status = json!({
        "conditions": list(),
        "migrationState": free(),
        "phase": string(),
        "phaseTransitionTimestamps": list(),
    });
    let columns = [("Phase", ".status.phase"), ("VMI", ".spec.vmiName")];
    with_status(definition("VirtualMachineInstanceMigration", "vmim", spec, status, &columns))
}

fn config() -> Value {
    let status =
        json!({"defaultArchitecture": string(), "observedKubeVirtVersion": string(), "phase": string()});
    let columns = [("Phase", ".status.phase")];
    with_status(definition("KubeVirt", "kv", json!({"configuration": free()}), status, &columns))
}

fn definition(kind: &str, short: &str, spec: Value, status: Value, columns: &[(&str, &str)]) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let columns: Vec<Value> = columns
        .iter()
        .map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}))
        .collect();
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.kubevirt.io")},
        "spec": {
            "group": "kubevirt.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "shortNames": [short]},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": object(json!({"spec": object(spec), "status": object(status)}))},
            }],
        },
    })
}

fn with_status(mut definition: Value) -> Value {
    definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    definition
}

fn string() -> Value {
    json!({"type": "string"})
}

fn free() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn list() -> Value {
    json!({"type": "array", "items": free()})
}
