//! The cluster as it would be. Planning, draining and looking ahead all ask this one simulation.

mod flights;
mod host_pods;
mod ledger;
mod outage;
mod scenario;
mod totals;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use jiff::Timestamp;
pub(crate) use ledger::{Caps, Ledger};
pub(crate) use scenario::Scenario;
pub(crate) use totals::Totals;

use self::{
    flights::{Progress, Underway},
    ledger::Charge,
};
use crate::{
    layout::{Layout, NodeId, PodId, Position, Targets},
    model::{Cluster, Drained, HostState, Name, Pod, PodSpec, Stage},
    placement::Fit,
    plan::{Flight, Move},
    reason::Reason,
    record::History,
};

/// Where pods are, which moves are under way, and what those take of room, budgets, quotas and caps.
pub(crate) struct Simulation<'a> {
    layout: Layout<'a>,
    ledger: Ledger<'a>,
    /// The moves that were under way in the real cluster, each with its leaving pod if that is still there.
    flights: Vec<(Option<PodId>, Flight)>,
    /// The pods whose moves are getting nowhere, each with whether its target pod is unschedulable.
    waiting: BTreeMap<PodId, bool>,
    /// The launchers whose VMs a newcomer stands for.
    succeeded: BTreeSet<PodId>,
    /// Every move that has started and not finished.
    moving: Vec<Charge<'a>>,
    /// Every node, ranked when first needed.
    anywhere: Option<Targets>,
    /// How to undo each change so far.
    journal: Vec<Undo<'a>>,
}

enum Undo<'a> {
    Reposition(PodId, Position<'a>),
    Start,
    Finish(usize, Box<Charge<'a>>),
    State(NodeId, HostState),
    Stage(NodeId, Option<Stage>),
}

/// A state to roll back to.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint(usize);

impl<'a> Simulation<'a> {
    /// The cluster with the moves that are under way in it started, whoever began them.
    pub fn new(cluster: &'a Cluster, history: &History, now: Timestamp) -> Self {
        let mut simulation = Self {
            layout: Layout::new(cluster),
            ledger: Ledger::new(cluster),
            flights: Vec::new(),
            waiting: BTreeMap::new(),
            succeeded: BTreeSet::new(),
            moving: Vec::new(),
            anywhere: None,
            journal: Vec::new(),
        };
        let exiting = flights::exiting_launchers(&simulation.layout, now);
        simulation.book_all(flights::find(&simulation.layout, history, now));
        // These hold their room, but no cap.
        for launcher in exiting {
            if !simulation.layout.has_moved(launcher) {
                simulation.depart(launcher, None, simulation.layout.replacement(launcher));
            }
        }
        simulation
    }

    /// Only a move that can make progress takes a slot, or one tenant could take them all for good.
    fn book_all(&mut self, mut found: Vec<Underway>) {
        let per_node = self.layout.cluster().kubevirt().migrations_per_node;
        let mut slots = HashMap::<Name, usize>::default();
        for underway in
            found.iter().filter(|it| matches!(it.progress, Progress::Moving | Progress::Unschedulable))
        {
            *slots.entry(underway.flight.node.clone()).or_default() += usize::from(underway.is_vm);
        }
        found.sort_by_key(|underway| underway.progress);
        for underway in found {
            if let Some(node) = self.layout.find_node(&underway.flight.node).filter(|_| underway.is_eviction)
            {
                self.layout.note_eviction(node);
            }
            let taken = slots.entry(underway.flight.node.clone()).or_default();
            let is_next = underway.progress == Progress::Queued
                && *taken < per_node
                && underway.source.is_none_or(|source| self.could_land(source));
            *taken += usize::from(is_next);
            if is_next || underway.progress == Progress::Moving {
                self.book(underway);
            } else if let Some(source) = underway.source {
                self.wait(source, underway.progress == Progress::Unschedulable);
            }
        }
    }

    fn could_land(&mut self, id: PodId) -> bool {
        self.ledger.check_quotas(self.layout.pod(id)).is_ok() && self.emptiest_fit(id).is_ok()
    }

    /// The pod stays where it is, and counts only against the limits of its own namespace.
    fn wait(&mut self, id: PodId, is_unschedulable: bool) {
        let pod = self.layout.pod(id);
        self.charge(Charge {
            takes_slot: false,
            owner: Some(self.layout.cluster().owner_of(pod)),
            disrupted: [Some(pod), None],
            ..Charge::slot(&pod.key.namespace, &Name::default(), false)
        });
        self.waiting.insert(id, is_unschedulable);
    }

    /// Whether someone has asked for a pod to move, and nothing has come of it so far.
    pub fn is_waiting(&self, id: PodId) -> bool {
        self.waiting.contains_key(&id)
    }

    /// The VMs that are migrating off a node.
    pub fn departing_from(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        let holds_any = self.layout.reserved(node).pods > self.layout.requested(node).pods;
        let moving = if holds_any { &self.moving[..] } else { &[] };
        moving.iter().filter_map(|charge| charge.pod).filter(move |id| {
            let position = self.layout.position(*id);
            position.home == node && position.held.is_some()
        })
    }

    /// The VMs whose target pods fit no node.
    pub fn unschedulable(&self) -> impl Iterator<Item = PodId> {
        self.waiting.iter().filter_map(|(id, is_unschedulable)| is_unschedulable.then_some(*id))
    }

    fn book(&mut self, Underway { flight, source, arrival, is_vm, .. }: Underway) {
        let mut charge = Charge::slot(&flight.workload.namespace, &flight.node, is_vm);
        let owner = source.map(|source| self.layout.cluster().owner_of(self.layout.pod(source)));
        charge.owner = owner.or_else(|| Some(flight.workload.clone()));
        if let Some(source) = source {
            let mut spec = self.layout.replacement(source);
            (charge.pod, charge.disrupted[0]) = (Some(source), Some(self.layout.pod(source)));
            match arrival {
                // One id stands for the VM, so its target pod gives its place to the one that is leaving.
                Some(arrival) => {
                    let position = self.layout.position(arrival);
                    spec = position.spec;
                    // A budget's status counts a ready target pod as a spare replica.
                    charge.disrupted[1] = Some(self.layout.pod(arrival)).filter(|pod| pod.is_ready());
                    self.reposition(arrival, Position { at: None, ..position });
                }
                None => charge.target_pod = is_vm.then_some(spec),
            }
            self.depart(source, flight.target.as_deref().and_then(|name| self.layout.find_node(name)), spec);
        }
        self.charge(charge);
        self.flights.push((source, flight));
    }

    /// Counts a move that was sent earlier in this cycle, unless it is counted as under way.
    pub fn count_sent(&mut self, sent: &Move) {
        let pod = self.layout.find_pod(&sent.pod).filter(|id| self.layout.pod(*id).uid == sent.uid);
        let is_this = |(source, flight): &(Option<PodId>, Flight)| {
            (source.is_some() && *source == pod)
                || (sent.method.migrates() && flight.workload == sent.workload && flight.node == sent.node)
        };
        if self.flights.iter().any(is_this) {
            return;
        }
        match pod.filter(|id| !self.layout.has_moved(*id)) {
            Some(pod) => self.start(pod, sent.target.as_deref().and_then(|name| self.layout.find_node(name))),
            None => self.charge(Charge {
                owner: (!sent.finished).then(|| sent.workload.clone()),
                ..Charge::slot(&sent.pod.namespace, &sent.node, false)
            }),
        }
    }

    pub fn layout(&self) -> &Layout<'a> {
        &self.layout
    }

    pub fn ledger(&self) -> &Ledger<'a> {
        &self.ledger
    }

    pub fn flights(&self) -> &[(Option<PodId>, Flight)] {
        &self.flights
    }

    /// The layout, and every node in order of load.
    pub fn ranked(&mut self) -> (&Layout<'a>, &mut Targets) {
        let layout = &self.layout;
        (layout, self.anywhere.get_or_insert_with(|| Targets::new(layout, layout.nodes())))
    }

    /// The emptiest node that fits a pod's replacement, which is where the scheduler tends to put it.
    pub fn emptiest_fit(&mut self, pod: PodId) -> Result<NodeId, Reason> {
        let (layout, anywhere) = self.ranked();
        let fit = Fit::new(layout, pod);
        fit.emptiest(anywhere, |node| fit.check(node))
    }

    /// Takes a pod off its node, and books its replacement on `target`. Until the move finishes it counts
    /// against caps and budgets, and a VM holds room on both nodes and counts twice against quotas.
    pub fn start(&mut self, id: PodId, target: Option<NodeId>) {
        let (pod, spec) = (self.layout.pod(id), self.layout.replacement(id));
        let node = self.layout.node(self.layout.home(id));
        self.charge(Charge {
            pod: Some(id),
            owner: (!pod.is_finished()).then(|| self.layout.cluster().owner_of(pod)),
            // The eviction of a terminating pod is in its budget's status already.
            disrupted: [Some(pod).filter(|pod| !pod.terminating), None],
            target_pod: pod.runs_vm().then_some(spec),
            ..Charge::slot(&pod.key.namespace, &node.name, pod.runs_vm())
        });
        self.depart(id, target, spec);
    }

    /// Lands every move. A pod that had no target goes where the scheduler would put it, or stays.
    pub fn finish_all(&mut self) {
        let aimless: Vec<PodId> = self.moving.iter().filter_map(|charge| charge.pod).collect();
        for id in aimless {
            let (pod, position) = (self.layout.pod(id), self.layout.position(id));
            if position.at.is_some() || self.succeeded.contains(&id) {
                continue;
            }
            let ends =
                self.layout.is_closed(position.home) && self.layout.cluster().drained(pod) == Drained::Ends;
            if pod.runs_vm() || !(pod.is_finished() || pod.owners.is_empty() || ends) {
                let at = Some(self.emptiest_fit(id).unwrap_or(position.home));
                self.reposition(id, Position { at, ..position });
            }
        }
        while let Some(last) = self.moving.len().checked_sub(1) {
            self.finish(last);
        }
    }

    /// Starts a move and lands it at once.
    pub fn relocate(&mut self, pod: PodId, target: NodeId) {
        self.start(pod, Some(target));
        self.finish(self.moving.len() - 1);
    }

    /// Takes in a pod that is being created.
    pub fn add_newcomer(&mut self, pod: &'a Pod) -> Option<PodId> {
        self.layout.add_newcomer(pod)
    }

    /// Starts a newcomer, or a pod of a failed node, without a move.
    pub fn settle(&mut self, pod: PodId, node: NodeId) {
        let spec = self.layout.replacement(pod);
        self.reposition(pod, Position { home: node, at: Some(node), spec, held: None });
    }

    /// Takes a pod off the node that it is on, or is booked on.
    pub fn unsettle(&mut self, pod: PodId) {
        self.reposition(pod, Position { at: None, ..self.layout.position(pod) });
    }

    /// A launcher gives up any room that was booked for its migration, which a newcomer takes instead.
    pub fn hand_over(&mut self, launcher: PodId) {
        if !self.layout.has_moved(launcher) {
            self.depart(launcher, None, self.layout.replacement(launcher));
        }
        self.unsettle(launcher);
        self.succeeded.insert(launcher);
    }

    /// Keeps new pods off a node.
    pub fn cordon(&mut self, node: NodeId) {
        if !self.layout.is_closed(node) {
            self.set_state(node, HostState::Closed);
        }
    }

    pub fn set_state(&mut self, node: NodeId, state: HostState) {
        self.journal.push(Undo::State(node, self.layout.state(node)));
        self.layout.set_state(node, state);
    }

    pub fn set_stage(&mut self, node: NodeId, stage: Option<Stage>) {
        self.journal.push(Undo::Stage(node, self.layout.stage(node)));
        self.layout.set_stage(node, stage);
    }

    /// Starts a pod on its node again, if it was evicted and has gone nowhere else.
    pub fn bring_back(&mut self, pod: PodId) {
        let position = self.layout.position(pod);
        if position.at.is_none() {
            self.reposition(pod, Position { at: Some(position.home), ..position });
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.journal.len())
    }

    pub fn rollback(&mut self, Checkpoint(length): Checkpoint) {
        while self.journal.len() > length
            && let Some(undo) = self.journal.pop()
        {
            match undo {
                Undo::Reposition(pod, position) => self.layout.reposition(pod, position),
                Undo::State(node, state) => self.layout.set_state(node, state),
                Undo::Stage(node, stage) => self.layout.set_stage(node, stage),
                Undo::Start => self.moving.pop().iter().for_each(|charge| self.ledger.release(charge)),
                Undo::Finish(index, charge) => {
                    self.ledger.take(&charge);
                    self.moving.insert(index, *charge);
                }
            }
        }
    }

    fn finish(&mut self, index: usize) {
        let charge = self.moving.remove(index);
        self.ledger.release(&charge);
        if let Some(pod) = charge.pod {
            let position = self.layout.position(pod);
            self.reposition(
                pod,
                Position { home: position.at.unwrap_or(position.home), held: None, ..position },
            );
        }
        self.journal.push(Undo::Finish(index, charge.into()));
    }

    fn charge(&mut self, charge: Charge<'a>) {
        self.ledger.take(&charge);
        self.moving.push(charge);
        self.journal.push(Undo::Start);
    }

    fn depart(&mut self, pod: PodId, target: Option<NodeId>, spec: &'a PodSpec) {
        let Position { home, spec: present, .. } = self.layout.position(pod);
        let held = self.layout.pod(pod).runs_vm().then_some(present);
        self.reposition(pod, Position { home, at: target.filter(|target| *target != home), spec, held });
    }

    fn reposition(&mut self, pod: PodId, position: Position<'a>) {
        self.journal.push(Undo::Reposition(pod, self.layout.position(pod)));
        self.layout.reposition(pod, position);
    }
}
