//! Measures what a policy needs to know about real usage.

mod archive;
mod attribution;
mod diagnosis;
mod gauge;
mod metrics_api;
mod narrow;
mod nodes;
mod owners;
mod past;
mod prometheus;
mod queries;
mod recording;
mod reply;
mod samples;
mod scores;
mod scoring;
mod secrecy;
mod series;
mod skew;
mod source;
mod stays;
mod week;
mod window;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::policy::Policy;
use descheduler_core::status::{PressureCoverage, Status};
use descheduler_core::usage::{Reading, Usage};
use jiff::Timestamp;
use kube::{Client, Config};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use self::attribution::{Attribution, moment};
use self::diagnosis::{Depth, Examination};
pub use self::diagnosis::{Gap, SeriesCheck, diagnose};
pub use self::gauge::{Gauge, Readings};
use self::owners::Owners;
pub use self::past::recall;
pub use self::recording::{Recording, record};
use self::samples::Sampler;
pub use self::scoring::{Scorer, vm_score};
pub use self::source::{OwnToken, PrometheusAccess, Source, is_platform_service, roots};
use self::week::Week;
use self::window::{PRESENT, Resource, Window};
use crate::api;

/// How often `metrics.k8s.io` is asked about nodes.
const SAMPLING_PERIOD: Duration = Duration::from_secs(5);
const FIRST_SAMPLE_PATIENCE: Duration = Duration::from_secs(60);
/// How long a process that runs one cycle waits for the week, having no later cycle to use it in.
const WEEK_PATIENCE: Duration = Duration::from_secs(60);

/// Holds the usage between cycles, so that each sample is fetched or gathered only once.
pub struct UsageCollector {
    client: Client,
    config: Config,
    access: PrometheusAccess,
    window: Window,
    /// Only while the policy needs peaks.
    week: Option<Week>,
    runs_once: bool,
    /// Whether there will be later cycles to use the samples that are gathered now.
    keeps_running: bool,
    usage: Usage,
    /// What strategies see instead of `usage` while its samples lack the present. They are kept for later.
    without_samples: Option<Usage>,
    /// When the smoothed node readings last took in a sample.
    sampled: Option<Instant>,
    reports_pressure: bool,
    pressure: Option<PressureCoverage>,
    dropped_pressure: Option<String>,
    failure: Option<String>,
    /// The series that Prometheus lacks, and why.
    gaps: Vec<String>,
}

/// Whether a policy reads `metrics.k8s.io`, unless a command is given a Prometheus in its place.
pub fn reads_metrics_api(policy: &Policy) -> bool {
    policy.needs().metrics || policy.needs().history && policy.prometheus().is_none()
}

impl UsageCollector {
    pub fn new(client: Client, config: Config, access: PrometheusAccess, step: Duration) -> Self {
        Self {
            client,
            config,
            access,
            window: Window::new(step),
            week: None,
            runs_once: false,
            keeps_running: false,
            usage: Usage::default(),
            without_samples: None,
            sampled: None,
            reports_pressure: false,
            pressure: None,
            dropped_pressure: None,
            failure: None,
            gaps: Vec::new(),
        }
    }

    /// Also finds out which nodes export pressure series.
    pub fn reporting_pressure(self, reports_pressure: bool) -> Self {
        Self { reports_pressure, ..self }
    }

    pub fn running_once(self, runs_once: bool) -> Self {
        Self { runs_once, keeps_running: !runs_once, ..self }
    }

    /// Waits for the week's peaks, if the policy needs them, and tells which share of them has come.
    pub async fn fetch_week(&mut self, policy: &Policy, cluster: &Cluster, on_progress: impl FnMut(f64)) {
        self.keep_week(policy, || cluster.clone());
        if let Some(week) = &self.week {
            week.fetched(on_progress).await;
        }
    }

    /// Notes what the last [`UsageCollector::measure`] found out about the monitoring.
    pub fn report(&self, status: &mut Status) {
        status.pressure = self.pressure.clone();
        status.dropped_pressure = self.dropped_pressure.clone();
        status.usage_problem = self.failure.as_ref().or(self.gaps.first()).cloned();
    }

    /// What went wrong in the last [`UsageCollector::measure`].
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Brings the usage up to date. A source that fails in part is left out whole, and named in `problems`:
    /// what it did not measure would look idle.
    pub async fn measure(&mut self, policy: &Policy, cluster: &Cluster) -> &Usage {
        if self.runs_once {
            let _ = timeout(WEEK_PATIENCE, self.fetch_week(policy, cluster, |_| {})).await;
        }
        self.keep_week(policy, || cluster.clone());
        let gathers_samples = self.gathers_samples(policy);
        self.usage.queries.clear();
        self.usage.pod_metrics.clear();
        (self.pressure, self.dropped_pressure, self.gaps) = Default::default();
        self.usage.is_growing = self.keeps_running || !gathers_samples;
        if policy.needs().history {
            self.window.advance(&mut self.usage, Timestamp::now());
        } else {
            self.window.forget(&mut self.usage);
        }

        let mut failures = Vec::new();
        if let Err(err) = self.ask_prometheus(policy, cluster, &mut failures).await {
            self.usage.queries.clear();
            window::clear(&mut self.usage, PRESENT);
            failures.push(format!("Cannot use Prometheus: {err:#}"));
        }
        if (policy.needs().metrics || gathers_samples)
            && let Err(err) = self.ask_metrics_api(policy, cluster).await
        {
            self.usage.node_metrics.clear();
            failures.push(format!("Cannot read metrics.k8s.io: {err}"));
        }
        self.failure = failures.first().cloned();
        self.usage.problems = [failures, self.gaps.clone()].concat();
        if gathers_samples && self.failure.is_none() && !window::has_past(&self.usage) {
            let note = "Without Prometheus, usage history is gathered while the descheduler runs, and there is none yet";
            self.usage.problems.push(note.to_owned());
        }
        // The hour is enough to plan with, so a week that is not whole is no failure.
        if let Some(week) = &self.week {
            week.copy_into(&mut self.usage, cluster);
            self.usage.problems.extend(week.problem().filter(|_| self.failure.is_none()));
        }
        let lacks_present = policy.needs().history && !window::has_present(&self.usage);
        self.without_samples = lacks_present.then(|| window::without_samples(&self.usage));
        self.without_samples.as_ref().unwrap_or(&self.usage)
    }

    /// Takes the samples that are due between cycles, since `metrics.k8s.io` remembers nothing.
    pub async fn sample(&mut self, policy: &Policy, cluster: impl Fn() -> Cluster) {
        self.keep_week(policy, &cluster);
        let result = if self.gathers_samples(policy) && self.window.is_due(Timestamp::now()) {
            self.window.advance(&mut self.usage, Timestamp::now());
            let cluster = cluster();
            let result = self.ask_metrics_api(policy, &cluster).await;
            self.week.iter().for_each(|week| week.copy_into(&mut self.usage, &cluster));
            result
        } else if policy.needs().metrics {
            self.read_nodes().await.map(drop)
        } else {
            Ok(())
        };
        if let Err(err) = result {
            debug!(%err, "Missed a sample of metrics.k8s.io");
        }
    }

    /// Begins to fetch what the week lacks, and does not wait for it.
    fn keep_week(&mut self, policy: &Policy, cluster: impl FnOnce() -> Cluster) {
        let origin =
            (policy.prometheus().map(|provider| provider.url.clone()), self.access.client(policy).headers);
        self.week.take_if(|week| week.origin != origin || !policy.needs().peaks);
        if policy.needs().peaks {
            let mut week = self.week.take().unwrap_or_else(|| Week::new(origin));
            if !self.gathers_samples(policy) && week.is_due() {
                week.start_fetching(self.source(policy), &cluster());
            }
            self.week = Some(week);
        }
    }

    pub fn source(&self, policy: &Policy) -> Source {
        let (provider, access) = (policy.prometheus().cloned(), self.access.clone());
        Source {
            provider,
            client: access.client(policy),
            access,
            cluster: self.config.clone(),
            api: self.client.clone(),
        }
    }

    fn gathers_samples(&self, policy: &Policy) -> bool {
        policy.needs().history && policy.prometheus().is_none() && self.access.url.is_none()
    }

    async fn ask_prometheus(
        &mut self,
        policy: &Policy,
        cluster: &Cluster,
        failures: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let needs = policy.needs();
        let fetches_samples = needs.history && !self.gathers_samples(policy);
        if needs.queries.is_empty() && !fetches_samples {
            return Ok(());
        }
        let (prometheus, nodes) = (self.source(policy).connect().await?, nodes::balanced(policy, cluster));
        let mut incomplete = Vec::new();
        for query in &needs.queries {
            match scores::scores(&prometheus, query, cluster, &nodes).await {
                Ok(answer) => {
                    self.usage.queries.insert(query.clone(), answer.values.clone());
                    incomplete.extend((!answer.lacking(&nodes).is_empty()).then_some((query, answer)));
                }
                // The fault is in this query, and the others may be fine.
                Err(err) if matches!(err.code(), Some(400 | 422)) => {
                    failures.push(format!("Prometheus refused a query: {err}"));
                }
                Err(err) => return Err(err.into()),
            }
        }
        if fetches_samples || self.reports_pressure {
            let sampler = Sampler::new(&prometheus, cluster).await?;
            if fetches_samples {
                sampler.update(&mut self.window, &mut self.usage).await.context("usage history")?;
            }
            if self.reports_pressure {
                let coverage = sampler.pressure_coverage(&nodes).await?;
                if coverage.nodes_with == 0 && coverage.nodes_without > 0 {
                    let dropped = diagnosis::dropped_pressure(&prometheus).await?;
                    self.dropped_pressure = dropped.map(|gap| gap.to_string());
                }
                self.pressure = Some(coverage);
            }
        }

        let silent =
            if fetches_samples { diagnosis::silent(&self.usage, cluster, &nodes) } else { Vec::new() };
        if !silent.is_empty() || !incomplete.is_empty() {
            let mut examination = Examination::begin(&prometheus, cluster, &nodes, Depth::Required).await?;
            examination.history(&silent).await?;
            for (query, answer) in incomplete {
                examination.query(query, &answer).await?;
            }
            self.gaps = examination.problems();
        }
        Ok(())
    }

    async fn ask_metrics_api(&mut self, policy: &Policy, cluster: &Cluster) -> Result<(), api::Error> {
        let (started, is_first) = (Instant::now(), self.sampled.is_none() && self.failure.is_none());
        let nodes = loop {
            match self.read_nodes().await {
                // metrics-server may be starting too.
                Ok(nodes) if !nodes.is_empty() => break nodes,
                Err(err) if err.code() != Some(503) => return Err(err),
                result if !is_first || started.elapsed() > FIRST_SAMPLE_PATIENCE => break result?,
                _ => sleep(Duration::from_secs(1)).await,
            }
        };
        let pods = metrics_api::pods(&self.client).await?;
        if self.gathers_samples(policy) {
            self.record_present(cluster, &nodes, &pods);
            window::clear_pressure(&mut self.usage);
            self.week.iter().for_each(|week| week.observe(&self.usage, cluster));
        }
        if policy.needs().metrics {
            self.usage.pod_metrics = pods;
        }
        Ok(())
    }

    /// Returns the readings as they are, and blends them into the smoothed ones.
    async fn read_nodes(&mut self) -> Result<BTreeMap<Name, Reading>, api::Error> {
        let fresh = metrics_api::nodes(&self.client).await?;
        // Short cycles must not speed up the smoothing.
        let is_due = self.sampled.is_none_or(|at| at.elapsed() >= SAMPLING_PERIOD.mul_f32(0.9));
        if is_due || !fresh.keys().eq(self.usage.node_metrics.keys()) {
            self.usage.node_metrics = metrics_api::smooth(&self.usage.node_metrics, &fresh);
            self.sampled = Some(Instant::now());
        }
        Ok(fresh)
    }

    fn record_present(
        &mut self,
        cluster: &Cluster,
        nodes: &BTreeMap<Name, Reading>,
        pods: &BTreeMap<Key, Reading>,
    ) {
        let owners = Owners::of(cluster);
        for resource in [Resource::Cpu, Resource::Memory] {
            let amount =
                |reading: &Reading| if resource == Resource::Cpu { reading.cpu } else { reading.memory };
            let totals = nodes.iter().map(|(node, reading)| (node.clone(), amount(reading)));
            let mut attribution = Attribution::of_a_moment(&owners, resource, totals);
            pods.iter().for_each(|(pod, reading)| attribution.add_pod(pod, "", &moment(amount(reading))));
            attribution.record(&mut self.usage, PRESENT);
        }
    }
}
