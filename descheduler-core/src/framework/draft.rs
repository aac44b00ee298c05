//! A plan in the making: the simulation, and all that the strategies have decided on it so far.

use std::{collections::BTreeMap, rc::Rc};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Finding, Guardrails, Observation, View};
use crate::{
    history::{Backoff, History},
    layout::{Layout, NodeId, PodId},
    model::{Cluster, Name, Resources},
    plan::{Kept, Move, Note, Pause, Plan, Severity},
    reason::Reason,
    simulation::Simulation,
    usage::Usage,
};

/// What a cycle starts from.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub guardrails: &'a Guardrails,
    pub cluster: &'a Cluster,
    pub usage: &'a Usage,
    pub history: &'a History,
    pub now: Timestamp,
    /// The pods, by UID, that could not be moved earlier in this cycle.
    pub refused: &'a BTreeMap<Name, Reason>,
    /// The moves that were sent earlier in this cycle.
    pub sent: &'a [Move],
}

pub(crate) struct Draft<'a> {
    pub(super) facts: Facts<'a>,
    pub(super) view: View<'a>,
    pub simulation: Simulation<'a>,
    /// The selected, ready nodes.
    pub nodes: Rc<[NodeId]>,
    /// By namespace and node.
    pub(super) backoffs: HashMap<(&'a Name, &'a Name), Vec<&'a Backoff>>,
    /// For each node, its requests and the moves away from it before this cycle's own.
    pub(super) before: Vec<(Resources, usize)>,
    pub moves: Vec<Move>,
    pub(super) kept: BTreeMap<PodId, Kept>,
    notes: Vec<Note>,
    /// From the first strategy that classes nodes.
    pub(super) findings: Option<BTreeMap<NodeId, Finding>>,
    pub focus: Option<Focus>,
    observer: Option<&'a mut dyn FnMut(Observation<'_>)>,
}

/// A pod being explained, and what ruled each node out when a strategy last sought a place for it.
pub(crate) struct Focus {
    pub pod: PodId,
    pub ruled_out: Vec<(NodeId, Option<String>)>,
}

impl<'a> Draft<'a> {
    pub fn new(facts: Facts<'a>, observer: Option<&'a mut dyn FnMut(Observation<'_>)>) -> Self {
        let mut simulation = Simulation::new(facts.cluster, facts.history, facts.now);
        facts.sent.iter().for_each(|sent| simulation.count_sent(sent));
        let layout = simulation.layout();
        let selected = |id: &NodeId| {
            layout.node(*id).ready && facts.guardrails.node_selector.matches(&layout.node(*id).labels)
        };
        let before =
            |id| (layout.requested(id).clone(), simulation.ledger().moves_from(&layout.node(id).name));
        let mut backoffs = HashMap::<_, Vec<_>>::default();
        for backoff in facts.history.backoffs(facts.now) {
            backoffs.entry((&backoff.workload.namespace, &backoff.node)).or_default().push(backoff);
        }
        Self {
            facts,
            view: View::new(facts.cluster, facts.history, facts.now),
            nodes: layout.nodes().filter(selected).collect(),
            before: layout.nodes().map(before).collect(),
            simulation,
            backoffs,
            moves: Vec::new(),
            kept: BTreeMap::new(),
            notes: Vec::new(),
            findings: None,
            focus: None,
            observer,
        }
    }

    pub fn layout(&self) -> &Layout<'a> {
        self.simulation.layout()
    }

    pub fn observe(&mut self, observation: Observation<'_>) {
        if let Some(observer) = &mut self.observer {
            observer(observation);
        }
    }

    pub fn note(&mut self, severity: Severity, strategy: Option<Name>, message: String) {
        let note = Note { severity, strategy, message };
        self.observe(Observation::Noted(&note));
        self.notes.push(note);
    }

    /// The plan, and the simulation in which its moves have started.
    pub fn finish(self, paused: Option<Pause>, soft_taints: bool) -> (Plan, Simulation<'a>) {
        let plan = Plan {
            version: Plan::VERSION,
            time: self.facts.now,
            paused,
            nodes: self.node_reports(),
            taints: if soft_taints { self.taint_changes() } else { Vec::new() },
            evictions: self.moves,
            kept: self.kept.into_values().collect(),
            in_flight: self.simulation.flights().iter().map(|(_, flight)| flight.clone()).collect(),
            notes: self.notes,
        };
        (plan, self.simulation)
    }
}

/// `a, b, c and 7 more`, or `None` if there are none.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let mut names = names.into_iter();
    let first: Vec<String> = names.by_ref().take(3).map(|name| name.to_string()).collect();
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}
