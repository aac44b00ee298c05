//! Makes room within a cycle, one step in each, and keeps it for whoever is to have it.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Found, Leavers, Request};
use crate::{
    framework::{Cycle, Draft, Mover, NodeId, Scope},
    model::{Ground, Name, Pod},
    plan::{Severity, Strategy},
    rearrange::{Effort, SearchGoal},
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
    /// `leaving` are someone else's to move.
    pub fn make_way(
        &mut self,
        found: &Found,
        leaving: &[NodeId],
        movers: &[Mover<'_>],
        strategy: &Strategy,
        reason: &str,
    ) {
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
    }

    /// The moves of ours that make room, in words that follow "once". `None` if none is needed.
    pub fn describe_way(&self, found: &Found, leaving: &[NodeId]) -> Option<String> {
        let layout = self.layout();
        let mut ours = found.steps.iter().flatten().filter(|(pod, _)| !leaving.contains(&layout.home(*pod)));
        let (pod, target) = ours.next()?;
        let others = match ours.count() {
            0 => String::new(),
            more => format!(", and {more} more elsewhere"),
        };
        Some(format!("{} has migrated to {}{others}", layout.pod(*pod).title(), layout.node(*target).name))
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
            let (goal, ground, name) = (SearchGoal::Fit(pod), Ground::MakingRoom, pod.title());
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
                    self.tell_of_room(pod, false, format!("no room can be made for it: {}", miss.why));
                    continue;
                }
            };
            // If the pod fits without any move of ours, it is pending for some other reason than room.
            let Some(place) = found.place.filter(|_| has_made_room || !found.steps.is_empty()) else {
                let why = "a host seems to have room for it, so see the scheduler's events on its pod";
                self.tell_of_room(pod, false, why.to_owned());
                continue;
            };
            let node = &self.layout().node(place).name;
            let outlook = match self.describe_way(&found, &[]) {
                Some(way) => format!("it can start on {node} once {way}"),
                None => format!("room is kept for it on {node}"),
            };
            self.tell_of_room(pod, true, outlook);
            self.make_way(
                &found,
                &[],
                movers,
                strategy,
                &format!("it makes room for {name}, {}", purpose(node)),
            );
            self.promise(place, pod, &pod.spec);
            self.note(Severity::Info, teller, format!("Keeping room on {node} for {name}"));
            // The moves for another could fill this room before the scheduler has used it.
            if !found.steps.is_empty() || self.view.is_making_room(strategy) {
                return;
            }
        }
    }

    fn tell_of_room(&mut self, pod: &Pod, is_helped: bool, message: String) {
        let vm = pod.vm();
        if let Some(entry) = self.vms_without_room.iter_mut().find(|entry| Some(&entry.vm) == vm.as_ref()) {
            (entry.is_helped, entry.message) = (is_helped, message);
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
