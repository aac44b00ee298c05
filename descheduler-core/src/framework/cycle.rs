//! A strategy's handle on the cycle.

use std::{cell::RefCell, cmp::Ordering, fmt::Display, rc::Rc};

use foldhash::HashSet;

use super::{
    Aim, Appraisal, Draft, Eviction, Finding, Observation, Pipeline, Point, Scope, Stop, Verdict, View,
    guards,
};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Level, Name, Node, Pod, Rules},
    placement::Constraint,
    plan::{Kept, Method, Move, Severity},
    reason::{Cause, Reason},
    usage::Usage,
};

/// What one strategy sees of the cycle, and its only way to move a pod.
pub struct Cycle<'s, 'a> {
    pub(super) draft: &'s mut Draft<'a>,
    pub(super) pipeline: &'s Pipeline,
    strategy: Name,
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
            strategy,
            balances: false,
            keeps_one_shot_pods: false,
            capped: HashSet::default(),
        }
    }

    /// For a strategy's turn at this point. Without it, moves are only checked, and not weighed.
    pub(crate) fn at(self, point: Point) -> Self {
        let balances = point == Point::Balance;
        let judges_load =
            balances && self.pipeline.judge_of_load().is_some_and(|(name, _)| *name == self.strategy);
        self.draft.limits.were_asked_for |= judges_load;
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

    pub(super) fn default_aim(&self) -> Option<Aim> {
        self.balances.then_some(Aim::Load)
    }

    /// `None` if the move is not weighed. A profile without `nodeFit` makes the Go descheduler's choices.
    pub(super) fn aim_of(&self, eviction: &Eviction<'_>) -> Option<Aim> {
        eviction.aim.or(self.default_aim()).filter(|_| self.checks_fit() || eviction.aimed)
    }

    /// What moving a pod would do to each aim.
    pub(crate) fn appraise(&self, id: PodId) -> Appraisal<'_, 'a> {
        let draft = &*self.draft;
        Appraisal::new(draft.layout(), &draft.nodes, &draft.constraints, &draft.facts.guardrails.upheld, id)
    }

    /// A namespace's spread constraints, over the cycle's nodes.
    pub(crate) fn constraints(&self, namespace: &'a Name) -> Rc<[Constraint<'a>]> {
        self.draft.constraints.within(self.layout(), namespace)
    }

    /// For the balancer: leaves its judgement of whether a node stays within its limits if a pod joins it. No
    /// move that mends a preferred rule may then go beyond them. Other moves are made between the calls, so
    /// `within` must follow the layout's shifts.
    pub(crate) fn leave_limits(&mut self, within: impl FnMut(&Layout<'a>, PodId, NodeId) -> bool + 'a) {
        self.draft.limits.judgement = Some(RefCell::new(Box::new(within)));
    }

    /// Asks the policy's balancer to record its load limits, unless it has already run.
    pub(crate) fn consult_balancer(&mut self) {
        self.draft.consult_balancer();
    }

    /// Whether the policy has a balancer that could not judge the nodes' load.
    pub(crate) fn lacks_limits(&mut self) -> bool {
        self.consult_balancer();
        self.draft.limits.were_asked_for && self.draft.limits.judgement.is_none()
    }

    /// `None` if no balancer has left limits.
    pub(crate) fn is_within_limits(&self, id: PodId, node: NodeId) -> Option<bool> {
        self.draft.limits.allow(self.layout(), id, node)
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
        let pod = self.layout().pod(id);
        guards::check(self.draft.facts.guardrails, self.view().cluster, pod)?;
        scope.check(pod)?;
        self.draft.permits.check_level(pod)?;
        self.pipeline.filter.iter().try_for_each(|plugin| plugin.filter(pod, self.view()))?;
        let would_lose_work = pod.spec.one_shot && !pod.runs_vm() && !pod.is_finished();
        if self.keeps_one_shot_pods && would_lose_work && !pod.marks.evict {
            Err(Cause::OneShot.into())
        } else {
            Ok(())
        }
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
        if draft.is_rehearsal {
            return Err(Cause::TotalLimit.into());
        }
        if draft.layout().has_moved(id) || draft.simulation.is_waiting(id) {
            return Err(Cause::Moving.into());
        }
        self.check(id, scope)?;
        if draft.nodes.len() < 2 && !pod.is_finished() {
            return Err(Cause::SingleNode.into());
        }
        let mut filters = self.pipeline.pre_eviction_filter.iter().chain(&draft.facts.guardrails.rests);
        filters.try_for_each(|plugin| plugin.pre_eviction_filter(pod, self.view()))?;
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
        draft.permits.check_copy(pod)?;
        draft.permits.check_holds(pod)?;
        let (ledger, caps) = (draft.simulation.ledger(), draft.facts.guardrails.caps);
        ledger.check_budgets(pod)?;
        match draft.permits.stance.is_hypothetical() {
            true => ledger.check_uncapped(caps, draft.moves.len())?,
            false => ledger.check_caps(caps, pod, node)?,
        }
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
            return self.check_target(id, None).map(|()| None);
        }
        let target = self.find_target(id, eviction)?;
        self.check_target(id, Some(target))?;
        self.check_reserve(id, target).map(|()| Some(target))
    }

    /// The strategy's reason, and the preferred rule that a higher aim makes the move break.
    fn reason_for(&self, id: PodId, target: Option<NodeId>, eviction: &Eviction<'_>) -> String {
        let outranks = self.aim_of(eviction).is_some_and(|aim| aim < Aim::Preferences);
        let broken = target.filter(|_| outranks).and_then(|target| {
            let appraisal = self.appraise(id);
            appraisal
                .most_harmed(Aim::Preferences, target)
                .filter(|_| appraisal.loss(Aim::Preferences, target) > 0)
        });
        match broken {
            Some(rule) => format!("{}; the move breaks {rule}", eviction.reason),
            None => eviction.reason.to_string(),
        }
    }

    pub(crate) fn commit(&mut self, id: PodId, target: Option<NodeId>, eviction: &Eviction<'_>) {
        let reason = self.reason_for(id, target, eviction);
        let draft = &mut *self.draft;
        let (pod, node) = (draft.layout().pod(id), draft.layout().node(draft.layout().home(id)));
        let target_node = target.map(|target| draft.layout().node(target));
        let approval =
            draft.permits.approval(pod).filter(|it| it.target.as_ref() == target_node.map(|to| &to.name));
        // Left to the scheduler, an approved VM could land anywhere.
        let is_aimed = eviction.aimed || draft.permits.level(pod) == Level::Manual;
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
            profile: self.pipeline.name.clone(),
            strategy: self.strategy.clone(),
            reason,
            approval: approval.map(|it| it.key.name.to_string()),
        };
        // Only a VM whose node is being emptied gets this far with such a copy.
        if let Err(reason) = draft.permits.check_copy(pod) {
            draft.note(Severity::Warning, None, format!("{} has to leave, but {reason}", planned.workload));
        }
        draft.simulation.start(id, target);
        draft.kept.remove(id);
        draft.observe(Observation::Moved(&planned));
        draft.moves.push(planned);
    }

    /// Records why a pod that the strategy would have moved stays. The first reason given stands.
    pub fn keep(&mut self, id: PodId, reason: Reason) {
        let layout = self.layout();
        if layout.has_moved(id) || self.draft.is_rehearsal {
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
        self.draft.kept.add(id, kept);
    }

    /// Tells the admin something about the run as a whole, such as why there was nothing to do.
    pub fn note(&mut self, severity: Severity, message: impl Into<String>) {
        self.draft.note(severity, Some(self.strategy.clone()), message.into());
    }

    /// Reports how the strategy judged the nodes. The first report of a cycle goes into the plan.
    pub fn report(&mut self, findings: impl IntoIterator<Item = (NodeId, Finding)>) {
        if !self.draft.is_rehearsal {
            self.draft.findings.get_or_insert_with(|| findings.into_iter().collect());
        }
    }

    pub fn observe(&mut self, observation: Observation<'_>) {
        self.draft.observe(observation);
    }
}
