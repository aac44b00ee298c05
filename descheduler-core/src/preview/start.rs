//! Where a stopped VM would start.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::NodeVerdict;
use crate::{
    layout::Layout,
    model::{Cluster, Key, Mount, Name, Pod, PodSpec, Resources, Role, Selector, Template, Vm},
    placing::Placer,
    planner::{Input, Size},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub vm: Key,
    /// Whether the policy has placement on. If not, the scheduler will choose without us.
    pub places: bool,
    /// The host that placement would choose.
    pub target: Option<Name>,
    /// Why that one, or why none.
    pub reason: String,
    /// Every node, as it is now.
    pub nodes: Vec<NodeVerdict>,
}

/// `None` unless there is such a VirtualMachine, and it has no instance.
pub fn explain_start(input: &Input<'_>, key: &Key) -> Option<Start> {
    let cluster = input.cluster;
    let machine = cluster.machines.get(key).filter(|_| cluster.vm(key).is_none())?;
    let mut start = Start {
        vm: key.clone(),
        places: input.policy.places_vms(),
        target: None,
        reason: "its size is not known, as it has none of its own and no running VM has its instance type"
            .to_owned(),
        nodes: Vec::new(),
    };
    let is_alike =
        |vm: &&Vm| cluster.machines.get(&vm.key).is_some_and(|it| it.instance_type == machine.instance_type);
    let template = machine.template.as_deref();
    let sized = match machine.instance_type {
        Some(_) => cluster.vms().find(is_alike),
        None => template.map(|it| &it.vm),
    };
    let Some(pod) = template.zip(sized).and_then(|(template, sized)| launcher(cluster, template, sized))
    else {
        return Some(start);
    };
    start.nodes = NodeVerdict::for_pending(&Layout::new(cluster), &pod);
    for quota in cluster.quotas_of(&key.namespace) {
        if let Some(resource) = quota.shortage(&pod.spec, None, &[]) {
            start.reason =
                format!("it cannot start, for want of {resource} in {} {}", quota.kind, quota.name);
            return Some(start);
        }
    }
    (start.target, start.reason) = match Placer::new(input, &[]).place(&pod) {
        Ok(placement) => (Some(placement.host), placement.reason),
        Err(why) => (None, why.to_string()),
    };
    Some(start)
}

/// The pod that KubeVirt would make of a template, at the size of `sized`.
fn launcher(
    cluster: &Cluster,
    Template { vm, claims, devices, page_size }: &Template,
    sized: &Vm,
) -> Option<Pod> {
    let memory = sized.size.memory()?;
    let plain = Size { cpus: sized.vcpus, memory }.imagine(cluster)?;
    let mut spec = PodSpec { rules: vm.rules.clone(), ..PodSpec::clone(&plain.spec) };
    let pinned = if sized.dedicated_cpus { 1000 * i64::from(sized.vcpus) } else { 0 };
    spec.requests.cpu = spec.requests.cpu.max(sized.size.requests.cpu).max(pinned);
    let resource =
        |name: &str, amount: i64| serde_json::from_value::<Resources>(json!({name: amount.to_string()})).ok();
    for device in devices.iter() {
        spec.requests.add(&resource(device, 1)?);
    }
    if let Some(size) = page_size {
        spec.requests.memory = spec.requests.memory.saturating_sub(memory).max(0);
        spec.requests.add(&resource(&format!("hugepages-{size}"), memory)?);
    }
    spec.mounts = claims.iter().cloned().map(Mount::Claim).collect();

    let cluster_wide = Selector::from(&cluster.kubevirt().node_selector);
    let admitted = cluster.admitted_selector(&vm.key.namespace);
    let selectors = [&plain.spec.rules.node.selector, &cluster_wide].into_iter().chain(admitted);
    let required = selectors.flat_map(|selector| &selector.0).chain(vm.cpu_labels.iter());
    Arc::make_mut(&mut spec.rules.node).selector.0.extend(required.cloned());

    let role = Role::Launcher { vm: vm.key.name.clone() }.into();
    Some(Pod {
        key: vm.key.sibling(&Name::default()),
        role,
        labels: vm.labels.clone(),
        spec: spec.into(),
        ..plain
    })
}
