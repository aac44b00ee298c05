//! Reaches a goal that takes several moves on a full cluster.
//!
//! ```text
//! gate: who may move ─▶ a sketch, in plain numbers ─▶ the best targets ─▶ steps, each admitted by the gate
//!                             ▲                                                    │
//!                             └─────────────── the targets that it refused ────────┘
//! ```

mod direct;
mod making_room;
mod roles;
mod steps;
mod targets;

use std::{cell::Cell, collections::BTreeMap};

use self::roles::PodRoles;
use super::{Aim, Draft, Mover, NodeId, PodId, Purpose, Scope, draft::Decision};
use crate::{
    load::Load,
    model::{Drained, Ground, Name},
    plan::Strategy,
    rearrange::{self, Bans, Effort, Losses, Miss, SearchGoal, Sketch, Terms, UsedMemory},
    reason::{Cause, Reason},
};

/// How often the search starts again after the gate has refused its answer.
const ROUNDS: u64 = 6;

#[derive(Clone, Copy)]
pub(crate) struct Request<'r, 'a> {
    pub goal: SearchGoal<'r, 'a>,
    pub leavers: Leavers,
    /// Whether those that cannot leave stay, where otherwise the goal is missed.
    pub leave_behind: bool,
    /// The strategies whose workloads may make room, or be packed, and on which ground.
    pub movers: &'r [Mover<'r>],
    pub ground: Ground,
    pub effort: Effort,
}

/// Who takes the workloads off the nodes that are to be emptied.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leavers {
    Ours,
    /// Someone else's drain migrates the VMs.
    Drained,
    /// The nodes fail, and their VMs restart.
    Restarted,
}

#[derive(Debug, Default)]
pub(crate) struct Found {
    /// The moves of a step run together, once the steps before have landed. None is empty.
    pub steps: Vec<Vec<(PodId, NodeId)>>,
    /// The nodes that were to be emptied, or that packing leaves without workloads.
    pub emptied: Vec<NodeId>,
    /// The node that then fits the pod.
    pub place: Option<NodeId>,
}

pub(crate) struct SearchResult {
    pub found: Result<Found, Miss>,
    /// Why workloads stay on the nodes that were to be emptied or packed.
    pub staying: BTreeMap<PodId, Reason>,
}

impl<'a> Draft<'a> {
    /// Looks for moves that reach a goal once those under way have landed, and makes none.
    pub fn rearrange(&mut self, request: &Request<'_, 'a>) -> SearchResult {
        let start = self.simulation.checkpoint();
        if let SearchGoal::Empty(nodes) = request.goal {
            nodes.iter().for_each(|node| self.simulation.cordon(*node));
            if let Some(answer) = self.rearrange_for_round(nodes, request) {
                self.simulation.rollback(start);
                return answer;
            }
        }
        let mut roles = PodRoles::survey(self, request);
        let mut request = *request;
        let found = loop {
            if let Some(miss) = roles.blocker(self.layout(), &request) {
                break Err(miss);
            }
            match self.search(&request, &mut roles).map_err(|miss| roles.qualify(miss)) {
                Err(miss) if request.leave_behind && roles.leave_one_behind(self.layout(), &miss) => {
                    request.effort = Effort(request.effort.0 / 2 + Effort::LEAST.0 / 2);
                }
                found => break found,
            }
        };
        self.simulation.rollback(start);
        SearchResult { found, staying: roles.staying }
    }

    /// `None` unless the nodes are in a round of maintenance, and nobody need make room.
    fn rearrange_for_round(&mut self, nodes: &[NodeId], request: &Request<'_, 'a>) -> Option<SearchResult> {
        if request.leavers != Leavers::Ours || nodes.iter().any(|node| self.layout().stage(*node).is_none()) {
            return None;
        }
        let roles = PodRoles::of_leavers(self, request);
        if roles.blocker(self.layout(), request).is_some() {
            return None;
        }
        let start = self.simulation.checkpoint();
        let found = direct::find(self, nodes, request, &roles);
        self.simulation.rollback(start);
        Some(SearchResult { found: Ok(found?), staying: roles.staying })
    }

    /// A preferred rule is broken to make room only if there is no other way.
    fn search(&mut self, request: &Request<'_, 'a>, roles: &mut PodRoles<'_>) -> Result<Found, Miss> {
        let is_for_reserve = request.leavers == Leavers::Restarted;
        roles.aim = if is_for_reserve { Aim::Reserve } else { Aim::Load };
        let was_outranked = Cell::new(false);
        let found = self.search_until_admitted(request, roles, &was_outranked);
        if found.is_ok() || request.ground != Ground::MakingRoom || !was_outranked.get() {
            return found;
        }
        roles.aim = Aim::Overload;
        self.search_until_admitted(request, roles, &was_outranked)
    }

    fn search_until_admitted(
        &mut self,
        request: &Request<'_, 'a>,
        roles: &PodRoles<'_>,
        was_outranked: &Cell<bool>,
    ) -> Result<Found, Miss> {
        let (present, mut bans, mut round) = (self.simulation.checkpoint(), Bans::default(), 0);
        loop {
            self.simulation.finish_all();
            let effort = Effort(if round == 0 { request.effort.0 } else { request.effort.0 / ROUNDS });
            let sketch = self.sketch(request.goal, roles, &bans, effort, was_outranked);
            let better = sketch.as_ref().ok().and_then(|sketch| targets::improve(self, sketch, roles));
            self.simulation.rollback(present);
            let sketch = sketch.map_err(|miss| Miss { is_proven: miss.is_proven && round == 0, ..miss })?;

            let mut arrange = |sketch| {
                let found = steps::arrange(self, sketch, request.goal, roles);
                self.simulation.rollback(present);
                found
            };
            let refusal =
                match better.and_then(|better| arrange(better).ok()).map_or_else(|| arrange(sketch), Ok) {
                    Ok(found) => return Ok(found),
                    Err(refusal) => refusal,
                };
            bans.extend(refusal.bans);
            was_outranked.set(true);
            round += 1;
            if round == ROUNDS {
                return Err(refusal.miss);
            }
        }
    }

    fn sketch(
        &self,
        goal: SearchGoal<'_, 'a>,
        roles: &PodRoles<'_>,
        bans: &Bans,
        effort: Effort,
        was_outranked: &Cell<bool>,
    ) -> Result<Sketch, Miss> {
        let losses = |pod| -> Losses<'_> {
            let hosts = roles.hosts_for(self, pod);
            Box::new(move |node| {
                hosts.check_policy(node).ok()?;
                hosts.check_aims(node).inspect_err(|_| was_outranked.set(true)).ok()?;
                Some(hosts.rules_lost(node))
            })
        };
        let terms =
            Terms { freedom: &roles.freedom, losses: &losses, used_memory: self.used_memory(&self.load()) };
        rearrange::sketch(self.layout(), goal, &terms, bans, effort)
    }

    fn used_memory(&self, load: &Load<'_>) -> Option<UsedMemory> {
        /// Far more than any host has, and far from overflow.
        const UNLIMITED: f64 = (1_u64 << 50) as f64;
        if !load.hosts().any(|host| host.is_overcommitted(&host.load)) {
            return None;
        }
        let used =
            |pod| load.guest(pod).map_or(0.0, |guest| guest.demand.memory.level).clamp(0.0, UNLIMITED) as i64;
        let free = |node| load.host(node).map_or(UNLIMITED, |host| host.memory_to_ceiling()) as i64;
        let layout = self.layout();
        Some(UsedMemory {
            by_pod: layout.pods().map(used).collect(),
            free: layout.nodes().map(free).collect(),
        })
    }

    /// Starts one move of a rearrangement, if the gate admits it. Only a host pod goes without a target.
    pub fn start(
        &mut self,
        id: PodId,
        target: Option<NodeId>,
        movers: &[Mover<'_>],
        ground: Ground,
        strategy: &Strategy,
        reason: &str,
    ) -> Result<(), Reason> {
        let pod = self.layout().pod(id);
        let mover = match ground {
            Ground::Leaving => self.check_leaving(id).map(|()| None)?,
            Ground::MakingRoom if !pod.runs_vm() => return Err(Cause::NotVm.into()),
            _ => Some(self.mover_of(id, movers, ground)?),
        };
        let purpose = Purpose::needed(ground, pod);
        let (gate, scope) = (self.gate(mover), mover.map_or(Scope::everything(), |mover| mover.scope));
        let target = match target {
            Some(target) => match gate.admit(id, target, scope, purpose) {
                Ok(()) => Some(target),
                Err(reason) if pod.runs_vm() => return Err(reason),
                // An earlier replacement may have taken its place, and left another free.
                Err(_) => Some(gate.hosts_for(id, purpose).choose(self.layout().nodes())?),
            },
            None if ground == Ground::Leaving && self.facts.cluster.drained(pod) == Drained::Ends => None,
            None => return Err(Cause::Stale.with("it has no target")),
        };
        if mover.is_some() {
            self.permits.check_target(pod, target.map(|node| &*self.layout().node(node).name))?;
        }
        let profile = match (strategy, mover) {
            (Strategy::Plugin(_), Some(mover)) => mover.pipeline.name.clone(),
            _ => Name::default(),
        };
        self.commit(id, target, Decision { profile: &profile, strategy, purpose, reason: &reason });
        Ok(())
    }
}
