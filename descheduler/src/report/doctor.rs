//! What the checks found, topic by topic.

use descheduler_core::planner::Mobility;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    figure,
    finding::{Finding, Level, Topic},
    listed, number,
    page::{Block, Cell, Page, Span, Table, Tone},
    plain,
    text::count,
    time, toned, workloads,
};

#[derive(Serialize)]
pub struct Checkup {
    pub time: Timestamp,
    pub findings: Vec<TopicFinding>,
    pub vms: Mobility,
}

#[derive(Serialize)]
pub struct TopicFinding {
    pub check: Topic,
    #[serde(flatten)]
    pub finding: Finding,
}

impl Checkup {
    pub fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|entry| entry.finding.level == level).count()
    }
}

pub fn doctor(cluster: &str, policy: &str, checkup: &Checkup) -> Page {
    let facts = [("Cluster", cluster.into()), ("Policy", policy.into()), ("Time", time(checkup.time).into())];
    let mut page = Page {
        title: "Doctor".into(),
        verdict: verdict(checkup),
        facts: facts.into_iter().filter(|(_, fact): &(_, Span)| !fact.is_empty()).collect(),
        figures: vec![
            figure("Problems", number(checkup.count(Level::Problem)), "need you now"),
            figure("Warnings", number(checkup.count(Level::Warning)), "make it less able or less safe"),
            figure(
                "VMs that can move",
                number(checkup.vms.movable),
                format!("of {}", number(checkup.vms.running)),
            ),
        ],
        ..Page::default()
    };
    for entries in checkup.findings.chunk_by(|a, b| a.check == b.check) {
        let topic = entries[0].check;
        let table = Table::new(&["Result", "Finding"], entries.iter().flat_map(rows));
        let commands = entries.iter().filter_map(|entry| entry.finding.command.as_deref());
        let mut blocks = vec![Block::Table(table)];
        blocks.extend(commands.map(|command| Block::Command(command.into())));
        page.section(title(topic), blocks);
        if topic == Topic::Vms && entries.iter().all(|entry| entry.finding.level != Level::Unknown) {
            let staying =
                checkup.vms.staying.iter().map(|it| (format!("vm/{}", it.vm), &*it.node, &it.reason));
            page.section("VMs that stay", workloads::by_cause(staying));
        }
    }
    page
}

fn verdict(checkup: &Checkup) -> Span {
    let [problems, warnings, unknown] =
        [Level::Problem, Level::Warning, Level::Unknown].map(|it| checkup.count(it));
    let found = [(problems, "problem"), (warnings, "warning")].into_iter().filter(|(number, _)| *number > 0);
    let (tone, found) = match (problems, warnings) {
        (0, 0) => (Tone::Good, "no problem".to_owned()),
        _ => {
            (if problems > 0 { Tone::Bad } else { Tone::Warn }, listed(found.map(|(n, noun)| count(n, noun))))
        }
    };
    match unknown {
        0 => Span::new(tone, format_args!("The checks found {found}.")),
        _ => Span::new(tone, format_args!("The checks found {found}, and {unknown} could not be made.")),
    }
}

fn title(topic: Topic) -> &'static str {
    match topic {
        Topic::Installation => "Installation",
        Topic::Rights => "Rights",
        Topic::KubeVirt => "KubeVirt",
        Topic::Series => "Measurements",
        Topic::Vms => "Virtual machines",
        Topic::Hosts => "Hosts and drains",
        Topic::Takeover => "Takeover from Red Hat's operator",
    }
}

fn rows(entry: &TopicFinding) -> impl Iterator<Item = Vec<Cell>> {
    let Finding { level, message, remedy, .. } = &entry.finding;
    let result = match level {
        Level::Ok => toned(Tone::Good, "ok"),
        Level::Note => toned(Tone::Muted, "note"),
        Level::Unknown => toned(Tone::Warn, "unknown"),
        Level::Warning => toned(Tone::Warn, "warning"),
        Level::Problem => toned(Tone::Bad, "problem"),
    };
    let remedy =
        remedy.iter().map(|remedy| vec![Cell::default(), toned(Tone::Cool, format_args!("To do: {remedy}"))]);
    [vec![result, plain(message)]].into_iter().chain(remedy)
}
