//! Where a pod would go when a strategy moves it, which for most pods is the scheduler's choice.

use super::{Aim, Gate, HostCheck, Purpose};
use crate::{
    framework::{
        Eviction,
        eviction::{Among, TargetFilter},
    },
    layout::{NodeId, PodId, Targets},
    placement::{Misfit, Misfits, NoFitCache, Scheduler, Scoring, Steering},
    reason::{Cause, Reason},
};

const NOT_OFFERED: Misfit<'static> = Misfit::Unsuitable("not one of the nodes that the strategy fills");

/// What predictions remember from one pod to the next.
pub(crate) struct Predictor<'a> {
    /// Every node, ranked when first needed.
    anywhere: Option<Targets>,
    pub scheduler: Scheduler,
    no_fit_cache: NoFitCache<'a>,
}

impl Predictor<'_> {
    pub fn new(scoring: Scoring) -> Self {
        Self { anywhere: None, scheduler: Scheduler::new(scoring), no_fit_cache: NoFitCache::default() }
    }
}

impl<'a> Gate<'_, 'a> {
    /// Of `nodes`, in their order, the first to which a pod may move. Unless we aim it, that must be the one which
    /// the scheduler would choose.
    pub fn first_fit(
        self,
        id: PodId,
        nodes: impl IntoIterator<Item = NodeId>,
        purpose: Purpose,
    ) -> Result<NodeId, Reason> {
        let (hosts, layout) = (self.hosts_for(id, purpose), self.draft.layout());
        if purpose.aim.is_none() || layout.pod(id).runs_vm() {
            return hosts.choose(nodes);
        }
        let nodes: Vec<NodeId> = nodes.into_iter().collect();
        let mut offered = vec![false; layout.nodes().count()];
        nodes.iter().for_each(|node| offered[node.index()] = true);
        hosts.choose(nodes.iter().copied())?;
        let favourites = self.predict(&hosts, &|node| offered[node.index()]);
        let helps =
            |node: NodeId| if offered[node.index()] { hosts.check_landing(node) } else { Err(NOT_OFFERED) };
        check_landings(&hosts, &favourites, helps)?;
        hosts.choose(nodes.into_iter().filter(|node| favourites.contains(node)))
    }

    pub(in crate::framework) fn find_target(
        self,
        id: PodId,
        eviction: &mut Eviction<'_>,
        purpose: Purpose,
    ) -> Result<NodeId, Reason> {
        let (hosts, layout) = (self.hosts_for(id, purpose), self.draft.layout());
        let Eviction { among, condition, may_stray, .. } = eviction;
        let suits = |node| suits(&hosts, *condition, node);

        // This is quick, and spares a prediction for each pod that has nowhere to go.
        let emptiest = match among {
            Among::AllNodes => {
                let Predictor { anywhere, no_fit_cache, .. } = &mut *self.draft.predictor.borrow_mut();
                let anywhere = anywhere.get_or_insert_with(|| Targets::new(layout, layout.nodes()));
                let mut search = || hosts.fit.emptiest(anywhere, suits);
                if condition.is_none() { no_fit_cache.spare(&hosts.fit, search)? } else { search()? }
            }
            Among::Ranked(targets) => hosts.fit.emptiest(targets, suits)?,
            Among::Only(node) => {
                suits(*node).map_err(|misfit| Cause::NoFit.with(Misfits::from(misfit)))?;
                hosts.choose([*node])?
            }
        };
        if hosts.only.is_some() {
            return hosts.choose([emptiest]);
        }
        if purpose.aim.is_none() || purpose.is_aimed && layout.pod(id).runs_vm() {
            return Ok(emptiest);
        }
        let favourites = self.predict(&hosts, &|node| among.offers(node));
        let helps = |node| match &*among {
            Among::Only(only) if favourites.contains(only) => Ok(()),
            _ if among.offers(node) || *may_stray => {
                check_condition(&hosts, *condition, node)?;
                hosts.check_landing(node)
            }
            _ => Err(NOT_OFFERED),
        };
        let likeliest = Some(emptiest).filter(|it| favourites.contains(it)).or(favourites.first().copied());
        match check_landings(&hosts, &favourites, helps) {
            Ok(()) => Ok(likeliest.unwrap_or(emptiest)),
            // Wherever the scheduler may put it, its required rules are met.
            Err(_) if purpose.aim == Some(Aim::Required) => Ok(emptiest),
            Err(reason) => Err(reason),
        }
    }

    /// For an admin who asks: what rules out each node.
    pub(in crate::framework) fn objections(
        self,
        id: PodId,
        eviction: &Eviction<'_>,
        purpose: Purpose,
    ) -> Vec<(NodeId, Option<String>)> {
        let hosts = self.hosts_for(id, purpose);
        let check = |node| {
            let fit = match &eviction.among {
                Among::Ranked(targets) if !targets.contains(node) => {
                    hosts.fit.check(node).and(Err(NOT_OFFERED))
                }
                _ => suits(&hosts, eviction.condition, node),
            };
            fit.map_err(|misfit| misfit.to_string())?;
            hosts.check_aims(node).map_err(|objection| objection.to_string())
        };
        self.draft.layout().nodes().map(|node| (node, check(node).err())).collect()
    }

    fn predict(self, hosts: &HostCheck<'_, 'a>, is_offered: &dyn Fn(NodeId) -> bool) -> Vec<NodeId> {
        // The soft taints are set from the classes that a strategy for load gives the nodes.
        let steers = self.draft.facts.guardrails.soft_taints
            && matches!(hosts.purpose.aim, Some(Aim::Load | Aim::Overload));
        let home = hosts.layout().home(hosts.id);
        let soft_taints = |node| if node == home { 2 } else { i64::from(!is_offered(node)) };
        let scheduler = &mut self.draft.predictor.borrow_mut().scheduler;
        scheduler.favourites(&hosts.fit, steers.then_some(&soft_taints as Steering))
    }
}

fn suits<'a>(
    hosts: &HostCheck<'_, 'a>,
    condition: Option<TargetFilter<'_>>,
    node: NodeId,
) -> Result<(), Misfit<'a>> {
    check_condition(hosts, condition, node)?;
    hosts.check_fit(node)
}

fn check_condition(
    hosts: &HostCheck<'_, '_>,
    condition: Option<TargetFilter<'_>>,
    node: NodeId,
) -> Result<(), Misfit<'static>> {
    let layout = hosts.layout();
    match condition {
        Some((suits, otherwise)) if node != layout.home(hosts.id) && !suits(layout, node) => {
            Err(Misfit::Unsuitable(otherwise))
        }
        _ => Ok(()),
    }
}

/// The scheduler takes any of its `favourites`, so each of them must help.
fn check_landings<'a>(
    hosts: &HostCheck<'_, 'a>,
    favourites: &[NodeId],
    helps: impl Fn(NodeId) -> Result<(), Misfit<'a>>,
) -> Result<(), Reason> {
    if favourites.contains(&hosts.layout().home(hosts.id)) {
        return Err(Cause::ComesBack.into());
    }
    for &node in favourites {
        helps(node).map_err(|misfit| hosts.refusal(Cause::LandsBadly, node, misfit))?;
        hosts.check_aims(node).map_err(|objection| hosts.refusal(Cause::Outranked, node, objection))?;
    }
    Ok(())
}
