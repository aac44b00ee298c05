//! What a namespace's owners allow: disruptions, and resources.

use super::{
    Cluster, Kind, Many, Name, Phase, Pod, PodSpec, Qos, Requirement, ResourceName, Resources, Selector,
};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Budget {
    pub name: Name,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    /// Zero while the status lags behind the spec, as the API then refuses.
    pub allowed: usize,
    /// It asks for as many healthy pods as there are meant to be, or its controller cannot count them.
    pub never_opens: bool,
    /// Whether a pod that is not ready goes without spending the budget.
    pub spares_unready: bool,
    /// KubeVirt up to 1.5 makes one for each VM, which says nothing about the user's wishes.
    pub owned_by_vm: bool,
}

impl Budget {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// Whether no wait would let one of its pods go.
    pub fn is_shut(&self) -> bool {
        self.never_opens && !self.owned_by_vm
    }

    /// Whether the Eviction API consults budgets for this pod at all.
    pub fn can_bind(pod: &Pod) -> bool {
        !pod.is_finished() && pod.phase() != Phase::Pending
    }
}

/// A ResourceQuota, or the amounts of a ClusterResourceQuota.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Quota {
    pub kind: Kind,
    pub name: Name,
    /// Keyed by the scope's name.
    pub scopes: Many<Requirement>,
    pub requests_left: Many<(ResourceName, i64)>,
    pub limits_left: Many<(ResourceName, i64)>,
    /// Harvester raises its `limits.cpu` and `limits.memory` for as long as a migration runs.
    pub grows_for_migrations: bool,
}

impl Quota {
    /// A resource of which too little is left for `new`, once `old` has ended and each of `others` exists.
    /// In a migration nothing ends first.
    pub fn shortage(
        &self,
        new: &PodSpec,
        old: Option<&PodSpec>,
        others: &[&PodSpec],
    ) -> Option<&ResourceName> {
        let short = |(resource, left): &(ResourceName, i64), side: fn(&PodSpec) -> &Resources| {
            let amount = |spec: &PodSpec| if self.counts(spec) { side(spec).get(resource) } else { 0 };
            let left = left.saturating_add(old.map_or(0, amount));
            amount(new) > others.iter().map(|other| amount(other)).fold(left, i64::saturating_sub).max(0)
        };
        let requests = self.requests_left.iter().find(|left| short(left, |spec| &spec.requests));
        let is_raised = |resource: &ResourceName| {
            self.grows_for_migrations
                && old.is_none()
                && matches!(resource, ResourceName::Cpu | ResourceName::Memory)
        };
        let mut limits = self.limits_left.iter().filter(|(resource, _)| !is_raised(resource));
        requests
            .or_else(|| limits.find(|left| short(left, |spec| &spec.limits)))
            .map(|(resource, _)| resource)
    }

    pub fn bounds_limits_of(&self, resource: &ResourceName) -> bool {
        self.limits_left.iter().any(|(bounded, _)| bounded == resource)
    }

    fn counts(&self, spec: &PodSpec) -> bool {
        self.scopes.iter().all(|scope| match &*scope.key {
            "BestEffort" => spec.qos == Qos::BestEffort,
            "NotBestEffort" => spec.qos != Qos::BestEffort,
            "NotTerminating" => true,
            "PriorityClass" => scope.accepts(Some(&spec.priority_class).filter(|class| !class.is_empty())),
            _ => false,
        })
    }
}

/// OpenShift's ClusterResourceQuota: one quota that several namespaces share.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClusterQuota {
    pub quota: Quota,
    /// Those that its status lists, sorted.
    pub namespaces: Vec<Name>,
    /// For a namespace that is not listed yet. `None` unless it selects by labels alone.
    pub selector: Option<Selector>,
}

impl ClusterQuota {
    pub fn covers(&self, cluster: &Cluster, namespace: &Name) -> bool {
        let selects =
            |selector: &Selector| cluster.namespace_labels(namespace).is_some_and(|it| selector.matches(it));
        self.namespaces.binary_search(namespace).is_ok() || self.selector.as_ref().is_some_and(selects)
    }
}

impl Cluster {
    /// Every quota that a new pod in this namespace must pass.
    pub(crate) fn quotas_of<'c>(&'c self, namespace: &'c Name) -> impl Iterator<Item = &'c Quota> {
        let shared = self.cluster_quotas.values().filter(move |it| it.covers(self, namespace));
        self.quotas.within(namespace).chain(shared.map(|it| &it.quota))
    }
}
