//! The arguments that profiles give their plugins. The plugins' own types for them can only be read.

use serde::Serialize;
use serde_json::json;

use super::{Aggressiveness, Goal};
use crate::{duration::GoDuration, policy::PluginConfig};

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "name", content = "args", rename_all_fields = "camelCase")]
pub(super) enum Plugin<'a> {
    DefaultEvictor {
        ignore_pvc_pods: Option<bool>,
        evict_local_storage_pods: Option<bool>,
        local_storage_only_of_virtual_machines: Option<bool>,
        no_eviction_policy: Option<&'a str>,
        priority_threshold: Option<Priority<'a>>,
        node_fit: bool,
        balance_one_shot_pods: bool,
    },
    HighNodeUtilization {
        evictable_namespaces: Scope<'a>,
        thresholds: Thresholds,
    },
    KubevirtMigrationAware {
        migration_cooldown: Option<GoDuration>,
        max_migration_cooldown: Option<GoDuration>,
        migration_history_window: Option<GoDuration>,
    },
    LoadAwareRebalance {
        evictable_namespaces: Scope<'a>,
        eviction_limits: Option<Limits>,
        aggressiveness: Option<Aggressiveness>,
        band: Option<u8>,
        goal: Option<Goal>,
        cpu_limit: Option<i32>,
        memory_limit: Option<i32>,
        virtual_machines_only: Option<bool>,
    },
    LowNodeUtilization {
        evictable_namespaces: Scope<'a>,
        eviction_limits: Option<Limits>,
        thresholds: Thresholds,
        target_thresholds: Thresholds,
        use_deviation_thresholds: Option<bool>,
        metrics_utilization: Option<Measure<'a>>,
    },
    MakeRoomForVirtualMachines {
        namespaces: Scope<'a>,
    },
    RestoreFailoverReserve {
        namespaces: Scope<'a>,
    },
    MendVirtualMachineRules {
        namespaces: Scope<'a>,
    },
    PodLifeTime {
        namespaces: Scope<'a>,
        max_pod_life_time_seconds: i64,
    },
    RemoveDuplicates {
        namespaces: Scope<'a>,
    },
    RemovePodsHavingTooManyRestarts {
        namespaces: Scope<'a>,
        pod_restart_threshold: u32,
        including_init_containers: bool,
    },
    RemovePodsViolatingInterPodAntiAffinity {
        namespaces: Scope<'a>,
    },
    RemovePodsViolatingNodeAffinity {
        namespaces: Scope<'a>,
        node_affinity_type: &'a [&'a str],
    },
    RemovePodsViolatingNodeTaints {
        namespaces: Scope<'a>,
    },
    RemovePodsViolatingTopologySpreadConstraint {
        namespaces: Scope<'a>,
        constraints: &'a [&'a str],
    },
}

impl Plugin<'_> {
    /// Arguments that are `None` are left out.
    pub(super) fn config(&self) -> PluginConfig {
        let mut config = json!(self);
        if let Some(args) = config["args"].as_object_mut() {
            args.retain(|_, value| !value.is_null());
        }
        PluginConfig { name: config["name"].as_str().unwrap_or_default().into(), args: config["args"].take() }
    }
}

pub(super) type Scope<'a> = Option<Namespaces<'a>>;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Namespaces<'a> {
    Include(&'a [String]),
    Exclude(&'a [String]),
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Priority<'a> {
    Name(&'a str),
    Value(i32),
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Limits {
    pub node: u32,
}

/// In percent.
#[derive(Clone, Copy, Serialize)]
pub(super) enum Thresholds {
    MetricResource(u8),
    #[serde(untagged)]
    Requests {
        cpu: u8,
        memory: u8,
        pods: u8,
    },
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "source")]
pub(super) enum Measure<'a> {
    Prometheus { prometheus: PromQl<'a> },
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct PromQl<'a> {
    pub query: &'a str,
}
