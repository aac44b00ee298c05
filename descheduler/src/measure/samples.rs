//! The window's samples, from Prometheus.
//!
//! Each sample is an instant query of its own. That keeps every query far below Prometheus's
//! default limits, and lets a cycle fetch only what is new.

use std::collections::{BTreeSet, HashMap};

use descheduler_core::model::{Cluster, Key, Name, Node, Selector};
use descheduler_core::status::{MAX_LISTED, PressureCoverage};
use descheduler_core::usage::Usage;

use super::attribution::Attribution;
use super::prometheus::Prometheus;
use super::reply::Labels;
use super::window::{self, PRESENT, Resource, Window};
use crate::api;

/// The queries of one cycle.
pub struct Sampler<'a> {
    prometheus: &'a Prometheus,
    cluster: &'a Cluster,
    /// Node names by node_exporter's `instance`, which off OpenShift is often an address.
    instances: HashMap<String, String>,
}

impl<'a> Sampler<'a> {
    pub async fn new(prometheus: &'a Prometheus, cluster: &'a Cluster) -> Result<Self, api::Error> {
        let mut instances = HashMap::new();
        let on_sample =
            |labels: Labels<'_>, _| drop(instances.insert(labels.instance.into(), labels.nodename.into()));
        prometheus.query("group by (instance, nodename) (node_uname_info)", None, on_sample).await?;
        Ok(Self { prometheus, cluster, instances })
    }

    /// Fetches the present, then whatever of the past is missing.
    pub async fn update(&self, window: &mut Window, usage: &mut Usage) -> Result<(), api::Error> {
        let span = format!("[{}s]", window.step_seconds());
        self.sample(&span, PRESENT, None, usage).await?;
        self.pressure(&span, usage).await?;
        self.strain(&span, usage).await?;
        for (slot, time) in window.missing() {
            window::clear(usage, slot);
            self.sample(&span, slot, Some(time), usage).await?;
            window.mark_filled(slot);
        }
        Ok(())
    }

    pub async fn pressure_coverage(&self, selector: &Selector) -> Result<PressureCoverage, api::Error> {
        let exporting = async |series: &str| {
            let samples = self.by_node(&format!("group by (instance, node) ({series})"), None).await?;
            let is_selected = |node: &Node| node.ready && selector.matches(&node.labels);
            let names = samples.into_keys().filter(|node| self.cluster.node(node).is_some_and(is_selected));
            Ok::<BTreeSet<_>, api::Error>(names.collect())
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
        span: &str,
        slot: usize,
        time: Option<i64>,
        usage: &mut Usage,
    ) -> Result<(), api::Error> {
        const CONTAINERS: &str = r#"{container!="", container!="POD", pod!=""}"#;
        for resource in [Resource::Cpu, Resource::Memory] {
            let (node, vm, container) = match resource {
                Resource::Cpu => (
                    // Not one minus idle, by which a node that has just booted would look fully busy.
                    format!(
                        r#"sum without (cpu, mode) (rate(node_cpu_seconds_total{{mode!~"idle|iowait|steal"}}{span}))"#
                    ),
                    format!("rate(kubevirt_vmi_cpu_usage_seconds_total{span})"),
                    format!("rate(container_cpu_usage_seconds_total{CONTAINERS}{span})"),
                ),
                Resource::Memory => (
                    "node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes".to_owned(),
                    "kubevirt_vmi_memory_resident_bytes".to_owned(),
                    format!("container_memory_working_set_bytes{CONTAINERS}"),
                ),
            };
            // Each `max` drops the copies that a second scrape job makes.
            let nodes = format!("max by (instance, node) ({node})");
            let vms = format!("max by (namespace, name, node) ({vm})");
            let pods = format!(
                "sum by (namespace, pod, node) (max by (namespace, pod, node, container) ({container}))"
            );

            let mut attribution = Attribution::new(self.cluster, resource, self.by_node(&nodes, time).await?);
            if self.cluster.vms().next().is_some() {
                let on_vm = |labels: Labels<'_>, value| {
                    attribution.add_vm(&key(&labels, &labels.name), &labels.node, value)
                };
                self.prometheus.query(&vms, time, on_vm).await?;
            }
            let on_pod = |labels: Labels<'_>, value| {
                attribution.add_pod(&key(&labels, &labels.pod), &labels.node, value)
            };
            self.prometheus.query(&pods, time, on_pod).await?;
            attribution.record(usage, slot);
        }
        Ok(())
    }

    async fn pressure(&self, span: &str, usage: &mut Usage) -> Result<(), api::Error> {
        window::clear_pressure(usage);
        let query =
            |of| format!("max by (instance, node) (rate(node_pressure_{of}_waiting_seconds_total{span}))");
        for (node, share) in self.by_node(&query("cpu"), None).await? {
            usage.nodes.entry(node).or_default().cpu_pressure = Some(share as f32);
        }
        for (node, share) in self.by_node(&query("memory"), None).await? {
            usage.nodes.entry(node).or_default().memory_pressure = Some(share as f32);
        }
        Ok(())
    }

    /// What only KubeVirt knows: how long vCPUs wait, and how fast memory changes.
    async fn strain(&self, span: &str, usage: &mut Usage) -> Result<(), api::Error> {
        if usage.vms.is_empty() {
            return Ok(());
        }
        let delay = format!("rate(kubevirt_vmi_vcpu_delay_seconds_total{span})");
        let wait = format!("sum by (namespace, name) (max by (namespace, name, node, id) ({delay}))");
        let dirty = format!(
            "max by (namespace, name) (avg_over_time(kubevirt_vmi_dirty_rate_bytes_per_second{span}))"
        );
        for (query, is_wait) in [(wait, true), (dirty, false)] {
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
        let mut samples = HashMap::new();
        let on_sample =
            |labels: Labels<'_>, value| samples.extend(self.node_of(&labels).map(|node| (node, value)));
        self.prometheus.query(query, time, on_sample).await?;
        Ok(samples)
    }

    fn node_of(&self, labels: &Labels<'_>) -> Option<Name> {
        let host = labels.instance.rsplit_once(':').map_or(&*labels.instance, |(host, _)| host);
        let uname = self.instances.get(&*labels.instance).map_or("", String::as_str);
        [&*labels.node, host, uname].into_iter().find_map(|name| Some(self.cluster.node(name)?.name.clone()))
    }
}

fn key(labels: &Labels<'_>, name: &str) -> Key {
    Key::new(&*labels.namespace, name)
}
