//! How KubeVirt copies a VM: by its own settings, under those of one MigrationPolicy.

use std::cmp::Reverse;

use serde::Deserialize;

use super::{Cluster, Kind, Name, Selector, Vm};
use crate::quantity::Quantity;

/// As the KubeVirt resource or a MigrationPolicy writes them. `None` leaves one to the level below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CopySettings {
    bandwidth_per_migration: Option<Quantity>,
    #[serde(rename = "completionTimeoutPerGiB")]
    completion_timeout_per_gib: Option<i64>,
    allow_auto_converge: Option<bool>,
    allow_post_copy: Option<bool>,
    allow_workload_disruption: Option<bool>,
}

impl CopySettings {
    /// KubeVirt's default, in seconds.
    const TIMEOUT_PER_GIB: i64 = 150;

    /// The bytes a second to which a migration is limited.
    pub fn bandwidth(&self) -> Option<i64> {
        self.bandwidth_per_migration.map(|bytes| bytes.units()).filter(|bytes| *bytes > 0)
    }

    /// The seconds that a copy may take for each GiB of the VM, if there is a limit.
    pub fn timeout_per_gib(&self) -> Option<i64> {
        Some(self.completion_timeout_per_gib.unwrap_or(Self::TIMEOUT_PER_GIB)).filter(|seconds| *seconds > 0)
    }

    pub fn auto_converges(&self) -> bool {
        self.allow_auto_converge == Some(true)
    }

    pub fn allows_post_copy(&self) -> bool {
        self.allow_post_copy == Some(true)
    }

    /// Whether a copy that runs out of time is forced to its end, by post-copy or by pausing the VM.
    pub fn forces_completion(&self) -> bool {
        self.disruption() == Some(true)
    }

    /// A setting, if one is on, that lets KubeVirt put finishing a migration before the VM.
    pub fn disruptive_setting(&self) -> Option<&'static str> {
        if self.allows_post_copy() {
            Some("allowPostCopy")
        } else {
            self.forces_completion().then_some("allowWorkloadDisruption")
        }
    }

    /// At each level, `allowWorkloadDisruption` follows `allowPostCopy` unless it is set.
    fn disruption(&self) -> Option<bool> {
        self.allow_workload_disruption.or(self.allow_post_copy)
    }

    fn over(self, below: Self) -> Self {
        Self {
            bandwidth_per_migration: self.bandwidth_per_migration.or(below.bandwidth_per_migration),
            completion_timeout_per_gib: self.completion_timeout_per_gib.or(below.completion_timeout_per_gib),
            allow_auto_converge: self.allow_auto_converge.or(below.allow_auto_converge),
            allow_post_copy: self.allow_post_copy.or(below.allow_post_copy),
            allow_workload_disruption: self.disruption().or(below.disruption()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MigrationPolicy {
    pub name: Name,
    /// Without `selectors` it applies to no VM. With empty ones it may apply to any.
    pub has_selectors: bool,
    pub namespaces: Selector,
    pub vms: Selector,
    pub settings: CopySettings,
}

impl Cluster {
    /// The settings under which a VM would be copied now.
    pub(crate) fn copy_settings(&self, vm: &Vm) -> CopySettings {
        let cluster_wide = self.kubevirts.values().next().map(|it| it.copy_settings).unwrap_or_default();
        self.migration_policy(vm).map_or(cluster_wide, |policy| policy.settings.over(cluster_wide))
    }

    /// Whether a VM's migration may turn to post-copy, after which a failure stops the VM. A MigrationPolicy
    /// that cannot be decoded may allow that for any.
    pub fn allows_post_copy(&self, vm: &Vm) -> bool {
        self.copy_settings(vm).allows_post_copy()
            || self.unreadable_of(Kind::MigrationPolicy).next().is_some()
    }

    /// Only one applies: that with the most labels, then the most labels of the VM, then the first name.
    fn migration_policy(&self, vm: &Vm) -> Option<&MigrationPolicy> {
        let applies = |policy: &&MigrationPolicy| {
            let namespace = self.namespace_labels(&vm.key.namespace).cloned().unwrap_or_default();
            policy.has_selectors && policy.vms.matches(&vm.labels) && policy.namespaces.matches(&namespace)
        };
        self.migration_policies.values().filter(applies).max_by_key(|policy| {
            (policy.vms.0.len() + policy.namespaces.0.len(), policy.vms.0.len(), Reverse(&policy.name))
        })
    }
}
