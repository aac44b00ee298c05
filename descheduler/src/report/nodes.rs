//! Each node's load before and after.

use std::collections::HashMap;

use descheduler_core::{
    model::HostState,
    plan::{Basis, Class, Move, NodeReport, NodeShares},
};

use super::{
    figure, number,
    page::{Bar, Block, Cell, Figure, Picture, Span, Table, Tone},
    plain,
    text::count,
    toned,
};

const GLANCE: usize = 20;

const CPU_IN_USE: &str = "CPU in use";
const MEMORY_IN_USE: &str = "Memory in use";
const WEEKLY_PEAK: &str = "CPU at its weekly peak";

type Measure = fn(&NodeShares) -> Option<f64>;
const SCORE: Measure = |load| load.score;
const CPU: Measure = |load| Some(load.cpu);
const PEAK_CPU: Measure = |load| load.peak_cpu;
const MEMORY: Measure = |load| Some(load.memory);
const REQUESTED_MEMORY: Measure = |load| load.requested_memory;
const PODS: Measure = |load| Some(load.pods);

/// What the nodes were judged by. One that had no sample shows its requests instead.
fn basis(nodes: &[NodeReport]) -> Basis {
    nodes.iter().map(|node| node.basis).find(|basis| *basis != Basis::Requests).unwrap_or(Basis::Requests)
}

/// The measures worth drawing, the one that matters most first.
fn measures(nodes: &[NodeReport]) -> [(&'static str, Measure); 2] {
    match basis(nodes) {
        Basis::Score => [("Load by the Prometheus query", SCORE), ("Memory requested", MEMORY)],
        Basis::Usage => [(CPU_IN_USE, CPU), (MEMORY_IN_USE, MEMORY)],
        _ => {
            let mut all = [("CPU requested", CPU), ("Memory requested", MEMORY), ("Pod slots taken", PODS)];
            let peak = |measure| highest(nodes.iter().map(|node| &node.before), measure);
            all.sort_by(|a, b| peak(b.1).total_cmp(&peak(a.1)));
            [all[0], all[1]]
        }
    }
}

fn highest<'a>(loads: impl Iterator<Item = &'a NodeShares>, measure: Measure) -> f64 {
    loads.filter_map(measure).fold(0.0, f64::max)
}

fn judged(nodes: &[NodeReport]) -> impl Iterator<Item = &NodeReport> + Clone {
    let basis = basis(nodes);
    nodes.iter().filter(move |node| node.basis == basis)
}

/// The balancer's limit on the measure of this title.
fn limit(nodes: &[NodeReport], title: &str) -> Option<f64> {
    let limits = nodes.iter().find_map(|node| node.limits)?;
    match title {
        CPU_IN_USE | WEEKLY_PEAK => Some(limits.cpu),
        MEMORY_IN_USE => Some(limits.memory),
        _ => None,
    }
}

/// `None` if its load changes, and nothing has judged the new one.
fn class_after(node: &NodeReport) -> Option<Class> {
    node.class_after.or(node.class.filter(|_| node.before == node.after))
}

pub fn figures(nodes: &[NodeReport]) -> [Figure; 2] {
    let classed = |class| nodes.iter().filter(|node| node.class == Some(class)).count();
    let classes = match nodes.iter().any(|node| node.class.is_some()) {
        true => {
            format!("{} overutilized, {} under", classed(Class::Overutilized), classed(Class::Underutilized))
        }
        false => "ready, and covered by the policy".to_owned(),
    };
    let [(title, measure), _] = measures(nodes);
    let before = highest(judged(nodes).map(|node| &node.before), measure);
    let is_known = judged(nodes).all(|node| measure(&node.after).is_some());
    let after = is_known.then(|| highest(judged(nodes).map(|node| &node.after), measure));
    let stays_overloaded = judged(nodes).any(|node| class_after(node) == Some(Class::Overutilized));
    let tone = match after {
        Some(after) if after > limit(nodes, title).unwrap_or(100.0) => Tone::Bad,
        Some(after) if after.round() < before.round() && !stays_overloaded => Tone::Good,
        _ => Tone::Plain,
    };
    [
        figure("Busiest node", Span::new(tone, change(before, after)), title),
        figure("Nodes", number(nodes.len()), classes),
    ]
}

pub fn title(nodes: &[NodeReport]) -> &'static str {
    match basis(nodes) {
        Basis::Score => "Nodes, by a Prometheus query (CPU and memory are requests)",
        Basis::Usage => "Nodes, by measured use",
        _ => "Nodes, by requests",
    }
}

pub fn pictures(nodes: &[NodeReport]) -> Option<Block> {
    let picture = |(title, measure): (_, Measure)| {
        let bar = |node: &NodeReport| Bar {
            node: (*node.name).into(),
            class: node.class,
            class_after: class_after(node),
            before: measure(&node.before).unwrap_or_default(),
            after: measure(&node.after),
        };
        Picture { title, limit: limit(nodes, title), bars: judged(nodes).map(bar).collect() }
    };
    let requested = (basis(nodes) == Basis::Usage)
        .then_some(("Memory requested, which decides what fits", REQUESTED_MEMORY));
    let peak = nodes.iter().any(|node| node.before.peak_cpu.is_some()).then_some((WEEKLY_PEAK, PEAK_CPU));
    let pictures = measures(nodes).into_iter().chain(peak).chain(requested).map(picture);
    (!nodes.is_empty()).then(|| Block::Pictures(pictures.collect()))
}

pub fn table<'a>(nodes: &[NodeReport], moves: impl IntoIterator<Item = &'a Move>) -> Block {
    let mut traffic = HashMap::<&str, [usize; 2]>::new();
    for made in moves {
        traffic.entry(&made.node).or_default()[0] += 1;
        made.target.iter().for_each(|target| traffic.entry(target).or_default()[1] += 1);
    }
    let mut listed: Vec<&NodeReport> = nodes.iter().collect();
    if listed.len() > GLANCE {
        // The first rows are all that most readers see.
        let [(_, measure), _] = measures(nodes);
        let rank = |node: &NodeReport| {
            (traffic.contains_key(&*node.name), measure(&node.before).unwrap_or_default())
        };
        listed.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    }
    let basis = basis(nodes);
    let are_all_ready = nodes.iter().all(|node| node.state.is_none_or(|state| state == HostState::Ready));
    let row = |node: &NodeReport| {
        let moves = traffic.get(&*node.name).into_iter().flat_map(|counts| counts.iter().zip(["out", "in"]));
        let moves: Vec<_> =
            moves.filter(|(count, _)| **count > 0).map(|(count, way)| format!("{count} {way}")).collect();
        let class = match node.class {
            _ if node.basis != basis => toned(Tone::Warn, "unmeasured: requests"),
            Some(class) => toned(tone(class), class),
            None => Cell::default(),
        };
        let state = match node.state.filter(|_| !are_all_ready) {
            Some(HostState::Ready) => toned(Tone::Muted, HostState::Ready),
            Some(state) => toned(Tone::Warn, state),
            None => Cell::default(),
        };
        let mut row = vec![plain(&node.name), state, class];
        row.extend(
            [SCORE, CPU, PEAK_CPU, MEMORY, REQUESTED_MEMORY, PODS].map(|measure| gauge(node, measure)),
        );
        row.push(plain(moves.join(", ")));
        row
    };
    let headers = [
        "Node",
        "State",
        "Judged",
        "Load",
        "CPU",
        "Weekly peak",
        "Memory",
        "Memory requested",
        "Pods",
        "Moves",
    ];
    Block::Table(Table::new(&headers, listed.into_iter().map(row)).compact().at_a_glance(GLANCE))
}

/// Warns that the picture is too kind where moves have no target.
pub fn caveat<'a>(moves: impl IntoIterator<Item = &'a Move>) -> Option<Block> {
    let is_unplaced = |made: &&Move| made.target.is_none() && !made.finished && !made.evicts_host_pod();
    let unplaced = moves.into_iter().filter(is_unplaced).count();
    let text = format!(
        "Fit was not checked for {}, so where that load lands is not shown.",
        count(unplaced, "move")
    );
    (unplaced > 0).then(|| Block::Text(Span::new(Tone::Muted, text)))
}

fn tone(class: Class) -> Tone {
    match class {
        Class::Overutilized => Tone::Warn,
        Class::Appropriate => Tone::Muted,
        Class::Underutilized => Tone::Cool,
    }
}

fn gauge(node: &NodeReport, measure: Measure) -> Cell {
    let Some(before) = measure(&node.before) else { return Cell::default() };
    let after = measure(&node.after);
    Cell { span: change(before, after).into(), gauge: Some((before, after.unwrap_or(before))) }
}

fn change(before: f64, after: Option<f64>) -> String {
    match after.map(f64::round) {
        Some(after) if after == before.round() => format!("{after}%"),
        Some(after) => format!("{}% → {after}%", before.round()),
        None => format!("{}% → ?", before.round()),
    }
}
