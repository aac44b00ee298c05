//! One VM.

use anyhow::{Context, Result};
use askama::Template;
use descheduler_core::model::Key;
use descheduler_core::preview::past::Subject;
use descheduler_core::preview::{VmEntry, explain, explain_pending};

use super::past::{self, Past};
use super::recommendations::MoveCard;
use super::{Shown, history, vms};
use crate::console::actions::Action;
use crate::console::frame::Screen;
use crate::console::questions::{Answer, Kind};
use crate::console::scene::Scene;
use crate::console::url;
use crate::console::visit::Visit;
use crate::console::widgets::{Answered, Button, Choice, Link, Meter, Remark, Tile, gib};
use crate::report;
use crate::report::page::Tone;

const LEVELS: &[(&str, &str)] =
    &[("", "Inherited"), ("Automatic", "Automatic"), ("Manual", "Manual"), ("Disabled", "Disabled")];
/// The sections of an explanation that this page shows in its own way.
const SHOWN_OTHERWISE: [&str; 3] = ["Its move", "Its recommended move", "Its recent moves"];

#[derive(Template)]
#[template(path = "console/vm.html")]
struct VmPage<'a> {
    key: &'a Key,
    host: Link,
    fate: Remark,
    level: Button,
    tiles: Vec<Tile>,
    past: Past,
    card: Option<MoveCard>,
    explanation: Option<Answered>,
    moves: String,
}

pub async fn show(visit: &Visit, vm: &VmEntry) -> Shown {
    let chosen = vm.own_level.map(|level| level.to_string()).unwrap_or_default();
    let choice = Choice { label: "Level", name: "level", options: LEVELS, chosen };
    let off = visit.off(Action::SetLevel(vm)).await;
    let level =
        Button::post(visit, "Set level", format_args!("{}/level", url::vm(&vm.key)), off).choosing(choice);
    // It names the neighbours, and what is on the other hosts.
    let explanation = match vm.pod.clone().filter(|_| visit.visibility.cluster) {
        Some(pod) => {
            let name = format!("explain {pod}");
            let reply = visit.ask(Kind::Planning, name, move |scene, _| work_out(scene, &pod)).await;
            Some(Answered::new(visit, &reply)?)
        }
        None => None,
    };
    let moves = history::excerpt(visit, |entry| entry.record.made.vm().as_ref() == Some(&vm.key));
    let page = VmPage {
        key: &vm.key,
        host: vms::host(visit, vm.node.as_deref()),
        fate: vms::fate(visit, vm),
        level,
        tiles: tiles(vm),
        past: past::of(visit, Subject::Vm(vm.key.clone())).await?,
        card: card(visit, vm).await,
        explanation,
        moves: visit.draw(&moves)?,
    };
    Screen::new(&vm.key, &page)
}

async fn card(visit: &Visit, vm: &VmEntry) -> Option<MoveCard> {
    let pod = vm.pod.as_ref()?;
    let recommended = visit.scene.recommendations().find(|it| it.planned.pod == *pod);
    if let Some(recommended) = recommended {
        return Some(MoveCard::held(visit, recommended).await);
    }
    visit.scene.planned().find(|it| it.pod == *pod).map(|planned| MoveCard::new(visit, planned))
}

fn tiles(vm: &VmEntry) -> Vec<Tile> {
    let (cores, bytes) = (vm.size.cores, vm.size.bytes);

    let mut tiles = match vm.used {
        Some(used) => vec![
            Tile::metered(
                "CPU",
                Meter::new(used.cores, cores),
                format!("{:.1} of {cores} vCPUs in use", used.cores),
            ),
            Tile::metered(
                "Memory",
                Meter::new(used.bytes, bytes),
                format!("{} of {} in use", gib(used.bytes), gib(bytes)),
            ),
        ],
        None => vec![Tile::new("Size", Tone::Plain, vms::size(vm), "Its use is not measured.")],
    };
    let detail =
        if vm.wait.is_some() { "of their time, its vCPUs wait to run" } else { "It is not measured." };
    tiles.push(Tile { value: vms::wait(vm), ..Tile::new("Waiting", Tone::Plain, "", detail) });
    let source = if vm.own_level.is_some() { "It is the VM's own." } else { "It is inherited." };
    tiles.push(Tile::new("Level", Tone::Plain, vm.level, source));
    tiles
}

fn work_out(scene: &Scene, pod: &Key) -> Result<Answer> {
    let situation = &scene.situation;
    if let Some(pending) = explain_pending(&situation.input(), pod) {
        return Ok(report::pending(situation, &pending).into());
    }
    let standing: Vec<_> = scene.recommendations().cloned().collect();
    let explanation = explain(&situation.input().recommending(&standing), pod).context("it is on no host")?;
    let mut page = report::workload(situation, &explanation);
    page.sections.retain(|section| !SHOWN_OTHERWISE.contains(&&*section.title.to_string()));
    Ok(page.into())
}
