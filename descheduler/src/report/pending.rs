//! Why a workload has no node, and what would help.

use descheduler_core::{planner::Feasibility, preview::Pending};

use super::{
    Situation,
    explain::other_nodes,
    new_page, notices,
    page::{Block, Page, Span, Tone},
    rearrange::steps,
    text::shell_word,
    workloads,
};

pub fn pending(situation: &Situation, it: &Pending) -> Page {
    let name = workloads::name(&situation.cluster, &it.pod);
    let place = it.place.as_deref().unwrap_or_default();
    let (tone, why) = match &it.verdict {
        Feasibility::Reached if it.evictions.is_empty() => {
            (Tone::Strong, format!("but it is not for want of room: {place} fits it"))
        }
        Feasibility::Reached => {
            let moves = workloads::summary(it.evictions.iter());
            (Tone::Warn, format!("as no node fits it now; {moves} would make room on {place}"))
        }
        Feasibility::Impossible(why) => (Tone::Bad, format!("and no move can help, because {why}")),
        Feasibility::NoneFound(why) => (Tone::Bad, format!("and no moves were found that would help: {why}")),
    };
    let verdict = Span::new(tone, format_args!("{name} is pending, {why}."));
    let mut page = new_page(format_args!("Why {name} is pending"), verdict, situation);
    page.notices = notices(None, &it.notes);

    let mut help = Vec::new();
    if !it.evictions.is_empty() {
        help.extend(steps(&situation.cluster, &it.evictions));
        let plan = format!("descheduler plan --fit {} -o json > plan.json", shell_word(&name));
        help.extend([plan.into(), "descheduler apply plan.json".into()].map(Block::Command));
    }
    if it.verdict != Feasibility::Reached || !it.evictions.is_empty() {
        help.push(Block::Text(match &it.node_to_copy {
            Some(node) => format!("One more node like {node} would take it.").into(),
            None => {
                "No node like these would take it, even empty: make it smaller, or loosen its rules.".into()
            }
        }));
    }
    page.section("What would help", help);
    page.section("The nodes now", [other_nodes(&it.nodes)]);
    page
}
