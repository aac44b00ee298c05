//! The nodes' part of a plan: their load before and after, and their soft taints.

use foldhash::HashSet;

use super::Draft;
use crate::{
    layout::NodeId,
    load::{Goal, Overload, percent, rounded},
    model::{HostState, Node, Resources},
    plan::{Basis, Class, LoadLimits, NodeReport, NodeShares, SoftTaint, TaintChange},
};

/// How a strategy judged one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeFinding {
    Requests(Class),
    /// Measured CPU and memory, in percent.
    Usage {
        class: Class,
        before: [f64; 2],
        after: [f64; 2],
    },
    /// By the cycle's [`Load`](crate::load::Load), which gives the figures.
    Load(Class),
    /// A query's answer, in percent.
    Score {
        class: Class,
        score: f64,
    },
}

impl NodeFinding {
    fn class(self) -> Class {
        match self {
            Self::Requests(class)
            | Self::Load(class)
            | Self::Usage { class, .. }
            | Self::Score { class, .. } => class,
        }
    }
}

impl Draft<'_> {
    fn finding(&self, node: NodeId) -> Option<NodeFinding> {
        let finding = self.findings.as_ref()?.get(&node).copied()?;
        let NodeFinding::Load(class) = finding else { return Some(finding) };
        let shares = |load: &crate::load::Load<'_>| {
            load.host(node).map(|host| [load.objective().cpu_share(host), host.memory_share(&host.load)])
        };
        Some(NodeFinding::Usage { class, before: shares(self.load_before())?, after: shares(&self.load())? })
    }

    fn is_overloaded(&self, node: NodeId) -> bool {
        let Some(NodeFinding::Load(_)) = self.findings.as_ref().and_then(|findings| findings.get(&node))
        else {
            return false;
        };
        let load = self.load_before();
        load.host(node).is_some_and(|host| load.objective().overload(host) == Overload::Real)
    }

    pub(super) fn node_reports(&self) -> Vec<NodeReport> {
        let touched: HashSet<_> =
            self.moves.iter().flat_map(|made| made.target.iter().chain([&made.node])).collect();
        let requested_before = self.requested_before();
        let report = |&id: &NodeId| {
            let node = self.layout().node(id);
            let mut before = load(&requested_before[id.index()], node);
            let mut after = load(self.layout().requested(id), node);
            let basis = match self.finding(id) {
                None | Some(NodeFinding::Requests(_) | NodeFinding::Load(_)) => Basis::Requests,
                Some(NodeFinding::Usage { before: was, after: will_be, .. }) => {
                    (before.requested_memory, after.requested_memory) =
                        (Some(before.memory), Some(after.memory));
                    [before.cpu, before.memory] = was.map(rounded);
                    [after.cpu, after.memory] = will_be.map(rounded);
                    Basis::Usage
                }
                Some(NodeFinding::Score { score, .. }) => {
                    before.score = Some(rounded(score));
                    after.score = before.score.filter(|_| !touched.contains(&node.name));
                    Basis::Score
                }
            };
            let mut report = NodeReport {
                class_after: None,
                limits: None,
                name: node.name.clone(),
                state: Some(self.layout().state(id)),
                class: self.finding(id).map(NodeFinding::class),
                is_overloaded: self.is_overloaded(id),
                basis,
                before,
                after,
            };
            self.add_balancers_view(id, &mut report);
            report
        };
        self.nodes.iter().map(report).collect()
    }

    /// By node. The plan counts a drained node's VMs as gone from the start, but they are still on it.
    fn requested_before(&self) -> Vec<Resources> {
        let layout = self.layout();
        let is_leaving = |node| layout.state(node) == HostState::Leaving;
        let mut requested: Vec<Resources> =
            self.before.iter().map(|(requested, _)| requested.clone()).collect();
        for node in layout.nodes().filter(|node| is_leaving(*node)) {
            requested[node.index()] = Resources::default();
        }
        for id in layout.pods().filter(|id| is_leaving(layout.home(*id)) && !layout.pod(*id).is_finished()) {
            requested[layout.home(id).index()].add(layout.pod(id).requests());
        }
        requested
    }

    /// What the load-aware balancer's class rests on, beside the present load.
    fn add_balancers_view(&self, node: NodeId, report: &mut NodeReport) {
        if !matches!(self.findings.as_ref().and_then(|all| all.get(&node)), Some(NodeFinding::Load(_))) {
            return;
        }
        let (before, after, limits) = (self.load_before(), self.load(), self.facts.guardrails.limits);
        let Some((was, will_be)) = before.host(node).zip(after.host(node)) else { return };
        report.class_after = Some(after.objective().class(will_be, self.layout().is_closed(node)));
        report.limits = Some(LoadLimits { cpu: limits.cpu, memory: limits.memory });
        if limits.goal != Goal::Evenness {
            report.before.peak_cpu = before.peak(was).map(rounded);
            report.after.peak_cpu = after.peak(will_be).map(rounded);
        }
    }

    /// A node that was not classed, for whatever reason, loses its taints: nothing maintains them.
    pub(super) fn taint_changes(&self) -> Vec<TaintChange> {
        let class = |node| self.finding(node).map(NodeFinding::class);
        let any_idle = self.nodes.iter().any(|node| class(*node) == Some(Class::Underutilized));
        // With measured use the plan knows which node suits a move, and other idle ones may not.
        let planned = self.moves.iter().map(|made| &made.target);
        let booked: HashSet<_> = planned
            .chain(self.simulation.flights().iter().map(|(_, flight)| &flight.target))
            .flatten()
            .collect();
        let change = |id| {
            let node = self.layout().node(id);
            let steers = !booked.is_empty() && matches!(self.finding(id), Some(NodeFinding::Usage { .. }));
            let taints = match class(id) {
                Some(Class::Overutilized) => SoftTaint::ALL.to_vec(),
                // Any other taint could outvote the host that is chosen for a VM.
                Some(_) if self.facts.guardrails.places_vms => {
                    Vec::from_iter(self.spare.contains(&id).then_some(SoftTaint::Appropriate))
                }
                Some(_) if steers && booked.contains(&node.name) => Vec::new(),
                Some(_) if steers => vec![SoftTaint::Appropriate],
                Some(Class::Appropriate) if any_idle => vec![SoftTaint::Appropriate],
                _ => Vec::new(),
            };
            (taints != node.soft_taints).then(|| TaintChange { node: node.name.clone(), taints })
        };
        self.layout().nodes().filter_map(change).collect()
    }
}

fn load(requested: &Resources, node: &Node) -> NodeShares {
    let share = |amount: fn(&Resources) -> i64| {
        rounded(percent(amount(requested) as f64, amount(&node.allocatable) as f64))
    };
    NodeShares {
        cpu: share(|of| of.cpu),
        memory: share(|of| of.memory),
        pods: share(|of| of.pods),
        ..NodeShares::default()
    }
}
