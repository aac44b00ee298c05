//! Which hosts may take one workload, and which of those suits it best.

use std::{cell::OnceCell, fmt::Display, rc::Rc};

use super::{Aim, Appraisal, Gate, Purpose, aims::Objection};
use crate::{
    forecast::{Demand, Evidence},
    layout::{Layout, NodeId, PodId},
    load::{Aggressiveness, Host, Load, Objective, Weight, millionths, percent},
    model::{Ground, Pod, PodSpec, Stage},
    placement::{Fit, Misfit, Misfits},
    reason::{Cause, Reason},
};

/// Breaking another pod's required rule counts as this many times a preferred one.
const REQUIRED_WEIGHT: i64 = 1000;
/// What a second migration costs where no host's load is known, and so nothing else costs anything.
const NOMINAL_PRICE: f64 = 1.0;

/// Room on a node that is kept for a workload which is still to come.
pub(crate) struct Promise<'a> {
    pub pod: &'a Pod,
    pub spec: &'a PodSpec,
}

/// How well a host suits a workload, whatever its ground. Less is better, and each field outranks those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub rules_lost: i64,
    pub round_impact: RoundImpact,
    /// What it adds to the host's cost over the week, with a second migration if the host is outdated.
    pub cost: i64,
    pub fullness: i64,
}

/// In a round of maintenance, what a host would mean for a VM. Outside one, every host is `Fine`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RoundImpact {
    Fine,
    MovesAgain,
    Overloaded,
}

/// The gate's answers about one workload, ready to be asked of many hosts.
pub(crate) struct HostCheck<'g, 'a> {
    gate: Gate<'g, 'a>,
    pub(super) id: PodId,
    pub(super) purpose: Purpose,
    pub fit: Fit<'g, 'a>,
    /// The one node to which it may go.
    pub(super) only: Option<&'a str>,
    appraisal: OnceCell<Appraisal<'g, 'a>>,
    load: OnceCell<Rc<Load<'a>>>,
    weight: OnceCell<Option<Box<Weight>>>,
}

impl<'g, 'a> Gate<'g, 'a> {
    pub fn hosts_for(self, id: PodId, purpose: Purpose) -> HostCheck<'g, 'a> {
        let layout = self.draft.layout();
        HostCheck {
            gate: self,
            id,
            purpose,
            fit: Fit::new(layout, id),
            only: self
                .draft
                .permits
                .only_target(layout.pod(id))
                .filter(|_| purpose.ground != Ground::Leaving)
                .map(|it| &**it),
            appraisal: OnceCell::new(),
            load: OnceCell::new(),
            weight: OnceCell::new(),
        }
    }
}

impl<'g, 'a> HostCheck<'g, 'a> {
    /// The first node that passes or, if the move may break preferred rules, the one that loses least.
    pub fn choose(&self, nodes: impl IntoIterator<Item = NodeId>) -> Result<NodeId, Reason> {
        let (mut misfits, mut objected, mut best) = (Misfits::default(), None, None::<(i64, NodeId)>);
        for node in nodes {
            if let Err(misfit) = self.check_fit(node) {
                misfits.count(misfit);
            } else if let Err(objection) = self.check_aims(node) {
                objected.get_or_insert((node, objection));
            } else {
                let is_urgent = self.purpose.aim == Some(Aim::Overload);
                let loss = if is_urgent { self.appraisal().loss(Aim::Preferences, node) } else { 0 };
                if loss <= 0 {
                    return Ok(node);
                }
                best = best.filter(|(least, _)| *least <= loss).or(Some((loss, node)));
            }
        }
        best.map(|(_, node)| node).ok_or_else(|| match objected {
            Some((node, objection)) => self.refusal(Cause::Outranked, node, objection),
            None => Cause::NoFit.with(misfits),
        })
    }

    /// Whether any node could take the workload, if others made room there.
    pub fn check_somewhere(&self) -> Result<(), Reason> {
        let (layout, mut misfits) = (self.layout(), Misfits::default());
        for node in layout.nodes().filter(|node| *node != layout.home(self.id)) {
            match self.fit.objections(node).find(Misfit::lasts).or_else(|| self.check_policy(node).err()) {
                Some(misfit) => misfits.count(misfit),
                None => return Ok(()),
            }
        }
        Err(Cause::NoFit.with(misfits))
    }

    /// Whether the scheduler, the policy and the node's memory let it onto a node.
    pub fn check_fit(&self, node: NodeId) -> Result<(), Misfit<'a>> {
        self.fit.check(node)?;
        self.check_landing(node)
    }

    /// As [`Self::check_fit`], for a node that the scheduler is known to accept.
    pub(super) fn check_landing(&self, node: NodeId) -> Result<(), Misfit<'a>> {
        self.check_policy(node)?;
        if self.purpose.ground > Ground::MakingRoom && self.takes_promised_room(node) {
            return Err(Misfit::Unsuitable("its room is kept for a VM that needs it more"));
        }
        let load = self.load();
        match load.host(node).zip(load.guest(self.id)) {
            Some((host, guest)) if host.would_run_out(&(guest.demand + self.departing(node))) => {
                Err(Misfit::Unsuitable(Host::RUNS_OUT))
            }
            _ => Ok(()),
        }
    }

    /// A VM keeps its memory on the host that it leaves until it has landed, and for good if it fails to.
    fn departing(&self, node: NodeId) -> Demand {
        let guests = self.gate.draft.simulation.departing_from(node).filter_map(|id| self.load().guest(id));
        guests.fold(Demand::default(), |sum, guest| sum + guest.demand)
    }

    /// What the policy has against a node, whatever runs there.
    pub fn check_policy(&self, id: NodeId) -> Result<(), Misfit<'static>> {
        let (draft, node) = (self.gate.draft, self.layout().node(id));
        let why = if self.only.is_some_and(|only| *only != *node.name) {
            "not the target that was approved"
        } else if self.purpose.is_aimed && !draft.covers(id) {
            "outside the policy's nodeSelector"
        } else if self.gate.pipeline.node_fit.as_ref().is_some_and(|it| !it.matches(&node.labels)) {
            "outside the evictor's nodeSelector"
        } else if self.purpose.ground == Ground::Optional && draft.updates.covers(node) {
            "its pool is being updated"
        } else if draft.reserve.vetoes(self.id, id) {
            "the failover reserve needs its room"
        } else {
            return Ok(());
        };
        Err(Misfit::Unsuitable(why))
    }

    pub fn takes_promised_room(&self, node: NodeId) -> bool {
        let Some(promises) = self.gate.draft.promises.get(&node) else { return false };
        let layout = self.layout();
        let (pod, spec) = (layout.pod(self.id), layout.replacement(self.id));
        let shuns = |spec: &PodSpec, other| {
            spec.rules.anti_affinity.iter().any(|it| it.matches(other, layout.cluster()))
        };
        let mut wanted = spec.requests.clone();
        for promise in promises.iter().filter(|promise| promise.pod.key != pod.key) {
            if shuns(promise.spec, pod) || shuns(spec, promise.pod) {
                return true;
            }
            wanted.add(&promise.spec.requests);
        }
        !layout.has_room(node, &wanted)
    }

    pub(in crate::framework) fn check_aims(&self, node: NodeId) -> Result<(), Objection<'a>> {
        let Some(aim) = self.purpose.aim.filter(|aim| *aim > Aim::Required) else { return Ok(()) };
        self.appraisal().check(aim, node)?;
        let has_limits = aim.heeds_limits()
            && self.gate.draft.facts.guardrails.balancer.is_some()
            && self.load().is_known();
        if has_limits && !self.load().has_headroom(node, self.weight()) {
            return Err(Objection::Other("would go over its limits of load"));
        }
        Ok(())
    }

    /// How much worse rules are met with the workload on a node. One that fits there can still break the required
    /// rules of those that it leaves.
    pub fn rules_lost(&self, node: NodeId) -> i64 {
        let appraisal = self.appraisal();
        let harm = appraisal.loss(Aim::Affinity, node).max(0) + appraisal.loss(Aim::HardSpread, node).max(0);
        REQUIRED_WEIGHT * harm + appraisal.loss(Aim::Preferences, node)
    }

    pub fn rank(&self, node: NodeId) -> Rank {
        let (layout, load) = (self.layout(), self.load());
        let (spec, requested, all) =
            (layout.replacement(self.id), layout.requested(node), &layout.node(node).allocatable);
        let share = |taken: i64, more: i64, all: i64| percent(taken as f64 + more as f64, all as f64);
        let (mut cost, price, cpu) = match load.host(node).zip(self.weight()) {
            Some((host, weight)) => {
                let (contention, filled) = (load.contention(), host.shifted(weight, 1.0));
                let price = contention.price(Aggressiveness::Moderate, host, Evidence::Guessed);
                let barred = if contention.bar(host, weight).is_some() { price } else { 0.0 };
                let peak = contention.highest_share(&filled);
                (contention.burden(host, weight) + barred, price, peak)
            }
            None => {
                // A host that we cannot vouch for comes after one that we know to be calm.
                let doubt = if load.is_known() { NOMINAL_PRICE } else { 0.0 };
                (doubt, NOMINAL_PRICE, share(requested.cpu, spec.requests.cpu, all.cpu))
            }
        };
        let is_outdated = match layout.stage(node) {
            Some(Stage::Done) => layout.node(node).deters(&spec.rules.node),
            Some(_) => true,
            None => layout.node(node).is_outdated_for(&spec.rules.node),
        };
        if is_outdated {
            cost += price;
        }
        let memory = share(requested.memory, spec.requests.memory, all.memory);
        let (round_impact, fullness) = if self.is_in_round() {
            // The tightest gap leaves most for the turns to come.
            (self.round_impact(node, is_outdated), layout.free_memory(node))
        } else {
            (RoundImpact::Fine, millionths(cpu + memory))
        };
        Rank { rules_lost: self.rules_lost(node), round_impact, cost: millionths(cost), fullness }
    }

    /// Whether it is a VM that a round of maintenance is moving off its host.
    pub fn is_in_round(&self) -> bool {
        let layout = self.layout();
        layout.runs_vm(self.id) && layout.stage(layout.home(self.id)) == Some(Stage::Emptying)
    }

    fn round_impact(&self, node: NodeId, is_outdated: bool) -> RoundImpact {
        let load = self.load();
        match load.host(node).zip(self.weight()) {
            Some((host, weight)) if !load.contention().has_headroom(host, weight) => RoundImpact::Overloaded,
            _ if is_outdated => RoundImpact::MovesAgain,
            _ => RoundImpact::Fine,
        }
    }

    pub fn appraisal(&self) -> &Appraisal<'g, 'a> {
        self.appraisal.get_or_init(|| self.gate.draft.appraise(self.id))
    }

    pub(super) fn refusal(&self, cause: Cause, node: NodeId, why: impl Display) -> Reason {
        cause.with(format_args!("{}: {why}", self.layout().node(node).name))
    }

    pub(super) fn layout(&self) -> &'g Layout<'a> {
        self.gate.draft.layout()
    }

    fn load(&self) -> &Load<'a> {
        self.load.get_or_init(|| self.gate.draft.load())
    }

    fn weight(&self) -> Option<&Weight> {
        self.weight
            .get_or_init(|| self.load().guest(self.id).map(|guest| Box::new(guest.weight())))
            .as_deref()
    }
}
