//! A plan that empties nodes, makes room or packs.

use descheduler_core::{
    model::{Cluster, Name},
    plan::{Move, Plan},
    planner::{Feasibility, Rearranged, Rearrangement},
};

use super::{
    Situation, figure, listed, new_page, nodes, notices, number,
    page::{Block, Page, Span, Table, Tone},
    plain,
    text::count,
    toned, workloads,
};

/// More nodes than this are counted, and named in a table.
const MOST_NAMED: usize = 5;

pub fn rearranged(situation: &Situation, goal: &Rearrangement, answer: &Rearranged) -> Page {
    let Rearranged { plan, emptied, .. } = answer;
    let aim = aim(situation, goal);
    let mut page = new_page(format_args!("A plan to {aim}"), verdict(&aim, goal, answer), situation);
    page.notices.extend(notices(plan.paused.as_ref(), &plan.notes));
    let restarts = plan.evictions.iter().filter(|made| !made.method.migrates());
    let is_open = |made: &&Move| situation.cluster.node(&made.node).is_some_and(|node| !node.cordoned);
    if restarts.clone().any(|made| is_open(&made)) {
        let advice =
            "Cordon the nodes that are emptied before you apply this, or evicted pods may come back to them";
        page.notices.push(Span::new(Tone::Warn, advice));
    }
    if let losing @ 1.. = restarts.clone().filter(|made| made.loses_local_data).count() {
        let loss = format!("{} would restart without local data", count(losing, "pod"));
        page.notices.push(Span::new(Tone::Warn, loss));
    }

    let disruption = match restarts.count() {
        0 => "nothing restarts".to_owned(),
        restarts => count(restarts, "pod restart"),
    };
    page.figures.push(figure("Moves", number(plan.evictions.len()), disruption));
    page.figures.push(figure("Steps", number(last_step(plan)), "each waits for the one before"));
    page.figures.extend(nodes::figures(&plan.nodes));
    page.section("Before and after", nodes::pictures(&plan.nodes));
    page.section("Moves", steps(&situation.cluster, &plan.evictions));
    let kept = match goal {
        Rearrangement::Pack => "What keeps nodes in use",
        _ => "Cannot leave",
    };
    page.section(kept, workloads::kept(&situation.cluster, &plan.kept));
    if emptied.len() > MOST_NAMED {
        let rows = emptied.iter().map(|node| vec![plain(node)]);
        page.table("Left without workloads", Table::new(&["Node"], rows).at_a_glance(20));
    }
    page.section(nodes::title(&plan.nodes), [nodes::table(&plan.nodes, &plan.evictions)]);
    page.section("Already under way", [workloads::flights(&plan.in_flight)]);
    page
}

/// The moves, each with its number for `apply --only`, and its step.
pub(super) fn steps(cluster: &Cluster, moves: &[Move]) -> Vec<Block> {
    let row = |(number, made): (usize, &Move)| {
        vec![
            toned(Tone::Muted, number),
            plain(made.step),
            toned(Tone::Strong, workloads::name_of(made)),
            workloads::vm_size(cluster, made),
            workloads::action_cell(made),
            plain(&made.node),
            workloads::target(made),
            plain(&made.reason),
        ]
    };
    let table = Table::new(
        &["#", "Step", "Workload", "Size", "Action", "From", "To", "Why"],
        (1..).zip(moves).map(row),
    );
    [Block::Table(table.compact())].into_iter().chain(workloads::target_legend(moves)).collect()
}

fn last_step(plan: &Plan) -> usize {
    plan.evictions.last().map_or(0, |made| made.step as usize)
}

/// What follows "to".
fn aim(situation: &Situation, goal: &Rearrangement) -> String {
    match goal {
        Rearrangement::Empty { nodes, .. } => format!("empty {}", named(nodes)),
        Rearrangement::Fit(pod) => format!("fit {}", workloads::name(&situation.cluster, pod)),
        Rearrangement::FitSize(size) => format!("fit {size}"),
        Rearrangement::Pack => "pack the cluster".to_owned(),
    }
}

fn named(nodes: &[Name]) -> String {
    if nodes.len() > MOST_NAMED { count(nodes.len(), "node") } else { listed(nodes) }
}

fn verdict(
    aim: &str,
    goal: &Rearrangement,
    Rearranged { plan, verdict, emptied, place }: &Rearranged,
) -> Span {
    let moves = match plan.evictions.len() {
        0 => "no move".to_owned(),
        _ => format!("{}, in {},", workloads::summary(plan.evictions.iter()), count(last_step(plan), "step")),
    };
    let (tone, text) = match (verdict, goal) {
        (Feasibility::Impossible(why), _) => {
            (Tone::Bad, format!("It is impossible to {aim}, because {why}."))
        }
        (Feasibility::NoneFound(why), _) => {
            (Tone::Bad, format!("No way to {aim} was found, although there may be one: {why}."))
        }
        (_, Rearrangement::Pack) if emptied.is_empty() => (Tone::Warn, "No node can be emptied.".to_owned()),
        (_, Rearrangement::Pack) => {
            (Tone::Good, format!("It takes {moves} to leave {} without workloads.", named(emptied)))
        }
        (_, Rearrangement::Empty { .. }) if !plan.kept.is_empty() => {
            let left = count(plan.kept.len(), "workload");
            (Tone::Warn, format!("It takes {moves} to {aim}, but for {left} that cannot leave."))
        }
        _ => {
            let place = place.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            (Tone::Good, format!("It takes {moves} to {aim}{place}."))
        }
    };
    Span::new(tone, text)
}
