//! Hosts that are down, drains that cannot finish, and VMs that cannot start.

use descheduler_core::{
    framework::some_of,
    model::Cluster,
    plan::{DrainState, NodeDrain, Plan, VmWithoutRoom},
    status::MAX_LISTED,
};

use super::{Finding, Level};

const NOBODY_ACTS: &str =
    "No descheduler is set to make that move. Switch to Automatic mode, or migrate that VM.";

/// `is_acting` says whether anything will make the plan's moves.
pub fn check(cluster: &Cluster, plan: &Plan, is_acting: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(down) = some_of(cluster.nodes().filter(|node| !node.ready).map(|node| &node.name)) {
        let remedy = "Bring each back, or have it fenced so that its workloads restart elsewhere.";
        findings.push(Level::Warning.finding(format_args!("Not ready: {down}"), remedy));
    }
    for drain in &plan.drains {
        findings.extend(of_drain(drain, is_acting));
    }
    findings.extend(plan.vms_without_room.iter().take(MAX_LISTED).map(|vm| of_vm(vm, is_acting)));
    findings
}

fn of_drain(drain: &NodeDrain, is_acting: bool) -> Vec<Finding> {
    let NodeDrain { node, by, state, stuck, message, .. } = drain;
    let progress = format!("{node} is being drained by {by}: {message}");
    let (level, lead) = match state {
        DrainState::MakingRoom if !is_acting => return vec![Level::Problem.finding(progress, NOBODY_ACTS)],
        DrainState::Draining | DrainState::MakingRoom => return vec![Finding::ok(progress)],
        DrainState::Suspected => (Level::Warning, format!("{node} is cordoned, and a drain would wait on")),
        DrainState::Stuck => (Level::Problem, format!("The drain of {node} by {by} waits on")),
    };
    if stuck.is_empty() {
        let remedy = format!("`descheduler plan --drain {node}` lists all that is in the way.");
        return vec![level.finding(format_args!("{lead} an ordinary pod: {message}"), remedy)];
    }
    stuck
        .iter()
        .map(|it| level.finding(format_args!("{lead} VM {}, as {}", it.vm, it.why), &it.remedy))
        .collect()
}

fn of_vm(VmWithoutRoom { vm, is_helped, message }: &VmWithoutRoom, is_acting: bool) -> Finding {
    let message = format!("VM {vm} is down for want of room, and {message}");
    match (is_helped, is_acting) {
        (true, true) => Level::Warning.finding(message, "Wait for the descheduler."),
        (true, false) => Level::Problem.finding(message, NOBODY_ACTS),
        (false, _) => Level::Problem
            .finding(message, format_args!("`descheduler explain vm/{vm}` says what would help.")),
    }
}

#[cfg(test)]
mod tests {
    use descheduler_core::model::Drainer;

    use super::{super::assert_finds, *};

    #[test]
    fn room_that_nobody_will_make_is_a_problem() {
        let drain = NodeDrain {
            node: "n1".into(),
            by: Drainer::Kured,
            state: DrainState::MakingRoom,
            left: 1,
            stuck: Vec::new(),
            message: String::new(),
        };
        assert_finds(&of_drain(&drain, true), &[]);
        assert_finds(&of_drain(&drain, false), &[(Level::Problem, "n1 is being drained by kured")]);
        let vm = VmWithoutRoom { vm: "shop/db".into(), is_helped: true, message: String::new() };
        assert_finds(
            &[of_vm(&vm, true), of_vm(&vm, false)],
            &[(Level::Warning, "db"), (Level::Problem, "db")],
        );
    }
}
