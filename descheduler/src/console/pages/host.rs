//! One host.

use askama::Template;
use descheduler_core::model::HostState;
use descheduler_core::planner::Order;
use descheduler_core::preview::HostEntry;
use descheduler_core::preview::past::Subject;

use super::past::{self, Past};
use super::vms::VmTable;
use super::{Shown, history, hosts};
use crate::console::actions::Action;
use crate::console::frame::Screen;
use crate::console::scene::Scene;
use crate::console::url;
use crate::console::visit::Visit;
use crate::console::widgets::{Button, Meter, Remark, Tile, gib, sentence};
use crate::report::page::Tone;
use crate::report::text::count;

#[derive(Template)]
#[template(path = "console/host.html")]
struct HostPage<'a> {
    name: &'a str,
    state: Remark,
    buttons: Vec<Button>,
    remarks: Vec<Remark>,
    tiles: Vec<Tile>,
    past: Past,
    vms: VmTable,
    moves: String,
}

pub async fn show(visit: &Visit, host: &HostEntry) -> Shown {
    let scene = &visit.scene;
    let page = HostPage {
        name: &host.name,
        state: hosts::state(scene, host),
        buttons: buttons(visit, host).await,
        remarks: remarks(scene, host),
        tiles: tiles(host),
        past: past::of(visit, Subject::Node(host.name.clone())).await?,
        vms: VmTable::new(visit, host.vms.iter().map(|index| &scene.inventory.vms[*index]).collect()),
        moves: visit.draw(&history::excerpt(visit, |entry| entry.hosts().any(|name| *name == host.name)))?,
    };
    Screen::new(&host.name, &page)
}

async fn buttons(visit: &Visit, host: &HostEntry) -> Vec<Button> {
    let Some(node) = visit.scene.situation.cluster.node(&host.name) else { return Vec::new() };
    let (address, is_ordered) = (format!("{}/maintenance", url::host(&host.name)), Order::of(node).is_some());
    let mut buttons = Vec::new();
    if is_ordered || node.cordoned {
        let off = visit.off(Action::EndMaintenance(host)).await;
        buttons.push(Button::post(visit, "End maintenance", format_args!("{address}/end"), off).primary());
    }
    if host.state != HostState::Down {
        // Anyone who sees the host may see the plan. Its page says whether they can go on.
        buttons.push(Button::link(
            if is_ordered { "See what is left" } else { "Start maintenance…" },
            address,
            None,
        ));
    }
    buttons
}

fn remarks(scene: &Scene, host: &HostEntry) -> Vec<Remark> {
    let mut remarks = Vec::new();
    if host.state == HostState::Down {
        let remark = "The host does not answer. Its VMs can restart elsewhere only once it is fenced.";
        remarks.push(Remark::new(Tone::Bad, remark));
    }
    if host.state == HostState::Leaving {
        for evacuation in scene.evacuations().iter().filter(|it| it.node == host.name) {
            let tone = hosts::state(scene, host).span.tone;
            remarks.push(Remark::new(tone, format_args!("Maintenance: {}.", evacuation.message)));
        }
    }
    for drain in scene.drains().iter().filter(|it| it.node == host.name) {
        remarks.push(Remark::new(Tone::Warn, format_args!("Drained by {}: {}.", drain.by, drain.message)));
        for stuck in &drain.stuck {
            let remedy = sentence(&stuck.remedy);
            remarks.push(Remark::new(
                Tone::Bad,
                format_args!("{} cannot leave: {}. {remedy}", stuck.vm, stuck.why),
            ));
        }
    }
    let node = scene.situation.cluster.node(&host.name);
    if node.is_some_and(|node| node.ready && !scene.situation.settings.policy.covers(node)) {
        remarks.push(Remark::new(Tone::Cool, "The policy's nodeSelector leaves this host out."));
    }
    remarks
}

fn tiles(host: &HostEntry) -> Vec<Tile> {
    let (cpu, cores) = (hosts::cpu(host), host.capacity.cores);
    let mut tiles = match host.used {
        Some(used) => vec![
            Tile::metered("CPU", cpu, format!("{:.1} of {cores} cores in use", used.cores)),
            Tile::metered(
                "Memory",
                hosts::memory(host),
                format!("{} of {} in use", gib(used.bytes), gib(host.capacity.bytes)),
            ),
        ],
        None => vec![Tile::metered("CPU requested", cpu, "Its use is not measured.".to_owned())],
    };
    if let Some(peak) = cpu.peak {
        let meter = Meter { now: peak, after: None, peak: None };
        tiles.insert(
            1,
            Tile::metered(
                "Peak CPU",
                meter,
                format!("{}, with its present workloads", hosts::peak_label(host)),
            ),
        );
    }
    let free = gib((host.allocatable.bytes - host.requested.bytes).max(0.0));
    let detail = format!("by {} and other pods; {free} is free", count(host.vms.len(), "VM"));
    tiles.push(Tile::metered("Memory requested", hosts::requested_memory(host), detail));
    tiles
}
