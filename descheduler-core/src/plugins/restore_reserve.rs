//! `RestoreFailoverReserve`: migrates VMs so that those of a failed host would have somewhere to restart.

use super::ScopeArgs;
use crate::{
    framework::{
        Aim, Balance, Cycle, Eviction, Leavers, Problem, Request, Roles, Scope, Setup, Stop, some_of,
    },
    model::Ground,
    rearrange::{Effort, SearchGoal},
    reserve::ReserveState,
};

pub(super) const NAME: &str = "RestoreFailoverReserve";

struct Restorer {
    scope: Scope,
}

pub(super) fn build(args: ScopeArgs, _: &Setup) -> Result<Roles, Problem> {
    let scope = args.scope()?.of_vms();
    Ok(Roles::default().moving(&scope).balance(Restorer { scope }).checks_fit())
}

impl Balance for Restorer {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let ReserveState::Missing(lost) = cycle.draft.reserve_state(&[]) else { return Ok(()) };
        // Room for what needs a host already is made on a higher ground.
        if lost.is_empty() {
            return Ok(());
        }
        // A plan to empty those hosts first gathers the room that their VMs would need.
        let request = Request {
            goal: SearchGoal::Empty(&lost),
            leavers: Leavers::Restarted,
            leave_behind: true,
            movers: &cycle.mover(&self.scope),
            ground: Ground::Optional,
            effort: Effort::CYCLE,
        };
        let Ok(found) = cycle.draft.rearrange(&request).found else { return Ok(()) };
        let mut gathering = Vec::new();
        for step in found.steps {
            let others: Vec<_> =
                step.into_iter().filter(|(pod, _)| !lost.contains(&cycle.layout().home(*pod))).collect();
            gathering.extend((!others.is_empty()).then_some(others));
        }
        // Moves that only pass the danger on to another host would never end.
        let restores = cycle.once_landed(|cycle| {
            gathering.iter().flatten().for_each(|(pod, target)| cycle.pretend(*pod, *target));
            cycle.draft.reserve_state(&[]) == ReserveState::Holds
        });
        let names = some_of(lost.iter().map(|node| &cycle.layout().node(*node).name)).unwrap_or_default();
        let reason =
            format!("it restores the failover reserve, by making room for the VMs of {names} to restart in");
        let first = gathering.into_iter().next().filter(|_| restores).unwrap_or_default();
        for (pod, target) in first {
            cycle.evict(pod, Eviction::new(&self.scope, &reason).to(target).aiming_at(Aim::Reserve))?;
        }
        Ok(())
    }
}
