//! Every host and VM with its load, in one pass and without planning.

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    forecast::{Evidence, Forecaster, Week},
    framework::Permits,
    model::{Drainer, HostState, Key, Level, MigrationPhase, Name, Node, Pod, Resources, Vm},
    planner::Input,
};

#[derive(Debug, Default)]
pub struct Inventory {
    /// By name.
    pub hosts: Vec<HostEntry>,
    /// By namespace and name.
    pub vms: Vec<VmEntry>,
}

#[derive(Debug)]
pub struct HostEntry {
    pub name: Name,
    pub state: HostState,
    pub drainer: Option<Drainer>,
    pub allocatable: Amounts,
    pub capacity: Amounts,
    pub requested: Amounts,
    /// `None` if it is down, or nothing on it was measured.
    pub used: Option<Amounts>,
    /// The most cores that its present workloads together used in the past week.
    pub peak_cores: Option<f64>,
    /// How much of that week is on record.
    pub peak_hours: usize,
    /// Places in [`Inventory::vms`].
    pub vms: Vec<usize>,
}

#[derive(Debug)]
pub struct VmEntry {
    pub key: Key,
    /// The pod in which it runs, or waits to.
    pub pod: Option<Key>,
    pub node: Option<Name>,
    /// Whether a VirtualMachine controls it.
    pub has_machine: bool,
    pub size: Amounts,
    /// `None` without a fresh sample.
    pub used: Option<Amounts>,
    /// The share of time, from 0 to 1, in which its vCPUs wait to run.
    pub wait: Option<f64>,
    pub level: Level,
    /// The level that it has of its own, whatever its namespace says.
    pub own_level: Option<Level>,
    /// Why KubeVirt cannot migrate it.
    pub pinned_by: Option<Name>,
    pub migration: Option<Migrating>,
}

#[derive(Debug)]
pub struct Migrating {
    pub target: Option<Name>,
    pub is_copying: bool,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub cores: f64,
    pub bytes: f64,
}

impl Amounts {
    pub fn of(resources: &Resources) -> Self {
        Self { cores: resources.cpu as f64 / 1000.0, bytes: resources.memory as f64 }
    }

    fn add(&mut self, other: Self) {
        self.cores += other.cores;
        self.bytes += other.bytes;
    }
}

impl Inventory {
    pub fn host(&self, name: &str) -> Option<&HostEntry> {
        self.hosts.binary_search_by(|host| (*host.name).cmp(name)).ok().map(|index| &self.hosts[index])
    }

    pub fn vm(&self, key: &Key) -> Option<&VmEntry> {
        self.vm_index(key).map(|index| &self.vms[index])
    }

    fn vm_index(&self, key: &Key) -> Option<usize> {
        self.vms.binary_search_by(|vm| vm.key.cmp(key)).ok()
    }
}

pub fn inventory(input: &Input<'_>) -> Inventory {
    let cluster = input.cluster;
    let mut inventory = Inventory { hosts: Vec::new(), vms: cluster.vms().map(vm_entry).collect() };
    for migration in cluster.migrations.values().filter(|migration| !migration.is_finished()) {
        if let Some(index) = inventory.vm_index(&migration.key.sibling(&migration.vm)) {
            let is_copying = migration.phase == MigrationPhase::Running;
            inventory.vms[index].migration =
                Some(Migrating { target: None, is_copying, since: migration.created });
        }
    }

    let permits = Permits::new(input.facts());
    let mut residents = HashMap::<&Name, Vec<HostedPod<'_>>>::default();
    for pod in cluster.pods().filter(|pod| !pod.is_finished()) {
        let mut resident = HostedPod { pod, vm: None, is_running: true };
        if let Some(index) = pod.vm().and_then(|key| inventory.vm_index(&key)) {
            let vm = &mut inventory.vms[index];
            resident.is_running = vm.node.is_none() || vm.node == pod.node;
            if resident.is_running {
                resident.vm = Some(index);
                vm.pod = Some(pod.key.clone());
                vm.level = permits.level(pod);
                vm.own_level = cluster.own_level(pod);
            } else if let Some(migration) = &mut vm.migration {
                migration.target = pod.node.clone();
            }
        }
        if let Some(node) = &pod.node {
            residents.entry(node).or_default().push(resident);
        }
    }

    for node in cluster.nodes() {
        let residents = residents.remove(&node.name).unwrap_or_default();
        inventory.hosts.push(host_entry(input, node, &residents, &mut inventory.vms));
    }
    inventory
}

/// A pod that holds room on a node.
struct HostedPod<'a> {
    pod: &'a Pod,
    /// Its VM's place in the inventory.
    vm: Option<usize>,
    /// A migration's target pod uses nothing of its own yet.
    is_running: bool,
}

fn vm_entry(vm: &Vm) -> VmEntry {
    let bytes = vm.size.memory().unwrap_or(0);
    VmEntry {
        key: vm.key.clone(),
        pod: None,
        node: vm.node.clone(),
        has_machine: vm.machine_uid.is_some(),
        size: Amounts { cores: vm.vcpus.into(), bytes: bytes as f64 },
        used: None,
        wait: None,
        level: vm.level.unwrap_or_default(),
        own_level: vm.level,
        pinned_by: vm.migratable.clone().err(),
        migration: None,
    }
}

/// Also fills in the load of the host's VMs.
fn host_entry<'a>(
    input: &Input<'a>,
    node: &Node,
    residents: &[HostedPod<'a>],
    vms: &mut [VmEntry],
) -> HostEntry {
    let forecaster = Forecaster::new(input.cluster, input.usage, input.now);
    let (mut requested, mut used) = (Amounts::default(), None::<Amounts>);
    let (mut week, mut length) = (Week::IDLE, 0);
    if let Some(rest) = forecaster.unexplained(node) {
        used = Some(Amounts { cores: rest.present_cpu(), bytes: rest.last_memory });
        week = forecaster.unexplained_pattern(node, &rest).week();
    }
    for HostedPod { pod, vm, is_running } in residents {
        requested.add(Amounts::of(pod.requests()));
        let mut vm = vm.map(|index| &mut vms[index]);
        if let Some(vm) = vm.as_mut().filter(|vm| vm.size.bytes == 0.0) {
            vm.size.bytes = pod.requests().memory as f64;
        }
        let (demand, evidence) = forecaster.demand(pod, node);
        if !is_running || !node.ready || evidence == Evidence::Guessed {
            continue;
        }
        let bytes = demand.last_memory + pod.requests().hugepages() as f64;
        let own = Amounts { cores: demand.present_cpu(), bytes };
        used.get_or_insert_default().add(own);
        let pattern = forecaster.pattern(pod, node, &demand, evidence);
        week.shift(&pattern.week(), 1.0);
        length = pattern.length().max(length);
        if let Some(vm) = vm {
            vm.used = Some(own);
            vm.wait = forecaster.cpu_wait(pod).map(|wait| wait / vm.size.cores.max(1.0));
        }
    }
    let reading = input.usage.node_metrics.get(&node.name);
    let used = used.or(reading.map(|it| Amounts { cores: it.cpu, bytes: it.memory })).filter(|_| node.ready);
    let peak = week.peak(length).zip(used);
    HostEntry {
        name: node.name.clone(),
        state: input.cluster.host_state(node),
        drainer: input.cluster.drainer(node),
        allocatable: Amounts::of(&node.allocatable),
        capacity: Amounts::of(&node.capacity),
        requested,
        used,
        peak_cores: peak.map(|((cores, _), used)| used.cores.max(cores.into())),
        peak_hours: length.div_ceil(2),
        vms: residents.iter().filter_map(|resident| resident.vm).collect(),
    }
}
