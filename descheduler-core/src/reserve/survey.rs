//! Builds the table of a layout: who counts, what each needs, and which hosts will do.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{
    amounts::{Amounts, Dimension, UNCOVERED, UNLIMITED, USED},
    table::{HostRoom, MemoryUse, ResourceTable, Restartable, WorkloadClass, WorkloadNeed},
    ties::TieSurvey,
};
use crate::{
    layout::{Layout, NodeId, PodId},
    load::{self, Load},
    model::{
        HostState, KUBEVIRT_NODE_LABEL, Key, Labels, Mount, Name, Node, NodeRules, NodeTerms, Requirement,
        ResourceName,
    },
    placement::attachments,
};

pub(super) fn build_table<'a>(layout: &Layout<'a>, load: Option<&Load<'a>>) -> ResourceTable<'a> {
    let cluster = layout.cluster();
    let restored: Vec<Node> = layout.nodes().map(|id| cluster.restored(layout.node(id))).collect();
    let bound = layout.running().filter(|id| needs_a_host(layout, *id)).map(Restartable::Bound);
    let subjects: Vec<Restartable<'a>> =
        bound.chain(cluster.pending_vms().map(Restartable::Pending)).collect();
    let dimensions = dimensions(layout, &subjects);
    let zero = Amounts::zero(dimensions.len());
    let mut table = ResourceTable {
        dimensions,
        hosts: layout.nodes().map(|id| HostRoom { id, room: zero.clone(), carried: zero.clone() }).collect(),
        workloads: Vec::new(),
        by_pod: HashMap::default(),
        classes: Vec::new(),
        reaches: vec![reach_of_plain_vm(layout)],
        barred: Vec::new(),
        memory: Vec::new(),
        domain_sizes: HashMap::default(),
        is_partial: layout.nodes().any(|id| layout.is_opaque(id))
            || !cluster.vms_without_pod().is_empty()
            || cluster.pods().any(|pod| cluster.unseen_storage(pod).is_some()),
        shifts_seen: layout.shifts().len(),
    };
    for id in layout.nodes() {
        table.read_room(layout, id);
    }
    if let Some(load) = load {
        read_memory(&mut table, layout, load);
    }

    let mut tie_survey = TieSurvey::new(layout, &subjects);
    let (mut reaches, mut classes) = (HashMap::default(), HashMap::default());
    for subject in subjects {
        let (pod, host, ties) = (subject.pod(layout), subject.host(layout), tie_survey.ties(subject));
        let reach = reaches
            .entry(ReachKey::of(layout, subject, ties.is_intricate))
            .or_insert_with(|| Reach::survey(&mut table, layout, subject, &restored));
        if !has_other_host(layout, subject, &reach.possible, ties.are_any()) {
            table.barred.push(subject);
            continue;
        }
        let volumes: Vec<_> = attachments(cluster, pod).collect();
        let mut need = table.need(&subject.spec(layout).requests, &volumes);
        let class = *classes.entry((reach.index, ties, need.clone())).or_insert_with(|| {
            table.classes.push(WorkloadClass {
                reach: reach.index,
                ties,
                need: zero.clone(),
                members: Vec::new(),
            });
            table.classes.len() - 1
        });
        table.add_use(&mut need, subject.id());
        table.add(WorkloadNeed { subject: Some(subject), host, need, class });
    }
    table.domain_sizes = tie_survey.domain_sizes;
    table
}

/// Whether something would start elsewhere in its place.
fn needs_a_host(layout: &Layout<'_>, id: PodId) -> bool {
    let (cluster, pod) = (layout.cluster(), layout.pod(id));
    if pod.runs_vm() {
        // A dead host's launchers are deleted within minutes, but their VMs cannot restart until it is fenced.
        let is_held_up = || {
            layout.state(layout.home(id)) == HostState::Down
                && cluster.vm_of(pod).is_some_and(|vm| vm.node == pod.node)
        };
        return !pod.terminating || is_held_up();
    }
    pod.fixture().is_none() && !pod.owners.is_empty() && cluster.host_pod(pod).is_none()
}

/// `possible` are the hosts that its node rules and volumes allow when all are up.
fn has_other_host<'a>(
    layout: &Layout<'a>,
    subject: Restartable<'a>,
    possible: &[NodeId],
    has_ties: bool,
) -> bool {
    let mut others = possible.iter().copied().filter(|node| Some(*node) != subject.host(layout));
    if let Restartable::Pending(pod) = subject {
        // Or anyone could end the reserve for good, by asking for a VM that no host could hold.
        let fit = subject.fit(layout);
        return others
            .any(|node| layout.node(node).allocatable.covers(pod.requests()) && fit.has_no_conflict(node));
    }
    if !has_ties {
        return others.next().is_some();
    }
    let fit = subject.fit(layout);
    others.any(|node| fit.has_no_conflict(node))
}

fn dimensions<'a>(layout: &Layout<'a>, subjects: &[Restartable<'a>]) -> Vec<Dimension> {
    let wanted: HashSet<&str> =
        subjects.iter().flat_map(|it| it.spec(layout).requests.others()).map(|(name, _)| name).collect();
    let mut wanted = Vec::from_iter(wanted);
    wanted.sort_unstable();
    // What no host has, only a pending VM can ask for without having it, and such a VM is barred.
    let is_had = |name: &&str| {
        layout
            .nodes()
            .any(|id| layout.node(id).allocatable.other(name) > 0 || layout.requested(id).other(name) > 0)
    };
    let resources = wanted.into_iter().filter(is_had).map(|name| ResourceName::Other(name.into()));
    let limits = layout.cluster().csi_nodes.values().flat_map(|node| node.limits.iter());
    let mut drivers: Vec<Name> = limits.map(|(driver, _)| driver.clone()).collect();
    drivers.sort_unstable();
    drivers.dedup();
    let others = resources.map(Dimension::Requested).chain(drivers.into_iter().map(Dimension::Volumes));
    Dimension::COMMON.into_iter().chain(others).collect()
}

fn read_memory<'a>(table: &mut ResourceTable<'a>, layout: &Layout<'a>, load: &Load<'a>) {
    let bytes = |amount: f64| (amount as i64).clamp(-UNLIMITED, UNLIMITED);
    let use_of = |id| {
        load.guest(id).map_or_else(MemoryUse::default, |guest| MemoryUse {
            used: bytes(guest.demand.memory.level),
            uncovered: bytes(guest.demand.uncovered),
            counted_by: guest.is_in_hosts_figure.then_some(guest.host),
        })
    };
    let mut is_overcommitted = false;
    for HostRoom { id, room, .. } in &mut table.hosts {
        let guests = || layout.running_on(*id).filter_map(|pod| load.guest(pod)).map(|guest| guest.demand);
        let demand = match load.host(*id) {
            Some(host) => host.load,
            None => guests().reduce(|sum, demand| sum + demand).unwrap_or_default(),
        };
        let node = layout.node(*id);
        let all = node.capacity.memory.max(node.allocatable.memory) as f64;
        room.0[USED] = bytes(all * load::MEMORY_CEILING / 100.0 - demand.memory.level);
        room.0[UNCOVERED] = bytes(all * load::NEGLIGIBLE_OVERCOMMIT / 100.0 - demand.uncovered);
        is_overcommitted |= room.0[UNCOVERED] < 0;
    }
    if is_overcommitted {
        table.memory = layout.pods().map(use_of).collect();
        return;
    }
    // Requests alone decide then, and hosts that differ only in their use are alike.
    for host in &mut table.hosts {
        (host.room.0[USED], host.room.0[UNCOVERED]) = (0, 0);
    }
}

fn reach_of_plain_vm(layout: &Layout<'_>) -> Vec<bool> {
    let cluster = layout.cluster();
    let rules = NodeRules { selector: cluster.selector_of_new_vm(), ..NodeRules::default() };
    let is_labelled = cluster.nodes().any(|node| node.labels.get(KUBEVIRT_NODE_LABEL).is_some());
    let allows =
        |node: &Node| rules.allows(node) && (!is_labelled || node.labels.has(KUBEVIRT_NODE_LABEL, "true"));
    cluster.nodes().map(allows).collect()
}

struct Reach {
    /// Among the table's.
    index: usize,
    /// The hosts that would do when all are up.
    possible: Vec<NodeId>,
}

impl Reach {
    fn survey<'a>(
        table: &mut ResourceTable<'a>,
        layout: &Layout<'a>,
        subject: Restartable<'a>,
        restored: &[Node],
    ) -> Self {
        let fit = subject.fit(layout);
        let possible: Vec<NodeId> =
            layout.nodes().filter(|id| fit.suits(*id, &restored[id.index()])).collect();
        let allows = |id: NodeId| possible.binary_search(&id).is_ok() && fit.suits(id, layout.node(id));
        let allowed: Vec<bool> = layout.nodes().map(allows).collect();
        let index = table.reaches.iter().position(|known| *known == allowed).unwrap_or_else(|| {
            table.reaches.push(allowed);
            table.reaches.len() - 1
        });
        Self { index, possible }
    }
}

/// All that a workload's reach depends on, so that it is worked out once for all that are alike.
#[derive(PartialEq, Eq, Hash)]
struct ReachKey<'a> {
    rules: *const NodeRules,
    /// A VM's own rules and CPU, which decide what a restart frees it of.
    vm: Option<(*const NodeRules, &'a [Requirement])>,
    volumes: Vec<(Option<&'a NodeTerms>, Option<&'a Labels>)>,
    /// Set for one that is like no other.
    key: Option<&'a Key>,
}

impl<'a> ReachKey<'a> {
    fn of(layout: &Layout<'a>, subject: Restartable<'a>, is_intricate: bool) -> Self {
        let (cluster, pod) = (layout.cluster(), subject.pod(layout));
        let mut volumes = Vec::new();
        for mount in pod.spec.mounts.iter() {
            let Mount::Claim(claim) = mount else { continue };
            let Some(volume) = cluster.volume_of(&pod.key.sibling(claim)) else { continue };
            let is_zonal =
                volume.labels.iter().any(|(key, _)| key.ends_with("/zone") || key.ends_with("/region"));
            if is_zonal || volume.affinity.is_some() {
                volumes.push((volume.affinity.as_ref(), is_zonal.then_some(&volume.labels)));
            }
        }
        let has_own_storage = !pod.spec.mounts.is_empty() || !pod.spec.device_claims.is_empty();
        let is_unique = has_own_storage && (is_intricate || matches!(subject, Restartable::Pending(_)));
        let vm = cluster.vm_of(pod).filter(|_| matches!(subject, Restartable::Bound(_)));
        Self {
            rules: Arc::as_ptr(&subject.spec(layout).rules.node),
            vm: vm.map(|vm| (Arc::as_ptr(&vm.rules.node), &*vm.cpu_labels)),
            volumes,
            key: is_unique.then_some(&pod.key),
        }
    }
}
