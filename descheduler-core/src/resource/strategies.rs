//! The plugins of each profile, and their arguments.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    Balancer,
    Profile::{self, *},
    Query, Spec,
    configuration::bad_customization,
    duration,
};
use crate::{
    duration::GoDuration,
    plugins::{DEFAULT_COOLDOWN, DEFAULT_MAX_COOLDOWN},
    policy::{self, PluginConfig},
    strict::Problem,
};

const DEFAULT_POD_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// One policy profile for each declared profile that has strategies, in the order declared.
pub(super) fn profiles(
    spec: &Spec,
    query: Option<&Query>,
    node_limit: Option<u32>,
) -> Result<Vec<policy::Profile>, Problem> {
    let plugins = Plugins { spec, query, node_limit };
    let mut profiles: Vec<policy::Profile> = Vec::new();
    for declared in &spec.profiles {
        if let Some(profile) = plugins.profile(declared.canonical())?
            && !profiles.contains(&profile)
        {
            profiles.push(profile);
        }
    }
    Ok(profiles)
}

struct Plugins<'a> {
    spec: &'a Spec,
    query: Option<&'a Query>,
    node_limit: Option<u32>,
}

impl Plugins<'_> {
    fn profile(&self, profile: Profile) -> Result<Option<policy::Profile>, Problem> {
        let (deschedule, balance) = match profile {
            AffinityAndTaints => (self.affinity_and_taints(), vec![]),
            TopologyAndDuplicates => (vec![], self.spread(&["DoNotSchedule"])),
            SoftTopologyAndDuplicates => (vec![], self.spread(&["DoNotSchedule", "ScheduleAnyway"])),
            LifecycleAndUtilization => (vec![self.lifetime()?, self.restarts()], vec![self.balancer()?]),
            LongLifecycle | DevPreviewLongLifecycle => (vec![self.restarts()], vec![self.balancer()?]),
            KubeVirtRelieveAndMigrate | DevKubeVirtRelieveAndMigrate => (vec![], vec![self.balancer()?]),
            CompactAndScale => (vec![], vec![self.compactor()]),
            EvictPodsWithLocalStorage | EvictPodsWithPVC => return Ok(None),
        };
        let kubevirt = profile == KubeVirtRelieveAndMigrate;
        let cooldown = Vec::from_iter(kubevirt.then(|| self.cooldown()).transpose()?);
        let filters = [vec![self.evictor(kubevirt)], cooldown.clone()].concat();

        let names = |plugins: &[PluginConfig]| plugins.iter().map(|plugin| plugin.name.clone()).collect();
        let mut plugins = policy::Plugins::default();
        plugins.deschedule.enabled = names(&deschedule);
        plugins.balance.enabled = names(&balance);
        plugins.filter.enabled = names(&filters);
        plugins.preevictionfilter.enabled = names(&cooldown);
        let plugin_config = [deschedule, balance, filters].concat();
        Ok(Some(policy::Profile { name: profile.to_string(), plugin_config, plugins }))
    }

    fn affinity_and_taints(&self) -> Vec<PluginConfig> {
        let required = json!({"nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]});
        vec![
            self.scoped("RemovePodsViolatingInterPodAntiAffinity", json!({})),
            self.scoped("RemovePodsViolatingNodeTaints", json!({})),
            self.scoped("RemovePodsViolatingNodeAffinity", required),
        ]
    }

    fn spread(&self, constraints: &[&str]) -> Vec<PluginConfig> {
        vec![
            self.scoped("RemovePodsViolatingTopologySpreadConstraint", json!({"constraints": constraints})),
            self.scoped("RemoveDuplicates", json!({})),
        ]
    }

    fn lifetime(&self) -> Result<PluginConfig, Problem> {
        let written = read_duration("podLifetime", &self.spec.profile_customizations.pod_lifetime)?;
        match written.unwrap_or(DEFAULT_POD_LIFETIME).as_secs() {
            0 => Err(bad_customization("podLifetime", "must be 1s or more")),
            seconds => Ok(self.scoped("PodLifeTime", json!({"maxPodLifeTimeSeconds": seconds}))),
        }
    }

    fn restarts(&self) -> PluginConfig {
        let args = json!({"podRestartThreshold": 100, "includingInitContainers": true});
        self.scoped("RemovePodsHavingTooManyRestarts", args)
    }

    fn compactor(&self) -> PluginConfig {
        let percent = self.spec.profile_customizations.dev_high_node_utilization_thresholds.percent();
        let args = json!({"thresholds": requests(percent), "evictableNamespaces": self.namespaces()});
        plugin("HighNodeUtilization", args)
    }

    fn balancer(&self) -> Result<PluginConfig, Problem> {
        let custom = &self.spec.profile_customizations;
        let (name, mut args) = match custom.balancer.unwrap_or_default() {
            Balancer::LowNodeUtilization => ("LowNodeUtilization", self.utilization_args()?),
            Balancer::LoadAwareRebalance => {
                let band = custom.dev_deviation_thresholds.bounds().map(|(_, above)| above);
                ("LoadAwareRebalance", json!({"aggressiveness": custom.aggressiveness, "band": band}))
            }
        };
        args["evictableNamespaces"] = self.namespaces();
        args["evictionLimits"] = json!(self.node_limit.map(|node| json!({"node": node})));
        Ok(plugin(name, args))
    }

    fn utilization_args(&self) -> Result<Value, Problem> {
        let custom = &self.spec.profile_customizations;
        let kubevirt = self.spec.has(KubeVirtRelieveAndMigrate);
        let fixed = custom.dev_low_node_utilization_thresholds.bounds();
        let around_mean = custom.dev_deviation_thresholds.bounds().filter(|_| kubevirt);
        if fixed.is_some() && around_mean.is_some() {
            let message = "set it or devLowNodeUtilizationThresholds, not both";
            return Err(bad_customization("devDeviationThresholds", message));
        }
        let (low, high) = fixed.or(around_mean).unwrap_or(if kubevirt { (0, 10) } else { (20, 50) });
        let thresholds = |percent| match self.query {
            Some(_) => json!({"MetricResource": percent}),
            None => requests(percent),
        };
        let measure = |query: &Query| json!({"source": "Prometheus", "prometheus": {"query": query.text()}});
        Ok(json!({
            "thresholds": thresholds(low),
            "targetThresholds": thresholds(high),
            "useDeviationThresholds": (kubevirt && fixed.is_none()).then_some(true),
            "metricsUtilization": self.query.map(measure),
        }))
    }

    fn evictor(&self, kubevirt: bool) -> PluginConfig {
        let custom = &self.spec.profile_customizations;
        let threshold = match (custom.threshold_priority, custom.threshold_priority_class_name.as_str()) {
            (Some(value), _) => json!({"value": value}),
            (None, "") => Value::Null,
            (None, name) => json!({"name": name}),
        };
        let args = json!({
            "ignorePvcPods": (!kubevirt && !self.spec.has(EvictPodsWithPVC)).then_some(true),
            "evictLocalStoragePods": (kubevirt || self.spec.has(EvictPodsWithLocalStorage)).then_some(true),
            "noEvictionPolicy": kubevirt.then_some("Mandatory"),
            "priorityThreshold": threshold,
            "nodeFit": custom.node_fit.unwrap_or(true),
        });
        plugin("DefaultEvictor", args)
    }

    fn cooldown(&self) -> Result<PluginConfig, Problem> {
        let custom = &self.spec.profile_customizations;
        // As in the plugin, zero stands for the default.
        let read = |key, written| Ok::<_, Problem>(read_duration(key, written)?.filter(|it| !it.is_zero()));
        let first = read("devMigrationCooldown", &custom.dev_migration_cooldown)?;
        let longest = read("devMaxMigrationCooldown", &custom.dev_max_migration_cooldown)?;
        let window = read("devMigrationHistoryWindow", &custom.dev_migration_history_window)?;
        let bounds = [first.unwrap_or(DEFAULT_COOLDOWN), longest.unwrap_or(DEFAULT_MAX_COOLDOWN)];
        if let [first, longest] = bounds.map(GoDuration)
            && first > longest
        {
            let message = format!("{first} is longer than devMaxMigrationCooldown, which is {longest}");
            return Err(bad_customization("devMigrationCooldown", message));
        }
        let args = json!({
            "migrationCooldown": first.map(GoDuration),
            "maxMigrationCooldown": longest.map(GoDuration),
            "migrationHistoryWindow": window.map(GoDuration),
        });
        Ok(plugin("KubevirtMigrationAware", args))
    }

    fn scoped(&self, name: &str, mut args: Value) -> PluginConfig {
        args["namespaces"] = self.namespaces();
        plugin(name, args)
    }

    fn namespaces(&self) -> Value {
        let namespaces = &self.spec.profile_customizations.namespaces;
        match (&namespaces.included[..], &namespaces.excluded[..]) {
            ([], []) => Value::Null,
            ([], excluded) => json!({"exclude": excluded}),
            (included, _) => json!({"include": included}),
        }
    }
}

/// Arguments that are null are left out.
fn plugin(name: &str, mut args: Value) -> PluginConfig {
    if let Some(args) = args.as_object_mut() {
        args.retain(|_, value| !value.is_null());
    }
    PluginConfig { name: name.to_owned(), args }
}

fn requests(percent: u8) -> Value {
    json!({"cpu": percent, "memory": percent, "pods": percent})
}

fn read_duration(key: &str, written: &Option<String>) -> Result<Option<SignedDuration>, Problem> {
    let Some(text) = written else { return Ok(None) };
    match duration::parse(text) {
        Some(duration) if duration.is_negative() => Err(bad_customization(key, "must not be negative")),
        Some(duration) => Ok(Some(duration)),
        None => Err(bad_customization(key, format!("cannot read {text:?}; write a duration like 90m or 2d"))),
    }
}
