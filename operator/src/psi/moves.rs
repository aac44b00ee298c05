//! What the spec puts in the way of moves. A reboot moves every VM, so it waits for the same things.

use descheduler_core::{policy::Automation, resource::Spec};
use jiff::{SignedDuration, Timestamp};

/// How long a node is expected to take to drain and reboot.
const TIME_FOR_A_NODE: SignedDuration = SignedDuration::from_mins(10);
/// Bounds the search through windows that open and close very often.
const MOST_CHANGES: usize = 100;

/// A pause or a window that holds any workload now.
pub fn passing_hold(spec: &Spec, now: Timestamp) -> Option<String> {
    let mut uncapped = spec.clone();
    uncapped.eviction_limits.total = None;
    Some(uncapped.held(now)?.summary)
}

/// A setting that holds moves until someone changes it.
pub fn standing_hold(spec: &Spec) -> Option<String> {
    let limits = &spec.eviction_limits;
    for (name, limit) in [("total", limits.total), ("node", limits.node), ("owner", limits.owner)] {
        if limit == Some(0) {
            return Some(format!("spec.evictionLimits.{name} is 0"));
        }
    }
    (spec.default_automation == Some(Automation::Manual))
        .then(|| "spec.defaultAutomation is Manual".to_owned())
}

/// A window that would hold moves before so many nodes have rebooted, one after another.
pub fn coming_hold(spec: &Spec, now: Timestamp, nodes: usize) -> Option<String> {
    let lasts = TIME_FOR_A_NODE.saturating_mul(nodes.try_into().unwrap_or(i32::MAX));
    let mut time = now;
    for _ in 0..MOST_CHANGES {
        time = spec.next_change_of_hold(time).filter(|next| next.duration_since(now) < lasts)?;
        if let Some(why) = passing_hold(spec, time) {
            return Some(format!("the reboots may last beyond {time:.0}, when {why}"));
        }
    }
    None
}
