//! The window's samples, from Prometheus.
//!
//! Each sample is an instant query of its own. That keeps every query far below Prometheus's
//! default limits, and lets a cycle fetch only what is new.

use std::collections::{BTreeSet, HashMap};

use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::status::{MAX_LISTED, PressureCoverage};
use descheduler_core::usage::Usage;

use super::attribution::{Attribution, moment};
use super::nodes::NodeNames;
use super::owners::Owners;
use super::prometheus::Prometheus;
use super::queries::{self, Pods};
use super::reply::Labels;
use super::window::{self, PRESENT, Resource, Window};
use crate::api;

/// The queries of one cycle.
pub struct Sampler<'a> {
    prometheus: &'a Prometheus,
    owners: Owners,
    nodes: NodeNames,
}

impl<'a> Sampler<'a> {
    pub async fn new(prometheus: &'a Prometheus, cluster: &Cluster) -> Result<Self, api::Error> {
        Ok(Self {
            prometheus,
            owners: Owners::of(cluster),
            nodes: NodeNames::of(cluster).with_instances(prometheus).await?,
        })
    }

    /// Fetches the present, then whatever of the past is missing.
    pub async fn update(&self, window: &mut Window, usage: &mut Usage) -> Result<(), api::Error> {
        let span = window.step_seconds().into();
        self.sample(span, PRESENT, None, usage).await?;
        self.pressure(span, usage).await?;
        self.strain(span, usage).await?;
        for (slot, time) in window.missing() {
            window::clear(usage, slot);
            self.sample(span, slot, Some(time), usage).await?;
            window.mark_filled(slot);
        }
        Ok(())
    }

    pub async fn pressure_coverage(&self, nodes: &BTreeSet<Name>) -> Result<PressureCoverage, api::Error> {
        let exporting = async |series: &str| {
            let samples = self.by_node(&format!("group by (instance, node) ({series})"), None).await?;
            Ok::<BTreeSet<_>, api::Error>(samples.into_keys().filter(|node| nodes.contains(node)).collect())
        };
        let with = exporting("node_pressure_cpu_waiting_seconds_total").await?;
        let without = &exporting(r#"node_cpu_seconds_total{mode="idle"}"#).await? - &with;
        Ok(PressureCoverage {
            nodes_with: with.len(),
            nodes_without: without.len(),
            missing: without.into_iter().take(MAX_LISTED).collect(),
        })
    }

    async fn sample(
        &self,
        span: i64,
        slot: usize,
        time: Option<i64>,
        usage: &mut Usage,
    ) -> Result<(), api::Error> {
        for resource in [Resource::Cpu, Resource::Memory] {
            let (nodes, vms) = (queries::nodes(resource, span), queries::vms(resource, span));
            let pods = queries::pods(Pods::All, resource, span);
            let mut attribution =
                Attribution::of_a_moment(&self.owners, resource, self.by_node(&nodes, time).await?);
            if self.owners.cluster.vms().next().is_some() {
                let on_vm = |labels: Labels<'_>, value| {
                    attribution.add_vm(&key(&labels, &labels.name), &labels.node, &moment(value))
                };
                self.prometheus.query(&vms, time, on_vm).await?;
            }
            let on_pod = |labels: Labels<'_>, value| {
                attribution.add_pod(&key(&labels, &labels.pod), &labels.node, &moment(value))
            };
            self.prometheus.query(&pods, time, on_pod).await?;
            attribution.record(usage, slot);
        }
        Ok(())
    }

    async fn pressure(&self, span: i64, usage: &mut Usage) -> Result<(), api::Error> {
        window::clear_pressure(usage);
        let query = |of| queries::pressure(of, span);
        for (node, share) in self.by_node(&query("cpu"), None).await? {
            usage.nodes.entry(node).or_default().cpu_pressure = Some(share as f32);
        }
        for (node, share) in self.by_node(&query("memory"), None).await? {
            usage.nodes.entry(node).or_default().memory_pressure = Some(share as f32);
        }
        Ok(())
    }

    /// What only KubeVirt knows: how long vCPUs wait, and how fast memory changes.
    async fn strain(&self, span: i64, usage: &mut Usage) -> Result<(), api::Error> {
        if usage.vms.is_empty() {
            return Ok(());
        }
        for (query, is_wait) in [(queries::vcpu_wait(span), true), (queries::dirty_rate(span), false)] {
            let on_sample = |labels: Labels<'_>, value: f64| {
                if let Some(vm) = usage.vms.get_mut(&key(&labels, &labels.name)) {
                    *(if is_wait { &mut vm.cpu_wait } else { &mut vm.dirty_rate }) = Some(value as f32);
                }
            };
            self.prometheus.query(&query, None, on_sample).await?;
        }
        Ok(())
    }

    async fn by_node(&self, query: &str, time: Option<i64>) -> Result<HashMap<Name, f64>, api::Error> {
        Ok(self.nodes.query(self.prometheus, query, time).await?.values.into_iter().collect())
    }
}

/// The workload of this name that a series is about. `namespace` may be that of its exporter.
pub fn key(labels: &Labels<'_>, name: &str) -> Key {
    let Labels { namespace, exported_namespace, .. } = labels;
    Key::new(&**if exported_namespace.is_empty() { namespace } else { exported_namespace }, name)
}
