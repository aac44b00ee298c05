//! What a namespace's admin can be told of one of its VMs.

use descheduler_core::{preview::OwnVm, score::Score};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    history::{self, PastMove},
    page::{Block, Page, Span, Table, Tone},
    plain, score_line, time,
    workloads::sentence,
};

#[derive(Serialize)]
pub struct OwnAnswer<'a> {
    #[serde(flatten)]
    pub vm: OwnVm,
    pub score: Option<Score>,
    /// What the descheduler has lately said about it, oldest first.
    pub events: Vec<Told>,
    /// Newest first.
    pub moves: Vec<PastMove<'a>>,
}

#[derive(Serialize)]
pub struct Told {
    pub time: Timestamp,
    pub reason: String,
    pub message: String,
}

pub fn own_vm(origin: &str, answer: &OwnAnswer<'_>) -> Page {
    let OwnAnswer { vm, score, events, moves } = answer;
    let name = format!("vm/{}", vm.vm);
    let verdict = match (&vm.node, vm.obstacles.first()) {
        (None, _) => Span::new(Tone::Strong, format_args!("{name} is not running.")),
        (Some(node), _) if vm.is_migrating => {
            Span::new(Tone::Strong, format_args!("{name} is migrating from {node}."))
        }
        (Some(node), Some(reason)) => {
            Span::new(Tone::Warn, format_args!("{name} stays on {node}: {reason}."))
        }
        (Some(node), None) => Span::new(
            Tone::Strong,
            format_args!("{name} runs on {node}, and none of its own settings keeps it there."),
        ),
    };
    let mut page = Page::new(name, verdict, origin);
    page.facts.extend(vm.size.map(|size| ("Size", size.to_string().into())));
    page.notices.push(Span::new(
        Tone::Muted,
        "Your rights reach only this namespace, so the hosts' load and the next cycle's plan are left out",
    ));
    let say = |text: String| Block::Text(text.into());
    let obstacles =
        vm.obstacles.iter().map(|it| format!("{}. {}", sentence(&it.to_string()), it.cause.remedy()));
    page.section("What keeps it", obstacles.map(say));
    let later = vm.rules_only_in_template.iter().map(|rule| format!("From its next start, it {rule}."));
    page.section("Its rules", vm.rules.iter().map(|rule| format!("It {rule}.")).chain(later).map(say));
    page.section("Its score", score.iter().map(score_line).map(say));
    let row = |it: &Told| vec![plain(time(it.time)), plain(&it.reason), plain(&it.message)];
    page.table(
        "What the descheduler said",
        Table::new(&["When", "Event", "Message"], events.iter().map(row)),
    );
    page.section("Its migrations, newest first (UTC)", [history::table(moves)]);
    page
}
