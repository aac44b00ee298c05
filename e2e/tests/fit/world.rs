//! A generated cluster: nodes, volumes, devices, resident pods, and unbound pods to ask about.

use e2e::prelude::*;
use futures::future::try_join_all;
use http::Method;

use crate::dice::Dice;
use crate::pods::{add_odd_node_term, node_terms, pod};

pub const NODES: usize = 8;
pub const NAMESPACES: [&str; 2] = ["red", "blue"];
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONES: [&str; 3] = ["a", "b", "c"];
pub const RUNTIME_CLASS: &str = "sandboxed";
/// In each namespace.
pub const CLAIMS: usize = 4;
pub const DEVICE_CLAIMS: usize = 2;

const RESIDENTS: usize = 16;
const QUESTIONS: usize = 60;
const DRIVERS: [&str; 2] = ["fast.example.com", "slow.example.com"];

/// What differs between worlds.
const RESOURCES: [(&str, &str); 6] = [
    ("/api/v1", "pods"),
    ("/api/v1", "nodes"),
    ("/api/v1", "persistentvolumeclaims"),
    ("/api/v1", "persistentvolumes"),
    ("/apis/storage.k8s.io/v1", "csinodes"),
    ("/apis/resource.k8s.io/v1", "resourceclaims"),
];

/// Creates what all worlds share.
pub async fn prepare(cluster: &Cluster) -> Result<()> {
    for name in NAMESPACES {
        let metadata = json!({"name": name, "labels": {"team": name}});
        cluster.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    }
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": RUNTIME_CLASS},
        "handler": "sandbox", "overhead": {"podFixed": {"cpu": "750m", "memory": "1Gi"}},
    });
    cluster.create(class).await.map(drop)
}

/// Replaces the last world with the one of this seed.
pub async fn create(cluster: &Cluster, seed: u64) -> Result<()> {
    clear(cluster).await?;
    let dice = &Dice::new(seed);
    let mut objects = Vec::new();
    for name in (1..=NODES).map(|number| format!("n{number}")) {
        objects.push(worker(dice, &name));
        objects.extend(dice.chance(75).then(|| attach_limits(dice, &name)));
    }
    for namespace in NAMESPACES {
        objects.extend((1..=CLAIMS).flat_map(|number| bound_volume(dice, namespace, number)));
        for number in 1..=DEVICE_CLAIMS {
            allocate_device(cluster, dice, namespace, number).await?;
        }
    }
    for number in 1..=QUESTIONS {
        let mut question = pod(dice, &format!("question-{number}"));
        if dice.chance(30) {
            add_odd_node_term(dice, &mut question);
        }
        objects.push(question);
    }
    try_join_all(objects.iter().map(async |object| {
        cluster.create(object).await?;
        if object["status"]["phase"] == "Bound" {
            let resource = format!("{}s", text(&object["kind"]).to_lowercase());
            cluster.patch_status(&resource, &object.key(), object["status"].clone()).await?;
        }
        anyhow::Ok(())
    }))
    .await?;
    for number in 1..=RESIDENTS {
        settle(cluster, dice, number).await?;
    }
    Ok(())
}

/// Every object of the world, each with its `kind`.
pub async fn objects(cluster: &Cluster) -> Result<Vec<Value>> {
    let resources = RESOURCES.map(|(_, resource)| resource).join(",") + ",namespaces";
    let mut list: Value =
        serde_json::from_str(&cluster.kubectl(&["get", &resources, "-A", "-o", "json"]).await?)?;
    Ok(serde_json::from_value(list["items"].take())?)
}

pub async fn clear(cluster: &Cluster) -> Result<()> {
    for (root, resource) in RESOURCES {
        let objects = cluster.list(resource, "").await?;
        try_join_all(objects.iter().map(async |object| {
            let path = match object.namespace() {
                "" => format!("{root}/{resource}/{}", object.name()),
                namespace => format!("{root}/namespaces/{namespace}/{resource}/{}", object.name()),
            };
            cluster.call(Method::DELETE, &path, "application/json", &json!({"gracePeriodSeconds": 0})).await
        }))
        .await?;
    }
    Ok(())
}

fn worker(dice: &Dice, name: &str) -> Value {
    let mut node = node(name)
        .size(dice.pick(&["4", "8", "16"]), dice.pick(&["8Gi", "16Gi", "32Gi"]))
        .resource("pods", if dice.chance(15) { "3" } else { "110" })
        .resource("ephemeral-storage", dice.pick(&["5Gi", "10Gi", "100Gi"]));
    for (resource, amount) in [("example.com/gpu", "1"), ("hugepages-2Mi", "1Gi")] {
        if dice.chance(60) {
            node = node.resource(resource, amount);
        }
    }
    for (key, values) in
        [(ZONE, &ZONES[..]), ("disk", &["ssd", "hdd"]), ("generation", &["1", "3", "10", "new"])]
    {
        if dice.chance(85) {
            node = node.label(key, dice.pick(values));
        }
    }
    for key in ["dedicated", "flaky"] {
        if dice.chance(10) {
            node = node.taint(
                key,
                dice.pick(&["a", "b", ""]),
                dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]),
            );
        }
    }
    json!(if dice.chance(8) { node.cordoned() } else { node })
}

fn attach_limits(dice: &Dice, node: &str) -> Value {
    let driver = |name| json!({"name": name, "nodeID": node, "allocatable": dice.maybe(80, || json!({"count": dice.number(0..=2)}))});
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": node},
        "spec": {"drivers": DRIVERS.map(driver)},
    })
}

fn bound_volume(dice: &Dice, namespace: &str, number: usize) -> [Value; 2] {
    let (claim, volume) = (format!("data-{number}"), format!("{namespace}-{number}"));
    let modes = [dice.pick(&["ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"])];
    let zone_label = dice.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]);
    let labels = dice.maybe(30, || json!({zone_label: dice.pick(&["a", "b", "a__c"])}));
    [
        json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume, "labels": labels},
            "spec": {
                "capacity": {"storage": "1Gi"}, "accessModes": modes,
                "claimRef": {"namespace": namespace, "name": claim},
                "csi": {"driver": dice.pick(&DRIVERS), "volumeHandle": volume},
                "nodeAffinity": dice.maybe(30, || json!({"required": {"nodeSelectorTerms": node_terms(dice)}})),
            },
            "status": {"phase": "Bound"},
        }),
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": namespace, "name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": modes, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume},
            "status": {"phase": "Bound"},
        }),
    ]
}

/// A claim that holds a device which some nodes reach. Another consumer keeps it allocated.
async fn allocate_device(cluster: &Cluster, dice: &Dice, namespace: &str, number: usize) -> Result<()> {
    let claim = json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim",
        "metadata": {"namespace": namespace, "name": format!("device-{number}")},
        "spec": {"devices": {"requests": [{"name": "card", "exactly": {"deviceClassName": "card"}}]}},
    });
    let device = json!({"request": "card", "driver": DRIVERS[0], "pool": namespace, "device": claim.name()});
    let reach = dice.maybe(80, || json!({"nodeSelectorTerms": node_terms(dice)[..1]}));
    let status = json!({
        "allocation": {"devices": {"results": [device]}, "nodeSelector": reach},
        "reservedFor": [{"resource": "pods", "name": "other", "uid": "other"}],
    });
    cluster.create(&claim).await?;
    cluster.patch_status("resourceclaims", &claim.key(), status).await.map(drop)
}

/// Binds a pod to any node, whether it fits or not. A few have finished, and a few are terminating.
async fn settle(cluster: &Cluster, dice: &Dice, number: usize) -> Result<()> {
    let mut resident = pod(dice, &format!("resident-{number}"));
    resident["spec"]["nodeName"] = json!(format!("n{}", dice.number(1..=NODES)));
    cluster.create(&resident).await?;
    let phase = if dice.chance(10) { "Succeeded" } else { "Running" };
    cluster.patch_status("pods", &resident.key(), json!({"phase": phase})).await?;
    if dice.chance(10) {
        cluster.delete("pods", &resident.key()).await?;
    }
    Ok(())
}
