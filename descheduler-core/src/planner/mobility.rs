//! Which VMs could move, if balancing wanted them to.

use serde::Serialize;

use super::{Input, gaps, mandate::Mandate};
use crate::{
    framework::{Draft, PodId},
    model::{Cluster, Key, Name},
    placement::{Fit, Misfits},
    reason::{Cause, Reason},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Mobility {
    pub running: usize,
    pub movable: usize,
    pub staying: Vec<Staying>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Staying {
    pub vm: Key,
    pub node: Name,
    pub reason: Reason,
}

/// Judges each running VM as if it were the only one to move.
pub fn mobility(input: &Input<'_>) -> Mobility {
    let mut draft = input.draft(None);
    let mandate = Mandate::new(input, &draft);
    let mut answer = Mobility::default();
    for id in draft.layout().pods() {
        let pod = draft.layout().pod(id);
        let Some(key) = pod.vm().filter(|_| pod.runs_vm() && !pod.terminating) else { continue };
        // A migrating VM has a second launcher, on its target.
        if input.cluster.vm(&key).is_some_and(|vm| vm.node != pod.node) {
            continue;
        }
        answer.running += 1;
        match check(&mandate, &mut draft, id) {
            Ok(()) => answer.movable += 1,
            Err(reason) => {
                let node = draft.layout().node(draft.layout().home(id)).name.clone();
                answer.staying.push(Staying { vm: key, node, reason });
            }
        }
    }
    answer
}

fn check(mandate: &Mandate<'_>, draft: &mut Draft<'_>, id: PodId) -> Result<(), Reason> {
    let balancer = match mandate.balancer_of(draft, id) {
        Ok(balancer) => Some(balancer),
        Err(reason) if reason.cause == Cause::Moving => return Ok(()),
        Err(reason) if reason.cause.is_cap() => None,
        Err(reason) => return Err(reason),
    };
    let layout = draft.layout();
    let (fit, mut misfits) = (Fit::new(layout, id), Misfits::default());
    let mut allowed =
        layout.nodes().filter(|node| mandate.allows(layout.pod(id), balancer, (*node, layout.node(*node))));
    let fits = allowed.any(|node| fit.check(node).map_err(|misfit| misfits.count(misfit)).is_ok());
    if fits { Ok(()) } else { Err(Cause::NoFit.with(misfits)) }
}

/// KubeVirt's settings that bear on every VM.
#[derive(Clone, Debug, PartialEq)]
pub struct KubeVirtSettings {
    pub migrates_by_default: bool,
    pub per_cluster: usize,
    pub per_node: usize,
    /// Those that put finishing a migration before its VM, each with its place.
    pub disruptive: Vec<String>,
}

impl KubeVirtSettings {
    pub fn of(cluster: &Cluster) -> Self {
        let kubevirt = cluster.kubevirt();
        Self {
            migrates_by_default: kubevirt.eviction_strategy.migrates(),
            per_cluster: kubevirt.migrations_per_cluster,
            per_node: kubevirt.migrations_per_node,
            disruptive: gaps::disruptive_settings(cluster).collect(),
        }
    }
}
