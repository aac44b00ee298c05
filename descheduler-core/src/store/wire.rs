//! What all objects have in common on the wire.
//!
//! The types here and beside it name only the fields that decisions read. The decoder skips the rest.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};

use super::pool::Pools;
use crate::model::{
    AUTOMATION, Cluster, Ground, Key, Labels, Level, Many, Name, OptOuts, Owner, Row, Rows, is_no, read_name,
};

/// An object as the API server sends it, and how it is reduced.
pub(super) trait Wire: DeserializeOwned {
    type Reduced: PartialEq;

    fn metadata(&mut self) -> &mut Metadata;
    fn reduce(self, pools: &mut Pools) -> Self::Reduced;
    fn table(cluster: &mut Cluster) -> &mut Rows<impl Row<Object = Self::Reduced>>;
}

/// Fills in the two mechanical methods of [`Wire`].
macro_rules! stored_in {
    ($table:ident: $reduced:ty) => {
        type Reduced = $reduced;

        fn metadata(&mut self) -> &mut $crate::store::wire::Metadata {
            &mut self.metadata
        }

        fn table(
            cluster: &mut $crate::model::Cluster,
        ) -> &mut $crate::model::Rows<impl $crate::model::Row<Object = $reduced>> {
            &mut cluster.$table
        }
    };
}
pub(super) use stored_in;

#[derive(Deserialize)]
#[serde(bound(deserialize = "Spec: Default + Deserialize<'de>, Status: Default + Deserialize<'de>"))]
pub(super) struct Object<Spec, Status = Unread> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

/// An object that matters only by being there.
#[derive(Default, Deserialize)]
pub(super) struct Unread {}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    #[serde(deserialize_with = "read_name")]
    pub name: Name,
    #[serde(default, deserialize_with = "read_name")]
    pub namespace: Name,
    #[serde(default, deserialize_with = "read_name")]
    pub uid: Name,
    #[serde(default)]
    pub generation: i64,
    pub resource_version: Option<String>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(default)]
    pub labels: Labels,
    pub annotations: Option<Box<Annotations>>,
    #[serde(default)]
    pub owner_references: Many<Owner>,
}

impl Metadata {
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    /// Ask before the annotations are taken.
    pub fn level(&self) -> Option<Level> {
        level(&self.labels, self.annotations.as_deref())
    }

    pub fn take_annotations(&mut self) -> Annotations {
        self.annotations.take().map(|boxed| *boxed).unwrap_or_default()
    }
}

/// Of a label and an annotation that disagree, the stricter.
pub(super) fn level(labels: &Labels, annotations: Option<&Annotations>) -> Option<Level> {
    let annotation = annotations.and_then(|it| it.automation.as_ref());
    labels.get(AUTOMATION).into_iter().chain(annotation).map(|text| Level::read(text)).max()
}

#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "descheduler.openshift.io/automation")]
    automation: Option<Name>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<Name>,
    #[serde(rename = "kubernetes.io/config.source")]
    pub source: Option<Name>,
    #[serde(rename = "descheduler.alpha.kubernetes.io/evict")]
    pub evict: Option<Name>,
    #[serde(rename = "descheduler.alpha.kubernetes.io/prefer-no-eviction")]
    pub prefer_no_eviction: Option<Name>,
    #[serde(rename = "descheduler.alpha.kubernetes.io/request-evict-only")]
    pub request_evict_only: Option<Name>,
    #[serde(rename = "descheduler.alpha.kubernetes.io/eviction-in-progress")]
    pub eviction_in_progress: Option<Name>,
    #[serde(rename = "descheduler.openshift.io/placed-on")]
    pub placed_on: Option<Name>,
    #[serde(rename = "kubevirt.io/domain")]
    pub domain: Option<Name>,
    #[serde(rename = "kubevirt.io/evacuationMigration")]
    pub evacuation: Option<Name>,
    #[serde(rename = "kubevirt.io/memory-overhead-bytes")]
    pub memory_overhead: Option<Name>,
    #[serde(rename = "kubevirt.io/create-migration-target")]
    pub remote_migration_target: Option<Name>,
    #[serde(rename = "harvesterhci.io/skipResourceQuotaAutoScaling")]
    pub skip_quota_scaling: Option<Name>,
    #[serde(rename = "machineconfiguration.openshift.io/currentConfig")]
    pub current_config: Option<Name>,
    #[serde(rename = "machineconfiguration.openshift.io/desiredConfig")]
    pub desired_config: Option<Name>,
    #[serde(rename = "machineconfiguration.openshift.io/currentImage")]
    pub current_image: Option<Name>,
    #[serde(rename = "machineconfiguration.openshift.io/desiredImage")]
    pub desired_image: Option<Name>,
    #[serde(rename = "machineconfiguration.openshift.io/state")]
    pub config_state: Option<Name>,
    #[serde(rename = "machineconfiguration.openshift.io/desiredDrain")]
    pub desired_drain: Option<Name>,
    #[serde(rename = "machineconfiguration.openshift.io/lastAppliedDrain")]
    pub applied_drain: Option<Name>,
    #[serde(rename = "harvesterhci.io/drain-requested")]
    pub harvester_drain: Option<Name>,
    #[serde(rename = "harvesterhci.io/maintain-status")]
    pub harvester_maintenance: Option<Name>,
    #[serde(rename = "weave.works/kured-reboot-in-progress")]
    pub kured_reboot: Option<Name>,
    #[serde(rename = "kubevirt.io/workloadUpdateMigration")]
    pub workload_update: Option<Name>,
    #[serde(rename = "descheduler.openshift.io/ground")]
    pub ground: Option<Ground>,
    #[serde(rename = "descheduler.openshift.io/roll")]
    pub roll: Option<Name>,
    #[serde(rename = "descheduler.openshift.io/evacuate")]
    pub evacuate: Option<Name>,
    #[serde(rename = "openshift.io/node-selector")]
    pub project_node_selector: Option<Name>,
    #[serde(rename = "scheduler.alpha.kubernetes.io/node-selector")]
    pub namespace_node_selector: Option<Name>,
    #[serde(rename = "scheduler.alpha.kubernetes.io/defaultTolerations")]
    pub default_tolerations: Option<Name>,
}

impl Annotations {
    /// Any value that does not say no is a yes.
    pub fn evict(&self) -> Option<bool> {
        self.evict.as_deref().map(|value| !is_no(value))
    }

    pub fn opt_outs(&self) -> OptOuts {
        OptOuts {
            refuses_eviction: self.evict() == Some(false),
            prefers_no_eviction: self.prefer_no_eviction.is_some(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Condition {
    #[serde(rename = "type", deserialize_with = "read_name")]
    pub kind: Name,
    #[serde(deserialize_with = "read_name")]
    pub status: Name,
    pub reason: Name,
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn find<'c>(conditions: &'c [Self], kind: &str) -> Option<&'c Self> {
        conditions.iter().find(|condition| *condition.kind == *kind)
    }

    pub fn holds(&self) -> bool {
        &*self.status == "True"
    }
}

pub(super) type Quantities = BTreeMap<Name, crate::quantity::Quantity>;

/// Go writes an unset string as `""` or not at all.
pub(super) fn non_empty(text: Option<Name>) -> Option<Name> {
    text.filter(|text| !text.is_empty())
}
