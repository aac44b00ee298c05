//! Pods that belong to their node, and what a drain does with each pod.

use super::{Cluster, Fixture, Mount, Pod, Taint};

/// A pod that starts on no other node, although a drain evicts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostPod {
    /// Its rules or a local volume name its node, as for a Ceph disk's daemon.
    Pinned,
    /// Longhorn's instance manager, whose budget opens once the node's volumes have left.
    StorageEngine,
    /// OpenShift's stand-in for a static pod, which is there to be evicted under its budget.
    Guard,
}

/// What emptying its node means for a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drained {
    Stays(Fixture),
    /// It is evicted, and needs no room elsewhere.
    Ends,
    Moves,
}

impl Cluster {
    pub(crate) fn host_pod(&self, pod: &Pod) -> Option<HostPod> {
        let is_local = |mount: &Mount| {
            let Mount::Claim(claim) = mount else { return false };
            let reach = self.volume_of(&pod.key.sibling(claim)).and_then(|volume| volume.affinity.as_ref());
            reach.is_some_and(|terms| terms.name_one_node())
        };
        if pod.vm().is_some() {
            None
        } else if pod.labels.has("longhorn.io/component", "instance-manager") {
            Some(HostPod::StorageEngine)
        } else if pod.owners.is_empty() {
            (pod.key.namespace.starts_with("openshift-") && pod.labels.has("app", "guard"))
                .then_some(HostPod::Guard)
        } else {
            (pod.spec.rules.node.name_one_node() || pod.spec.mounts.iter().any(is_local))
                .then_some(HostPod::Pinned)
        }
    }

    pub(crate) fn drained(&self, pod: &Pod) -> Drained {
        if let Some(fixture) = pod.fixture() {
            return Drained::Stays(fixture);
        }
        match self.host_pod(pod) {
            Some(HostPod::Pinned) if pod.spec.rules.node.tolerates(&Taint::cordon()) => {
                Drained::Stays(Fixture::Returning)
            }
            Some(_) => Drained::Ends,
            None if pod.owners.is_empty() && pod.marks.evict && !pod.runs_vm() => Drained::Ends,
            None => Drained::Moves,
        }
    }
}
