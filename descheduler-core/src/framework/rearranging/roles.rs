//! What the gate says of each pod, as far as one goal is concerned.

use std::collections::BTreeMap;

use super::{Leavers, Request};
use crate::{
    framework::{
        Aim, Draft, Mover, Purpose,
        gate::{HostCheck, check_drainable},
    },
    layout::{Layout, PodId},
    model::{Budget, Drained, Ground, HostPod},
    rearrange::{Freedom, Miss, SearchGoal},
    reason::{Cause, Reason},
};

/// Of a move that someone else makes, to any node that fits.
const ANYWHERE: Purpose = Purpose { ground: Ground::Leaving, aim: None, is_aimed: false };

pub(super) struct PodRoles<'r> {
    /// By pod.
    pub freedom: Vec<Freedom>,
    /// By pod, the strategy under which it may move. A workload that has to leave needs none.
    movers: Vec<Option<Mover<'r>>>,
    pub staying: BTreeMap<PodId, Reason>,
    /// Whether a pause, a window or the need for approval keeps a VM that might make room.
    has_held_vms: bool,
    leavers: Leavers,
    ground: Ground,
    /// That of the moves which are not forced.
    pub aim: Aim,
}

impl<'r> PodRoles<'r> {
    /// Asks once the moves under way have landed, as each step waits for room under the caps.
    pub fn survey(draft: &mut Draft<'_>, request: &Request<'r, '_>) -> Self {
        Self::new(draft, request, true)
    }

    /// Leaves the pods of all other nodes where they are, and so is quick on a large cluster.
    pub fn of_leavers(draft: &mut Draft<'_>, request: &Request<'r, '_>) -> Self {
        Self::new(draft, request, false)
    }

    fn new(draft: &mut Draft<'_>, request: &Request<'r, '_>, others_may_move: bool) -> Self {
        let layout = draft.layout();
        let is_moving: Vec<bool> = layout.pods().map(|id| layout.has_moved(id)).collect();
        let mut is_emptied = vec![false; layout.nodes().count()];
        if let SearchGoal::Empty(nodes) | SearchGoal::Pack(nodes) = request.goal {
            nodes.iter().for_each(|node| is_emptied[node.index()] = true);
        }
        let start = draft.simulation.checkpoint();
        draft.simulation.finish_all();

        let mut roles = Self {
            freedom: Vec::new(),
            movers: Vec::new(),
            staying: BTreeMap::new(),
            has_held_vms: false,
            leavers: request.leavers,
            ground: request.ground,
            aim: Aim::Load,
        };
        for id in draft.layout().pods() {
            let (pod, node) = (draft.layout().pod(id), draft.layout().location(id));
            let is_emptied = node.is_some_and(|node| is_emptied[node.index()]);
            let by_mover =
                |freedom| draft.mover_of(id, request.movers, request.ground).map(|it| (freedom, Some(it)));
            let role = match request.goal {
                _ if !is_emptied && !others_may_move => Ok((Freedom::Pinned, None)),
                _ if node.is_none() || pod.fixture().is_some() => Ok((Freedom::Fixture, None)),
                SearchGoal::Empty(_) if is_emptied && request.leavers != Leavers::Ours => {
                    freedom_under_others(draft, id, request.leavers).map(|freedom| (freedom, None))
                }
                _ if is_moving[id.index()] => Err(Cause::Moving.into()),
                SearchGoal::Empty(_) if is_emptied => {
                    freedom_to_leave(draft, id).map(|freedom| (freedom, None))
                }
                _ if pod.runs_vm() => by_mover(Freedom::Free),
                _ if is_emptied && draft.layout().cluster().drained(pod) != Drained::Moves => {
                    Err(Cause::NoFit.with("it belongs to its node"))
                }
                _ if is_emptied => by_mover(Freedom::WithNode),
                _ => Ok((Freedom::Pinned, None)),
            };
            let (freedom, mover) = role.unwrap_or_else(|reason| {
                roles.has_held_vms |=
                    !is_emptied && matches!(reason.cause, Cause::Paused | Cause::Window | Cause::Manual);
                roles.staying.extend(is_emptied.then_some((id, reason)));
                (Freedom::Pinned, None)
            });
            roles.freedom.push(freedom);
            roles.movers.push(mover);
        }
        if let (SearchGoal::Empty(nodes), Leavers::Ours) = (request.goal, request.leavers) {
            for (id, reason) in draft.simulation.clashing_host_pods(nodes) {
                roles.freedom[id.index()] = Freedom::Pinned;
                roles.staying.entry(id).or_insert(reason);
            }
        }
        draft.simulation.rollback(start);
        roles
    }

    /// Why nodes cannot be emptied, whatever a search might find.
    pub fn blocker(&self, layout: &Layout<'_>, request: &Request<'_, '_>) -> Option<Miss> {
        let must_all_leave = matches!(request.goal, SearchGoal::Empty(_)) && !request.leave_behind;
        let (id, reason) = self.staying.first_key_value().filter(|_| must_all_leave)?;
        let others = match self.staying.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} more cannot either"),
        };
        Some(Miss::proven(format_args!("{} cannot leave, as {reason}{others}", layout.pod(*id).title())))
    }

    /// A search proves nothing of the VMs that it was not allowed to try.
    pub fn qualify(&self, miss: Miss) -> Miss {
        if !self.has_held_vms || !miss.is_proven || miss.is_absolute {
            return miss;
        }
        let why = format!("while a pause, a window or the need for approval holds some VMs, {}", miss.why);
        Miss::unproven(why).blaming(miss.culprit)
    }

    /// Gives up on the workload that a miss blames, or else on the largest. Returns whether there was any left.
    pub fn leave_one_behind(&mut self, layout: &Layout<'_>, miss: &Miss) -> bool {
        let has_to_leave = |id: &PodId| self.freedom[id.index()] == Freedom::WithNode;
        let largest =
            || layout.pods().filter(has_to_leave).max_by_key(|id| layout.replacement(*id).requests.memory);
        let Some(id) = miss.culprit.filter(has_to_leave).or_else(largest) else { return false };
        self.freedom[id.index()] = Freedom::Pinned;
        self.staying.insert(id, Cause::NoRoom.with(&miss.why));
        true
    }

    /// Whether we make its move, which then takes its share of caps, budgets and quotas.
    pub fn is_ours(&self, id: PodId) -> bool {
        self.leavers == Leavers::Ours || self.movers[id.index()].is_some()
    }

    pub fn hosts_for<'g, 'a>(&self, draft: &'g Draft<'a>, id: PodId) -> HostCheck<'g, 'a>
    where
        'r: 'g,
    {
        let mover = self.movers[id.index()];
        let purpose = match mover {
            Some(_) => Purpose { ground: self.ground, ..Purpose::of(self.aim) },
            None if self.is_ours(id) => Purpose::needed(Ground::Leaving, draft.layout().pod(id)),
            None => ANYWHERE,
        };
        draft.gate(mover).hosts_for(id, purpose)
    }
}

fn freedom_to_leave(draft: &Draft<'_>, id: PodId) -> Result<Freedom, Reason> {
    let (cluster, pod) = (draft.layout().cluster(), draft.layout().pod(id));
    match (cluster.drained(pod), draft.check_leaving(id)) {
        (Drained::Stays(_), _) | (Drained::Ends, Ok(())) => Ok(Freedom::Fixture),
        (Drained::Ends, Err(reason))
            if reason.cause == Cause::Budget && cluster.host_pod(pod) == Some(HostPod::StorageEngine) =>
        {
            Ok(Freedom::Fixture)
        }
        (_, Err(reason)) if reason.cause == Cause::Budget && cluster.budgets_of(pod).any(Budget::is_shut) => {
            Err(Reason { cause: Cause::BudgetNeverOpens, ..reason })
        }
        (_, Err(reason)) => Err(reason),
        (Drained::Moves, Ok(())) => {
            draft.gate(None).hosts_for(id, Purpose::needed(Ground::Leaving, pod)).check_somewhere()?;
            Ok(Freedom::WithNode)
        }
    }
}

/// Only VMs count. Under a drain, one that is shut down instead of migrated needs no room.
fn freedom_under_others(draft: &Draft<'_>, id: PodId, leavers: Leavers) -> Result<Freedom, Reason> {
    let (cluster, pod) = (draft.layout().cluster(), draft.layout().pod(id));
    let Some(vm) = cluster.vm_of(pod) else { return Ok(Freedom::Fixture) };
    if leavers == Leavers::Drained {
        let holds_on = cluster.eviction_strategy(vm).holds_on();
        match check_drainable(draft, id) {
            Err(reason) if reason.cause.lasts() && holds_on => return Err(reason),
            Err(reason)
                if reason.cause.lasts() || matches!(reason.cause, Cause::Moving | Cause::VmUnknown) =>
            {
                return Ok(Freedom::Fixture);
            }
            _ => draft.permits.check_copy(pod)?,
        }
        // The quota has already counted a target pod that exists.
        if !draft.simulation.unschedulable().any(|waiting| waiting == id) {
            draft.simulation.ledger().check_quotas(pod)?;
        }
    }
    draft.gate(None).hosts_for(id, ANYWHERE).check_somewhere().map(|()| Freedom::WithNode)
}
