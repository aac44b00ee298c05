//! What a policy would have done over recorded load.

use descheduler_core::internal::Replay;

use super::{page, plain, time};
use crate::commands::{
    output::{
        count,
        page::{Block, Page, Span, Table, Tone},
    },
    situation::Situation,
};

pub fn replay(situation: &Situation, replay: &Replay) -> Page {
    let (migrations, overloaded) =
        (count(replay.score.migrations, "migration"), replay.score.overloaded_percent);
    let verdict = format!(
        "It would have made {migrations}, and left VMs on an overloaded host {overloaded:.2}% of the time."
    );
    let mut page = page("Descheduler replay", Span::new(Tone::Strong, verdict), situation);
    let moves = replay.moves.iter().map(|made| {
        let name = made.vm.as_ref().unwrap_or(&made.pod);
        vec![plain(time(made.time)), plain(name), plain(&made.node), plain(&made.target), plain(&made.reason)]
    });
    page.section("Moves", [Block::Table(Table::new(&["Time", "Workload", "From", "To", "Why"], moves))]);
    page
}
