//! The room that a cycle keeps for the VMs of hosts that may fail.

use foldhash::HashMap;

use super::{Draft, NodeId, PodId, some_of};
use crate::{
    plan::Failover,
    reason::{Cause, Reason},
    reserve::{Reserve, ReserveQuery, ReserveState},
};

/// Each costs a rehearsal, so a workload that the reserve has refused this many hosts is refused them all.
const MOST_VETOES: usize = 16;

#[derive(Default)]
pub(super) struct ReserveCheck<'a> {
    /// Made when first needed.
    reserve: Option<Reserve<'a>>,
    /// How it stood after this many moves of the cycle.
    state: Option<(usize, ReserveState)>,
    /// What it has refused in this cycle. The gate offers those hosts no more, so a strategy tries the next.
    vetoes: HashMap<PodId, Vec<NodeId>>,
}

impl ReserveCheck<'_> {
    pub fn vetoes(&self, pod: PodId, node: NodeId) -> bool {
        self.vetoes.get(&pod).is_some_and(|nodes| nodes.len() >= MOST_VETOES || nodes.contains(&node))
    }
}

impl<'a> Draft<'a> {
    /// The state of the reserve once the moves under way have landed. `None` if the policy asks for none.
    pub fn failover(&mut self) -> Option<Failover> {
        let hosts = Some(self.facts.guardrails.failover_hosts).filter(|hosts| *hosts > 0)?;
        let (missing, unproven) = match self.present_reserve_state() {
            ReserveState::Holds => (None, None),
            ReserveState::Unproven(why) => (None, Some(why.to_owned())),
            ReserveState::Missing(lost) => (Some(self.describe_loss(&lost)), None),
        };
        Some(Failover { hosts, missing, unproven })
    }

    /// Refuses a move that would take the failover reserve away, or the proof of it.
    pub(super) fn check_reserve(&mut self, pod: PodId, target: NodeId) -> Result<(), Reason> {
        self.try_reserve(&[(pod, target)])
            .inspect_err(|_| self.reserve.vetoes.entry(pod).or_default().push(target))
    }

    /// What the reserve would say to these moves together. Nothing may be pretended meanwhile.
    pub fn try_reserve(&mut self, moves: &[(PodId, NodeId)]) -> Result<(), Reason> {
        let before = self.present_reserve_state();
        if self.facts.guardrails.failover_hosts == 0 || matches!(before, ReserveState::Missing(_)) {
            return Ok(());
        }
        let start = self.simulation.checkpoint();
        for &(pod, target) in moves {
            self.simulation.relocate(pod, target);
        }
        let after = self.reserve_state(&[]);
        self.simulation.rollback(start);
        let why = match after {
            ReserveState::Missing(lost) => self.describe_loss(&lost),
            ReserveState::Unproven(why) if before == ReserveState::Holds => {
                format!("it would not be proven, as {why}")
            }
            ReserveState::Unproven(_) | ReserveState::Holds => return Ok(()),
        };
        Err(Cause::FailoverReserve.with(why))
    }

    fn present_reserve_state(&mut self) -> ReserveState {
        let known = self.reserve.state.take().filter(|(moves, _)| *moves == self.moves.len());
        let state = known.map_or_else(|| self.reserve_state(&[]), |(_, state)| state);
        self.reserve.state = Some((self.moves.len(), state.clone()));
        state
    }

    /// Whether the reserve would hold with a newcomer on this host.
    pub fn would_keep_reserve(&mut self, newcomer: PodId, host: NodeId) -> bool {
        if self.facts.guardrails.failover_hosts == 0 {
            return true;
        }
        let before = self.simulation.checkpoint();
        self.simulation.settle(newcomer, host);
        let state = self.reserve_state(&[]);
        self.simulation.rollback(before);
        state == ReserveState::Holds
    }

    fn describe_loss(&self, lost: &[NodeId]) -> String {
        match some_of(lost.iter().map(|node| &self.layout().node(*node).name)) {
            Some(names) => format!("without {names}, some workload could not restart"),
            None => {
                "some workload that is pending, or whose host is down or leaving, has no place".to_owned()
            }
        }
    }

    /// How the reserve would stand once every move has landed, without the hosts that are `switched_off`.
    /// It holds if the policy asks for none.
    pub fn reserve_state(&mut self, switched_off: &[NodeId]) -> ReserveState {
        let count = self.facts.guardrails.failover_hosts as usize;
        if count == 0 {
            return ReserveState::Holds;
        }
        let hosts = self.nodes.clone();
        self.ask_reserve(ReserveQuery { hosts: &hosts, count, switched_off, new_vms: &[], samples: true })
    }

    /// As [`Self::reserve_state`], for any hosts and any count, whatever the policy asks for.
    pub fn ask_reserve(&mut self, question: ReserveQuery<'_>) -> ReserveState {
        self.load_before();
        let start = self.simulation.checkpoint();
        self.simulation.finish_all();
        let mut reserve = self.reserve.reserve.take().unwrap_or_else(|| self.new_reserve());
        let state = reserve.check(&mut self.simulation, question);
        self.reserve.reserve = Some(reserve);
        self.simulation.rollback(start);
        state
    }

    /// No move may be under way.
    pub fn new_reserve(&self) -> Reserve<'a> {
        Reserve::new(self.layout(), Some(&self.load()))
    }

    /// Takes the room that pending VMs, and the workloads of hosts that are down or leaving, are about to take.
    pub fn hold_room_for_homeless(&mut self) {
        let layout = self.layout();
        let is_away = |node| layout.state(node).is_away();
        if !layout.nodes().any(is_away) && layout.cluster().pending_vms().next().is_none() {
            return;
        }
        self.load_before();
        let start = self.simulation.checkpoint();
        self.simulation.finish_all();
        let outage = self.new_reserve().rehearsal(self.layout()).lose(&mut self.simulation, &[]);
        self.simulation.rollback(start);
        for (subject, node) in outage.restarted {
            let requests = &subject.spec(self.layout()).requests;
            self.simulation.hold_room(node, requests);
        }
    }
}
