//! A plan in the making: the simulation, and all that the strategies have decided on it so far.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    Aim, Appraisal, Guardrails, HoldMode, Mover, NodeFinding, Observation, Permits, Purpose, View,
    gate::{Predictor, Promise},
    kept::KeptPods,
    reserve::ReserveCheck,
};
use crate::{
    forecast::{ForecastBasis, Forecaster},
    layout::{Layout, NodeId, PodId},
    load::{Guest, Limits, Load, LoadInput},
    model::{Cluster, Level, Name, Pod, PodSpec, Resources, Updates},
    placement::{Constraints, Fit},
    plan::{
        Evacuation, Failover, Kept, Method, Move, NodeDrain, Note, Pause, Plan, Severity, Strategy,
        VmWithoutRoom,
    },
    reason::Reason,
    record::{Backoff, History},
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
    pub hold_mode: HoldMode<'a>,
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
    pub drains: Vec<NodeDrain>,
    pub vms_without_room: Vec<VmWithoutRoom>,
    /// No strategy has judged the nodes, which is no reason to take their taints away.
    pub keeps_taints: bool,
    /// From the first strategy that classes nodes.
    pub(super) findings: Option<BTreeMap<NodeId, NodeFinding>>,
    pub focus: Option<Focus>,
    pub(super) promises: HashMap<NodeId, Vec<Promise<'a>>>,
    pub updates: Updates<'a>,
    pub(super) reserve: ReserveCheck<'a>,
    pub(super) spare: Vec<NodeId>,
    /// As it was before this cycle's moves.
    pub failover: Option<Failover>,
    pub(super) constraints: Constraints<'a>,
    pub(super) predictor: RefCell<Predictor<'a>>,
    /// How many shifts the layout had before this cycle's own.
    first_shift: usize,
    /// Set, before the load is read, by whoever chooses hosts for new VMs.
    pub expects_new_vms: bool,
    /// Surveyed when first needed.
    load_before: OnceCell<Rc<Load<'a>>>,
    /// The load as it was last asked for, and how many shifts it has followed.
    load: RefCell<Option<(Rc<Load<'a>>, usize)>>,
    observer: Option<&'a mut dyn FnMut(Observation<'_>)>,
}

/// Who chose a move, and why.
pub(crate) struct Decision<'c> {
    pub profile: &'c Name,
    pub strategy: &'c Strategy,
    pub purpose: Purpose,
    pub reason: &'c dyn std::fmt::Display,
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
            predictor: RefCell::new(Predictor::new(facts.guardrails.scoring)),
            first_shift: layout.shifts().len(),
            expects_new_vms: false,
            load_before: OnceCell::new(),
            load: RefCell::new(None),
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
            drains: Vec::new(),
            vms_without_room: Vec::new(),
            promises: HashMap::default(),
            updates: facts.cluster.updates(facts.now),
            reserve: ReserveCheck::default(),
            spare: Vec::new(),
            failover: None,
            observer,
        }
    }

    pub fn layout(&self) -> &Layout<'a> {
        self.simulation.layout()
    }

    pub fn limits(&self) -> Limits {
        self.facts.guardrails.limits
    }

    /// Whether a node takes part in the cycle.
    pub fn covers(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    /// The load before this cycle's moves.
    pub fn load_before(&self) -> &Rc<Load<'a>> {
        self.load_before.get_or_init(|| {
            let Facts { guardrails, usage, now, .. } = self.facts;
            let is_movable = |id| {
                guardrails.balancer.as_ref().is_some_and(|balancer| {
                    let mover = Mover { pipeline: &balancer.pipeline, scope: &balancer.scope };
                    self.gate(Some(mover)).check_candidate(id, mover.scope).is_ok()
                })
            };
            let reading =
                LoadInput { usage, now, limits: guardrails.limits, expects_new_vms: self.expects_new_vms };
            Rc::new(Load::survey(self.layout(), self.first_shift, &self.nodes, reading, is_movable))
        })
    }

    /// The load with every workload where the simulation has it now.
    pub fn load(&self) -> Rc<Load<'a>> {
        let (mut load, seen) =
            self.load.take().unwrap_or_else(|| (self.load_before().clone(), self.first_shift));
        let shifts = self.layout().shifts();
        load.follow(self.layout(), shifts.iter().skip(seen).map(|shift| shift.pod));
        self.load.replace(Some((load.clone(), shifts.len())));
        load
    }

    /// Takes in a launcher that is being created, with the load that it is expected to bring. Any room that was
    /// kept for its VM is now its own.
    pub fn add_newcomer(&mut self, pod: &'a Pod) -> Option<(PodId, ForecastBasis)> {
        drop(self.load());
        let id = self.simulation.add_newcomer(pod)?;
        let forecaster = Forecaster::new(self.facts.cluster, self.facts.usage, self.facts.now);
        let (guest, basis) = Guest::expected(self.layout(), id, &forecaster);
        Rc::make_mut(&mut self.load.get_mut().as_mut()?.0).add_newcomer(guest);
        for promises in self.promises.values_mut() {
            promises.retain(|promise| promise.pod.vm() != pod.vm());
        }
        Some((id, basis))
    }

    /// What moving a pod would do to each aim.
    pub fn appraise(&self, id: PodId) -> Appraisal<'_, 'a> {
        Appraisal::new(self.layout(), &self.nodes, &self.constraints, &self.facts.guardrails.upheld, id)
    }

    /// The nodes that the scheduler would score highest for a pod's replacement.
    pub fn favourites(&self, pod: PodId) -> Vec<NodeId> {
        self.predictor.borrow_mut().scheduler.favourites(&Fit::new(self.layout(), pod), None)
    }

    /// Keeps room on a node, from the moves of lower grounds, for a pod that is still to come.
    pub fn promise(&mut self, node: NodeId, pod: &'a Pod, spec: &'a PodSpec) {
        self.promises.entry(node).or_default().push(Promise { pod, spec });
    }

    /// Starts a move that the gate has admitted.
    pub(super) fn commit(&mut self, id: PodId, target: Option<NodeId>, decision: Decision<'_>) {
        let layout = self.layout();
        let (pod, node) = (layout.pod(id), layout.node(layout.home(id)));
        let target_node = target.map(|target| layout.node(target));
        let approval = self.permits.approval(pod).filter(|it| it.allows(target_node.map(|to| &*to.name)));
        // Left to the scheduler, an approved VM could land anywhere.
        let is_aimed = decision.purpose.is_aimed || self.permits.level(pod) == Level::Manual;
        let can_aim = is_aimed && target_node.is_some_and(|target| target.hostname().is_some());
        let planned = Move {
            id: Move::id_of(pod, &node.name, target_node.map(|target| &*target.name)),
            step: 1,
            pod: pod.key.clone(),
            uid: pod.uid.clone(),
            workload: pod.workload(),
            node: node.name.clone(),
            target: target_node.map(|target| target.name.clone()),
            method: match (pod.runs_vm(), can_aim) {
                (false, _) => Method::Evict,
                (true, false) => Method::Evacuate,
                (true, true) => Method::Migrate,
            },
            finished: pod.is_finished(),
            loses_local_data: pod.spec.local_volume.is_some() && !pod.runs_vm() && !pod.is_finished(),
            profile: decision.profile.clone(),
            strategy: decision.strategy.clone(),
            ground: Some(decision.purpose.ground),
            reason: self.reason_for(id, target, &decision),
            approval: approval.map(|it| it.key.name.to_string()),
        };
        // Only a VM whose node is being emptied gets this far with such a copy.
        if let Err(reason) = self.permits.check_copy(pod) {
            self.note(Severity::Warning, None, format!("{} has to leave, but {reason}", planned.workload));
        }
        self.simulation.start(id, target);
        self.kept.remove(id);
        self.observe(Observation::Moved(&planned));
        self.moves.push(planned);
    }

    /// The strategy's reason, and the preferred rule that a higher aim makes the move break.
    fn reason_for(&self, id: PodId, target: Option<NodeId>, decision: &Decision<'_>) -> String {
        if let Some(target) =
            target.filter(|_| decision.purpose.aim.is_some_and(|aim| aim < Aim::Preferences))
        {
            let appraisal = self.appraise(id);
            if appraisal.loss(Aim::Preferences, target) > 0
                && let Some(rule) = appraisal.most_harmed(Aim::Preferences, target)
            {
                return format!("{}; the move breaks {rule}", decision.reason);
            }
        }
        decision.reason.to_string()
    }

    /// Records why a pod stays. The first real obstacle given stands.
    pub fn keep(&mut self, id: PodId, profile: &Name, strategy: &Strategy, reason: Reason) {
        let layout = self.layout();
        if layout.has_moved(id) {
            return;
        }
        let kept = Kept {
            pod: layout.pod(id).key.clone(),
            node: layout.node(layout.home(id)).name.clone(),
            profile: profile.clone(),
            strategy: strategy.clone().into(),
            reason,
        };
        self.observe(Observation::Kept(&kept));
        self.kept.add(id, kept);
    }

    /// The pods that were kept since this was last asked.
    pub fn take_kept(&mut self) -> Vec<Kept> {
        std::mem::take(&mut self.kept).into_sorted()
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
            taints: if soft_taints && !self.keeps_taints { self.taint_changes() } else { Vec::new() },
            spare_nodes: self.spare.iter().map(|node| self.layout().node(*node).name.clone()).collect(),
            failover: self.failover,
            evictions: self.moves,
            recommendations: Vec::new(),
            kept: self.kept.into_sorted(),
            in_flight: self.simulation.flights().iter().map(|(_, flight)| flight.clone()).collect(),
            notes: self.notes,
            evacuations: self.evacuations,
            drains: self.drains,
            vms_without_room: self.vms_without_room,
            update: self.updates.describe(),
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
