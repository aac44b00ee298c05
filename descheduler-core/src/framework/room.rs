//! Room that a cycle makes or keeps: for a pending VM, and for the VMs of hosts that may fail.

use super::{Aim, Cycle, Draft, Eviction, NodeId, PodId, Request, Scope, Stop, some_of};
use crate::{
    plan::Failover,
    rearrange::{Effort, Found, Freedom, Goal, Miss},
    reason::{Cause, Reason},
    simulation::Reserve,
};

/// A search in a cycle may take about a fifth of a second.
const EFFORT: Effort = Effort(10_000_000);

impl<'a> Cycle<'_, 'a> {
    /// Searches for moves of the VMs that this profile could balance, among the cycle's nodes.
    pub(crate) fn search_among_vms(&mut self, goal: Goal<'_, 'a>, scope: &Scope) -> Result<Found, Miss> {
        let (layout, nodes) = (self.layout(), self.nodes());
        let is_moving: Vec<bool> = layout.pods().map(|id| layout.has_moved(id)).collect();
        let selects =
            |node| self.pipeline.node_fit.as_ref().is_none_or(|it| it.matches(&layout.node(node).labels));
        let is_open: Vec<bool> =
            layout.nodes().map(|node| nodes.binary_search(&node).is_ok() && selects(node)).collect();
        // Each step waits for room under the caps, so the moves under way must not count against them.
        let freedom: Vec<Freedom> = self.once_landed(|cycle| {
            let layout = cycle.layout();
            let freedom = |id: PodId| match goal {
                _ if !layout.pod(id).runs_vm() || layout.location(id).is_none() => Freedom::Fixture,
                _ if is_moving[id.index()] => Freedom::Pinned,
                Goal::Empty(nodes) if nodes.contains(&layout.home(id)) => Freedom::WithNode,
                _ if nodes.binary_search(&layout.home(id)).is_ok() && cycle.check_move(id, scope).is_ok() => {
                    Freedom::Free
                }
                _ => Freedom::Pinned,
            };
            layout.pods().map(freedom).collect()
        });
        let layout = self.layout();
        let only_target = |id| layout.find_node(self.draft.permits.only_target(layout.pod(id))?);
        let only: Vec<Option<NodeId>> = layout.pods().map(only_target).collect();
        let allows =
            |id: PodId, node: NodeId| is_open[node.index()] && only[id.index()].is_none_or(|it| it == node);
        self.search(&Request { goal, freedom: &freedom, allows: &allows, effort: EFFORT })
    }

    /// Makes the moves of a search's step, as far as the gate lets it. None may break a preferred rule.
    pub(crate) fn make_way(
        &mut self,
        step: Vec<(PodId, NodeId)>,
        scope: &Scope,
        reason: &str,
    ) -> Result<(), Stop> {
        step.into_iter().try_for_each(|(pod, target)| {
            self.evict(pod, Eviction::new(scope, &reason).to(target).aiming_at(Aim::Load)).map(drop)
        })
    }

    /// Sends nothing more to these nodes in this cycle.
    pub(crate) fn keep_clear(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        self.draft.kept_clear.extend(nodes);
    }

    /// Some hosts, as many as may fail, whose loss would strand a VM once every move has landed.
    pub(crate) fn fatal_loss(&mut self) -> Option<Vec<NodeId>> {
        self.draft.fatal_loss(&[])
    }

    /// Whether the failover reserve would be there with these hosts switched off.
    pub(crate) fn can_do_without(&mut self, hosts: &[NodeId]) -> bool {
        self.draft.fatal_loss(hosts).is_none()
    }

    /// Reports the hosts that could be switched off.
    pub(crate) fn report_spare(&mut self, hosts: Vec<NodeId>) {
        if !self.draft.is_rehearsal {
            self.draft.spare = hosts;
        }
    }

    /// Refuses a move that would take the failover reserve away.
    pub(super) fn check_reserve(&mut self, pod: PodId, target: NodeId) -> Result<(), Reason> {
        if self.draft.facts.guardrails.failover_hosts == 0 {
            return Ok(());
        }
        match self.supposing(pod, target, Self::fatal_loss) {
            Some(lost) if self.fatal_loss().is_none() => {
                Err(Cause::FailoverReserve.with(self.draft.describe_loss(&lost)))
            }
            _ => Ok(()),
        }
    }
}

impl Draft<'_> {
    /// The state of the reserve once the moves under way have landed. `None` if the policy asks for none.
    pub fn failover(&mut self) -> Option<Failover> {
        let hosts = Some(self.facts.guardrails.failover_hosts).filter(|hosts| *hosts > 0)?;
        Some(Failover { hosts, missing: self.fatal_loss(&[]).map(|lost| self.describe_loss(&lost)) })
    }

    fn describe_loss(&self, lost: &[NodeId]) -> String {
        let names = some_of(lost.iter().map(|node| &self.layout().node(*node).name)).unwrap_or_default();
        format!("without {names}, some workload could not restart")
    }

    fn fatal_loss(&mut self, switched_off: &[NodeId]) -> Option<Vec<NodeId>> {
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
