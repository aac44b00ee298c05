//! VirtualMachinePools, which keep VirtualMachines, which keep instances. Changing a template restarts nothing.

use anyhow::Result;
use serde_json::{Value, json};

use crate::builders::merge;
use crate::cluster::Cluster;
use crate::exporters::CPU_ANNOTATION;
use crate::machine_config::open_definition;
use crate::{Json, text};

const POOLS: &str = "virtualmachinepools";
const MACHINES: &str = "virtualmachines";
const INSTANCES: &str = "virtualmachineinstances";

/// Each instance that runs already gets a VirtualMachine.
pub async fn install(cluster: &Cluster) -> Result<()> {
    cluster.apply(pool_definition()).await?;
    for instance in cluster.list(INSTANCES, "").await? {
        let template = json!({"metadata": {"annotations": instance["metadata"]["annotations"]}, "spec": instance["spec"]});
        let machine = json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine",
            "metadata": {"namespace": instance.namespace(), "name": instance.name()},
            "spec": {"runStrategy": "Always", "template": template},
        });
        let owners = as_owner(&cluster.create(machine).await?);
        cluster.patch(INSTANCES, &instance.key(), json!({"metadata": {"ownerReferences": owners}})).await?;
    }
    let task = cluster.clone();
    cluster.spawn(async move {
        let mut last_error = None;
        loop {
            super::end_pass(pass(&task).await, &mut last_error).await;
        }
    });
    Ok(())
}

fn pool_definition() -> Value {
    let mut pools = open_definition("pool.kubevirt.io", "VirtualMachinePool", "Namespaced");
    pools["spec"]["names"]["shortNames"] = json!(["vmpool"]);
    let columns =
        [("Desired", ".spec.replicas"), ("Current", ".status.replicas"), ("Ready", ".status.readyReplicas")];
    let version = json!({
        "name": "v1alpha1",
        "additionalPrinterColumns": columns.map(|(name, path)| json!({"name": name, "type": "integer", "jsonPath": path})),
        "subresources": {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}},
    });
    merge(&mut pools["spec"]["versions"][0], version);
    pools
}

async fn pass(cluster: &Cluster) -> Result<()> {
    let (machines, instances) = (cluster.list(MACHINES, "").await?, cluster.list(INSTANCES, "").await?);
    let instance_of = |machine: &Value| instances.iter().find(|instance| instance.key() == machine.key());
    // One object that is refused must not hold up the others.
    let mut outcome = Ok(());
    for pool in cluster.list(POOLS, "").await? {
        let is_member = |machine: &&Value| machine["metadata"]["ownerReferences"][0]["uid"] == pool.uid();
        let members: Vec<_> = machines.iter().filter(is_member).collect();
        outcome = outcome.and(scale(cluster, &pool, &members).await);
        let ready =
            members.iter().filter_map(|it| instance_of(it)).filter(|it| it["status"]["phase"] == "Running");
        let status = json!({"replicas": members.len(), "readyReplicas": ready.count()});
        if pool["status"] != status {
            cluster.patch(POOLS, &pool.key(), json!({"status": status})).await?;
        }
    }
    for machine in &machines {
        let runs = ["Always", "RerunOnFailure"].contains(&text(&machine["spec"]["runStrategy"]));
        outcome = outcome.and(match (runs, instance_of(machine)) {
            (true, None) => cluster.create(instance(machine)).await.map(drop),
            (false, Some(instance)) => cluster.delete(INSTANCES, &instance.key()).await,
            _ => Ok(()),
        });
    }
    outcome
}

async fn scale(cluster: &Cluster, pool: &Value, members: &[&Value]) -> Result<()> {
    let replicas = 0..pool["spec"]["replicas"].as_u64().unwrap_or(1);
    let names: Vec<_> = replicas.map(|index| format!("{}-{index}", pool.name())).collect();
    for surplus in members.iter().filter(|member| names.iter().all(|name| name != member.name())) {
        cluster.delete(MACHINES, &surplus.key()).await?;
    }
    for name in names.iter().filter(|name| members.iter().all(|member| member.name() != *name)) {
        cluster.create(child(pool, &pool["spec"]["virtualMachineTemplate"], "VirtualMachine", name)).await?;
    }
    Ok(())
}

fn instance(machine: &Value) -> Value {
    let mut instance = child(machine, &machine["spec"]["template"], "VirtualMachineInstance", machine.name());
    // The stand-in's schema lacks it.
    merge(&mut instance, json!({"spec": {"terminationGracePeriodSeconds": null}}));
    // No guest runs, but one whose cloud-init starts stress-ng would keep all its CPUs busy.
    if instance["spec"]["volumes"].to_string().contains("stress-ng") {
        let cpu = &instance["spec"]["domain"]["cpu"];
        let vcpus: u64 =
            ["sockets", "cores", "threads"].map(|level| cpu[level].as_u64().unwrap_or(1)).iter().product();
        instance["metadata"]["annotations"][CPU_ANNOTATION] = vcpus.to_string().into();
    }
    instance
}

fn child(owner: &Value, template: &Value, kind: &str, name: &str) -> Value {
    let metadata = json!({
        "namespace": owner.namespace(), "name": name, "ownerReferences": as_owner(owner),
        "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
    });
    json!({"apiVersion": "kubevirt.io/v1", "kind": kind, "metadata": metadata, "spec": template["spec"]})
}

fn as_owner(owner: &Value) -> Value {
    let (api_version, kind) = (&owner["apiVersion"], &owner["kind"]);
    json!([{"apiVersion": api_version, "kind": kind, "name": owner.name(), "uid": owner.uid(), "controller": true}])
}
