//! Each host's own load at one time, to set beside a move.

use std::collections::{BTreeMap, BTreeSet};

use descheduler_core::model::{Cluster, Name};
use descheduler_core::policy::Policy;
use descheduler_core::record::LoadSource;
use descheduler_core::usage::Reading;
use jiff::{SignedDuration, Timestamp};
use kube::Client;

use super::nodes::NodeNames;
use super::window::Resource;
use super::{Source, UsageCollector, metrics_api, queries};

/// By time, then by host.
pub type Readings = BTreeMap<Timestamp, BTreeMap<Name, Reading>>;

pub struct Gauge {
    source: GaugeSource,
    /// In seconds.
    span: i64,
}

enum GaugeSource {
    Prometheus(Box<Source>),
    MetricsApi(Client),
}

impl UsageCollector {
    /// `None` if the policy reads no load, as we may then have no right to.
    pub fn gauge(&self, policy: &Policy) -> Option<Gauge> {
        let span = self.window.step_seconds().into();
        match policy.prometheus() {
            Some(_) => Some(Gauge { source: GaugeSource::Prometheus(Box::new(self.source(policy))), span }),
            None => Gauge::of_the_present(&self.client, policy, span),
        }
    }
}

impl Gauge {
    /// For a policy that reads `metrics.k8s.io`, which nobody can ask about the past.
    pub fn of_the_present(client: &Client, policy: &Policy, span: i64) -> Option<Self> {
        let reads_it = policy.prometheus().is_none() && super::reads_metrics_api(policy);
        reads_it.then(|| Self { source: GaugeSource::MetricsApi(client.clone()), span })
    }

    pub fn load_source(&self) -> LoadSource {
        let remembers = matches!(self.source, GaugeSource::Prometheus(_));
        LoadSource { remembers, span: SignedDuration::from_secs(self.span) }
    }

    /// Adds to `readings` until it meets an error.
    pub async fn read(
        &self,
        times: BTreeSet<Timestamp>,
        cluster: &Cluster,
        readings: &mut Readings,
    ) -> anyhow::Result<()> {
        let source = match &self.source {
            _ if times.is_empty() => return Ok(()),
            GaugeSource::Prometheus(source) => source,
            GaugeSource::MetricsApi(client) => {
                let present = metrics_api::nodes(client).await?;
                readings.extend(times.into_iter().map(|time| (time, present.clone())));
                return Ok(());
            }
        };
        let prometheus = source.connect().await?.commenting("history of moves");
        let names = NodeNames::of(cluster).with_instances(&prometheus).await?;
        for time in times {
            let [cpu, memory] = [Resource::Cpu, Resource::Memory].map(|it| queries::nodes(it, self.span));
            let cpu = names.query(&prometheus, &cpu, Some(time.as_second())).await?.values;
            let mut memory = names.query(&prometheus, &memory, Some(time.as_second())).await?.values;
            let join = |(host, cpu)| memory.remove(&host).map(|memory| (host, Reading { cpu, memory }));
            readings.insert(time, cpu.into_iter().filter_map(join).collect());
        }
        Ok(())
    }
}
