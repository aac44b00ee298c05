//! What `kubectl drain --ignore-daemonsets --delete-emptydir-data` would do. No policy has a say in it.

use std::{cmp::Reverse, collections::BTreeSet};

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    framework::guards,
    layout::{NodeId, PodId},
    model::{Cluster, Drained, HostPod, Key, Kind, Level, Name, Pod},
    placement::Fit,
    plan::Workload,
    planner::Input,
    reason::{Cause, Reason},
    record::History,
    simulation::Simulation,
    status::DrainBlocker,
};

/// How many kinds of pod, those with the fewest places first, are each tried as the last to leave.
const TRIED_LAST: usize = 16;
/// A pod that is still there this long after its grace period is not about to end.
const OVERDUE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// The first of `nodes`.
    pub node: Name,
    /// The nodes that are drained together.
    pub nodes: Vec<Name>,
    /// Those of them that are down, where no pod can end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub down: Vec<Name>,
    /// Their running pods and those on their way to them, by name.
    pub pods: Vec<Departure>,
    /// The pods that have a place only if they leave before the others. A drain keeps no order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub must_go_first: Vec<Key>,
    /// The hosts whose overcommitted memory it would take past 95%. The scheduler sees only requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overfilled: Vec<Name>,
}

impl Drain {
    /// Adds what only measured use can tell: which copies cannot finish, and whose memory would run out.
    pub fn weighed(mut self, input: &Input<'_>) -> Self {
        let mut draft = input.draft(None);
        draft.simulation.finish_all();
        for Departure { pod, fate, .. } in &mut self.pods {
            let (Fate::Migrates { target } | Fate::Restarts { target, .. }) = &*fate else { continue };
            let layout = draft.layout();
            let Some((id, node)) = layout.find_pod(pod).zip(layout.find_node(target)) else { continue };
            if layout.location(id) == Some(node) {
                continue;
            }
            if let Err(reason) = draft.permits.check_copy(layout.pod(id)) {
                *fate = Fate::Blocks { reason };
                continue;
            }
            let load = draft.load();
            if load
                .host(node)
                .zip(load.guest(id))
                .is_some_and(|(host, guest)| host.would_run_out(&guest.demand))
            {
                self.overfilled.push(target.clone());
            }
            drop(load);
            draft.simulation.relocate(id, node);
        }
        self.overfilled.sort();
        self.overfilled.dedup();
        self
    }

    /// Whether the drain would finish with everything running again, in whichever order the pods leave.
    pub fn is_clear(&self) -> bool {
        self.down.is_empty()
            && self.must_go_first.is_empty()
            && self.overfilled.is_empty()
            && self.pods.iter().all(|pod| pod.fate.trouble().is_none())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Departure {
    pub pod: Key,
    pub workload: Workload,
    #[serde(flatten)]
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "fate", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Fate {
    /// A VM live-migrates.
    Migrates { target: Name },
    /// A pod is evicted, and its replacement starts elsewhere.
    Restarts { target: Name, loses_local_data: bool },
    /// It belongs to its node, so it is evicted and starts again when the node is back.
    Waits,
    /// The drain leaves it alone.
    Stays { reason: Reason },
    /// The drain waits on it for ever, or what would happen cannot be told.
    Blocks { reason: Reason },
    /// It is ended, and nothing takes over: a VM is powered off, or a pod has no owner or nowhere to go.
    Stops { reason: Reason },
}

impl Fate {
    fn trouble(&self) -> Option<&Reason> {
        match self {
            Self::Blocks { reason } | Self::Stops { reason } => Some(reason),
            _ => None,
        }
    }

    fn moves(&self) -> bool {
        matches!(self, Self::Migrates { .. } | Self::Restarts { .. })
    }
}

/// `None` if there is no such node.
pub fn drain(cluster: &Cluster, node: &str, now: Timestamp) -> Option<Drain> {
    drain_together(cluster, &[node], now).ok()
}

/// Drains several nodes at once. The error is a name that no node has.
pub fn drain_together<'n>(cluster: &Cluster, names: &[&'n str], now: Timestamp) -> Result<Drain, &'n str> {
    let mut simulation = simulate(cluster);
    let find = |name: &&'n str| simulation.layout().find_node(name).ok_or(*name);
    let nodes = names.iter().map(find).collect::<Result<BTreeSet<NodeId>, _>>()?;
    let in_flight: Vec<PodId> = simulation.flights().iter().filter_map(|(source, _)| *source).collect();
    let leaving: Vec<PodId> =
        in_flight.into_iter().filter(|id| nodes.contains(&simulation.layout().home(*id))).collect();
    nodes.iter().for_each(|node| simulation.cordon(*node));
    simulation.finish_all();

    let layout = simulation.layout();
    let left = leaving.into_iter().filter_map(|id| {
        let target = layout.node(layout.location(id).filter(|node| !nodes.contains(node))?).name.clone();
        Some((id, moves_to(&simulation, id, target)))
    });
    let mut fates: Vec<(PodId, Fate)> = left.collect();
    let pods = largest_first(&simulation, nodes.iter().copied());
    let mut rehearsed = rehearse(&mut simulation, &pods);
    for (clashing, reason) in simulation.clashing_host_pods(&Vec::from_iter(nodes.iter().copied())) {
        if let Some((_, fate)) = rehearsed.iter_mut().find(|(id, _)| *id == clashing) {
            *fate = Fate::Blocks { reason };
        }
    }
    let movers: Vec<PodId> = rehearsed.iter().filter(|(_, fate)| fate.moves()).map(|(id, _)| *id).collect();
    let stranded = stranded_by_order(&mut simulation, &movers);
    fates.extend(rehearsed);

    let layout = simulation.layout();
    for id in nodes.iter().flat_map(|node| layout.pods_on(*node)) {
        if let Some(due) = layout.pod(*id).state.ends_by.filter(|due| now.duration_since(*due) > OVERDUE) {
            fates.push((
                *id,
                Fate::Blocks { reason: Cause::StuckTerminating.with(format_args!("due at {due:.0}")) },
            ));
        }
    }
    let depart =
        |(id, fate)| Departure { pod: layout.pod(id).key.clone(), workload: layout.pod(id).workload(), fate };
    let is_drained = |node: &Name| layout.find_node(node).is_some_and(|node| nodes.contains(&node));
    let unreadable = cluster.unreadable_pods().filter(|(_, node)| is_drained(node));
    let unreadable = unreadable.map(|(key, _)| Departure {
        pod: key.clone(),
        workload: Workload { namespace: key.namespace.clone(), kind: "Pod".into(), name: key.name.clone() },
        fate: Fate::Blocks { reason: Cause::Unreadable.into() },
    });
    let unseen = cluster.vms_without_pod().into_iter().filter(|vm| vm.node.iter().any(is_drained));
    let unseen = unseen.map(|vm| Departure {
        pod: vm.key.clone(),
        workload: Workload::of_vm(&vm.key),
        fate: Fate::Blocks { reason: Cause::VmWithoutPod.into() },
    });
    let mut pods: Vec<Departure> = fates.into_iter().map(depart).chain(unreadable).chain(unseen).collect();
    let down = nodes
        .iter()
        .map(|node| layout.node(*node))
        .filter(|it| !it.ready)
        .map(|it| it.name.clone())
        .collect();
    pods.sort_by(|a, b| a.pod.cmp(&b.pod));
    let nodes: Vec<Name> = nodes.into_iter().map(|node| layout.node(node).name.clone()).collect();
    let must_go_first = stranded.into_iter().map(|id| layout.pod(id).key.clone()).collect();
    Ok(Drain {
        node: nodes.first().cloned().unwrap_or_default(),
        nodes,
        down,
        pods,
        must_go_first,
        overfilled: Vec::new(),
    })
}

/// For each node that has one, a VM that a drain of that node alone would stop or wait on, or else
/// a workload that it would move against its owner's word. `None` if VMs or levels cannot be read.
pub fn drain_blockers(cluster: &Cluster) -> Option<Vec<DrainBlocker>> {
    let needed = [Kind::VirtualMachineInstance, Kind::VirtualMachine, Kind::Namespace];
    if needed.into_iter().any(|kind| cluster.hides(kind)) {
        return None;
    }
    let mut simulation = simulate(cluster);
    simulation.finish_all();
    let nodes = simulation.layout().nodes();
    let blocker = |node| {
        let mut launchers = largest_first(&simulation, [node]);
        let held =
            launchers.iter().find_map(|id| Some((*id, hold_on(cluster, simulation.layout().pod(*id))?)));
        launchers.retain(|id| simulation.layout().pod(*id).runs_vm());
        let (fates, layout) = (rehearse(&mut simulation, &launchers), simulation.layout());
        let (id, why) =
            fates.iter().find_map(|(id, fate)| Some((*id, fate.trouble()?.to_string()))).or(held)?;
        let pod = layout.pod(id);
        Some(DrainBlocker {
            node: layout.node(node).name.clone(),
            vm: pod.vm().unwrap_or_else(|| pod.key.clone()),
            why,
        })
    };
    Some(nodes.filter_map(blocker).collect())
}

fn hold_on(cluster: &Cluster, pod: &Pod) -> Option<String> {
    let level = cluster.own_level(pod).or_else(|| cluster.namespaces.named(&pod.key.namespace)?.level);
    if let Some(level) = level.filter(|level| *level != Level::Automatic) {
        return Some(format!("its level is {level:?}"));
    }
    // Ordinary pods, the descheduler's own among them, opt out of balancing and still expect drains.
    let vm = cluster.vm_of(pod)?;
    if level.is_none() && cluster.allows_post_copy(vm) {
        return Some("it counts as Manual, as post-copy is allowed".to_owned());
    }
    let opt_out = guards::check_opt_outs(cluster, pod, vm);
    (pod.marks.opted_out || opt_out.is_err()).then(|| "it has opted out of moves".to_owned())
}

/// A drain comes after whatever is under way, and owes nothing to our own past.
fn simulate(cluster: &Cluster) -> Simulation<'_> {
    Simulation::new(cluster, &History::default(), Timestamp::MAX)
}

/// The best order for the nodes' pods, as large ones have the fewest places to go.
fn largest_first(simulation: &Simulation<'_>, nodes: impl IntoIterator<Item = NodeId>) -> Vec<PodId> {
    let layout = simulation.layout();
    let pods = nodes.into_iter().flat_map(|node| layout.running_on(node));
    let mut pods: Vec<PodId> = pods.filter(|id| !layout.pod(*id).terminating).collect();
    pods.sort_by_cached_key(|id| {
        let requests = &layout.replacement(*id).requests;
        (Reverse((requests.memory, requests.cpu)), *id)
    });
    pods
}

/// The fate of each pod if they leave in this order, each landing before the next. The simulation ends as it was.
fn rehearse(simulation: &mut Simulation<'_>, pods: &[PodId]) -> Vec<(PodId, Fate)> {
    let start = simulation.checkpoint();
    let fates = pods.iter().map(|id| (*id, evict(simulation, *id))).collect();
    simulation.rollback(start);
    fates
}

/// Those of `movers`, which all find a place in their order, that find none in some other order.
fn stranded_by_order(simulation: &mut Simulation<'_>, movers: &[PodId]) -> BTreeSet<PodId> {
    let layout = simulation.layout();
    let mut kinds = HashSet::default();
    let one_of_each = movers.iter().filter(|id| kinds.insert(layout.replacement(**id)));
    let places = |id: PodId| {
        let fit = Fit::new(layout, id);
        layout.nodes().filter(|node| fit.check(*node).is_ok()).count()
    };
    let mut choosy: Vec<(usize, PodId)> = one_of_each.map(|id| (places(*id), *id)).collect();
    choosy.sort_by_key(|(places, _)| *places);

    let smallest_first: Vec<PodId> = movers.iter().rev().copied().collect();
    let mut by_cpu = smallest_first.clone();
    by_cpu.sort_by_cached_key(|id| layout.replacement(*id).requests.cpu);
    let mut orders = vec![by_cpu, smallest_first.clone()];
    for (_, last) in choosy.into_iter().take(TRIED_LAST) {
        for others in [movers, &smallest_first] {
            orders.push(others.iter().copied().filter(|id| *id != last).chain([last]).collect());
        }
    }
    let fates = orders.iter().flat_map(|order| rehearse(simulation, order));
    fates.filter(|(_, fate)| !fate.moves()).map(|(id, _)| id).collect()
}

/// Evicts a pod as a drain would, and lands its replacement if it has one.
fn evict(simulation: &mut Simulation<'_>, id: PodId) -> Fate {
    let (pod, cluster) = (simulation.layout().pod(id), simulation.layout().cluster());
    let budget = simulation.ledger().check_budgets(pod);
    let stops =
        |reason| budget.clone().map_or_else(|reason| Fate::Blocks { reason }, |()| Fate::Stops { reason });
    if let Drained::Stays(fixture) = cluster.drained(pod) {
        return Fate::Stays { reason: Cause::from(fixture).into() };
    }
    if !simulation.layout().node(simulation.layout().home(id)).ready {
        return Fate::Blocks { reason: Cause::HostDown.into() };
    }
    match cluster.host_pod(pod) {
        // Its budget opens once the workloads have left.
        Some(HostPod::StorageEngine) => return Fate::Waits,
        Some(_) => return budget.map_or_else(|reason| Fate::Blocks { reason }, |()| Fate::Waits),
        None if !pod.runs_vm() && pod.owners.is_empty() => return stops(Cause::NoOwner.into()),
        None if !pod.runs_vm() => {
            if let Err(reason) = budget.clone() {
                return Fate::Blocks { reason };
            }
        }
        None => {
            let vm = match guards::vm_run_by(cluster, pod) {
                Ok(vm) => vm,
                Err(reason) if reason.cause == Cause::Moving => return Fate::Stays { reason },
                Err(reason) => return Fate::Blocks { reason },
            };
            if let Err(reason) = guards::migrates_when_evicted(cluster, vm) {
                // KubeVirt refuses the eviction, or takes it and never migrates.
                let holds_on = cluster.eviction_strategy(vm).holds_on();
                return if holds_on || reason.cause == Cause::VmNameTooLong {
                    Fate::Blocks { reason }
                } else {
                    stops(reason)
                };
            }
        }
    }
    if let Some((kind, key)) = cluster.unseen_storage(pod) {
        return Fate::Blocks { reason: Cause::StorageUnseen.with(format_args!("{kind} {key}")) };
    }
    match simulation.ledger().check_quotas(pod).and_then(|()| simulation.emptiest_fit(id)) {
        Ok(target) => {
            simulation.relocate(id, target);
            moves_to(simulation, id, simulation.layout().node(target).name.clone())
        }
        Err(reason) if pod.runs_vm() => Fate::Blocks { reason },
        Err(reason) => Fate::Stops { reason },
    }
}

fn moves_to(simulation: &Simulation<'_>, id: PodId, target: Name) -> Fate {
    match simulation.layout().pod(id) {
        pod if pod.runs_vm() => Fate::Migrates { target },
        pod => Fate::Restarts { target, loses_local_data: pod.spec.local_volume.is_some() },
    }
}
