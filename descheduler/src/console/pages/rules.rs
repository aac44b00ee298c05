//! Each rule of placement, and whether it holds.

use askama::Template;
use descheduler_core::preview::rules;

use super::Shown;
use crate::console::frame::Screen;
use crate::console::questions::Kind;
use crate::console::visit::Visit;
use crate::console::widgets::Answered;
use crate::report;

#[derive(Template)]
#[template(ext = "html", source = r#"<header class="heading"><h1>Rules</h1></header>{{ answer|safe }}"#)]
struct RulesPage {
    answer: Answered,
}

pub async fn show(visit: &Visit) -> Shown {
    visit.require_cluster()?;
    let reply = visit.ask(Kind::Planning, "rules".to_owned(), |scene, _| {
        let input = scene.situation.input();
        Ok(report::rules(&scene.situation, &rules(&input, &descheduler_core::plan(&input))).into())
    });
    Screen::new("Rules", &RulesPage { answer: Answered::new(visit, &reply.await)? })
}
