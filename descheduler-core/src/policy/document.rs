//! The policy file as it is written.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MetricsSource, PrometheusClient};
pub use crate::timetable::{Window, WindowEffect};

pub const API_VERSION: &str = "descheduler/v1alpha2";
pub const KIND: &str = "DeschedulerPolicy";

/// A `DeschedulerPolicy`, unchecked. Start from [`Document::default`] and set what you need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_no_of_pods_to_evict_total: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_no_of_pods_to_evict_per_node: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_no_of_pods_to_evict_per_namespace: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_no_of_pods_to_evict_per_owner: Option<u32>,
    /// The level of a workload that has none of its own, in a namespace that has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_automation: Option<Automation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub windows: Vec<Window>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "crate::duration::stamp::optional")]
    pub paused_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub eviction_failure_event_notification: bool,
    /// Names, or prefixes ending in `*`. Nothing in them is ever evicted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected_namespaces: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub soft_tainter: bool,
    /// How many hosts may fail. No move whose fit is checked takes that reserve away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover_hosts: u32,
    /// Whether VMs are migrated to make room for a drain that someone else began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub help_drains: bool,
    /// Whether we choose the host of a VM that starts, or that someone else migrates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metrics_providers: Vec<MetricsProvider>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub prometheus_client: PrometheusClient,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metrics_collector: MetricsCollector,
    #[serde(default)]
    pub profiles: Vec<Profile>,
}

impl Default for Document {
    fn default() -> Self {
        Self {
            api_version: API_VERSION.to_owned(),
            kind: KIND.to_owned(),
            node_selector: None,
            max_no_of_pods_to_evict_total: None,
            max_no_of_pods_to_evict_per_node: None,
            max_no_of_pods_to_evict_per_namespace: None,
            max_no_of_pods_to_evict_per_owner: None,
            default_automation: None,
            windows: Vec::new(),
            paused_until: None,
            pause_reason: None,
            grace_period_seconds: None,
            eviction_failure_event_notification: false,
            protected_namespaces: Vec::new(),
            soft_tainter: false,
            failover_hosts: 0,
            help_drains: false,
            placement: None,
            metrics_providers: Vec::new(),
            prometheus_client: PrometheusClient::default(),
            metrics_collector: MetricsCollector::default(),
            profiles: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Automation {
    Automatic,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MetricsProvider {
    pub source: MetricsSource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<Prometheus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prometheus {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_token: Option<AuthToken>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthToken {
    pub secret_reference: SecretReference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretReference {
    pub namespace: String,
    pub name: String,
}

/// The old way to ask for the `KubernetesMetrics` provider.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MetricsCollector {
    pub enabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Profile {
    pub name: String,
    pub plugin_config: Vec<PluginConfig>,
    pub plugins: Plugins,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginConfig {
    pub name: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub args: Value,
}

/// Which plugins run at each extension point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plugins {
    #[serde(alias = "preSort", skip_serializing_if = "is_default")]
    pub presort: PluginSet,
    #[serde(skip_serializing_if = "is_default")]
    pub sort: PluginSet,
    #[serde(skip_serializing_if = "is_default")]
    pub deschedule: PluginSet,
    #[serde(skip_serializing_if = "is_default")]
    pub balance: PluginSet,
    #[serde(skip_serializing_if = "is_default")]
    pub filter: PluginSet,
    #[serde(alias = "preEvictionFilter", skip_serializing_if = "is_default")]
    pub preevictionfilter: PluginSet,
    #[serde(skip_serializing_if = "is_default")]
    pub evict: PluginSet,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PluginSet {
    pub enabled: Vec<String>,
    /// Read and ignored, as by the Go descheduler.
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: Vec<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
