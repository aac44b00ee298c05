//! Namespaces, their default node selector, upgrades, priority classes and budgets on the wire.

use serde::Deserialize;

use super::{
    pool::Pools,
    wire::{Metadata, Object, Unread, Wire, stored_in},
};
use crate::model::{Budget, Many, Name, Namespace, Selector, VM_KIND};

pub(super) type WireNamespace = Object<Unread>;

impl Wire for WireNamespace {
    stored_in!(namespaces: Namespace);

    fn reduce(mut self, pools: &mut Pools) -> Namespace {
        let (level, annotations) = (self.metadata.level(), self.metadata.take_annotations());
        let selectors = [annotations.project_node_selector, annotations.namespace_node_selector];
        let selectors =
            selectors.into_iter().flatten().map(|text| text.parse::<Selector>().unwrap_or_default());
        let tolerations = annotations.default_tolerations.and_then(|text| serde_json::from_str(&text).ok());
        Namespace {
            tolerations: tolerations.unwrap_or_default(),
            level,
            labels: pools.labels(&self.metadata.labels),
            node_selector: selectors.reduce(|one, other| Selector([one.0, other.0].concat())),
        }
    }
}

pub(super) type WireScheduler = Object<SchedulerSpec>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct SchedulerSpec {
    default_node_selector: Name,
}

impl Wire for WireScheduler {
    stored_in!(schedulers: Selector);

    fn reduce(self, _: &mut Pools) -> Selector {
        self.spec.default_node_selector.parse().unwrap_or_default()
    }
}

#[derive(Deserialize)]
pub(super) struct WireUpgrade {
    metadata: Metadata,
}

impl Wire for WireUpgrade {
    stored_in!(upgrades: bool);

    /// Harvester judges by this label too, when it refuses a second upgrade.
    fn reduce(self, _: &mut Pools) -> bool {
        let state = self.metadata.labels.get("harvesterhci.io/upgradeState");
        !matches!(state.map(|state| &**state), Some("Succeeded" | "Failed"))
    }
}

#[derive(Deserialize)]
pub(super) struct WirePriorityClass {
    metadata: Metadata,
    #[serde(default)]
    value: i32,
}

impl Wire for WirePriorityClass {
    stored_in!(priority_classes: i32);

    fn reduce(self, _: &mut Pools) -> i32 {
        self.value
    }
}

pub(super) type WireBudget = Object<BudgetSpec, BudgetStatus>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BudgetSpec {
    selector: Option<Selector>,
    unhealthy_pod_eviction_policy: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
    conditions: Many<BudgetCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BudgetCondition {
    reason: Option<Name>,
}

impl Wire for WireBudget {
    stored_in!(budgets: Budget);

    fn reduce(self, _: &mut Pools) -> Budget {
        let Self { metadata, spec, status } = self;
        let current = status.observed_generation >= metadata.generation;
        let healthy = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        let wants_all = current && status.expected_pods > 0 && status.desired_healthy >= status.expected_pods;
        // As for maxUnavailable on pods whose owner has no scale, such as a VM's.
        let cannot_be_counted = status.conditions.iter().any(|it| it.reason.as_deref() == Some("SyncFailed"));
        Budget {
            selector: spec.selector,
            allowed: if current { status.disruptions_allowed.try_into().unwrap_or(0) } else { 0 },
            never_opens: wants_all || cannot_be_counted,
            spares_unready: healthy || spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            owned_by_vm: metadata.owner_references.iter().any(|owner| &*owner.kind == VM_KIND),
            name: metadata.name,
        }
    }
}
