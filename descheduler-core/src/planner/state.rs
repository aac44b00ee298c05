//! Everything that a cycle has decided so far.

use std::{collections::BTreeMap, rc::Rc};

use foldhash::{HashMap, HashSet};

use super::{Finding, Input, Observation, flights, ledger::Ledger};
use crate::{
    framework::View,
    history::Backoff,
    layout::{Layout, NodeId, PodId, Targets},
    model::{Name, Resources},
    plan::{Flight, Kept, Move, Note, Severity},
};

pub(crate) struct State<'a> {
    pub(super) input: Input<'a>,
    pub(super) view: View<'a>,
    pub layout: Layout<'a>,
    pub(super) ledger: Ledger<'a>,
    /// The selected, ready nodes.
    pub nodes: Rc<[NodeId]>,
    /// Every node, ranked when first needed.
    pub(super) anywhere: Option<Targets>,
    pub(super) backoffs: HashMap<(&'a Name, &'a Name), Vec<&'a Backoff>>,
    /// Each node's requests before this cycle's moves.
    pub(super) requested_before: Vec<Resources>,
    pub(super) in_flight: Vec<Flight>,
    /// Both pods of each move in flight.
    pub(super) underway: HashSet<PodId>,
    /// For each VM in flight, its target pod by its source pod.
    pub(super) arrivals: HashMap<PodId, PodId>,
    pub moves: Vec<Move>,
    pub(super) kept: BTreeMap<PodId, Kept>,
    pub(super) notes: Vec<Note>,
    /// From the first strategy that classes nodes.
    pub(super) findings: Option<BTreeMap<NodeId, Finding>>,
    pub focus: Option<Focus>,
    observer: &'a mut dyn FnMut(Observation<'_>),
}

/// A pod being explained, and how each node looked when a strategy last sought a place for it.
pub(crate) struct Focus {
    pub pod: PodId,
    pub verdicts: Vec<(NodeId, Option<String>)>,
}

impl<'a> State<'a> {
    pub fn new(input: Input<'a>, observer: &'a mut dyn FnMut(Observation<'_>)) -> Self {
        let layout = Layout::new(input.cluster);
        let selected = |id: &NodeId| {
            layout.node(*id).ready && input.policy.node_selector.matches(&layout.node(*id).labels)
        };
        let mut backoffs = HashMap::<_, Vec<_>>::default();
        for backoff in input.history.backoffs(input.now) {
            backoffs.entry((&backoff.workload.namespace, &backoff.node)).or_default().push(backoff);
        }
        let mut state = Self {
            input,
            view: View::new(input.cluster, input.history, input.now),
            ledger: Ledger::new(input.cluster, input.policy.document()),
            nodes: layout.nodes().filter(selected).collect(),
            layout,
            anywhere: None,
            backoffs,
            requested_before: Vec::new(),
            in_flight: Vec::new(),
            underway: HashSet::default(),
            arrivals: HashMap::default(),
            moves: Vec::new(),
            kept: BTreeMap::new(),
            notes: Vec::new(),
            findings: None,
            focus: None,
            observer,
        };
        state.book_flights();
        state.requested_before =
            state.layout.nodes().map(|node| state.layout.requested(node).clone()).collect();
        state
    }

    /// Plans as if the moves under way had ended, while they still hold their caps and their room.
    fn book_flights(&mut self) {
        for flights::Underway { flight, source, arrival, is_vm } in flights::find(&self.layout, &self.view) {
            self.ledger.count_move(&flight.workload.namespace, &flight.node, is_vm);
            if let Some(source) = source {
                // A budget's status does not know of the move, and counts a ready target as a spare replica.
                for pod in arrival.into_iter().map(|id| self.layout.pod(id)).filter(|pod| pod.is_ready()) {
                    self.ledger.count_disruption(pod);
                }
                self.ledger.count_disruption(self.layout.pod(source));
                if arrival.is_none() {
                    self.ledger.count_target_pod(self.layout.pod(source));
                }
                let target = flight
                    .target
                    .as_deref()
                    .filter(|_| arrival.is_none())
                    .and_then(|name| self.layout.find_node(name));
                self.layout.relocate(source, target);
                self.arrivals.extend(arrival.map(|arrival| (source, arrival)));
            }
            self.underway.extend(source.into_iter().chain(arrival));
            self.in_flight.push(flight);
        }
        // These hold their room but no cap.
        for launcher in flights::exiting_launchers(&self.layout, &self.view) {
            if !self.underway.contains(&launcher) {
                self.layout.relocate(launcher, None);
            }
        }
    }

    pub(super) fn observe(&mut self, observation: Observation<'_>) {
        (self.observer)(observation);
    }

    pub(super) fn note(&mut self, severity: Severity, strategy: Option<Name>, message: String) {
        let note = Note { severity, strategy, message };
        self.observe(Observation::Noted(&note));
        self.notes.push(note);
    }
}
