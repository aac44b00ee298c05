//! The room that each host has and that each workload would need, kept up to date as moves are planned.

use foldhash::{HashMap, HashSet};

use super::{
    amounts::{Amounts, Dimension, MEMORY, UNCOVERED, UNLIMITED, USED},
    ties::TieSummary,
};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Name, Pod, PodSpec, Resources},
    placement::{Fit, attachments},
};

/// Something that needs a host.
#[derive(Clone, Copy)]
pub(crate) enum Restartable<'a> {
    Bound(PodId),
    /// The launcher of a VM that waits to start.
    Pending(&'a Pod),
}

impl<'a> Restartable<'a> {
    pub fn id(self) -> Option<PodId> {
        match self {
            Self::Bound(id) => Some(id),
            Self::Pending(_) => None,
        }
    }

    pub fn pod(self, layout: &Layout<'a>) -> &'a Pod {
        match self {
            Self::Bound(id) => layout.pod(id),
            Self::Pending(pod) => pod,
        }
    }

    /// Of the pod that would start.
    pub fn spec(self, layout: &Layout<'a>) -> &'a PodSpec {
        match self {
            Self::Bound(id) => layout.replacement(id),
            Self::Pending(pod) => &pod.spec,
        }
    }

    pub fn host(self, layout: &Layout<'a>) -> Option<NodeId> {
        layout.location(self.id()?)
    }

    pub fn fit<'l>(self, layout: &'l Layout<'a>) -> Fit<'l, 'a> {
        match self {
            Self::Bound(id) => Fit::restarting(layout, id),
            Self::Pending(pod) => Fit::pending(layout, pod),
        }
    }
}

pub(super) struct WorkloadNeed<'a> {
    /// `None` for a booking, of which only the requests are known.
    pub subject: Option<Restartable<'a>>,
    pub host: Option<NodeId>,
    pub need: Amounts,
    pub class: usize,
}

/// Workloads with the same requests, for which the same hosts will do.
pub(super) struct WorkloadClass {
    pub reach: usize,
    pub ties: TieSummary,
    /// The most that any member needs.
    pub need: Amounts,
    pub members: Vec<usize>,
}

pub(super) struct HostRoom {
    pub id: NodeId,
    pub room: Amounts,
    /// What its workloads would need elsewhere.
    pub carried: Amounts,
}

/// The memory that a pod really takes, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct MemoryUse {
    pub used: i64,
    pub uncovered: i64,
    /// The host whose own figure holds it, and does not fall when it leaves.
    pub counted_by: Option<NodeId>,
}

pub(super) struct ResourceTable<'a> {
    pub dimensions: Vec<Dimension>,
    /// By node.
    pub hosts: Vec<HostRoom>,
    pub workloads: Vec<WorkloadNeed<'a>>,
    pub by_pod: HashMap<PodId, usize>,
    pub classes: Vec<WorkloadClass>,
    /// Each says by node whether rules and volumes allow it. The first is that of a VM without any.
    pub reaches: Vec<Vec<bool>>,
    /// Those that have no other possible host even when all are up. They do not count.
    pub barred: Vec<Restartable<'a>>,
    /// By pod. It is empty unless memory is overcommitted.
    pub memory: Vec<MemoryUse>,
    /// For each topology key that keeps workloads apart, how many hosts its largest domain has.
    pub domain_sizes: HashMap<&'a Name, usize>,
    /// Some pod runs that is not in view, so not every need is known.
    pub is_partial: bool,
    pub shifts_seen: usize,
}

impl<'a> ResourceTable<'a> {
    pub fn follow(&mut self, layout: &Layout<'a>) {
        let mut changed = HashSet::default();
        for shift in layout.shifts().iter().skip(self.shifts_seen) {
            let workload = self.by_pod.get(&shift.pod).copied();
            for (node, sign) in [(shift.from, -1), (shift.to, 1)] {
                let Some(node) = node else { continue };
                let host = &mut self.hosts[node.index()];
                if let Some(workload) = workload {
                    host.carried.shift(&self.workloads[workload].need, sign);
                }
                if let Some(memory) =
                    self.memory.get(shift.pod.index()).filter(|it| it.counted_by != Some(node))
                {
                    host.room.0[USED] -= sign * memory.used;
                    host.room.0[UNCOVERED] -= sign * memory.uncovered;
                }
                changed.insert(node);
            }
            if let Some(workload) = workload {
                self.workloads[workload].host = shift.to;
            }
        }
        self.shifts_seen = layout.shifts().len();
        for node in changed {
            self.read_room(layout, node);
        }
    }

    /// Reads what the scheduler sees of a host's room.
    pub fn read_room(&mut self, layout: &Layout<'a>, id: NodeId) {
        let (cluster, node) = (layout.cluster(), layout.node(id));
        for (room, dimension) in self.hosts[id.index()].room.0.iter_mut().zip(&self.dimensions) {
            let free = match dimension {
                Dimension::Used | Dimension::Uncovered => continue,
                Dimension::Requested(resource) => {
                    node.allocatable.get(resource).saturating_sub(layout.reserved(id).get(resource))
                }
                Dimension::Volumes(driver) => {
                    let mut limits =
                        cluster.csi_nodes.named(&node.name).into_iter().flat_map(|it| it.limits.iter());
                    let volumes = layout.running_on(id).flat_map(|pod| attachments(cluster, layout.pod(pod)));
                    let attached = volumes.filter(|(of, _)| of == driver).collect::<HashSet<_>>().len();
                    limits
                        .find(|(of, _)| of == driver)
                        .map_or(UNLIMITED, |(_, most)| *most as i64 - attached as i64)
                }
            };
            *room = free.clamp(-UNLIMITED, UNLIMITED);
        }
    }

    /// What the scheduler counts of a pod with these requests and volumes.
    pub fn need(&self, requests: &Resources, volumes: &[&(Name, Name)]) -> Amounts {
        let amount = |dimension: &Dimension| match dimension {
            Dimension::Requested(resource) => requests.get(resource).clamp(0, UNLIMITED),
            Dimension::Used | Dimension::Uncovered => 0,
            Dimension::Volumes(driver) => volumes.iter().filter(|(of, _)| of == driver).count() as i64,
        };
        Amounts(self.dimensions.iter().map(amount).collect())
    }

    /// Adds what it really uses to a need. One that has not run yet is taken to use what it requests.
    pub fn add_use(&self, need: &mut Amounts, pod: Option<PodId>) {
        if !self.memory.is_empty() {
            let memory = pod.map(|pod| self.memory[pod.index()]);
            need.0[USED] = memory.map_or(need.0[MEMORY], |it| it.used).max(1);
            need.0[UNCOVERED] = memory.map_or(0, |it| it.uncovered);
        }
    }

    pub fn add(&mut self, workload: WorkloadNeed<'a>) {
        let class = &mut self.classes[workload.class];
        class.need.combine(&workload.need, i64::max);
        class.members.push(self.workloads.len());
        if let Some(node) = workload.host {
            self.hosts[node.index()].carried.shift(&workload.need, 1);
        }
        if let Some(Restartable::Bound(pod)) = workload.subject {
            self.by_pod.insert(pod, self.workloads.len());
        }
        self.workloads.push(workload);
    }

    pub fn book(&mut self, node: NodeId, requests: &Resources) {
        let mut need = self.need(requests, &[]);
        self.add_use(&mut need, None);
        self.hosts[node.index()].room.shift(&need, -1);
        self.classes.push(WorkloadClass {
            reach: 0,
            ties: TieSummary::default(),
            need: need.clone(),
            members: Vec::new(),
        });
        self.add(WorkloadNeed { subject: None, host: Some(node), need, class: self.classes.len() - 1 });
    }

    /// Undoes the last [`Self::book`].
    pub fn cancel_booking(&mut self) {
        self.classes.pop();
        if let Some(WorkloadNeed { host: Some(node), need, .. }) = self.workloads.pop() {
            let host = &mut self.hosts[node.index()];
            host.room.shift(&need, 1);
            host.carried.shift(&need, -1);
        }
    }

    pub fn class_of(&self, workload: usize) -> &WorkloadClass {
        &self.classes[self.workloads[workload].class]
    }
}
