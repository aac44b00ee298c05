//! Makes room within a cycle, one step in each, and keeps it for whoever is to have it.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Found, Leavers, Request};
use crate::{
    framework::{Cycle, Draft, Mover, NodeId, Scope},
    model::{Ground, Name, Pod},
    plan::{Severity, Strategy},
    rearrange::{Effort, Goal, name_of},
};

/// For how many pods a cycle searches. They share its effort.
const MOST_TRIED: usize = 50;

impl<'s> Cycle<'s, '_> {
    /// This strategy, as the only one whose workloads a search may move.
    pub(crate) fn mover<'m>(&self, scope: &'m Scope) -> [Mover<'m>; 1]
    where
        's: 'm,
    {
        [Mover { pipeline: self.pipeline, scope }]
    }
}

impl<'a> Draft<'a> {
    /// Starts the first of the moves that make room, and keeps room for those that come later. The workloads of
    /// `leaving` are someone else's to move. Returns whether any room has yet to be made.
    pub fn make_way(
        &mut self,
        found: &Found,
        leaving: &[NodeId],
        movers: &[Mover<'_>],
        strategy: &Strategy,
        reason: &str,
    ) -> bool {
        let mut has_begun = false;
        for step in &found.steps {
            let is_due = !has_begun;
            for &(pod, target) in step {
                let is_ours = !leaving.contains(&self.layout().home(pod));
                has_begun |= is_ours;
                if is_ours && is_due {
                    match self.start(pod, Some(target), movers, Ground::MakingRoom, strategy, reason) {
                        Ok(()) => continue,
                        Err(reason) => {
                            let profile =
                                movers.first().map(|it| it.pipeline.name.clone()).unwrap_or_default();
                            self.keep(pod, &profile, strategy, reason);
                        }
                    }
                }
                self.promise(target, self.layout().pod(pod), self.layout().replacement(pod));
            }
        }
        has_begun
    }

    /// Makes room for one of some pods that fit no node. `purpose` says what the room is for, given the node.
    pub fn make_room_for(
        &mut self,
        pods: Vec<&'a Pod>,
        movers: &[Mover<'_>],
        strategy: &Strategy,
        purpose: impl Fn(&str) -> String,
    ) {
        let pods = in_turn(pods);
        let effort = Effort((2 * Effort::CYCLE.0 / (pods.len() as u64 + 1)).max(Effort::LEAST.0));
        let has_made_room = self.view.has_lately_made_room(strategy);
        for pod in pods {
            let (goal, ground, name) = (Goal::Fit(pod), Ground::MakingRoom, name_of(pod));
            let request =
                Request { goal, leavers: Leavers::Ours, leave_behind: false, movers, ground, effort };
            let teller = Some(strategy.clone().into());
            let found = match self.rearrange(&request).found {
                Ok(found) => found,
                Err(miss) => {
                    self.note(
                        Severity::Warning,
                        teller,
                        format!("No room was found for {name}: {}", miss.why),
                    );
                    continue;
                }
            };
            // If the pod fits without any move of ours, it is pending for some other reason than room.
            let Some(place) = found.place.filter(|_| has_made_room || !found.steps.is_empty()) else {
                continue;
            };
            let node = &self.layout().node(place).name;
            self.make_way(
                &found,
                &[],
                movers,
                strategy,
                &format!("it makes room for {name}, {}", purpose(node)),
            );
            self.promise(place, pod, &pod.spec);
            self.note(Severity::Info, teller, format!("Keeping room on {node} for {name}"));
            if !found.steps.is_empty() {
                return;
            }
        }
    }
}

/// The most important first. Namespaces take turns, so that none can keep the others waiting.
fn in_turn(mut pods: Vec<&Pod>) -> Vec<&Pod> {
    pods.sort_by_key(|pod| (Reverse(pod.priority()), pod.created));
    let mut earlier = HashMap::<&Name, usize>::default();
    let mut turns = Vec::new();
    for pod in pods {
        let count = earlier.entry(&pod.key.namespace).or_default();
        turns.push((*count, pod));
        *count += 1;
    }
    turns.sort_by_key(|(turn, _)| *turn);
    turns.truncate(MOST_TRIED);
    turns.sort_by_key(|(_, pod)| Reverse(pod.priority()));
    turns.into_iter().map(|(_, pod)| pod).collect()
}
