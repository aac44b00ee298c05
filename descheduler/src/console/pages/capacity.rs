//! Which failures the cluster survives, as it is or as it might be.

use anyhow::{Context, Result, anyhow};
use askama::Template;
use descheduler_core::preview::{add_node, capacity, remove_nodes, survival};

use super::{Shown, hosts};
use crate::console::frame::{Refusal, Screen};
use crate::console::questions::{Answer, Kind, Reply};
use crate::console::scene::Scene;
use crate::console::visit::Visit;
use crate::console::widgets::Answered;
use crate::report::page::{Page, Span, Tone};
use crate::report::text::count;
use crate::report::{self, Situation};

const MOST_ADDED: usize = 100;

#[derive(Template)]
#[template(path = "console/capacity.html")]
struct CapacityPage<'a> {
    without: &'a str,
    like: &'a str,
    added: usize,
    hosts: Vec<&'a str>,
    answer: Answered,
}

#[derive(Debug)]
struct Supposition {
    without: Vec<String>,
    /// For each host that is added, the one that it is like.
    added: Vec<String>,
}

pub async fn show(visit: &Visit) -> Shown {
    visit.require_cluster()?;
    let (without, like) = (visit.fields.get("without"), visit.fields.get("like"));
    let added = match visit.fields.get("add") {
        "" => Some(1),
        given => given.parse().ok().filter(|added| *added <= MOST_ADDED),
    };
    let added = added.ok_or_else(|| Refusal::bad_request(format_args!("Add at most {MOST_ADDED} hosts.")))?;
    let supposition = Supposition {
        without: without.split([',', ' ']).filter(|name| !name.is_empty()).map(String::from).collect(),
        added: if like.is_empty() { Vec::new() } else { vec![like.to_owned(); added] },
    };
    let answer = Answered::new(visit, &ask(visit, supposition).await)?;
    let hosts = hosts::in_order(&visit.scene).into_iter().map(|host| &*host.name).collect();
    Screen::new("Capacity", &CapacityPage { without, like, added, hosts, answer })
}

async fn ask(visit: &Visit, supposition: Supposition) -> Reply {
    let name = format!("capacity {supposition:?}");
    visit.ask(Kind::Capacity, name, move |scene, _| work_out(scene, &supposition)).await
}

fn work_out(scene: &Scene, supposition: &Supposition) -> Result<Answer> {
    let mut situation = Situation::clone(&scene.situation);
    for model in &supposition.added {
        add_node(&mut situation.cluster, model).with_context(|| format!("there is no host {model}"))?;
    }
    let mut pending = Vec::new();
    if !supposition.without.is_empty() {
        let names: Vec<&str> = supposition.without.iter().map(String::as_str).collect();
        let removed = remove_nodes(&mut situation.cluster, &names, situation.now);
        pending = removed.map_err(|name| anyhow!("there is no host {name}"))?;
    }
    let found = capacity(&situation.input());
    let mut page = report::capacity(&situation, &found);
    if let Some(first) = pending.first() {
        let (all, first) = (count(pending.len(), "workload"), report::name(&situation.cluster, first));
        page.notices
            .insert(0, Span::new(Tone::Bad, format_args!("{all} would find no host, such as {first}")));
    }
    Ok(page.into())
}

/// For the overview. It is good if any one host can be lost, and bad if one cannot.
pub async fn verdict(visit: &Visit) -> Option<Span> {
    let reply = visit.ask(Kind::Capacity, "survival".to_owned(), |scene, _| {
        let found = survival(&scene.situation.input());
        let verdict = match found.tolerance.hosts {
            0 if found.tolerance.is_exhaustive => Span::new(Tone::Bad, "Some workloads could not restart."),
            0 => Span::new(Tone::Warn, "Not all pods are in view."),
            hosts => {
                let mut text = format!("There is room to lose any {}", count(hosts, "host"));
                if !found.left_out.is_empty() {
                    text += &format!(", but for {} bound to theirs", count(found.left_out.len(), "workload"));
                }
                Span::new(Tone::Good, format_args!("{text}."))
            }
        };
        Ok(Page { verdict, ..Page::default() }.into())
    });
    Some(reply.await.answer()?.page.verdict.clone())
}
