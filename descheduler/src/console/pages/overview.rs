//! The cluster at a glance.

use askama::Template;
use descheduler_core::model::HostState;
use descheduler_core::plan::HeldBy;
use descheduler_core::preview::{HostEntry, VmEntry};

use super::attention::{self, Flight, Item};
use super::hosts::{self, HostRow, HostTable};
use super::{Shown, capacity, vms};
use crate::console::actions::Action;
use crate::console::frame::Screen;
use crate::console::scene::Scene;
use crate::console::url;
use crate::console::visit::Visit;
use crate::console::widgets::{Button, Choice, Column, Link, Meter, Tile, gib, moment, sentence};
use crate::report::number;
use crate::report::page::Tone;
use crate::report::text::count;

/// With more hosts than this, a map and the worst of them take the place of a card for each.
const MOST_CARDS: usize = 36;
/// Up to this many hosts, each card names its busiest VMs.
const MOST_DETAILED_CARDS: usize = 8;
const GOOD_SCORE: f64 = 99.0;
const NAMED_VMS: usize = 5;
const WORST_HOSTS: usize = 8;
const MOST_FLIGHTS: usize = 8;

#[derive(Template)]
#[template(path = "console/overview.html")]
struct OverviewPage {
    pause: Button,
    tiles: Vec<Tile>,
    needs: Vec<Item>,
    drains: Vec<Item>,
    flights: Vec<Flight>,
    more_flights: usize,
    summary: String,
    cards: Vec<Card>,
    map: Vec<Square>,
    worst: Option<HostTable>,
}

struct Card {
    host: HostRow,
    busiest: Vec<Resident>,
}

struct Resident {
    link: Link,
    remark: String,
}

/// A host on the map.
struct Square {
    url: String,
    title: String,
    /// Its CPU in tenths, up to ten.
    tenths: u8,
    /// That of its state.
    class: &'static str,
}

pub async fn show(visit: &Visit) -> Shown {
    let scene = &visit.scene;
    let mut hosts = hosts::in_order(scene);
    let mut needs = attention::needs(scene);
    let survival = survival(visit).await;
    if survival.value.span.tone == Tone::Bad {
        let what = "A host's failure would leave VMs without room".to_owned();
        needs.push(Item::new(Tone::Warn, what, "", "See capacity", "/capacity".to_owned()));
    }
    let mut flights = attention::flights(visit);
    let more_flights = flights.len().saturating_sub(MOST_FLIGHTS);
    flights.truncate(MOST_FLIGHTS);

    let mut page = OverviewPage {
        pause: pause_button(visit).await,
        tiles: [score(scene), mode(scene), survival].into_iter().chain(totals(scene)).collect(),
        needs,
        drains: attention::drains(scene),
        flights,
        more_flights,
        summary: summary(scene),
        cards: Vec::new(),
        map: Vec::new(),
        worst: None,
    };
    if hosts.len() <= MOST_CARDS {
        let named = if hosts.len() <= MOST_DETAILED_CARDS { NAMED_VMS } else { 0 };
        page.cards = hosts.iter().map(|host| card(scene, host, named)).collect();
    } else {
        page.map = hosts.iter().map(|host| square(scene, host)).collect();
        let rank = |host: &HostEntry| {
            (host.state == HostState::Down, !host.state.is_open(), hosts::cpu(host).now as u32)
        };
        hosts.sort_by_key(|host| std::cmp::Reverse(rank(host)));
        let rows = hosts.iter().take(WORST_HOSTS).map(|host| HostRow::new(scene, host)).collect();
        let columns = Column::all(visit, &hosts::COLUMNS.map(|(label, _)| (label, None)));
        page.worst = Some(HostTable { columns, rows });
    }
    Screen::new("Overview", &page)
}

fn summary(scene: &Scene) -> String {
    let hosts = &scene.inventory.hosts;
    let open = hosts.iter().filter(|host| host.state.is_open()).count();
    format!(
        "{} of {} take workloads · {}",
        number(open),
        number(hosts.len()),
        count(scene.inventory.vms.len(), "VM")
    )
}

/// The share of the VMs' time in which none waited for CPU.
fn score(scene: &Scene) -> Tile {
    const LABEL: &str = "Score";
    let score = scene.stored.status.score.as_ref().map(|scores| scores.cluster).unwrap_or_default();
    let Some(hour) = score.hour else {
        return Tile::new(
            LABEL,
            Tone::Muted,
            "Not known",
            "An installed descheduler works it out from Prometheus.",
        );
    };
    let longer = [("day", score.day), ("week", score.week)];
    let longer: String =
        longer.iter().filter_map(|(span, it)| Some(format!(", {}% in the {span}", (*it)?))).collect();
    let tone = if hour >= GOOD_SCORE { Tone::Good } else { Tone::Warn };
    let detail = format!("of VM time had no contention in the last hour{longer}.");
    Tile::new(LABEL, tone, format_args!("{hour}%"), detail).leading_to("/vms?sort=wait")
}

fn mode(scene: &Scene) -> Tile {
    let (mode, detail) = match &scene.home {
        None if scene.is_saved => ("Snapshot", "Plans are previews. Nothing can be changed from here."),
        None => ("Not installed", "No descheduler was found, so nothing moves."),
        Some(home) if home.is_automatic => ("Automatic", "No pause or window holds all moves."),
        Some(home) if home.is_occasional => ("Scheduled", "It moves workloads whenever its Job runs."),
        Some(_) => ("Predictive", "It plans, and moves nothing."),
    };
    let Some(hold) = scene.hold() else { return Tile::new("Mode", Tone::Plain, mode, detail) };
    let until = hold.until.map(|until| format!(", until {}", moment(until))).unwrap_or_default();
    let held = if hold.held_by == HeldBy::Pause { "paused" } else { "held" };
    Tile::new(
        "Mode",
        Tone::Warn,
        format_args!("{mode}, {held}"),
        format_args!("{}{until}.", sentence(&hold.why)),
    )
}

async fn survival(visit: &Visit) -> Tile {
    const LABEL: &str = "If a host fails";
    let tile = match capacity::verdict(visit).await {
        Some(it) if it.tone == Tone::Good => Tile::new(LABEL, it.tone, "Has room", &it),
        Some(it) if it.tone == Tone::Bad => Tile::new(LABEL, it.tone, "No room", &it),
        Some(it) => Tile::new(LABEL, Tone::Warn, "Not proven", &it),
        None => Tile::new(LABEL, Tone::Muted, "Not known yet", "It is being worked out."),
    };
    tile.leading_to("/capacity")
}

/// Of the hosts that are up. A host without a measurement would look idle, so it counts on neither side.
fn totals(scene: &Scene) -> [Tile; 2] {
    let is_measured = scene.is_measured();
    let (mut cores, mut all_cores, mut bytes, mut all_bytes) = (0.0, 0.0, 0.0, 0.0);
    for host in scene.inventory.hosts.iter().filter(|host| host.state != HostState::Down) {
        let (taken, whole) = match host.used {
            Some(used) => (used, host.capacity),
            None if is_measured => continue,
            None => (host.requested, host.allocatable),
        };
        cores += taken.cores;
        all_cores += whole.cores;
        bytes += taken.bytes;
        all_bytes += whole.bytes;
    }
    let verb = if is_measured { "in use" } else { "requested" };

    let of_cores =
        format!("{} of {} cores {verb}", number(cores.round() as usize), number(all_cores as usize));
    [
        Tile::metered("CPU", Meter::new(cores, all_cores), of_cores),
        Tile::metered(
            "Memory",
            Meter::new(bytes, all_bytes),
            format!("{} of {} {verb}", gib(bytes), gib(all_bytes)),
        ),
    ]
}

fn card(scene: &Scene, host: &HostEntry, named: usize) -> Card {
    let cores = |vm: &VmEntry| vm.used.map_or(0.0, |used| used.cores);
    let mut residents: Vec<&VmEntry> = host.vms.iter().map(|index| &scene.inventory.vms[*index]).collect();
    residents.sort_by(|a, b| cores(b).total_cmp(&cores(a)));
    let resident = |vm: &VmEntry| Resident {
        link: Link::new(&vm.key, url::vm(&vm.key)),
        remark: match (&vm.migration, vm.used) {
            (Some(_), _) => "migrating".to_owned(),
            (None, Some(used)) => format!("{:.1} cores", used.cores),
            (None, None) => vms::size(vm),
        },
    };
    Card {
        host: HostRow::new(scene, host),
        busiest: residents.into_iter().take(named).map(resident).collect(),
    }
}

fn square(scene: &Scene, host: &HostEntry) -> Square {
    let (state, cpu) = (hosts::state(scene, host).span, hosts::cpu(host).now);
    Square {
        url: url::host(&host.name),
        title: format!("{}: {state}, CPU {cpu:.0}%, {}", host.name, count(host.vms.len(), "VM")),
        tenths: (cpu / 10.0).round().min(10.0) as u8,
        class: match host.state {
            HostState::Down => "down",
            state if state.is_open() => "open",
            _ => "closed",
        },
    }
}

pub async fn pause_button(visit: &Visit) -> Button {
    let off = visit.off(Action::Pause).await;
    if visit.scene.hold().is_some_and(|hold| hold.held_by == HeldBy::Pause) {
        Button::post(visit, "Resume moves", "/resume", off).primary()
    } else {
        Button::link("Pause moves…", "/pause".to_owned(), off)
    }
}

#[derive(Template)]
#[template(path = "console/pause.html")]
struct PausePage<'a> {
    secret: &'a str,
    length: Choice,
    off: Option<String>,
}

pub async fn ask_about_pause(visit: &Visit) -> Shown {
    let options =
        &[("30m", "30 minutes"), ("1h", "1 hour"), ("4h", "4 hours"), ("1d", "1 day"), ("7d", "7 days")];
    let length = Choice { label: "For", name: "for", options, chosen: "1h".to_owned() };
    let off = visit.off(Action::Pause).await;
    Screen::new("Pause moves", &PausePage { secret: &visit.viewer.form_secret, length, off })
}
