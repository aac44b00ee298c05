//! Whether kube-scheduler's default filters would let a pod's replacement onto a node.

mod affinity;
mod misfit;
mod spread;
mod vm;
mod volumes;

use std::{cell::OnceCell, sync::Arc};

pub(crate) use misfit::{Misfit, Misfits};

use self::{affinity::Neighbours, spread::Skews, volumes::Storage};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Cluster, Node, NodeRules, Pod, Rules},
};

/// What a pod's replacement asks of a node. For a VM that is KubeVirt's target pod.
pub(crate) struct Replacement<'a> {
    pub pod: &'a Pod,
    pub node_rules: Arc<NodeRules>,
    rules: &'a Rules,
    /// Set if it can go nowhere at all.
    stranded: Option<Misfit<'static>>,
}

impl<'a> Replacement<'a> {
    pub fn of(layout: &Layout<'a>, id: PodId) -> Self {
        let (pod, cluster): (&Pod, &Cluster) = (layout.pod(id), layout.cluster());
        match pod.vm().and_then(|key| cluster.vm(&key)) {
            Some(vm) => {
                let (node_rules, stranded) = vm::target_rules(cluster, vm, pod, layout.node(layout.home(id)));
                Self { pod, node_rules: Arc::new(node_rules), rules: &vm.rules, stranded }
            }
            None => {
                Self { pod, node_rules: pod.spec.rules.node.clone(), rules: &pod.spec.rules, stranded: None }
            }
        }
    }
}

/// One replacement, ready to be tried against many nodes.
pub(crate) struct Fit<'l, 'a> {
    layout: &'l Layout<'a>,
    id: PodId,
    replacement: Replacement<'a>,
    /// Worked out only once some node has passed the cheap filters.
    surroundings: OnceCell<(Neighbours<'a>, Skews<'a>, Storage<'a>)>,
}

impl<'l, 'a> Fit<'l, 'a> {
    pub fn new(layout: &'l Layout<'a>, id: PodId) -> Self {
        Self { layout, id, replacement: Replacement::of(layout, id), surroundings: OnceCell::new() }
    }

    pub fn node_rules(&self) -> &NodeRules {
        &self.replacement.node_rules
    }

    pub fn check(&self, id: NodeId) -> Result<(), Misfit<'_>> {
        let node = self.layout.node(id);
        self.check_state(id, node)?;
        self.check_rules(node)?;
        self.check_resources(id, node)?;
        self.check_ports(id)?;
        let (neighbours, skews, storage) = self.surroundings.get_or_init(|| {
            // An evicted pod is gone before its replacement is placed, but a migrating VM is not.
            let departed = (!self.replacement.pod.runs_vm()).then_some(self.id);
            (
                Neighbours::of(self.layout, &self.replacement, departed),
                Skews::of(self.layout, &self.replacement, departed),
                Storage::of(self.layout, self.id),
            )
        });
        storage.check(self.layout, id)?;
        skews.check(node)?;
        neighbours.check(node)
    }

    fn check_state(&self, id: NodeId, node: &Node) -> Result<(), Misfit<'static>> {
        let misfit = if id == self.layout.home(self.id) {
            Misfit::SameNode
        } else if !node.ready {
            Misfit::NotReady
        } else if node.cordoned {
            Misfit::Cordoned
        } else if self.layout.is_opaque(id) {
            Misfit::UnreadablePod
        } else {
            return self.replacement.stranded.map_or(Ok(()), Err);
        };
        Err(misfit)
    }

    fn check_rules(&self, node: &'a Node) -> Result<(), Misfit<'_>> {
        let rules = &self.replacement.node_rules;
        if let Some(unmet) = rules.selector.0.iter().find(|requirement| !requirement.matches(&node.labels)) {
            return Err(Misfit::Label(&unmet.key));
        }
        if rules.required.as_ref().is_some_and(|terms| !terms.matches(node)) {
            return Err(Misfit::NodeAffinity);
        }
        rules.barred_by(node).map_or(Ok(()), |taint| Err(Misfit::Taint(taint)))
    }

    fn check_resources(&self, id: NodeId, node: &Node) -> Result<(), Misfit<'a>> {
        let (wanted, all, taken) =
            (self.replacement.pod.requests(), &node.allocatable, self.layout.reserved(id));
        let common = [
            ("cpu", wanted.cpu, all.cpu, taken.cpu),
            ("memory", wanted.memory, all.memory, taken.memory),
            ("pods", wanted.pods, all.pods, taken.pods),
        ];
        let others = wanted.others().map(|(name, amount)| (name, amount, all.other(name), taken.other(name)));
        let mut needs = common.into_iter().chain(others);
        let short = needs.find(|&(_, wanted, all, taken)| wanted > 0 && wanted > all.saturating_sub(taken));
        short.map_or(Ok(()), |(name, ..)| Err(Misfit::Insufficient(name)))
    }

    fn check_ports(&self, id: NodeId) -> Result<(), Misfit<'a>> {
        let taken =
            || self.layout.running_on(id).flat_map(|other| self.layout.pod(other).spec.host_ports.iter());
        let mut wanted = self.replacement.pod.spec.host_ports.iter();
        wanted
            .find(|port| taken().any(|other| port.clashes_with(other)))
            .map_or(Ok(()), |port| Err(Misfit::HostPort(port.port)))
    }
}
