//! A VM or a host over time, on its page.

use anyhow::{Context, Result};
use askama::Template;
use descheduler_core::duration::{parse_time, parse_words};
use descheduler_core::preview::past::{Question, Subject, When};
use jiff::tz::TimeZone;
use tokio::runtime::Handle;

use crate::console::frame::Refusal;
use crate::console::questions::{Answer, Kind};
use crate::console::scene::Scene;
use crate::console::visit::Visit;
use crate::console::widgets::{Answered, Choice};
use crate::{measure, report};

const PERIODS: &[(&str, &str)] = &[("6h", "6 hours"), ("1d", "Day"), ("7d", "Week"), ("30d", "30 days")];
/// The sections that a look at a period keeps. A look at one time keeps them all.
const OF_A_PERIOD: [&str; 2] = ["Over time", "Its score, up to now"];
/// It tells of the whole cluster.
const NOT_FOR_TENANTS: &str = "What the descheduler did";

#[derive(Template)]
#[template(path = "console/past.html")]
pub struct Past {
    since: Choice,
    at: String,
    path: String,
    /// `None` without Prometheus.
    answer: Option<Answered>,
}

pub async fn of(visit: &Visit, subject: Subject) -> Result<Past, Refusal> {
    let (at, period) = (visit.fields.get("at"), Some(visit.fields.get("since")).filter(|it| !it.is_empty()));
    let period = period.unwrap_or(PERIODS[0].0);
    let mut past = Past {
        since: Choice { label: "Last", name: "since", options: PERIODS, chosen: period.to_owned() },
        at: at.to_owned(),
        path: visit.path.clone(),
        answer: None,
    };
    if visit.scene.prometheus.is_none() {
        return Ok(past);
    }
    let now = visit.scene.situation.now;
    let when = match at {
        "" => parse_words(period).and_then(|period| now.checked_sub(period).ok()).map(When::Since),
        at => parse_time(at, &now.to_zoned(TimeZone::UTC)).map(When::At),
    };
    let when = when.ok_or_else(|| Refusal::bad_request("Write a time such as 12h or 2026-01-31T12:00."))?;
    let only_namespace = match &subject {
        Subject::Vm(vm) if !visit.visibility.cluster => Some(vm.namespace.clone()),
        _ => None,
    };
    let name = format!("past {:?}", (&subject, &only_namespace, period, at));
    let question = Question { subject, when, now, only_namespace };
    let reply = visit.ask(Kind::Past, name, move |scene, _| recall(scene, &question)).await;
    past.answer = Some(Answered::new(visit, &reply)?);
    Ok(past)
}

fn recall(scene: &Scene, question: &Question) -> Result<Answer> {
    let (situation, source) =
        (&scene.situation, scene.prometheus.as_ref().context("there is no Prometheus")?);
    let limit = situation.settings.policy.cpu_limit();
    let past = Handle::current().block_on(measure::recall(
        source,
        question,
        &situation.cluster,
        limit,
        scene.logbook(),
    ));
    let is_for_tenant = question.only_namespace.is_some();
    let past = match past {
        // Prometheus's complaint may quote any series.
        Err(error) if is_for_tenant && error.is::<crate::api::Error>() => {
            anyhow::bail!("Prometheus does not answer")
        }
        past => past.context("cannot read the past")?,
    };
    let mut page = report::past(&situation.origin, &past, &TimeZone::UTC);
    page.figures.clear();
    page.sections.retain(|section| {
        let title = section.title.to_string();
        match question.when {
            When::Since(_) => OF_A_PERIOD.contains(&&*title),
            When::At(_) => !is_for_tenant || title != NOT_FOR_TENANTS,
        }
    });
    Ok(page.into())
}
