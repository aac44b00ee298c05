//! A round of maintenance, before and after.

use std::collections::BTreeMap;

use descheduler_core::{
    model::{Cluster, Name, Stage},
    planner::{Blocker, Roll, Survival, Turn},
};
use serde::Serialize;

use super::{
    Situation, figure, listed,
    moves::{self, TrackedMove},
    new_page, notices, number,
    page::{Block, Cell, Group, Page, Slot, Span, Table, Tone},
    plain,
    text::count,
    toned, workloads,
};

const TITLE: &str = "A round of maintenance";
/// More hosts than this are counted, and not named.
const MOST_NAMED: usize = 4;

/// How far a round has got.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RollProgress {
    /// Why it stopped, unless it has ended.
    pub stopped_because: Option<String>,
    pub hosts: BTreeMap<Name, Stage>,
    pub moves: Vec<TrackedMove>,
}

pub fn rehearsed(situation: &Situation, roll: &Roll) -> Page {
    let mut page = new_page(TITLE, verdict(roll), situation);
    describe(&mut page, &situation.cluster, roll);
    page
}

/// What `evacuate --roll` is about to do.
pub fn proposed(address: &str, cluster: &Cluster, roll: &Roll) -> Page {
    let mut page = Page::new(TITLE, verdict(roll), address);
    describe(&mut page, cluster, roll);
    page
}

pub fn results(address: &str, roll: &Roll, progress: &RollProgress) -> Page {
    let done = progress.hosts.values().filter(|stage| **stage == Stage::Done).count();
    let (hosts, made) = (count(progress.hosts.len(), "host"), count(progress.moves.len(), "move"));
    let verdict = match &progress.stopped_because {
        None => {
            Span::new(Tone::Good, format_args!("The round over {hosts} has ended, after {made} in this run."))
        }
        Some(why) => Span::new(Tone::Bad, format_args!("Stopped with {done} of {hosts} done, as {why}.")),
    };
    let mut page = Page::new(TITLE, verdict, address);
    if progress.stopped_because.is_none() {
        page.notices.extend(afterwards(roll));
    }
    let row = |(node, stage): (&Name, &Stage)| vec![plain(node), state(*stage)];
    page.table("Hosts", Table::new(&["Host", "State"], progress.hosts.iter().map(row)));
    page.section("Moves", moves::table(&progress.moves));
    page
}

/// `40 s`, `12 min`, `3 h 5 min`.
pub fn length(seconds: u64) -> String {
    match (seconds + 30) / 60 {
        _ if seconds < 60 => format!("{seconds} s"),
        minutes @ ..60 => format!("{minutes} min"),
        minutes => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}

pub fn named(nodes: &[Name]) -> String {
    if nodes.len() > MOST_NAMED { count(nodes.len(), "host") } else { listed(nodes) }
}

fn state(stage: Stage) -> Cell {
    match stage {
        Stage::Pending => toned(Tone::Muted, "not begun"),
        Stage::Emptying => toned(Tone::Warn, "taken out of service, and not patched"),
        Stage::Patching => toned(Tone::Warn, "empty and cordoned; its patch has begun"),
        Stage::Patched => toned(Tone::Warn, "patched and still cordoned, as it is not back yet"),
        Stage::Done => toned(Tone::Good, "patched"),
    }
}

fn verdict(roll: &Roll) -> Span {
    let hosts = count(roll.turns.iter().map(|turn| turn.nodes.len()).sum(), "host");
    let blockers = count(roll.blockers.len(), "blocker");
    if roll.blockers.iter().any(|blocker| blocker.lasts) {
        return Span::new(
            Tone::Bad,
            format_args!("A round over {hosts} would not finish: it has {blockers}."),
        );
    }
    if !roll.blockers.is_empty() {
        return Span::new(
            Tone::Warn,
            format_args!("A round over {hosts} would have to wait for {blockers}."),
        );
    }
    let takes = match workloads::summary(roll.moves()) {
        summary if summary.is_empty() => "no move".to_owned(),
        summary => format!("{summary}, in about {} plus the patching", length(roll.seconds())),
    };
    Span::new(Tone::Good, format_args!("A round over {hosts} takes {takes}."))
}

fn describe(page: &mut Page, cluster: &Cluster, roll: &Roll) {
    page.notices.extend(notices(None, &roll.notes));
    if !roll.done.is_empty() {
        page.notices.push(format!("This round is under way. Already done: {}", named(&roll.done)).into());
    }
    let turns_in_which = |holds: fn(&Turn) -> bool| roll.turns.iter().filter(|turn| holds(turn)).count();
    if let turns @ 1.. = turns_in_which(|turn| turn.peak.as_ref().is_some_and(|peak| peak.is_over_limit)) {
        page.notices.push(Span::new(
            Tone::Warn,
            format_args!("A host would be overloaded in {}", count(turns, "turn")),
        ));
    }
    if let turns @ 1.. = turns_in_which(|turn| matches!(turn.failure, Survival::NotSurvived(_))) {
        let warning =
            format!("In {}, a host's failure could leave workloads without room", count(turns, "turn"));
        page.notices.push(Span::new(Tone::Warn, warning));
    }
    let spare = match roll.spare_hosts {
        0 => "Some host cannot be spared until room has been made for its workloads".to_owned(),
        hosts => format!("The cluster has the room to spare {} at a time", count(hosts, "host")),
    };
    page.notices.push(Span::new(Tone::Muted, spare));
    page.notices.extend(afterwards(roll).filter(|_| roll.blockers.is_empty()));

    let migrations = roll.moves().filter(|made| made.method.migrates()).count();
    page.figures.push(figure("Turns", number(roll.turns.len()), "each waits for the one before"));
    page.figures.push(figure("Migrations", number(migrations), format!("for {}", count(roll.vms, "VM"))));
    page.figures.push(figure("Time", length(roll.seconds()), "plus the patching"));
    page.section("Blockers", blockers(cluster, &roll.blockers));
    page.section("Timeline", [Block::Schedule(schedule(roll))]);
    page.table("Turns", turns(roll));
    page.table("Moves", moves_by_turn(roll));
}

fn afterwards(roll: &Roll) -> Option<Span> {
    let last = named(&roll.turns.last()?.nodes);
    Some(Span::new(Tone::Muted, format_args!("The last turn leaves {last} empty. {}", roll.afterwards)))
}

/// A group for each remedy.
fn blockers(cluster: &Cluster, blockers: &[Blocker]) -> Vec<Block> {
    let mut groups = BTreeMap::<(bool, &str), Vec<Vec<Cell>>>::new();
    for blocker in blockers {
        let pod = blocker.pod.as_ref();
        groups.entry((!blocker.lasts, &blocker.remedy)).or_default().push(vec![
            toned(Tone::Strong, pod.map(|pod| workloads::name(cluster, pod)).unwrap_or_default()),
            plain(pod.map_or("", |pod| &pod.namespace)),
            plain(blocker.node.as_deref().unwrap_or_default()),
            plain(&blocker.why),
        ]);
    }
    let group = |((passes, remedy), rows): ((bool, &str), Vec<Vec<Cell>>)| {
        let (tone, title) =
            if passes { (Tone::Warn, "Would hold it up") } else { (Tone::Bad, "Would stop it") };
        Block::Group(Group {
            title: Span::new(tone, format_args!("{title} ({})", number(rows.len()))),
            advice: Some(remedy.into()),
            table: Table::new(&["Workload", "Namespace", "Host", "Why"], rows).compact(),
        })
    };
    groups.into_iter().map(group).collect()
}

fn schedule(roll: &Roll) -> Vec<Slot> {
    let (all, mut start) = (roll.seconds().max(1) as f64, 0);
    let mut slots = Vec::new();
    for turn in &roll.turns {
        let is_blocked =
            roll.blockers.iter().filter_map(|it| it.node.as_ref()).any(|it| turn.nodes.contains(it));
        let (tone, blocked) = if is_blocked { (Tone::Bad, ", blocked") } else { (Tone::Cool, "") };
        let (moves, end) = (count(turn.evictions.len(), "move"), length(start + turn.seconds));
        slots.push(Slot {
            label: named(&turn.nodes).into(),
            detail: Span::new(tone, format_args!("{moves}, until {end}{blocked}")),
            start: 100.0 * start as f64 / all,
            length: 100.0 * turn.seconds as f64 / all,
        });
        start += turn.seconds;
    }
    slots
}

fn turns(roll: &Roll) -> Table {
    let row = |(index, turn): (usize, &Turn)| {
        let peak = turn.peak.as_ref().map(|peak| {
            let tone = if peak.is_over_limit { Tone::Warn } else { Tone::Plain };
            let measure = if peak.is_measured { "CPU" } else { "requested" };
            toned(tone, format_args!("{:.0}% {measure} on {}", peak.percent, peak.node))
        });
        let failure = match &turn.failure {
            Survival::Survived => plain("yes"),
            Survival::NotProven => plain("not proven"),
            Survival::NotSurvived(nodes) => toned(Tone::Warn, format_args!("not that of {}", named(nodes))),
        };
        vec![
            toned(Tone::Muted, index),
            toned(Tone::Strong, listed(&turn.nodes)),
            plain(turn.evictions.len()),
            plain(length(turn.seconds)),
            peak.unwrap_or_default(),
            failure,
        ]
    };
    let headers = ["Turn", "Hosts", "Moves", "Time", "Peak load", "Survives a failure"];
    Table::new(&headers, (1..).zip(&roll.turns).map(row)).at_a_glance(50)
}

fn moves_by_turn(roll: &Roll) -> Table {
    let mut rows = Vec::new();
    for (index, turn) in (1..).zip(&roll.turns) {
        for made in &turn.evictions {
            rows.push(vec![
                toned(Tone::Muted, index),
                plain(made.step),
                toned(Tone::Strong, workloads::name_of(made)),
                workloads::action_cell(made),
                plain(&made.node),
                workloads::target(made),
            ]);
        }
    }
    Table::new(&["Turn", "Step", "Workload", "Action", "From", "To"], rows).at_a_glance(20)
}
