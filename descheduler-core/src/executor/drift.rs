//! What the cluster's changes since a plan mean for that plan's next move.
//!
//! Only a new plan can tell whether a move's reason holds, and that costs too much to ask before each of
//! thousands. So the changes are looked at instead, and most turn out to be ours or beside the point.

use super::journal::Journal;
use crate::{
    model::{Cluster, Key, Name, Node, Pod},
    plan::{Move, Workload},
    planner::Input,
};

/// Pods that come and go far from a move touch its reason only through the cluster's mean load. One in this
/// many may do so before we plan again.
const PODS_FOR_EACH_DISTANT_CHANGE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Drift {
    /// Nothing that bears on the move has changed.
    Harmless,
    /// A replacement of ours has strayed onto its target, which now has less room than planned.
    Room,
    /// Its reason stands, but it may no longer fit or be allowed.
    Fit,
    /// It may no longer be wanted.
    Reason,
}

/// Brings the journal up to date with the replacements that were placed since `basis`.
pub(super) fn adopt_replacements(journal: &mut Journal, basis: &Cluster, live: &Cluster) {
    for (old, new) in live.pods.changes_since(&basis.pods) {
        if let Some((pod, node)) = arrival(old, new) {
            journal.adopt(pod, node);
        }
    }
}

pub(super) fn measure(next: &Move, journal: &mut Journal, basis: &Cluster, live: &Input<'_>) -> Drift {
    let Some(pod) = live.cluster.pod(&next.pod).filter(|pod| basis.pod(&next.pod) == Some(pod)) else {
        return Drift::Reason;
    };
    let mut balancers = live.policy.document().profiles.iter().flat_map(|it| &it.plugins.balance.enabled);
    let balances = balancers.any(|name| **name == *next.strategy);
    let subject = NextMove { next, pod, balances, basis, live: live.cluster };
    match subject.by_settings().max(subject.by_vms(journal)).max(subject.by_pods(journal)) {
        Drift::Room if subject.plainly_has_room(journal) => Drift::Harmless,
        drift => drift,
    }
}

struct NextMove<'a> {
    next: &'a Move,
    pod: &'a Pod,
    /// Whether its strategy weighs nodes against each other, and does not just find fault with the pod.
    balances: bool,
    basis: &'a Cluster,
    live: &'a Cluster,
}

impl NextMove<'_> {
    fn by_settings(&self) -> Drift {
        let Self { basis, live, pod, .. } = *self;
        let mut nodes = live.nodes.changes_since(&basis.nodes);
        let node_changed = nodes.any(|change| match change {
            (Some(old), Some(new)) => *old != Node { soft_taints: old.soft_taints.clone(), ..new.clone() },
            _ => true,
        });
        let (namespace, rules) = (&pod.key.namespace, live.rules(pod));
        let has_pod_terms = !rules.affinity.is_empty() || !rules.anti_affinity.is_empty();
        if node_changed
            || live.namespaces.named(namespace) != basis.namespaces.named(namespace)
            || (has_pod_terms && live.namespaces.differs_from(&basis.namespaces))
            || live.machine(pod) != basis.machine(pod)
            || live.settings_differ_from(basis)
        {
            return Drift::Reason;
        }
        // Our own moves change budgets and quotas all the time, so only one that may be in the way counts.
        let uses_storage = !pod.spec.mounts.is_empty() || pod.spec.uses_device_claims;
        let is_in_doubt = (uses_storage && live.storage_differs_from(basis))
            || live.budgets_of(pod).any(|budget| budget.allowed == 0)
            || live.budgets_of(pod).count() != basis.budgets_of(pod).count()
            || live
                .quotas_of(namespace)
                .any(|quota| quota.shortage(&pod.spec, Some(&pod.spec), &[]).is_some());
        if is_in_doubt { Drift::Fit } else { Drift::Harmless }
    }

    /// A migration changes the load of two nodes before any pod shows it.
    fn by_vms(&self, journal: &Journal) -> Drift {
        let Self { basis, live, .. } = *self;
        let vms = live.vms.changes_since(&basis.vms).filter_map(|(old, new)| Some(new.or(old)?.key.clone()));
        let migrations = (live.migrations.changes_since(&basis.migrations))
            .filter_map(|(old, new)| new.or(old).map(|migration| migration.key.sibling(&migration.vm)));
        let bears = |key: Key| {
            let node = live.vm(&key).and_then(|vm| vm.node.as_ref());
            let workload = Workload::of_vm(&key);
            !journal.has_moved_any(&workload)
                && (workload == self.next.workload || node.is_some_and(|node| self.concerns(node)))
        };
        if vms.chain(migrations).any(bears) { Drift::Reason } else { Drift::Harmless }
    }

    fn by_pods(&self, journal: &mut Journal) -> Drift {
        let (mut drift, mut distant) = (Drift::Harmless, 0);
        for (old, new) in self.live.pods.changes_since(&self.basis.pods) {
            if old.zip(new).is_some_and(|(old, new)| sit_alike(old, new)) {
                continue;
            }
            let ours = arrival(old, new)
                .and_then(|(pod, node)| Some(self.by_replacement(journal.adopt(pod, node)?, pod, node)));
            drift = drift.max(ours.unwrap_or(Drift::Harmless));
            let others = old.into_iter().chain(new.filter(|_| ours.is_none()));
            for (pod, node) in others.filter(|pod| !journal.has_moved(&pod.uid)).filter_map(seat) {
                distant += 1;
                if self.concerns(node)
                    || self.interacts_with(pod)
                    || pod.workload() == self.next.workload
                    || distant > self.live.pods.len() / PODS_FOR_EACH_DISTANT_CHANGE
                {
                    return Drift::Reason;
                }
            }
        }
        drift
    }

    /// The scheduler need not put a replacement where the plan booked it.
    fn by_replacement(&self, made: &Move, pod: &Pod, node: &Name) -> Drift {
        if made.target.as_ref() == Some(node) {
            Drift::Harmless
        } else if self.balances && *node == self.next.node && *node != made.node {
            Drift::Reason
        } else if self.next.target.is_some() && self.interacts_with(pod) {
            Drift::Fit
        } else if self.next.target.as_ref() == Some(node) {
            Drift::Room
        } else {
            Drift::Harmless
        }
    }

    /// Strays are the rule, so this spares most of them a simulation. It counts on no pod leaving.
    fn plainly_has_room(&self, journal: &Journal) -> bool {
        let Some(target) = self.next.target.as_ref().and_then(|name| self.live.node(name)) else {
            return false;
        };
        let seated = self.live.pods().filter(|pod| seat(pod).is_some_and(|(_, node)| *node == target.name));
        let mut needed = self.pod.requests().clone();
        seated.chain(journal.expected_on(&target.name)).for_each(|pod| needed.add(pod.requests()));
        let (spec, room) = (&self.pod.spec, &target.allocatable);
        spec.host_ports.is_empty()
            && spec.mounts.is_empty()
            && !spec.uses_device_claims
            && room.covers(&needed)
    }

    /// Whether what runs on a node bears on the move. One without a target may count on any.
    fn concerns(&self, node: &Name) -> bool {
        *node == self.next.node || self.next.target.as_ref().map_or(self.balances, |target| target == node)
    }

    /// Whether a rule ties the two pods, on whatever nodes they are.
    fn interacts_with(&self, other: &Pod) -> bool {
        let rules = self.live.rules(self.pod);
        let mut ours = rules.affinity.iter().chain(rules.anti_affinity.iter());
        (!rules.spread.is_empty() && other.key.namespace == self.pod.key.namespace)
            || ours.any(|term| term.matches(other, self.live))
            || other.spec.rules.anti_affinity.iter().any(|term| term.matches(self.pod, self.live))
    }
}

/// The node on which a pod takes room.
fn seat(pod: &Pod) -> Option<(&Pod, &Name)> {
    let node = pod.node.as_ref().or(pod.state.nominated_to.as_ref());
    node.filter(|_| !pod.is_finished()).map(|node| (pod, node))
}

/// Whether two versions of a pod are the same to its neighbours.
fn sit_alike(old: &Pod, new: &Pod) -> bool {
    let node = |pod| seat(pod).map(|(_, node)| node);
    (&old.uid, &old.node, node(old), old.terminating, &old.labels, &old.spec)
        == (&new.uid, &new.node, node(new), new.terminating, &new.labels, &new.spec)
}

/// A pod that has been given a node by this change, and the node.
fn arrival<'p>(old: Option<&Pod>, new: Option<&'p Pod>) -> Option<(&'p Pod, &'p Name)> {
    let new = new.filter(|new| old.is_none_or(|old| old.uid != new.uid || old.node.is_none()))?;
    Some((new, new.node.as_ref()?))
}
