//! A plan in the making: the simulation, and all that the strategies have decided on it so far.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Cycle, Finding, Guardrails, Observation, Permits, Point, Stance, View, kept::KeptPods};
use crate::{
    history::{Backoff, History},
    layout::{Layout, NodeId, PodId},
    model::{Cluster, Name, Resources},
    placement::{Constraints, Fit, Hopeless, Scheduler},
    plan::{Evacuation, Failover, Move, Note, Pause, Plan, Severity},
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
    pub stance: Stance<'a>,
}

pub(crate) struct Draft<'a> {
    pub(super) facts: Facts<'a>,
    pub(super) view: View<'a>,
    pub simulation: Simulation<'a>,
    pub permits: Permits<'a>,
    /// The selected, ready nodes.
    pub nodes: Rc<[NodeId]>,
    /// By namespace and node.
    pub(super) backoffs: HashMap<(&'a Name, &'a Name), Vec<&'a Backoff>>,
    /// For each node, its requests and the moves away from it before this cycle's own.
    pub(super) before: Vec<(Resources, usize)>,
    pub moves: Vec<Move>,
    pub(super) kept: KeptPods,
    notes: Vec<Note>,
    pub evacuations: Vec<Evacuation>,
    /// No strategy has judged the nodes, which is no reason to take their taints away.
    pub keeps_taints: bool,
    /// From the first strategy that classes nodes.
    pub(super) findings: Option<BTreeMap<NodeId, Finding>>,
    pub focus: Option<Focus>,
    /// The nodes whose room is kept for a pending VM.
    pub(super) kept_clear: Vec<NodeId>,
    pub(super) spare: Vec<NodeId>,
    /// As it was before this cycle's moves.
    pub failover: Option<Failover>,
    pub(super) constraints: Constraints<'a>,
    pub(super) scheduler: Scheduler,
    pub(super) hopeless: Hopeless<'a>,
    pub(super) limits: Limits<'a>,
    /// The balancer is running only to leave its limits, so nothing that it does counts.
    pub(super) is_rehearsal: bool,
    observer: Option<&'a mut dyn FnMut(Observation<'_>)>,
}

type WithinLimits<'a> = dyn FnMut(&Layout<'a>, PodId, NodeId) -> bool + 'a;

/// The balancer's judgement of which nodes can take a pod.
#[derive(Default)]
pub(super) struct Limits<'a> {
    pub were_asked_for: bool,
    pub judgement: Option<RefCell<Box<WithinLimits<'a>>>>,
}

impl<'a> Limits<'a> {
    /// `None` if the balancer has left none.
    pub fn allow(&self, layout: &Layout<'a>, pod: PodId, node: NodeId) -> Option<bool> {
        self.judgement.as_ref().map(|within| within.borrow_mut()(layout, pod, node))
    }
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
        let selected = |id: &NodeId| facts.guardrails.covers(layout.node(*id));
        let before =
            |id| (layout.requested(id).clone(), simulation.ledger().moves_from(&layout.node(id).name));
        let mut backoffs = HashMap::<_, Vec<_>>::default();
        for backoff in facts.history.backoffs(facts.now) {
            backoffs.entry((&backoff.workload.namespace, &backoff.node)).or_default().push(backoff);
        }
        let nodes: Rc<[NodeId]> = layout.nodes().filter(selected).collect();
        Self {
            facts,
            permits: Permits::new(facts),
            constraints: Constraints::over(nodes.iter().copied()),
            scheduler: Scheduler::new(facts.guardrails.scoring),
            hopeless: Hopeless::default(),
            limits: Limits::default(),
            is_rehearsal: false,
            view: View::new(facts.cluster, facts.history, facts.now),
            nodes,
            before: layout.nodes().map(before).collect(),
            simulation,
            backoffs,
            moves: Vec::new(),
            kept: KeptPods::default(),
            notes: Vec::new(),
            evacuations: Vec::new(),
            keeps_taints: false,
            findings: None,
            focus: None,
            kept_clear: Vec::new(),
            spare: Vec::new(),
            failover: None,
            observer,
        }
    }

    pub fn layout(&self) -> &Layout<'a> {
        self.simulation.layout()
    }

    /// The nodes that the scheduler would score highest for a pod's replacement.
    pub fn favourites(&mut self, pod: PodId) -> Vec<NodeId> {
        self.scheduler.favourites(&Fit::new(self.simulation.layout(), pod), None)
    }

    /// Gets the balancer's limits for a strategy that runs before it.
    pub(super) fn consult_balancer(&mut self) {
        if let Some(pipeline) =
            self.facts.guardrails.balancer.as_ref().filter(|_| !self.limits.were_asked_for)
            && let Some((name, balancer)) = pipeline.judge_of_load()
        {
            let focus = self.focus.take();
            self.is_rehearsal = true;
            // An error is ignored here, as the balancer reports it when it runs as a strategy.
            balancer.balance(&mut Cycle::new(self, pipeline, name.clone()).at(Point::Balance)).ok();
            (self.is_rehearsal, self.focus) = (false, focus);
        }
    }

    pub fn observe(&mut self, observation: Observation<'_>) {
        if let Some(observer) = self.observer.as_mut().filter(|_| !self.is_rehearsal) {
            observer(observation);
        }
    }

    pub fn note(&mut self, severity: Severity, strategy: Option<Name>, message: String) {
        let note = Note { severity, strategy, message };
        self.observe(Observation::Noted(&note));
        self.notes.extend((!self.is_rehearsal).then_some(note));
    }

    /// The plan, and the simulation in which its moves have started.
    pub fn finish(self, paused: Option<Pause>, soft_taints: bool) -> (Plan, Simulation<'a>) {
        let plan = Plan {
            version: Plan::VERSION,
            time: self.facts.now,
            paused,
            nodes: self.node_reports(),
            taints: if soft_taints && !self.keeps_taints { self.taint_changes() } else { Vec::new() },
            spare_nodes: self.spare.iter().map(|node| self.layout().node(*node).name.clone()).collect(),
            failover: self.failover,
            evictions: self.moves,
            recommendations: Vec::new(),
            kept: self.kept.into_sorted(),
            in_flight: self.simulation.flights().iter().map(|(_, flight)| flight.clone()).collect(),
            notes: self.notes,
            evacuations: self.evacuations,
        };
        (plan, self.simulation)
    }
}

/// `a, b, c and 7 more`, or `None` if there are none.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let mut names = names.into_iter();
    let first: Vec<String> = names.by_ref().take(3).map(|name| name.to_string()).collect();
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}
