//! Whether kube-scheduler's default filters would let a pod's replacement onto a node.

use std::{cell::OnceCell, rc::Rc};

use super::{
    Misfit, Misfits, Newcomer, affinity::Neighbours, shortlist::Distinctions, spread::SpreadLimits,
    volumes::Storage,
};
use crate::{
    layout::{Derived, Layout, NodeId, PodId, Targets},
    model::{HostState, Node, Pod},
    reason::{Cause, Reason},
};

/// One replacement, ready to be tried against many nodes.
pub(crate) struct Fit<'l, 'a> {
    pub(super) layout: &'l Layout<'a>,
    /// The pod that is replaced. `None` for one that is pending.
    pub(super) id: Option<PodId>,
    pub(super) newcomer: Newcomer<'a>,
    /// Worked out only once some node has passed the cheap filters.
    surroundings: OnceCell<(Neighbours<'a>, SpreadLimits<'a>, Storage<'a>)>,
    derived: Option<Rc<Derived>>,
}

impl<'l, 'a> Fit<'l, 'a> {
    pub fn new(layout: &'l Layout<'a>, id: PodId) -> Self {
        let pod = layout.pod(id);
        if layout.origin(id).is_none() {
            return Self::pending(layout, pod);
        }
        let newcomer =
            Newcomer { pod, spec: layout.replacement(id), departed: (!pod.runs_vm()).then_some(id) };
        Self::of(layout, Some(id), newcomer)
    }

    /// For a pod that is on no node yet.
    pub fn pending(layout: &'l Layout<'a>, pod: &'a Pod) -> Self {
        let newcomer = Newcomer { pod, spec: &pod.spec, departed: None };
        Self::of(layout, None, newcomer)
    }

    /// For a workload whose node is down. A VM that starts afresh is not tied to the CPU that it ran on.
    pub fn restarting(layout: &'l Layout<'a>, id: PodId) -> Self {
        let newcomer = Newcomer { pod: layout.pod(id), spec: layout.replacement(id), departed: Some(id) };
        Self::of(layout, None, newcomer)
    }

    fn of(layout: &'l Layout<'a>, id: Option<PodId>, newcomer: Newcomer<'a>) -> Self {
        let derived = layout.derived(&newcomer.spec.rules.node);
        Self { layout, id, newcomer, surroundings: OnceCell::new(), derived }
    }

    fn restarts(&self) -> bool {
        self.id.is_none() && self.newcomer.departed.is_some()
    }

    pub(super) fn home(&self) -> Option<NodeId> {
        self.id.map(|id| self.layout.home(id))
    }

    fn is_home(&self, node: NodeId) -> bool {
        self.home() == Some(node)
    }

    /// What each filter has against another node, apart from its room.
    pub fn objections(&self, id: NodeId) -> impl Iterator<Item = Misfit<'a>> {
        let of_company = std::iter::once_with(move || self.objections_of_company(id));
        self.check_node(id).err().into_iter().chain(of_company.flatten())
    }

    fn objections_of_company(&self, id: NodeId) -> impl Iterator<Item = Misfit<'a>> + use<'a> {
        let (neighbours, skews, storage) = self.surroundings();
        let checks = [
            self.check_ports(id),
            storage.check(self.layout, id),
            skews.check(self.layout, id),
            neighbours.check(id),
        ];
        checks.into_iter().filter_map(Result::err)
    }

    /// Whether its rules and volumes allow a node, in whatever state, if that has the labels and taints of `node`.
    pub fn suits(&self, id: NodeId, node: &Node) -> bool {
        self.check_rules(id, node).is_ok() && !self.objections_of_company(id).any(|misfit| misfit.lasts())
    }

    /// Whether no other pod keeps it off a node. Those that it has to be near may well come along.
    pub fn has_no_conflict(&self, id: NodeId) -> bool {
        self.objections_of_company(id)
            .all(|it| matches!(it, Misfit::PodAffinity { .. } | Misfit::AttachLimit { .. }))
    }

    pub fn is_too_large_for_any_node(&self) -> bool {
        let wanted = &self.newcomer.spec.requests;
        let mut sizes = self.layout.nodes().map(|node| &self.layout.node(node).allocatable);
        sizes.all(|all| wanted.cpu > all.cpu || wanted.memory > all.memory)
    }

    /// The emptiest of `targets` that `judge` accepts. It must accept no node that [`Self::check`] refuses.
    pub fn emptiest<'m>(
        &self,
        targets: &mut Targets,
        judge: impl Fn(NodeId) -> Result<(), Misfit<'m>>,
    ) -> Result<NodeId, Reason> {
        let (spec, mut misfits) = (self.newcomer.spec, Misfits::default());
        let accept = |node| judge(node).map_err(|misfit| misfits.count(misfit)).is_ok();
        let target = targets.emptiest(self.layout, &spec.rules.node, &spec.requests, accept);
        target.ok_or_else(|| Cause::NoFit.with(misfits))
    }

    pub fn check(&self, id: NodeId) -> Result<(), Misfit<'a>> {
        if self.is_home(id) {
            return Err(Misfit::SameNode);
        }
        self.check_node(id)?;
        self.check_company(id)
    }

    /// Whether the replacement could come back to the node that the pod leaves.
    pub(super) fn fits_home(&self) -> bool {
        let home = self.newcomer.departed.map(|id| self.layout.home(id));
        home.is_some_and(|home| self.check_node(home).is_ok() && self.check_company(home).is_ok())
    }

    /// The filters whose answer is the same whatever runs on the node.
    pub(super) fn check_node(&self, id: NodeId) -> Result<(), Misfit<'a>> {
        let node = self.layout.node(id);
        self.check_state(id, node)?;
        self.check_rules(id, node)
    }

    /// The filters that depend on other pods.
    fn check_company(&self, id: NodeId) -> Result<(), Misfit<'a>> {
        let node = self.layout.node(id);
        self.check_resources(id, node)?;
        self.check_ports(id)?;
        let (neighbours, skews, storage) = self.surroundings();
        // Its volumes are on its own node already.
        if !self.is_home(id) {
            storage.check(self.layout, id)?;
        }
        skews.check(self.layout, id)?;
        neighbours.check(id)
    }

    /// As [`Self::check_company`], for another node that is known to have room for its CPU, its memory and a pod.
    /// It skips the filters that cannot refuse this pod.
    pub(super) fn passes_with_room(&self, id: NodeId) -> bool {
        if self.has_special_needs() {
            return self.check_company(id).is_ok();
        }
        let (neighbours, skews, _) = self.surroundings();
        skews.check(self.layout, id).is_ok() && neighbours.check(id).is_ok()
    }

    /// What [`Self::passes_with_room`] tells nodes apart by, or `None` if that may be anything.
    pub(super) fn distinctions(&self) -> Option<Distinctions> {
        (!self.has_special_needs()).then(|| {
            let keys = self.newcomer.spec.rules.spread.iter().map(|it| it.topology_key.clone()).collect();
            Distinctions { keys, ..self.surroundings().0.distinctions() }
        })
    }

    /// Whether some node has got past the filters that read neither other pods' rules nor volumes.
    pub(super) fn has_looked_around(&self) -> bool {
        self.surroundings.get().is_some()
    }

    fn has_special_needs(&self) -> bool {
        let (spec, (.., storage)) = (self.newcomer.spec, self.surroundings());
        spec.requests.others().next().is_some() || !spec.host_ports.is_empty() || !storage.is_empty()
    }

    fn surroundings(&self) -> &(Neighbours<'a>, SpreadLimits<'a>, Storage<'a>) {
        self.surroundings.get_or_init(|| {
            (
                Neighbours::of(self.layout, self.newcomer),
                SpreadLimits::of(self.layout, self.newcomer),
                Storage::of(self.layout, self.newcomer.pod, self.home()),
            )
        })
    }

    fn check_state(&self, id: NodeId, node: &Node) -> Result<(), Misfit<'static>> {
        let misfit = if !node.ready {
            Misfit::NotReady
        } else if self.layout.is_closed(id) {
            if self.layout.state(id) == HostState::Leaving && !node.cordoned {
                Misfit::Leaving
            } else {
                Misfit::Cordoned
            }
        } else if self.layout.is_opaque(id) {
            Misfit::UnreadablePod
        } else if self.newcomer.spec.rules.node.unknown_host_cpu && !self.restarts() {
            Misfit::UnknownHostCpu
        } else {
            return Ok(());
        };
        Err(misfit)
    }

    fn check_rules<'n>(&self, id: NodeId, node: &'n Node) -> Result<(), Misfit<'n>>
    where
        'a: 'n,
    {
        let rules = &self.newcomer.spec.rules.node;
        let met = self.derived.as_ref().map_or(0, |derived| derived.met_by(self.layout, id));
        let mut requirements = rules.selector.0.iter().chain(&rules.derived.0[met..]);
        let is_waived =
            |it| self.restarts() && self.layout.cluster().ends_with_restart(self.newcomer.pod, it);
        if let Some(unmet) = requirements.find(|it| !it.matches(&node.labels) && !is_waived(it)) {
            return Err(Misfit::Label(&unmet.key));
        }
        if rules.required.as_ref().is_some_and(|terms| !terms.matches(node)) {
            return Err(Misfit::NodeAffinity);
        }
        rules.barred_by(node).map_or(Ok(()), |taint| Err(Misfit::Taint(taint)))
    }

    fn check_resources(&self, id: NodeId, node: &Node) -> Result<(), Misfit<'a>> {
        let (wanted, all, taken) =
            (&self.newcomer.spec.requests, &node.allocatable, self.layout.reserved(id));
        let common = [
            ("cpu", wanted.cpu, all.cpu, taken.cpu),
            ("memory", wanted.memory, all.memory, taken.memory),
            ("pods", wanted.pods, all.pods, taken.pods),
        ];
        let others = wanted.others().map(|(name, amount)| (name, amount, all.other(name), taken.other(name)));
        let mut needs = common.into_iter().chain(others);
        let is_home = self.is_home(id);
        // On its own node, a replacement takes the room that the pod gives back.
        let short = needs.find(|&(_, wanted, all, taken)| {
            wanted > 0 && (if is_home { 0 } else { wanted }) > all.saturating_sub(taken)
        });
        short.map_or(Ok(()), |(name, ..)| Err(Misfit::Insufficient(name)))
    }

    fn check_ports(&self, id: NodeId) -> Result<(), Misfit<'a>> {
        let others = || self.layout.running_on(id).filter(|other| Some(*other) != self.id);
        let taken = || others().flat_map(|other| self.layout.pod(other).spec.host_ports.iter());
        let mut wanted = self.newcomer.spec.host_ports.iter();
        wanted
            .find(|port| taken().any(|other| port.clashes_with(other)))
            .map_or(Ok(()), |port| Err(Misfit::HostPort(port.port)))
    }
}
