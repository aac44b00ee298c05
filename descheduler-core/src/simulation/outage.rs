//! What rehearsing a failure, or supposing a new workload, needs of the simulation.

use super::Simulation;
use crate::{
    layout::{NodeId, PodId},
    model::Resources,
};

impl Simulation<'_> {
    /// What `ask` answers, after which all that it did is undone and leaves no trace in the layout's log.
    /// So it must read nothing that follows that log, such as a ranking or the load.
    pub fn without_trace<T>(&mut self, ask: impl FnOnce(&mut Self) -> T) -> T {
        let (start, shifts) = (self.checkpoint(), self.layout.shifts().len());
        let answer = ask(self);
        self.rollback(start);
        self.layout.forget_shifts_after(shifts);
        answer
    }

    /// Ends every pod of a node. No move may be under way.
    pub fn fail(&mut self, node: NodeId) {
        for id in self.layout.running_on(node).collect::<Vec<_>>() {
            self.unsettle(id);
        }
    }

    /// Takes room on a node for a pod that is still to come. No rollback gives it back.
    pub fn hold_room(&mut self, node: NodeId, requests: &Resources) {
        self.layout.hold_room(node, requests);
    }

    /// Keeps a pod from being moved again. No rollback frees it.
    pub fn pin(&mut self, id: PodId) {
        self.waiting.insert(id, false);
    }
}
