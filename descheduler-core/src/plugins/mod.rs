//! The built-in plugins, one to a file or folder.

mod anti_affinity;
mod default_evictor;
mod duplicates;
mod failed_pods;
mod load_aware;
mod make_room;
mod mend_vms;
mod migration_aware;
mod node_affinity;
mod node_taints;
mod pod_life_time;
mod restarts;
mod restore_reserve;
mod spread;
mod utilization;

use std::sync::LazyLock;

pub(crate) use self::make_room::NAME as MAKE_ROOM;
pub(crate) use self::mend_vms::NAME as MEND_VMS;
pub(crate) use self::migration_aware::{DEFAULT_COOLDOWN, DEFAULT_MAX_COOLDOWN};
use crate::{
    framework::{Namespaces, Pipeline, Problem, Registry, Scope},
    model::Selector,
};

pub(crate) const DEFAULT_EVICTOR: &str = "DefaultEvictor";

/// What keeps a pod where there is no policy: the evictor's usual protections, which let a VM migrate.
pub(crate) static USUAL_PROTECTIONS: LazyLock<Pipeline> = LazyLock::new(default_evictor::usual);

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self::empty();
        registry
            .register(DEFAULT_EVICTOR, default_evictor::build)
            .register("HighNodeUtilization", utilization::build_high)
            .register("KubevirtMigrationAware", migration_aware::build)
            .register(load_aware::NAME, load_aware::build)
            .register("LowNodeUtilization", utilization::build_low)
            .register(make_room::NAME, make_room::build)
            .register(mend_vms::NAME, mend_vms::build)
            .register("PodLifeTime", pod_life_time::build)
            .register("RemoveDuplicates", duplicates::build)
            .register("RemoveFailedPods", failed_pods::build)
            .register("RemovePodsHavingTooManyRestarts", restarts::build)
            .register("RemovePodsViolatingInterPodAntiAffinity", anti_affinity::build)
            .register("RemovePodsViolatingNodeAffinity", node_affinity::build)
            .register("RemovePodsViolatingNodeTaints", node_taints::build)
            .register("RemovePodsViolatingTopologySpreadConstraint", spread::build)
            .register(restore_reserve::NAME, restore_reserve::build);
        registry
    }
}

/// The arguments of a strategy that is only told whom it may move.
#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ScopeArgs {
    namespaces: Namespaces,
    label_selector: Selector,
}

impl ScopeArgs {
    fn scope(self) -> Result<Scope, Problem> {
        Scope::new(self.namespaces, self.label_selector)
    }
}

/// The `evictionLimits` argument of a balancer.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(default)]
struct EvictionLimits {
    /// The most moves away from one node, those in flight included.
    node: Option<usize>,
}
