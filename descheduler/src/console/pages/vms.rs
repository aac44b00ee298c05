//! The list of VMs, and what is to become of each.

use askama::Template;
use descheduler_core::model::{HostState, Level};
use descheduler_core::plan::HeldBy;
use descheduler_core::preview::VmEntry;

use super::Shown;
use crate::console::frame::Screen;
use crate::console::url;
use crate::console::visit::Visit;
use crate::console::widgets::{Column, Link, Meter, Pager, Remark, gib};
use crate::report::page::Tone;
use crate::report::text::to_target;

/// From this share of their time on, waiting vCPUs are marked.
const LONG_WAIT: f64 = 0.05;
const COLUMNS: [(&str, Option<&str>); 8] = [
    ("Name", Some("")),
    ("Namespace", None),
    ("Host", None),
    ("Size", Some("size")),
    ("CPU", Some("cpu")),
    ("Waits", Some("wait")),
    ("Level", None),
    ("Moves or stays", None),
];

#[derive(Template)]
#[template(path = "console/vms.html")]
struct VmsPage<'a> {
    query: &'a str,
    sort: &'a str,
    table: VmTable,
}

#[derive(Template)]
#[template(path = "console/vm_table.html")]
pub struct VmTable {
    columns: Vec<Column>,
    rows: Vec<VmRow>,
    pager: Pager,
}

struct VmRow {
    link: Link,
    namespace: Link,
    host: Link,
    size: String,
    cpu: Option<Meter>,
    wait: Remark,
    level: Level,
    fate: Remark,
}

impl VmTable {
    /// Sorted and cut into pages as the query says.
    pub fn new(visit: &Visit, mut vms: Vec<&VmEntry>) -> Self {
        let rank: Option<fn(&VmEntry) -> f64> = match visit.fields.get("sort") {
            "size" => Some(|vm| vm.size.bytes),
            "cpu" => Some(|vm| cpu(vm).map_or(-1.0, |meter| meter.now)),
            "wait" => Some(|vm| vm.wait.unwrap_or(-1.0)),
            _ => None,
        };
        if let Some(rank) = rank {
            vms.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
        }
        let (pager, shown) = Pager::of(visit, &vms);
        let row = |vm: &&VmEntry| VmRow {
            link: Link::new(&vm.key.name, url::vm(&vm.key)),
            namespace: Link::new(&vm.key.namespace, None),
            host: host(visit, vm.node.as_deref()),
            size: size(vm),
            cpu: cpu(vm),
            wait: wait(vm),
            level: vm.level,
            fate: fate(visit, vm),
        };
        Self { columns: Column::all(visit, &COLUMNS), rows: shown.iter().map(row).collect(), pager }
    }
}

pub fn host(visit: &Visit, name: Option<&str>) -> Link {
    Link::new(name.unwrap_or("–"), name.and_then(|name| visit.host_url(name)))
}

pub fn size(vm: &VmEntry) -> String {
    format!("{} vCPU, {}", vm.size.cores, gib(vm.size.bytes))
}

pub fn cpu(vm: &VmEntry) -> Option<Meter> {
    vm.used.map(|used| Meter::new(used.cores, vm.size.cores))
}

pub fn wait(vm: &VmEntry) -> Remark {
    match vm.wait {
        Some(wait) => {
            let tone = if wait >= LONG_WAIT { Tone::Warn } else { Tone::Plain };
            Remark::new(tone, format_args!("{:.1}%", 100.0 * wait))
        }
        None => Remark::new(Tone::Muted, "–"),
    }
}

/// Why it moves or stays, by the last plan.
pub fn fate(visit: &Visit, vm: &VmEntry) -> Remark {
    let scene = &visit.scene;
    let told = |tone, text: String| Remark::new(tone, visit.visibility.reason(&text, &vm.key.namespace));

    let is_its = |pod| vm.pod.as_ref() == Some(pod);

    let Some(node) = &vm.node else { return Remark::new(Tone::Warn, "Waits for a host") };
    if scene.inventory.host(node).is_some_and(|host| host.state == HostState::Down) {
        return Remark::new(Tone::Bad, "Its host is down");
    }
    if let Some(migration) = &vm.migration {
        return told(Tone::Cool, format!("Migrating{}", to_target(migration.target.as_deref())));
    }
    if let Some(it) = scene.recommendations().find(|it| is_its(&it.planned.pod)) {
        let target = to_target(it.planned.target.as_deref());
        return match (scene.waits_for_approval(it), it.hold.held_by == HeldBy::Level) {
            (true, _) => told(Tone::Warn, format!("Should move{target}, and waits for approval")),
            (false, true) => told(Tone::Cool, format!("Approved to move{target}")),
            (false, false) => told(Tone::Cool, format!("Should move{target}, but {}", it.hold)),
        };
    }
    if let Some(planned) = scene.planned().find(|planned| is_its(&planned.pod)) {
        let verb = if scene.is_automatic() { "About to move" } else { "Would move" };
        return told(Tone::Cool, format!("{verb}{}", to_target(planned.target.as_deref())));
    }
    if let Some(kept) = scene.plan.iter().flat_map(|plan| &plan.kept).find(|kept| is_its(&kept.pod)) {
        return told(Tone::Plain, format!("Stays: {}", kept.reason));
    }
    let is_emptied = scene.inventory.host(node).is_some_and(|host| host.state == HostState::Leaving);
    match (&vm.pinned_by, &scene.plan) {
        (Some(why), _) => told(Tone::Plain, format!("Stays: it cannot migrate ({why})")),
        (None, _) if is_emptied => Remark::new(Tone::Plain, "Waits for its turn to leave"),
        (None, _) if vm.level >= Level::Disabled => Remark::new(Tone::Plain, "Stays: its level is Disabled"),
        (None, Some(plan)) if plan.paused.is_none() => {
            Remark::new(Tone::Muted, "Stays: no move is called for")
        }
        (None, _) => Remark::new(Tone::Muted, "No plan is known"),
    }
}

pub fn show(visit: &Visit) -> Shown {
    let (query, sort) = (visit.fields.get("q"), visit.fields.get("sort"));
    let wanted = query.to_lowercase();
    let wanted = wanted.strip_prefix("vm/").unwrap_or(&wanted);
    let is_wanted = |vm: &&VmEntry| match wanted.split_once('/') {
        Some((namespace, name)) => *vm.key.namespace == *namespace && vm.key.name.contains(name),
        None => vm.key.name.contains(wanted) || *vm.key.namespace == *wanted,
    };
    let visible = visit.scene.inventory.vms.iter().filter(|vm| visit.visibility.vms_of(&vm.key.namespace));
    let table = VmTable::new(visit, visible.filter(is_wanted).collect());
    Screen::new("Virtual machines", &VmsPage { query, sort, table })
}
