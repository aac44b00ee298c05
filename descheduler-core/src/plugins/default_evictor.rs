//! `DefaultEvictor`: the protections that a policy can turn on and off.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;

use crate::{
    duration::GoDuration,
    framework::{Filter, Pipeline, PreEvictionFilter, Problem, Roles, Setup, View},
    model::{Cluster, Kind, Mount, Name, Phase, Pod, SYSTEM_CRITICAL, Selector},
    reason::{Cause, Reason},
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    pod_protections: PodProtections,
    priority_threshold: PriorityThreshold,
    label_selector: Selector,
    namespace_label_selector: Selector,
    min_replicas: usize,
    min_pod_age: Option<GoDuration>,
    no_eviction_policy: NoEvictionPolicy,
    node_fit: bool,
    node_selector: String,
    balance_one_shot_pods: Option<bool>,
    /// Where the protection of local storage is off, keeps it on for every pod but a launcher.
    local_storage_only_of_virtual_machines: bool,

    evict_local_storage_pods: bool,
    evict_daemon_set_pods: bool,
    evict_system_critical_pods: bool,
    evict_failed_bare_pods: bool,
    ignore_pvc_pods: bool,
    #[serde(rename = "ignorePodsWithoutPDB")]
    ignore_pods_without_pdb: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodProtections {
    default_disabled: Vec<Usual>,
    extra_enabled: Vec<Extra>,
    config: ProtectionConfig,
}

/// The protections that are on unless disabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
enum Usual {
    PodsWithLocalStorage,
    DaemonSetPods,
    SystemCriticalPods,
    FailedBarePods,
}

/// The protections that are off unless enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
enum Extra {
    #[serde(rename = "PodsWithPVC")]
    Claims,
    #[serde(rename = "PodsWithoutPDB")]
    NoBudget,
    #[serde(rename = "PodsWithResourceClaims")]
    DeviceClaims,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProtectionConfig {
    #[serde(rename = "PodsWithPVC")]
    claims: ClaimConfig,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ClaimConfig {
    protected_storage_classes: Vec<StorageClass>,
}

#[derive(Deserialize)]
struct StorageClass {
    name: Name,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PriorityThreshold {
    value: Option<i32>,
    name: Name,
}

#[derive(Default, PartialEq, Deserialize)]
enum NoEvictionPolicy {
    #[default]
    #[serde(alias = "")]
    Preferred,
    Mandatory,
}

#[derive(Default)]
struct Protections {
    disabled: BTreeSet<Usual>,
    extra: BTreeSet<Extra>,
    storage_classes: Vec<Name>,
    threshold: PriorityThreshold,
    selector: Selector,
    min_replicas: usize,
    min_age: Option<GoDuration>,
    honours_prefer_no_eviction: bool,
    keeps_pods_local_data: bool,
}

struct NamespaceFilter(Selector);

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let PodProtections { default_disabled, extra_enabled, config } = args.pod_protections;
    let old_disabled = switched_on([
        (args.evict_local_storage_pods, Usual::PodsWithLocalStorage),
        (args.evict_daemon_set_pods, Usual::DaemonSetPods),
        (args.evict_system_critical_pods, Usual::SystemCriticalPods),
        (args.evict_failed_bare_pods, Usual::FailedBarePods),
    ]);
    let old_extra =
        switched_on([(args.ignore_pvc_pods, Extra::Claims), (args.ignore_pods_without_pdb, Extra::NoBudget)]);
    if old_disabled.len() + old_extra.len() > 0 && default_disabled.len() + extra_enabled.len() > 0 {
        let message = "these lists cannot be mixed with the older switches such as evictLocalStoragePods or ignorePvcPods";
        return Err(Problem::new("podProtections", message));
    }
    let storage_classes: Vec<Name> =
        config.claims.protected_storage_classes.into_iter().map(|class| class.name).collect();
    if storage_classes.iter().any(|name| name.is_empty()) {
        return Err(Problem::new(
            "podProtections.config.PodsWithPVC.protectedStorageClasses",
            "each class needs a name",
        ));
    }
    let threshold = args.priority_threshold;
    if threshold.value.is_some() && !threshold.name.is_empty() {
        return Err(Problem::new("priorityThreshold", "give value or name, not both"));
    }
    if threshold.value > Some(SYSTEM_CRITICAL) {
        return Err(Problem::new("priorityThreshold.value", format!("must be at most {SYSTEM_CRITICAL}")));
    }
    for (key, selector) in
        [("labelSelector", &args.label_selector), ("namespaceLabelSelector", &args.namespace_label_selector)]
    {
        selector.validate().map_err(|error| Problem::new(key, error.to_string()))?;
    }
    let destinations: Selector =
        args.node_selector.parse().map_err(|error| Problem::new("nodeSelector", format!("{error}")))?;

    let reads = switched_on([
        (!threshold.name.is_empty(), Kind::PriorityClass),
        (!storage_classes.is_empty(), Kind::PersistentVolumeClaim),
    ]);
    let protections = Protections {
        disabled: distinct("podProtections.defaultDisabled", [old_disabled, default_disabled].concat())?,
        extra: distinct("podProtections.extraEnabled", [old_extra, extra_enabled].concat())?,
        storage_classes,
        threshold,
        selector: args.label_selector,
        min_replicas: args.min_replicas,
        min_age: args.min_pod_age,
        honours_prefer_no_eviction: args.no_eviction_policy == NoEvictionPolicy::Mandatory,
        keeps_pods_local_data: args.local_storage_only_of_virtual_machines,
    };
    let roles = Roles { balances_one_shot_pods: args.balance_one_shot_pods, ..Roles::default() }
        .filter(protections)
        .pre_eviction_filter(NamespaceFilter(args.namespace_label_selector))
        .reads(reads);
    Ok(if args.node_fit { roles.node_fit(destinations) } else { roles })
}

pub(super) fn usual() -> Pipeline {
    let protections = Protections {
        disabled: [Usual::PodsWithLocalStorage].into(),
        keeps_pods_local_data: true,
        ..Protections::default()
    };
    Pipeline { filter: vec![Arc::new(protections)], ..Pipeline::default() }
}

fn switched_on<T>(switches: impl IntoIterator<Item = (bool, T)>) -> Vec<T> {
    switches.into_iter().filter_map(|(on, value)| on.then_some(value)).collect()
}

fn distinct<T: Ord + Copy>(key: &str, listed: Vec<T>) -> Result<BTreeSet<T>, Problem> {
    let set: BTreeSet<T> = listed.iter().copied().collect();
    if set.len() == listed.len() { Ok(set) } else { Err(Problem::new(key, "a protection is listed twice")) }
}

impl Protections {
    fn has(&self, protection: Usual) -> bool {
        !self.disabled.contains(&protection)
    }

    fn threshold(&self, cluster: &Cluster) -> Result<i32, String> {
        let PriorityThreshold { value, name } = &self.threshold;
        if name.is_empty() {
            return Ok(value.unwrap_or(SYSTEM_CRITICAL));
        }
        match cluster.priority_classes.named(name) {
            Some(&value) if value <= SYSTEM_CRITICAL => Ok(value),
            Some(_) => {
                Err(format!("the PriorityClass {name:?} of priorityThreshold is above {SYSTEM_CRITICAL}"))
            }
            None => Err(format!("the PriorityClass {name:?} of priorityThreshold was not found")),
        }
    }

    fn check_owner(&self, pod: &Pod) -> Result<(), Reason> {
        let daemon_set = pod.owners.iter().find(|owner| &*owner.kind == "DaemonSet");
        if pod.owners.is_empty() && (pod.phase() != Phase::Failed || self.has(Usual::FailedBarePods)) {
            Err(Cause::NoOwner.into())
        } else if let Some(owner) = daemon_set.filter(|_| self.has(Usual::DaemonSetPods)) {
            Err(Cause::DaemonSet.with(&owner.name))
        } else {
            Ok(())
        }
    }

    fn check_priority(&self, pod: &Pod, cluster: &Cluster) -> Result<(), Reason> {
        let threshold = self.threshold(cluster).unwrap_or(i32::MIN);
        match pod.priority().filter(|_| self.has(Usual::SystemCriticalPods)) {
            Some(SYSTEM_CRITICAL..) => Err(Cause::SystemCritical.into()),
            Some(priority) if priority >= threshold => {
                Err(Cause::Priority.with(format_args!("priority {priority}, threshold {threshold}")))
            }
            _ => Ok(()),
        }
    }

    fn check_volumes(&self, pod: &Pod, cluster: &Cluster) -> Result<(), Reason> {
        let keeps_data =
            self.has(Usual::PodsWithLocalStorage) || (self.keeps_pods_local_data && !pod.runs_vm());
        if let Some(volume) = pod.spec.local_volume.as_ref().filter(|_| keeps_data) {
            return Err(Cause::LocalStorage.with(format_args!("volume {volume}")));
        }
        let is_protected = |claim: &Name| {
            let class = || cluster.claims.get(&pod.key.sibling(claim))?.class.as_ref();
            self.storage_classes.is_empty()
                || class().is_none_or(|class| self.storage_classes.contains(class))
        };
        for mount in pod.spec.mounts.iter().filter(|_| self.extra.contains(&Extra::Claims)) {
            if let Mount::Claim(claim) = mount
                && is_protected(claim)
            {
                return Err(Cause::PersistentVolumeClaim.with(claim));
            }
        }
        if pod.spec.uses_device_claims && self.extra.contains(&Extra::DeviceClaims) {
            Err(Cause::ResourceClaims.into())
        } else {
            Ok(())
        }
    }
}

impl Filter for Protections {
    fn filter(&self, pod: &Pod, view: &View<'_>) -> Result<(), Reason> {
        if pod.marks.evict {
            return Ok(());
        }
        if pod.marks.prefer_no_eviction && self.honours_prefer_no_eviction {
            return Err(Cause::PreferNoEviction.into());
        }
        if !self.selector.matches(&pod.labels) {
            return Err(Cause::LabelSelector.with(&self.selector));
        }
        self.check_owner(pod)?;
        self.check_priority(pod, view.cluster)?;
        self.check_volumes(pod, view.cluster)?;
        if self.extra.contains(&Extra::NoBudget) && view.budgets.of(pod).is_empty() {
            return Err(Cause::NoBudget.into());
        }
        if let [owner] = &*pod.owners
            && self.min_replicas > 1
            && view.replicas(&owner.uid) < self.min_replicas
        {
            return Err(Cause::MinReplicas.with(format_args!(
                "{} of {}",
                view.replicas(&owner.uid),
                self.min_replicas
            )));
        }
        match self.min_age {
            Some(least) if pod.started.is_none_or(|started| view.age(started) < least.0) => {
                Err(Cause::MinPodAge.with(format_args!("minPodAge is {least}")))
            }
            _ => Ok(()),
        }
    }

    fn check(&self, cluster: &Cluster) -> Result<(), String> {
        self.threshold(cluster).map(drop)
    }
}

impl PreEvictionFilter for NamespaceFilter {
    fn pre_eviction_filter(&self, pod: &Pod, view: &View<'_>) -> Result<(), Reason> {
        let selected =
            || view.cluster.namespace_labels(&pod.key.namespace).is_some_and(|labels| self.0.matches(labels));
        if self.0.is_empty() || selected() { Ok(()) } else { Err(Cause::NamespaceSelector.with(&self.0)) }
    }
}
