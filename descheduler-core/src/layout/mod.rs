//! Where every pod is, as moves are planned one after another.

mod index;
mod regions;
mod targets;

use std::ops::Range;

use foldhash::HashMap;
pub(crate) use regions::{Domain, Region, Regions};
pub use targets::Targets;

use self::index::{AntiAffinityIndex, LabelIndex};
use crate::model::{Cluster, Key, Name, Node, Pod, Qos, Resources};

/// A node in a [`Layout`]. Ids sort as names do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

/// A pod in a [`Layout`]. Ids sort as namespace and name do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(u32);

impl NodeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The bound pods of a cluster, on their nodes. A planned move takes a pod off its node at once and,
/// if it has a target, books its replacement there under the same id.
pub struct Layout<'a> {
    cluster: &'a Cluster,
    hosts: Vec<Host<'a>>,
    host_ids: HashMap<&'a str, NodeId>,
    residents: Vec<Resident<'a>>,
    namespaces: Vec<Namespace<'a>>,
    anti_affinity: AntiAffinityIndex<'a>,
    regions: Regions,
    /// Each node whose load changed, in order, so that a ranking can catch up.
    changes: Vec<NodeId>,
    /// Each pod that was moved, in order.
    moved: Vec<PodId>,
}

struct Host<'a> {
    node: &'a Node,
    pods: Vec<PodId>,
    requested: Resources,
    /// `requested`, and the room held for nominated pods and, until their migrations end, by departing VMs.
    reserved: Resources,
    /// It runs a pod that could not be read, so its room is unknown.
    opaque: bool,
}

struct Resident<'a> {
    pod: &'a Pod,
    home: NodeId,
    at: Option<NodeId>,
    finished: bool,
}

struct Namespace<'a> {
    name: &'a Name,
    pods: Range<u32>,
    labels: LabelIndex<'a>,
}

impl<'a> Layout<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Self {
        let empty = |node| Host {
            node,
            pods: Vec::new(),
            requested: Resources::default(),
            reserved: Resources::default(),
            opaque: false,
        };
        let hosts: Vec<Host> = cluster.nodes().map(empty).collect();
        let mut layout = Self {
            cluster,
            host_ids: hosts.iter().zip(0..).map(|(host, id)| (&*host.node.name, NodeId(id))).collect(),
            regions: Regions::over((0..hosts.len() as u32).map(NodeId)),
            hosts,
            residents: Vec::with_capacity(cluster.pods.len()),
            namespaces: Vec::new(),
            anti_affinity: AntiAffinityIndex::default(),
            changes: Vec::new(),
            moved: Vec::new(),
        };
        for pod in cluster.pods() {
            if let Some(home) = pod.node.as_deref().and_then(|name| layout.find_node(name)) {
                layout.admit(pod, home);
            } else if let Some(node) =
                pod.state.nominated_to.as_deref().and_then(|name| layout.find_node(name))
            {
                layout.hosts[node.index()].reserved.add(pod.requests());
            }
        }
        for name in cluster.unreadable.values().flatten() {
            if let Some(node) = layout.find_node(name) {
                layout.hosts[node.index()].opaque = true;
            }
        }
        layout
    }

    fn admit(&mut self, pod: &'a Pod, home: NodeId) {
        let id = self.residents.len() as u32;
        match self.namespaces.last_mut().filter(|last| *last.name == pod.key.namespace) {
            Some(namespace) => namespace.pods.end = id + 1,
            None => self.namespaces.push(Namespace {
                name: &pod.key.namespace,
                pods: id..id + 1,
                labels: LabelIndex::default(),
            }),
        }
        self.residents.push(Resident { pod, home, at: None, finished: pod.is_finished() });
        self.place(PodId(id), home);
    }

    fn place(&mut self, pod: PodId, node: NodeId) {
        let (resident, host) = (&mut self.residents[pod.0 as usize], &mut self.hosts[node.index()]);
        resident.at = Some(node);
        host.pods.push(pod);
        if !resident.finished {
            host.requested.add(resident.pod.requests());
            host.reserved.add(resident.pod.requests());
        }
    }

    fn lift(&mut self, pod: PodId, node: NodeId) {
        let (resident, host) = (&mut self.residents[pod.0 as usize], &mut self.hosts[node.index()]);
        resident.at = None;
        host.pods.retain(|other| *other != pod);
        if !resident.finished {
            host.requested.subtract(resident.pod.requests());
            host.reserved.subtract(resident.pod.requests());
        }
        self.changes.push(node);
    }

    /// Takes a pod off its node, and books its replacement on `target`. A pod moves at most once.
    pub(crate) fn relocate(&mut self, pod: PodId, target: Option<NodeId>) {
        if self.has_moved(pod) {
            return;
        }
        let (home, leaving) = (self.home(pod), self.pod(pod));
        self.lift(pod, home);
        if leaving.runs_vm() {
            self.hosts[home.index()].reserved.add(leaving.requests());
        }
        self.moved.push(pod);
        if let Some(target) = target.filter(|target| *target != self.home(pod)) {
            self.place(pod, target);
            self.changes.push(target);
        }
    }

    /// Puts every pod that was moved back where it was.
    pub(crate) fn undo_moves(&mut self) {
        for pod in std::mem::take(&mut self.moved) {
            let (home, requests) = (self.home(pod), self.pod(pod).requests());
            if let Some(target) = self.location(pod) {
                self.lift(pod, target);
            }
            if self.pod(pod).runs_vm() {
                self.hosts[home.index()].reserved.subtract(requests);
            }
            self.place(pod, home);
            self.changes.push(home);
        }
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    /// Every node, ready or not.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.hosts.len() as u32).map(NodeId)
    }

    pub fn node(&self, node: NodeId) -> &'a Node {
        self.hosts[node.index()].node
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.host_ids.get(name).copied()
    }

    pub fn pod(&self, pod: PodId) -> &'a Pod {
        self.residents[pod.0 as usize].pod
    }

    pub fn find_pod(&self, key: &Key) -> Option<PodId> {
        self.residents
            .binary_search_by(|resident| resident.pod.key.cmp(key))
            .ok()
            .map(|index| PodId(index as u32))
    }

    /// The node that the pod was on when the cycle began.
    pub fn home(&self, pod: PodId) -> NodeId {
        self.residents[pod.0 as usize].home
    }

    /// Where the pod, or its booked replacement, is now.
    pub fn location(&self, pod: PodId) -> Option<NodeId> {
        self.residents[pod.0 as usize].at
    }

    pub fn has_moved(&self, pod: PodId) -> bool {
        self.location(pod) != Some(self.home(pod))
    }

    /// The pods on a node, booked replacements and finished pods included.
    pub fn pods_on(&self, node: NodeId) -> &[PodId] {
        &self.hosts[node.index()].pods
    }

    /// The pods that take up room on a node.
    pub fn running_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.pods_on(node).iter().copied().filter(|pod| self.is_running(*pod))
    }

    /// The requests of a node's unfinished pods, booked replacements included.
    pub fn requested(&self, node: NodeId) -> &Resources {
        &self.hosts[node.index()].requested
    }

    pub(crate) fn reserved(&self, node: NodeId) -> &Resources {
        &self.hosts[node.index()].reserved
    }

    pub(crate) fn is_opaque(&self, node: NodeId) -> bool {
        self.hosts[node.index()].opaque
    }

    pub(crate) fn moved(&self) -> &[PodId] {
        &self.moved
    }

    pub(crate) fn regions(&self) -> &Regions {
        &self.regions
    }

    /// Every bound pod, by namespace and name.
    pub fn pods(&self) -> impl Iterator<Item = PodId> + use<> {
        (0..self.residents.len() as u32).map(PodId)
    }

    /// Every pod that takes up room somewhere, by namespace and name.
    pub(crate) fn running(&self) -> impl Iterator<Item = PodId> {
        self.pods().filter(|pod| self.is_running(*pod))
    }

    fn is_running(&self, pod: PodId) -> bool {
        let resident = &self.residents[pod.0 as usize];
        resident.at.is_some() && !resident.finished
    }

    /// Sorts pods so that the one that matters least comes first.
    pub(crate) fn victim_rank(&self, id: PodId) -> (Option<i32>, Qos, bool, PodId) {
        let pod = self.pod(id);
        (pod.priority(), pod.spec.qos, pod.marks.prefer_no_eviction, id)
    }
}
