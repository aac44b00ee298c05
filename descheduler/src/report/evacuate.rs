//! An evacuation, before and after.

use descheduler_core::{
    model::Cluster,
    plan::{Evacuation, EvacuationState as State},
    planner::{EvacuationPlan, Order},
    reason::Cause,
};
use serde::Serialize;

use super::{
    listed,
    moves::{self, TrackedMove},
    nodes, notices,
    page::{Page, Span, Tone},
    rearrange::steps,
    text::count,
    workloads,
};

/// How far an evacuation has got.
#[derive(Serialize)]
pub struct Results {
    /// Whether every node is empty.
    #[serde(skip)]
    pub is_done: bool,
    pub nodes: Vec<Evacuation>,
    pub moves: Vec<TrackedMove>,
}

pub fn evacuation_plan(
    address: &str,
    cluster: &Cluster,
    orders: &[Order],
    evacuation: &EvacuationPlan,
) -> Page {
    let EvacuationPlan { plan, obstacle, hold, .. } = evacuation;
    let names = listed(orders.iter().map(|order| &order.node));
    let stuck = plan.kept.iter().filter(|kept| kept.reason.cause.lasts());
    let stuck = listed(stuck.map(|kept| workloads::name(cluster, &kept.pod)));
    let summary = Some(workloads::summary(plan.evictions.iter())).filter(|summary| !summary.is_empty());
    let summary = summary.as_deref().unwrap_or("no move for now");
    let verdict = match obstacle {
        Some(why) => Span::new(Tone::Bad, format_args!("Cannot empty {names}: {why}.")),
        None if stuck.is_empty() => {
            Span::new(Tone::Strong, format_args!("Emptying {names} takes {summary}."))
        }
        None if orders.iter().all(|order| order.is_partial) => {
            Span::new(Tone::Warn, format_args!("{stuck} cannot leave {names}. The rest takes {summary}."))
        }
        None => Span::new(
            Tone::Bad,
            format_args!("Cannot empty {names}: {stuck} cannot leave. Pass --partial to move the rest."),
        ),
    };
    let mut notices = notices(plan.paused.as_ref(), &plan.notes);
    if plan.kept.iter().any(|kept| kept.reason.cause == Cause::EmptyDir) {
        let advice =
            "Pass --delete-emptydir-data to evict the pods that would lose data in an emptyDir volume";
        notices.push(Span::new(Tone::Warn, advice));
    }
    let held = plan.kept.iter().find(|kept| matches!(kept.reason.cause, Cause::Window | Cause::Paused));
    let hold = hold.as_deref().or_else(|| held?.reason.detail.as_deref());
    notices.extend(
        hold.map(|why| {
            Span::new(Tone::Warn, format_args!("It will wait, unless you pass --override: {why}"))
        }),
    );
    let mut page = Page { notices, ..Page::new("Descheduler evacuation", verdict, address) };
    page.section("Moves", steps(cluster, &plan.evictions));
    page.section("Cannot leave now", workloads::kept(cluster, &plan.kept));
    page.section("Already under way", [workloads::flights(&plan.in_flight)]);
    page.section(nodes::title(&plan.nodes), [nodes::table(&plan.nodes, plan.evictions.iter())]);
    page
}

pub fn evacuation_results(address: &str, Results { is_done, nodes, moves }: &Results) -> Page {
    let unfinished = nodes.iter().filter(|node| node.state != State::Empty);
    let notices: Vec<Span> =
        unfinished.map(|it| Span::new(Tone::Bad, format_args!("{}: {}", it.node, it.message))).collect();
    let (names, made) = (listed(nodes.iter().map(|it| &it.node)), count(moves.len(), "move"));
    let verdict = match is_done {
        true => Span::new(Tone::Good, format_args!("Empty and cordoned, after {made}: {names}.")),
        false => Span::new(Tone::Bad, format_args!("Not empty, after {made}.")),
    };
    let mut page = Page { notices, ..Page::new("Descheduler evacuation", verdict, address) };
    page.section("Moves", moves::table(moves));
    page
}

/// One line for a node whose state has just changed.
pub fn evacuation_progress(Evacuation { node, state, message, .. }: &Evacuation) -> Span {
    let tone = match state {
        State::Empty => Tone::Good,
        State::Emptying => Tone::Plain,
        _ => Tone::Warn,
    };
    Span::new(tone, format_args!("{node}: {message}"))
}
