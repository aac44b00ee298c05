//! Generated pods. They draw on few names, so that they often meet.

use e2e::prelude::*;

use crate::dice::Dice;
use crate::world::{CLAIMS, DEVICE_CLAIMS, NAMESPACES, NODES, RUNTIME_CLASS, ZONE, ZONES};

pub const APPS: [&str; 4] = ["web", "db", "cache", "queue"];
const TOPOLOGIES: [&str; 3] = [ZONE, "kubernetes.io/hostname", "disk"];

pub fn pod(dice: &Dice, name: &str) -> Value {
    let mut container = container(dice, "main");
    container["ports"] = dice.maybe(20, || vec![host_port(dice)]);
    let mut spec = json!({
        "containers": [container],
        "initContainers": dice.maybe(20, || init_containers(dice)),
        "runtimeClassName": dice.maybe(10, || RUNTIME_CLASS),
        "nodeSelector": dice.maybe(8, || json!({"disk": dice.pick(&["ssd", "hdd"])})),
        "tolerations": dice.several(0..=2, || toleration(dice)),
        "affinity": {
            "nodeAffinity": dice.maybe(15, || required(json!({"nodeSelectorTerms": node_terms(dice)}))),
            "podAffinity": dice.maybe(15, || required(dice.several(1..=2, || pod_term(dice)).into())),
            "podAntiAffinity": dice.maybe(15, || required(dice.several(1..=2, || pod_term(dice)).into())),
        },
        "topologySpreadConstraints": dice.maybe(25, || spread(dice)),
        "volumes": dice.maybe(35, || (0..dice.number(1..=2)).map(|index| volume(dice, index)).collect::<Vec<_>>()),
        "resourceClaims": dice.maybe(8, || {
            json!([{"name": "device", "resourceClaimName": format!("device-{}", dice.number(1..=DEVICE_CLAIMS))}])
        }),
    });
    // A pod's own requests may not be below its containers'.
    if spec["initContainers"].is_null() {
        spec["resources"] = dice.maybe(10, || json!({"requests": {"cpu": dice.pick(&["1500m", "3"])}}));
    }
    json!({
        "apiVersion": "v1", "kind": "Pod", "spec": spec,
        "metadata": {
            "namespace": dice.pick(&NAMESPACES), "name": name,
            "labels": {"app": dice.pick(&APPS), "release": dice.pick(&["old", "new"])},
        },
    })
}

fn required(rule: Value) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": rule})
}

fn container(dice: &Dice, name: &str) -> Value {
    let mut resources = json!({"requests": {
        "cpu": dice.pick(&["0", "100m", "500m", "1", "1.5"]),
        "memory": dice.pick(&["0", "256Mi", "1Gi", "2G", "3Gi"]),
    }});
    if dice.chance(15) {
        let (resource, amount) =
            dice.pick(&[("example.com/gpu", "1"), ("hugepages-2Mi", "512Mi"), ("ephemeral-storage", "6Gi")]);
        resources["limits"] = json!({resource: amount});
    }
    json!({"name": name, "image": "app:unset", "resources": resources})
}

fn init_containers(dice: &Dice) -> Vec<Value> {
    let init = |index| {
        let mut init = container(dice, &format!("init-{index}"));
        init["restartPolicy"] = dice.maybe(50, || "Always");
        // Only a sidecar's port is held for the pod's life.
        init["ports"] = dice.maybe(30, || json!([{"containerPort": 90, "hostPort": 90 + index}]));
        init
    };
    (0..dice.number(1..=3)).map(init).collect()
}

fn host_port(dice: &Dice) -> Value {
    json!({
        "containerPort": 80, "hostPort": dice.pick(&[80, 80, 90]), "protocol": dice.pick(&["TCP", "TCP", "UDP"]),
        "hostIP": dice.pick(&["", "0.0.0.0", "127.0.0.2", "127.0.0.3"]),
    })
}

pub fn toleration(dice: &Dice) -> Value {
    let effect = dice.pick(&["", "", "NoSchedule", "NoExecute", "PreferNoSchedule"]);
    let key = dice.pick(&["dedicated", "flaky"]);
    match dice.number(1..=5) {
        1 => json!({"operator": "Exists", "effect": effect}),
        2 | 3 => json!({"key": key, "operator": "Exists", "effect": effect}),
        _ => json!({"key": key, "value": dice.pick(&["a", "b", ""]), "effect": effect}),
    }
}

pub fn node_terms(dice: &Dice) -> Vec<Value> {
    let expression = || match dice.number(1..=3) {
        1 => {
            json!({"key": ZONE, "operator": dice.pick(&["In", "NotIn"]), "values": [dice.pick(&ZONES), dice.pick(&ZONES)]})
        }
        2 => json!({"key": "disk", "operator": dice.pick(&["Exists", "DoesNotExist"])}),
        _ => {
            json!({"key": "generation", "operator": dice.pick(&["Gt", "Lt"]), "values": [dice.pick(&["2", "9"])]})
        }
    };
    dice.several(1..=2, || json!({"matchExpressions": dice.several(1..=2, expression)}))
}

/// Adds a term that names a node, or an empty one, which matches no node. Volumes may have neither.
pub fn add_odd_node_term(dice: &Dice, pod: &mut Value) {
    let rule = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    if let Some(Value::Array(terms)) = pod.pointer_mut(rule) {
        let name = format!("n{}", dice.number(1..=NODES));
        let field =
            json!({"key": "metadata.name", "operator": dice.pick(&["In", "NotIn"]), "values": [name]});
        terms.push(json!({"matchFields": dice.maybe(70, || vec![field])}));
    }
}

fn pod_selector(dice: &Dice) -> Value {
    match dice.number(1..=12) {
        1 => Value::Null,
        2 => json!({}),
        3..=5 => {
            let values = [dice.pick(&APPS), dice.pick(&APPS)];
            json!({"matchExpressions": [{"key": "app", "operator": dice.pick(&["In", "NotIn"]), "values": values}]})
        }
        _ => json!({"matchLabels": {"app": dice.pick(&APPS)}}),
    }
}

pub fn pod_term(dice: &Dice) -> Value {
    let mut term = json!({
        "topologyKey": dice.pick(&TOPOLOGIES),
        "labelSelector": pod_selector(dice),
        "namespaces": dice.maybe(20, || vec![dice.pick(&NAMESPACES)]),
        "namespaceSelector": dice.maybe(25, || json!({"matchLabels": dice.maybe(60, || json!({"team": dice.pick(&NAMESPACES)}))})),
    });
    if term["labelSelector"].is_object() {
        term[dice.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = dice.maybe(25, || vec!["release"]);
    }
    term
}

pub fn spread(dice: &Dice) -> Vec<Value> {
    let constraint = |topology: &&str| {
        let (selector, hard) = (pod_selector(dice), dice.chance(85));
        json!({
            "topologyKey": topology, "maxSkew": dice.pick(&[1, 1, 1, 2]),
            "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": dice.maybe(if hard { 25 } else { 0 }, || dice.number(2..=5)),
            "nodeAffinityPolicy": dice.maybe(40, || dice.pick(&["Honor", "Ignore"])),
            "nodeTaintsPolicy": dice.maybe(40, || dice.pick(&["Honor", "Ignore"])),
            "matchLabelKeys": dice.maybe(if selector.is_object() { 25 } else { 0 }, || vec!["release"]),
            "labelSelector": selector,
        })
    };
    let first = dice.number(0..=TOPOLOGIES.len() - 1);
    TOPOLOGIES.iter().cycle().skip(first).take(dice.pick(&[1, 1, 2])).map(constraint).collect()
}

fn volume(dice: &Dice, index: usize) -> Value {
    let read_only = dice.chance(40);
    let (kind, source) = match dice.number(1..=10) {
        1 => ("gcePersistentDisk", json!({"pdName": "disk", "readOnly": read_only})),
        2 => ("awsElasticBlockStore", json!({"volumeID": "disk", "readOnly": read_only})),
        3 => ("rbd", json!({"monitors": ["monitor"], "image": "disk", "readOnly": read_only})),
        4 => (
            "iscsi",
            json!({"targetPortal": "portal", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": read_only}),
        ),
        _ => ("persistentVolumeClaim", json!({"claimName": format!("data-{}", dice.number(1..=CLAIMS))})),
    };
    json!({"name": format!("volume-{index}"), kind: source})
}
