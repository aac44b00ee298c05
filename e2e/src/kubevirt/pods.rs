//! The pods of a VMI: its first launcher, a migration's target, and a hot-plugged disk's attachment.

use serde_json::{Value, json};

use super::objects::{CREATED_BY, DOMAIN, MIGRATION_UID, Object, World, hotplugged};
use super::sizing::{self, is_dedicated};

const FEATURE: &str = "cpu-feature.node.kubevirt.io/";
const MIGRATION_MODEL: &str = "cpu-model-migration.node.kubevirt.io/";
const VENDOR: &str = "cpu-vendor.node.kubevirt.io/";
const LONGEST_LABEL: usize = 63;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Rendered afresh: of the source pod only the CPU model and features carry over.
/// `None` if the VM needs its host's CPU model and the source node does not name one.
pub fn target(
    vmi: &Object,
    world: &World,
    migration: &Object,
    source: &Object,
    node: &Object,
) -> Option<Value> {
    let mut pod = launcher(vmi, world);
    pod["metadata"]["labels"][MIGRATION_UID] = migration.uid().into();
    pod["metadata"]["annotations"]["kubevirt.io/migrationJobName"] = migration.name().into();
    push(
        &mut pod["spec"]["affinity"]["podAntiAffinity"][REQUIRED],
        json!({"labelSelector": {"matchLabels": {CREATED_BY: vmi.uid()}}, "topologyKey": "kubernetes.io/hostname"}),
    );

    let selector = &mut pod["spec"]["nodeSelector"];
    for (key, value) in migration.at("/spec/addedNodeSelector").as_object().into_iter().flatten() {
        // The VM's own value wins a clash, so the addition can only narrow.
        if selector[key].is_null() {
            selector[key] = value.clone();
        }
    }
    if vmi.text("/spec/domain/cpu/model") == "host-model" {
        for key in host_model_labels(source, node)? {
            selector[key] = "true".into();
        }
    }
    if let Some(vendor) = node.keys("/metadata/labels").find(|key| key.starts_with(VENDOR)) {
        selector[vendor] = "true".into();
    }
    Some(pod)
}

pub fn attachment(vmi: &Object, launcher: &Object) -> Value {
    let volume = |it: &Value| json!({"name": it["name"], "persistentVolumeClaim": {"claimName": it["persistentVolumeClaim"]["claimName"]}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": launcher.namespace(),
            "generateName": "hp-volume-",
            "labels": {"kubevirt.io": "hotplug-disk"},
            "ownerReferences": launcher.as_owner("v1", "Pod"),
        },
        "spec": {
            "nodeName": launcher.text("/spec/nodeName"),
            "containers": [{
                "name": "hotplug-disk",
                "image": "virt-launcher",
                "resources": {"requests": {"cpu": "10m", "memory": "2M"}, "limits": {"cpu": "100m", "memory": "80M"}},
            }],
            "volumes": hotplugged(vmi).map(volume).collect::<Vec<_>>(),
        },
    })
}

/// A guest keeps the CPU that it booted with, so an earlier move's demands stand.
fn host_model_labels(source: &Object, node: &Object) -> Option<Vec<String>> {
    let earlier: Vec<String> = source
        .keys("/spec/nodeSelector")
        .filter(|key| key.starts_with(FEATURE) || key.starts_with(MIGRATION_MODEL))
        .map(String::from)
        .collect();
    if !earlier.is_empty() {
        return Some(earlier);
    }
    let under = |prefix| node.keys("/metadata/labels").filter_map(move |key| key.strip_prefix(prefix));
    let model = under("host-model-cpu.node.kubevirt.io/").next()?;
    let features =
        under("host-model-required-features.node.kubevirt.io/").map(|name| format!("{FEATURE}{name}"));
    Some(features.chain([format!("{MIGRATION_MODEL}{model}")]).collect())
}

pub fn launcher(vmi: &Object, world: &World) -> Value {
    let mut metadata = json!({
        "namespace": vmi.namespace(),
        "generateName": format!("virt-launcher-{}-", vmi.name()),
        "labels": vmi.at("/metadata/labels"),
        "annotations": {
            DOMAIN: vmi.name(),
            "descheduler.alpha.kubernetes.io/request-evict-only": "",
            "kubevirt.io/memory-overhead-bytes": sizing::memory_overhead(vmi).to_string(),
        },
        "ownerReferences": vmi.as_owner("kubevirt.io/v1", "VirtualMachineInstance"),
    });
    metadata["labels"]["kubevirt.io"] = "virt-launcher".into();
    metadata["labels"][CREATED_BY] = vmi.uid().into();
    metadata["labels"]["vm.kubevirt.io/name"] = vmi.name().get(..LONGEST_LABEL).unwrap_or(vmi.name()).into();
    for key in vmi.keys("/metadata/annotations") {
        metadata["annotations"][key] = vmi.annotation(key).into();
    }
    let mut volumes = vec![json!({"name": "private", "emptyDir": {}})];
    for volume in vmi.items("/spec/volumes") {
        let claim = &volume["persistentVolumeClaim"];
        if claim.is_object() && claim["hotpluggable"] != true {
            volumes.push(volume.clone());
        }
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "affinity": affinity(vmi),
            "containers": [{"name": "compute", "image": "virt-launcher", "resources": sizing::resources(vmi, world)}],
            "nodeSelector": selector(vmi, &world.config),
            "priorityClassName": vmi.at("/spec/priorityClassName"),
            "restartPolicy": "Never",
            "tolerations": vmi.at("/spec/tolerations"),
            "topologySpreadConstraints": vmi.at("/spec/topologySpreadConstraints"),
            "volumes": volumes,
        },
    })
}

fn selector(vmi: &Object, config: &Object) -> Value {
    let mut selector = json!({"kubevirt.io/schedulable": "true"});
    if let Some(architecture) = vmi.at("/spec/architecture").as_str() {
        selector["kubernetes.io/arch"] = architecture.into();
    }
    let given =
        [config.at("/spec/configuration/developerConfiguration/nodeSelectors"), vmi.at("/spec/nodeSelector")];
    for (key, value) in given.into_iter().filter_map(Value::as_object).flatten() {
        selector[key] = value.clone();
    }
    let model = Some(vmi.text("/spec/domain/cpu/model"))
        .filter(|model| !matches!(*model, "" | "host-model" | "host-passthrough"))
        .map(|model| format!("cpu-model.node.kubevirt.io/{model}"));
    let machine = vmi
        .at("/spec/domain/machine/type")
        .as_str()
        .map(|name| format!("machine-type.node.kubevirt.io/{name}"));
    let manager = is_dedicated(vmi).then(|| "kubevirt.io/cpumanager".to_owned());
    for key in features(vmi, "require").chain(model).chain(machine).chain(manager) {
        selector[key] = "true".into();
    }
    selector
}

fn features<'a>(vmi: &'a Object, policy: &'a str) -> impl Iterator<Item = String> + 'a {
    vmi.items("/spec/domain/cpu/features")
        .iter()
        .filter(move |feature| feature["policy"].as_str().unwrap_or("require") == policy)
        .filter_map(|feature| Some(format!("{FEATURE}{}", feature["name"].as_str()?)))
}

fn affinity(vmi: &Object) -> Value {
    let mut affinity = vmi.at("/spec/affinity").clone();
    let obsolete = matches!(vmi.text("/spec/domain/cpu/model"), "" | "host-model")
        .then(|| "node-labeller.kubevirt.io/obsolete-host-model".to_owned());
    for key in features(vmi, "forbid").chain(obsolete) {
        let terms = &mut affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"];
        if terms.is_null() {
            *terms = json!([{}]);
        }
        for term in terms.as_array_mut().into_iter().flatten() {
            push(&mut term["matchExpressions"], json!({"key": key, "operator": "DoesNotExist"}));
        }
    }
    affinity
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
