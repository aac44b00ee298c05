//! The one answer to whether a workload may go to a host.
//!
//! Strategies, searches and the last check before a move is sent all ask here. The move's [`Ground`] decides
//! what binds it:
//!
//! | Ground         | Scope, opt-out, level | Cooldown                     | Must be able to finish |
//! |----------------|-----------------------|------------------------------|------------------------|
//! | `Leaving`      | no                    | no                           | no                     |
//! | `MakingRoom`   | yes                   | after a move that made room  | yes                    |
//! | `RequiredRule` | yes                   | yes                          | yes                    |
//! | `Overload`     | yes                   | not after maintenance        | yes                    |
//! | `Optional`     | yes                   | yes                          | yes                    |

mod aims;
pub(crate) mod guards;
mod host;
mod permits;
mod target;

pub(crate) use self::{
    aims::{Aim, Appraisal, Objections, Upheld},
    host::{HostCheck, Rank},
    permits::{HoldMode, Permits},
};
pub(super) use self::{
    host::{Promise, RoundImpact},
    target::Predictor,
};
use super::{Draft, NO_PLUGINS, NodeId, Pipeline, PodId, Scope};
use crate::{
    model::{Drained, Ground, Pod},
    reason::{Cause, Reason},
};

/// What a move is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Purpose {
    pub ground: Ground,
    /// `None` if any node that fits will do.
    pub aim: Option<Aim>,
    /// Whether we choose the host, and not the scheduler, which knows nothing of the policy.
    pub is_aimed: bool,
}

impl Purpose {
    pub fn of(aim: Aim) -> Self {
        Self { ground: aim.ground(), aim: Some(aim), is_aimed: true }
    }

    /// For a move that the goal needs, at the cost of a preferred rule if it must.
    pub fn needed(ground: Ground, pod: &Pod) -> Self {
        let is_leaving = ground == Ground::Leaving;
        let aim = if is_leaving { Aim::Required } else { Aim::Overload };
        Self { ground, aim: Some(aim), is_aimed: pod.runs_vm() || !is_leaving }
    }
}

/// A strategy, as far as it says whom it may move.
#[derive(Clone, Copy)]
pub(crate) struct Mover<'p> {
    pub pipeline: &'p Pipeline,
    pub scope: &'p Scope,
}

/// The gate, with the filters of one profile.
#[derive(Clone, Copy)]
pub(crate) struct Gate<'g, 'a> {
    pub(super) draft: &'g Draft<'a>,
    pub(super) pipeline: &'g Pipeline,
    pub(super) keeps_one_shot_pods: bool,
}

impl<'a> Draft<'a> {
    /// The gate for a move that no strategy chose. For a workload that has to leave, no profile has a say.
    pub fn gate<'g>(&'g self, mover: Option<Mover<'g>>) -> Gate<'g, 'a> {
        let pipeline = mover.map_or(&*NO_PLUGINS, |mover| mover.pipeline);
        Gate { draft: self, pipeline, keeps_one_shot_pods: pipeline.balances_one_shot_pods != Some(true) }
    }

    /// The first of `movers` that could move a workload, or why the first of all could not.
    pub fn mover_of<'m>(&self, id: PodId, movers: &[Mover<'m>], ground: Ground) -> Result<Mover<'m>, Reason> {
        check_drainable(self, id)?;
        let mut first = None;
        for &mover in movers {
            match self.gate(Some(mover)).check_departure(id, mover.scope, ground) {
                Ok(()) => return Ok(mover),
                Err(reason) => first = first.or(Some(reason)),
            }
        }
        Err(first
            .unwrap_or_else(|| Cause::OutOfScope.with("no strategy of the policy says that it may move")))
    }

    /// Whether a workload can leave a node that is being emptied.
    pub fn check_leaving(&self, id: PodId) -> Result<(), Reason> {
        self.gate(None).check_departure(id, Scope::everything(), Ground::Leaving)
    }
}

impl<'g, 'a> Gate<'g, 'a> {
    /// Whether a workload may go to a host now. Only the failover reserve is left to ask, which takes a rehearsal.
    pub fn admit(self, id: PodId, target: NodeId, scope: &Scope, purpose: Purpose) -> Result<(), Reason> {
        self.check_departure(id, scope, purpose.ground)?;
        self.hosts_for(id, purpose).choose([target]).map(drop)
    }

    /// Whether a pod is a candidate: in scope, and kept by no guard or filter.
    pub fn check_candidate(self, id: PodId, scope: &Scope) -> Result<(), Reason> {
        let (draft, pod) = (self.draft, self.draft.layout().pod(id));
        scope.check_kind(pod)?;
        guards::check(draft.facts.guardrails, draft.facts.cluster, pod)?;
        scope.check(pod)?;
        draft.permits.check_level(pod)?;
        self.pipeline.filter.iter().try_for_each(|plugin| plugin.filter(pod, &draft.view))?;
        let would_lose_work = pod.spec.one_shot && !pod.runs_vm() && !pod.is_finished();
        if self.keeps_one_shot_pods && would_lose_work && !pod.marks.evict {
            return Err(Cause::OneShot.into());
        }
        Ok(())
    }

    /// Everything that does not depend on the target.
    pub fn check_departure(self, id: PodId, scope: &Scope, ground: Ground) -> Result<(), Reason> {
        let (draft, pod) = (self.draft, self.draft.layout().pod(id));
        if draft.layout().has_moved(id) {
            return Err(Cause::Moving.into());
        }
        if ground == Ground::Leaving {
            check_drainable(draft, id)?;
            self.check_refusals(pod)?;
            draft.permits.check_time(pod)?;
        } else {
            self.check_policy(id, scope, ground)?;
            self.check_refusals(pod)?;
            draft.permits.check_copy(pod)?;
            draft.permits.check_holds(pod)?;
        }
        self.check_limits(id)
    }

    /// Whether budgets, caps and quotas have room for one more move.
    pub fn check_limits(self, id: PodId) -> Result<(), Reason> {
        let (draft, layout) = (self.draft, self.draft.layout());
        let (pod, ledger, caps) = (layout.pod(id), draft.simulation.ledger(), draft.facts.guardrails.caps);
        ledger.check_budgets(pod)?;
        if draft.permits.hold_mode.is_hypothetical() {
            ledger.check_uncapped(caps, draft.moves.len())?;
        } else {
            ledger.check_caps(caps, pod, &layout.node(layout.home(id)).name)?;
        }
        ledger.check_quotas(pod)
    }

    fn check_policy(self, id: PodId, scope: &Scope, ground: Ground) -> Result<(), Reason> {
        let (draft, pod) = (self.draft, self.draft.layout().pod(id));
        if draft.simulation.is_waiting(id) {
            return Err(Cause::Moving.into());
        }
        self.check_candidate(id, scope)?;
        if !pod.is_finished() {
            self.check_source(draft.layout().home(id), ground)?;
        }
        if ground == Ground::MakingRoom && draft.view.has_made_room_enough(pod) {
            return Err(Cause::BackedOff.with("it has made room often enough"));
        }
        let rests = if self.has_to_rest(pod, ground) { &draft.facts.guardrails.rests[..] } else { &[] };
        for filter in self.pipeline.pre_eviction_filter.iter().chain(rests) {
            filter.pre_eviction_filter(pod, &draft.view)?;
        }
        if pod.is_finished() { Ok(()) } else { self.check_backoff(id) }
    }

    fn check_source(self, home: NodeId, ground: Ground) -> Result<(), Reason> {
        let draft = self.draft;
        if !draft.layout().node(home).ready {
            Err(Cause::HostDown.into())
        } else if !draft.covers(home) {
            Err(Cause::OutOfScope.with("its node is outside the nodeSelector"))
        } else if draft.nodes.len() < 2 {
            Err(Cause::SingleNode.into())
        } else if let Some(drainer) = draft.layout().drainer(home).filter(|_| ground > Ground::MakingRoom) {
            Err(Cause::Draining.with(drainer))
        } else if ground == Ground::Optional && draft.updates.covers(draft.layout().node(home)) {
            Err(Cause::Updating.into())
        } else {
            Ok(())
        }
    }

    fn has_to_rest(self, pod: &Pod, ground: Ground) -> bool {
        let last = || self.draft.view.last_ground(self.draft.facts.cluster.vm_of(pod)?);
        match ground {
            Ground::Leaving => false,
            // Or two VMs that need room could send a third to and fro.
            Ground::MakingRoom => last() == Some(Ground::MakingRoom),
            Ground::Overload => !last().is_some_and(Ground::is_maintenance),
            Ground::RequiredRule | Ground::Optional => true,
        }
    }

    fn check_backoff(self, id: PodId) -> Result<(), Reason> {
        let (draft, layout) = (self.draft, self.draft.layout());
        let (pod, node) = (layout.pod(id), &layout.node(layout.home(id)).name);
        let mut backoffs = draft.backoffs.get(&(&pod.key.namespace, node)).into_iter().flatten();
        if let Some(backoff) = backoffs.find(|backoff| backoff.workload == pod.workload()) {
            return Err(Cause::BackedOff.with(format_args!("{}; until {:.0}", backoff.why, backoff.until)));
        }
        if let Some(until) = draft.facts.history.full_until(draft.facts.now) {
            let why = "too many moves did not work to remember each";
            return Err(Cause::BackedOff.with(format_args!("{why}; until {until:.0}")));
        }
        Ok(())
    }

    fn check_refusals(self, pod: &Pod) -> Result<(), Reason> {
        self.draft.facts.refused.get(&pod.uid).cloned().map_or(Ok(()), Err)
    }
}

/// Whether a workload can be taken off its node without being lost.
pub(in crate::framework) fn check_drainable(draft: &Draft<'_>, id: PodId) -> Result<(), Reason> {
    let (layout, cluster) = (draft.layout(), draft.facts.cluster);
    let pod = layout.pod(id);
    match cluster.drained(pod) {
        Drained::Stays(fixture) => Err(Cause::from(fixture).into()),
        _ if !layout.node(layout.home(id)).ready => Err(Cause::HostDown.into()),
        Drained::Moves if pod.runs_vm() => guards::check_migration(cluster, pod),
        Drained::Moves if pod.owners.is_empty() => Err(Cause::NoOwner.into()),
        Drained::Moves | Drained::Ends => Ok(()),
    }
}
