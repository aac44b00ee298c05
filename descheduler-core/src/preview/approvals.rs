//! What has become of each approval.

use crate::{
    framework::Permits,
    model::{Approval, ApprovalState, Approved, Level, Pod},
    plan::{Move, Plan},
    planner::Input,
    record::{Outcome, Record},
};

#[derive(Clone, Debug, PartialEq)]
pub struct ApprovalNews<'a> {
    pub approval: &'a Approval,
    pub state: ApprovalState,
    pub message: String,
}

/// For each approval whose story has not ended. `last_plan` tells what keeps an approved move.
pub fn approval_news<'a>(input: &Input<'a>, last_plan: Option<&Plan>) -> Vec<ApprovalNews<'a>> {
    let permits = Permits::new(input.facts());
    let open = input.cluster.approvals().filter(|it| !it.status.state.is_some_and(ApprovalState::is_final));
    let news = open.map(|approval| {
        let (state, message) = match input.history.use_of(approval) {
            Some(record) => of_move(record),
            None if approval.expires <= input.now => (ApprovalState::Expired, expiry(approval)),
            None => match subject(input, &permits, approval) {
                Ok(pod) => (ApprovalState::Waiting, wait(&permits, pod, last_plan)),
                Err(why) => (ApprovalState::Invalid, why),
            },
        };
        ApprovalNews { approval, state, message }
    });
    news.collect()
}

fn of_move(record: &Record) -> (ApprovalState, String) {
    let from = &record.made.node;
    match (&record.outcome, record.outcome.failure()) {
        (_, Some(why)) => (ApprovalState::Failed, format!("the move from {from} failed: {why}")),
        (Outcome::Landed { node }, _) => (ApprovalState::Done, format!("it moved from {from} to {node}")),
        (Outcome::Gone, _) => (ApprovalState::Done, format!("it left {from}, and nothing took its place")),
        _ => (ApprovalState::Moving, format!("it is moving from {from}")),
    }
}

fn expiry(approval: &Approval) -> String {
    match &approval.status.message {
        Some(last) => format!("it expired unused; until then {last}"),
        None => "it expired unused".to_owned(),
    }
}

/// The pod that it lets move, or why it lets none.
fn subject<'a>(input: &Input<'a>, permits: &Permits<'a>, approval: &Approval) -> Result<&'a Pod, String> {
    let cluster = input.cluster;
    let pod = cluster.approved_pod(approval).ok_or_else(|| match &approval.subject {
        Approved::Vm(vm) => format!("no VM {vm} is running"),
        Approved::Move { pod, .. } => {
            format!("there is no pod {pod}; to approve a VM's move, name just the VM")
        }
    })?;
    if let Some(target) = approval.target.as_ref().filter(|target| cluster.node(target).is_none()) {
        return Err(format!("there is no node {target}"));
    }
    if let Approved::Move { id, .. } = &approval.subject
        && *id != Move::id_of(pod, pod.node.as_deref().unwrap_or_default(), approval.target.as_deref())
    {
        return Err(format!(
            "{id} is not the id of a move of {} to that target; see `descheduler approve`",
            pod.key
        ));
    }
    permits.check_level(pod).map_err(|reason| reason.to_string())?;
    if permits.level(pod) != Level::Manual {
        return Err("it needs no approval, as its automation level is Automatic".to_owned());
    }
    Ok(pod)
}

fn wait(permits: &Permits<'_>, pod: &Pod, last_plan: Option<&Plan>) -> String {
    if let Some(hold) = permits.time_hold(pod) {
        return hold.to_string();
    }
    let Some(plan) = last_plan else { return "no cycle has looked at it yet".to_owned() };
    if let Some(pause) = &plan.paused {
        return format!("the descheduler is paused: {}", pause.message);
    }
    let mut wanted = plan.evictions.iter().chain(plan.recommendations.iter().map(|it| &it.planned));
    match (wanted.find(|planned| planned.pod == pod.key), plan.kept.iter().find(|kept| kept.pod == pod.key)) {
        (Some(planned), _) if permits.lacks_approval(pod, planned.target.as_deref()) => {
            format!("the recommended target is {}", planned.target.as_deref().unwrap_or("not chosen"))
        }
        (Some(_), _) => "its move is due".to_owned(),
        (None, Some(kept)) => kept.reason.to_string(),
        (None, None) => "no strategy wants to move it now".to_owned(),
    }
}
