//! Reads what one VM or node went through. It asks about no other host than the subject's own.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::preview::past::{
    DeschedulerState, HostSeries, Inquiry, Past, PastSeries, Periods, Question, Subject, Surroundings,
    VmSeries,
};
use descheduler_core::record::Logbook;
use descheduler_core::score::PERIOD_SECONDS;
use descheduler_core::usage::Samples;
use jiff::Timestamp;

use super::Source;
use super::archive::BUSY_CORES;
use super::narrow::{Filter, instances_named};
use super::prometheus::Prometheus;
use super::reply::Labels;
use super::samples::key;
use super::scoring::score_of;
use crate::api;

/// How many of the VMs that came or went are followed to their other host.
const MOST_VISITORS: usize = 50;

/// `cluster` need only have the nodes, whose addresses tell their series apart. `cpu_limit` is in percent.
pub async fn recall(
    source: &Source,
    question: &Question,
    cluster: &Cluster,
    cpu_limit: f64,
    logbook: &Logbook,
) -> Result<Past> {
    let (periods, now) = (question.periods()?, question.now);
    let prometheus = source.connect().await?.commenting("explain");
    let series = Reader { prometheus: &prometheus, periods, now }.series(&question.subject, cluster).await?;
    let inquiry =
        Inquiry::new(question, &series, logbook, cpu_limit).context("no period has ended since then")?;

    let focus = inquiry.focus();
    let around = Reader { prometheus: &prometheus, periods: question.around(focus.time), now };
    let mut surroundings = match &focus.host {
        Some(host) => around.neighbours(host, question.only_namespace.as_deref()).await?,
        None => Surroundings::default(),
    };
    surroundings.descheduler = descheduler_state(&prometheus, focus.time, now).await?;
    let score = match &question.subject {
        Subject::Vm(vm) => Some(score_of(&prometheus, vm, question.now).await?),
        Subject::Node(_) => None,
    };
    Ok(inquiry.conclude(surroundings, around.periods, score))
}

/// Asks for one sample a period.
pub(super) struct Reader<'a> {
    pub prometheus: &'a Prometheus,
    pub periods: Periods,
    pub now: Timestamp,
}

impl Reader<'_> {
    /// A series that reaches into a period under way comes in two parts.
    pub async fn each(
        &self,
        query: &str,
        mut on_series: impl FnMut(Labels<'_>, Samples),
    ) -> Result<(), api::Error> {
        let count = self.periods.count;
        let ended = Periods::between(self.periods.first, Periods::number(self.now)).count.min(count);
        let mut ask = async |first: i64, places: Range<usize>| {
            let on_part = |labels: Labels<'_>, part: Samples| {
                let mut samples = vec![None; count];
                samples.splice(places.clone(), part);
                on_series(labels, samples);
            };
            self.prometheus.query_range(query, first, PERIOD_SECONDS, places.len(), on_part).await
        };
        if ended > 0 {
            // A period's mean stands at its end.
            ask((self.periods.first + 1) * PERIOD_SECONDS, 0..ended).await?;
        }
        if ended < count {
            ask(self.now.as_second(), ended..ended + 1).await?;
        }
        Ok(())
    }

    /// For a query that is about one thing, whose labels may change over time.
    pub async fn one(&self, query: &str) -> Result<Samples, api::Error> {
        let mut all = Samples::new();
        self.each(query, |_, samples| join(&mut all, samples)).await?;
        Ok(all)
    }

    async fn series(&self, subject: &Subject, cluster: &Cluster) -> Result<PastSeries, api::Error> {
        let mut series =
            PastSeries { periods: self.periods, vm: VmSeries::default(), hosts: BTreeMap::new() };
        match subject {
            Subject::Vm(key) => {
                let filter = Filter::vm(key);
                let mut vms = BTreeMap::new();
                self.add_cores(&filter, &mut vms).await?;
                series.vm = VmSeries {
                    wait: self.one(&filter.vm_wait()).await?,
                    vcpus: self.one(&filter.vcpus()).await?,
                    bytes: self.one(&filter.vm_bytes()).await?,
                    ..vms.remove(key).unwrap_or_default()
                };
                for node in series.vm.cores.keys() {
                    let vms = self.one(&Filter::on(node).vms_reported()).await?;
                    series.hosts.insert(node.clone(), HostSeries { vms, ..self.host(node, cluster).await? });
                }
            }
            Subject::Node(node) => {
                let worst_wait = self.one(&format!("max({})", Filter::on(node).vm_wait())).await?;
                series
                    .hosts
                    .insert(node.clone(), HostSeries { worst_wait, ..self.host(node, cluster).await? });
            }
        }
        Ok(series)
    }

    async fn host(&self, node: &str, cluster: &Cluster) -> Result<HostSeries, api::Error> {
        let mut instances = Vec::new();
        self.each(&instances_named(node), |labels, _| instances.push(labels.instance.into_owned())).await?;
        let exporter = Filter::exporter_of(node, &instances, cluster);
        Ok(HostSeries {
            cpu: self.one(&exporter.host_cpu()).await?,
            memory: self.one(&exporter.host_memory()).await?,
            memory_pressure: self.one(&exporter.host_memory_pressure()).await?,
            ..HostSeries::default()
        })
    }

    async fn add_cores(&self, filter: &Filter, vms: &mut BTreeMap<Key, VmSeries>) -> Result<(), api::Error> {
        let on_series = |labels: Labels<'_>, samples| {
            let vm = vms.entry(key(&labels, &labels.name)).or_default();
            join(vm.cores.entry(Name::from(&*labels.node)).or_default(), samples);
        };
        self.each(&filter.vm_cores(), on_series).await
    }

    async fn neighbours(&self, host: &str, namespace: Option<&str>) -> Result<Surroundings, api::Error> {
        let (filter, mut found) = (Filter::on(host).within(namespace), Surroundings::default());
        self.add_cores(&filter, &mut found.vms).await?;
        let on_wait = |labels: Labels<'_>, samples| {
            join(&mut found.vms.entry(key(&labels, &labels.name)).or_default().wait, samples);
        };
        self.each(&filter.vm_wait(), on_wait).await?;
        let on_pod = |labels: Labels<'_>, samples| {
            join(found.pods.entry(key(&labels, &labels.pod)).or_default(), samples);
        };
        self.each(&filter.pod_cores(), on_pod).await?;
        found.pods.retain(|_, samples| samples.iter().any(|cores| *cores > Some(BUSY_CORES)));

        let came_or_went = |vm: &VmSeries| vm.cores.values().flatten().any(Option::is_none);
        let visitors = found.vms.iter().filter(|(_, vm)| came_or_went(vm)).take(MOST_VISITORS);
        let visitors: Vec<Key> = visitors.map(|(key, _)| key.clone()).collect();
        if !visitors.is_empty() {
            let named = Filter::named(visitors.iter().map(|key| &*key.name)).within(namespace);
            let mut everywhere = BTreeMap::new();
            self.add_cores(&named, &mut everywhere).await?;
            for (key, vm) in everywhere {
                found.vms.entry(key).and_modify(|known| known.cores = vm.cores);
            }
        }
        Ok(found)
    }
}

fn join(all: &mut Samples, more: Samples) {
    all.resize(more.len(), None);
    for (known, sample) in all.iter_mut().zip(more) {
        *known = known.or(sample);
    }
}

/// From the descheduler's own series, at the end of the period that starts then.
async fn descheduler_state(
    prometheus: &Prometheus,
    start: Timestamp,
    now: Timestamp,
) -> Result<Option<DeschedulerState>, api::Error> {
    let end = (start.as_second() + PERIOD_SECONDS).min(now.as_second());
    let ask = async |series: &str, label: &str| {
        let query = format!(r#"label_replace(max by ({label}) ({series}), "name", "$1", "{label}", "(.*)")"#);
        let mut values = BTreeMap::new();
        let on_sample = |labels: Labels<'_>, value: f64| {
            values.insert(labels.name.into_owned(), value as usize);
        };
        prometheus.query(&query, Some(end), on_sample).await.map(|()| values)
    };
    let Some(dry_run) = ask("descheduler_dry_run", "job").await?.into_values().min() else { return Ok(None) };
    Ok(Some(DeschedulerState {
        was_predictive: dry_run > 0,
        paused: ask("descheduler_paused > 0", "reason").await?.into_keys().next(),
        held_by: ask("descheduler_held > 0", "held_by").await?.into_keys().next(),
        moves_to_approve: ask("descheduler_moves_to_approve", "job").await?.into_values().max().unwrap_or(0),
        kept: ask("descheduler_last_cycle_kept_pods > 0", "reason").await?,
    }))
}
