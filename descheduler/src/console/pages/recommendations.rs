//! The moves that wait, each with what it would do to both hosts.

use askama::Template;
use descheduler_core::plan::{HeldBy, Move, Recommendation};
use descheduler_core::preview::{Amounts, HostEntry};

use super::{Shown, overview, vms};
use crate::console::actions::Action;
use crate::console::frame::Screen;
use crate::console::visit::Visit;
use crate::console::widgets::{Button, Choice, Link, Meter, Pager, Remark, moment, percent, sentence};
use crate::report::page::Tone;

const MOST_PLANNED: usize = 50;

#[derive(Template)]
#[template(path = "console/recommendations.html")]
struct RecommendationsPage {
    pause: Option<Button>,
    is_known: bool,
    held: Vec<MoveCard>,
    pager: Pager,
    /// Those that wait for approval and that the descheduler has not published.
    unlisted: usize,
    planned_title: &'static str,
    planned: Vec<MoveCard>,
    more_planned: usize,
}

#[derive(Template)]
#[template(path = "console/move.html")]
pub struct MoveCard {
    id: String,
    workload: Link,
    size: String,
    reason: String,
    waits: Vec<Remark>,
    sides: [Side; 2],
    button: Option<Button>,
}

/// The source or the target.
struct Side {
    role: &'static str,
    host: Link,
    load: Option<Change>,
}

struct Change {
    cpu: Meter,
    memory: Meter,
    is_requested: bool,
}

pub async fn show(visit: &Visit) -> Shown {
    let (scene, visibility) = (&visit.scene, &visit.visibility);
    let visible: Vec<&Recommendation> =
        scene.recommendations().filter(|it| visibility.moves_of(&it.planned)).collect();
    let (pager, shown) = Pager::of(visit, &visible);
    let mut held = Vec::new();
    for recommended in shown {
        held.push(MoveCard::held(visit, recommended).await);
    }
    let cycle = scene.stored.status.last_cycle.as_ref().filter(|_| visibility.every_name());
    let unlisted = cycle.map_or(0, |cycle| {
        let listed = cycle.recommendations.iter().filter(|it| it.needs_approval).count();
        cycle.to_approve.map_or(0, |all| all.get().saturating_sub(listed))
    });
    let planned: Vec<&Move> = scene.planned().filter(|planned| visibility.moves_of(planned)).collect();
    let page = RecommendationsPage {
        pause: if visibility.every_name() { Some(overview::pause_button(visit).await) } else { None },
        is_known: scene.plan.is_some() || scene.stored.status.last_cycle.is_some(),
        held,
        pager,
        unlisted,
        planned_title: if scene.is_automatic() { "About to be made" } else { "What Automatic mode would do" },
        more_planned: planned.len().saturating_sub(MOST_PLANNED),
        planned: planned.into_iter().take(MOST_PLANNED).map(|it| MoveCard::new(visit, it)).collect(),
    };
    Screen::new("Recommendations", &page)
}

impl MoveCard {
    pub fn new(visit: &Visit, planned: &Move) -> Self {
        let key = planned.vm();
        let vm = key.as_ref().and_then(|key| visit.scene.inventory.vm(key));
        Self {
            id: planned.id.to_string(),
            workload: match &key {
                Some(key) => Link::new(key, visit.vm_url(key)),
                None => Link::new(format_args!("pod/{}", planned.pod), None),
            },
            size: match vm {
                Some(vm) if visit.visibility.vms_of(&vm.key.namespace) => vms::size(vm),
                Some(_) => String::new(),
                None if planned.loses_local_data => "restarts without its local data".to_owned(),
                None if planned.finished => "is cleaned up".to_owned(),
                None => "restarts".to_owned(),
            },
            reason: sentence(&visit.visibility.reason(&planned.reason, &planned.pod.namespace)),
            waits: Vec::new(),
            sides: [
                side(visit, "From", planned, Some(&planned.node), -1.0),
                side(visit, "To", planned, planned.target.as_deref(), 1.0),
            ],
            button: None,
        }
    }

    pub async fn held(visit: &Visit, recommended: &Recommendation) -> Self {
        let planned = &recommended.planned;
        let mut card = Self::new(visit, planned);
        let address = format!("/recommendations/{}", planned.id);
        if let Some(until) = visit.scene.approvals_of(planned).map(|approval| approval.expires).max() {
            card.waits.push(Remark::new(Tone::Good, format_args!("Approved until {}", moment(until))));
            let off = visit.off(Action::Withdraw).await;
            card.button = Some(Button::post(visit, "Withdraw", format_args!("{address}/withdraw"), off));
        } else if visit.scene.waits_for_approval(recommended) {
            card.waits.push(Remark::new(Tone::Warn, "Waits for approval"));
            let options = &[("1h", "1 hour"), ("12h", "12 hours"), ("1d", "1 day"), ("7d", "7 days")];
            let length = Choice { label: "For", name: "for", options, chosen: "1h".to_owned() };
            let off = visit.off(Action::Approve).await;
            let button = Button::post(visit, "Approve", format_args!("{address}/approve"), off);
            card.button = Some(button.primary().choosing(length));
        }
        if recommended.hold.held_by != HeldBy::Level {
            let hold = visit.visibility.reason(&recommended.hold.to_string(), &planned.pod.namespace);
            card.waits.push(Remark::new(Tone::Cool, sentence(&hold)));
        }
        card
    }
}

/// `sign` is 1 for the host that gains the workload, and -1 for the one that loses it.
fn side(visit: &Visit, role: &'static str, planned: &Move, name: Option<&str>, sign: f64) -> Side {
    let host = name.and_then(|name| visit.scene.inventory.host(name)).filter(|_| visit.visibility.cluster);
    Side {
        role,
        host: name.map_or_else(|| Link::new("wherever it fits", None), |name| vms::host(visit, Some(name))),
        load: host.and_then(|host| change(visit, planned, host, sign)),
    }
}

/// By this move alone, at the present load. It goes by requests unless both the host and the VM are measured.
fn change(visit: &Visit, planned: &Move, host: &HostEntry, sign: f64) -> Option<Change> {
    let meter = |now: f64, own: f64, whole: f64| Meter {
        after: Some(percent((now + sign * own).max(0.0), whole)),
        ..Meter::new(now, whole)
    };
    let own = planned.vm().and_then(|key| visit.scene.inventory.vm(&key)?.used);
    let measured = host.used.zip(own);
    let (now, own, whole) = match measured {
        Some((used, own)) => (used, own, host.capacity),
        None => {
            let requests = visit.scene.situation.cluster.pod(&planned.pod)?.requests();
            (host.requested, Amounts::of(requests), host.allocatable)
        }
    };
    Some(Change {
        cpu: meter(now.cores, own.cores, whole.cores),
        memory: meter(now.bytes, own.bytes, whole.bytes),
        is_requested: measured.is_none(),
    })
}
