//! The rehearsal of a round of maintenance.

use anyhow::anyhow;
use askama::Template;
use descheduler_core::planner::{Hosts, RollRequest, roll_observed};

use super::Shown;
use crate::console::frame::{Refusal, Screen};
use crate::console::questions::Kind;
use crate::console::url::Fields;
use crate::console::visit::Visit;
use crate::console::widgets::{Answered, Button};
use crate::report;

#[derive(Template)]
#[template(path = "console/rehearsal.html")]
struct RehearsalPage<'a> {
    hosts: &'a str,
    at_once: usize,
    delete_emptydir_data: bool,
    button: Option<Button>,
    answer: Option<Answered>,
}

pub async fn show(visit: &Visit) -> Shown {
    visit.require_cluster()?;
    let request = request(&visit.fields)?;
    let mut page = RehearsalPage {
        hosts: visit.fields.get("hosts"),
        at_once: request.at_once,
        delete_emptydir_data: request.delete_emptydir_data,
        button: None,
        answer: None,
    };
    // Only the form sends this, so a look at the empty page starts nothing.
    if visit.fields.has("at-once") {
        let name = question_name(&request);
        let reply = visit.ask(Kind::Rehearsal, name, move |scene, progress| {
            let situation = &scene.situation;
            let roll = roll_observed(&situation.input(), &request, &mut |done, of| progress.report(done, of));
            Ok(report::roll::rehearsed(situation, &roll.map_err(|why| anyhow!(why))?).into())
        });
        let reply = reply.await;
        let action = "/rehearsal/forget";
        let mut button = match reply.outcome {
            Some(_) => Button::post(visit, "Rehearse again", action, None),
            None => Button::post(visit, "Cancel", action, None).with("back", "/rehearsal"),
        };
        for field in ["hosts", "at-once", "delete-emptydir-data"] {
            button = button.with(field, visit.fields.get(field));
        }
        page.button = Some(button);
        page.answer = Some(Answered::new(visit, &reply)?);
    }
    Screen::new("Patch round", &page)
}

/// Also stops the work on it.
pub fn forget(visit: &Visit) -> Result<(), Refusal> {
    visit.require_cluster()?;
    visit.console.questions.forget(&question_name(&request(&visit.fields)?));
    Ok(())
}

fn question_name(request: &RollRequest) -> String {
    format!("rehearse {request:?}")
}

fn request(fields: &Fields) -> Result<RollRequest, Refusal> {
    let hosts = match fields.get("hosts") {
        "" => Hosts::All,
        selector if selector.contains('=') => {
            Hosts::Selected(selector.parse().map_err(Refusal::bad_request)?)
        }
        names => {
            Hosts::Named(names.split([',', ' ']).filter(|name| !name.is_empty()).map(Into::into).collect())
        }
    };
    let at_once = match fields.get("at-once") {
        "" => Some(1),
        given => given.parse::<u16>().ok().filter(|hosts| *hosts > 0),
    };
    let at_once = at_once.ok_or_else(|| Refusal::bad_request("A turn takes one host or more."))?.into();
    Ok(RollRequest { hosts, at_once, delete_emptydir_data: fields.is_on("delete-emptydir-data") })
}
