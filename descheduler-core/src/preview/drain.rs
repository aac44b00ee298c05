//! What `kubectl drain --ignore-daemonsets` would do to a node's pods. No policy has a say in it.

use std::cmp::Reverse;

use serde::Serialize;

use crate::{
    fit::{Fit, Misfits},
    layout::{Layout, NodeId, PodId, Targets},
    model::{Cluster, EvictionStrategy, Key, Kind, Name, Role},
    plan::Workload,
    planner::{Ledger, guards},
    policy::Document,
    reason::{Cause, Reason},
    status::DrainBlocker,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Drain {
    pub node: Name,
    /// The node's running pods, by name.
    pub pods: Vec<Departure>,
}

impl Drain {
    /// Whether the drain would finish with everything running again.
    pub fn is_clear(&self) -> bool {
        self.pods
            .iter()
            .all(|pod| matches!(pod.fate, Fate::Migrates { .. } | Fate::Restarts { .. } | Fate::Stays { .. }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Departure {
    pub pod: Key,
    pub workload: Workload,
    #[serde(flatten)]
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "fate", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Fate {
    /// A VM live-migrates.
    Migrates { target: Name },
    /// A pod is evicted, and its replacement starts elsewhere.
    Restarts { target: Name, loses_local_data: bool },
    /// The drain leaves it alone.
    Stays { reason: Reason },
    /// The drain waits on it for ever, or what would happen cannot be told.
    Blocks { reason: Reason },
    /// It is ended, and nothing takes over: a VM is powered off, or a pod has no owner or nowhere to go.
    Stops { reason: Reason },
}

/// `None` if there is no such node.
pub fn drain(cluster: &Cluster, node: &str) -> Option<Drain> {
    let mut rehearsal = Rehearsal::new(cluster);
    let id = rehearsal.layout.find_node(node)?;
    let mut pods: Vec<PodId> =
        rehearsal.layout.running_on(id).filter(|pod| !rehearsal.layout.pod(*pod).terminating).collect();
    // Large pods first, as they have the fewest places to go.
    pods.sort_by_key(|pod| {
        Reverse((rehearsal.layout.pod(*pod).requests().memory, rehearsal.layout.pod(*pod).requests().cpu))
    });
    let depart = |id| {
        let pod = rehearsal.layout.pod(id);
        let fate = match (rehearsal.fate(id), rehearsal.ledger.check_budgets(pod)) {
            (Fate::Restarts { .. } | Fate::Stops { .. }, Err(reason)) => Fate::Blocks { reason },
            (fate, _) => fate,
        };
        if let Fate::Migrates { target } | Fate::Restarts { target, .. } = &fate {
            rehearsal.layout.relocate(id, rehearsal.layout.find_node(target));
        }
        Departure { pod: pod.key.clone(), workload: pod.workload(), fate }
    };
    let mut pods: Vec<Departure> = pods.into_iter().map(depart).collect();
    pods.sort_by(|a, b| a.pod.cmp(&b.pod));
    Some(Drain { node: node.into(), pods })
}

/// For each node that has one, a VM that a drain of that node alone would stop or wait on.
/// `None` if VMs cannot be read.
pub fn drain_blockers(cluster: &Cluster) -> Option<Vec<DrainBlocker>> {
    if cluster.hides(Kind::VirtualMachineInstance) {
        return None;
    }
    let mut rehearsal = Rehearsal::new(cluster);
    let nodes = rehearsal.layout.nodes();
    Some(nodes.filter_map(|node| rehearsal.first_blocker(node)).collect())
}

struct Rehearsal<'a> {
    layout: Layout<'a>,
    targets: Targets,
    /// Never spent: a drain waits for one move to end before it needs the room for the next.
    ledger: Ledger<'a>,
}

impl<'a> Rehearsal<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let layout = Layout::new(cluster);
        Self {
            targets: Targets::new(&layout, layout.nodes()),
            layout,
            ledger: Ledger::new(cluster, &Document::default()),
        }
    }

    fn first_blocker(&mut self, node: NodeId) -> Option<DrainBlocker> {
        let mut launchers: Vec<PodId> =
            self.layout.running_on(node).filter(|id| self.layout.pod(*id).runs_vm()).collect();
        launchers.sort_by_key(|id| Reverse(self.layout.pod(*id).requests().memory));
        let blocker = launchers.into_iter().find_map(|id| match self.fate(id) {
            Fate::Blocks { reason } | Fate::Stops { reason } => Some(DrainBlocker {
                node: self.layout.node(node).name.clone(),
                vm: self.layout.pod(id).vm()?,
                why: reason.to_string(),
            }),
            Fate::Migrates { target } => {
                self.layout.relocate(id, self.layout.find_node(&target));
                None
            }
            _ => None,
        });
        self.layout.undo_moves();
        blocker
    }

    fn fate(&mut self, id: PodId) -> Fate {
        let pod = self.layout.pod(id);
        let stays = |cause: Cause| Fate::Stays { reason: cause.into() };
        match pod.role {
            Role::Static => stays(Cause::StaticPod),
            Role::Hotplug => stays(Cause::HotplugPod),
            Role::Launcher { .. } => self.vm_fate(id),
            Role::Ordinary if pod.owners.iter().any(|owner| &*owner.kind == "DaemonSet") => {
                stays(Cause::DaemonSet)
            }
            Role::Ordinary if pod.owners.is_empty() => Fate::Stops { reason: Cause::NoOwner.into() },
            Role::Ordinary => match self.target(id) {
                Ok(target) => Fate::Restarts { target, loses_local_data: pod.spec.local_volume.is_some() },
                Err(reason) => Fate::Stops { reason },
            },
        }
    }

    fn vm_fate(&mut self, id: PodId) -> Fate {
        let (pod, cluster) = (self.layout.pod(id), self.layout.cluster());
        let vm = match guards::vm_run_by(cluster, pod) {
            Ok(vm) => vm,
            Err(reason) if reason.cause == Cause::Moving => return Fate::Stays { reason },
            Err(reason) => return Fate::Blocks { reason },
        };
        match guards::migrates_when_evicted(cluster, vm) {
            Err(reason) if cluster.eviction_strategy(vm) == EvictionStrategy::LiveMigrate => {
                Fate::Blocks { reason }
            }
            Err(reason) => Fate::Stops { reason },
            Ok(()) => self
                .ledger
                .check_quotas(pod)
                .and_then(|()| self.target(id))
                .map_or_else(|reason| Fate::Blocks { reason }, |target| Fate::Migrates { target }),
        }
    }

    fn target(&mut self, id: PodId) -> Result<Name, Reason> {
        let (fit, mut misfits) = (Fit::new(&self.layout, id), Misfits::default());
        let fits = |node| fit.check(node).map_err(|misfit| misfits.count(misfit)).is_ok();
        let target =
            self.targets.emptiest(&self.layout, fit.node_rules(), self.layout.pod(id).requests(), fits);
        target.map(|node| self.layout.node(node).name.clone()).ok_or_else(|| Cause::NoFit.with(misfits))
    }
}
