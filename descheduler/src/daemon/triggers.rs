//! What in the cluster calls for a plan at once, whatever the interval.

use std::collections::BTreeSet;

use descheduler_core::model::{Cluster, HostState, Key, Name};
use descheduler_core::planner::Order;
use jiff::Timestamp;

/// The descheduler looks for these at each tick, and plans a step as soon as they differ from those that
/// its last plan saw. A round that is waiting gives way.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    /// A node has the evacuate annotation.
    Evacuation { order: Order, is_cordoned: bool },
    /// A VM is on a host that someone else may be draining.
    Drain { vm: Key, is_marked: bool, is_host_leaving: bool },
    /// The scheduler finds no room for the pod with this UID, in which a VM is to start or arrive.
    NoRoom(Name),
}

pub fn triggers(cluster: &Cluster) -> BTreeSet<Trigger> {
    let (mut found, mut closed, mut leaving) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for node in cluster.nodes() {
        match (Order::of(node), cluster.host_state(node)) {
            (Some(order), _) => found.insert(Trigger::Evacuation { order, is_cordoned: node.cordoned }),
            (None, HostState::Closed) => closed.insert(&node.name),
            (None, HostState::Leaving) => leaving.insert(&node.name),
            _ => continue,
        };
    }
    for vm in cluster.vms() {
        let Some(node) = &vm.node else { continue };
        let is_host_leaving = leaving.contains(node);
        if is_host_leaving || closed.contains(node) {
            found.insert(Trigger::Drain {
                vm: vm.key.clone(),
                is_marked: vm.evacuating_from.is_some(),
                is_host_leaving,
            });
        }
    }
    for pod in cluster.launchers_without_room(Timestamp::now()).chain(cluster.targets_without_room()) {
        found.insert(Trigger::NoRoom(pod.uid.clone()));
    }
    found
}
