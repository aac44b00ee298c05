//! What a policy would have done over recorded load.

use std::collections::HashMap;

use descheduler_core::{
    replay::{Landing, Replay, ReplayedMove, Script},
    resource::Aggressiveness,
};
use jiff::SignedDuration;
use serde::Serialize;

use super::{
    Situation, figure, new_page, number,
    page::{Block, Course, Mark, Page, Span, Table, Timeline, Tone},
    plain,
    text::count,
    time, toned,
};

/// What really happened, and the same time under each aggressiveness.
#[derive(Serialize)]
pub struct Comparison {
    actual: Replay,
    /// The policy's own. `None` if it has no balancer that takes one.
    aggressiveness: Option<Aggressiveness>,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    aggressiveness: Aggressiveness,
    #[serde(flatten)]
    replay: Replay,
}

impl Comparison {
    pub fn new(actual: Replay, aggressiveness: Option<Aggressiveness>) -> Self {
        Self { actual, aggressiveness, runs: Vec::new() }
    }

    pub fn add(&mut self, aggressiveness: Aggressiveness, replay: Replay) {
        self.runs.push(Run { aggressiveness, replay });
    }
}

pub fn assumed_of_files(script: Script<'_>) -> Vec<String> {
    let mut assumptions = assumed(script.interval);
    if script.events.events.is_empty() {
        assumptions
            .push("Workloads start where the cluster has them. None starts, stops or changes size.".into());
    } else {
        assumptions.push("Workloads start where the cluster has them, and none changes size.".into());
        assumptions.extend(assumed_of_events(script.places));
    }
    assumptions
}

/// `history` is how much was known at the first cycle.
pub fn assumed_of_prometheus(script: Script<'_>, history: SignedDuration) -> Vec<String> {
    let known = format!("Each VM starts where it really was, with up to {history:#} of history.");
    let fixed = [
        "Hosts, rules and the sizes of VMs are today's. VMs start and stop, and hosts are cordoned and drained, when \
         they really were. Cordons come from kube_node_spec_unschedulable.",
        "Ordinary pods, and VMs that no longer run, leave their load on the host that really had it.",
        "A real migration is a change of node in a VM's series, unless it left a cordoned host. A restart on \
         another host within about ten minutes looks the same.",
    ];
    let assumptions = assumed(script.interval).into_iter().chain([known]).chain(fixed.map(String::from));
    assumptions.chain(assumed_of_events(script.places)).collect()
}

fn assumed_of_events(places: bool) -> [String; 2] {
    let landing = if places {
        "Placement is on, and the scheduler follows each choice."
    } else {
        "Placement is off. A VM starts where it really did if that is known and fits, or else on the emptiest host."
    };
    let drains = "A drain takes all of a host's VMs at once, by name and outside the caps. After a failure the \
                  largest restart first. Those do not count as migrations.";
    [landing, drains].map(String::from)
}

fn assumed(interval: SignedDuration) -> Vec<String> {
    let cycles = format!("A cycle runs every {interval:#} in Automatic mode, and sees no later sample.");
    let fixed = [
        "Every move is accepted and lands before the next sample. A migration copies the VM's memory once.",
        "A VM wants the CPU that it was measured to use. On a full host it wanted more, so overload is understated.",
        "Waiting and pressure are not replayed. A pending VM that was never measured uses what it requests.",
        "A host takes no workload while its own samples are missing.",
    ];
    [cycles].into_iter().chain(fixed.map(String::from)).collect()
}

pub fn replay(
    situation: &Situation,
    replay: &Replay,
    comparison: Option<&Comparison>,
    assumptions: &[String],
) -> Page {
    let actual = comparison.map(|comparison| &comparison.actual);
    let mut page =
        new_page("Descheduler replay", Span::new(Tone::Strong, verdict(replay, actual)), situation);
    page.facts.retain(|(label, _)| *label != "Time");
    page.facts.extend([("From", time(replay.from).into()), ("To", time(replay.to).into())]);
    page.figures = (MEASURES.iter().zip(measures(replay)).enumerate())
        .map(|(index, (label, value))| {
            let real = actual.map(|actual| format!("in fact {}", measures(actual)[index]));
            figure(label, value, real.unwrap_or_default())
        })
        .collect();
    let notice = |(message, cycles): (&String, &usize)| {
        Span::new(
            Tone::Warn,
            format_args!("In {} of {}: {message}", number(*cycles), count(replay.cycles, "cycle")),
        )
    };
    let mut notes: Vec<_> = replay.notes.iter().collect();
    notes.sort_by_key(|(_, cycles)| std::cmp::Reverse(**cycles));
    page.notices = notes.iter().take(MOST_NOTICES).copied().map(notice).collect();
    if notes.len() > MOST_NOTICES {
        let rest = count(notes.len() - MOST_NOTICES, "rarer warning");
        page.notices.push(Span::new(Tone::Muted, format_args!("-o json lists {rest} too")));
    }

    let limit = replay.score.cpu_limit;
    let meaning =
        format!("Time overloaded is the share of VM time on a host with over {limit}% of its CPU in use.");
    let table = Table::new(&["", MEASURES[0], MEASURES[1], MEASURES[2]], rows(replay, comparison));
    page.section("Outcome", [Block::Table(table), Block::Text(Span::new(Tone::Muted, meaning))]);
    let runs =
        actual.map(|actual| ("What happened", actual)).into_iter().chain([("With this policy", replay)]);
    page.section("CPU of each host", [Block::Timeline(timeline(replay, &runs.collect::<Vec<_>>()))]);
    page.table("Moves that it would have made", moves(replay));
    let real_moves = actual.map(|actual| Block::Table(moves(actual)));
    page.section("Where starting and drained VMs landed", landings(replay));
    page.section("Migrations that happened", real_moves);
    page.section("What this assumes", assumptions.iter().map(|it| Block::Text(it.as_str().into())));
    page
}

fn landings(replay: &Replay) -> Option<Block> {
    let row = |it: &Landing| {
        let why = if it.drained { "drained" } else { "started" };
        [time(it.time), it.vm.to_string(), why.to_owned(), it.target.to_string()]
            .map(|it| toned(Tone::Plain, it))
            .into()
    };
    let table = Table::new(&["Time", "VM", "", "On"], replay.placements.iter().map(row).collect::<Vec<_>>());
    (!replay.placements.is_empty()).then_some(Block::Table(table))
}

const MOST_NOTICES: usize = 5;
const MEASURES: [&str; 3] = ["Migrations", "GiB copied", "Time overloaded"];

fn measures(Replay { score, .. }: &Replay) -> [String; 3] {
    let overloaded = format!("{:.2}%", score.overloaded_percent);
    [number(score.migrations), number(score.gib_copied.round() as usize), overloaded]
}

fn verdict(replay: &Replay, actual: Option<&Replay>) -> String {
    let outcome =
        |Replay { score, .. }: &Replay| (count(score.migrations, "migration"), score.overloaded_percent);
    let (migrations, overloaded) = outcome(replay);
    let evictions = Some(replay.moves.len() - replay.score.migrations).filter(|pods| *pods > 0);
    let evictions =
        evictions.map(|pods| format!(" and restarted {}", count(pods, "pod"))).unwrap_or_default();
    let real = actual.map(outcome).map(|(moves, share)| format!(" In fact it was {moves} and {share:.2}%."));
    format!(
        "It would have made {migrations}{evictions}, and left VMs on an overloaded host {overloaded:.2}% of the time.{}",
        real.unwrap_or_default()
    )
}

fn rows(replay: &Replay, comparison: Option<&Comparison>) -> Vec<Vec<super::Cell>> {
    let row =
        |tone, name: String, run| [name].into_iter().chain(measures(run)).map(|it| toned(tone, it)).collect();
    let mut rows =
        Vec::from_iter(comparison.map(|it| row(Tone::Plain, "What happened".to_owned(), &it.actual)));
    let Some(Comparison { aggressiveness: Some(own), runs, .. }) = comparison else {
        rows.push(row(Tone::Strong, "This policy".to_owned(), replay));
        return rows;
    };
    rows.extend(runs.iter().map(|Run { aggressiveness: level, replay }| match level == own {
        true => row(Tone::Strong, format!("{level:?} (this policy)"), replay),
        false => row(Tone::Plain, format!("{level:?}"), replay),
    }));
    rows
}

fn moves(replay: &Replay) -> Table {
    let row = |made: &ReplayedMove| {
        vec![
            plain(time(made.time)),
            plain(name(made)),
            plain(&made.node),
            plain(&made.target),
            plain(&made.reason),
        ]
    };
    Table::new(&["Time", "Workload", "From", "To", "Why"], replay.moves.iter().map(row))
        .compact()
        .at_a_glance(10)
}

fn name(made: &ReplayedMove) -> String {
    made.vm.as_ref().unwrap_or(&made.pod).to_string()
}

/// Every run has the same hosts, in the same order.
fn timeline(replay: &Replay, runs: &[(&'static str, &Replay)]) -> Timeline {
    let mut hosts: Vec<(Span, Vec<Course>)> =
        replay.score.hosts.iter().map(|host| ((*host.name).into(), Vec::new())).collect();
    for (_, run) in runs {
        let mut marks = HashMap::<&str, Vec<Mark>>::new();
        for made in &run.moves {
            let label = Span::from(format!(
                "{}: {} from {} to {}",
                time(made.time),
                name(made),
                made.node,
                made.target
            ));
            for (node, arrives) in [(&made.node, false), (&made.target, true)] {
                marks.entry(node).or_default().push(Mark { time: made.time, arrives, label: label.clone() });
            }
        }
        for ((_, courses), host) in hosts.iter_mut().zip(&run.score.hosts) {
            courses.push(Course {
                load: host.cpu.clone(),
                marks: marks.remove(&*host.name).unwrap_or_default(),
            });
        }
    }
    let titles = runs.iter().map(|(title, _)| *title).collect();
    Timeline { from: replay.from, to: replay.to, limit: replay.score.cpu_limit, titles, hosts }
}
