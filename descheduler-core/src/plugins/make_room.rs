//! `MakeRoomForVirtualMachines`: migrates VMs so that one that is pending for want of room can start.

use super::ScopeArgs;
use crate::{
    framework::{Cycle, Deschedule, Problem, Roles, Scope, Setup, Stop},
    plan::Strategy,
};

pub(crate) const NAME: &str = "MakeRoomForVirtualMachines";

struct RoomMaker {
    scope: Scope,
}

pub(super) fn build(args: ScopeArgs, _: &Setup) -> Result<Roles, Problem> {
    let scope = args.scope()?;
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
