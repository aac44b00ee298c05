//! Where every pod is, as moves are planned one after another.

mod budgets;
mod derived;
mod index;
mod selectors;
mod targets;
mod topology;

use std::ops::Range;

pub(crate) use budgets::Budgets;
pub(crate) use derived::Derived;
use foldhash::HashMap;
pub(crate) use selectors::SelectorIndex;
pub use targets::Targets;
pub(crate) use topology::{Domain, Topologies, Topology};

use self::{
    derived::DerivedIndex,
    index::{ClaimIndex, LabelIndex, OwnerIndex, TermIndex},
};
use crate::model::{
    Cluster, Drainer, HostState, Key, Name, Node, Pod, PodSpec, Qos, Resources, Rules, Stage,
};

/// A node in a [`Layout`]. Ids sort as names do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

/// A pod in a [`Layout`]. Ids sort as namespace and name do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(u32);

impl NodeId {
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl PodId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The bound pods of a cluster, on their nodes. A planned move takes a pod off its node at once and,
/// if it has a target, books its replacement there under the same id.
pub struct Layout<'a> {
    cluster: &'a Cluster,
    hosts: Vec<NodeEntry<'a>>,
    host_ids: HashMap<&'a str, NodeId>,
    /// The bound pods by namespace and name, and then the newcomers.
    residents: Vec<PodEntry<'a>>,
    bound: usize,
    namespaces: Vec<NamespaceIndex<'a>>,
    namespace_places: HashMap<&'a str, usize>,
    anti_affinity: TermIndex<'a, ()>,
    /// Preferred terms with their weights, and required affinity without one.
    attractions: TermIndex<'a, Option<i32>>,
    topologies: Topologies,
    derived: DerivedIndex,
    /// Every change of place so far, undoing ones too, so that a ranking or a load can catch up.
    shifts: Vec<Shift>,
    /// Counts the changes of every sort.
    revision: usize,
    admission_alters_pods: bool,
}

/// Where a pod is, and what room it takes.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    pub home: NodeId,
    /// Its home, or the node of its replacement. `None` if it is gone, or going nobody knows where.
    pub at: Option<NodeId>,
    /// The spec of the pod that is `at` that node.
    pub spec: &'a PodSpec,
    /// The launcher that stays on its home until the migration ends.
    pub held: Option<&'a PodSpec>,
}

#[derive(Clone, Copy)]
pub(crate) struct Shift {
    pub pod: PodId,
    pub from: Option<NodeId>,
    pub to: Option<NodeId>,
}

struct NodeEntry<'a> {
    node: &'a Node,
    pods: Vec<PodId>,
    requested: Resources,
    /// `requested`, and the room held for nominated pods and, until their migrations end, by departing VMs.
    reserved: Resources,
    /// The sum of its pods' [`PodSpec::presumed`].
    presumed: [i64; 2],
    /// It runs a pod that could not be read, so its room is unknown.
    opaque: bool,
    state: HostState,
    drainer: Option<Drainer>,
    stage: Option<Stage>,
}

struct PodEntry<'a> {
    pod: &'a Pod,
    position: Position<'a>,
    // Copied from the pod, so that a pass over all residents need not read any.
    finished: bool,
    runs_vm: bool,
}

struct NamespaceIndex<'a> {
    name: &'a Name,
    pods: Range<u32>,
    labels: LabelIndex<'a>,
    owners: OwnerIndex<'a>,
    claims: ClaimIndex<'a>,
}

impl<'a> Layout<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Self {
        let empty = |node: &'a Node| NodeEntry {
            node,
            pods: Vec::new(),
            requested: Resources::default(),
            reserved: Resources::default(),
            presumed: [0; 2],
            opaque: false,
            state: cluster.host_state(node),
            drainer: cluster.drainer(node),
            stage: node.stage(),
        };
        let hosts: Vec<NodeEntry> = cluster.nodes().map(empty).collect();
        let mut layout = Self {
            cluster,
            host_ids: hosts.iter().zip(0..).map(|(host, id)| (&*host.node.name, NodeId(id))).collect(),
            topologies: Topologies::over((0..hosts.len() as u32).map(NodeId)),
            hosts,
            residents: Vec::with_capacity(cluster.pods.len()),
            bound: 0,
            namespaces: Vec::new(),
            namespace_places: HashMap::default(),
            anti_affinity: TermIndex::default(),
            attractions: TermIndex::default(),
            derived: DerivedIndex::default(),
            shifts: Vec::new(),
            revision: 0,
            admission_alters_pods: cluster.admission_alters_pods(),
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
        layout.bound = layout.residents.len();
        layout.namespace_places = layout.namespaces.iter().map(|it| &**it.name).zip(0..).collect();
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
            None => self.namespaces.push(NamespaceIndex {
                name: &pod.key.namespace,
                pods: id..id + 1,
                labels: LabelIndex::default(),
                owners: OwnerIndex::default(),
                claims: ClaimIndex::default(),
            }),
        }
        let position = Position { home, at: Some(home), spec: &pod.spec, held: None };
        self.residents.push(PodEntry { pod, position, finished: pod.is_finished(), runs_vm: pod.runs_vm() });
        self.hosts[home.index()].pods.push(PodId(id));
        self.count_room(PodId(id), 1);
    }

    /// Takes in a pod that is being created, as yet on no node. `None` if there is no node at all.
    pub(crate) fn add_newcomer(&mut self, pod: &'a Pod) -> Option<PodId> {
        // Every position has a home, but `origin` tells nobody of this one.
        let position = Position { home: self.nodes().next()?, at: None, spec: &pod.spec, held: None };
        self.residents.push(PodEntry { pod, position, finished: false, runs_vm: pod.runs_vm() });
        Some(PodId(self.residents.len() as u32 - 1))
    }

    /// The pods that are being created. They are few, and in no index.
    pub(crate) fn newcomers(&self) -> impl Iterator<Item = PodId> + use<> {
        (self.bound as u32..self.residents.len() as u32).map(PodId)
    }

    /// The node that a pod would leave. `None` for a newcomer.
    pub(crate) fn origin(&self, pod: PodId) -> Option<NodeId> {
        (pod.index() < self.bound).then(|| self.home(pod))
    }

    /// Adds a pod's requests to the nodes that it is on, or with a `sign` of -1 subtracts them.
    fn count_room(&mut self, pod: PodId, sign: i64) {
        let count = if sign > 0 { Resources::add } else { Resources::subtract };
        let PodEntry { position, finished: false, .. } = self.residents[pod.index()] else { return };
        if let Some(host) = position.at.map(|node| &mut self.hosts[node.index()]) {
            count(&mut host.requested, &position.spec.requests);
            count(&mut host.reserved, &position.spec.requests);
            host.presumed = [0, 1].map(|index| host.presumed[index] + sign * position.spec.presumed[index]);
        }
        if let Some(launcher) = position.held {
            count(&mut self.hosts[position.home.index()].reserved, &launcher.requests);
        }
    }

    pub(crate) fn position(&self, pod: PodId) -> Position<'a> {
        self.residents[pod.index()].position
    }

    /// The one way in which a layout changes. Only the simulation calls it.
    pub(crate) fn reposition(&mut self, pod: PodId, position: Position<'a>) {
        let (from, to) = (self.location(pod), position.at);
        self.revision += 1;
        self.count_room(pod, -1);
        self.residents[pod.index()].position = position;
        self.count_room(pod, 1);
        if from != to {
            from.into_iter().for_each(|node| self.hosts[node.index()].pods.retain(|other| *other != pod));
            to.into_iter().for_each(|node| self.hosts[node.index()].pods.push(pod));
            self.shifts.push(Shift { pod, from, to });
        }
    }

    /// Only the simulation calls it.
    pub(crate) fn set_state(&mut self, node: NodeId, state: HostState) {
        self.revision += 1;
        self.hosts[node.index()].state = state;
    }

    /// Only the simulation calls it.
    pub(crate) fn set_stage(&mut self, node: NodeId, stage: Option<Stage>) {
        self.hosts[node.index()].stage = stage;
    }

    /// How far a round of maintenance, real or rehearsed, has got with a node.
    pub(crate) fn stage(&self, node: NodeId) -> Option<Stage> {
        self.hosts[node.index()].stage
    }

    /// Only the simulation calls it.
    pub(crate) fn hold_room(&mut self, node: NodeId, requests: &Resources) {
        self.revision += 1;
        self.hosts[node.index()].reserved.add(requests);
    }

    /// Only the simulation calls it, for shifts that cancel out and that nobody has followed.
    pub(crate) fn forget_shifts_after(&mut self, count: usize) {
        self.shifts.truncate(count);
    }

    /// Notes that someone is evicting a node's VMs, which on a cordoned node is a drain.
    pub(crate) fn note_eviction(&mut self, node: NodeId) {
        let host = &mut self.hosts[node.index()];
        if host.state == HostState::Closed {
            (host.state, host.drainer) = (HostState::Leaving, Some(Drainer::Eviction));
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
        self.residents[pod.index()].pod
    }

    /// The rules that a pod must meet when it moves. For a VM they are those of KubeVirt's target pod.
    pub fn rules(&self, pod: PodId) -> &'a Rules {
        &self.replacement(pod).rules
    }

    pub(crate) fn replacement(&self, pod: PodId) -> &'a PodSpec {
        let resident = &self.residents[pod.index()];
        if pod.index() < self.bound && (resident.runs_vm || self.admission_alters_pods) {
            self.cluster.replacement(resident.pod)
        } else {
            resident.position.spec
        }
    }

    pub fn find_pod(&self, key: &Key) -> Option<PodId> {
        self.residents[..self.bound]
            .binary_search_by(|resident| resident.pod.key.cmp(key))
            .ok()
            .map(|index| PodId(index as u32))
    }

    /// The node that the pod was on when the cycle began.
    pub fn home(&self, pod: PodId) -> NodeId {
        self.position(pod).home
    }

    /// Where the pod, or its booked replacement, is now.
    pub fn location(&self, pod: PodId) -> Option<NodeId> {
        self.position(pod).at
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

    pub(crate) fn free_memory(&self, node: NodeId) -> i64 {
        self.node(node).allocatable.memory.saturating_sub(self.reserved(node).memory).max(0)
    }

    /// Whether a node has this much free.
    pub(crate) fn has_room(&self, node: NodeId, wanted: &Resources) -> bool {
        let (all, taken) = (&self.node(node).allocatable, self.reserved(node));
        let fits = |wanted: i64, all: i64, taken: i64| wanted <= 0 || wanted <= all.saturating_sub(taken);
        fits(wanted.memory, all.memory, taken.memory)
            && fits(wanted.cpu, all.cpu, taken.cpu)
            && fits(wanted.pods, all.pods, taken.pods)
            && wanted.others().all(|(name, amount)| fits(amount, all.other(name), taken.other(name)))
    }

    pub(crate) fn presumed(&self, node: NodeId) -> [i64; 2] {
        self.hosts[node.index()].presumed
    }

    pub(crate) fn is_opaque(&self, node: NodeId) -> bool {
        self.hosts[node.index()].opaque
    }

    pub fn state(&self, node: NodeId) -> HostState {
        self.hosts[node.index()].state
    }

    /// Who else is draining a node.
    pub(crate) fn drainer(&self, node: NodeId) -> Option<Drainer> {
        self.hosts[node.index()].drainer
    }

    /// Whether it takes no new pods.
    pub(crate) fn is_closed(&self, node: NodeId) -> bool {
        !self.state(node).is_open()
    }

    pub(crate) fn revision(&self) -> usize {
        self.revision
    }

    pub(crate) fn shifts(&self) -> &[Shift] {
        &self.shifts
    }

    /// By pod, where it was after the first `shifts`.
    pub(crate) fn locations_after(&self, shifts: usize) -> Vec<Option<NodeId>> {
        let mut locations: Vec<_> = self.residents.iter().map(|resident| resident.position.at).collect();
        for shift in self.shifts.iter().skip(shifts).rev() {
            locations[shift.pod.index()] = shift.from;
        }
        locations
    }

    /// The nodes on which the scheduler sees a pod: a migrating VM is on two.
    pub(crate) fn presence(&self, pod: PodId) -> impl Iterator<Item = NodeId> + use<> {
        let position = self.position(pod);
        position.at.into_iter().chain(position.held.map(|_| position.home))
    }

    /// Whether a rule between two pods is worth a move: the other is not leaving, and is not the same workload.
    pub(crate) fn is_peer(&self, id: PodId, other: PodId) -> bool {
        let (pod, peer) = (self.pod(id), self.pod(other));
        let is_same_vm = pod.runs_vm() && pod.role == peer.role && pod.key.namespace == peer.key.namespace;
        id != other && !peer.terminating && !is_same_vm
    }

    /// A rule may start a move only in its own namespace, or any tenant could have the others' VMs migrated.
    pub(crate) fn shares_namespace(&self, id: PodId, other: PodId) -> bool {
        self.pod(id).key.namespace == self.pod(other).key.namespace
    }

    pub(crate) fn topologies(&self) -> &Topologies {
        &self.topologies
    }

    /// Every bound pod, by namespace and name.
    pub fn pods(&self) -> impl Iterator<Item = PodId> + use<> {
        (0..self.bound as u32).map(PodId)
    }

    /// Every pod that takes up room somewhere, by namespace and name.
    pub fn running(&self) -> impl Iterator<Item = PodId> {
        self.pods().filter(|pod| self.is_running(*pod))
    }

    pub(crate) fn runs_vm(&self, pod: PodId) -> bool {
        self.residents[pod.index()].runs_vm
    }

    fn is_running(&self, pod: PodId) -> bool {
        let resident = &self.residents[pod.index()];
        resident.position.at.is_some() && !resident.finished
    }

    /// Sorts pods so that the one that matters least comes first.
    pub(crate) fn victim_rank(&self, id: PodId) -> (Option<i32>, Qos, bool, PodId) {
        let pod = self.pod(id);
        (pod.priority(), pod.spec.qos, pod.marks.prefer_no_eviction, id)
    }
}
