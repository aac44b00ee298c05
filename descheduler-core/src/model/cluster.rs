use std::collections::BTreeMap;

use foldhash::HashSet;
use jiff::Timestamp;

use super::{
    Approval, Budget, Claim, ClusterQuota, CsiNode, DeviceClaim, EvictionStrategy, Key, Kind, KubeVirt,
    Labels, Machine, Migration, MigrationPolicy, Mount, Name, Namespace, Node, Pod, Quota, Rows, Selector,
    Switches, Table, Vm, Volume, target_pod::TargetPods,
};

/// The scheduler, its preemption and an autoscaler get this many seconds to find a VM room to start.
const SCHEDULING_PATIENCE: i64 = 30;

/// One moment of a cluster. Cloning it copies no object. A [`Store`](crate::Store) makes one.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub(crate) nodes: Table<Node>,
    pub(crate) pods: Rows<Pod>,
    pub(crate) namespaces: Table<Namespace>,
    pub(crate) priority_classes: Table<i32>,
    pub(crate) budgets: Table<Budget>,
    pub(crate) claims: Table<Claim>,
    pub(crate) volumes: Table<Volume>,
    pub(crate) csi_nodes: Table<CsiNode>,
    pub(crate) device_claims: Table<DeviceClaim>,
    pub(crate) quotas: Table<Quota>,
    pub(crate) cluster_quotas: Table<ClusterQuota>,
    pub(crate) vms: Table<Vm>,
    pub(crate) machines: Table<Machine>,
    pub(crate) migrations: Table<Migration>,
    pub(crate) kubevirts: Table<KubeVirt>,
    pub(crate) migration_policies: Table<MigrationPolicy>,
    /// The `defaultNodeSelector` of OpenShift's Scheduler.
    pub(crate) schedulers: Table<Selector>,
    /// Whether each of Harvester's upgrades is under way.
    pub(crate) upgrades: Table<bool>,
    pub(crate) switches: Table<Switches>,
    pub(crate) approvals: Table<Approval>,
    /// Worked out from the tables when first needed. Whoever changes one calls [`Self::forget_target_pods`].
    pub(crate) target_pods: TargetPods,
    pub(crate) access: BTreeMap<Kind, Access>,
    /// Objects that exist but could not be decoded, with the node of each that names one.
    pub(crate) unreadable: BTreeMap<(Kind, Key), Option<Name>>,
}

/// Whether the objects of a kind can be seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Visible,
    /// They come from a file, which may have left some out.
    Partial,
    /// RBAC hides them.
    Forbidden,
    /// The cluster has no such API.
    Absent,
}

impl Cluster {
    /// By name.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(&Key::global(name))
    }

    /// By namespace and name.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values()
    }

    pub fn pod(&self, key: &Key) -> Option<&Pod> {
        self.pods.get(key)
    }

    pub fn vms(&self) -> impl Iterator<Item = &Vm> {
        self.vms.values()
    }

    pub fn vm(&self, key: &Key) -> Option<&Vm> {
        self.vms.get(key)
    }

    /// The VM that a launcher runs, or ran.
    pub fn vm_of(&self, pod: &Pod) -> Option<&Vm> {
        self.vms.get(&pod.vm()?)
    }

    /// The pod in which a VM runs now.
    pub fn launcher(&self, vm: &Vm) -> Option<&Pod> {
        self.pods
            .within(&vm.key.namespace)
            .find(|pod| pod.runs_vm() && pod.node == vm.node && pod.vm().as_ref() == Some(&vm.key))
    }

    /// Whether this is the first launcher of a VM, for which the scheduler finds no room.
    pub fn waits_to_start(&self, pod: &Pod) -> bool {
        pod.unschedulable_since().is_some()
            && pod.state.is_crowded_out != Some(false)
            && self.vm_of(pod).is_some_and(|vm| vm.node.is_none())
    }

    /// The launchers that fit no node, in the namespaces that have VMs.
    pub(crate) fn unschedulable_launchers(&self) -> impl Iterator<Item = &Pod> {
        let mut namespaces: Vec<&Name> = self.vms().map(|vm| &vm.key.namespace).collect();
        namespaces.dedup();
        let pods = namespaces.into_iter().flat_map(|namespace| self.pods.within(namespace));
        pods.filter(|pod| pod.unschedulable_since().is_some() && pod.vm().is_some())
    }

    /// The launchers that have waited to start for longer than anyone else needs to make room.
    pub fn launchers_without_room(&self, now: Timestamp) -> impl Iterator<Item = &Pod> {
        let has_waited = move |pod: &Pod| {
            pod.unschedulable_since().is_some_and(|since| now.as_second() - since >= SCHEDULING_PATIENCE)
        };
        self.unschedulable_launchers().filter(move |pod| has_waited(pod) && self.waits_to_start(pod))
    }

    /// The target pods of migrations that fit no node.
    pub fn targets_without_room(&self) -> impl Iterator<Item = &Pod> {
        let has_running_vm = |pod: &Pod| self.vm_of(pod).is_some_and(|vm| vm.running);
        self.unschedulable_launchers().filter(move |pod| has_running_vm(pod))
    }

    /// The launchers of the VMs that have no host yet, and for which the scheduler holds no room.
    pub fn pending_vms(&self) -> impl Iterator<Item = &Pod> {
        self.pods().filter(|pod| {
            pod.node.is_none()
                && pod.runs_vm()
                && !pod.terminating
                && pod.state.nominated_to.is_none()
                && self.vm_of(pod).is_none_or(|vm| vm.node.is_none())
        })
    }

    /// The VMs that run, although no launcher of theirs is in view on their node.
    pub(crate) fn vms_without_pod(&self) -> Vec<&Vm> {
        let launchers: HashSet<(Key, &Name)> =
            self.pods().filter_map(|pod| Some((pod.vm()?, pod.node.as_ref()?))).collect();
        let lacks_pod =
            |vm: &&Vm| vm.node.as_ref().is_some_and(|node| !launchers.contains(&(vm.key.clone(), node)));
        self.vms().filter(|vm| vm.running).filter(lacks_pod).collect()
    }

    /// What KubeVirt and OpenShift select for a VM that names no node, in a namespace that names none either.
    pub(crate) fn selector_of_new_vm(&self) -> Selector {
        let mut selector = Selector::from(&self.kubevirt().node_selector);
        selector.0.extend(self.schedulers.values().take(1).flat_map(|default| default.0.clone()));
        selector
    }

    /// What admission adds to the node selector of each new pod of a namespace.
    pub(crate) fn admitted_selector(&self, namespace: &Name) -> Option<&Selector> {
        let of_namespace = self.namespaces.named(namespace).and_then(|it| it.node_selector.as_ref());
        of_namespace.or_else(|| self.schedulers.values().next())
    }

    pub fn migrations_of(&self, vm: &Key) -> impl Iterator<Item = &Migration> {
        self.migrations.within(&vm.namespace).filter(|migration| migration.vm == vm.name)
    }

    pub fn namespace_labels(&self, name: &Name) -> Option<&Labels> {
        self.namespaces.named(name).map(|namespace| &namespace.labels)
    }

    pub fn access(&self, kind: Kind) -> Access {
        self.access.get(&kind).copied().unwrap_or_default()
    }

    pub(crate) fn hides(&self, kind: Kind) -> bool {
        self.access(kind) == Access::Forbidden
    }

    /// The objects of a kind that exist but could not be decoded.
    pub(crate) fn unreadable_of(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        self.unreadable.keys().filter(move |(of, _)| *of == kind).map(|(_, key)| key)
    }

    /// The pods that could not be decoded and that name a node, each with that node.
    pub(crate) fn unreadable_pods(&self) -> impl Iterator<Item = (&Key, &Name)> {
        let pods = self.unreadable.iter().filter(|((kind, _), _)| *kind == Kind::Pod);
        pods.filter_map(|((_, key), node)| Some((key, node.as_ref()?)))
    }

    pub(crate) fn kubevirt(&self) -> KubeVirt {
        self.kubevirts.values().next().cloned().unwrap_or_default()
    }

    pub(crate) fn eviction_strategy(&self, vm: &Vm) -> EvictionStrategy {
        vm.eviction_strategy.unwrap_or_else(|| self.kubevirt().eviction_strategy)
    }

    pub(crate) fn budgets_of<'c>(&'c self, pod: &Pod) -> impl Iterator<Item = &'c Budget> {
        self.budgets.within(&pod.key.namespace).filter(|budget| budget.selects(pod))
    }

    /// A claim or volume of a pod on a node that is not in view, and so may tie it to any nodes.
    pub fn unseen_storage(&self, pod: &Pod) -> Option<(Kind, Key)> {
        pod.spec.mounts.iter().filter(|_| pod.node.is_some() && !pod.is_finished()).find_map(|mount| {
            let Mount::Claim(name) = mount else { return None };
            let key = pod.key.sibling(name);
            let (kind, key) = match self.claims.get(&key) {
                None => (Kind::PersistentVolumeClaim, key),
                Some(_) if self.volume_of(&key).is_some() => return None,
                Some(claim) => (Kind::PersistentVolume, Key::global(claim.volume.clone()?)),
            };
            (self.access(kind) != Access::Visible).then_some((kind, key))
        })
    }

    pub(crate) fn volume_of(&self, claim: &Key) -> Option<&Volume> {
        self.volumes.named(self.claims.get(claim)?.volume.as_ref()?)
    }
}

/// For the store, and for simulations that go on from a changed cluster.
impl Cluster {
    pub(crate) fn put_node(&mut self, node: Node) {
        self.nodes.insert(Key::global(node.name.clone()), node);
        self.forget_target_pods();
    }

    pub(crate) fn put_pod(&mut self, pod: Pod) {
        self.pods.insert(pod.key.clone(), pod);
        self.forget_target_pods();
    }

    pub(crate) fn put_vm(&mut self, vm: Vm) {
        self.vms.insert(vm.key.clone(), vm);
        self.forget_target_pods();
    }

    pub(crate) fn remove_pod(&mut self, key: &Key) {
        self.pods.remove(key);
        self.forget_target_pods();
    }

    pub(crate) fn forget_target_pods(&mut self) {
        self.target_pods = TargetPods::default();
    }
}
