//! `MakeRoomForVirtualMachines`: migrates VMs so that one that is pending for want of room can start.

use std::cmp::Reverse;

use jiff::SignedDuration;
use serde::Deserialize;

use crate::{
    framework::{Cycle, Deschedule, Namespaces, Problem, Roles, Scope, Setup, Stop, View},
    model::{Pod, Selector},
    plan::Severity,
    rearrange::{Goal, name_of},
};

pub(super) const NAME: &str = "MakeRoomForVirtualMachines";
/// The scheduler, its preemption and an autoscaler get this long first.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// For how many pending VMs, the most important first, a cycle searches.
const MOST_TRIED: usize = 3;
/// How long after our last move the scheduler may take to try a pending VM again.
const RETRY: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
}

struct RoomMaker {
    scope: Scope,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    Ok(Roles::default()
        .deschedule(RoomMaker { scope: Scope::new(args.namespaces, args.label_selector)? })
        .checks_fit())
}

/// Whether this is the first launcher of a VM, for which the scheduler has long found no node.
fn is_stuck(pod: &Pod, view: &View<'_>) -> bool {
    let is_starting = || pod.vm().and_then(|key| view.cluster.vm(&key)).is_some_and(|vm| vm.node.is_none());
    pod.node.is_none()
        && pod.state.nominated_to.is_none()
        && !pod.terminating
        && is_starting()
        && pod.conditions().any(|(condition, since)| {
            (&*condition.kind, &*condition.reason) == ("PodScheduled", "Unschedulable")
                && since.is_some_and(|since| view.now.as_second() - since >= PATIENCE.as_secs())
        })
}

impl Deschedule for RoomMaker {
    /// Makes room for one VM at a time, a step in each cycle.
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let view = cycle.view();
        let mut pending: Vec<&Pod> =
            view.cluster.pods().filter(|pod| is_stuck(pod, view) && self.scope.contains(pod)).collect();
        pending.sort_by_key(|pod| (Reverse(pod.priority()), pod.created));
        let mut records = view.history.records().iter();
        let has_made_room = records
            .any(|it| &*it.made.strategy == NAME && it.ended.is_none_or(|ended| view.age(ended) < RETRY));

        for pod in pending.into_iter().take(MOST_TRIED) {
            let name = name_of(pod);
            let found = match cycle.search_among_vms(Goal::Fit(pod), &self.scope) {
                Ok(found) => found,
                Err(miss) => {
                    cycle.note(Severity::Warning, format!("No room was found for {name}: {}", miss.why));
                    continue;
                }
            };
            // If the VM fits without any move of ours, it is pending for some other reason than room.
            let Some(place) = found.place.filter(|_| has_made_room || !found.steps.is_empty()) else {
                continue;
            };
            let node = &cycle.layout().node(place).name;
            let mut steps = found.steps.into_iter();
            let reason = format!("it makes room for {name}, which is pending, to start on {node}");
            let outcome = cycle.make_way(steps.next().unwrap_or_default(), &self.scope, &reason);
            cycle.keep_clear(steps.flatten().map(|(_, target)| target).chain([place]));
            cycle.note(Severity::Info, format!("Keeping room on {node} for {name}"));
            return outcome;
        }
        Ok(())
    }
}
