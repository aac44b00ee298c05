//! A strategy's handle on the cycle.

use std::{cmp::Ordering, fmt::Display, rc::Rc};

use foldhash::HashSet;

use super::{
    Draft, Eviction, Finding, Observation, Pipeline, Scope, Stop, Verdict, View, eviction::Among, guards,
};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Name, Node, Pod},
    placement::{Fit, Misfit, Misfits},
    plan::{Kept, Method, Move, Severity},
    reason::{Cause, Reason},
    usage::Usage,
};

/// What one strategy sees of the cycle, and its only way to move a pod.
pub struct Cycle<'s, 'a> {
    draft: &'s mut Draft<'a>,
    pipeline: &'s Pipeline,
    strategy: Name,
    /// Nodes that were found at their cap, which is reported once for each.
    capped: HashSet<NodeId>,
}

impl<'s, 'a> Cycle<'s, 'a> {
    pub(crate) fn new(draft: &'s mut Draft<'a>, pipeline: &'s Pipeline, strategy: Name) -> Self {
        Self { draft, pipeline, strategy, capped: HashSet::default() }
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
        let mut selected = vec![false; layout.nodes().count()];
        self.draft.nodes.iter().for_each(|node| selected[node.index()] = true);
        // In name order pods lie close in memory, which on a large cluster beats going node by node.
        let staying = layout.pods().filter(|id| selected[layout.home(*id).index()] && !layout.has_moved(*id));
        let mut pods: Vec<PodId> =
            staying.filter(|id| wanted(layout.pod(*id), layout.node(layout.home(*id)))).collect();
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
        let pod = self.layout().pod(id);
        guards::check(self.draft.facts.guardrails, self.view().cluster, pod)?;
        scope.check(pod)?;
        self.pipeline.filter.iter().try_for_each(|plugin| plugin.filter(pod, self.view()))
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
    pub fn evict(&mut self, id: PodId, mut eviction: Eviction<'_>) -> Result<Verdict, Stop> {
        let home = self.layout().home(id);
        if self.capped.contains(&home) && !self.is_explaining(id) {
            return Ok(Verdict::Kept(Cause::NodeLimit));
        }
        match self.decide(id, &mut eviction) {
            Ok(target) => {
                self.commit(id, target, &eviction);
                Ok(Verdict::Moved { target })
            }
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
        let (draft, pod) = (&*self.draft, self.layout().pod(id));
        if draft.layout().has_moved(id) {
            return Err(Cause::Moving.into());
        }
        self.check(id, scope)?;
        if draft.nodes.len() < 2 && !pod.is_finished() {
            return Err(Cause::SingleNode.into());
        }
        self.pipeline
            .pre_eviction_filter
            .iter()
            .try_for_each(|plugin| plugin.pre_eviction_filter(pod, self.view()))?;
        let node = &draft.layout().node(draft.layout().home(id)).name;
        let backoffs = draft.backoffs.get(&(&pod.key.namespace, node)).into_iter().flatten();
        if let Some(backoff) =
            backoffs.filter(|_| !pod.is_finished()).find(|backoff| backoff.workload == pod.workload())
        {
            return Err(Cause::BackedOff.with(format_args!("{}; until {:.0}", backoff.why, backoff.until)));
        }
        if let Some(until) = draft.facts.history.full_until(draft.facts.now).filter(|_| !pod.is_finished()) {
            let why = "too many moves did not work to remember each";
            return Err(Cause::BackedOff.with(format_args!("{why}; until {until:.0}")));
        }
        if let Some(refusal) = draft.facts.refused.get(&pod.uid) {
            return Err(refusal.clone());
        }
        let ledger = draft.simulation.ledger();
        ledger.check_budgets(pod)?;
        ledger.check_caps(draft.facts.guardrails.caps, pod, node)?;
        ledger.check_quotas(pod)
    }

    pub(crate) fn decide(
        &mut self,
        id: PodId,
        eviction: &mut Eviction<'_>,
    ) -> Result<Option<NodeId>, Reason> {
        self.check_move(id, eviction.scope)?;
        let pod = self.layout().pod(id);
        if pod.is_finished() || !(eviction.checks_fit || self.checks_fit()) {
            return Ok(None);
        }
        self.find_target(id, eviction).map(Some)
    }

    /// Of `nodes`, in their order, the first that fits the pod.
    pub fn first_fit(
        &mut self,
        id: PodId,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<NodeId, Reason> {
        let fit = Fit::new(self.layout(), id);
        first_of(nodes, |node| judge(self.pipeline, self.layout(), &fit, node))
    }

    fn find_target(&mut self, id: PodId, eviction: &mut Eviction<'_>) -> Result<NodeId, Reason> {
        let Draft { simulation, focus, .. } = &mut *self.draft;
        let (layout, anywhere) = simulation.ranked();
        let fit = Fit::new(layout, id);
        let suits = |node| match eviction.condition {
            Some((suits, otherwise)) if node != layout.home(id) && !suits(layout, node) => {
                Err(Misfit::Unsuitable(otherwise))
            }
            _ => judge(self.pipeline, layout, &fit, node),
        };
        if let Some(focus) = focus.as_mut().filter(|focus| focus.pod == id) {
            let check = |node| match &eviction.among {
                Among::Ranked(targets) if !targets.contains(node) => fit
                    .check(node)
                    .and(Err(Misfit::Unsuitable("not one of the nodes that the strategy fills"))),
                _ => suits(node),
            };
            focus.ruled_out = layout
                .nodes()
                .map(|node| (node, check(node).err().map(|misfit| misfit.to_string())))
                .collect();
        }

        match &mut eviction.among {
            Among::AllNodes => fit.emptiest(anywhere, suits),
            Among::Ranked(targets) => fit.emptiest(targets, suits),
            Among::Only(node) => first_of([*node], suits),
        }
    }

    pub(crate) fn commit(&mut self, id: PodId, target: Option<NodeId>, eviction: &Eviction<'_>) {
        let draft = &mut *self.draft;
        let (pod, node) = (draft.layout().pod(id), draft.layout().node(draft.layout().home(id)));
        let target_node = target.map(|target| draft.layout().node(target));
        let can_aim = eviction.aimed && target_node.is_some_and(|target| target.hostname().is_some());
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
            profile: self.pipeline.name.clone(),
            strategy: self.strategy.clone(),
            reason: eviction.reason.to_string(),
        };
        draft.simulation.start(id, target);
        draft.kept.remove(&id);
        draft.observe(Observation::Moved(&planned));
        draft.moves.push(planned);
    }

    /// Records why a pod that the strategy would have moved stays. The first reason given stands.
    pub fn keep(&mut self, id: PodId, reason: Reason) {
        let layout = self.layout();
        if layout.has_moved(id) {
            return;
        }
        let kept = Kept {
            pod: layout.pod(id).key.clone(),
            node: layout.node(layout.home(id)).name.clone(),
            profile: self.pipeline.name.clone(),
            strategy: self.strategy.clone(),
            reason,
        };
        self.observe(Observation::Kept(&kept));
        self.draft.kept.entry(id).or_insert(kept);
    }

    /// Tells the admin something about the run as a whole, such as why there was nothing to do.
    pub fn note(&mut self, severity: Severity, message: impl Into<String>) {
        self.draft.note(severity, Some(self.strategy.clone()), message.into());
    }

    /// Reports how the strategy judged the nodes. The first report of a cycle goes into the plan.
    pub fn report(&mut self, findings: impl IntoIterator<Item = (NodeId, Finding)>) {
        self.draft.findings.get_or_insert_with(|| findings.into_iter().collect());
    }

    pub fn observe(&mut self, observation: Observation<'_>) {
        self.draft.observe(observation);
    }
}

fn first_of<'f>(
    nodes: impl IntoIterator<Item = NodeId>,
    check: impl Fn(NodeId) -> Result<(), Misfit<'f>>,
) -> Result<NodeId, Reason> {
    let mut misfits = Misfits::default();
    let found = nodes.into_iter().find(|node| check(*node).map_err(|misfit| misfits.count(misfit)).is_ok());
    found.ok_or_else(|| Cause::NoFit.with(misfits))
}

/// Whether the profile lets a replacement onto a node, and whether it fits there.
fn judge<'f>(
    pipeline: &Pipeline,
    layout: &Layout<'_>,
    fit: &'f Fit<'_, '_>,
    node: NodeId,
) -> Result<(), Misfit<'f>> {
    fit.check(node)?;
    let allowed =
        pipeline.node_fit.as_ref().is_none_or(|selector| selector.matches(&layout.node(node).labels));
    if allowed { Ok(()) } else { Err(Misfit::Unsuitable("outside the evictor's nodeSelector")) }
}
