//! A choice of host that the cluster does not show yet.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Cluster, Name, Pod};

/// A pod that has not been seen by then was refused by a quota or another webhook.
const LONGEST: SignedDuration = SignedDuration::from_secs(30);

/// It holds a VM's room and load on a host, so that the VMs of a burst spread.
#[derive(Clone, Debug)]
pub struct Booking {
    pub(super) pod: Pod,
    pub(super) host: Name,
    pub(super) time: Timestamp,
    /// The UIDs of the launchers that its VM had before.
    pub(super) earlier: Vec<Name>,
}

impl Booking {
    /// Whether the scheduler has had its say, or never will.
    pub fn is_settled(&self, cluster: &Cluster, now: Timestamp) -> bool {
        let is_booked = |pod: &&Pod| pod.role == self.pod.role && !self.earlier.contains(&pod.uid);
        let is_decided = |pod: &Pod| pod.node.is_some() || pod.unschedulable_since().is_some();
        now.duration_since(self.time) > LONGEST
            || cluster.pods.within(&self.pod.key.namespace).filter(is_booked).any(is_decided)
    }
}
