//! Makes a sketch's moves on the simulation, as many at a time as fit, budgets, quotas and caps allow.

use foldhash::HashSet;

use super::{Found, Goal, Sketch, Terms, name_of};
use crate::{
    layout::{NodeId, PodId},
    placement::{Fit, Misfit, Misfits},
    reason::{Cause, Reason},
    simulation::Simulation,
};

/// The simulation did not bear a sketch out.
pub(super) struct Refusal {
    pub bans: Vec<(Option<PodId>, NodeId)>,
    pub why: String,
}

struct Arranger<'s, 'a> {
    simulation: &'s mut Simulation<'a>,
    terms: &'s dyn Terms<'a>,
    pending: Vec<(PodId, NodeId)>,
}

/// Leaves the simulation changed.
pub(super) fn arrange<'a>(
    simulation: &mut Simulation<'a>,
    Sketch { moves, emptied, place }: Sketch,
    goal: Goal<'_, 'a>,
    terms: &dyn Terms<'a>,
) -> Result<Found, Refusal> {
    emptied.iter().for_each(|node| simulation.cordon(*node));
    let mut arranger = Arranger { simulation, terms, pending: moves };
    // The first step runs beside the moves that are under way, which may leave it nothing.
    let mut steps = vec![arranger.start_planned(true)];
    arranger.simulation.finish_all();
    while !arranger.pending.is_empty() {
        let mut step = arranger.start_planned(true);
        if step.is_empty() {
            step = arranger.start_planned(false);
        }
        if step.is_empty() {
            step = arranger.start_anywhere(place);
        }
        if let Some(&(pod, _)) = arranger.pending.first().filter(|_| step.is_empty()) {
            return Err(arranger.refusal(pod));
        }
        arranger.simulation.finish_all();
        steps.push(step);
    }
    steps.retain(|step| !step.is_empty());

    if let (Goal::Fit(pod), Some(place)) = (goal, place) {
        let fit = Fit::pending(simulation.layout(), pod);
        if let Err(misfit) = fit.check(place) {
            let why = format!("{} would still not fit ({})", name_of(pod), Misfits::from(misfit));
            let others = simulation.layout().nodes().filter(|node| breaks_spread(&fit, *node));
            return Err(Refusal { bans: others.chain([place]).map(|node| (None, node)).collect(), why });
        }
    }
    Ok(Found { steps, emptied, place })
}

impl Arranger<'_, '_> {
    /// Starts the moves that can go to their planned targets now.
    ///
    /// If it `keeps_order`, none overtakes another that has the same target, whose room it might take. And
    /// ordinary pods go last: the scheduler places those, and could fill the room that was cleared for a VM.
    fn start_planned(&mut self, keeps_order: bool) -> Vec<(PodId, NodeId)> {
        let has_vms = self.pending.iter().any(|(pod, _)| self.simulation.layout().pod(*pod).runs_vm());
        let (mut step, mut held, mut pending) =
            (Vec::new(), HashSet::default(), std::mem::take(&mut self.pending));
        let mut is_full = false;
        pending.retain(|&(pod, target)| {
            if is_full || keeps_order && has_vms && !self.simulation.layout().pod(pod).runs_vm() {
                return true;
            }
            let can_start = !(keeps_order && held.contains(&target))
                && self.check_ledger(pod).is_ok()
                && Fit::new(self.simulation.layout(), pod).check(target).is_ok();
            if can_start {
                self.simulation.start(pod, Some(target));
                step.push((pod, target));
                is_full = self.simulation.ledger().is_full(self.terms.caps(), has_vms);
            } else {
                held.insert(target);
            }
            !can_start
        });
        self.pending = pending;
        step
    }

    /// Starts the moves whose targets a rule refuses that the board does not follow, towards others.
    fn start_anywhere(&mut self, reserved: Option<NodeId>) -> Vec<(PodId, NodeId)> {
        let (mut step, mut pending) = (Vec::new(), std::mem::take(&mut self.pending));
        pending.retain(|&(pod, _)| {
            let target = self.check_ledger(pod).ok().and_then(|()| {
                let layout = self.simulation.layout();
                let (fit, losses) = (Fit::new(layout, pod), self.terms.losses(layout, pod));
                let fitting =
                    layout.nodes().filter(|node| Some(*node) != reserved && fit.check(*node).is_ok());
                let requests = &layout.replacement(pod).requests;
                fitting
                    .filter_map(|node| Some((losses(node)?, layout.share_with(node, requests), node)))
                    .min()
            });
            if let Some((.., target)) = target {
                self.simulation.start(pod, Some(target));
                step.push((pod, target));
            }
            target.is_none()
        });
        self.pending = pending;
        step
    }

    fn check_ledger(&self, id: PodId) -> Result<(), Reason> {
        let (layout, ledger) = (self.simulation.layout(), self.simulation.ledger());
        let pod = layout.pod(id);
        ledger.check_caps(self.terms.caps(), pod, &layout.node(layout.home(id)).name)?;
        ledger.check_budgets(pod)?;
        ledger.check_quotas(pod)
    }

    fn refusal(&self, first: PodId) -> Refusal {
        let (layout, mut bans) = (self.simulation.layout(), Vec::new());
        for &(pod, target) in &self.pending {
            let fit = Fit::new(layout, pod);
            let refused = layout.nodes().filter(|node| *node == target || breaks_spread(&fit, *node));
            bans.extend(refused.map(|node| (Some(pod), node)));
        }
        let reason = self.check_ledger(first).err().unwrap_or_else(|| {
            let (fit, mut misfits) = (Fit::new(layout, first), Misfits::default());
            layout.nodes().filter_map(|node| fit.check(node).err()).for_each(|misfit| misfits.count(misfit));
            Cause::NoFit.with(misfits)
        });
        Refusal { bans, why: format!("{} could not move in its turn: {reason}", name_of(layout.pod(first))) }
    }
}

fn breaks_spread(fit: &Fit<'_, '_>, node: NodeId) -> bool {
    fit.objections(node).any(|misfit| matches!(misfit, Misfit::Spread { .. }))
}
