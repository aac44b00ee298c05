//! What needs a person now, and what is under way.

use descheduler_core::model::HostState;
use descheduler_core::plan::{DrainState, EvacuationState};
use jiff::SignedDuration;

use super::{hosts, vms};
use crate::console::scene::Scene;
use crate::console::url;
use crate::console::visit::Visit;
use crate::console::widgets::{Link, Remark, age, sentence};
use crate::report::name_of;
use crate::report::page::Tone;
use crate::report::text::count;

/// Of each kind. A last line counts the rest.
const MOST_LISTED: usize = 5;
const RECENT: SignedDuration = SignedDuration::from_hours(1);

pub struct Item {
    pub what: Remark,
    pub detail: String,
    pub link: Link,
}

impl Item {
    pub fn new(tone: Tone, what: String, detail: &str, label: &str, url: String) -> Self {
        Self { what: Remark::new(tone, what), detail: sentence(detail), link: Link::new(label, url) }
    }

    fn of_host(tone: Tone, what: String, detail: &str, host: &str) -> Self {
        Self::new(tone, what, detail, "See the host", url::host(host))
    }
}

/// The gravest first.
pub fn needs(scene: &Scene) -> Vec<Item> {
    let status = &scene.stored.status;
    let mut items = Vec::new();
    let standstill = status.paused.as_ref().or(scene.plan.as_ref().and_then(|plan| plan.paused.as_ref()));
    let failure = status.last_cycle.as_ref().and_then(|it| it.strategy_failure().or(it.cut_short.as_deref()));
    let troubles = [
        ("The descheduler has stopped moving workloads", standstill.map(|pause| &*pause.message)),
        ("The last cycle failed", failure),
    ];
    for (what, why) in troubles {
        if let Some(why) = why {
            items.push(Item {
                what: Remark::new(Tone::Bad, what),
                detail: sentence(why),
                link: Link::new("", None),
            });
        }
    }
    items.extend(shortened(lost_hosts(scene), "/hosts?sort=state"));
    items.extend(shortened(stuck_hosts(scene), "/hosts?sort=state"));
    items.extend(shortened(pending_vms(scene), "/vms"));
    items.extend(shortened(overloaded_hosts(scene), "/hosts?sort=cpu"));
    if let Some(broken) = status.broken_rules.as_ref().filter(|broken| broken.vms > 0) {
        let what = format!("A required rule is broken for {}", count(broken.vms, "VM"));
        let first = broken.first.first().map_or("", String::as_str);
        items.push(Item::new(Tone::Warn, what, first, "See the rules", "/rules".to_owned()));
    }
    items.extend(shortened(failed_moves(scene), "/history"));
    if let waiting @ 1.. = scene.recommendations().filter(|it| scene.waits_for_approval(it)).count() {
        let what = format!("Waiting for approval: {}", count(waiting, "move"));
        items.push(Item::new(Tone::Warn, what, "", "Review", "/recommendations".to_owned()));
    }
    items
}

fn shortened(mut items: Vec<Item>, url: &str) -> Vec<Item> {
    if items.len() > MOST_LISTED + 1 {
        let what = format!("And {} more like these", items.len() - MOST_LISTED);
        items.truncate(MOST_LISTED);
        items.push(Item::new(Tone::Muted, what, "", "See all", url.to_owned()));
    }
    items
}

fn lost_hosts(scene: &Scene) -> Vec<Item> {
    let mut items = Vec::new();
    for host in scene.inventory.hosts.iter().filter(|host| host.state == HostState::Down) {
        let since = scene.situation.cluster.node(&host.name).and_then(|node| node.down_since);
        let what = match since {
            Some(since) => format!("{} has been down for {}", host.name, age(since, scene.situation.now)),
            None => format!("{} is down", host.name),
        };
        let detail = match host.vms.len() {
            0 => "No VM is on it.".to_owned(),
            vms => {
                format!("It holds {}, which can restart elsewhere only once it is fenced.", count(vms, "VM"))
            }
        };
        items.push(Item::of_host(Tone::Bad, what, &detail, &host.name));
    }
    items
}

fn stuck_hosts(scene: &Scene) -> Vec<Item> {
    let mut items = Vec::new();
    for it in scene.evacuations() {
        if matches!(it.state, EvacuationState::Blocked | EvacuationState::NotCordoned) {
            items.push(Item::of_host(
                Tone::Bad,
                format!("{} cannot be emptied", it.node),
                &it.message,
                &it.node,
            ));
        }
    }
    for drain in scene.drains().iter().filter(|drain| drain.state == DrainState::Stuck) {
        let what = format!("The drain of {} by {} is stuck", drain.node, drain.by);
        items.push(Item::of_host(Tone::Bad, what, &drain.message, &drain.node));
    }
    items
}

fn pending_vms(scene: &Scene) -> Vec<Item> {
    let cluster = &scene.situation.cluster;
    let mut items = Vec::new();
    for vm in scene.inventory.vms.iter().filter(|vm| vm.node.is_none()) {
        if vm.pod.as_ref().and_then(|pod| cluster.pod(pod)).is_some_and(|pod| cluster.waits_to_start(pod)) {
            let what = format!("{} finds no host to start on", vm.key);
            items.push(Item::new(Tone::Warn, what, "", "See why", url::vm(&vm.key)));
        }
    }
    items
}

/// Those that nothing is about to relieve.
fn overloaded_hosts(scene: &Scene) -> Vec<Item> {
    let limit = scene.situation.settings.policy.cpu_limit();
    let mut items = Vec::new();
    for host in scene.inventory.hosts.iter().filter(|host| host.used.is_some()) {
        let cpu = hosts::cpu(host).now;
        if cpu <= limit || host.vms.iter().any(|vm| scene.inventory.vms[*vm].migration.is_some()) {
            continue;
        }
        let is_planned = scene.planned().any(|planned| planned.node == host.name);
        let detail = match (is_planned, scene.is_automatic()) {
            (true, true) => continue,
            (true, false) => "Automatic mode would relieve it.",
            _ if scene.recommendations().any(|it| it.planned.node == host.name) => {
                "A move that would relieve it waits."
            }
            _ => "The last plan has no move that relieves it.",
        };
        items.push(Item::of_host(
            Tone::Warn,
            format!("{} is at {cpu:.0}% of its CPU", host.name),
            detail,
            &host.name,
        ));
    }
    items
}

fn failed_moves(scene: &Scene) -> Vec<Item> {
    let mut items = Vec::new();
    for record in scene.situation.history.records().iter().rev() {
        let is_recent = record.ended.is_some_and(|ended| scene.situation.now.duration_since(ended) < RECENT);
        if let Some(why) = record.outcome.failure().filter(|_| is_recent) {
            let what = format!("The move of {} failed", name_of(&record.made));
            items.push(Item::new(Tone::Warn, what, why, "See the history", "/history".to_owned()));
        }
    }
    items
}

/// The hosts that are being emptied, by us or by others.
pub fn drains(scene: &Scene) -> Vec<Item> {
    let mut items = Vec::new();
    for it in scene.evacuations() {
        if matches!(it.state, EvacuationState::Emptying | EvacuationState::Waiting) {
            let what = format!("Emptying {}", it.node);
            items.push(Item::of_host(Tone::Cool, what, &it.message, &it.node));
        }
    }
    for drain in scene.drains().iter().filter(|drain| drain.state != DrainState::Stuck) {
        let what = format!("Draining {}: {} left", drain.node, count(drain.left, "VM"));
        items.push(Item::of_host(
            Tone::Cool,
            what,
            &format!("By {}; {}", drain.by, drain.message),
            &drain.node,
        ));
    }
    shortened(items, "/hosts?sort=state")
}

pub struct Flight {
    pub vm: Link,
    pub from: Link,
    pub to: Link,
    pub phase: &'static str,
    pub age: String,
}

pub fn flights(visit: &Visit) -> Vec<Flight> {
    let mut flights = Vec::new();
    for vm in &visit.scene.inventory.vms {
        let Some(migration) = &vm.migration else { continue };
        flights.push(Flight {
            vm: Link::new(&vm.key, url::vm(&vm.key)),
            from: vms::host(visit, vm.node.as_deref()),
            to: vms::host(visit, migration.target.as_deref().or(Some("not yet known"))),
            phase: if migration.is_copying { "Copying" } else { "Preparing" },
            age: migration.since.map(|since| age(since, visit.scene.situation.now)).unwrap_or_default(),
        });
    }
    flights
}
