//! Checks a spec, and turns it into the descheduler's policy and flags.

use serde_json::Value;

use super::{
    Balancer, DeviationThresholds, Goal, HighThresholds, LowThresholds, Mode,
    Profile::{self, *},
    Query, Spec, query, strategies,
};
use crate::{
    model::{KUBEVIRT_NODE_LABEL, Namespace, PLATFORM_NAMESPACES, SYSTEM_CRITICAL},
    policy::{BasicAuth, Document, MetricsProvider, MetricsSource, Prometheus, PrometheusClient, web_url},
    strict::{Path, Problem},
};

const DEFAULT_INTERVAL_SECONDS: i32 = 3600;
/// An overloaded host should not wait for the hour.
const VM_INTERVAL_SECONDS: i32 = 300;

/// What a spec means.
#[derive(Clone, Debug, PartialEq)]
pub struct Configuration {
    pub policy: Document,
    /// The descheduler's flags, less those that depend on how it is deployed.
    pub flags: Vec<String>,
    /// What the policy asks Prometheus for each node's load.
    pub query: Option<Query>,
    /// Settings that are accepted but do nothing.
    pub warnings: Vec<String>,
}

/// Why a spec cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error(transparent)]
    Setting(#[from] Problem),
    #[error("spec.prometheus: node load is to come from Prometheus, so set its url")]
    NoPrometheus,
}

/// A problem with `spec.profileCustomizations.<key>`.
pub(super) fn bad_customization(key: &str, message: impl Into<String>) -> Problem {
    Problem::new(&format!("spec.profileCustomizations.{key}"), message)
}

impl Spec {
    /// Whether `profile` is declared, under either of its names.
    pub fn has(&self, profile: Profile) -> bool {
        self.profiles.iter().any(|declared| declared.canonical() == profile)
    }

    pub fn interval_seconds(&self) -> i32 {
        let default =
            if self.virtual_machines.is_some() { VM_INTERVAL_SECONDS } else { DEFAULT_INTERVAL_SECONDS };
        self.descheduling_interval_seconds.unwrap_or(default)
    }

    /// `found_prometheus` is the URL to use where `spec.prometheus` gives none.
    pub fn configuration(&self, found_prometheus: Option<&str>) -> Result<Configuration, Invalid> {
        self.check_profiles()?;
        self.check_scope()?;
        self.pod.iter().try_for_each(super::PodSettings::check)?;
        self.check_virtual_machines()?;
        self.timetable()?;
        if self.interval_seconds() < 1 {
            return Err(Problem::new("spec.deschedulingIntervalSeconds", "must be 1 or more").into());
        }
        let kubevirt = self.has(KubeVirtRelieveAndMigrate);
        let query = self.query()?;

        let placement = self.virtual_machines.as_ref().and_then(|vms| vms.placement);
        // Only taints keep ordinary pods off the hosts that packing has emptied.
        let packs = self.virtual_machines.as_ref().is_some_and(|vms| vms.goal == crate::load::Goal::Packing);
        let needs_taints = placement != Some(true) || packs;

        let mut policy = Document {
            placement,
            protected_namespaces: PLATFORM_NAMESPACES.map(String::from).into(),
            node_selector: kubevirt.then(|| format!("{KUBEVIRT_NODE_LABEL}=true")),
            soft_tainter: kubevirt && self.profile_customizations.soft_tainter.unwrap_or(needs_taints),
            max_no_of_pods_to_evict_total: limit("total", self.eviction_limits.total)?
                .or(kubevirt.then_some(5)),
            max_no_of_pods_to_evict_per_node: limit("node", self.eviction_limits.node)?
                .or(kubevirt.then_some(2)),
            max_no_of_pods_to_evict_per_owner: limit("owner", self.eviction_limits.owner)?,
            default_automation: self.default_automation,
            windows: self.windows.clone(),
            failover_hosts: self.failover_hosts()?,
            help_drains: self.virtual_machines.as_ref().is_some_and(|vms| vms.help_drains.unwrap_or(true)),
            ..Document::default()
        };
        policy.profiles =
            strategies::profiles(self, query.as_ref(), policy.max_no_of_pods_to_evict_per_node)?;
        if self.wants_prometheus() {
            policy.prometheus_client = self.prometheus_client()?;
            match self.prometheus_url()?.or(found_prometheus) {
                Some(url) => policy.metrics_providers.push(MetricsProvider {
                    source: MetricsSource::Prometheus,
                    prometheus: Some(Prometheus { url: url.to_owned(), auth_token: None }),
                }),
                None if query.is_some() => return Err(Invalid::NoPrometheus),
                // LoadAwareRebalance makes do with metrics.k8s.io.
                None => {}
            }
        }
        Ok(Configuration { policy, flags: self.flags(), query, warnings: self.warnings() })
    }

    /// The balancer, if any profile has one.
    pub(super) fn balancer(&self) -> Option<Balancer> {
        let spreads_load = self.profiles.iter().any(|profile| profile.spreads_load());
        let for_vms = self.virtual_machines.as_ref().map(|_| Balancer::LoadAwareRebalance);
        spreads_load.then(|| for_vms.or(self.profile_customizations.balancer).unwrap_or_default())
    }

    pub(super) fn failover_hosts(&self) -> Result<u32, Problem> {
        let hosts = self.virtual_machines.as_ref().and_then(|vms| vms.failover_hosts).unwrap_or(0);
        hosts.try_into().map_err(|_| Problem::new("spec.virtualMachines.failoverHosts", "must be 0 or more"))
    }

    fn check_virtual_machines(&self) -> Result<(), Problem> {
        let Some(vms) = &self.virtual_machines else { return Ok(()) };
        // Its author expects that no pod is restarted, which another balancer would do.
        if !self.has(KubeVirtRelieveAndMigrate) {
            return Err(Problem::new(
                "spec.virtualMachines",
                format!("needs the profile {KubeVirtRelieveAndMigrate}"),
            ));
        }
        let limits = [("cpuLimit", vms.cpu_limit), ("memoryLimit", vms.memory_limit)];
        match limits.into_iter().find(|(_, limit)| limit.is_some_and(|percent| !(1..=100).contains(&percent)))
        {
            Some((key, _)) => {
                Err(Problem::new(&format!("spec.virtualMachines.{key}"), "must be between 1 and 100"))
            }
            None => Ok(()),
        }
    }

    fn check_profiles(&self) -> Result<(), Problem> {
        let profiles = &self.profiles;
        let refuse = |message: String| Err(Problem::new("spec.profiles", message));
        if profiles.is_empty() {
            return refuse("name at least one profile, such as AffinityAndTaints".to_owned());
        }
        // The schema has these rules too, but a file or an older stored resource may break them.
        let repeated = |profile: &Profile| profiles.iter().filter(|other| *other == profile).count() > 1;
        if let Some(profile) = Profile::ALL.into_iter().find(repeated) {
            return refuse(format!("{profile} is listed twice"));
        }
        match Profile::conflicts().find(|(one, other)| profiles.contains(one) && profiles.contains(other)) {
            Some((one, other)) => refuse(format!("cannot declare {one} and {other} together")),
            None => Ok(()),
        }
    }

    fn check_scope(&self) -> Result<(), Problem> {
        let custom = &self.profile_customizations;
        let namespaces = &custom.namespaces;
        if !namespaces.included.is_empty() && !namespaces.excluded.is_empty() {
            return Err(bad_customization("namespaces", "set included or excluded, not both"));
        }
        if let Some(name) = namespaces.included.iter().find(|name| is_protected(name)) {
            let message = format!("{name:?} is a protected namespace; remove it from the list");
            return Err(bad_customization("namespaces.included", message));
        }
        // Its author meant to protect something, and it would protect nothing.
        if let Some(name) = namespaces.excluded.iter().find(|name| !Namespace::is_name(name)) {
            let message = format!("{name:?} is not a namespace's name; list each one in full");
            return Err(bad_customization("namespaces.excluded", message));
        }
        match custom.threshold_priority {
            Some(_) if !custom.threshold_priority_class_name.is_empty() => {
                Err(bad_customization("thresholdPriority", "set it or thresholdPriorityClassName, not both"))
            }
            Some(priority) if priority > SYSTEM_CRITICAL => {
                Err(bad_customization("thresholdPriority", format!("must be at most {SYSTEM_CRITICAL}")))
            }
            _ => Ok(()),
        }
    }

    fn query_name(&self) -> Option<&str> {
        match self.profile_customizations.dev_actual_utilization_profile.as_str() {
            _ if self.balancer() != Some(Balancer::LowNodeUtilization) => None,
            "" => self.has(KubeVirtRelieveAndMigrate).then_some(query::KUBEVIRT_DEFAULT),
            name => Some(name),
        }
    }

    fn query(&self) -> Result<Option<Query>, Problem> {
        let query = self.query_name().map(Query::named).transpose();
        query.map_err(|message| bad_customization("devActualUtilizationProfile", message))
    }

    fn wants_prometheus(&self) -> bool {
        self.query_name().is_some() || self.balancer() == Some(Balancer::LoadAwareRebalance)
    }

    fn prometheus_url(&self) -> Result<Option<&str>, Problem> {
        let Some(prometheus) = &self.prometheus else { return Ok(None) };
        let url = prometheus.url.as_str();
        let has_no_user = |url: http::Uri| url.authority().is_some_and(|it| !it.as_str().contains('@'));
        // The URL is not repeated, as it may hold a password.
        if !web_url(url).is_some_and(has_no_user) {
            let message = "write a URL such as https://prometheus.monitoring.svc:9090, with no user name";
            return Err(Problem::new("spec.prometheus.url", message));
        }
        Ok(Some(url))
    }

    /// The password is not in it, but in a file that the operator mounts.
    fn prometheus_client(&self) -> Result<PrometheusClient, Problem> {
        let Some(prometheus) = &self.prometheus else { return Ok(PrometheusClient::default()) };
        if prometheus.basic_auth.is_some() && prometheus.token_secret.is_some() {
            return Err(Problem::new("spec.prometheus.basicAuth", "set it or tokenSecret, not both"));
        }
        let send_service_account_token = prometheus.send_service_account_token == Some(true);
        if send_service_account_token && prometheus.token_secret.is_some() {
            return Err(Problem::new(
                "spec.prometheus.sendServiceAccountToken",
                "set it or tokenSecret, not both",
            ));
        }
        let username = prometheus.basic_auth.as_ref().map(|login| login.username.clone());
        let client = PrometheusClient {
            basic_auth: username.map(|username| BasicAuth { username, secret_reference: None }),
            headers: prometheus.headers.clone().unwrap_or_default(),
            proxy_url: prometheus.proxy_url.clone(),
            send_service_account_token,
        };
        client.check().map_err(|problem| problem.under(&Path::default().keys("spec.prometheus")))?;
        Ok(client)
    }

    fn flags(&self) -> Vec<String> {
        let custom = &self.profile_customizations;
        let in_background =
            self.has(KubeVirtRelieveAndMigrate) || custom.dev_enable_evictions_in_background == Some(true);
        let serving = self.observed_config.as_ref().and_then(|config| config.get("servingInfo"));
        let serving = serving.unwrap_or(&Value::Null);
        let suites: Vec<&str> =
            serving["cipherSuites"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        [
            Some(format!("--descheduling-interval={}s", self.interval_seconds())),
            in_background.then(|| "--feature-gates=EvictionsInBackground=true".to_owned()),
            (!suites.is_empty()).then(|| format!("--tls-cipher-suites={}", suites.join(","))),
            serving["minTLSVersion"].as_str().map(|version| format!("--tls-min-version={version}")),
            (custom.react_to_node_events == Some(true)).then(|| "--react-to-node-events".to_owned()),
            (self.mode == Mode::Predictive).then(|| "--dry-run=true".to_owned()),
            Some(format!("-v={}", self.log_level.verbosity())),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn warnings(&self) -> Vec<String> {
        let custom = &self.profile_customizations;
        let included = custom.namespaces.included.iter();
        let impossible = included.filter(|name| !Namespace::is_name(name)).map(|name| {
            bad_customization("namespaces.included", format!("{name:?} matches nothing")).to_string()
        });
        let others = [
            (
                self.profiles.iter().all(|it| matches!(it, EvictPodsWithPVC | EvictPodsWithLocalStorage)),
                "spec.profiles: nothing will move, as the EvictPodsWith profiles only widen other profiles",
            ),
            (
                self.profiles.contains(&LongLifecycle) && self.profiles.contains(&DevPreviewLongLifecycle),
                "spec.profiles: DevPreviewLongLifecycle is another name for LongLifecycle, which runs once",
            ),
            (
                self.virtual_machines.is_some() && custom.balancer == Some(Balancer::LowNodeUtilization),
                "spec.profileCustomizations.balancer has no effect, as spec.virtualMachines uses LoadAwareRebalance",
            ),
            (
                self.virtual_machines.as_ref().is_some_and(|vms| vms.goal != Goal::Evenness)
                    && custom.dev_deviation_thresholds != DeviationThresholds::Unset,
                "spec.profileCustomizations.devDeviationThresholds has no effect without the goal Evenness",
            ),
            (
                self.prometheus.is_some() && !self.wants_prometheus(),
                "spec.prometheus has no effect, as no profile here reads measured load",
            ),
            (
                self.unsupported_config_overrides.as_ref().is_some_and(|overrides| !overrides.is_empty()),
                "spec.unsupportedConfigOverrides has no effect",
            ),
        ];
        let others = others.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
        self.idle_customizations().chain(others).chain(impossible).collect()
    }

    fn idle_customizations(&self) -> impl Iterator<Item = String> {
        let custom = &self.profile_customizations;
        let profile = |profile| (self.has(profile), format!("the profile {profile}"));
        let balancer = |balancer| (self.balancer() == Some(balancer), format!("the balancer {balancer:?}"));
        let (kubevirt, load_aware) =
            (profile(KubeVirtRelieveAndMigrate), balancer(Balancer::LoadAwareRebalance));
        let spreading =
            (self.balancer().is_some(), "a profile that spreads load, such as LongLifecycle".into());
        let deviating = (kubevirt.0 || load_aware.0, format!("{} or {}", kubevirt.1, load_aware.1));
        [
            ("podLifetime", custom.pod_lifetime.is_some(), profile(LifecycleAndUtilization)),
            ("balancer", custom.balancer.is_some(), spreading),
            ("aggressiveness", custom.aggressiveness.is_some(), load_aware),
            ("softTainter", custom.soft_tainter == Some(true), kubevirt.clone()),
            (
                "devLowNodeUtilizationThresholds",
                custom.dev_low_node_utilization_thresholds != LowThresholds::Unset,
                balancer(Balancer::LowNodeUtilization),
            ),
            (
                "devActualUtilizationProfile",
                !custom.dev_actual_utilization_profile.is_empty(),
                balancer(Balancer::LowNodeUtilization),
            ),
            (
                "devDeviationThresholds",
                custom.dev_deviation_thresholds != DeviationThresholds::Unset,
                deviating,
            ),
            (
                "devHighNodeUtilizationThresholds",
                custom.dev_high_node_utilization_thresholds != HighThresholds::Unset,
                profile(CompactAndScale),
            ),
            ("devMigrationCooldown", custom.dev_migration_cooldown.is_some(), kubevirt.clone()),
            ("devMaxMigrationCooldown", custom.dev_max_migration_cooldown.is_some(), kubevirt.clone()),
            ("devMigrationHistoryWindow", custom.dev_migration_history_window.is_some(), kubevirt),
        ]
        .into_iter()
        .filter(|(_, set, (met, _))| *set && !met)
        .map(|(key, _, (_, need))| format!("spec.profileCustomizations.{key} has no effect without {need}"))
    }
}

fn limit(key: &str, written: Option<i32>) -> Result<Option<u32>, Problem> {
    written.map(u32::try_from).transpose().map_err(|_| {
        Problem::new(&format!("spec.evictionLimits.{key}"), "must be 0 or more; leave it out for the default")
    })
}

fn is_protected(namespace: &str) -> bool {
    PLATFORM_NAMESPACES.iter().any(|pattern| Namespace::matches(pattern, namespace))
}
