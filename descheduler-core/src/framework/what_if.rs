//! Questions that a strategy asks without making a move.

use super::{Cycle, NodeId, PodId};

impl<'a> Cycle<'_, 'a> {
    /// What `ask` answers once `pod` has landed on `target`. It must move nothing itself.
    pub(crate) fn supposing<T>(&mut self, pod: PodId, target: NodeId, ask: impl FnOnce(&mut Self) -> T) -> T {
        self.rehearse(|cycle| {
            cycle.pretend(pod, target);
            ask(cycle)
        })
    }

    /// What `ask` answers once every move under way has landed. It must move nothing itself.
    pub(crate) fn once_landed<T>(&mut self, ask: impl FnOnce(&mut Self) -> T) -> T {
        self.rehearse(|cycle| {
            cycle.draft.simulation.finish_all();
            ask(cycle)
        })
    }

    /// What `ask` answers, after which all that it has pretended is undone. It must move nothing for real.
    pub(crate) fn rehearse<T>(&mut self, ask: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.draft.simulation.checkpoint();
        let answer = ask(self);
        self.draft.simulation.rollback(before);
        answer
    }

    /// Lands a pod on `target`, within [`Self::rehearse`].
    pub(crate) fn pretend(&mut self, pod: PodId, target: NodeId) {
        self.draft.simulation.relocate(pod, target);
    }

    /// If an admin asked about this pod, tells them why the strategy rules out the nodes that fit it.
    pub(crate) fn rule_out(&mut self, pod: PodId, why: impl Fn(NodeId) -> Option<String>) {
        let nodes =
            self.draft.focus.iter_mut().filter(|focus| focus.pod == pod).flat_map(|it| &mut it.ruled_out);
        for (node, ruled_out) in nodes.filter(|(_, ruled_out)| ruled_out.is_none()) {
            *ruled_out = why(*node);
        }
    }
}
