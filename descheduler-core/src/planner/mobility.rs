//! Which VMs could move, if balancing wanted them to.

use serde::Serialize;

use super::{Input, gaps};
use crate::{
    framework::{Aim, Draft, Mover, PodId, Purpose},
    model::{Cluster, Key, Name},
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
    let (draft, movers) = (input.draft(None), input.policy.movers());
    let mut answer = Mobility::default();
    for id in draft.layout().pods() {
        let pod = draft.layout().pod(id);
        let Some(key) = pod.vm().filter(|_| pod.runs_vm() && !pod.terminating) else { continue };
        // A migrating VM has a second launcher, on its target.
        if input.cluster.vm(&key).is_some_and(|vm| vm.node != pod.node) {
            continue;
        }
        answer.running += 1;
        match check(&draft, &movers, id) {
            Ok(()) => answer.movable += 1,
            Err(reason) => {
                let node = draft.layout().node(draft.layout().home(id)).name.clone();
                answer.staying.push(Staying { vm: key, node, reason });
            }
        }
    }
    answer
}

fn check(draft: &Draft<'_>, movers: &[Mover<'_>], id: PodId) -> Result<(), Reason> {
    let purpose = Purpose::of(Aim::Required);
    let mover = match draft.mover_of(id, movers, purpose.ground) {
        Ok(mover) => Some(mover),
        Err(reason) if reason.cause == Cause::Moving => return Ok(()),
        Err(reason) if reason.cause.is_cap() => None,
        Err(reason) => return Err(reason),
    };
    draft.gate(mover).hosts_for(id, purpose).choose(draft.layout().nodes()).map(drop)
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
