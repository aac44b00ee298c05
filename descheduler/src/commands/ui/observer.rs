//! Keeps the policy, the usage and a plan current for `descheduler ui`.

use std::time::Duration;

use descheduler_core::{Input, framework::Registry, model::Kind, status::Status, usage::Usage};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    commands::{
        live::{Activity, Installation, Live, NotInstalled, PrometheusEndpoint},
        output::Terminal,
        settings::Written,
        sources::{Need, reading_load},
    },
    console::{Findings, Home},
    tell,
    watch::{Cache, View},
};

/// Following a KubeDescheduler takes one request.
const RESOURCE_PERIOD: Duration = Duration::from_secs(1);
/// Looking for any other descheduler takes lists of the whole cluster.
const SEARCH_PERIOD: Duration = Duration::from_secs(30);
const USAGE_PERIOD: Duration = Duration::from_secs(30);
/// Planning takes at most one part in this many of a core.
const REST_FACTOR: u32 = 10;

/// Does for the console what the engine does in a cluster, and moves nothing.
pub struct Observer<'a> {
    pub live: Live<'a>,
    pub endpoint: PrometheusEndpoint<'a>,
    /// The policy of `--policy`.
    pub given: Option<Written>,
    pub registry: &'a Registry,
    pub findings: watch::Sender<Findings>,
}

impl Observer<'_> {
    pub async fn look_for_descheduler(&self, cache: &mut Cache) -> Option<Installation> {
        let found = self.live.installation().await;
        self.take_in(cache, found.as_ref()).await;
        found.ok()
    }

    pub async fn follow_descheduler(&self, cache: &mut Cache, mut known: Option<Installation>) {
        let settings = |found: &Installation| found.resource().map(|it| (it["spec"].clone(), found.activity));
        loop {
            let before = known.as_ref().and_then(settings);
            sleep(if before.is_some() { RESOURCE_PERIOD } else { SEARCH_PERIOD }).await;
            let found = self.live.installation().await;
            if before.is_none() || before != found.as_ref().ok().and_then(settings) {
                self.take_in(cache, found.as_ref()).await;
            }
            known = found.ok();
        }
    }

    async fn take_in(&self, cache: &mut Cache, found: Result<&Installation, &anyhow::Error>) {
        let installation = match found {
            Ok(installation) => Some(installation),
            Err(error) if error.is::<NotInstalled>() => None,
            Err(error) => return self.findings.send_modify(|it| it.problem = Some(format!("{error:#}"))),
        };
        if let Some(found) = installation
            && let Some(status) = &found.status
        {
            let kinds = if found.resource().is_some() { Kind::OWN } else { &[Kind::MoveApproval] };
            cache.follow_in(&status.namespace, kinds).await;
        }
        let (url, silent) = (self.endpoint.url(), Terminal::silent());
        let settings = match (&self.given, installation) {
            (Some(given), _) => given.check(url, self.registry, &silent),
            (None, Some(found)) => found.settings(url, self.registry, &silent),
            (None, None) => Ok(Default::default()),
        };
        self.findings.send_modify(|findings| {
            findings.home = installation.map(|found| Home {
                status: found.status.clone(),
                has_resource: found.resource().is_some(),
                is_automatic: found.activity == Activity::Evicting,
                is_occasional: found.activity == Activity::Occasional,
            });
            findings.problem = settings.as_ref().err().map(|error| format!("{error:#}"));
            findings.settings = settings.unwrap_or_default();
            let policy = &findings.settings.policy;
            let named = self.endpoint.choose(policy);
            findings.prometheus = named.map(|named| self.endpoint.source(&self.live, policy, Some(&named)));
        });
    }

    /// Measures what the policy reads and, where there is a Prometheus, each workload's load in any case.
    pub async fn measure(&self, mut view: View) {
        loop {
            let policy = self.findings.borrow().settings.policy.clone();
            let named = self.endpoint.choose(&policy).filter(|_| !policy.needs().peaks);
            let reading =
                named.and_then(|named| reading_load(named, &policy, Need::Week, self.registry).ok());
            let mut own = self.endpoint.collector(&self.live, &policy);
            let mut load = reading.map(|reading| (self.endpoint.collector(&self.live, &reading), reading));
            let mut changes = self.findings.subscribe();
            while self.findings.borrow().settings.policy.document() == policy.document() {
                let cluster = view.look().await.cluster;
                let mut usage = own.measure(&policy, &cluster).await.clone();
                if let Some((collector, reading)) = &mut load {
                    let measured = collector.measure(reading, &cluster).await.clone();
                    usage = Usage {
                        queries: usage.queries,
                        pod_metrics: usage.pod_metrics,
                        node_metrics: usage.node_metrics,
                        ..measured
                    };
                }
                self.findings.send_modify(|findings| findings.usage = usage.into());
                let is_other = |findings: &Findings| findings.settings.policy.document() != policy.document();
                let _ = tokio::time::timeout(USAGE_PERIOD, changes.wait_for(is_other)).await;
            }
        }
    }

    pub async fn plan(&self, mut view: View) {
        let mut changes = self.findings.subscribe();
        changes.mark_changed();
        while !self.findings.borrow().is_one_namespace {
            let started = Instant::now();
            if view.has_changed() || changes.has_changed().unwrap_or(false) {
                let findings = self.findings.borrow().clone();
                let Status { mut history, last_cycle, .. } = self.status(&findings).await;
                let standing = last_cycle.map(|cycle| cycle.recommendations).unwrap_or_default();
                let (cluster, findings, now) =
                    (view.look().await.cluster, self.findings.borrow().clone(), Timestamp::now());
                history.observe(&cluster, now);
                let input = Input::new(&findings.settings.policy, &cluster, &findings.usage, &history, now);
                let plan = descheduler_core::plan(&input.recommending(&standing));
                self.findings.send_modify(|findings| findings.plan = Some(plan.into()));
                changes.mark_unchanged();
            }
            sleep(RESOURCE_PERIOD.max(started.elapsed() * REST_FACTOR).min(SEARCH_PERIOD)).await;
        }
    }

    async fn status(&self, findings: &Findings) -> Status {
        let Some(name) = findings.home.as_ref().and_then(|home| home.status.as_ref()) else {
            return Status::default();
        };
        tell::status::read(&self.live.client, name).await.ok().flatten().unwrap_or_default()
    }
}
