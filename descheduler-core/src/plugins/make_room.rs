//! `MakeRoomForVirtualMachines`: migrates VMs so that one that is pending for want of room can start.

use serde::Deserialize;

use crate::{
    framework::{Cycle, Deschedule, Namespaces, Problem, Roles, Scope, Setup, Stop},
    model::Selector,
    plan::Strategy,
};

pub(crate) const NAME: &str = "MakeRoomForVirtualMachines";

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
        let pending = cycle.view().cluster.launchers_without_room(cycle.view().now);
        let pending = pending.filter(|pod| self.scope.contains(pod)).collect();
        let movers = cycle.mover(&self.scope);
        let purpose = |node: &str| format!("which is pending, to start on {node}");
        cycle.draft.make_room_for(pending, &movers, &Strategy::Plugin(NAME.into()), purpose);
        Ok(())
    }
}
