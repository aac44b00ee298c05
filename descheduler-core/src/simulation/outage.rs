//! Nodes that go down, and their workloads, which start again elsewhere.

use std::cmp::Reverse;

use super::Simulation;
use crate::{
    layout::{NodeId, PodId, Position, Targets},
    placement::{Fit, Misfits},
    reason::{Cause, Reason},
};

/// How often the workloads that found no room are given the first choice.
const RETRIES: usize = 2;

/// What becomes of the workloads of nodes that are down.
#[derive(Default)]
pub(crate) struct Outage {
    pub restarted: Vec<(PodId, NodeId)>,
    /// Some node would take these, if it had the room.
    pub crowded_out: Vec<(PodId, Reason)>,
    /// Their rules or their volumes bar these from every node that is left.
    pub barred: Vec<(PodId, Reason)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    /// As the scheduler tends to choose.
    Emptiest,
    Tightest,
}

impl Simulation<'_> {
    /// Takes nodes out, and restarts their workloads on the rest, the largest first. No other pod moves or is
    /// preempted. No move may be under way. Unless it `is_thorough`, it stops at the first that finds no room.
    pub fn lose(&mut self, nodes: &[NodeId], is_thorough: bool) -> Outage {
        let mut homeless = Vec::new();
        for &node in nodes {
            self.cordon(node);
            for id in self.layout.running_on(node).collect::<Vec<_>>() {
                let pod = self.layout.pod(id);
                homeless.extend(
                    (pod.fixture().is_none() && (pod.runs_vm() || !pod.owners.is_empty())).then_some(id),
                );
                self.reposition(id, Position { at: None, ..self.layout.position(id) });
            }
        }
        homeless.sort_by_cached_key(|id| {
            let requests = &self.layout.replacement(*id).requests;
            (Reverse((requests.memory.saturating_add(requests.hugepages()), requests.cpu)), *id)
        });

        let start = self.checkpoint();
        for choice in [Choice::Emptiest].into_iter().chain([Choice::Tightest; RETRIES]) {
            let outage = self.restart(&homeless, choice, false);
            let Some((unlucky, _)) = outage.crowded_out.first() else { return outage };
            self.rollback(start);
            if choice == Choice::Tightest {
                homeless.sort_by_key(|id| id != unlucky);
            }
        }
        self.restart(&homeless, Choice::Tightest, is_thorough)
    }

    fn restart(&mut self, pods: &[PodId], choice: Choice, is_thorough: bool) -> Outage {
        let layout = &self.layout;
        let open: Vec<NodeId> =
            layout.nodes().filter(|node| layout.node(*node).ready && !layout.is_closed(*node)).collect();
        let (mut outage, mut targets) = (Outage::default(), None);
        for &id in pods {
            let (layout, spec) = (&self.layout, self.layout.replacement(id));
            let fit = Fit::restarting(layout, id);
            let target = match choice {
                Choice::Emptiest => {
                    let targets = targets.get_or_insert_with(|| Targets::new(layout, open.iter().copied()));
                    fit.emptiest(targets, |node| fit.check(node)).ok()
                }
                Choice::Tightest => {
                    let mut best = None::<(i64, NodeId)>;
                    for &node in &open {
                        let free =
                            layout.node(node).allocatable.memory.saturating_sub(layout.reserved(node).memory);
                        let is_tighter =
                            free >= spec.requests.memory && best.is_none_or(|(least, _)| free < least);
                        best = (is_tighter && fit.check(node).is_ok()).then_some((free, node)).or(best);
                    }
                    best.map(|(_, node)| node)
                }
            };
            if let Some(target) = target {
                self.reposition(id, Position { home: target, at: Some(target), spec, held: None });
                outage.restarted.push((id, target));
                continue;
            }
            let mut misfits = Misfits::default();
            open.iter().filter_map(|node| fit.check(*node).err()).for_each(|misfit| misfits.count(misfit));
            let lacks_only_room =
                open.is_empty() || open.iter().any(|node| fit.objections(*node).next().is_none());
            let list = if lacks_only_room { &mut outage.crowded_out } else { &mut outage.barred };
            list.push((id, Cause::NoFit.with(misfits)));
            if lacks_only_room && !is_thorough {
                break;
            }
        }
        outage
    }
}
