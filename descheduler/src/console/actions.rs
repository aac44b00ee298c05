//! The buttons: why each may be off, and what it writes. Every write goes out with the viewer's own login.

use anyhow::Context;
use axum::response::{IntoResponse, Redirect, Response};
use descheduler_core::duration::parse_words;
use descheduler_core::model::{HostState, Key, Kind, Level, Stage};
use descheduler_core::planner::Order;
use descheduler_core::preview::{HostEntry, VmEntry};
use descheduler_core::resource::NAME;
use http::StatusCode;
use jiff::Timestamp;
use kube::Client;

use super::frame::Refusal;
use super::guard::is_same_secret;
use super::pages::rehearsal;
use super::url;
use super::viewer::Right;
use super::visit::Visit;
use super::widgets::moment;
use crate::act::{holds, nodes};
use crate::report::name_of;

const MAX_REASON_CHARS: usize = 200;

pub enum Action<'a> {
    Approve,
    Withdraw,
    SetLevel(&'a VmEntry),
    /// Or resume.
    Pause,
    StartMaintenance(&'a HostEntry),
    EndMaintenance(&'a HostEntry),
}

impl Visit {
    /// Why the button is off, if it is. The API server has the last word on rights in any case.
    pub async fn off(&self, action: Action<'_>) -> Option<String> {
        match self.right_for(action) {
            Ok(right) => self.lacks(right).await,
            Err(why) => Some(why),
        }
    }

    fn right_for(&self, action: Action<'_>) -> Result<Right, String> {
        let scene = &self.scene;
        if scene.is_saved {
            return Err("A snapshot is read-only.".to_owned());
        }
        // Holding moves back is safe whatever we know.
        if scene.doubt.is_some() && !matches!(action, Action::Pause | Action::Withdraw) {
            return Err("The data is stale.".to_owned());
        }
        let patch_node = |host: &HostEntry| Right::new("patch", Kind::Node, Key::global(host.name.clone()));
        match action {
            Action::Approve => Ok(Right::in_namespace("create", Kind::MoveApproval, self.home()?)),
            Action::Withdraw => Ok(Right::in_namespace("delete", Kind::MoveApproval, self.home()?)),
            Action::SetLevel(vm) => Ok(Right::new("patch", kind_of(vm), vm.key.clone())),
            Action::Pause if scene.home.as_ref().is_some_and(|home| !home.has_resource) => {
                Err("No operator runs this descheduler; set pausedUntil in its policy.".to_owned())
            }
            Action::Pause => Ok(Right::new("patch", Kind::KubeDescheduler, Key::new(self.home()?, NAME))),
            Action::StartMaintenance(host) if !scene.is_automatic() => Err(format!(
                "Only a descheduler in Automatic mode empties a host. Run `descheduler evacuate {}` instead.",
                host.name
            )),
            Action::StartMaintenance(_) if scene.stored.status.last_cycle.is_none() => {
                Err("The descheduler has not finished a cycle, so nothing would empty the host.".to_owned())
            }
            Action::StartMaintenance(host) if host.state == HostState::Down => {
                Err("No VM can migrate from a host that is down.".to_owned())
            }
            Action::StartMaintenance(host) => Ok(patch_node(host)),
            Action::EndMaintenance(host) => {
                let mark = scene.situation.cluster.node(&host.name).and_then(|node| node.roll_mark());
                if mark.is_some_and(|mark| !matches!(mark.stage, Stage::Pending | Stage::Done)) {
                    return Err("It has its turn in a patch round, which will uncordon it.".to_owned());
                }
                let by_eviction = scene.drains().iter().find(|drain| drain.node == host.name);
                match host.drainer.or(by_eviction.map(|drain| drain.by)) {
                    Some(drainer) => Err(format!("It is being drained by {drainer}; end that there.")),
                    None => Ok(patch_node(host)),
                }
            }
        }
    }

    /// The descheduler's namespace.
    fn home(&self) -> Result<&str, String> {
        match (&self.scene.home, self.scene.status_name()) {
            (_, Some(status)) => Ok(&status.namespace),
            (Some(_), None) => Err("The descheduler runs without --status-configmap.".to_owned()),
            (None, _) => Err("No descheduler was found in this cluster.".to_owned()),
        }
    }

    fn client_for(&self, action: Action<'_>) -> Result<&Client, Refusal> {
        self.right_for(action).map_err(conflict)?;
        self.viewer.client.as_ref().ok_or_else(|| conflict("A snapshot is read-only."))
    }

    /// The end of the time that the form names.
    fn until(&self) -> Result<Timestamp, Refusal> {
        let length = parse_words(self.fields.get("for")).filter(|length| length.as_secs() > 0);
        let end = length.and_then(|it| Timestamp::now().as_second().checked_add(it.as_secs()));
        let end = end.and_then(|seconds| Timestamp::from_second(seconds).ok());
        end.ok_or_else(|| Refusal::bad_request("Write a time such as 30m, 4h or 7d."))
    }

    /// What the fields ask of a host.
    pub fn order(&self, host: &HostEntry) -> Order {
        Order {
            node: host.name.clone(),
            is_partial: self.fields.is_on("partial"),
            overrides: self.fields.is_on("override"),
            delete_emptydir_data: self.fields.is_on("delete-emptydir-data"),
        }
    }
}

/// The name of the question whose answer is an order's plan.
pub fn plan_name(order: &Order) -> String {
    format!("empty {} {}", order.annotation(), order.node)
}

pub async fn take(visit: &Visit) -> Result<Response, Refusal> {
    if !is_same_secret(visit.fields.get("secret"), &visit.viewer.form_secret) {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "This form is from another login. Load its page again.",
        ));
    }
    let segments = url::segments(&visit.path);
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let back = Redirect::to(url::own(visit.fields.get("back"))).into_response();
    let message = match segments[..] {
        ["rehearsal", "forget"] => return rehearsal::forget(visit).map(|()| back),
        ["recommendations", id, "approve"] => approve(visit, id).await?,
        ["recommendations", id, "withdraw"] => withdraw(visit, id).await?,
        ["vms", namespace, name, "level"] => set_level(visit, visit.vm(&Key::new(namespace, name))?).await?,
        ["pause"] => pause(visit).await?,
        ["resume"] => resume(visit).await?,
        ["hosts", name, "maintenance"] => start_maintenance(visit, visit.host(name)?).await?,
        ["hosts", name, "maintenance", "end"] => end_maintenance(visit, visit.host(name)?).await?,
        _ => return Err(Refusal::new(StatusCode::NOT_FOUND, "There is no such button.")),
    };
    visit.viewer.tell(message);
    Ok(back)
}

async fn approve(visit: &Visit, id: &str) -> Result<String, Refusal> {
    let client = visit.client_for(Action::Approve)?;
    let mut visible = visit.scene.recommendations().filter(|it| visit.visibility.moves_of(&it.planned));
    let recommended = visible.find(|it| *it.planned.id == *id && visit.scene.waits_for_approval(it));
    let recommended = recommended.ok_or_else(|| conflict("This move no longer waits for an approval."))?;
    let expires = visit.until()?;
    holds::approve(client, visit.home().map_err(conflict)?, &recommended.planned, expires).await?;
    let caveat = if !visit.scene.is_automatic() {
        " Nothing moves, approved or not, until the descheduler is in Automatic mode."
    } else if recommended.hold.until.is_some_and(|until| until >= expires) {
        " It expires before the move is allowed, so approve it for longer."
    } else {
        ""
    };
    Ok(format!(
        "The move of {} is approved until {}.{caveat}",
        name_of(&recommended.planned),
        moment(expires)
    ))
}

async fn withdraw(visit: &Visit, id: &str) -> Result<String, Refusal> {
    let client = visit.client_for(Action::Withdraw)?;
    let moves = visit.scene.recommendations().map(|it| &it.planned).chain(visit.scene.planned());
    let approvals: Vec<_> =
        moves.filter(|it| *it.id == *id).take(1).flat_map(|it| visit.scene.approvals_of(it)).collect();
    if approvals.is_empty() {
        return Err(conflict("This move has no approval."));
    }
    for approval in approvals {
        holds::withdraw(client, &approval.key).await?;
    }
    Ok("The approval is withdrawn. A migration that has begun goes on.".to_owned())
}

async fn set_level(visit: &Visit, vm: &VmEntry) -> Result<String, Refusal> {
    let client = visit.client_for(Action::SetLevel(vm))?;
    let level = visit.fields.has("level").then(|| Level::read(visit.fields.get("level")));
    if level == Some(Level::Unreadable) {
        return Err(Refusal::bad_request("A level is Automatic, Manual or Disabled."));
    }
    holds::set_level(client, kind_of(vm), &vm.key, level).await?;
    Ok(match level {
        Some(level) => format!("The level of {} is {level}.", vm.key),
        None => format!("{} now takes the level of its template, its namespace or the policy.", vm.key),
    })
}

async fn pause(visit: &Visit) -> Result<String, Refusal> {
    let client = visit.client_for(Action::Pause)?;
    let (until, reason) = (visit.until()?, visit.fields.get("reason"));
    if reason.chars().count() > MAX_REASON_CHARS {
        return Err(Refusal::bad_request(format_args!("A reason has at most {MAX_REASON_CHARS} letters.")));
    }
    let reason = Some(reason).filter(|reason| !reason.is_empty());
    Ok(match holds::pause(client, visit.home().map_err(conflict)?, until, reason).await? {
        Some(longer) => format!("Moves are already paused for longer, until {}.", moment(longer.until)),
        None => format!("No move begins until {}. Migrations under way go on.", moment(until)),
    })
}

async fn resume(visit: &Visit) -> Result<String, Refusal> {
    holds::resume(visit.client_for(Action::Pause)?, visit.home().map_err(conflict)?).await?;
    Ok("The pause has ended.".to_owned())
}

async fn start_maintenance(visit: &Visit, host: &HostEntry) -> Result<String, Refusal> {
    let client = visit.client_for(Action::StartMaintenance(host))?;
    let (order, name) = (visit.order(host), &host.name);
    let shown = visit.console.questions.outcome(&plan_name(&order));
    if !shown.is_some_and(|shown| shown.result.as_ref().is_ok_and(|answer| answer.is_yes)) {
        return Err(conflict(format_args!(
            "No current plan shows that {name} can be emptied. Look at it again."
        )));
    }
    if !visit.scene.situation.cluster.drains_on_cordon() {
        nodes::cordon(client, name).await.with_context(|| format!("cannot cordon {name}"))?;
    }
    nodes::annotate(client, &order).await.with_context(|| format!("cannot annotate {name}"))?;
    Ok(format!("The descheduler has been asked to empty {name}."))
}

async fn end_maintenance(visit: &Visit, host: &HostEntry) -> Result<String, Refusal> {
    let (client, name) = (visit.client_for(Action::EndMaintenance(host))?, &host.name);
    nodes::reopen(client, name).await.with_context(|| format!("cannot uncordon {name}"))?;
    Ok(format!("{name} takes workloads again. Migrations under way go on."))
}

fn kind_of(vm: &VmEntry) -> Kind {
    if vm.has_machine { Kind::VirtualMachine } else { Kind::VirtualMachineInstance }
}

fn conflict(why: impl ToString) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, why)
}
