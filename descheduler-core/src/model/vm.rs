//! KubeVirt's objects.

use jiff::Timestamp;
use serde::Deserialize;

use super::{CopySettings, Ground, Key, Labels, Level, Many, Name, OptOuts, Requirement, Resources, Rules};

pub(crate) const VM_KIND: &str = "VirtualMachineInstance";

/// A VirtualMachineInstance.
#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    pub key: Key,
    pub uid: Name,
    /// The UID of the VirtualMachine that controls it, which has the same name.
    pub machine_uid: Option<Name>,
    pub node: Option<Name>,
    /// The node that KubeVirt was told to move it off.
    pub evacuating_from: Option<Name>,
    /// When it was last started.
    pub(crate) created: Option<Timestamp>,
    pub(crate) running: bool,
    pub(crate) eviction_strategy: Option<EvictionStrategy>,
    /// `Err` holds the reason that its `LiveMigratable` condition gives.
    pub(crate) migratable: Result<(), Name>,
    pub(crate) opt_outs: OptOuts,
    pub(crate) level: Option<Level>,
    pub(crate) labels: Labels,
    pub(crate) last_migration: Option<LastMigration>,
    pub(crate) rules: Rules,
    pub(crate) cpu_model: CpuModel,
    /// What its CPU model and features ask of a node's labels.
    pub(crate) cpu_labels: Many<Requirement>,
    pub(crate) vcpus: u32,
    pub(crate) dedicated_cpus: bool,
    pub(crate) size: VmSize,
    pub(crate) operation: Option<Operation>,
}

/// What a VM's spec asks for now. Zero stands for an amount that it does not name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct VmSize {
    pub requests: Resources,
    pub limits: Resources,
    pub guest_memory: i64,
    /// Bytes that were hot-plugged, and that the guest gets only with its next migration.
    pub unplugged_memory: i64,
    /// Its launcher requests no memory for KubeVirt's own processes.
    pub overcommits_overhead: bool,
    /// What its devices add to that overhead.
    pub device_overhead_mib: i64,
}

impl VmSize {
    /// The guest's memory in bytes, or else what the VM requests.
    pub fn memory(&self) -> Option<i64> {
        [self.guest_memory, self.requests.memory].into_iter().find(|bytes| *bytes > 0)
    }
}

/// Work on a VM that a migration would break, prolong or have to wait for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    Frozen,
    Backup(Name),
    /// A volume is attached to its launcher for a backup or a memory dump.
    UtilityVolume(Name),
    VolumeMigration,
    /// It is arriving from another cluster or namespace.
    RemoteMigration,
}

impl Vm {
    /// Whether its memory is being copied now.
    pub(crate) fn is_copying(&self) -> bool {
        self.last_migration.as_ref().is_some_and(|last| last.started.is_some() && last.ended.is_none())
    }

    /// Its last migration, if that brought it to the node that it is on.
    pub(crate) fn arrived_by(&self) -> Option<&LastMigration> {
        self.last_migration.as_ref().filter(|last| last.target_node == self.node && !last.failed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum EvictionStrategy {
    None,
    LiveMigrate,
    LiveMigrateIfPossible,
    External,
    #[serde(other)]
    Unknown,
}

impl EvictionStrategy {
    /// Whether KubeVirt keeps the VM running under an eviction even if it cannot migrate it.
    pub fn holds_on(self) -> bool {
        matches!(self, Self::LiveMigrate | Self::External)
    }

    pub fn migrates(self) -> bool {
        matches!(self, Self::LiveMigrate | Self::LiveMigrateIfPossible)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CpuModel {
    HostModel,
    HostPassthrough,
    Named,
}

/// A VM's `status.migrationState`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct LastMigration {
    #[serde(rename = "startTimestamp")]
    pub started: Option<Timestamp>,
    #[serde(rename = "endTimestamp")]
    pub ended: Option<Timestamp>,
    pub failed: bool,
    pub failure_reason: Option<Name>,
    pub migration_uid: Option<Name>,
    pub source_node: Option<Name>,
    pub source_pod: Option<Name>,
    pub target_node: Option<Name>,
}

/// A VirtualMachineInstanceMigration.
#[derive(Clone, Debug, PartialEq)]
pub struct Migration {
    pub key: Key,
    pub uid: Name,
    pub vm: Name,
    pub phase: MigrationPhase,
    /// As we wrote it, or `Leaving` for an eviction or an update of KubeVirt.
    pub(crate) ground: Option<Ground>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) ended: Option<Timestamp>,
    pub(crate) initiator: Initiator,
    pub(crate) state: Option<Box<LastMigration>>,
}

/// Who created a migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initiator {
    Descheduler,
    Eviction,
    WorkloadUpdate,
    Person,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum MigrationPhase {
    Running,
    Succeeded,
    Failed,
    /// Any phase before the copy begins.
    #[default]
    #[serde(other)]
    Waiting,
}

impl Migration {
    /// Whether KubeVirt made it in answer to an eviction.
    pub fn is_evacuation(&self) -> bool {
        self.initiator == Initiator::Eviction
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, MigrationPhase::Succeeded | MigrationPhase::Failed)
    }
}

/// The cluster-wide settings in the KubeVirt resource.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KubeVirt {
    pub eviction_strategy: EvictionStrategy,
    pub migrations_per_cluster: usize,
    pub migrations_per_node: usize,
    pub copy_settings: CopySettings,
    pub node_selector: Labels,
    /// Its `nodeDrainTaintKey`, if that is set.
    pub drain_taint_key: Option<Name>,
    /// vCPUs for each requested core; `None` while the resource cannot be read.
    pub cpu_allocation_ratio: Option<i64>,
    /// Guest memory in percent of requested memory; `None` while the resource cannot be read.
    pub memory_overcommit: Option<i64>,
    /// Its `additionalGuestMemoryOverheadRatio`.
    pub overhead_ratio: Option<f64>,
}

impl KubeVirt {
    /// Its default of vCPUs for each requested core.
    pub const CPU_ALLOCATION_RATIO: i64 = 10;
    /// Its default, in percent.
    pub const MEMORY_OVERCOMMIT: i64 = 100;
}

/// KubeVirt's own defaults, which also serve while its resource cannot be read.
impl Default for KubeVirt {
    fn default() -> Self {
        Self {
            eviction_strategy: EvictionStrategy::None,
            migrations_per_cluster: 5,
            migrations_per_node: 2,
            copy_settings: CopySettings::default(),
            node_selector: Labels::default(),
            drain_taint_key: None,
            cpu_allocation_ratio: None,
            memory_overcommit: None,
            overhead_ratio: None,
        }
    }
}
