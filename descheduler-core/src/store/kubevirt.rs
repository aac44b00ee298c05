//! KubeVirt's objects on the wire.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    placement::{Affinity, Constraint, Placement},
    pool::Pools,
    wire::{Condition, Object, Wire, non_empty, stored_in},
};
use crate::{
    model::{
        CopySettings, CpuModel, EvictionStrategy, Ground, Initiator, KubeVirt, Labels, LastMigration, Many,
        Migration, MigrationPhase, MigrationPolicy, Name, Operation, Requirement, Resources, Toleration, Vm,
        VmSize,
    },
    quantity::Quantity,
};

pub(super) type WireVm = Object<VmSpec, VmStatus>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct VmSpec {
    eviction_strategy: Option<EvictionStrategy>,
    domain: Domain,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Many<Toleration>,
    topology_spread_constraints: Many<Constraint>,
    utility_volumes: Many<Volume>,
    volumes: Many<Disk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Disk {
    persistent_volume_claim: Option<ClaimName>,
    /// Its claim has the same name.
    data_volume: Option<ClaimName>,
}

#[derive(Deserialize)]
struct ClaimName {
    #[serde(alias = "claimName")]
    name: Option<Name>,
}

impl VmSpec {
    /// The resource that each passed-through device takes one of.
    pub fn devices(&self) -> Many<Name> {
        let Devices { gpus, host_devices, .. } = &self.domain.devices;
        gpus.iter().chain(host_devices.iter()).filter_map(|device| device.device_name.clone()).collect()
    }

    pub fn page_size(&self) -> Option<Name> {
        self.domain.memory.hugepages.as_ref()?.page_size.clone()
    }

    pub fn claims(&self) -> Many<Name> {
        let claim =
            |disk: &Disk| disk.persistent_volume_claim.as_ref().or(disk.data_volume.as_ref())?.name.clone();
        self.volumes.iter().filter_map(claim).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Domain {
    cpu: Cpu,
    memory: Memory,
    resources: Requirements,
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Devices {
    autoattach_graphics_device: Option<bool>,
    tpm: Option<Tpm>,
    gpus: Many<Device>,
    host_devices: Many<Device>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    device_name: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HugePages {
    page_size: Option<Name>,
}

#[derive(Deserialize)]
struct Tpm {
    enabled: Option<bool>,
}

impl Devices {
    /// By the figures of KubeVirt 1.9.
    fn overhead_mib(&self) -> i64 {
        let parts = [
            (self.autoattach_graphics_device != Some(false), KubeVirt::DISPLAY_OVERHEAD_MIB),
            (self.tpm.as_ref().is_some_and(|tpm| tpm.enabled != Some(false)), 53),
            (!self.gpus.is_empty() || !self.host_devices.is_empty(), 1024),
        ];
        parts.into_iter().filter_map(|(is_present, mebibytes)| is_present.then_some(mebibytes)).sum()
    }
}

/// Under `spec.domain`, or under `status`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    guest: Option<Quantity>,
    guest_current: Option<Quantity>,
    hugepages: Option<HugePages>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Requirements {
    requests: Resources,
    limits: Resources,
    overcommit_guest_overhead: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    name: Name,
    phase: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Cpu {
    model: Name,
    features: Many<Feature>,
    cores: u32,
    sockets: u32,
    threads: u32,
    dedicated_cpu_placement: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Feature {
    name: Name,
    policy: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct VmStatus {
    phase: Name,
    node_name: Option<Name>,
    evacuation_node_name: Option<Name>,
    conditions: Many<Condition>,
    migration_state: Option<LastMigration>,
    memory: Memory,
    fs_freeze_status: Name,
    changed_block_tracking: BlockTracking,
    volume_status: Many<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct BlockTracking {
    backup_status: Backup,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Backup {
    backup_name: Name,
    completed: bool,
}

impl VmStatus {
    fn operation(&self, utility_volumes: &[Volume], is_remote_target: bool) -> Option<Operation> {
        let backup = &self.changed_block_tracking.backup_status;
        let dump = self.volume_status.iter().find(|volume| &*volume.phase == "MemoryDumpInProgress");
        if !backup.backup_name.is_empty() && !backup.completed {
            Some(Operation::Backup(backup.backup_name.clone()))
        } else if &*self.fs_freeze_status == "frozen" {
            Some(Operation::Frozen)
        } else if let Some(volume) = utility_volumes.first().or(dump) {
            Some(Operation::UtilityVolume(volume.name.clone()))
        } else if Condition::find(&self.conditions, "VolumesChange").is_some_and(Condition::holds) {
            Some(Operation::VolumeMigration)
        } else {
            let has_arrived = self.migration_state.as_ref().is_some_and(|last| last.ended.is_some());
            (is_remote_target && !has_arrived).then_some(Operation::RemoteMigration)
        }
    }
}

impl Cpu {
    fn model(&self) -> CpuModel {
        match &*self.model {
            "" | "host-model" => CpuModel::HostModel,
            "host-passthrough" => CpuModel::HostPassthrough,
            _ => CpuModel::Named,
        }
    }

    fn labels(&self) -> Many<Requirement> {
        let named = self.model() == CpuModel::Named;
        let model =
            named.then(|| Requirement::equal(&format!("cpu-model.node.kubevirt.io/{}", self.model), "true"));
        let features = self.features.iter().filter_map(|feature| {
            let label = format!("cpu-feature.node.kubevirt.io/{}", feature.name);
            match &*feature.policy {
                "" | "require" => Some(Requirement::equal(&label, "true")),
                "forbid" => Some(Requirement::absent(&label)),
                _ => None,
            }
        });
        model.into_iter().chain(features).collect()
    }
}

impl Wire for WireVm {
    stored_in!(vms: Vm);

    fn reduce(self, pools: &mut Pools) -> Vm {
        let Self { mut metadata, spec, status } = self;
        let level = metadata.level();
        let (Domain { cpu, memory, resources, devices }, annotations) =
            (spec.domain, metadata.take_annotations());
        let bytes = |amount: Option<Quantity>| amount.map(|amount| amount.units().max(0));
        let guest_memory = bytes(memory.guest).unwrap_or(0);
        let is_remote_target = annotations.remote_migration_target.as_deref() == Some("true");
        let placement = Placement {
            node_selector: spec.node_selector,
            affinity: spec.affinity,
            tolerations: spec.tolerations,
            constraints: spec.topology_spread_constraints,
        };
        Vm {
            key: metadata.key(),
            machine_uid: (metadata.owner_references.iter())
                .find(|owner| owner.controller && &*owner.kind == "VirtualMachine")
                .map(|owner| owner.uid.clone()),
            operation: status.operation(&spec.utility_volumes, is_remote_target),
            size: VmSize {
                requests: resources.requests,
                limits: resources.limits,
                guest_memory,
                unplugged_memory: bytes(status.memory.guest_current)
                    .map_or(0, |has| (guest_memory - has).max(0)),
                overcommits_overhead: resources.overcommit_guest_overhead,
                device_overhead_mib: devices.overhead_mib(),
            },
            node: non_empty(status.node_name).map(|name| pools.names.share(name)),
            evacuating_from: non_empty(status.evacuation_node_name),
            created: metadata.creation_timestamp,
            running: &*status.phase == "Running" && metadata.deletion_timestamp.is_none(),
            eviction_strategy: spec.eviction_strategy,
            migratable: match Condition::find(&status.conditions, "LiveMigratable") {
                Some(condition) if condition.holds() => Ok(()),
                Some(condition) if !condition.reason.is_empty() => Err(condition.reason.clone()),
                _ => Err("its LiveMigratable condition is not True".into()),
            },
            opt_outs: annotations.opt_outs(),
            level,
            labels: pools.labels(&metadata.labels),
            last_migration: status.migration_state,
            rules: placement.reduce(&metadata, pools),
            cpu_model: cpu.model(),
            cpu_labels: cpu.labels(),
            vcpus: [cpu.cores, cpu.sockets, cpu.threads]
                .into_iter()
                .map(|count| count.max(1))
                .fold(1, u32::saturating_mul),
            dedicated_cpus: cpu.dedicated_cpu_placement,
            uid: metadata.uid,
        }
    }
}

pub(super) type WireMigration = Object<MigrationSpec, MigrationStatus>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct MigrationSpec {
    vmi_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct MigrationStatus {
    phase: MigrationPhase,
    migration_state: Option<LastMigration>,
    phase_transition_timestamps: Many<Transition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Transition {
    phase_transition_timestamp: Option<Timestamp>,
}

impl Wire for WireMigration {
    stored_in!(migrations: Migration);

    fn reduce(self, _: &mut Pools) -> Migration {
        let Self { mut metadata, spec, status } = self;
        let last_change = status
            .phase_transition_timestamps
            .iter()
            .filter_map(|step| step.phase_transition_timestamp)
            .max();
        let annotations = metadata.take_annotations();
        let is_forced = annotations.evacuation.is_some() || annotations.workload_update.is_some();
        let initiator = if annotations.evacuation.is_some() {
            Initiator::Eviction
        } else if annotations.workload_update.is_some() {
            Initiator::WorkloadUpdate
        } else if metadata.name.starts_with("descheduler-") {
            Initiator::Descheduler
        } else {
            Initiator::Person
        };
        Migration {
            initiator,
            ground: annotations.ground.or(is_forced.then_some(Ground::Leaving)),
            key: metadata.key(),
            vm: spec.vmi_name,
            phase: status.phase,
            created: metadata.creation_timestamp,
            ended: status.migration_state.as_ref().and_then(|state| state.ended).or(last_change),
            state: status.migration_state.map(Box::new),
            uid: metadata.uid,
        }
    }
}

pub(super) type WireKubeVirt = Object<KubeVirtSpec>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KubeVirtSpec {
    configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Configuration {
    eviction_strategy: Option<EvictionStrategy>,
    migrations: MigrationSettings,
    developer_configuration: DeveloperConfiguration,
    #[serde(rename = "additionalGuestMemoryOverheadRatio")]
    overhead_ratio: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MigrationSettings {
    parallel_migrations_per_cluster: Option<usize>,
    parallel_outbound_migrations_per_node: Option<usize>,
    node_drain_taint_key: Option<Name>,
    #[serde(flatten)]
    copy: CopySettings,
    /// Only a MigrationPolicy has these.
    selectors: Option<Selectors>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Selectors {
    namespace_selector: Labels,
    virtual_machine_instance_selector: Labels,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DeveloperConfiguration {
    node_selectors: Labels,
    cpu_allocation_ratio: i64,
    memory_overcommit: i64,
}

impl Wire for WireKubeVirt {
    stored_in!(kubevirts: KubeVirt);

    fn reduce(self, _: &mut Pools) -> KubeVirt {
        let Configuration { eviction_strategy, migrations, developer_configuration, overhead_ratio } =
            self.spec.configuration;
        let defaults = KubeVirt::default();
        let set_or = |set: i64, default| Some(if set > 0 { set } else { default });
        KubeVirt {
            eviction_strategy: eviction_strategy.unwrap_or(defaults.eviction_strategy),
            migrations_per_cluster: migrations
                .parallel_migrations_per_cluster
                .unwrap_or(defaults.migrations_per_cluster),
            migrations_per_node: migrations
                .parallel_outbound_migrations_per_node
                .unwrap_or(defaults.migrations_per_node),
            overhead_ratio: overhead_ratio.and_then(|text| text.parse().ok()).filter(|ratio| *ratio >= 1.0),
            copy_settings: migrations.copy,
            node_selector: developer_configuration.node_selectors,
            drain_taint_key: migrations.node_drain_taint_key.clone(),
            cpu_allocation_ratio: set_or(
                developer_configuration.cpu_allocation_ratio,
                KubeVirt::CPU_ALLOCATION_RATIO,
            ),
            memory_overcommit: set_or(developer_configuration.memory_overcommit, KubeVirt::MEMORY_OVERCOMMIT),
        }
    }
}

pub(super) type WireMigrationPolicy = Object<MigrationSettings>;

impl Wire for WireMigrationPolicy {
    stored_in!(migration_policies: MigrationPolicy);

    fn reduce(mut self, _: &mut Pools) -> MigrationPolicy {
        let has_selectors = self.spec.selectors.is_some();
        let selectors = self.spec.selectors.take().unwrap_or_default();
        MigrationPolicy {
            name: self.metadata.name,
            namespaces: (&selectors.namespace_selector).into(),
            vms: (&selectors.virtual_machine_instance_selector).into(),
            has_selectors,
            settings: self.spec.copy,
        }
    }
}
