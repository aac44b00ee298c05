//! `MakeRoomForVirtualMachines`: migrates VMs so that one that is pending for want of room can start.

use serde::Deserialize;

use crate::{
    framework::{Cycle, Deschedule, Namespaces, Problem, Roles, Scope, Setup, Stop},
    model::{Pod, Selector},
    plan::Strategy,
};

pub(super) const NAME: &str = "MakeRoomForVirtualMachines";
/// The scheduler, its preemption and an autoscaler get this many seconds first.
const PATIENCE: i64 = 30;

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
    let scope = Scope::new(args.namespaces, args.label_selector)?;
    Ok(Roles::default().moving(&scope.clone().of_vms()).deschedule(RoomMaker { scope }).checks_fit())
}

impl Deschedule for RoomMaker {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let (cluster, now) = (cycle.view().cluster, cycle.view().now.as_second());
        let has_waited = |pod: &Pod| pod.unschedulable_since().is_some_and(|since| now - since >= PATIENCE);
        let is_stuck =
            |pod: &&Pod| has_waited(pod) && cluster.waits_to_start(pod) && self.scope.contains(pod);
        let (pending, movers) = (cluster.pods().filter(is_stuck).collect(), cycle.mover(&self.scope));
        let purpose = |node: &str| format!("which is pending, to start on {node}");
        cycle.draft.make_room_for(pending, &movers, &Strategy::Plugin(NAME.into()), purpose);
        Ok(())
    }
}
