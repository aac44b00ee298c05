//! Which failures a cluster survives, and what still fits into it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::peaks::{Peak, Peaks};
use crate::{
    framework::{percent, rounded},
    layout::{Layout, NodeId, PodId},
    model::{Key, Name, Resources},
    placement::Fit,
    plan::{Note, Severity},
    planner::{Input, Rearrangement, Size, Verdict, gaps, rearrange_within},
    rearrange::Effort,
    reason::Reason,
    simulation::{Reserve, Simulation},
};

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const GIB: i64 = 1 << 30;
/// For each size that is tried. It is enough to find a way, if not the shortest.
const EFFORT: Effort = Effort(4_000_000);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    /// The loss of each ready node that the policy covers.
    pub hosts: Vec<Failure>,
    /// The loss of all of those in a zone.
    pub zones: Vec<Failure>,
    pub tolerance: Tolerance,
    /// `None` if not even 1 GiB fits.
    pub largest_now: Option<Largest>,
    pub largest_after_rearranging: Option<Largest>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub name: Name,
    pub workloads: usize,
    /// Whether all of them could restart elsewhere.
    pub survives: bool,
    /// Those that would find no room.
    pub crowded_out: Vec<Stranded>,
    /// Those that their rules or their volumes bar from every other node.
    pub barred: Vec<Stranded>,
    /// The percentage of the other hosts' memory that would then be requested.
    pub memory: f64,
    /// `None` if no use was measured.
    pub peak: Option<Peak>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stranded {
    pub pod: Key,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tolerance {
    /// How many hosts can be down at once, whichever they are, with room left for their workloads.
    pub hosts: usize,
    /// Whether every set of that many was tried, and not only the likely worst.
    pub is_exhaustive: bool,
    /// One host more, whose loss together would be too much.
    pub too_many: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Largest {
    #[serde(flatten)]
    pub size: Size,
    pub node: Name,
    pub moves: usize,
}

pub fn capacity(input: &Input<'_>) -> Capacity {
    let mut draft = input.draft(None);
    let (hosts, simulation) = (draft.nodes.clone(), &mut draft.simulation);
    simulation.finish_all();
    let peaks = Peaks::of(input, simulation.layout());
    let mut failure = |name: &Name, lost: &[NodeId]| failure(simulation, peaks.as_ref(), &hosts, name, lost);

    // The simulation numbers nodes in the order of their names.
    let nodes: Vec<_> = input.cluster.nodes().collect();
    let (mut each, mut zones) = (Vec::new(), BTreeMap::<&Name, Vec<NodeId>>::new());
    for &host in hosts.iter() {
        let node = nodes[host.index()];
        each.push(failure(&node.name, &[host]));
        let zone = ZONE_LABELS.iter().find_map(|label| node.labels.get(label));
        zone.into_iter().for_each(|zone| zones.entry(zone).or_default().push(host));
    }
    let zones = zones.into_iter().map(|(zone, lost)| failure(zone, &lost)).collect();
    let tolerance = tolerance(simulation, &hosts, &each);

    let shape = Shape::of(input, simulation.layout(), &hosts);
    let largest_now = shape.largest(None, |size| {
        let pod = size.imagine(input.cluster)?;
        let draft = input.draft(None);
        let fit = Fit::pending(draft.layout(), &pod);
        let node = draft.layout().nodes().find(|node| fit.check(*node).is_ok())?;
        Some(Largest { size, node: draft.layout().node(node).name.clone(), moves: 0 })
    });
    let largest_after_rearranging = shape.largest(largest_now.clone(), |size| {
        let found = rearrange_within(&input.at_any_time(), &Rearrangement::FitSize(size), EFFORT);
        let node = found.place.filter(|_| found.verdict == Verdict::Reached)?;
        Some(Largest { size, node, moves: found.plan.evictions.len() })
    });
    let warning = |message| Note { severity: Severity::Warning, strategy: None, message };
    let notes = gaps::find(input).into_iter().map(warning).collect();
    Capacity { hosts: each, zones, tolerance, largest_now, largest_after_rearranging, notes }
}

fn failure(
    simulation: &mut Simulation<'_>,
    peaks: Option<&Peaks<'_>>,
    hosts: &[NodeId],
    name: &Name,
    lost: &[NodeId],
) -> Failure {
    let start = simulation.checkpoint();
    let outage = simulation.lose(lost, true);
    let layout = simulation.layout();
    let rest: Vec<NodeId> = hosts.iter().copied().filter(|host| !layout.is_closed(*host)).collect();
    let memory = |of: &dyn Fn(NodeId) -> i64| rest.iter().map(|host| of(*host) as f64).sum();
    let stranded = |pods: &[(PodId, Reason)]| {
        pods.iter()
            .map(|(id, reason)| Stranded { pod: layout.pod(*id).key.clone(), reason: reason.clone() })
            .collect()
    };
    let (taken, all) =
        (memory(&|it| layout.requested(it).memory), memory(&|it| layout.node(it).allocatable.memory));
    let failure = Failure {
        name: name.clone(),
        workloads: outage.restarted.len() + outage.crowded_out.len() + outage.barred.len(),
        survives: outage.crowded_out.is_empty() && outage.barred.is_empty(),
        crowded_out: stranded(&outage.crowded_out),
        barred: stranded(&outage.barred),
        memory: rounded(percent(taken, all)),
        peak: peaks.and_then(|peaks| peaks.after(layout, &rest, &outage.restarted)),
    };
    simulation.rollback(start);
    failure
}

fn tolerance(simulation: &mut Simulation<'_>, hosts: &[NodeId], each: &[Failure]) -> Tolerance {
    if let Some(fatal) = each.iter().find(|failure| !failure.crowded_out.is_empty()) {
        return Tolerance { hosts: 0, is_exhaustive: true, too_many: vec![fatal.name.clone()] };
    }
    let mut found = Tolerance { hosts: hosts.len().min(1), is_exhaustive: true, too_many: Vec::new() };
    let mut too_many = hosts.len() + 1;
    while found.hosts + 1 < too_many {
        // Small sets are quick to try, and the answer is most often small.
        let count = (2 * found.hosts).min(found.hosts.midpoint(too_many));
        match simulation.reserve(hosts, count) {
            Reserve::Holds { is_exhaustive } => (found.hosts, found.is_exhaustive) = (count, is_exhaustive),
            Reserve::Missing(lost) => {
                too_many = count;
                found.too_many =
                    lost.into_iter().map(|host| simulation.layout().node(host).name.clone()).collect();
            }
        }
    }
    found
}

/// The sizes that are tried: whole GiB, with as many CPUs for each as the cluster's VMs have on average.
struct Shape {
    cpus_per_gib: f64,
    /// The most that any host has.
    most: Resources,
}

impl Shape {
    fn of(input: &Input<'_>, layout: &Layout<'_>, hosts: &[NodeId]) -> Self {
        let sized =
            input.cluster.vms().map(|vm| (vm.vcpus, vm.size.guest_memory.max(vm.size.requests.memory)));
        let add = |(cpus, gib), (vcpus, bytes)| (cpus + f64::from(vcpus), gib + bytes as f64 / GIB as f64);
        let (cpus, gib) = sized.filter(|(_, bytes)| *bytes > 0).fold((0.0, 0.0), add);
        let mut most = Resources::default();
        hosts.iter().for_each(|host| most.combine(&layout.node(*host).allocatable, i64::max));
        Self { cpus_per_gib: if gib > 0.0 { cpus / gib } else { 0.0 }, most }
    }

    /// The largest size above `known` that `fits`, found by halving, or else `known`.
    fn largest(&self, known: Option<Largest>, fits: impl Fn(Size) -> Option<Largest>) -> Option<Largest> {
        let (mut low, mut best) = (known.as_ref().map_or(0, |known| known.size.memory / GIB), known);
        // With memory overcommitted, a guest may be larger than its host, but nobody wants that one.
        let mut high = self.most.memory / GIB + 1;
        // A whole host can often be cleared, which spares every other try.
        let mut first = Some(high - 1);
        while low + 1 < high {
            let gib = first.take().unwrap_or(low.midpoint(high));
            let cpus = (gib as f64 * self.cpus_per_gib).min(self.most.cpu as f64 / 1000.0).max(1.0) as u32;
            match fits(Size { cpus, memory: gib * GIB }) {
                Some(found) => (low, best) = (gib, Some(found)),
                None => high = gib,
            }
        }
        best
    }
}
