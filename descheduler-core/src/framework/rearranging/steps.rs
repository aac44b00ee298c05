//! Makes a sketch's moves on the simulation, as many at a time as the gate admits.

use foldhash::HashSet;

use super::{Found, roles::PodRoles};
use crate::{
    framework::Draft,
    layout::{NodeId, PodId},
    placement::{Fit, Misfit, Misfits},
    rearrange::{Miss, SearchGoal, Sketch},
    reason::Reason,
};

/// The gate did not bear a sketch out.
pub(super) struct Refusal {
    pub bans: Vec<(Option<PodId>, NodeId)>,
    pub miss: Miss,
}

struct Arranger<'s, 'a> {
    draft: &'s mut Draft<'a>,
    roles: &'s PodRoles<'s>,
    pending: Vec<(PodId, NodeId)>,
}

/// Leaves the simulation changed.
pub(super) fn arrange<'a>(
    draft: &mut Draft<'a>,
    Sketch { moves, emptied, place }: Sketch,
    goal: SearchGoal<'_, 'a>,
    roles: &PodRoles<'_>,
) -> Result<Found, Refusal> {
    emptied.iter().for_each(|node| draft.simulation.cordon(*node));
    let mut arranger = Arranger { draft, roles, pending: moves };
    // The first step runs beside the moves that are under way, which may leave it nothing.
    let mut steps = vec![arranger.start_planned(true)];
    arranger.draft.simulation.finish_all();
    while let Some(&(first, _)) = arranger.pending.first() {
        let mut step = arranger.start_planned(true);
        if step.is_empty() {
            step = arranger.start_planned(false);
        }
        if step.is_empty() {
            step = arranger.start_anywhere(place);
        }
        if step.is_empty() {
            return Err(arranger.refusal(first));
        }
        arranger.draft.simulation.finish_all();
        steps.push(step);
    }
    steps.retain(|step| !step.is_empty());

    if let (SearchGoal::Fit(pod), Some(place)) = (goal, place) {
        let fit = Fit::pending(draft.layout(), pod);
        if let Err(misfit) = fit.check(place) {
            let miss = Miss::unproven(format_args!(
                "{} would still not fit ({})",
                pod.title(),
                Misfits::from(misfit)
            ));
            let others = draft.layout().nodes().filter(|node| breaks_spread(&fit, *node));
            return Err(Refusal { bans: others.chain([place]).map(|node| (None, node)).collect(), miss });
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
        let has_vms = self.pending.iter().any(|(pod, _)| self.draft.layout().runs_vm(*pod));
        let (mut step, mut held, mut is_full) = (Vec::new(), HashSet::default(), false);
        for (pod, target) in std::mem::take(&mut self.pending) {
            if is_full || keeps_order && has_vms && !self.draft.layout().runs_vm(pod) {
                self.pending.push((pod, target));
            } else if keeps_order && held.contains(&target) || self.check(pod, [target]).is_err() {
                held.insert(target);
                self.pending.push((pod, target));
            } else {
                self.start(pod, target);
                step.push((pod, target));
                is_full = self.draft.simulation.ledger().is_full(self.draft.facts.guardrails.caps, has_vms);
            }
        }
        step
    }

    /// Starts the moves whose targets a rule refuses that the assignment does not follow, towards others.
    fn start_anywhere(&mut self, reserved: Option<NodeId>) -> Vec<(PodId, NodeId)> {
        let mut step = Vec::new();
        for (pod, planned) in std::mem::take(&mut self.pending) {
            let hosts = self.roles.hosts_for(self.draft, pod);
            let mut nodes: Vec<NodeId> = self.draft.layout().nodes().collect();
            nodes.retain(|node| Some(*node) != reserved && hosts.check_fit(*node).is_ok());
            nodes.sort_by_cached_key(|node| hosts.rank(*node));
            drop(hosts);
            match self.check(pod, nodes) {
                Ok(target) => {
                    self.start(pod, target);
                    step.push((pod, target));
                }
                Err(_) => self.pending.push((pod, planned)),
            }
        }
        step
    }

    /// The first of `nodes` to which a pod may go now.
    fn check(&self, pod: PodId, nodes: impl IntoIterator<Item = NodeId>) -> Result<NodeId, Reason> {
        if self.roles.is_ours(pod) {
            self.draft.gate(None).check_limits(pod)?;
        }
        self.roles.hosts_for(self.draft, pod).choose(nodes)
    }

    fn start(&mut self, pod: PodId, target: NodeId) {
        if self.roles.is_ours(pod) {
            self.draft.simulation.start(pod, Some(target));
        } else {
            self.draft.simulation.relocate(pod, target);
        }
    }

    fn refusal(&self, first: PodId) -> Refusal {
        let (layout, mut bans) = (self.draft.layout(), Vec::new());
        for &(pod, target) in &self.pending {
            let fit = Fit::new(layout, pod);
            let refused = layout.nodes().filter(|node| *node == target || breaks_spread(&fit, *node));
            bans.extend(refused.map(|node| (Some(pod), node)));
        }
        let why =
            self.check(first, layout.nodes()).err().map(|reason| format!(": {reason}")).unwrap_or_default();
        let miss =
            Miss::unproven(format_args!("{} could not move in its turn{why}", layout.pod(first).title()));
        Refusal { bans, miss: miss.blaming(Some(first)) }
    }
}

fn breaks_spread(fit: &Fit<'_, '_>, node: NodeId) -> bool {
    fit.objections(node).any(|misfit| matches!(misfit, Misfit::Spread { .. }))
}
