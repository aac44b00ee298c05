//! The last part of the gate: where a pod would go, and whether that is worth a move.

use std::cell::OnceCell;

use super::{
    Aim, Appraisal, Cycle, Draft, Eviction, Pipeline, aims::Objection, draft::Limits, eviction::Among,
};
use crate::{
    layout::{Layout, NodeId, PodId},
    placement::{Fit, Hopeless, Misfit, Misfits, Steering},
    reason::{Cause, Reason},
};

/// Judges nodes for one pod.
struct Judge<'l, 'a> {
    layout: &'l Layout<'a>,
    pipeline: &'l Pipeline,
    id: PodId,
    fit: Fit<'l, 'a>,
    /// `None` if any node that fits will do.
    aim: Option<Aim>,
    appraise: &'l dyn Fn() -> Appraisal<'l, 'a>,
    appraisal: OnceCell<Appraisal<'l, 'a>>,
    limits: &'l Limits<'a>,
    kept_clear: &'l [NodeId],
    /// The one node to which it may go.
    only: Option<&'a str>,
}

impl<'l, 'a> Judge<'l, 'a> {
    /// Whether the profile lets a replacement onto a node, and whether it fits there.
    fn check_fit(&self, node: NodeId) -> Result<(), Misfit<'a>> {
        self.fit.check(node)?;
        if self.only.is_some_and(|only| *only != *self.layout.node(node).name) {
            return Err(Misfit::Unsuitable("not the target that was approved"));
        }
        if self.kept_clear.contains(&node) {
            return Err(Misfit::Unsuitable("its room is kept for a pending VM"));
        }
        let allowed =
            self.pipeline.node_fit.as_ref().is_none_or(|it| it.matches(&self.layout.node(node).labels));
        if allowed { Ok(()) } else { Err(Misfit::Unsuitable("outside the evictor's nodeSelector")) }
    }

    fn check_aims(&self, node: NodeId) -> Result<(), Objection<'a>> {
        let Some(aim) = self.aim.filter(|aim| *aim > Aim::Required) else { return Ok(()) };
        self.appraisal().check(aim, node)?;
        let overloads = aim.heeds_limits() && self.limits.allow(self.layout, self.id, node) == Some(false);
        if overloads { Err(Objection::Other("would go over its limits of load")) } else { Ok(()) }
    }

    fn appraisal(&self) -> &Appraisal<'l, 'a> {
        self.appraisal.get_or_init(self.appraise)
    }

    fn refusal(&self, cause: Cause, node: NodeId, why: impl std::fmt::Display) -> Reason {
        cause.with(format_args!("{}: {why}", self.layout.node(node).name))
    }

    /// For a VM that is aimed: the first node that passes or, if it may break preferred rules, loses least.
    fn choose(&self, nodes: impl IntoIterator<Item = NodeId>) -> Result<NodeId, Reason> {
        let (mut misfits, mut objected, mut best) = (Misfits::default(), None, None::<(i64, NodeId)>);
        for node in nodes {
            if let Err(misfit) = self.check_fit(node) {
                misfits.count(misfit);
            } else if let Err(objection) = self.check_aims(node) {
                objected.get_or_insert((node, objection));
            } else {
                let is_urgent = self.aim == Some(Aim::Overload);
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

    /// The scheduler takes any of its `favourites`, so each of them must help.
    fn check_landings(
        &self,
        favourites: &[NodeId],
        helps: impl Fn(NodeId) -> Result<(), Misfit<'a>>,
    ) -> Result<(), Reason> {
        if favourites.contains(&self.layout.home(self.id)) {
            return Err(Cause::ComesBack.into());
        }
        favourites.iter().try_for_each(|&node| {
            helps(node).map_err(|misfit| self.refusal(Cause::LandsBadly, node, misfit))?;
            self.check_aims(node).map_err(|objection| self.refusal(Cause::Outranked, node, objection))
        })
    }
}

const NOT_OFFERED: Misfit<'static> = Misfit::Unsuitable("not one of the nodes that the strategy fills");

impl<'a> Cycle<'_, 'a> {
    /// Of `nodes`, in their order, the first to which the gate would let the pod move.
    ///
    /// For a balancing strategy that means more than fit: the move must break no preferred rule, and harm no
    /// higher aim of the policy. The scheduler places a pod that is not a VM, so `nodes` should be all those
    /// that would help, and the answer is the one that it would choose.
    pub fn first_fit(
        &mut self,
        id: PodId,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<NodeId, Reason> {
        self.first_fit_for(self.default_aim(), id, nodes)
    }

    /// As [`Self::first_fit`], for an [`Eviction::urgent`]. Of the nodes that break preferred rules, it takes
    /// the one that loses least.
    pub(crate) fn first_fit_urgent(
        &mut self,
        id: PodId,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<NodeId, Reason> {
        self.first_fit_for(Some(Aim::Overload), id, nodes)
    }

    pub(crate) fn first_fit_for(
        &mut self,
        aim: Option<Aim>,
        id: PodId,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<NodeId, Reason> {
        if aim.is_none() || self.layout().pod(id).runs_vm() {
            return self.judge(aim, id, |judge, _| judge.choose(nodes));
        }
        let nodes: Vec<NodeId> = nodes.into_iter().collect();
        let mut offered = vec![false; self.layout().nodes().count()];
        nodes.iter().for_each(|node| offered[node.index()] = true);
        self.judge(aim, id, |judge, tools| {
            judge.choose(nodes.iter().copied())?;
            let favourites = tools.predict(judge, &|node| offered[node.index()]);
            let is_offered = |node: NodeId| if offered[node.index()] { Ok(()) } else { Err(NOT_OFFERED) };
            judge
                .check_landings(&favourites, |node| is_offered(node).and_then(|()| judge.check_fit(node)))?;
            judge.choose(nodes.iter().copied().filter(|node| favourites.contains(node)))
        })
    }

    pub(super) fn find_target(&mut self, id: PodId, eviction: &mut Eviction<'_>) -> Result<NodeId, Reason> {
        let aim = self.aim_of(eviction);
        let Eviction { among, condition, aimed, may_stray, .. } = eviction;
        self.judge(aim, id, |judge, tools| {
            let (layout, home) = (judge.layout, judge.layout.home(id));
            let suits = |node| match *condition {
                Some((suits, otherwise)) if node != home && !suits(layout, node) => {
                    Err(Misfit::Unsuitable(otherwise))
                }
                _ => judge.check_fit(node),
            };
            if let Some(focus) = tools.focus.as_mut().filter(|focus| focus.pod == id) {
                let objection = |node| {
                    let fit = match &*among {
                        Among::Ranked(targets) if !targets.contains(node) => {
                            judge.fit.check(node).and(Err(NOT_OFFERED))
                        }
                        _ => suits(node),
                    };
                    fit.map_err(|it| it.to_string())
                        .and_then(|()| judge.check_aims(node).map_err(|it| it.to_string()))
                };
                focus.ruled_out = layout.nodes().map(|node| (node, objection(node).err())).collect();
            }

            // This is quick, and spares a prediction for each pod that has nowhere to go.
            let emptiest = match among {
                Among::AllNodes if condition.is_none() => {
                    tools.hopeless.spare(&judge.fit, || judge.fit.emptiest(tools.anywhere, suits))?
                }
                Among::AllNodes => judge.fit.emptiest(tools.anywhere, suits)?,
                Among::Ranked(targets) => judge.fit.emptiest(targets, suits)?,
                Among::Only(node) => {
                    suits(*node).map_err(|misfit| Cause::NoFit.with(Misfits::from(misfit)))?;
                    judge.choose([*node])?
                }
            };
            if judge.only.is_some() {
                return judge.choose([emptiest]);
            }
            if aim.is_none() || *aimed && layout.pod(id).runs_vm() {
                return Ok(emptiest);
            }
            let is_offered = |node| match &*among {
                Among::AllNodes => true,
                Among::Ranked(targets) => targets.contains(node),
                Among::Only(only) => node == *only,
            };
            let favourites = tools.predict(judge, &is_offered);
            let helps = |node| match &*among {
                Among::Only(only) if favourites.contains(only) => Ok(()),
                _ if is_offered(node) || *may_stray => suits(node),
                _ => Err(NOT_OFFERED),
            };
            let likeliest =
                Some(emptiest).filter(|it| favourites.contains(it)).or(favourites.first().copied());
            match judge.check_landings(&favourites, helps) {
                Ok(()) => Ok(likeliest.unwrap_or(emptiest)),
                // Wherever the scheduler may put it, its required rules are met.
                Err(_) if aim == Some(Aim::Required) => Ok(emptiest),
                Err(reason) => Err(reason),
            }
        })
    }

    fn judge<T>(
        &mut self,
        aim: Option<Aim>,
        id: PodId,
        ask: impl FnOnce(&Judge<'_, 'a>, &mut Tools<'_, 'a>) -> T,
    ) -> T {
        if aim.is_some_and(Aim::heeds_limits) {
            self.draft.consult_balancer();
        }
        let Draft {
            facts,
            simulation,
            nodes,
            constraints,
            scheduler,
            hopeless,
            limits,
            focus,
            kept_clear,
            permits,
            ..
        } = &mut *self.draft;
        let (layout, anywhere) = simulation.ranked();
        let appraise = || Appraisal::new(layout, nodes, constraints, &facts.guardrails.upheld, id);
        let judge = Judge {
            layout,
            pipeline: self.pipeline,
            id,
            fit: Fit::new(layout, id),
            aim,
            appraise: &appraise,
            appraisal: OnceCell::new(),
            limits,
            kept_clear,
            only: permits.only_target(layout.pod(id)).map(|name| &**name),
        };
        // The soft taints are set from the classes that a strategy for load gives the nodes.
        let steers = facts.guardrails.soft_taints && matches!(aim, Some(Aim::Load | Aim::Overload));
        ask(&judge, &mut Tools { anywhere, scheduler, hopeless, focus, steers })
    }
}

/// What a search for a target may change.
struct Tools<'t, 'a> {
    anywhere: &'t mut super::Targets,
    scheduler: &'t mut crate::placement::Scheduler,
    hopeless: &'t mut Hopeless<'a>,
    focus: &'t mut Option<super::Focus>,
    steers: bool,
}

impl Tools<'_, '_> {
    fn predict(&mut self, judge: &Judge<'_, '_>, is_offered: &dyn Fn(NodeId) -> bool) -> Vec<NodeId> {
        let home = judge.layout.home(judge.id);
        let soft_taints = |node| if node == home { 2 } else { i64::from(!is_offered(node)) };
        self.scheduler.favourites(&judge.fit, self.steers.then_some(&soft_taints as Steering))
    }
}
