//! Pods that belong to their node stay down until it is back.

use super::Simulation;
use crate::{
    layout::{NodeId, PodId},
    model::Drained,
    reason::{Cause, Reason},
};

impl Simulation<'_> {
    /// The host pods that could leave if their node were emptied alone, but not together with the others.
    pub fn clashing_host_pods(&mut self, nodes: &[NodeId]) -> Vec<(PodId, Reason)> {
        let can_end = |id: &PodId| {
            let pod = self.layout.pod(*id);
            self.layout.cluster().drained(pod) == Drained::Ends && self.ledger.check_budgets(pod).is_ok()
        };
        let on_node = |node: &NodeId| self.layout.running_on(*node).filter(can_end).collect();
        let by_node: Vec<Vec<PodId>> = nodes.iter().map(on_node).collect();
        let (start, mut clashes) = (self.checkpoint(), Vec::new());
        for pods in by_node {
            for &id in &pods {
                if let Err(reason) = self.ledger.check_budgets(self.layout.pod(id)) {
                    clashes.push((id, Reason { cause: Cause::SharedBudget, ..reason }));
                }
            }
            pods.into_iter().for_each(|id| self.start(id, None));
        }
        self.rollback(start);
        clashes
    }
}
