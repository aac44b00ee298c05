//! The built-in plugins, one to a file or folder.

mod anti_affinity;
mod default_evictor;
mod duplicates;
mod failed_pods;
pub(crate) mod load_aware;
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

pub(crate) use self::migration_aware::{DEFAULT_COOLDOWN, DEFAULT_MAX_COOLDOWN};
use crate::framework::Registry;

pub(crate) const DEFAULT_EVICTOR: &str = "DefaultEvictor";

/// Whether a plugin is configured as only a policy that knows of automation levels could have it.
pub(crate) fn presumes_levels(name: &str, args: &serde_json::Value) -> bool {
    let has_goal = ["goal", "virtualMachinesOnly"].iter().any(|key| !args[key].is_null());
    [make_room::NAME, mend_vms::NAME].contains(&name) || (name == load_aware::NAME && has_goal)
}

/// Whether a balancing strategy leaves every ordinary pod alone.
pub(crate) fn moves_only_vms(name: &str, args: &serde_json::Value) -> bool {
    [mend_vms::NAME, restore_reserve::NAME].contains(&name) || args["virtualMachinesOnly"] == true
}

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

/// An age as an admin would say it, such as `3d` or `5h`.
fn roughly(age: jiff::SignedDuration) -> String {
    let seconds = age.as_secs();
    let (unit, length) = [("d", 86_400), ("h", 3600), ("m", 60)]
        .into_iter()
        .find(|(_, length)| seconds >= 2 * length)
        .unwrap_or(("s", 1));
    format!("{}{unit}", seconds / length)
}

/// The `evictionLimits` argument of a balancer.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(default)]
struct EvictionLimits {
    /// The most moves away from one node, those in flight included.
    node: Option<usize>,
}
