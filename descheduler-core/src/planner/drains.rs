//! Follows the drains that other people began, and makes the room that their VMs lack.
//!
//! The drain's own migrations are never made, cancelled or steered here, and no node is uncordoned.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::Input;
use crate::{
    framework::{Draft, Leavers, Mover, NodeId, PodId, Request, guards, some_of},
    model::{Cluster, Drained, Drainer, Ground, HostState, Key, MigrationPhase, Name, Order, Pod, Vm},
    plan::{DrainState, NodeDrain, Pause, Severity, Strategy, StuckVm, Workload},
    rearrange::{Effort, SearchGoal},
    reason::{Cause, Reason},
};

const NAME: &str = "HelpDrains";
/// A VM that has room is stuck all the same once its evacuation has failed this often within [`MEMORY`].
const FAILURES: usize = 2;
const MEMORY: SignedDuration = SignedDuration::from_hours(6);

/// Reports on each drain, and starts the next step of the help that they need. An evacuation of ours goes first.
pub(super) fn advance(input: &Input<'_>, draft: &mut Draft<'_>, paused: Option<&Pause>, is_evacuating: bool) {
    let helps = input.policy.guardrails.helps_drains && paused.is_none();
    let movers = if helps { input.policy.movers() } else { Vec::new() };
    let strategy = (helps && !is_evacuating).then(|| Strategy::Plugin(NAME.into()));
    let drains = drains(input, draft);
    if !drains.is_empty() {
        help(input, draft, &drains, &movers, strategy.as_ref(), hindrance(input, paused));
    }
    if let Some(strategy) = &strategy {
        let enlarged = enlarged(draft);
        draft.make_room_for(enlarged, &movers, strategy, |node| {
            format!("which was enlarged, to migrate to {node}")
        });
    }
}

/// Keeps the room that the VMs of each drain need, whether or not we may make any.
pub(super) fn keep_room(input: &Input<'_>, draft: &mut Draft<'_>) {
    let movers = if input.policy.guardrails.helps_drains { input.policy.movers() } else { Vec::new() };
    let drains = drains(input, draft);
    if !drains.is_empty() {
        help(input, draft, &drains, &movers, Some(&Strategy::Plugin(NAME.into())), None);
    }
}

/// What keeps us from making any room, with its remedy.
fn hindrance(input: &Input<'_>, paused: Option<&Pause>) -> Option<String> {
    if !input.policy.guardrails.helps_drains {
        return Some("Turn helpDrains on, or add a host or shut VMs down.".to_owned());
    }
    if let Some(pause) = paused {
        return Some(format!("The descheduler makes no room until this is mended: {}.", pause.message));
    }
    let hold = input.policy.standstill(input.cluster, input.now)?;
    Some(format!("No VM may make room, as {hold}. End that, or add a host or shut VMs down."))
}

struct ForeignDrain {
    node: NodeId,
    /// `None` if the node is cordoned, and nothing shows whether anyone drains it.
    by: Option<Drainer>,
    vms: Vec<PodId>,
    /// The ordinary pods that no wait would let it evict.
    held: Vec<(PodId, Reason)>,
    /// Whether there are others that it would evict.
    has_free_pods: bool,
}

/// Those that still have VMs, or pods that hold them up.
/// A node that we were asked to empty too is an evacuation of ours.
fn drains(input: &Input<'_>, draft: &Draft<'_>) -> Vec<ForeignDrain> {
    let (layout, cluster, mut drains) = (draft.layout(), input.cluster, BTreeMap::new());
    for node in layout.nodes().filter(|id| layout.node(*id).ready && Order::of(layout.node(*id)).is_none()) {
        let by = layout.drainer(node);
        if by.is_some() || layout.state(node) == HostState::Closed {
            drains.insert(
                node,
                ForeignDrain { node, by, vms: Vec::new(), held: Vec::new(), has_free_pods: false },
            );
        }
    }
    if drains.is_empty() {
        return Vec::new();
    }
    for id in layout.pods().filter(|id| layout.runs_vm(*id)) {
        if let Some(drain) = drains.get_mut(&layout.home(id))
            && guards::vm_run_by(cluster, layout.pod(id)).is_ok()
        {
            drain.vms.push(id);
        }
    }
    // KubeVirt's own taint evicts only VMs.
    for drain in drains.values_mut().filter(|drain| drain.by != Some(Drainer::Taint)) {
        for id in layout.running_on(drain.node) {
            let pod = layout.pod(id);
            // The operator of a pod that belongs to its host changes its budget as the drain goes on.
            if pod.vm().is_some() || pod.terminating || cluster.drained(pod) != Drained::Moves {
                continue;
            }
            match held_for_good(draft, pod) {
                Some(reason) => drain.held.push((id, reason)),
                None => drain.has_free_pods = true,
            }
        }
    }
    // KubeVirt marks no VM whose eviction it refuses, so a drain that has only such VMs left looks like a cordon.
    let refuses = |id: &PodId| {
        guards::vm_run_by(cluster, layout.pod(*id)).is_ok_and(|vm| refuses_eviction(cluster, vm))
    };
    drains.retain(|_, drain| match (drain.by, &drain.vms[..]) {
        (Some(_), []) => !drain.held.is_empty(),
        (None, []) => !drain.held.is_empty() && !drain.has_free_pods,
        (Some(_), _) => true,
        (None, vms) => vms.iter().all(refuses),
    });
    for drain in drains.values_mut().filter(|drain| drain.by.is_none()) {
        drain.by = has_seen_evictions(input, &layout.node(drain.node).name).then_some(Drainer::Eviction);
    }
    drains.into_values().collect()
}

/// Why the Eviction API will refuse a pod until somebody changes its budgets.
fn held_for_good(draft: &Draft<'_>, pod: &Pod) -> Option<Reason> {
    let refusal = draft.simulation.ledger().check_budgets(pod).err()?;
    if refusal.cause == Cause::SeveralBudgets {
        return Some(refusal);
    }
    let shut = draft.layout().cluster().budgets_of(pod).find(|budget| budget.is_shut())?;
    Some(Cause::BudgetNeverOpens.with(format_args!("PodDisruptionBudget {}", pod.key.sibling(&shut.name))))
}

fn refuses_eviction(cluster: &Cluster, vm: &Vm) -> bool {
    cluster.eviction_strategy(vm).holds_on() && guards::migrates_when_evicted(cluster, vm).is_err()
}

/// Whether someone else has evicted a VM that is on a node, or that has not moved since it left.
fn has_seen_evictions(input: &Input<'_>, node: &Name) -> bool {
    let has_left = |vm: &Vm| {
        let Some(last) = vm.arrived_by().filter(|last| last.source_node.as_ref() == Some(node)) else {
            return false;
        };
        let mut evacuations =
            input.cluster.migrations_of(&vm.key).filter(|migration| migration.is_evacuation());
        evacuations.any(|migration| last.migration_uid.as_ref() == Some(&migration.uid))
    };
    let was_ours = |vm: &Vm| {
        let mut moves = input.history.records().iter().map(|record| &record.made);
        moves.any(|made| made.node == *node && made.workload == Workload::of_vm(&vm.key))
    };
    input.cluster.vms().any(|vm| (vm.evacuating_from.as_ref() == Some(node) || has_left(vm)) && !was_ours(vm))
}

/// What one search has found for all the drains.
struct DrainOutlook {
    staying: BTreeMap<PodId, Reason>,
    /// The moves of ours that have to come first.
    way: Option<String>,
    hindrance: Option<String>,
}

/// Without a `strategy` it only reports.
fn help(
    input: &Input<'_>,
    draft: &mut Draft<'_>,
    drains: &[ForeignDrain],
    movers: &[Mover<'_>],
    strategy: Option<&Strategy>,
    hindrance: Option<String>,
) {
    let nodes: Vec<NodeId> = drains.iter().map(|drain| drain.node).collect();
    let answer = draft.rearrange(&Request {
        goal: SearchGoal::Empty(&nodes),
        leavers: Leavers::Drained,
        leave_behind: true,
        movers,
        ground: Ground::MakingRoom,
        effort: Effort::CYCLE,
    });
    let found = answer.found.unwrap_or_default();
    let mut outlook =
        DrainOutlook { staying: answer.staying, way: draft.describe_way(&found, &nodes), hindrance };
    if outlook.way.is_some() {
        outlook.staying.extend(holding_every_slot(draft));
    } else {
        for &id in drains.iter().flat_map(|drain| &drain.vms) {
            if let Some(reason) = keeps_failing(input, draft.layout().pod(id)) {
                outlook.staying.entry(id).or_insert(reason);
            }
        }
    }
    if let Some(strategy) = strategy {
        let sure = drains.iter().filter(|drain| drain.by.is_some());
        let names = some_of(sure.map(|drain| &draft.layout().node(drain.node).name)).unwrap_or_default();
        draft.make_way(&found, &nodes, movers, strategy, &format!("it makes room for the drain of {names}"));
    }
    for drain in drains {
        let report = report(draft, drain, &outlook);
        let NodeDrain { node, by, message, .. } = &report;
        let (severity, note) = match report.state {
            DrainState::Suspected => (Severity::Warning, format!("{node} is cordoned: {message}")),
            DrainState::Stuck => (Severity::Warning, format!("Drain of {node} by {by}: {message}")),
            _ => (Severity::Info, format!("Drain of {node} by {by}: {message}")),
        };
        draft.note(severity, None, note);
        draft.drains.push(report);
    }
}

/// The VMs whose target pods wait for room, if they leave KubeVirt no slot for the migration that would make it.
fn holding_every_slot(draft: &Draft<'_>) -> BTreeMap<PodId, Reason> {
    let limit = draft.layout().cluster().kubevirt().migrations_per_cluster;
    if draft.simulation.unschedulable().count() < limit {
        return BTreeMap::new();
    }
    let reason = Cause::MigrationLimit.with(format_args!(
        "to make room for it, as migrations that lack room hold all {limit} of parallelMigrationsPerCluster"
    ));
    draft.simulation.unschedulable().map(|id| (id, reason.clone())).collect()
}

/// Why a VM has not left, if its evacuations have failed since it last arrived anywhere.
fn keeps_failing(input: &Input<'_>, launcher: &Pod) -> Option<Reason> {
    let vm = input.cluster.vm_of(launcher)?;
    let in_phase =
        |phase| input.cluster.migrations_of(&vm.key).filter(move |migration| migration.phase == phase);
    let arrival = in_phase(MigrationPhase::Succeeded).filter_map(|migration| migration.created).max();
    let failures = in_phase(MigrationPhase::Failed)
        .filter(|migration| migration.is_evacuation() && migration.created > arrival)
        .filter(|migration| {
            migration.created.is_some_and(|created| input.now.duration_since(created) < MEMORY)
        })
        .count();
    let last = vm.last_migration.as_ref().and_then(|last| last.failure_reason.as_ref());
    let why = last.map(|why| format!(": {why}")).unwrap_or_default();
    (failures >= FAILURES).then(|| Cause::BackedOff.with(format_args!("{failures} migrations failed{why}")))
}

fn report(draft: &Draft<'_>, drain: &ForeignDrain, outlook: &DrainOutlook) -> NodeDrain {
    let layout = draft.layout();
    let mut stuck = Vec::new();
    for &id in &drain.vms {
        if let Some((reason, vm)) = outlook.staying.get(&id).zip(layout.pod(id).vm()) {
            stuck.push(stuck_vm(vm, reason, outlook.hindrance.as_deref()));
        }
    }
    let left = drain.vms.len();
    let held_up = |first: String, others: Option<String>, remedy: &str| {
        let others = others.map(|names| format!("; nor can {names}")).unwrap_or_default();
        match drain.by {
            Some(_) => (DrainState::Stuck, format!("{first}{others}. {remedy}")),
            None => (DrainState::Suspected, format!("if it is being drained, {first}{others}. {remedy}")),
        }
    };
    let (state, message) = match (&stuck[..], &outlook.way, &drain.held[..]) {
        ([StuckVm { vm, why, remedy, .. }, others @ ..], ..) => held_up(
            format!("VM {vm} cannot leave, as {why}"),
            some_of(others.iter().map(|it| &it.vm)),
            remedy,
        ),
        ([], Some(way), _) => {
            (DrainState::MakingRoom, format!("{left} still to leave, with room once {way}"))
        }
        ([], None, [(id, why), others @ ..]) => {
            let others = some_of(others.iter().map(|(id, _)| &layout.pod(*id).key));
            held_up(format!("pod {} cannot leave, as {why}", layout.pod(*id).key), others, why.cause.remedy())
        }
        ([], None, []) => (DrainState::Draining, format!("{left} still to leave, with room for each")),
    };
    let (node, by) = (layout.node(drain.node).name.clone(), drain.by.unwrap_or(Drainer::Eviction));
    NodeDrain { node, by, state, left, stuck, message }
}

fn stuck_vm(vm: Key, reason: &Reason, hindrance: Option<&str>) -> StuckVm {
    let cause = reason.cause;
    let (why, remedy) = match (cause, hindrance) {
        // The search could move nothing, so its miss proves nothing.
        (Cause::NoRoom, Some(hindrance)) => {
            ("no other host has room for it".to_owned(), hindrance.to_owned())
        }
        (Cause::BackedOff, _) => (
            reason.to_string(),
            "Read the events of its migrations and target pods, or shut the VM down.".to_owned(),
        ),
        (Cause::VmNotMigratable | Cause::VmEvictionStrategy | Cause::VmNameTooLong, _) => {
            (reason.to_string(), format!("{} Or shut the VM down.", cause.remedy()))
        }
        _ => (reason.to_string(), cause.remedy().to_owned()),
    };
    StuckVm { vm, cause, why, remedy }
}

/// The target pods that fit no node because their VMs were given more memory or CPUs.
fn enlarged<'a>(draft: &Draft<'a>) -> Vec<&'a Pod> {
    let (layout, mut targets) = (draft.layout(), Vec::new());
    for id in draft.simulation.unschedulable().filter(|id| layout.drainer(layout.home(*id)).is_none()) {
        let launcher = layout.pod(id);
        let is_larger = |pod: &Pod| {
            pod.requests().memory > launcher.requests().memory || pod.requests().cpu > launcher.requests().cpu
        };
        let mut pods = layout.cluster().pods.within(&launcher.key.namespace);
        targets.extend(
            pods.find(|pod| {
                pod.unschedulable_since().is_some() && pod.role == launcher.role && is_larger(pod)
            }),
        );
    }
    targets
}
