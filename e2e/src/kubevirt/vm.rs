//! Builders for a virtual machine and for a node that can host one.

use serde_json::{Value, json};

use crate::builders::{NodeBuilder, node};
use crate::exporters::{CPU_ANNOTATION, MEMORY_ANNOTATION, Usage, VCPUS_ANNOTATION};
use crate::{Json, text};

/// Where the first launcher is bound. Without it the scheduler chooses.
pub(super) const START_ON: &str = "stand-in.test/start-on";
pub(super) const NOT_MIGRATABLE: &str = "stand-in.test/not-migratable";
pub(super) const STUCK: &str = "stand-in.test/stuck";

/// The devices that every launcher requests, and so every host must offer.
pub(super) const HOST_DEVICES: [&str; 3] =
    ["devices.kubevirt.io/kvm", "devices.kubevirt.io/tun", "devices.kubevirt.io/vhost-net"];

/// A VirtualMachineInstance. By default: one idle vCPU of the host's model, 1 GiB, `LiveMigrate`.
#[derive(Clone, Debug)]
pub struct Vm(pub(super) Value);

impl Vm {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstance",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {
                "evictionStrategy": "LiveMigrate",
                "domain": {
                    "cpu": {"cores": 1},
                    "devices": {},
                    "resources": {"requests": {"memory": "1Gi"}},
                },
            },
        }))
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn manifest(&self) -> &Value {
        &self.0
    }

    /// One that may never start, or never leave its host. No other VM's start waits for it, and the record's
    /// peaks leave it out.
    pub fn stuck(self) -> Self {
        self.annotation(STUCK, "")
    }

    pub fn on(self, node: &str) -> Self {
        self.annotation(START_ON, node)
    }

    pub fn vcpus(self, count: u32) -> Self {
        self.spec(&["domain", "cpu", "cores"], count).annotation(VCPUS_ANNOTATION, &count.to_string())
    }

    pub fn memory_gib(self, size: u32) -> Self {
        self.spec(&["domain", "resources", "requests", "memory"], format!("{size}Gi"))
    }

    /// What the guest uses, on whichever node it runs.
    pub fn usage(self, usage: Usage) -> Self {
        self.annotation(CPU_ANNOTATION, &usage.cores.to_string())
            .annotation(MEMORY_ANNOTATION, &usage.bytes.to_string())
    }

    /// `None` leaves the strategy to the KubeVirt resource.
    pub fn strategy(self, strategy: Option<&str>) -> Self {
        self.spec(&["evictionStrategy"], strategy)
    }

    pub fn not_migratable(self) -> Self {
        self.annotation(NOT_MIGRATABLE, "")
    }

    /// Gives the VM a hot-plugged disk, and so an attachment pod beside its launcher.
    pub fn hotplug(self) -> Self {
        let claim = json!({"claimName": self.name(), "hotpluggable": true});
        self.spec(&["volumes"], json!([{"name": "data", "persistentVolumeClaim": claim}]))
            .spec(&["domain", "devices", "disks"], json!([{"name": "data", "disk": {"bus": "scsi"}}]))
    }

    /// A bound volume and its claim for each disk.
    pub(super) fn storage(&self) -> impl Iterator<Item = Value> {
        self.0["spec"]["volumes"].items().iter().flat_map(|disk| {
            let (namespace, claim) = (self.0.namespace(), text(&disk["persistentVolumeClaim"]["claimName"]));
            let (volume, size, modes) = (format!("{namespace}-{claim}"), json!({"storage": "1Gi"}), ["ReadWriteMany"]);
            [
                json!({
                    "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume},
                    "spec": {
                        "accessModes": modes, "capacity": size, "volumeMode": "Block",
                        "csi": {"driver": "stand-in.test", "volumeHandle": volume},
                    },
                }),
                json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                    "metadata": {
                        "namespace": namespace, "name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
                    },
                    "spec": {
                        "accessModes": modes, "resources": {"requests": size}, "volumeMode": "Block", "volumeName": volume,
                    },
                    "status": {"phase": "Bound", "accessModes": modes, "capacity": size},
                }),
            ]
        })
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets any field under `spec`.
    pub fn spec(mut self, path: &[&str], value: impl Into<Value>) -> Self {
        *path.iter().fold(&mut self.0["spec"], |parent, key| &mut parent[key]) = value.into();
        self
    }
}

/// Hosts `n1`, `n2` and so on, all of one CPU model.
pub fn hosts(count: usize) -> impl Iterator<Item = NodeBuilder> {
    (1..=count).map(|number| host(&format!("n{number}"), &["Icelake-Server"]))
}

/// A node with the labels and devices that KubeVirt gives an Intel host. `models` names the CPU models
/// that it can run, its own first.
pub fn host(name: &str, models: &[&str]) -> NodeBuilder {
    let own = models.iter().take(1).map(|model| format!("host-model-cpu.node.kubevirt.io/{model}"));
    let supported = models.iter().flat_map(|model| {
        ["cpu-model", "cpu-model-migration"].map(|family| format!("{family}.node.kubevirt.io/{model}"))
    });
    let always = [
        "kubevirt.io/schedulable",
        "machine-type.node.kubevirt.io/q35",
        "cpu-vendor.node.kubevirt.io/Intel",
        "cpu-feature.node.kubevirt.io/vmx",
        "host-model-required-features.node.kubevirt.io/vmx",
    ];
    let labels = own.chain(supported).chain(always.map(String::from));
    let labelled =
        labels.fold(node(name).resource("ephemeral-storage", "100Gi"), |node, key| node.label(&key, "true"));
    HOST_DEVICES.iter().fold(labelled, |node, device| node.resource(device, "1k"))
}
