//! A window as it is written, and checked. The comments on fields become the descriptions in the schema.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hours::Hours;
use crate::{
    model::{Cluster, Labels, Name, Namespace, Pod, Selector},
    strict::{self, Problem},
};

/// A time in which moves are denied, or the only time in which they are allowed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// What status and plans call it.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Under Deny, the workloads that it selects stay while it is open. Under Allow, they move only then.
    pub effect: WindowEffect,
    /// When it opens, as five fields of cron, such as "0 22 * * 1-5". Not with from or until.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// How long it stays open each time, such as 4h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "duration"))]
    pub duration: Option<String>,
    /// The time zone of the schedule, such as Europe/Berlin. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// When it opens, if it opens once. Without it, it is open already.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(default, deserialize_with = "crate::duration::stamp::optional")]
    pub from: Option<Time>,
    /// When it closes, if it opens once. Without it, it stays open.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(default, deserialize_with = "crate::duration::stamp::optional")]
    pub until: Option<Time>,
    /// Selects only workloads in these namespaces, each a name or a prefix ending in *.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Selects only workloads with these labels: a pod's, or those of a VirtualMachine or its instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WindowEffect {
    Allow,
    Deny,
}

/// A valid [`Window`].
#[derive(Clone)]
pub(super) struct WindowRule {
    pub name: Name,
    pub effect: WindowEffect,
    pub hours: Hours,
    namespaces: Vec<String>,
    selector: Selector,
}

impl WindowRule {
    pub fn new(window: &Window) -> Result<Self, Problem> {
        if window.name.trim().is_empty() {
            return Err(Problem::new("name", "must not be empty"));
        }
        if let Some(pattern) = window.namespaces.iter().find(|pattern| !Namespace::is_pattern(pattern)) {
            let message = format!("{pattern:?} is neither a namespace's name nor a prefix ending in *");
            return Err(Problem::new("namespaces", message));
        }
        let bad_selector = |message: String| Problem::new("labelSelector", message);
        let selector: Selector = strict::from_value(&serde_json::json!(window.label_selector))
            .map_err(|problem| bad_selector(problem.to_string()))?;
        selector.validate().map_err(|error| bad_selector(error.to_string()))?;
        Ok(Self {
            name: window.name.as_str().into(),
            effect: window.effect,
            hours: Hours::of(window)?,
            namespaces: window.namespaces.clone(),
            selector,
        })
    }

    pub fn selects_all(&self) -> bool {
        self.namespaces.is_empty() && self.selector.is_empty()
    }

    pub fn selects(&self, cluster: &Cluster, pod: &Pod) -> bool {
        let mut patterns = self.namespaces.iter();
        (self.namespaces.is_empty() || patterns.any(|it| Namespace::matches(it, &pod.key.namespace)))
            && (self.selector.is_empty() || self.matches_labels(cluster, pod))
    }

    /// A VM has the labels of both its objects. Where they give one key two values, either may match.
    fn matches_labels(&self, cluster: &Cluster, pod: &Pod) -> bool {
        let instance = cluster.vm_of(pod).map_or(&pod.labels, |vm| &vm.labels);
        let machine = cluster.machine(pod).map_or(instance, |machine| &machine.labels);
        let matches = |first: &Labels, second: &Labels| {
            self.selector.0.iter().all(|it| it.accepts(first.get(&it.key).or(second.get(&it.key))))
        };
        matches(machine, instance) || matches(instance, machine)
    }
}
