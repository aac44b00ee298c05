//! `MakeRoomForVirtualMachines`: migrates VMs so that one that is pending for want of room can start.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::SignedDuration;
use serde::Deserialize;

use crate::{
    framework::{Cycle, Deschedule, Namespaces, Problem, Roles, Scope, Setup, Stop, View},
    model::{Name, Pod, Selector},
    plan::Severity,
    rearrange::{Goal, name_of},
};

pub(super) const NAME: &str = "MakeRoomForVirtualMachines";
/// The scheduler, its preemption and an autoscaler get this long first.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// For how many pending VMs a cycle searches. They share its effort.
const MOST_TRIED: usize = 50;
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
    pod.unschedulable_since().is_some_and(|since| view.now.as_second() - since >= PATIENCE.as_secs())
        && pod.state.is_crowded_out != Some(false)
        && is_starting()
}

/// The most important first. Namespaces take turns, so that none can keep the others waiting.
fn in_turn(mut pending: Vec<&Pod>) -> Vec<&Pod> {
    pending.sort_by_key(|pod| (Reverse(pod.priority()), pod.created));
    let mut earlier = HashMap::<&Name, usize>::default();
    let mut turns = Vec::new();
    for pod in pending {
        let count = earlier.entry(&pod.key.namespace).or_default();
        turns.push((*count, pod));
        *count += 1;
    }
    turns.sort_by_key(|(turn, _)| *turn);
    turns.truncate(MOST_TRIED);
    turns.sort_by_key(|(_, pod)| Reverse(pod.priority()));
    turns.into_iter().map(|(_, pod)| pod).collect()
}

impl Deschedule for RoomMaker {
    /// Makes room for one VM at a time, a step in each cycle.
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let view = cycle.view();
        let pending: Vec<&Pod> =
            view.cluster.pods().filter(|pod| is_stuck(pod, view) && self.scope.contains(pod)).collect();
        let mut records = view.history.records().iter();
        let has_made_room = records
            .any(|it| &*it.made.strategy == NAME && it.ended.is_none_or(|ended| view.age(ended) < RETRY));

        for pod in in_turn(pending) {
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
