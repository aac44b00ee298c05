//! Which failures a cluster survives, and what still fits into it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::failover_load::{FailoverLoad, Peak};
use crate::{
    layout::{Layout, NodeId, PodId},
    load::{percent, rounded},
    model::{HostState, Key, Name, Resources},
    placement::{Fit, Misfits},
    plan::Note,
    planner::{Feasibility, Input, Rearrangement, Size, gaps, rearrange_within},
    rearrange::Effort,
    reason::{Cause, Reason},
    reserve::{LossRehearsal, Reserve, ReserveQuery, ReserveState, Restartable},
    simulation::Simulation,
};

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const GIB: i64 = 1 << 30;
/// For each size that is tried. It is enough to find a way, if not the shortest.
const EFFORT: Effort = Effort(4_000_000);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    /// The hosts that are down or leaving. They are no room, and their workloads need some.
    pub absent: Vec<AbsentHost>,
    /// The launchers of the VMs that wait to start, which need room too.
    pub pending: Vec<Key>,
    /// Those of all these workloads that have no place even if nothing more fails.
    pub without_place: Vec<Stranded>,
    /// The workloads that have no other possible host even when all are up. They do not count.
    pub left_out: Vec<Stranded>,
    /// The loss of each other node that the policy covers.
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
pub struct AbsentHost {
    pub name: Name,
    pub state: HostState,
    pub vms: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub name: Name,
    pub workloads: usize,
    /// Whether all of them could restart elsewhere.
    pub survives: bool,
    /// Those that would find no place on the hosts that are left.
    pub crowded_out: Vec<Stranded>,
    /// Those that their rules or their volumes bar from every other node, even when all are up.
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
    /// How many more hosts are proven to be able to fail at once, whichever they are.
    pub hosts: usize,
    /// Whether that is the most. If not, one more is neither proven nor refuted.
    pub is_exhaustive: bool,
    /// One host more, whose loss together would be too much.
    pub too_many: Vec<Name>,
    /// The week's peak in percent of the CPU that is left without that many of the largest hosts.
    pub peak_cpu: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Largest {
    #[serde(flatten)]
    pub size: Size,
    pub node: Name,
    pub moves: usize,
}

pub fn capacity(input: &Input<'_>) -> Capacity {
    let (mut found, shape) = rehearse_failures(input);
    found.largest_now = shape.largest(None, |size| {
        let pod = size.imagine(input.cluster)?;
        let mut draft = input.draft(None);
        draft.hold_room_for_homeless();
        let fit = Fit::pending(draft.layout(), &pod);
        let node = draft.layout().nodes().find(|node| fit.check(*node).is_ok())?;
        Some(Largest { size, node: draft.layout().node(node).name.clone(), moves: 0 })
    });
    found.largest_after_rearranging = shape.largest(found.largest_now.clone(), |size| {
        let found = rearrange_within(&input.at_any_time(), &Rearrangement::FitSize(size.into()), EFFORT);
        let node = found.place.filter(|_| found.verdict == Feasibility::Reached)?;
        Some(Largest { size, node, moves: found.plan.evictions.len() })
    });
    found
}

/// The same without the largest VMs, which take far longer to find.
pub fn survival(input: &Input<'_>) -> Capacity {
    rehearse_failures(input).0
}

fn rehearse_failures(input: &Input<'_>) -> (Capacity, Shape) {
    let mut draft = input.draft(None);
    draft.load_before();
    draft.simulation.finish_all();
    let (load, mut reserve) = (draft.load(), draft.new_reserve());
    let rehearsal = reserve.rehearsal(draft.layout());
    let hosts: Vec<NodeId> = draft.nodes.iter().copied().filter(|host| !rehearsal.is_gone(*host)).collect();
    let layout = draft.layout();
    let absent = layout.nodes().filter(|host| rehearsal.is_gone(*host)).map(|host| AbsentHost {
        name: layout.node(host).name.clone(),
        state: layout.state(host),
        vms: layout.running_on(host).filter(|pod| layout.runs_vm(*pod)).count(),
    });
    let absent = absent.collect();
    let mut barred = BTreeMap::<_, Vec<_>>::new();
    for subject in rehearsal.barred() {
        barred.entry(subject.host(layout)).or_default().push(why_barred(layout, *subject));
    }
    let usable = rehearsal.usable_hosts(layout);
    let (shape, zones) = (Shape::of(input, layout, &usable), zones(layout, &hosts));
    let load = FailoverLoad::of(&load, &usable);

    let mut failures =
        Failures { simulation: &mut draft.simulation, rehearsal, usable, barred, load: load.as_ref() };
    let present = failures.rehearsal.lose(failures.simulation, &[]);
    let without_place = stranded(failures.simulation.layout(), present.stranded);
    let mut each = Vec::new();
    for &host in &hosts {
        let name = &failures.simulation.layout().node(host).name;
        each.push(failures.failure(name, &[host]));
    }
    let zones = zones.into_iter().map(|(zone, lost)| failures.failure(zone, &lost)).collect();
    let left_out = failures.barred.into_values().flatten().collect();

    let mut tolerance = Tolerance { hosts: 0, is_exhaustive: true, too_many: Vec::new(), peak_cpu: None };
    if without_place.is_empty() {
        match each.iter().find(|failure| !failure.crowded_out.is_empty()) {
            Some(fatal) => tolerance.too_many.push(fatal.name.clone()),
            None => tolerance = find_tolerance(&mut reserve, &mut draft.simulation, &hosts),
        }
    }
    tolerance.peak_cpu =
        load.and_then(|load| load.without_largest(tolerance.hosts, &arrivals(&present.restarted)));

    let found = Capacity {
        absent,
        pending: input.cluster.pending_vms().map(|pod| pod.key.clone()).collect(),
        without_place,
        left_out,
        hosts: each,
        zones,
        tolerance,
        largest_now: None,
        largest_after_rearranging: None,
        notes: gaps::find(input).into_iter().map(Note::warning).collect(),
    };
    (found, shape)
}

fn zones<'a>(layout: &Layout<'a>, hosts: &[NodeId]) -> BTreeMap<&'a Name, Vec<NodeId>> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    for &host in hosts {
        if let Some(zone) = ZONE_LABELS.iter().find_map(|label| layout.node(host).labels.get(label)) {
            zones.entry(zone).or_default().push(host);
        }
    }
    zones
}

fn why_barred<'a>(layout: &Layout<'a>, subject: Restartable<'a>) -> Stranded {
    let (fit, mut misfits) = (subject.fit(layout), Misfits::default());
    for node in layout.nodes().filter(|node| Some(*node) != subject.host(layout)) {
        if let Some(misfit) = fit.objections(node).next().or_else(|| fit.check(node).err()) {
            misfits.count(misfit);
        }
    }
    Stranded { pod: subject.pod(layout).key.clone(), reason: Cause::NoFit.with(misfits) }
}

fn stranded<'a>(layout: &Layout<'a>, all: Vec<(Restartable<'a>, Reason)>) -> Vec<Stranded> {
    all.into_iter()
        .map(|(subject, reason)| Stranded { pod: subject.pod(layout).key.clone(), reason })
        .collect()
}

/// Those that have run, and so have a load.
fn arrivals(restarted: &[(Restartable<'_>, NodeId)]) -> Vec<(PodId, NodeId)> {
    restarted.iter().filter_map(|(subject, node)| Some((subject.id()?, *node))).collect()
}

struct Failures<'r, 'a> {
    simulation: &'r mut Simulation<'a>,
    rehearsal: LossRehearsal<'r, 'a>,
    /// The hosts that count as room.
    usable: Vec<NodeId>,
    /// By their host.
    barred: BTreeMap<Option<NodeId>, Vec<Stranded>>,
    load: Option<&'r FailoverLoad<'r, 'a>>,
}

impl Failures<'_, '_> {
    /// `lost` is sorted.
    fn failure(&mut self, name: &Name, lost: &[NodeId]) -> Failure {
        let outage = self.rehearsal.lose(self.simulation, lost);
        let layout = self.simulation.layout();
        let is_lost = |host: &NodeId| lost.binary_search(host).is_ok();
        let barred: Vec<Stranded> =
            lost.iter().filter_map(|host| self.barred.get(&Some(*host))).flatten().cloned().collect();
        let subjects = outage.restarted.iter().map(|it| it.0).chain(outage.stranded.iter().map(|it| it.0));
        let own = subjects.filter(|subject| subject.host(layout).iter().any(is_lost)).count();

        let (mut taken, mut all) = (0.0, 0.0);
        for &host in self.usable.iter().filter(|host| !is_lost(host)) {
            taken += layout.requested(host).memory as f64;
            all += layout.node(host).allocatable.memory as f64;
        }
        for (subject, _) in
            outage.restarted.iter().filter(|(_, host)| self.usable.binary_search(host).is_ok())
        {
            taken += subject.spec(layout).requests.memory as f64;
        }
        Failure {
            name: name.clone(),
            workloads: own + barred.len(),
            survives: outage.stranded.is_empty() && barred.is_empty(),
            crowded_out: stranded(layout, outage.stranded),
            barred,
            memory: rounded(percent(taken, all)),
            peak: self.load.and_then(|load| load.after(layout, lost, &arrivals(&outage.restarted))),
        }
    }
}

fn find_tolerance<'a>(
    reserve: &mut Reserve<'a>,
    simulation: &mut Simulation<'a>,
    hosts: &[NodeId],
) -> Tolerance {
    let mut ask = |count, samples| {
        reserve.check(simulation, ReserveQuery { hosts, count, switched_off: &[], new_vms: &[], samples })
    };
    let (mut proven, mut too_many) = (0, hosts.len() + 1);
    while proven + 1 < too_many {
        // Small sets are quick to try, and the answer is most often small.
        let count = (2 * proven).clamp(1, proven.midpoint(too_many));
        match ask(count, false) {
            ReserveState::Holds => proven = count,
            ReserveState::Unproven(_) | ReserveState::Missing(_) => too_many = count,
        }
    }
    let (is_exhaustive, lost) = match ask(proven + 1, true) {
        ReserveState::Missing(lost) => (true, lost),
        ReserveState::Holds | ReserveState::Unproven(_) => (proven == hosts.len(), Vec::new()),
    };
    let too_many = lost.into_iter().map(|host| simulation.layout().node(host).name.clone()).collect();
    Tolerance { hosts: proven, is_exhaustive, too_many, peak_cpu: None }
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
