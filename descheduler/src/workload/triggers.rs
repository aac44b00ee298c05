//! What in the cluster calls for a plan at once, whatever the interval.

use descheduler_core::model::Cluster;
use descheduler_core::planner::Order;

/// The descheduler looks for these at each tick, and plans a step as soon as they differ from those that
/// its last plan saw. A round that is waiting gives way.
#[derive(Debug, PartialEq)]
pub enum Trigger {
    /// A node has the evacuate annotation.
    Evacuation { order: Order, is_cordoned: bool },
}

pub fn triggers(cluster: &Cluster) -> Vec<Trigger> {
    let mut found = Vec::new();
    for node in cluster.nodes() {
        if let Some(order) = Order::of(node) {
            found.push(Trigger::Evacuation { order, is_cordoned: node.cordoned });
        }
    }
    found
}
