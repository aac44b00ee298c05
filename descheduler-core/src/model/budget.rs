//! What a namespace's owners allow: disruptions, and resources.

use super::{Many, Name, Phase, Pod, PodSpec, Qos, Requirement, ResourceName, Resources, Selector};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Budget {
    pub name: Name,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    /// Zero while the status lags behind the spec, as the API then refuses.
    pub allowed: usize,
    /// Whether a pod that is not ready goes without spending the budget.
    pub spares_unready: bool,
    /// KubeVirt up to 1.5 makes one for each VM, which says nothing about the user's wishes.
    pub owned_by_vm: bool,
}

impl Budget {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// Whether the Eviction API consults budgets for this pod at all.
    pub fn can_bind(pod: &Pod) -> bool {
        !pod.is_finished() && pod.phase() != Phase::Pending
    }
}

/// A ResourceQuota.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Quota {
    pub name: Name,
    /// Keyed by the scope's name.
    pub scopes: Many<Requirement>,
    pub requests_left: Many<(ResourceName, i64)>,
    pub limits_left: Many<(ResourceName, i64)>,
    /// Harvester enlarges it for as long as a migration runs.
    pub grows_for_migrations: bool,
}

impl Quota {
    /// A resource of which too little is left for `new`, once `old` has ended and each of `others` exists.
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
        requests
            .or_else(|| self.limits_left.iter().find(|left| short(left, |spec| &spec.limits)))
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
