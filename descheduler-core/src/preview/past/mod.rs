//! What it was like for a VM or a node at some past time, and whether the host was to blame.
//!
//! An answer takes two looks. [`PastSeries`] has the subject and its hosts over the whole time, and shows which
//! period matters. Only for that period are the [`Surroundings`] fetched.

mod question;
mod series;

use std::collections::BTreeMap;

use jiff::Timestamp;
pub use question::{Periods, Question, Subject, Unanswerable, When};
use serde::Serialize;
pub use series::{Finding, HostSeries, Moment, PastSeries, VmSeries};

use crate::{
    load::rounded,
    model::{Key, Name},
    record::{Entry, Logbook},
    score::{PERIOD_SECONDS, Score},
    usage::Samples,
};

const MOST_NEIGHBOURS: usize = 10;

/// What else was going on around the period that matters.
#[derive(Debug, Default)]
pub struct Surroundings {
    /// The VMs of the host, with their time on other hosts too if they came or went.
    pub vms: BTreeMap<Key, VmSeries>,
    /// The cores of the host's busy ordinary pods.
    pub pods: BTreeMap<Key, Samples>,
    /// `None` if Prometheus has no series of the descheduler for that time.
    pub descheduler: Option<DeschedulerState>,
}

/// What the descheduler said of itself at one time, for the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeschedulerState {
    pub was_predictive: bool,
    /// The reason for which it had paused itself.
    pub paused: Option<String>,
    /// `Pause`, `Window` or `Limit`.
    pub held_by: Option<String>,
    pub moves_to_approve: usize,
    /// The workloads that its last cycle held back, by cause.
    pub kept: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Past {
    pub subject: Subject,
    pub when: When,
    /// The period that the verdict is about: the worst of those that were asked about.
    #[serde(flatten)]
    pub focus: Moment,
    /// In percent of a host.
    pub cpu_limit: f64,
    /// Of the time that was asked about.
    pub minutes: BTreeMap<Finding, i64>,
    /// The busiest others on the host, those whose use had risen most first.
    pub neighbours: Vec<Neighbour>,
    /// Those of the subject, and those to and from its host, oldest first.
    pub migrations: Vec<Migrated>,
    pub descheduler: Option<DeschedulerState>,
    /// Of a VM, up to now.
    pub score: Option<Score>,
    /// Every period from before the time that was asked about until after it.
    pub course: Vec<Moment>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Neighbour {
    pub name: Key,
    pub is_vm: bool,
    pub cores: f64,
    /// Its median on this host in the hours around, counting the time that it was not there as none.
    pub usual_cores: f64,
    pub wait_percent: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Migrated {
    pub name: Key,
    pub is_vm: bool,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub from: Name,
    pub to: Option<Name>,
    /// Who began it. `None` if only its series show that it changed host, as they would after a restart too.
    pub origin: Option<String>,
    pub is_ours: bool,
    pub reason: Option<String>,
    pub failure: Option<String>,
}

impl Migrated {
    fn recorded(entry: &Entry) -> Self {
        let (record, vm) = (&entry.record, entry.record.made.vm());
        Self {
            is_vm: vm.is_some(),
            name: vm.unwrap_or_else(|| record.made.pod.clone()),
            started: record.started,
            ended: record.ended,
            from: record.made.node.clone(),
            to: entry.target().cloned(),
            origin: Some(entry.origin.to_string()),
            is_ours: entry.origin.is_ours(),
            reason: Some(record.made.reason.clone()),
            failure: record.outcome.failure().map(str::to_owned),
        }
    }

    /// Whether it was under way at some time between these, both included.
    pub fn overlaps(&self, from: Timestamp, to: Timestamp) -> bool {
        self.started <= to && from <= self.ended.unwrap_or(self.started)
    }

    fn touches(&self, host: &Name) -> bool {
        self.from == *host || self.to.as_ref() == Some(host)
    }
}

/// An answer in the making.
pub struct Inquiry<'a> {
    question: &'a Question,
    cpu_limit: f64,
    /// Every move of that time, on whichever host.
    migrations: Vec<Migrated>,
    course: Vec<Moment>,
    focus: Moment,
}

impl<'a> Inquiry<'a> {
    /// `None` if the series have no period.
    pub fn new(
        question: &'a Question,
        series: &PastSeries,
        logbook: &Logbook,
        cpu_limit: f64,
    ) -> Option<Self> {
        let periods = series.periods;
        let mut migrations: Vec<Migrated> = logbook.entries().iter().map(Migrated::recorded).collect();
        migrations.retain(|it| it.overlaps(periods.start_of(0), periods.start_of(periods.count)));
        if let Subject::Vm(key) = &question.subject {
            add_unrecorded(&mut migrations, key, &series.vm, periods);
        }
        let course = series.moments(&question.subject, &migrations, cpu_limit);
        let focus = focus(question, &course)?.clone();
        Some(Self { question, cpu_limit, migrations, course, focus })
    }

    pub fn focus(&self) -> &Moment {
        &self.focus
    }

    /// `around` are the periods that the surroundings cover.
    pub fn conclude(mut self, surroundings: Surroundings, around: Periods, score: Option<Score>) -> Past {
        let question = self.question;
        for (key, vm) in &surroundings.vms {
            add_unrecorded(&mut self.migrations, key, vm, around);
        }
        let (from, to) = (around.start_of(0), around.start_of(around.count));
        let host = self.focus.host.as_ref();
        self.migrations.retain(|it| {
            let is_near = host.is_some_and(|host| it.touches(host))
                && (it.overlaps(from, to) || matches!(question.subject, Subject::Node(_)));
            (is_near || it.is_vm && question.is_about(&it.name)) && question.may_name(&it.name)
        });
        self.migrations.sort_by_key(|it| it.started);
        if let Some(namespace) = &question.only_namespace {
            for text in self.migrations.iter_mut().flat_map(|it| it.reason.iter_mut().chain(&mut it.failure))
            {
                *text = crate::reason::for_tenant(text, namespace);
            }
        }
        let mut minutes = BTreeMap::new();
        for moment in self.course.iter().filter(|moment| question.covers(moment.time)) {
            *minutes.entry(moment.finding).or_default() += PERIOD_SECONDS / 60;
        }
        Past {
            subject: question.subject.clone(),
            when: question.when,
            neighbours: neighbours(question, &self.focus, &surroundings, around),
            focus: self.focus,
            cpu_limit: self.cpu_limit,
            minutes,
            migrations: self.migrations,
            descheduler: surroundings.descheduler,
            score,
            course: self.course,
        }
    }
}

/// The worst period that was asked about. If nothing is known of the very time, no other stands in for it.
fn focus<'c>(question: &Question, course: &'c [Moment]) -> Option<&'c Moment> {
    let asked = course.iter().filter(|moment| question.covers(moment.time));
    if let When::At(time) = question.when {
        let exact = asked.clone().rfind(|moment| moment.time <= time)?;
        let worst = asked.map(|moment| moment.finding).max()?;
        if matches!(exact.finding, Finding::NotRunning | Finding::NoData) || exact.finding == worst {
            return Some(exact);
        }
    }
    let badness = |moment: &Moment| match moment.finding {
        // The first of these, as that is where the gap or the migration begins.
        Finding::NoData | Finding::Migration => -moment.time.as_second() as f64,
        _ => moment.wait_percent.unwrap_or(0.0) + moment.host_cpu_percent.unwrap_or(0.0),
    };
    let asked = course.iter().filter(|moment| question.covers(moment.time));
    asked.max_by(|a, b| a.finding.cmp(&b.finding).then(badness(a).total_cmp(&badness(b))))
}

/// Adds the changes of host that a VM's series show, and that nobody recorded.
fn add_unrecorded(migrations: &mut Vec<Migrated>, key: &Key, vm: &VmSeries, periods: Periods) {
    for index in 1..periods.count {
        let (Some(from), Some(to)) = (vm.host(index - 1), vm.host(index)) else { continue };
        let (before, after) = (periods.start_of(index - 1), periods.start_of(index + 1));
        if from == to || migrations.iter().any(|it| it.is_vm && it.name == *key && it.overlaps(before, after))
        {
            continue;
        }
        migrations.push(Migrated {
            name: key.clone(),
            is_vm: true,
            started: periods.start_of(index),
            ended: None,
            from: from.clone(),
            to: Some(to.clone()),
            origin: None,
            is_ours: false,
            reason: None,
            failure: None,
        });
    }
}

fn neighbours(question: &Question, focus: &Moment, others: &Surroundings, around: Periods) -> Vec<Neighbour> {
    let (Some(host), Some(index)) = (&focus.host, around.index_of(focus.time)) else { return Vec::new() };
    let vms = others.vms.iter().filter(|(key, _)| !question.is_about(key));
    let vms = vms.filter_map(|(key, vm)| Some((key, vm.cores.get(host)?, Some(vm))));
    let mut neighbours = Vec::new();
    for (key, samples, vm) in vms.chain(others.pods.iter().map(|(key, samples)| (key, samples, None))) {
        let Some(cores) = series::sample(samples, index).filter(|_| question.may_name(key)) else { continue };
        let mut all: Vec<f32> = samples.iter().map(|sample| sample.unwrap_or(0.0)).collect();
        all.sort_by(f32::total_cmp);
        neighbours.push(Neighbour {
            name: key.clone(),
            is_vm: vm.is_some(),
            cores: rounded(cores),
            usual_cores: rounded(all[(all.len() - 1) / 2].into()),
            wait_percent: vm.and_then(|vm| series::percent(&vm.wait, index)),
        });
    }
    // What it uses, and its rise once more.
    let blame = |it: &Neighbour| it.cores + (it.cores - it.usual_cores).max(0.0);
    neighbours.sort_by(|a, b| blame(b).total_cmp(&blame(a)));
    neighbours.truncate(MOST_NEIGHBOURS);
    neighbours
}
