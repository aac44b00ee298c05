//! Plays the turns of a round, one after another, on one simulation.

use std::collections::BTreeSet;

use super::{Blocker, Roll, Turn, hosts::Queue, order::Chooser, strain};
use crate::{
    framework::{Draft, Mover, NodeId, PodId, some_of},
    model::{EvictionStrategy, HostPod, HostState, Name, Node, Stage},
    plan::{Move, Strategy},
    planner::{Input, rearrangement::Planning},
    rearrange::Effort,
    reason::{Cause, Reason},
};

/// How long a pod takes to end, by Kubernetes' usual grace period.
const POD_SECONDS: u64 = 30;
/// What a migration takes beside its copy, mostly for its target pod to start.
const SETUP_SECONDS: u64 = 10;
/// A copy that has no end counts as this long.
const LONGEST_COPY_SECONDS: u64 = 24 * 3600;

pub(super) struct Rehearsal<'a> {
    draft: Draft<'a>,
    queue: Queue<'a>,
    /// The strategies whose VMs may make room.
    movers: Vec<Mover<'a>>,
    /// Whether a drain gets no help, neither with room nor with the order of its VMs.
    is_unaided: bool,
    /// It shrinks with each turn that has to make room, which bounds the work of the whole round.
    effort: Effort,
    /// What the machine config operator's drain would stop for good, or until it is started again.
    stopped: Vec<String>,
    roll: Roll,
}

impl<'a> Rehearsal<'a> {
    pub fn new(input: &Input<'a>, queue: Queue<'a>) -> Self {
        let is_unaided = queue.is_pool && !input.policy.guardrails.helps_drains;
        let movers = if is_unaided { Vec::new() } else { input.policy.movers() };
        let (draft, effort) = (input.draft(None), Effort::CYCLE);
        Self { draft, queue, movers, is_unaided, effort, stopped: Vec::new(), roll: Roll::default() }
    }

    pub fn run(mut self, goes_on: &mut dyn FnMut(usize, usize) -> bool) -> Option<Roll> {
        self.draft.simulation.finish_all();
        let (begun, mut waiting) = (self.ids(&self.queue.begun), self.ids(&self.queue.waiting));
        let all = [&begun[..], &waiting].concat();
        for node in self.draft.layout().nodes() {
            self.draft.simulation.set_stage(node, None);
        }
        for node in self.ids(&self.queue.done) {
            self.draft.simulation.set_stage(node, Some(Stage::Done));
        }
        all.iter().for_each(|node| self.draft.simulation.set_stage(*node, Some(Stage::Pending)));

        let layout = self.draft.layout();
        self.roll.vms = self.pods_on(&all).into_iter().filter(|id| layout.runs_vm(*id)).count();
        self.roll.done = self.queue.done.iter().map(|node| node.name.clone()).collect();
        self.roll.blockers = std::mem::take(&mut self.queue.blockers);
        self.roll.spare_hosts = strain::spare_hosts(&mut self.draft, &all);

        if !begun.is_empty() {
            self.take_turn(&begun);
        }
        let mut chooser = Chooser::new(self.draft.layout(), self.queue.at_once);
        while !waiting.is_empty() {
            if !goes_on(all.len() - waiting.len(), all.len()) {
                return None;
            }
            let nodes = if self.queue.is_pool {
                waiting.iter().copied().take(self.queue.at_once).collect()
            } else {
                chooser.choose(&mut self.draft, &waiting)
            };
            waiting.retain(|node| !nodes.contains(node));
            self.take_turn(&nodes);
        }
        if let Some(names) = some_of(&self.stopped) {
            self.roll.warn(format!("The update would stop {names} without a migration or a replacement"));
        }
        Some(self.roll)
    }

    fn ids(&self, nodes: &[&Node]) -> Vec<NodeId> {
        nodes.iter().filter_map(|node| self.draft.layout().find_node(&node.name)).collect()
    }

    fn pods_on(&self, nodes: &[NodeId]) -> Vec<PodId> {
        nodes.iter().flat_map(|node| self.draft.layout().running_on(*node)).collect()
    }

    fn take_turn(&mut self, nodes: &[NodeId]) {
        let states: Vec<HostState> = nodes.iter().map(|node| self.state_after_turn(*node)).collect();
        let residents = self.pods_on(nodes);
        for &node in nodes {
            self.draft.simulation.cordon(node);
            // In an update we do not choose the targets, so nothing is packed.
            if !self.queue.is_pool {
                self.draft.simulation.set_stage(node, Some(Stage::Emptying));
            }
        }
        let evictions = self.empty(nodes);

        let layout = self.draft.layout();
        let remaining: Vec<NodeId> =
            self.draft.nodes.iter().copied().filter(|it| !layout.is_closed(*it)).collect();
        let turn = Turn {
            nodes: nodes.iter().map(|node| layout.node(*node).name.clone()).collect(),
            seconds: self.seconds(&evictions),
            evictions,
            peak: strain::peak(&self.draft, &remaining),
            failure: strain::survival(&mut self.draft, &remaining),
        };
        self.roll.turns.push(turn);

        for (&node, state) in nodes.iter().zip(states) {
            self.draft.simulation.set_state(node, state);
            self.draft.simulation.set_stage(node, Some(Stage::Done));
        }
        residents.into_iter().for_each(|id| self.draft.simulation.bring_back(id));
    }

    /// A host that was closed before the round stays so.
    fn state_after_turn(&self, id: NodeId) -> HostState {
        let (layout, node) = (self.draft.layout(), self.draft.layout().node(id));
        let has_begun = self.queue.begun.iter().any(|it| it.name == node.name);
        let reopens = if has_begun {
            node.roll_mark().is_none_or(|mark| !mark.was_cordoned)
        } else {
            !layout.is_closed(id) || (self.queue.is_pool && node.ready)
        };
        if reopens { HostState::Ready } else { HostState::Closed }
    }

    /// Returns the moves, all of which have landed, and notes what stays.
    fn empty(&mut self, nodes: &[NodeId]) -> Vec<Move> {
        let mut names: Vec<Name> = Vec::new();
        for &id in nodes {
            let node = self.draft.layout().node(id);
            if self.draft.layout().is_opaque(id) {
                let blocker = Blocker::of_host(&node.name, &Cause::Unreadable.with("one of its pods"));
                self.roll.blockers.push(Blocker { lasts: true, ..blocker });
            }
            let is_rebooting = self.queue.begun.iter().any(|it| it.name == node.name)
                && (self.queue.is_pool || node.stage() >= Some(Stage::Patching));
            if node.ready {
                names.push(node.name.clone());
            } else if !is_rebooting {
                self.roll.blockers.push(Blocker::of_host(&node.name, &Cause::HostDown.into()));
            }
        }
        if names.is_empty() {
            return Vec::new();
        }
        let unlucky = self.unlucky_vm(nodes);

        let mut planning = Planning { movers: &self.movers, draft: &mut self.draft, effort: self.effort };
        if let Err(miss) = planning.empty(&names, true) {
            self.roll.blockers.push(Blocker::of_host(&names[0], &Cause::NoRoom.with(miss.why)));
        }
        self.draft.simulation.finish_all();
        let (moves, kept) = (std::mem::take(&mut self.draft.moves), self.draft.take_kept());
        let lacked_room = kept.iter().any(|kept| kept.reason.cause == Cause::NoRoom);
        if lacked_room || moves.iter().any(|made| made.strategy == Strategy::MakeRoom) {
            self.effort = Effort((self.effort.0 / 4 * 3).max(Effort::LEAST.0));
        }

        let layout = self.draft.layout();
        let mut stuck: Vec<(PodId, Name, Reason)> = Vec::new();
        stuck.extend(kept.into_iter().filter_map(|it| Some((layout.find_pod(&it.pod)?, it.node, it.reason))));
        stuck.extend(unlucky.filter(|_| !lacked_room));
        for made in &moves {
            let Some(id) = layout.find_pod(&made.pod) else { continue };
            if let Err(reason) = self.draft.permits.check_copy(layout.pod(id)) {
                stuck.push((id, made.node.clone(), reason));
            }
        }
        let mut told = BTreeSet::new();
        for (id, node, reason) in stuck.into_iter().filter(|(id, ..)| told.insert(*id)) {
            self.note_stuck(id, &node, &reason);
        }
        moves
    }

    fn note_stuck(&mut self, id: PodId, node: &Name, reason: &Reason) {
        let (cluster, pod) = (self.draft.layout().cluster(), self.draft.layout().pod(id));
        // Its budget opens once the VMs have left.
        if reason.cause == Cause::Budget && cluster.host_pod(pod) == Some(HostPod::StorageEngine) {
            return;
        }
        let strategy = cluster.vm_of(pod).map(|vm| cluster.eviction_strategy(vm));
        let is_stopped_by_drain = match reason.cause {
            Cause::NoOwner => true,
            Cause::VmNotMigratable | Cause::VmEvictionStrategy => {
                !strategy.is_some_and(EvictionStrategy::holds_on)
            }
            _ => false,
        };
        if self.queue.is_pool && is_stopped_by_drain {
            return self.stopped.push(pod.title());
        }
        let mut blocker = Blocker::of_host(node, reason);
        if self.is_unaided && reason.cause == Cause::NoRoom {
            blocker.remedy = "Turn helpDrains on, add a host, or shut VMs down.".to_owned();
        }
        self.roll.blockers.push(Blocker {
            workload: Some(pod.workload()),
            pod: Some(pod.key.clone()),
            ..blocker
        });
    }

    /// An unaided drain takes the VMs in any order, and the worst has the small ones take the room of a large one.
    fn unlucky_vm(&mut self, nodes: &[NodeId]) -> Option<(PodId, Name, Reason)> {
        if !self.is_unaided {
            return None;
        }
        let (layout, mut vms) = (self.draft.layout(), self.pods_on(nodes));
        vms.retain(|id| layout.runs_vm(*id) && self.draft.check_leaving(*id).is_ok());
        vms.sort_by_key(|id| layout.replacement(*id).requests.memory);
        let (start, mut unlucky) = (self.draft.simulation.checkpoint(), None);
        for id in vms {
            let Ok(target) = self.draft.simulation.emptiest_fit(id) else {
                let node = self.draft.layout().node(self.draft.layout().home(id));
                unlucky = Some((id, node.name.clone(), Cause::NoRoom.with("if smaller VMs leave before it")));
                break;
            };
            self.draft.simulation.relocate(id, target);
        }
        self.draft.simulation.rollback(start);
        unlucky
    }

    /// Each step takes as long as its slowest move.
    fn seconds(&self, moves: &[Move]) -> u64 {
        let of_move = |made: &Move| {
            let pod = self.draft.layout().cluster().pod(&made.pod);
            match pod.and_then(|pod| self.draft.permits.copies.estimate(pod)) {
                Some(copy) => SETUP_SECONDS + copy.lasts.as_secs().unsigned_abs().min(LONGEST_COPY_SECONDS),
                None => POD_SECONDS,
            }
        };
        let steps = moves.chunk_by(|one, next| one.step == next.step);
        steps.filter_map(|step| step.iter().map(of_move).max()).sum()
    }
}
