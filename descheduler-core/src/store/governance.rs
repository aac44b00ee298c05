//! Namespaces, their default node selector, upgrades, priority classes, budgets and quotas on the wire.

use serde::Deserialize;

use super::{
    pool::Pools,
    wire::{Metadata, Object, Quantities, Unread, Wire, stored_in},
};
use crate::model::{
    Budget, Many, Name, Namespace, Operator, Quota, Requirement, ResourceName, Selector, VM_KIND,
};

pub(super) type WireNamespace = Object<Unread>;

impl Wire for WireNamespace {
    stored_in!(namespaces: Namespace);

    fn reduce(mut self, pools: &mut Pools) -> Namespace {
        let (level, annotations) = (self.metadata.level(), self.metadata.take_annotations());
        let selectors = [annotations.project_node_selector, annotations.namespace_node_selector];
        let selectors =
            selectors.into_iter().flatten().map(|text| text.parse::<Selector>().unwrap_or_default());
        Namespace {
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
}

impl Wire for WireBudget {
    stored_in!(budgets: Budget);

    fn reduce(self, _: &mut Pools) -> Budget {
        let Self { metadata, spec, status } = self;
        let current = status.observed_generation >= metadata.generation;
        let healthy = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        Budget {
            selector: spec.selector,
            allowed: if current { status.disruptions_allowed.try_into().unwrap_or(0) } else { 0 },
            spares_unready: healthy || spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            owned_by_vm: metadata.owner_references.iter().any(|owner| &*owner.kind == VM_KIND),
            name: metadata.name,
        }
    }
}

const RANCHER_QUOTA_LABEL: &str = "resourcequota.management.cattle.io/default-resource-quota";

pub(super) type WireQuota = Object<QuotaSpec, QuotaStatus>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct QuotaSpec {
    scopes: Many<Name>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ScopeSelector {
    match_expressions: Many<Scope>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    scope_name: Name,
    operator: Operator,
    #[serde(default)]
    values: Many<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct QuotaStatus {
    hard: Quantities,
    used: Quantities,
}

impl Wire for WireQuota {
    stored_in!(quotas: Quota);

    fn reduce(self, _: &mut Pools) -> Quota {
        let Self { mut metadata, spec, status } = self;
        let skip = metadata.take_annotations().skip_quota_scaling;
        let left = |resource_in: fn(&str) -> Option<&str>| {
            let left_of = |(key, hard): (&Name, &_)| {
                let resource = ResourceName::from(Name::from(resource_in(key)?));
                let used = status.used.get(key).map_or(0, |used| resource.amount(*used));
                let left = resource.amount(*hard) - used;
                Some((resource, left))
            };
            status.hard.iter().filter_map(left_of).collect()
        };
        let plain = spec.scopes.into_iter().map(|key| Requirement {
            key,
            operator: Operator::Exists,
            values: Many::default(),
        });
        let selected = spec.scope_selector.match_expressions.into_iter();
        let selected = selected.map(|scope| Requirement {
            key: scope.scope_name,
            operator: scope.operator,
            values: scope.values,
        });
        Quota {
            grows_for_migrations: metadata.labels.has(RANCHER_QUOTA_LABEL, "true")
                && skip.is_none_or(|value| value.eq_ignore_ascii_case("false")),
            name: metadata.name,
            scopes: plain.chain(selected).collect(),
            // A key that names no resource of a pod is asked for by none, and so never binds.
            requests_left: left(|key| {
                key.strip_prefix("requests.").or(key.strip_prefix("count/")).or(Some(key))
            }),
            limits_left: left(|key| key.strip_prefix("limits.")),
        }
    }
}
