//! ResourceQuotas and OpenShift's ClusterResourceQuotas on the wire.

use serde::Deserialize;

use super::{
    pool::Pools,
    wire::{Object, Quantities, Wire, stored_in},
};
use crate::model::{
    ClusterQuota, Kind, Labels, Many, Name, Operator, Quota, Requirement, ResourceName, Selector,
};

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
        let grows_for_migrations = metadata.labels.has(RANCHER_QUOTA_LABEL, "true")
            && skip.is_none_or(|value| value.eq_ignore_ascii_case("false"));
        Quota { grows_for_migrations, ..quota(Kind::ResourceQuota, metadata.name, spec, &status) }
    }
}

pub(super) type WireClusterQuota = Object<ClusterQuotaSpec, ClusterQuotaStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClusterQuotaSpec {
    selector: NamespaceSelector,
    quota: QuotaSpec,
}

#[derive(Default, Deserialize)]
struct NamespaceSelector {
    labels: Option<Selector>,
    annotations: Option<Labels>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClusterQuotaStatus {
    total: QuotaStatus,
    namespaces: Option<Vec<Member>>,
}

#[derive(Deserialize)]
struct Member {
    namespace: Name,
}

impl Wire for WireClusterQuota {
    stored_in!(cluster_quotas: ClusterQuota);

    fn reduce(self, _: &mut Pools) -> ClusterQuota {
        let Self { metadata, spec, status } = self;
        let mut namespaces: Vec<Name> =
            status.namespaces.into_iter().flatten().map(|it| it.namespace).collect();
        namespaces.sort();
        let NamespaceSelector { labels, annotations } = spec.selector;
        ClusterQuota {
            quota: quota(Kind::ClusterResourceQuota, metadata.name, spec.quota, &status.total),
            namespaces,
            selector: labels.filter(|_| annotations.unwrap_or_default() == Labels::default()),
        }
    }
}

fn quota(kind: Kind, name: Name, spec: QuotaSpec, status: &QuotaStatus) -> Quota {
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
        kind,
        name,
        grows_for_migrations: false,
        scopes: plain.chain(selected).collect(),
        // A key that names no resource of a pod is asked for by none, and so never binds.
        requests_left: left(|key| key.strip_prefix("requests.").or(key.strip_prefix("count/")).or(Some(key))),
        limits_left: left(|key| key.strip_prefix("limits.")),
    }
}
