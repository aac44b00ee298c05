//! MachineConfigs and their pools.

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::{
    Labels,
    slim::{Condition, Slim},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineConfig {
    pub labels: Labels,
    /// What its last `psi=` kernel argument says.
    pub psi: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigSpec {
    kernel_arguments: Option<Vec<String>>,
}

impl From<Slim<ConfigSpec>> for MachineConfig {
    fn from(config: Slim<ConfigSpec>) -> Self {
        let entries = config.spec.kernel_arguments.unwrap_or_default();
        let psi =
            entries.iter().flat_map(|entry| entry.split_whitespace()).filter_map(psi_switch).next_back();
        Self { labels: config.metadata.labels.unwrap_or_default(), psi }
    }
}

/// The kernel reads a switch by its first letters, and ignores one that it cannot read.
fn psi_switch(argument: &str) -> Option<bool> {
    match argument.replace('"', "").strip_prefix("psi=")?.to_ascii_lowercase().as_bytes() {
        [b'1' | b'y' | b't', ..] | [b'o', b'n', ..] => Some(true),
        [b'0' | b'n' | b'f', ..] | [b'o', b'f', ..] => Some(false),
        _ => None,
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    pub node_selector: Option<Selector>,
    pub config_selector: Option<Selector>,
    pub paused: bool,
    pub degraded: bool,
    /// The rendered config that its nodes should run.
    pub target: String,
    /// The configs that `target` was rendered from.
    pub sources: Vec<String>,
    /// The rendered config that all its nodes last ran.
    pub current: String,
    pub machines: u32,
    pub updated: u32,
    pub unavailable: u32,
    /// When its last update ended.
    pub updated_at: Option<Timestamp>,
}

impl Pool {
    pub fn selects_node(&self, labels: &Labels) -> bool {
        self.node_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    pub fn selects_config(&self, labels: &Labels) -> bool {
        self.config_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// The condition `Updating` is no guide to this: one cordoned node sets it.
    pub fn is_behind(&self) -> bool {
        self.target != self.current || self.updated < self.machines
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolSpec {
    node_selector: Option<LabelSelector>,
    machine_config_selector: Option<LabelSelector>,
    paused: bool,
    configuration: Rendered,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolStatus {
    configuration: Rendered,
    conditions: Option<Vec<Condition>>,
    machine_count: u32,
    updated_machine_count: u32,
    unavailable_machine_count: u32,
    degraded_machine_count: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Rendered {
    name: String,
    source: Option<Vec<ObjectReference>>,
}

impl From<Slim<PoolSpec, PoolStatus>> for Pool {
    fn from(Slim { spec, status, .. }: Slim<PoolSpec, PoolStatus>) -> Self {
        // To the machine config operator, an empty selector selects nothing.
        let selector = |written: Option<LabelSelector>| {
            Selector::try_from(written?).ok().filter(|selector| !selector.selects_all())
        };
        let conditions = status.conditions.unwrap_or_default();
        let holds = |kind| conditions.iter().any(|condition| condition.holds(kind));
        Self {
            node_selector: selector(spec.node_selector),
            config_selector: selector(spec.machine_config_selector),
            paused: spec.paused,
            degraded: status.degraded_machine_count > 0
                || ["Degraded", "NodeDegraded", "RenderDegraded"].into_iter().any(holds),
            target: spec.configuration.name,
            sources: spec.configuration.source.into_iter().flatten().filter_map(|it| it.name).collect(),
            current: status.configuration.name,
            machines: status.machine_count,
            updated: status.updated_machine_count,
            unavailable: status.unavailable_machine_count,
            updated_at: conditions
                .iter()
                .find(|it| it.holds("Updated"))
                .and_then(|it| it.last_transition_time),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_readable_psi_argument_wins() {
        for (arguments, expected) in [
            (json!(null), None),
            (json!(["nopsi=1", "psi"]), None),
            (json!(["psi=0", "quiet psi=1"]), Some(true)),
            (json!(["psi=1 psi=off"]), Some(false)),
            (json!(["psi=\"Y\"", "psi=7"]), Some(true)),
        ] {
            let config: Slim<ConfigSpec> =
                serde_json::from_value(json!({"spec": {"kernelArguments": arguments}})).unwrap();
            assert_eq!(MachineConfig::from(config).psi, expected, "{arguments}");
        }
    }
}
