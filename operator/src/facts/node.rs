use descheduler_core::{plan::SoftTaint, resource::KUBEVIRT_NODE_LABEL};
use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

use super::{
    Labels,
    slim::{Condition, Slim},
};

const CONTROL_PLANE_TAINTS: [&str; 2] =
    ["node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Less the hundred or so in which KubeVirt describes the processor.
    pub labels: Labels,
    /// Ready, and not cordoned.
    pub in_service: bool,
    /// A control plane node that takes no ordinary pods.
    pub reserved: bool,
    pub soft_tainted: bool,
    /// The machine config operator has yet to bring it to its desired config.
    pub updating: bool,
}

impl Node {
    pub fn runs_vms(&self) -> bool {
        self.labels.get(KUBEVIRT_NODE_LABEL).is_some_and(|value| value == "true")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<Condition>,
}

impl From<Slim<Spec, Status>> for Node {
    fn from(Slim { metadata, spec, status }: Slim<Spec, Status>) -> Self {
        let annotations = metadata.annotations.unwrap_or_default();
        let config = |which| annotations.get(&format!("machineconfiguration.openshift.io/{which}Config"));
        let labels = metadata.labels.into_iter().flatten();
        let reserves = |taint: &Taint| {
            CONTROL_PLANE_TAINTS.contains(&taint.key.as_str()) && taint.effect != SoftTaint::EFFECT
        };
        Self {
            labels: labels.filter(|(key, _)| !key.contains(".node.kubevirt.io/")).collect(),
            in_service: !spec.unschedulable && status.conditions.iter().any(|it| it.holds("Ready")),
            reserved: spec.taints.iter().any(reserves),
            soft_tainted: spec.taints.iter().any(|taint| SoftTaint::of(&taint.key, &taint.effect).is_some()),
            updating: config("desired")
                .is_some_and(|desired| !desired.is_empty() && Some(desired) != config("current")),
        }
    }
}
