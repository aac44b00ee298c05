//! The list of hosts, and a host's row wherever it is shown.

use askama::Template;
use descheduler_core::model::HostState;
use descheduler_core::plan::EvacuationState;
use descheduler_core::preview::HostEntry;

use super::Shown;
use crate::console::frame::Screen;
use crate::console::scene::Scene;
use crate::console::url;
use crate::console::visit::Visit;
use crate::console::widgets::{Column, Link, Meter, Pager, Remark, percent};
use crate::report::page::Tone;

#[derive(Template)]
#[template(path = "console/hosts.html")]
struct HostsPage<'a> {
    query: &'a str,
    sort: &'a str,
    table: HostTable,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "console/host_table.html")]
pub struct HostTable {
    pub columns: Vec<Column>,
    pub rows: Vec<HostRow>,
}

pub struct HostRow {
    pub link: Link,
    pub state: Remark,
    pub is_down: bool,
    pub cpu: Meter,
    pub memory: Meter,
    /// Whether those two show what is requested, for want of a measurement.
    pub is_requested: bool,
    pub requested_memory: Meter,
    pub vms: usize,
    pub peak_label: String,
}

pub const COLUMNS: [(&str, Option<&str>); 7] = [
    ("Host", Some("")),
    ("State", Some("state")),
    ("CPU", Some("cpu")),
    ("Peak CPU", Some("peak")),
    ("Memory", Some("memory")),
    ("Memory requested", Some("requested")),
    ("VMs", Some("vms")),
];

impl HostRow {
    pub fn new(scene: &Scene, host: &HostEntry) -> Self {
        Self {
            link: Link::new(&host.name, url::host(&host.name)),
            state: state(scene, host),
            is_down: host.state == HostState::Down,
            cpu: cpu(host),
            memory: memory(host),
            is_requested: host.used.is_none(),
            requested_memory: requested_memory(host),
            vms: host.vms.len(),
            peak_label: peak_label(host),
        }
    }

    pub fn peak(&self) -> String {
        self.cpu.peak.map_or("–".to_owned(), |peak| format!("{peak:.0}%"))
    }
}

pub fn cpu(host: &HostEntry) -> Meter {
    let peak = host.peak_cores.map(|cores| percent(cores, host.capacity.cores));
    match host.used {
        Some(used) => Meter { peak, ..Meter::new(used.cores, host.capacity.cores) },
        None => Meter::new(host.requested.cores, host.allocatable.cores),
    }
}

pub fn peak_label(host: &HostEntry) -> String {
    match host.peak_hours {
        160.. => "Week's peak".to_owned(),
        hours => format!("Peak in {hours} h"),
    }
}

pub fn memory(host: &HostEntry) -> Meter {
    match host.used {
        Some(used) => Meter::new(used.bytes, host.capacity.bytes),
        None => requested_memory(host),
    }
}

pub fn requested_memory(host: &HostEntry) -> Meter {
    Meter::new(host.requested.bytes, host.allocatable.bytes)
}

pub fn state(scene: &Scene, host: &HostEntry) -> Remark {
    let evacuation = scene.evacuations().iter().find(|it| it.node == host.name).map(|it| it.state);
    let is_drained = host.drainer.is_some() || scene.drains().iter().any(|it| it.node == host.name);
    match (host.state, evacuation) {
        (HostState::Down, _) => Remark::new(Tone::Bad, "Down"),
        (HostState::Ready, _) => Remark::new(Tone::Good, "Ready"),
        (HostState::Outdated, _) => Remark::new(Tone::Cool, "Due for update"),
        _ if is_drained => Remark::new(Tone::Warn, "Draining"),
        (HostState::Closed, _) => Remark::new(Tone::Cool, "Cordoned"),
        (HostState::Leaving, Some(EvacuationState::Empty)) => Remark::new(Tone::Cool, "In maintenance"),
        (HostState::Leaving, Some(EvacuationState::Blocked)) => Remark::new(Tone::Bad, "Emptying is blocked"),
        (HostState::Leaving, _) => Remark::new(Tone::Warn, "Emptying"),
    }
}

/// The worst first.
fn gravity(host: &HostEntry) -> f64 {
    match host.state {
        HostState::Down => 4.0,
        HostState::Leaving => 3.0,
        HostState::Closed => 2.0,
        HostState::Outdated => 1.0,
        HostState::Ready => 0.0,
    }
}

/// So that worker-2 comes before worker-10.
pub fn in_order(scene: &Scene) -> Vec<&HostEntry> {
    let mut hosts: Vec<&HostEntry> = scene.inventory.hosts.iter().collect();
    hosts.sort_by_key(|host| (host.name.split(|it: char| it.is_ascii_digit()).next(), host.name.len()));
    hosts
}

pub fn show(visit: &Visit) -> Shown {
    visit.require_cluster()?;
    let (query, sort) = (visit.fields.get("q"), visit.fields.get("sort"));
    let wanted = query.to_lowercase();
    let mut hosts = in_order(&visit.scene);
    hosts.retain(|host| host.name.contains(&wanted));
    let rank = |host: &HostEntry| match sort {
        "state" => gravity(host),
        "cpu" => cpu(host).now,
        "peak" => cpu(host).peak.unwrap_or_default(),
        "memory" => memory(host).now,
        "requested" => requested_memory(host).now,
        "vms" => host.vms.len() as f64,
        _ => 0.0,
    };
    hosts.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    let (pager, shown) = Pager::of(visit, &hosts);
    let rows = shown.iter().map(|host| HostRow::new(&visit.scene, host)).collect();
    let table = HostTable { columns: Column::all(visit, &COLUMNS), rows };
    Screen::new("Hosts", &HostsPage { query, sort, table, pager })
}
