//! A strategy's handle on the cycle.

use std::{cmp::Ordering, fmt::Display, rc::Rc};

use foldhash::HashSet;

use super::{
    Aim, Draft, Eviction, Focus, Gate, NodeFinding, Observation, Pipeline, Point, Purpose, Scope, Stop,
    Verdict, View, draft::Decision,
};
use crate::{
    layout::{Layout, NodeId, PodId},
    load::Load,
    model::{Ground, Name, Node, Pod, Rules},
    placement::NamespaceConstraints,
    plan::{Severity, Strategy},
    reason::{Cause, Reason},
    usage::Usage,
};

/// What one strategy sees of the cycle, and its only way to move a pod.
pub struct Cycle<'s, 'a> {
    pub(crate) draft: &'s mut Draft<'a>,
    pub(super) pipeline: &'s Pipeline,
    pub(super) strategy: Strategy,
    balances: bool,
    keeps_one_shot_pods: bool,
    /// Nodes that were found at their cap, which is reported once for each.
    capped: HashSet<NodeId>,
}

impl<'s, 'a> Cycle<'s, 'a> {
    pub(crate) fn new(draft: &'s mut Draft<'a>, pipeline: &'s Pipeline, strategy: Name) -> Self {
        Self {
            draft,
            pipeline,
            strategy: Strategy::Plugin(strategy),
            balances: false,
            keeps_one_shot_pods: false,
            capped: HashSet::default(),
        }
    }

    /// For a strategy's turn at this point. Without it, moves are only checked, and not weighed.
    pub(crate) fn at(self, point: Point) -> Self {
        let balances = point == Point::Balance;
        let judges_load = balances && self.pipeline.judge_of_load.as_deref() == Some(&*self.strategy);
        let keeps_one_shot_pods = balances && !self.pipeline.balances_one_shot_pods.unwrap_or(!judges_load);
        Self { balances, keeps_one_shot_pods, ..self }
    }

    pub fn view(&self) -> &View<'a> {
        &self.draft.view
    }

    pub fn layout(&self) -> &Layout<'a> {
        self.draft.layout()
    }

    pub fn usage(&self) -> &'a Usage {
        self.draft.facts.usage
    }

    /// The ready nodes that the policy selects, by name.
    pub fn nodes(&self) -> Rc<[NodeId]> {
        self.draft.nodes.clone()
    }

    /// Whether the profile checks fit for every move.
    pub fn checks_fit(&self) -> bool {
        self.pipeline.node_fit.is_some()
    }

    pub(crate) fn gate(&self) -> Gate<'_, 'a> {
        Gate { draft: self.draft, pipeline: self.pipeline, keeps_one_shot_pods: self.keeps_one_shot_pods }
    }

    fn default_aim(&self) -> Option<Aim> {
        self.balances.then_some(Aim::Load)
    }

    fn purpose_of(&self, eviction: &Eviction<'_>) -> Purpose {
        let aim = eviction.aim.or(self.default_aim());
        Purpose {
            ground: eviction.ground.or(aim.map(Aim::ground)).unwrap_or(Ground::Optional),
            // A profile without `nodeFit` makes the Go descheduler's choices.
            aim: aim.filter(|_| self.checks_fit() || eviction.aimed),
            is_aimed: eviction.aimed,
        }
    }

    /// The load, with the moves so far already made.
    pub(crate) fn load(&self) -> Rc<Load<'a>> {
        self.draft.load()
    }

    /// A namespace's spread constraints, over the cycle's nodes.
    pub(crate) fn constraints(&self, namespace: &'a Name) -> Rc<NamespaceConstraints<'a>> {
        self.draft.constraints.within(self.layout(), namespace)
    }

    /// Whether the policy has a balancer, and the nodes' load is not known.
    pub(crate) fn lacks_limits(&self) -> bool {
        self.draft.facts.guardrails.balancer.is_some() && !self.load().is_known()
    }

    /// Whether a level, a window or a pause keeps a pod, which nothing may then count on leaving.
    pub(crate) fn is_held(&self, id: PodId) -> bool {
        self.draft.permits.check_holds(self.layout().pod(id)).is_err()
    }

    pub(crate) fn is_approved(&self, id: PodId) -> bool {
        self.draft.permits.approval(self.layout().pod(id)).is_some()
    }

    /// How many moves away from a node were under way before this cycle.
    pub fn in_flight_from(&self, node: NodeId) -> usize {
        self.draft.before[node.index()].1
    }

    /// Whether an admin asked about this pod, and so wants to hear about each node rather than a shortcut.
    pub(crate) fn is_explaining(&self, pod: PodId) -> bool {
        self.draft.focus.as_ref().is_some_and(|focus| focus.pod == pod)
    }

    /// The pods still on the cycle's nodes, finished ones too, that are `wanted`. They are ordered by
    /// `key`, and then in victim order.
    pub fn victims<K: Ord>(
        &self,
        wanted: impl Fn(&Pod, &Node) -> bool,
        key: impl Fn(&Pod) -> K,
    ) -> Vec<PodId> {
        let layout = self.layout();
        self.victims_where(|id, node| wanted(layout.pod(id), node), key)
    }

    /// As [`Self::victims`], for unfinished pods by their rules. Replicas share those, so few pods are read.
    pub(crate) fn victims_by_rules(&self, wanted: impl Fn(&Rules, &Node) -> bool) -> Vec<PodId> {
        let layout = self.layout();
        self.victims_where(|id, node| wanted(layout.rules(id), node) && !layout.pod(id).is_finished(), |_| ())
    }

    fn victims_where<K: Ord>(
        &self,
        wanted: impl Fn(PodId, &Node) -> bool,
        key: impl Fn(&Pod) -> K,
    ) -> Vec<PodId> {
        let layout = self.layout();
        let mut selected = vec![false; layout.nodes().count()];
        self.draft.nodes.iter().for_each(|node| selected[node.index()] = true);
        // In name order pods lie close in memory, which on a large cluster beats going node by node.
        let staying = layout.pods().filter(|id| selected[layout.home(*id).index()] && !layout.has_moved(*id));
        let mut pods: Vec<PodId> = staying.filter(|id| wanted(*id, layout.node(layout.home(*id)))).collect();
        pods.sort_by_cached_key(|id| (key(layout.pod(*id)), layout.victim_rank(*id)));
        self.apply_sort_plugins(&mut pods);
        pods
    }

    /// Calls `visit` on each of `pods`, node by node and otherwise in their order.
    pub fn walk(
        &mut self,
        mut pods: Vec<PodId>,
        mut visit: impl FnMut(&mut Self, PodId) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        pods.sort_by_key(|id| self.layout().home(*id));
        let mut pods = pods.into_iter().peekable();
        for &node in self.nodes().iter() {
            self.observe(Observation::ProcessingNode { node: &self.layout().node(node).name });
            while let Some(id) = pods.next_if(|id| self.layout().home(*id) <= node) {
                visit(self, id)?;
            }
        }
        Ok(())
    }

    /// Puts pods in victim order, or in that of the profile's sort plugins.
    pub fn order(&self, pods: &mut [PodId]) {
        pods.sort_by_cached_key(|id| self.layout().victim_rank(*id));
        self.apply_sort_plugins(pods);
    }

    fn apply_sort_plugins(&self, pods: &mut [PodId]) {
        let (view, plugins) = (self.view(), self.pipeline);
        pods.sort_by(|a, b| {
            let (a, b) = (self.layout().pod(*a), self.layout().pod(*b));
            let tiers = plugins.pre_sort.iter().map(|plugin| plugin.tier(a, view).cmp(&plugin.tier(b, view)));
            let orders = plugins.sort.iter().map(|plugin| plugin.compare(a, b, view));
            tiers.chain(orders).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
    }

    /// Whether a pod is a candidate: in scope, and kept by no guard or filter.
    pub fn check(&self, id: PodId, scope: &Scope) -> Result<(), Reason> {
        self.gate().check_candidate(id, scope)
    }

    /// Of `nodes`, in their order, the first to which the gate would let the pod move.
    ///
    /// For a balancing strategy that means more than fit: the move must break no preferred rule, and harm no
    /// higher aim of the policy. The scheduler places a pod that is not a VM, so `nodes` should be all those
    /// that would help, and the answer is the one that it would choose.
    pub fn first_fit(&self, id: PodId, nodes: impl IntoIterator<Item = NodeId>) -> Result<NodeId, Reason> {
        self.gate().first_fit(
            id,
            nodes,
            Purpose { ground: Ground::Optional, aim: self.default_aim(), is_aimed: false },
        )
    }

    /// Node by node and in victim order, evicts each pod for which `fault` gives a reason.
    pub fn evict_each<R: Display>(
        &mut self,
        scope: &Scope,
        fault: impl Fn(&Pod) -> Option<R>,
    ) -> Result<(), Stop> {
        self.walk(self.victims(|pod, _| fault(pod).is_some(), |_| ()), |cycle, id| {
            let Some(reason) = fault(cycle.layout().pod(id)) else { return Ok(()) };
            cycle.evict(id, Eviction::new(scope, &reason)).map(drop)
        })
    }

    /// Moves a pod unless a protection, budget, cap or lack of room keeps it, which the plan then says.
    pub fn evict(&mut self, id: PodId, eviction: Eviction<'_>) -> Result<Verdict, Stop> {
        let home = self.layout().home(id);
        if self.capped.contains(&home) && !self.is_explaining(id) {
            return Ok(Verdict::Kept(Cause::NodeLimit));
        }
        match self.make(id, eviction) {
            Ok(target) => Ok(Verdict::Moved { target }),
            Err(reason) => {
                let cause = reason.cause;
                self.keep(id, reason);
                if cause == Cause::NodeLimit {
                    self.capped.insert(home);
                }
                if cause == Cause::TotalLimit { Err(Stop::Full) } else { Ok(Verdict::Kept(cause)) }
            }
        }
    }

    /// Everything that [`Self::evict`] checks, short of finding a target.
    pub fn check_move(&self, id: PodId, scope: &Scope) -> Result<(), Reason> {
        self.gate().check_departure(id, scope, Ground::Optional)
    }

    /// As [`Self::evict`], but a refusal is only returned, and stays out of the plan.
    pub(crate) fn make(&mut self, id: PodId, mut eviction: Eviction<'_>) -> Result<Option<NodeId>, Reason> {
        let purpose = self.purpose_of(&eviction);
        let target = self.decide(id, &mut eviction, purpose)?;
        let (profile, strategy, reason) = (&self.pipeline.name, &self.strategy, eviction.reason);
        self.draft.commit(id, target, Decision { profile, strategy, purpose, reason });
        Ok(target)
    }

    fn decide(
        &mut self,
        id: PodId,
        eviction: &mut Eviction<'_>,
        purpose: Purpose,
    ) -> Result<Option<NodeId>, Reason> {
        self.gate().check_departure(id, eviction.scope, purpose.ground)?;
        let pod = self.layout().pod(id);
        if pod.is_finished() || !(eviction.checks_fit || self.checks_fit()) {
            return self.draft.permits.check_target(pod, None).map(|()| None);
        }
        if self.is_explaining(id) {
            self.draft.focus =
                Some(Focus { pod: id, ruled_out: self.gate().objections(id, eviction, purpose) });
        }
        let target = self.gate().find_target(id, eviction, purpose)?;
        self.draft.permits.check_target(pod, Some(&self.layout().node(target).name))?;
        if purpose.ground > Ground::MakingRoom {
            self.draft.check_reserve(id, target)?;
        }
        Ok(Some(target))
    }

    /// Records why a pod that the strategy would have moved stays. The first real obstacle given stands.
    pub fn keep(&mut self, id: PodId, reason: Reason) {
        self.draft.keep(id, &self.pipeline.name, &self.strategy, reason);
    }

    /// Tells the admin something about the run as a whole, such as why there was nothing to do.
    pub fn note(&mut self, severity: Severity, message: impl Into<String>) {
        self.draft.note(severity, Some(self.strategy.clone().into()), message.into());
    }

    /// Reports how the strategy judged the nodes. The first report of a cycle goes into the plan.
    pub(crate) fn report(&mut self, findings: impl IntoIterator<Item = (NodeId, NodeFinding)>) {
        self.draft.findings.get_or_insert_with(|| findings.into_iter().collect());
    }

    /// Reports the hosts that could be switched off.
    pub(crate) fn report_spare(&mut self, hosts: Vec<NodeId>) {
        self.draft.spare = hosts;
    }

    pub(crate) fn observe(&mut self, observation: Observation<'_>) {
        self.draft.observe(observation);
    }
}
