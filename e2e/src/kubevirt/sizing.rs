//! What a launcher requests. It follows from the VMI and from KubeVirt's settings of the moment.

use serde_json::{Value, json};

use super::objects::{Object, World};
use super::vm::HOST_DEVICES;
use crate::exporters::quantity;

const MIB: u64 = 1 << 20;
/// For the launcher's processes, an I/O thread and video memory.
const FIXED_OVERHEAD: u64 = 260 * MIB;
const OVERHEAD_PER_VCPU: u64 = 8 * MIB;
const PASSTHROUGH_OVERHEAD: u64 = 1024 * MIB;
const PINNING_OVERHEAD: u64 = 100 * MIB;
/// Page tables take one byte for so many of the guest's.
const BYTES_PER_PAGE_TABLE_BYTE: u64 = 512;

pub fn resources(vmi: &Object, world: &World) -> Value {
    let mut limits = json!({});
    for device in HOST_DEVICES.into_iter().chain(assigned_devices(vmi)) {
        limits[device] = (limits[device].as_u64().unwrap_or(0) + 1).into();
    }
    let mut requests = vmi.at("/spec/domain/resources/requests").clone();
    if is_dedicated(vmi) {
        requests["cpu"] = vcpus(vmi).into();
    } else if requests["cpu"].is_null() {
        let ratio = world.config.at("/spec/configuration/developerConfiguration/cpuAllocationRatio").as_u64();
        requests["cpu"] = format!("{}m", vcpus(vmi) * 1000 / ratio.unwrap_or(10).max(1)).into();
    }
    let memory = guest_memory(vmi) + memory_overhead(vmi);
    requests["memory"] = memory.into();

    // Such a quota admits no pod that lacks the limit.
    let is_rationed = |limit: &str| {
        let mut quotas = world.quotas.iter().filter(|quota| quota.namespace() == vmi.namespace());
        quotas.any(|quota| !quota.at("/spec/hard")[limit].is_null())
    };
    for (resource, automatic) in [("memory", 2 * memory), ("cpu", vcpus(vmi))] {
        if is_rationed(&format!("limits.{resource}")) {
            limits[resource] = automatic.into();
        }
    }
    json!({"requests": requests, "limits": limits})
}

/// In bytes.
pub fn memory_overhead(vmi: &Object) -> u64 {
    FIXED_OVERHEAD
        + guest_memory(vmi) / BYTES_PER_PAGE_TABLE_BYTE
        + OVERHEAD_PER_VCPU * vcpus(vmi)
        + assigned_devices(vmi).next().map_or(0, |_| PASSTHROUGH_OVERHEAD)
        + if is_dedicated(vmi) { PINNING_OVERHEAD } else { 0 }
}

pub fn is_dedicated(vmi: &Object) -> bool {
    vmi.at("/spec/domain/cpu/dedicatedCpuPlacement") == true
}

fn guest_memory(vmi: &Object) -> u64 {
    let sizes = ["/spec/domain/resources/requests/memory", "/spec/domain/memory/guest"];
    sizes.into_iter().find_map(|size| quantity(vmi.text(size))).unwrap_or_default() as u64
}

fn vcpus(vmi: &Object) -> u64 {
    let cpu = vmi.at("/spec/domain/cpu");
    ["sockets", "cores", "threads"].iter().map(|level| cpu[level].as_u64().unwrap_or(1)).product()
}

fn assigned_devices(vmi: &Object) -> impl Iterator<Item = &str> {
    ["/spec/domain/devices/gpus", "/spec/domain/devices/hostDevices"]
        .into_iter()
        .flat_map(|list| vmi.items(list))
        .filter_map(|device| device["deviceName"].as_str())
}
