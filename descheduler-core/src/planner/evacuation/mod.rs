//! Empties the nodes that an admin has asked for, one step in each plan.
//!
//! Nothing is remembered between steps: each plan searches afresh from the cluster as it is. So a failed
//! migration, a new pod and a restart of ours are all the same case.

mod search;

use std::cell::OnceCell;

use foldhash::HashMap;
use jiff::SignedDuration;

use self::search::ours;
pub use self::search::{EvacuationPlan, plan_evacuation};
use super::Input;
use crate::{
    framework::{Draft, HoldMode, some_of},
    model::{Drained, Fixture, Name, Order, Pod, Vm},
    plan::{Evacuation, EvacuationState as State, Kept, Move, Pause, Severity, Strategy},
    reason::Cause,
    record::Record,
};

/// How long an evicted pod's replacement is waited for, as no room is booked for it until it has a node.
const PLACING: SignedDuration = SignedDuration::from_mins(1);

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanScope<'a> {
    /// The annotated nodes and, unless one is being emptied, the policy's strategies.
    Cycle,
    /// The same, but the strategies make only moves that were approved.
    Approved,
    /// What cannot wait for a cycle: the annotated nodes, and room for drains and for VMs that are down.
    Urgent,
    /// Only the annotated nodes.
    Annotated,
    /// Only these nodes.
    Nodes(&'a [Order]),
}

impl PlanScope<'_> {
    pub fn runs_strategies(self) -> bool {
        matches!(self, Self::Cycle | Self::Approved)
    }

    pub(super) fn makes_room(self) -> bool {
        self.runs_strategies() || self == Self::Urgent
    }
}

pub(super) fn orders(input: &Input<'_>) -> Vec<Order> {
    match input.scope {
        PlanScope::Nodes(orders) => orders.to_vec(),
        PlanScope::Cycle | PlanScope::Approved | PlanScope::Urgent | PlanScope::Annotated => {
            input.cluster.nodes().filter_map(Order::of).collect()
        }
    }
}

/// Starts the next step, and reports on each node. Returns whether the strategies must wait, as they could
/// fill the room that is being cleared.
pub(super) fn advance(input: &Input<'_>, draft: &mut Draft<'_>, paused: Option<&Pause>) -> bool {
    let mut evacuator = Evacuator {
        input,
        draft,
        open: Vec::new(),
        occupants: OnceCell::new(),
        vms_without_pod: OnceCell::new(),
    };
    for order in orders(input) {
        evacuator.admit(order, paused);
    }
    if !matches!(input.scope, PlanScope::Nodes(_)) {
        for node in input.cluster.nodes() {
            if let Err(why) = Order::read(node) {
                evacuator.report(&node.name, State::Blocked, why);
            }
        }
    }
    evacuator.plan_urgent();
    evacuator.plan();

    draft.evacuations.sort_by(|a, b| a.node.cmp(&b.node));
    for Evacuation { node, state, message, .. } in draft.evacuations.clone() {
        let is_fine = matches!(state, State::Emptying | State::Empty);
        let severity = if is_fine { Severity::Info } else { Severity::Warning };
        draft.note(severity, None, format!("Evacuation of {node}: {message}"));
    }
    let holds = !draft.moves.is_empty() || draft.evacuations.iter().any(|it| it.state == State::Emptying);
    if holds {
        draft.note(Severity::Info, None, "The strategies wait while a node is being emptied".to_owned());
    }
    holds
}

struct Evacuator<'r, 'i, 'a> {
    input: &'r Input<'i>,
    draft: &'r mut Draft<'a>,
    /// The orders that there is no report on yet.
    open: Vec<Order>,
    /// By node. Most cycles empty no node, and need neither of these.
    occupants: OnceCell<HashMap<&'i Name, Vec<&'i Pod>>>,
    vms_without_pod: OnceCell<Vec<&'i Vm>>,
}

impl Evacuator<'_, '_, '_> {
    /// Reports on a node at once, unless that takes a search.
    fn admit(&mut self, order: Order, paused: Option<&Pause>) {
        let (cluster, name) = (self.input.cluster, &order.node);
        let Some(id) = self.draft.layout().find_node(name) else {
            return self.report(name, State::Blocked, "there is no such node");
        };
        if !self.draft.layout().node(id).ready {
            return self.report(name, State::Blocked, "it is down, and nothing can be moved off it");
        }
        let is_cordoned = self.is_cordoned(name);
        if !is_cordoned && !cluster.drains_on_cordon() {
            let why = "it is not cordoned, so it would only fill again; cordon it, or remove the annotation";
            return self.report(name, State::NotCordoned, why);
        }
        self.draft.simulation.cordon(id);
        let without_pod = self.vms_without_pod.get_or_init(|| cluster.vms_without_pod());
        if let Some(vm) = without_pod.iter().find(|vm| vm.node.as_ref() == Some(name)) {
            let why = format!("VM {} runs there, and its pod is not in view", vm.key);
            return self.report(name, State::Waiting, why);
        }
        let unreadable = cluster.unreadable_pods().find(|(_, node)| *node == name);
        match (unreadable, paused) {
            (Some((key, _)), _) => {
                self.report(name, State::Blocked, format_args!("the pod {key} cannot be read"));
            }
            _ if is_cordoned && self.left(name) == 0 => self.report(name, State::Empty, "it is empty"),
            (_, Some(pause)) => {
                self.report(name, State::Waiting, format_args!("all moves are paused: {}", pause.message));
            }
            _ => self.open.push(order),
        }
    }

    /// The nodes that override windows go first and alone, so that no other shares their licence.
    fn plan_urgent(&mut self) {
        let (urgent, others) = std::mem::take(&mut self.open).into_iter().partition(|order| order.overrides);
        let usual = std::mem::replace(&mut self.draft.permits.hold_mode, HoldMode::AnyTime);
        self.open = urgent;
        self.plan();
        (self.draft.permits.hold_mode, self.open) = (usual, others);
        if self.draft.evacuations.iter().any(|it| it.state == State::Emptying) {
            for Order { node, .. } in std::mem::take(&mut self.open) {
                self.report(&node, State::Waiting, "a node whose annotation says override goes first");
            }
        }
    }

    fn plan(&mut self) {
        while !self.open.is_empty() {
            let evacuation = plan_evacuation(self.input, &self.open);
            let plan = &evacuation.plan;
            for kept in &plan.kept {
                if let Some(id) = self.draft.layout().find_pod(&kept.pod) {
                    self.draft.keep(id, &Name::default(), &Strategy::Empty, kept.reason.clone());
                }
            }
            if self.give_up_on_hopeless(&evacuation) {
                continue;
            }
            let holdup = self.start_step(&plan.evictions);
            for Order { node, .. } in std::mem::take(&mut self.open) {
                let (state, message) = self.judge(&node, &evacuation, holdup.as_deref());
                self.report(&node, state, message);
            }
        }
    }

    /// A host that cannot be emptied is not worth its migrations, unless the admin says so.
    fn give_up_on_hopeless(&mut self, evacuation: &EvacuationPlan) -> bool {
        let (orders, kept) = (std::mem::take(&mut self.open), &evacuation.plan.kept);
        for order in &orders {
            let stuck = || kept.iter().filter(|kept| kept.node == order.node && kept.reason.cause.lasts());
            let lacks_only_room = stuck().all(|kept| kept.reason.cause == Cause::NoRoom);
            match self.describe(stuck()).filter(|_| !order.is_partial) {
                Some(_) if lacks_only_room && let Some((state, why)) = evacuation.delay() => {
                    self.report(&order.node, state, why);
                }
                Some(stuck) => {
                    let keeps_data =
                        kept.iter().any(|it| it.node == order.node && it.reason.cause == Cause::EmptyDir);
                    let or_delete =
                        if keeps_data { "; to let that data go, add delete-emptydir-data" } else { "" };
                    let why = format!("{stuck}; to move the rest, set the annotation to partial{or_delete}");
                    self.report(&order.node, State::Blocked, why);
                }
                None => self.open.push(order.clone()),
            }
        }
        self.open.len() < orders.len()
    }

    /// Starts those moves of the first step that the moves under way leave room for. Returns why none can
    /// start, if no landing is to come that could change that.
    fn start_step(&mut self, moves: &[Move]) -> Option<String> {
        let input = self.input;
        let is_unplaced = |record: &Record| {
            record.outcome.is_pending()
                && !record.made.method.migrates()
                && record.made.is_replaced()
                && input.now.duration_since(record.started) < PLACING
                && !input.sent.iter().any(|sent| sent.uid == record.made.uid)
        };
        if ours(input).any(is_unplaced) {
            return None;
        }
        let (movers, mut holdup) = (input.policy.movers(), None);
        for planned in moves.iter().filter(|planned| planned.step == 1) {
            // An ordinary pod could come straight back.
            if !planned.method.migrates() && !self.is_cordoned(&planned.node) {
                continue;
            }
            let layout = self.draft.layout();
            let target = planned.target.as_deref().and_then(|name| layout.find_node(name));
            let Some(id) = layout.find_pod(&planned.pod) else { continue };
            // KubeVirt is trying to move it already, and only needed the room.
            if self.draft.simulation.is_waiting(id) {
                continue;
            }
            match self.draft.start(id, target, &movers, planned.ground(), &planned.strategy, &planned.reason)
            {
                Ok(()) => self
                    .draft
                    .moves
                    .last_mut()
                    .into_iter()
                    .for_each(|made| made.reason.clone_from(&planned.reason)),
                Err(reason) if reason.cause == Cause::Moving => {}
                Err(reason) => {
                    holdup = holdup.or(Some(format!("{} cannot move yet, as {reason}", planned.workload)))
                }
            }
        }
        let mut flights = self.draft.simulation.flights().iter();
        let is_still = self.draft.moves.is_empty()
            && input.sent.is_empty()
            && flights.all(|(_, it)| it.target.is_none());
        holdup.filter(|_| is_still)
    }

    fn judge(&self, node: &Name, evacuation: &EvacuationPlan, holdup: Option<&str>) -> (State, String) {
        let EvacuationPlan { plan, obstacle, .. } = evacuation;
        let kept = || plan.kept.iter().filter(|kept| kept.node == *node);
        let is_stuck = |pod: &Pod| kept().any(|kept| kept.pod == pod.key && kept.reason.cause.lasts());
        let has_vms_to_move = self.occupants(node).any(|pod| pod.runs_vm() && !is_stuck(pod));
        if !self.is_cordoned(node) && !has_vms_to_move {
            return (State::NotCordoned, "no VM that can leave is left, so cordon it now".to_owned());
        }
        if let Some(obstacle) = obstacle {
            return evacuation.delay().unwrap_or_else(|| (State::Blocked, obstacle.clone()));
        }
        if let Some(holdup) = holdup {
            return (State::Waiting, holdup.to_owned());
        }
        if let Some(delay) = evacuation.delay().filter(|_| plan.evictions.is_empty()) {
            return delay;
        }
        let is_cordoned = self.is_cordoned(node);
        let is_held = |pod: &Pod| {
            let goes_last = || self.input.cluster.drained(pod) == Drained::Ends && !pod.terminating;
            (!is_cordoned && !pod.runs_vm())
                || (kept().next().is_some() && goes_last())
                || kept().any(|kept| kept.pod == pod.key && kept.reason.cause != Cause::Moving)
        };
        let is_going = self.arrivals(node) > 0 || !self.occupants(node).all(is_held);
        let is_given_up = |kept: &&Kept| kept.reason.cause.lasts() || kept.reason.cause == Cause::BackedOff;
        match (self.describe(kept().filter(|kept| !is_given_up(kept))), self.describe(kept())) {
            (Some(why), _) if !is_going => (State::Waiting, why),
            (_, Some(why)) if !is_going => (State::Blocked, why),
            _ => (State::Emptying, format!("{} still to leave", self.left(node))),
        }
    }

    fn describe<'k>(&self, mut kept: impl Iterator<Item = &'k Kept>) -> Option<String> {
        let name = |kept: &Kept| self.input.cluster.pod(&kept.pod).map_or(kept.pod.to_string(), Pod::title);
        let first = kept.next()?;
        let others = some_of(kept.map(name)).map(|others| format!("; nor can {others}"));
        Some(format!("{} cannot leave, as {}{}", name(first), first.reason, others.unwrap_or_default()))
    }

    fn report(&mut self, node: &Name, state: State, message: impl ToString) {
        let evacuation = Evacuation::new(node.clone(), state, self.left(node), message.to_string());
        self.draft.evacuations.push(evacuation);
    }

    /// In the cluster, and not just in the simulation.
    fn is_cordoned(&self, node: &Name) -> bool {
        self.input.cluster.node(node).is_some_and(|node| node.cordoned)
    }

    fn left(&self, node: &Name) -> usize {
        self.occupants(node).count() + self.arrivals(node)
    }

    /// As for a drain, a pod has left only when it has ended.
    fn occupants(&self, node: &Name) -> impl Iterator<Item = &Pod> {
        let cluster = self.input.cluster;
        let by_node = self.occupants.get_or_init(|| {
            let mut by_node = HashMap::<_, Vec<_>>::default();
            for pod in cluster.pods().filter(|pod| !pod.is_finished()) {
                if let Some(node) = &pod.node {
                    by_node.entry(node).or_default().push(pod);
                }
            }
            by_node
        });
        let stays = |pod: &Pod| matches!(cluster.drained(pod), Drained::Stays(it) if it != Fixture::Ending);
        by_node.get(node).into_iter().flatten().copied().filter(move |pod| !stays(pod))
    }

    /// The VMs that are on their way to a node, and have no pod there yet.
    fn arrivals(&self, node: &Name) -> usize {
        let flights = self.draft.simulation.flights().iter().map(|(_, flight)| flight);
        let bound_here = flights.filter(|flight| flight.target.as_ref() == Some(node));
        bound_here.filter(|flight| !self.occupants(node).any(|pod| pod.workload() == flight.workload)).count()
    }
}
