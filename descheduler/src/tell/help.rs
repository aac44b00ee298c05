//! Tells of other people's drains, and of VMs that are down.

use descheduler_core::model::Cluster;
use descheduler_core::plan::{DrainState, NodeDrain, StuckVm, VmWithoutRoom};
use descheduler_core::status::MAX_LISTED;
use tracing::{info, warn};

use super::Reporter;
use super::events::Subject;

impl Reporter {
    /// The events of a stuck drain are repeated, as it may outlast them.
    pub fn drains(&mut self, before: &[NodeDrain], now: &[NodeDrain], cluster: &Cluster) {
        self.metrics.show_drains(now);
        for NodeDrain { node, by, state, stuck, message, .. } in now {
            let is_news = !before.iter().any(|old| (&old.node, &old.state) == (node, state));
            if is_news {
                info!(%node, %by, %state, detail = message, "Drain");
            }
            let (subject, note) =
                (Subject::Node(node.clone()), format!("Drain of {node} by {by}: {message}"));
            if *state == DrainState::MakingRoom && is_news {
                self.publish_on(subject, Ok("MakingRoom"), note);
            } else if *state == DrainState::Stuck {
                self.publish_on(subject, Err("DrainStuck"), note);
                for StuckVm { vm, why, remedy, .. } in stuck.iter().take(MAX_LISTED) {
                    let note = format!("The drain of {node} waits on VM {vm}, as {why}. {remedy}");
                    self.publish_on_vm(vm, cluster, Err("DrainStuck"), note);
                }
            }
        }
    }

    pub fn vms_without_room(&mut self, before: &[VmWithoutRoom], now: &[VmWithoutRoom], cluster: &Cluster) {
        self.metrics.gauges.vms_without_room.set(now.len() as f64);
        for VmWithoutRoom { vm, message, .. } in now.iter().filter(|it| !it.is_helped).take(MAX_LISTED) {
            if !before.iter().any(|old| old.vm == *vm && !old.is_helped) {
                warn!(%vm, detail = message, "A VM is down for want of room");
                self.publish_on_vm(vm, cluster, Err("NoRoom"), format!("The VM fits no host, and {message}"));
            }
        }
    }
}
