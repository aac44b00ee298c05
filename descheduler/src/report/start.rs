//! Where a stopped VM would start.

use descheduler_core::preview::Start;

use super::{
    Situation,
    explain::other_nodes,
    new_page,
    page::{Block, Page, Span, Tone},
};

pub fn start(situation: &Situation, it: &Start) -> Page {
    let (vm, why) = (&it.vm, &it.reason);
    let verdict = match &it.target {
        Some(host) if it.places => {
            Span::new(Tone::Strong, format_args!("VM {vm} is stopped. It would start on {host}."))
        }
        Some(host) => Span::new(
            Tone::Strong,
            format_args!(
                "VM {vm} is stopped. The scheduler will choose its host; placement would choose {host}."
            ),
        ),
        None => {
            Span::new(Tone::Warn, format_args!("VM {vm} is stopped. No host would be chosen for it: {why}."))
        }
    };
    let mut page = new_page(format_args!("Where VM {vm} would start"), verdict, situation);
    page.section("Why", it.target.as_ref().map(|_| Block::Text(format!("{why}.").into())));
    page.section("The nodes now", (!it.nodes.is_empty()).then(|| other_nodes(&it.nodes)));
    page
}
