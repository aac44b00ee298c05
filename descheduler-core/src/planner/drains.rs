//! Follows the drains that other people began, and makes the room that their VMs lack.
//!
//! The drain's own migrations are never made, cancelled or steered here, and no node is uncordoned.

use std::collections::BTreeMap;

use super::{Agenda, Input};
use crate::{
    framework::{Draft, Leavers, Mover, NodeId, PodId, Request, some_of},
    model::{Drainer, Ground, Order, Pod},
    plan::{DrainState, NodeDrain, Severity, Strategy, StuckVm},
    rearrange::{Effort, Goal},
    reason::{Cause, Reason},
};

const NAME: &str = "HelpDrains";

/// Reports on each drain and, if it `may_move`, starts the next step of the help that they need.
pub(super) fn advance<'a>(input: &Input<'_>, draft: &mut Draft<'a>, may_move: bool) {
    if matches!(input.agenda, Agenda::Nodes(_)) {
        return;
    }
    let helps = input.policy.guardrails.helps_drains;
    let movers = if helps { input.policy.movers() } else { Vec::new() };
    let strategy = Strategy::Plugin(NAME.into());
    let drains = drains(draft);
    if !drains.is_empty() {
        help(draft, &drains, &movers, may_move.then_some(&strategy));
    }
    if helps && may_move {
        let enlarged = enlarged(draft);
        draft.make_room_for(enlarged, &movers, &strategy, |node| {
            format!("which was enlarged, to migrate to {node}")
        });
    }
}

struct Drain {
    node: NodeId,
    by: Drainer,
    vms: Vec<PodId>,
}

/// Those that still have VMs. A node that we were asked to empty too is an evacuation of ours.
fn drains(draft: &Draft<'_>) -> Vec<Drain> {
    let (layout, mut drains) = (draft.layout(), BTreeMap::new());
    for node in layout.nodes().filter(|id| layout.node(*id).ready && Order::of(layout.node(*id)).is_none()) {
        drains.extend(layout.drainer(node).map(|by| (node, Drain { node, by, vms: Vec::new() })));
    }
    if drains.is_empty() {
        return Vec::new();
    }
    for id in layout.pods().filter(|id| layout.runs_vm(*id)) {
        let (cluster, pod) = (layout.cluster(), layout.pod(id));
        let runs_here = pod.vm().and_then(|key| cluster.vm(&key)).is_some_and(|vm| vm.node == pod.node);
        if let Some(drain) = drains.get_mut(&layout.home(id)).filter(|_| runs_here) {
            drain.vms.push(id);
        }
    }
    drains.into_values().filter(|drain| !drain.vms.is_empty()).collect()
}

/// Without a `strategy` it only reports.
fn help(draft: &mut Draft<'_>, drains: &[Drain], movers: &[Mover<'_>], strategy: Option<&Strategy>) {
    let nodes: Vec<NodeId> = drains.iter().map(|drain| drain.node).collect();
    let answer = draft.rearrange(&Request {
        goal: Goal::Empty(&nodes),
        leavers: Leavers::Drained,
        leave_behind: true,
        movers,
        ground: Ground::MakingRoom,
        effort: Effort::CYCLE,
    });
    let found = answer.found.unwrap_or_default();
    let makes_room = found.steps.iter().flatten().any(|(pod, _)| !nodes.contains(&draft.layout().home(*pod)));
    if let Some(strategy) = strategy.filter(|_| !movers.is_empty()) {
        let names = some_of(nodes.iter().map(|node| &draft.layout().node(*node).name)).unwrap_or_default();
        draft.make_way(&found, &nodes, movers, strategy, &format!("it makes room for the drain of {names}"));
    }
    for drain in drains {
        let report = report(draft, drain, &answer.staying, makes_room, !movers.is_empty());
        let severity = if report.state == DrainState::Stuck { Severity::Warning } else { Severity::Info };
        draft.note(severity, None, format!("Drain of {} by {}: {}", report.node, report.by, report.message));
        draft.drains.push(report);
    }
}

fn report(
    draft: &Draft<'_>,
    drain: &Drain,
    staying: &BTreeMap<PodId, Reason>,
    makes_room: bool,
    helps: bool,
) -> NodeDrain {
    let layout = draft.layout();
    let stuck_vm = |id: &PodId| {
        let (reason, vm) = (staying.get(id)?, layout.pod(*id).vm()?);
        let remedy = match reason.cause {
            Cause::NoRoom if !helps => "Turn helpDrains on, or add a host or shut VMs down.",
            cause => cause.remedy(),
        };
        Some(StuckVm { vm, cause: reason.cause, why: reason.to_string(), remedy: remedy.to_owned() })
    };
    let (stuck, left): (Vec<StuckVm>, _) = (drain.vms.iter().filter_map(stuck_vm).collect(), drain.vms.len());
    let (state, message) = match &stuck[..] {
        [first, others @ ..] => {
            let others = some_of(others.iter().map(|it| &it.vm)).map(|names| format!("; nor can {names}"));
            let StuckVm { vm, why, remedy, .. } = first;
            (
                DrainState::Stuck,
                format!("VM {vm} cannot leave, as {why}{}. {remedy}", others.unwrap_or_default()),
            )
        }
        [] if makes_room => {
            (DrainState::MakingRoom, format!("{left} still to leave, once other VMs have made room"))
        }
        [] => (DrainState::Draining, format!("{left} still to leave, with room for each")),
    };
    NodeDrain { node: layout.node(drain.node).name.clone(), by: drain.by, state, left, stuck, message }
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
