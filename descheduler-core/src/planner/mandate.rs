//! Who may move in a rearrangement. Its planning and its verifying both ask here.
//!
//! A workload moves on one of two grounds. Its node is being emptied, which outranks the policy and every
//! opt-out, as a drain does. Or balancing could move it.

use std::sync::LazyLock;

use serde_json::Value;

use super::Input;
use crate::{
    framework::{Cycle, Draft, Eviction, Namespaces, NodeId, Pipeline, PodId, Scope, guards},
    layout::Layout,
    model::{Level, Name, Node, Pod, SYSTEM_CRITICAL, Selector},
    placement::{Fit, Misfits},
    plan::PACK,
    plugins::moves_only_vms,
    policy::Profile,
    reason::{Cause, Reason},
};

pub(super) static NO_PLUGINS: LazyLock<Pipeline> = LazyLock::new(Pipeline::default);

/// A balancing strategy, as far as it says whom it may move.
pub(super) struct Balancer<'p> {
    pipeline: &'p Pipeline,
    scope: Scope,
    only_vms: bool,
}

pub(super) struct Mandate<'p> {
    input: Input<'p>,
    /// Never empty.
    balancers: Vec<Balancer<'p>>,
    /// By node, whether the policy covers it.
    covered: Vec<bool>,
}

impl<'p> Mandate<'p> {
    pub fn new(input: &Input<'p>, draft: &Draft<'_>) -> Self {
        let profiles = || input.policy.pipelines.iter().zip(&input.policy.document().profiles);
        let strategies = || {
            profiles().flat_map(|(pipeline, profile)| {
                let names = profile.plugins.balance.enabled.iter();
                names.map(move |name| Balancer::new(pipeline, name, arguments(profile, name)))
            })
        };
        let mut balancers: Vec<_> = strategies().collect();
        if balancers.is_empty() {
            // Nothing balances, but what the policy protects stays protected.
            balancers.extend(profiles().map(|(pipeline, _)| Balancer::new(pipeline, "", &Value::Null)));
        }
        if balancers.is_empty() {
            balancers.push(Balancer::new(&NO_PLUGINS, "", &Value::Null));
        }
        let mut covered = vec![false; draft.layout().nodes().count()];
        draft.nodes.iter().for_each(|node| covered[node.index()] = true);
        Self { input: *input, balancers, covered }
    }

    /// Whether a workload can leave a node that is being emptied.
    pub fn check_leaving(&self, draft: &Draft<'_>, id: PodId) -> Result<(), Reason> {
        let (layout, ledger) = (draft.layout(), draft.simulation.ledger());
        let pod = layout.pod(id);
        if layout.has_moved(id) {
            return Err(Cause::Moving.into());
        }
        check_drainable(layout, pod)?;
        if let Some(refusal) = self.input.refused.get(&pod.uid) {
            return Err(refusal.clone());
        }
        draft.permits.check_time(pod)?;
        ledger.check_budgets(pod)?;
        ledger.check_caps(self.input.policy.guardrails.caps, pod, &layout.node(layout.home(id)).name)?;
        ledger.check_quotas(pod)
    }

    /// Whether any node could take a workload that has to leave, if it had the room.
    pub fn check_somewhere(&self, layout: &Layout<'_>, id: PodId) -> Result<(), Reason> {
        let (fit, mut misfits) = (Fit::new(layout, id), Misfits::default());
        let mut others = layout.nodes().filter(|node| {
            *node != layout.home(id) && self.allows(layout.pod(id), None, (*node, layout.node(*node)))
        });
        let could = others
            .any(|node| fit.objections(node).find(|it| it.lasts()).map(|it| misfits.count(it)).is_none());
        if could { Ok(()) } else { Err(Cause::NoFit.with(misfits)) }
    }

    /// The first strategy that could move a workload, or why the first of all could not.
    pub fn balancer_of(&self, draft: &mut Draft<'_>, id: PodId) -> Result<&Balancer<'p>, Reason> {
        let (layout, pod) = (draft.layout(), draft.layout().pod(id));
        if !self.covered[layout.home(id).index()] {
            return Err(Cause::OutOfScope.with("its node is not ready, or is outside the nodeSelector"));
        }
        check_drainable(layout, pod)?;
        // An approval is for the move that was recommended, and for no other.
        if draft.permits.level(pod) == Level::Manual {
            return Err(Cause::Manual.into());
        }
        let mut first = None;
        for balancer in &self.balancers {
            let checked = balancer.check(pod).and_then(|()| {
                Cycle::new(draft, balancer.pipeline, Name::default()).check_move(id, &balancer.scope)
            });
            match checked {
                Ok(()) => return Ok(balancer),
                Err(reason) => first = first.or(Some(reason)),
            }
        }
        Err(first.unwrap_or(Cause::Plugin.into()))
    }

    /// Whether the policy lets a workload go to a node. `balancer` is `None` for one that has to leave.
    pub fn allows(&self, pod: &Pod, balancer: Option<&Balancer<'_>>, (id, node): (NodeId, &Node)) -> bool {
        let selector = balancer.and_then(|balancer| balancer.pipeline.node_fit.as_ref());
        // The scheduler knows nothing of the policy.
        let is_placed_freely = balancer.is_none() && !pod.runs_vm();
        (self.covered[id.index()] || is_placed_freely)
            && selector.is_none_or(|selector| selector.matches(&node.labels))
    }

    /// Starts a move if it passes the gate. `has_to_leave` must come from the goal, and never from the move.
    pub fn start(
        &self,
        draft: &mut Draft<'_>,
        (id, target): (PodId, NodeId),
        has_to_leave: bool,
        (strategy, reason): (&str, &str),
    ) -> Result<(), Reason> {
        let is_vm = draft.layout().pod(id).runs_vm();
        let balancer = match has_to_leave {
            true => self.check_leaving(draft, id).map(|()| None)?,
            false if is_vm || strategy == PACK => Some(self.balancer_of(draft, id)?),
            false => return Err(Cause::NotVm.into()),
        };
        let layout = draft.layout();
        if !self.allows(layout.pod(id), balancer, (target, layout.node(target))) {
            return Err(Cause::NoFit.with(format_args!("the policy rules out {}", layout.node(target).name)));
        }
        let target = match Fit::new(layout, id).check(target).map_err(Misfits::from) {
            Ok(()) => target,
            Err(misfits) if is_vm => return Err(Cause::NoFit.with(misfits)),
            // An earlier replacement may have taken its place, and left another free.
            Err(_) => draft.simulation.emptiest_fit(id)?,
        };
        let everything = Scope::default();
        let eviction = Eviction::new(&everything, &reason).to(target).urgent();
        Cycle::new(draft, &NO_PLUGINS, strategy.into()).commit(id, Some(target), &eviction);
        Ok(())
    }
}

impl<'p> Balancer<'p> {
    /// A strategy keeps its scope to itself, but all of them write it in the same arguments.
    fn new(pipeline: &'p Pipeline, name: &str, args: &Value) -> Self {
        let lists = [&args["evictableNamespaces"], &args["namespaces"]].into_iter().find(|it| !it.is_null());
        let namespaces = lists.and_then(|lists| serde_json::from_value::<Namespaces>(lists.clone()).ok());
        let selector = serde_json::from_value::<Selector>(args["labelSelector"].clone()).unwrap_or_default();
        let scope = Scope::new(namespaces.unwrap_or_default(), selector).unwrap_or_default();
        Self { pipeline, scope, only_vms: moves_only_vms(name, args) }
    }

    /// What keeps an ordinary pod, beside the profile's filters.
    fn check(&self, pod: &Pod) -> Result<(), Reason> {
        let has_no_evictor = self.pipeline.filter.is_empty();
        match &pod.spec.local_volume {
            _ if pod.runs_vm() => Ok(()),
            _ if self.only_vms => Err(Cause::NotVm.into()),
            _ if pod.marks.evict => Ok(()),
            _ if pod.spec.one_shot && self.pipeline.balances_one_shot_pods != Some(true) => {
                Err(Cause::OneShot.into())
            }
            _ if has_no_evictor && pod.priority() >= Some(SYSTEM_CRITICAL) => {
                Err(Cause::SystemCritical.into())
            }
            Some(volume) if has_no_evictor => Err(Cause::LocalStorage.with(format_args!("volume {volume}"))),
            _ => Ok(()),
        }
    }
}

fn arguments<'p>(profile: &'p Profile, plugin: &str) -> &'p Value {
    profile
        .plugin_config
        .iter()
        .find(|config| config.name == plugin)
        .map_or(&Value::Null, |config| &config.args)
}

/// Whether the workload runs again after it has left.
fn check_drainable(layout: &Layout<'_>, pod: &Pod) -> Result<(), Reason> {
    match pod.fixture() {
        Some(fixture) => Err(Cause::from(fixture).into()),
        None if pod.runs_vm() => guards::check_migration(layout.cluster(), pod),
        None if pod.owners.is_empty() => Err(Cause::NoOwner.into()),
        None => Ok(()),
    }
}
