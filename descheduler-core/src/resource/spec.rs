//! What an admin writes. The comments on fields become the descriptions in the schema.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Aggressiveness, Balancer, DeviationThresholds, Goal, HighThresholds, LogLevel, LowThresholds,
    ManagementState, Mode, Profile, PsiMachineConfig, Status,
};

use crate::policy::{Automation, Window};

/// What the descheduler should do.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operator.openshift.io",
    version = "v1",
    kind = "KubeDescheduler",
    namespaced,
    status = "Status",
    doc = "KubeDescheduler configures the descheduler, which moves pods and virtual machines to better nodes."
)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    /// Which strategies run. At least one is needed.
    pub profiles: Vec<Profile>,
    /// Predictive only reports what it would move. Automatic moves it.
    pub mode: Mode,
    /// Seconds from the start of one cycle to the start of the next. The default is 3600, or 300 with
    /// virtualMachines.
    pub descheduling_interval_seconds: Option<i32>,
    /// Caps on the moves of one cycle, migrations still in flight included.
    pub eviction_limits: EvictionLimits,
    /// Makes KubeVirtRelieveAndMigrate work as vSphere DRS does: it moves only virtual machines, each to a
    /// host that it picks from measured use, and needs no recording rule and no reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub virtual_machines: Option<VirtualMachines>,
    /// The level of workloads that have no descheduler.openshift.io/automation, and whose namespace has
    /// none. Automatic, the default, moves them. Manual recommends their moves, and makes them once approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_automation: Option<Automation>,
    /// Times at which moves are denied, or the only times at which they are allowed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub windows: Vec<Window>,
    /// No move begins before this time. It takes effect at once, without a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "crate::duration::stamp::optional")]
    pub paused_until: Option<Time>,
    /// Why moves are paused, for whoever finds them so.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub pause_reason: Option<String>,
    /// Adjustments to the profiles.
    pub profile_customizations: Customizations,
    /// When to create the MachineConfig that turns on pressure stall information (PSI), which reboots
    /// whole pools. Auto, the default, creates it in Automatic mode once that is safe. Always creates it
    /// whenever it is needed. Never only publishes it, in the ConfigMap descheduler-psi.
    pub psi_machine_config: Option<PsiMachineConfig>,
    /// Where to read load. On OpenShift the default is the cluster's own monitoring.
    pub prometheus: Option<Prometheus>,
    /// The web console, in which people see the cluster, approve moves and empty hosts with their own rights.
    /// It is off without this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console: Option<Console>,
    /// Where and with what resources the descheduler's own pod runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<super::PodSettings>,
    /// Managed, the default, and Force keep the descheduler as specified. Unmanaged leaves everything as
    /// it is. Removed takes the descheduler and its taints away.
    pub management_state: Option<ManagementState>,
    /// How much the descheduler logs.
    pub log_level: LogLevel,
    /// How much the operator logs.
    pub operator_log_level: LogLevel,
    /// The cluster's TLS profile, which the operator writes here on OpenShift.
    pub observed_config: Option<Map<String, Value>>,
    /// Accepted and ignored.
    pub unsupported_config_overrides: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Console {
    /// Serve it through the Service descheduler-console and, on OpenShift, a Route. The default is true.
    pub enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EvictionLimits {
    /// In the whole cluster. The default is 5 under KubeVirtRelieveAndMigrate, and otherwise no limit.
    pub total: Option<i32>,
    /// From each node. The default is 2 under KubeVirtRelieveAndMigrate, and otherwise no limit.
    pub node: Option<i32>,
    /// Of the pods of one controller, or the virtual machines of one pool. The default is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachines {
    /// Contention moves a virtual machine only when some would wait for CPU, now or at times like those of
    /// the past week. Evenness keeps every host near the mean. Packing also empties the hosts that the
    /// others can do without.
    pub goal: Goal,
    /// The percent of a host's CPU above which it is overloaded. The default is 90.
    #[schemars(range(min = 1, max = 100))]
    pub cpu_limit: Option<i32>,
    /// The percent of a host's memory above which use has a cost. Under Contention, memory that requests
    /// cover has none. The default is 80.
    #[schemars(range(min = 1, max = 100))]
    pub memory_limit: Option<i32>,
    /// How many hosts may fail. No balancing move takes that reserve away, and moves restore it where they
    /// can. The default is 0.
    #[schemars(range(min = 0))]
    pub failover_hosts: Option<i32>,
    /// Migrate virtual machines so that one that is pending for want of room can start. The default is true.
    pub make_room: Option<bool>,
    /// Migrate virtual machines to make the room that a drain by someone else lacks. The default is true.
    pub help_drains: Option<bool>,
    /// Choose the host of a virtual machine that starts, or that someone else migrates, with an admission webhook.
    /// The default is false.
    pub placement: Option<bool>,
    /// Migrate virtual machines to repair broken required and preferred rules. The default is true.
    pub mend_rules: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Customizations {
    /// Which namespaces to act in. kube-system, hypershift, openshift and openshift-* are always left alone.
    pub namespaces: Namespaces,
    /// Pods of this priority or higher stay.
    pub threshold_priority: Option<i32>,
    /// Pods of this PriorityClass's priority or higher stay. Not with thresholdPriority.
    pub threshold_priority_class_name: String,
    /// The age at which LifecycleAndUtilization evicts a pod. The default is 24h.
    #[schemars(extend("format" = "duration"))]
    pub pod_lifetime: Option<String>,
    /// Evict only what has another node to go to. The default is true.
    pub node_fit: Option<bool>,
    /// How load is spread. LowNodeUtilization, the default, evicts from busy nodes. LoadAwareRebalance
    /// picks the workload and its target from measured use, and moves only when that pays.
    pub balancer: Option<Balancer>,
    /// How readily LoadAwareRebalance moves a workload. The default is Moderate.
    pub aggressiveness: Option<Aggressiveness>,
    /// Under KubeVirtRelieveAndMigrate, steer workloads away from busy nodes with PreferNoSchedule
    /// taints. The default is true, but false with virtualMachines.placement unless the goal is Packing.
    pub soft_tainter: Option<bool>,
    /// Start an early cycle when a node joins, is uncordoned, tainted or relabelled. The default is false.
    pub react_to_node_events: Option<bool>,
    /// Where a node stops being idle and starts being busy: Low is 10% and 30%, Medium 20% and 50%,
    /// High 40% and 70%.
    pub dev_low_node_utilization_thresholds: LowThresholds,
    /// The same in points below and above the mean: Low is 10 and 10, Medium 20 and 20, High 30 and 30.
    /// The Asymmetric ones have 0 below.
    pub dev_deviation_thresholds: DeviationThresholds,
    /// The use up to which CompactAndScale empties a node: Minimal is 10%, Modest 20%, Moderate 30%.
    pub dev_high_node_utilization_thresholds: HighThresholds,
    /// Judge nodes by a Prometheus query: PrometheusCPUUsage, PrometheusCPUPSIPressure,
    /// PrometheusCPUPSIPressureByUtilization, PrometheusMemoryPSIPressure, PrometheusIOPSIPressure,
    /// PrometheusCPUCombined, PrometheusCPUMemoryCombinedProfile, or query: followed by PromQL.
    pub dev_actual_utilization_profile: String,
    /// Turns on the feature gate EvictionsInBackground, as KubeVirtRelieveAndMigrate always does.
    pub dev_enable_evictions_in_background: Option<bool>,
    /// How long a virtual machine rests after a migration. The default is 15m.
    #[schemars(extend("format" = "duration"))]
    pub dev_migration_cooldown: Option<String>,
    /// The longest rest, as it doubles with each migration. The default is 6h.
    #[schemars(extend("format" = "duration"))]
    pub dev_max_migration_cooldown: Option<String>,
    /// How long a migration counts towards that doubling. The default is 48h.
    #[schemars(extend("format" = "duration"))]
    pub dev_migration_history_window: Option<String>,
    /// Accepted and ignored; see softTainter.
    pub dev_enable_soft_tainter: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Namespaces {
    /// Act only in these.
    pub included: Vec<String>,
    /// Act in all but these. Not with included.
    pub excluded: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prometheus {
    /// The base URL of the Prometheus API, such as http://prometheus.monitoring.svc:9090.
    pub url: String,
    /// A Secret in this namespace that holds a bearer token, by default under the key token.
    pub token_secret: Option<KeyReference>,
    /// Logs in with the descheduler's own token, which can evict any pod. It needs an https URL. Without
    /// this, only OpenShift's monitoring gets that token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send_service_account_token: Option<bool>,
    /// A ConfigMap in this namespace that holds the certificates to trust, by default under the key ca.crt.
    pub ca_config_map: Option<KeyReference>,
    /// A user name and password to log in with, in place of a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<BasicAuth>,
    /// More HTTP headers to send, such as Mimir's X-Scope-OrgID. Whoever may read this resource sees them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    /// A proxy through which to reach it, such as http://proxy.example.com:3128.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BasicAuth {
    /// The user's name.
    pub username: String,
    /// A Secret in this namespace that holds the password, by default under the key password.
    pub password_secret: KeyReference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyReference {
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key in its data.
    #[schemars(regex(pattern = r"^[-._a-zA-Z0-9]+$"))]
    pub key: Option<String>,
}
