//! The plugins of each profile, and their arguments.

use jiff::SignedDuration;

use super::{
    Balancer,
    Profile::{self, *},
    Query, Spec,
    arguments::{Limits, Measure, Namespaces, Plugin, Priority, PromQl, Scope, Thresholds},
    configuration::bad_customization,
};
use crate::{
    duration::GoDuration,
    plugins::{DEFAULT_COOLDOWN, DEFAULT_MAX_COOLDOWN},
    policy,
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
            KubeVirtRelieveAndMigrate | DevKubeVirtRelieveAndMigrate => self.relieve_and_migrate()?,
            CompactAndScale => (vec![], vec![self.compactor()]),
            EvictPodsWithLocalStorage | EvictPodsWithPVC => return Ok(None),
        };
        let kubevirt = profile == KubeVirtRelieveAndMigrate;
        let cooldown = Vec::from_iter(kubevirt.then(|| self.cooldown()).transpose()?);
        let filters = [vec![self.evictor(kubevirt)], cooldown.clone()].concat();

        let names = |plugins: &[Plugin]| plugins.iter().map(|plugin| plugin.config().name).collect();
        let mut plugins = policy::Plugins::default();
        plugins.deschedule.enabled = names(&deschedule);
        plugins.balance.enabled = names(&balance);
        plugins.filter.enabled = names(&filters);
        plugins.preevictionfilter.enabled = names(&cooldown);
        let plugin_config = [deschedule, balance, filters].iter().flatten().map(Plugin::config).collect();
        Ok(Some(policy::Profile { name: profile.to_string(), plugin_config, plugins }))
    }

    fn affinity_and_taints(&self) -> Vec<Plugin<'_>> {
        let namespaces = self.namespaces();
        let node_affinity_type = &["requiredDuringSchedulingIgnoredDuringExecution"];
        vec![
            Plugin::RemovePodsViolatingInterPodAntiAffinity { namespaces },
            Plugin::RemovePodsViolatingNodeTaints { namespaces },
            Plugin::RemovePodsViolatingNodeAffinity { namespaces, node_affinity_type },
        ]
    }

    fn spread(&self, constraints: &'static [&str]) -> Vec<Plugin<'_>> {
        let namespaces = self.namespaces();
        vec![
            Plugin::RemovePodsViolatingTopologySpreadConstraint { namespaces, constraints },
            Plugin::RemoveDuplicates { namespaces },
        ]
    }

    fn lifetime(&self) -> Result<Plugin<'_>, Problem> {
        let written = read_duration("podLifetime", &self.spec.profile_customizations.pod_lifetime)?;
        match written.unwrap_or(DEFAULT_POD_LIFETIME).as_secs() {
            0 => Err(bad_customization("podLifetime", "must be 1s or more")),
            most => {
                Ok(Plugin::PodLifeTime { namespaces: self.namespaces(), max_pod_life_time_seconds: most })
            }
        }
    }

    fn restarts(&self) -> Plugin<'_> {
        Plugin::RemovePodsHavingTooManyRestarts {
            namespaces: self.namespaces(),
            pod_restart_threshold: 100,
            including_init_containers: true,
        }
    }

    /// The strategies that deschedule, and those that balance.
    fn relieve_and_migrate(&self) -> Result<(Vec<Plugin<'_>>, Vec<Plugin<'_>>), Problem> {
        let (namespaces, mut deschedule, mut balance) = (self.namespaces(), vec![], vec![self.balancer()?]);
        if let Some(vms) = &self.spec.virtual_machines {
            deschedule.extend(
                vms.make_room.unwrap_or(true).then_some(Plugin::MakeRoomForVirtualMachines { namespaces }),
            );
            balance.extend(
                vms.mend_rules.unwrap_or(true).then_some(Plugin::MendVirtualMachineRules { namespaces }),
            );
            balance.extend(
                (self.spec.failover_hosts()? > 0).then_some(Plugin::RestoreFailoverReserve { namespaces }),
            );
        }
        Ok((deschedule, balance))
    }

    fn compactor(&self) -> Plugin<'_> {
        let percent = self.spec.profile_customizations.dev_high_node_utilization_thresholds.percent();
        Plugin::HighNodeUtilization { evictable_namespaces: self.namespaces(), thresholds: requests(percent) }
    }

    fn balancer(&self) -> Result<Plugin<'_>, Problem> {
        let custom = &self.spec.profile_customizations;
        let eviction_limits = self.node_limit.map(|node| Limits { node });
        let vms = self.spec.virtual_machines.as_ref();
        match self.spec.balancer().unwrap_or_default() {
            Balancer::LowNodeUtilization => self.low_utilization(eviction_limits),
            Balancer::LoadAwareRebalance => Ok(Plugin::LoadAwareRebalance {
                evictable_namespaces: self.namespaces(),
                eviction_limits,
                aggressiveness: custom.aggressiveness,
                band: custom.dev_deviation_thresholds.bounds().map(|(_, above)| above),
                goal: vms.map(|vms| vms.goal),
                cpu_limit: vms.and_then(|vms| vms.cpu_limit),
                memory_limit: vms.and_then(|vms| vms.memory_limit),
                virtual_machines_only: vms.map(|_| true),
            }),
        }
    }

    fn low_utilization(&self, eviction_limits: Option<Limits>) -> Result<Plugin<'_>, Problem> {
        let custom = &self.spec.profile_customizations;
        let kubevirt = self.spec.has(KubeVirtRelieveAndMigrate);
        let fixed = custom.dev_low_node_utilization_thresholds.bounds();
        let around_mean = custom.dev_deviation_thresholds.bounds().filter(|_| kubevirt);
        if fixed.is_some() && around_mean.is_some() {
            let message = "set it or devLowNodeUtilizationThresholds, not both";
            return Err(bad_customization("devDeviationThresholds", message));
        }
        let (low, high) = fixed.or(around_mean).unwrap_or(if kubevirt { (0, 10) } else { (20, 50) });
        let thresholds = if self.query.is_some() { Thresholds::MetricResource } else { requests };
        let query = self.query.map(|query| PromQl { query: query.text() });
        Ok(Plugin::LowNodeUtilization {
            evictable_namespaces: self.namespaces(),
            eviction_limits,
            thresholds: thresholds(low),
            target_thresholds: thresholds(high),
            use_deviation_thresholds: (kubevirt && fixed.is_none()).then_some(true),
            metrics_utilization: query.map(|prometheus| Measure::Prometheus { prometheus }),
        })
    }

    fn evictor(&self, kubevirt: bool) -> Plugin<'_> {
        let custom = &self.spec.profile_customizations;
        let class = Some(custom.threshold_priority_class_name.as_str()).filter(|name| !name.is_empty());
        Plugin::DefaultEvictor {
            ignore_pvc_pods: (!kubevirt && !self.spec.has(EvictPodsWithPVC)).then_some(true),
            evict_local_storage_pods: (kubevirt || self.spec.has(EvictPodsWithLocalStorage)).then_some(true),
            local_storage_only_of_virtual_machines: (kubevirt && !self.spec.has(EvictPodsWithLocalStorage))
                .then_some(true),
            no_eviction_policy: kubevirt.then_some("Mandatory"),
            priority_threshold: custom.threshold_priority.map(Priority::Value).or(class.map(Priority::Name)),
            node_fit: custom.node_fit.unwrap_or(true),
            balance_one_shot_pods: false,
        }
    }

    fn cooldown(&self) -> Result<Plugin<'_>, Problem> {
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
        Ok(Plugin::KubevirtMigrationAware {
            migration_cooldown: first.map(GoDuration),
            max_migration_cooldown: longest.map(GoDuration),
            migration_history_window: window.map(GoDuration),
        })
    }

    fn namespaces(&self) -> Scope<'_> {
        let namespaces = &self.spec.profile_customizations.namespaces;
        match (&namespaces.included[..], &namespaces.excluded[..]) {
            ([], []) => None,
            ([], excluded) => Some(Namespaces::Exclude(excluded)),
            (included, _) => Some(Namespaces::Include(included)),
        }
    }
}

fn requests(percent: u8) -> Thresholds {
    Thresholds::Requests { cpu: percent, memory: percent, pods: percent }
}

fn read_duration(key: &str, written: &Option<String>) -> Result<Option<SignedDuration>, Problem> {
    let Some(text) = written else { return Ok(None) };
    match crate::duration::parse_words(text) {
        Some(duration) if duration.is_negative() => Err(bad_customization(key, "must not be negative")),
        Some(duration) => Ok(Some(duration)),
        None => Err(bad_customization(key, format!("cannot read {text:?}; write a duration like 90m or 2d"))),
    }
}
