//! Tells from one look after another whether a patched host can be put back in service.

use std::time::Duration;

use descheduler_core::resource::KUBEVIRT_NODE_LABEL;
use serde_json::Value;
use tokio::time::Instant;

/// virt-handler renews this about once a minute. Its label may still be from before a reboot.
const HEARTBEAT: &str = "kubevirt.io/heartbeat";

pub struct Comeback {
    old_boot: Value,
    settle: Duration,
    /// Since when it has been Ready in this boot, and the node as it was then.
    steady: Option<(Instant, Value)>,
}

impl Comeback {
    /// A command may return before the reboot that it asked for. So a host that is still in the boot of `before`
    /// must stay Ready for `settle`.
    pub fn new(before: &Value, settle: Duration) -> Self {
        Self { old_boot: boot_id(before).clone(), settle, steady: None }
    }

    /// What the host has yet to do, if anything. It follows "to".
    pub fn lacks(&mut self, node: &Value, now: Instant) -> Option<&'static str> {
        if !is_ready(node) {
            self.steady = None;
            return Some("be Ready");
        }
        self.steady.take_if(|(_, first)| boot_id(first) != boot_id(node));
        let (since, first) = self.steady.get_or_insert_with(|| (now, node.clone()));
        if !is_usable(node, first) {
            Some("be usable by KubeVirt")
        } else if *boot_id(node) == self.old_boot && now - *since < self.settle {
            Some("reboot or stay up")
        } else {
            None
        }
    }
}

fn boot_id(node: &Value) -> &Value {
    &node["status"]["nodeInfo"]["bootID"]
}

fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Whether KubeVirt, if the node is one of its hosts, has vouched for it since it was as `first`.
fn is_usable(node: &Value, first: &Value) -> bool {
    let label = &node["metadata"]["labels"][KUBEVIRT_NODE_LABEL];
    let [beat, first_beat] = [node, first].map(|node| &node["metadata"]["annotations"][HEARTBEAT]);
    label.is_null() || (label == "true" && (beat.is_null() || beat != first_beat))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(boot: &str, ready: &str, schedulable: &str, beat: &str) -> Value {
        json!({
            "metadata": {"labels": {KUBEVIRT_NODE_LABEL: schedulable}, "annotations": {HEARTBEAT: beat}},
            "status": {"nodeInfo": {"bootID": boot}, "conditions": [{"type": "Ready", "status": ready}]},
        })
    }

    /// Looks come 30 seconds apart, and the host must stay up for 90.
    fn first_back(looks: &[Value]) -> Option<usize> {
        let (mut comeback, start) = (Comeback::new(&looks[0], Duration::from_secs(90)), Instant::now());
        let mut timed = looks.iter().zip(0..);
        timed
            .position(|(node, index)| comeback.lacks(node, start + Duration::from_secs(30 * index)).is_none())
    }

    #[test]
    fn a_host_that_reboots_late_is_back_only_once_kubevirt_has_seen_it_again() {
        let looks = [
            node("old", "True", "true", "1"),
            node("old", "True", "true", "2"),
            node("old", "Unknown", "true", "2"),
            node("new", "True", "true", "2"),
            node("new", "True", "false", "3"),
            node("new", "True", "true", "4"),
        ];
        assert_eq!(first_back(&looks), Some(5));
    }

    #[test]
    fn a_host_that_does_not_reboot_is_back_once_it_has_stayed_up() {
        assert_eq!(first_back(&["1", "2", "2", "3"].map(|beat| node("old", "True", "true", beat))), Some(3));
    }
}
