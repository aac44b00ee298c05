//! The room that a cycle keeps for the VMs of hosts that may fail.

use foldhash::HashMap;

use super::{Draft, NodeId, PodId, some_of};
use crate::{
    plan::Failover,
    reason::{Cause, Reason},
    simulation::Reserve,
};

/// Each costs a rehearsal, so a workload that the reserve has refused this many hosts is refused them all.
const MOST_VETOES: usize = 16;

/// What the reserve has refused in this cycle. The gate offers those hosts no more, so a strategy tries the next.
#[derive(Default)]
pub(super) struct ReserveCheck {
    vetoes: HashMap<PodId, Vec<NodeId>>,
}

impl ReserveCheck {
    pub fn vetoes(&self, pod: PodId, node: NodeId) -> bool {
        self.vetoes.get(&pod).is_some_and(|nodes| nodes.len() >= MOST_VETOES || nodes.contains(&node))
    }
}

impl Draft<'_> {
    /// The state of the reserve once the moves under way have landed. `None` if the policy asks for none.
    pub fn failover(&mut self) -> Option<Failover> {
        let hosts = Some(self.facts.guardrails.failover_hosts).filter(|hosts| *hosts > 0)?;
        Some(Failover { hosts, missing: self.fatal_loss(&[]).map(|lost| self.describe_loss(&lost)) })
    }

    /// Refuses a move that would take the failover reserve away.
    pub(super) fn check_reserve(&mut self, pod: PodId, target: NodeId) -> Result<(), Reason> {
        if self.facts.guardrails.failover_hosts == 0 {
            return Ok(());
        }
        let before = self.simulation.checkpoint();
        self.simulation.relocate(pod, target);
        let fatal = self.fatal_loss(&[]);
        self.simulation.rollback(before);
        match fatal {
            Some(lost) if self.fatal_loss(&[]).is_none() => {
                self.reserve.vetoes.entry(pod).or_default().push(target);
                Err(Cause::FailoverReserve.with(self.describe_loss(&lost)))
            }
            _ => Ok(()),
        }
    }

    /// Whether the reserve would hold with a newcomer on this host.
    pub fn would_keep_reserve(&mut self, newcomer: PodId, host: NodeId) -> bool {
        if self.facts.guardrails.failover_hosts == 0 {
            return true;
        }
        let before = self.simulation.checkpoint();
        self.simulation.settle(newcomer, host);
        let fatal = self.fatal_loss(&[]);
        self.simulation.rollback(before);
        fatal.is_none()
    }

    fn describe_loss(&self, lost: &[NodeId]) -> String {
        let names = some_of(lost.iter().map(|node| &self.layout().node(*node).name)).unwrap_or_default();
        format!("without {names}, some workload could not restart")
    }

    /// Some hosts, as many as may fail, whose loss would strand a VM once every move has landed.
    pub fn fatal_loss(&mut self, switched_off: &[NodeId]) -> Option<Vec<NodeId>> {
        let may_fail = Some(self.facts.guardrails.failover_hosts as usize).filter(|hosts| *hosts > 0)?;
        let before = self.simulation.checkpoint();
        switched_off.iter().for_each(|node| self.simulation.cordon(*node));
        let hosts: Vec<NodeId> =
            self.nodes.iter().copied().filter(|node| !switched_off.contains(node)).collect();
        let reserve = self.simulation.reserve(&hosts, may_fail);
        self.simulation.rollback(before);
        if let Reserve::Missing(lost) = reserve { Some(lost) } else { None }
    }
}
