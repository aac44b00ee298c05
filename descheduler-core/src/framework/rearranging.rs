//! Runs the search of [`rearrange`] on a cycle's simulation, under the policy's caps and aims.

use std::sync::Arc;

use super::{Aim, Appraisal, Cycle, Draft, NodeId, PodId, Upheld};
use crate::{
    forecast::{Evidence, Forecaster},
    layout::Layout,
    placement::Constraints,
    rearrange::{self, Effort, Found, Freedom, Goal, Losses, Miss, Terms},
    simulation::Caps,
};

/// Breaking another pod's required rule counts as this many times a preferred one.
const REQUIRED_WEIGHT: i64 = 1000;

/// What the caller of a search decides.
pub(crate) struct Request<'r, 'a> {
    pub goal: Goal<'r, 'a>,
    /// By pod. One that is moving already must be pinned.
    pub freedom: &'r [Freedom],
    /// Whether a pod may be sent to a node, if it fits there.
    pub allows: &'r dyn Fn(PodId, NodeId) -> bool,
    pub effort: Effort,
}

struct CycleTerms<'t, 'a> {
    request: &'t Request<'t, 'a>,
    nodes: &'t [NodeId],
    constraints: &'t Constraints<'a>,
    upheld: &'t [Arc<dyn Upheld>],
    caps: Caps,
    /// In thousandths of a core, by pod and by node.
    expected: Vec<i64>,
    limits: Vec<i64>,
}

impl<'a> Cycle<'_, 'a> {
    /// Looks for moves that reach a goal, and makes none. Those of the first step can be given to
    /// [`Self::evict`], unless moves under way are in their way.
    pub(crate) fn search(&mut self, request: &Request<'_, 'a>) -> Result<Found, Miss> {
        let Draft { facts, simulation, nodes, constraints, .. } = &mut *self.draft;
        let (layout, forecaster) =
            (simulation.layout(), Forecaster::new(facts.cluster, facts.usage, facts.now));
        let thousandths = |cores: f64| (cores * 1000.0).clamp(0.0, 1e12) as i64;
        let demand = |id| forecaster.demand(layout.pod(id), layout.node(layout.home(id)));
        let demands = layout.pods().map(demand).map(|(demand, evidence)| (demand.cpu.level, evidence));
        let demands: Vec<_> = demands.collect();
        // A guess only reflects the number of vCPUs, so CPU counts only if some use is measured.
        let is_measured = demands.iter().any(|(_, evidence)| *evidence != Evidence::Guessed);
        let limit = |id| {
            let node = layout.node(id);
            let rest = forecaster.unexplained(node).map_or(0.0, |demand| demand.cpu.level);
            thousandths(node.capacity.cpu as f64 / 1000.0 * facts.guardrails.cpu_limit / 100.0 - rest)
        };
        let terms = CycleTerms {
            request,
            nodes,
            constraints,
            upheld: &facts.guardrails.upheld,
            caps: facts.guardrails.caps,
            expected: demands
                .iter()
                .map(|(cores, _)| if is_measured { thousandths(*cores) } else { 0 })
                .collect(),
            limits: layout.nodes().map(limit).collect(),
        };
        rearrange::search(simulation, request.goal, &terms, request.effort)
    }
}

impl<'a> Terms<'a> for CycleTerms<'_, 'a> {
    fn freedom(&self, pod: PodId) -> Freedom {
        self.request.freedom[pod.index()]
    }

    fn losses<'l>(&'l self, layout: &'l Layout<'a>, pod: PodId) -> Losses<'l> {
        let appraisal = Appraisal::new(layout, self.nodes, self.constraints, self.upheld, pod);
        let has_to_leave =
            matches!(self.request.goal, Goal::Empty(nodes) if nodes.contains(&layout.home(pod)));
        Box::new(move |node| {
            // A pod that fits where it goes can still break the required rules of those that it leaves.
            let harm: i64 =
                [Aim::Affinity, Aim::HardSpread].map(|aim| appraisal.loss(aim, node).max(0)).iter().sum();
            ((self.request.allows)(pod, node) && (harm == 0 || has_to_leave))
                .then(|| REQUIRED_WEIGHT * harm + appraisal.loss(Aim::Preferences, node))
        })
    }

    fn caps(&self) -> Caps {
        self.caps
    }

    fn expected_cpu(&self, pod: PodId) -> i64 {
        self.expected[pod.index()]
    }

    fn cpu_limit(&self, node: NodeId) -> i64 {
        self.limits[node.index()]
    }
}
