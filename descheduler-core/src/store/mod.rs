//! Turns the API's JSON into the model, one object at a time.

mod control;
mod governance;
mod kubevirt;
mod node;
mod placement;
mod pod;
mod pool;
mod quota;
mod redact;
mod storage;
mod wire;

use std::collections::BTreeMap;

use foldhash::HashSet;
pub use node::NodeEvent;
pub use redact::redact;
use serde::Deserialize;

use self::{pool::Pools, wire::Wire};
use crate::model::{Access, Cluster, Key, Kind, Name, Pod};

/// Evaluates `$body` with `$wire` naming the wire type of `$kind`.
macro_rules! with_wire_type {
    ($kind:expr, $wire:ident => $body:expr) => {
        with_wire_type!(@ $kind, $wire, $body;
            Node: node::WireNode,
            Pod: pod::WirePod,
            Namespace: governance::WireNamespace,
            PriorityClass: governance::WirePriorityClass,
            PodDisruptionBudget: governance::WireBudget,
            ResourceQuota: quota::WireQuota,
            ClusterResourceQuota: quota::WireClusterQuota,
            PersistentVolumeClaim: storage::WireClaim,
            PersistentVolume: storage::WireVolume,
            CsiNode: storage::WireCsiNode,
            ResourceClaim: storage::WireDeviceClaim,
            VirtualMachineInstance: kubevirt::WireVm,
            VirtualMachineInstanceMigration: kubevirt::WireMigration,
            VirtualMachine: control::WireMachine,
            KubeDescheduler: control::WireResource,
            MoveApproval: control::WireApproval,
            KubeVirt: kubevirt::WireKubeVirt,
            MigrationPolicy: kubevirt::WireMigrationPolicy,
            HarvesterUpgrade: governance::WireUpgrade,
            Scheduler: governance::WireScheduler
        )
    };
    (@ $kind:expr, $wire:ident, $body:expr; $($name:ident: $module:ident::$type:ident),*) => {
        match $kind {
            $($crate::model::Kind::$name => {
                type $wire = $crate::store::$module::$type;
                $body
            })*
        }
    };
}
use with_wire_type;

/// Keeps a [`Cluster`] up to date from lists, watches or files.
#[derive(Debug, Default)]
pub struct Store {
    cluster: Cluster,
    pools: Pools,
    /// For each kind being listed again, the keys that the list has not shown yet.
    unconfirmed: BTreeMap<Kind, HashSet<Key>>,
}

#[derive(Debug)]
pub struct Applied {
    pub key: Key,
    pub resource_version: Option<String>,
    pub node_event: Option<NodeEvent>,
}

/// An object that could not be decoded. The store remembers it, and the planner steers clear.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {kind} {}: {source}", key.as_ref().map_or("without a name".to_owned(), ToString::to_string))]
pub struct DecodeError {
    pub kind: Kind,
    pub key: Option<Key>,
    pub resource_version: Option<String>,
    pub source: serde_json::Error,
}

/// The little that is read of a deleted or undecodable object.
#[derive(Deserialize)]
struct Identity {
    metadata: IdentityMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IdentityMetadata {
    name: Name,
    #[serde(default)]
    namespace: Name,
    resource_version: Option<String>,
}

/// A launcher as admission sees it, before it has a name. `None` for any other pod.
pub fn launcher_from(namespace: &str, pod: &serde_json::Value) -> Option<Pod> {
    let mut pod = pod.clone();
    let metadata = pod.get_mut("metadata")?.as_object_mut()?;
    metadata.insert("namespace".into(), namespace.into());
    metadata.insert("name".into(), "".into());
    let launcher = serde_json::from_str::<pod::WirePod>(&pod.to_string()).ok()?.reduce(&mut Pools::default());
    launcher.vm().is_some_and(|vm| !vm.name.is_empty()).then_some(launcher)
}

impl Store {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Adds an object, or replaces the one of the same name.
    pub fn apply(&mut self, kind: Kind, json: &str) -> Result<Applied, DecodeError> {
        match with_wire_type!(kind, W => serde_json::from_str(json).map(|object: W| self.insert(kind, object)))
        {
            Ok(applied) => Ok(applied),
            Err(source) => {
                let removed = self.remove(kind, json)?;
                let object: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
                let node = object["spec"]["nodeName"].as_str().map(Name::from);
                self.cluster.unreadable.insert((kind, removed.key.clone()), node);
                Err(DecodeError {
                    kind,
                    key: Some(removed.key),
                    resource_version: removed.resource_version,
                    source,
                })
            }
        }
    }

    /// Removes the object that `json` names.
    pub fn remove(&mut self, kind: Kind, json: &str) -> Result<Applied, DecodeError> {
        let Identity { metadata } = serde_json::from_str(json).map_err(|source| DecodeError {
            kind,
            key: None,
            resource_version: None,
            source,
        })?;
        let key = Key::new(metadata.namespace, metadata.name);
        self.forget(kind, &key);
        Ok(Applied { key, resource_version: metadata.resource_version, node_event: None })
    }

    /// Starts a new list. Its objects replace the old ones in place, so memory does not double.
    pub fn begin_relist(&mut self, kind: Kind) {
        let mut keys: HashSet<Key> =
            with_wire_type!(kind, W => W::table(&mut self.cluster).keys().cloned().collect());
        keys.extend(self.cluster.unreadable_of(kind).cloned());
        self.unconfirmed.insert(kind, keys);
    }

    /// Ends a complete list, dropping whatever it did not show.
    pub fn finish_relist(&mut self, kind: Kind) {
        for key in self.unconfirmed.remove(&kind).unwrap_or_default() {
            self.forget(kind, &key);
        }
        self.cluster.access.remove(&kind);
    }

    /// Records whether a kind can be listed. One that cannot loses its objects.
    pub fn set_access(&mut self, kind: Kind, access: Access) {
        if matches!(access, Access::Forbidden | Access::Absent) {
            self.begin_relist(kind);
            self.finish_relist(kind);
        }
        self.cluster.access.insert(kind, access);
    }

    fn insert<W: Wire>(&mut self, kind: Kind, mut object: W) -> Applied {
        let metadata = object.metadata();
        metadata.namespace = self.pools.names.share(metadata.namespace.clone());
        let (key, resource_version) = (metadata.key(), metadata.resource_version.take());
        let node =
            |cluster: &Cluster| (kind == Kind::Node).then(|| cluster.nodes.get(&key).cloned()).flatten();

        let old_node = node(&self.cluster);
        self.confirm(kind, &key);
        W::table(&mut self.cluster).insert(key.clone(), object.reduce(&mut self.pools));
        let node_event = node(&self.cluster).and_then(|new| NodeEvent::between(old_node.as_ref(), &new));
        Applied { key, resource_version, node_event }
    }

    fn forget(&mut self, kind: Kind, key: &Key) {
        self.confirm(kind, key);
        with_wire_type!(kind, W => W::table(&mut self.cluster).remove(key));
    }

    /// Notes that an object is about to be replaced or removed.
    fn confirm(&mut self, kind: Kind, key: &Key) {
        self.cluster.forget_target_pods();
        self.cluster.unreadable.remove(&(kind, key.clone()));
        if let Some(unconfirmed) = self.unconfirmed.get_mut(&kind) {
            unconfirmed.remove(key);
        }
    }
}
