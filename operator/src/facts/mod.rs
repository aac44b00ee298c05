//! What the operator knows of the cluster.
//!
//! Each object is reduced on arrival to what decisions read. That keeps the process small, and makes a
//! change that no decision reads, such as a node's heartbeat, no change at all.

mod home;
mod machines;
mod mirror;
mod node;
mod slim;
mod watches;

use std::collections::BTreeMap;

use descheduler_core::{
    record::{self, Logbook},
    status::{self, Status as Report},
};
pub use home::Home;
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::api::{DynamicObject, ObjectMeta};
pub use machines::{MachineConfig, Pool};
pub use mirror::{Load, Mirror};
pub use node::Node;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
pub use watches::{SILENCE_LIMIT, Watches, watch_config};

use crate::{
    catalog::{self, Id},
    finding::Finding,
    rollout::Revision,
};

pub type Labels = BTreeMap<String, String>;

/// A snapshot, which is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The operator's namespace.
    pub namespace: String,
    /// That namespace alone.
    pub homes: Mirror<Home>,
    /// The KubeDescheduler in it. The controller has its own watch, but tells nobody when that fails.
    pub resources: Mirror<()>,
    /// Everything in the catalog.
    pub objects: BTreeMap<Id, Mirror<Value>>,
    pub nodes: Mirror<Node>,
    /// Unfinished descheduler pods. Those of Red Hat's operator have no revision.
    pub pods: Mirror<Option<Revision>>,
    pub pools: Mirror<Pool>,
    pub machine_configs: Mirror<MachineConfig>,
}

impl Facts {
    pub fn home(&self) -> Option<&Home> {
        self.homes.get(&self.namespace)
    }

    pub fn object(&self, id: Id) -> Option<&Value> {
        self.objects.get(&id)?.get(id.name)
    }

    /// The object as its type. It is held untyped, to be compared with what is rendered.
    pub fn read<K: DeserializeOwned>(&self, id: Id) -> Option<K> {
        K::deserialize(self.object(id)?).ok()
    }

    pub fn metadata(&self, id: Id) -> Option<ObjectMeta> {
        ObjectMeta::deserialize(&self.object(id)?["metadata"]).ok()
    }

    /// Whether the cluster has the API that `id` belongs to.
    pub fn serves(&self, id: Id) -> bool {
        self.objects.get(&id).is_some_and(Mirror::is_served)
    }

    pub fn is_openshift(&self) -> bool {
        self.serves(catalog::INFRASTRUCTURE)
    }

    pub fn has_machine_configs(&self) -> bool {
        self.pools.is_served() && self.machine_configs.is_served()
    }

    /// What a descheduler last wrote, if it can be read.
    pub fn report(&self) -> Option<Report> {
        Report::from_json(self.read::<ConfigMap>(catalog::REPORT)?.data?.get(status::DATA_KEY)?).ok()
    }

    /// The newest `count` moves of the descheduler and of commands, if they can be read.
    pub fn logbook(&self, count: usize) -> Option<Logbook> {
        let packed =
            ByteString::deserialize(&self.object(catalog::REPORT)?["binaryData"][record::KEY]).ok()?;
        Logbook::unpack_latest(&packed.0, count).ok()
    }

    pub fn is_complete(&self) -> bool {
        self.loads().all(|load| matches!(load, Load::Done | Load::Stale(_) | Load::NotServed))
    }

    /// Why the facts are incomplete or out of date, if that is more than a matter of time.
    pub fn failure(&self) -> Option<Finding> {
        self.loads().find_map(|load| match load {
            Load::Failed(why) | Load::Stale(why) => Some(Finding::new("CannotWatch", why)),
            _ => None,
        })
    }

    fn loads(&self) -> impl Iterator<Item = &Load> {
        let Self { namespace: _, homes, resources, objects, nodes, pods, pools, machine_configs } = self;
        [&homes.load, &resources.load, &nodes.load, &pods.load, &pools.load, &machine_configs.load]
            .into_iter()
            .chain(objects.values().map(|mirror| &mirror.load))
    }
}

/// An object of the catalog, less the API server's bookkeeping.
pub fn manifest(mut object: DynamicObject) -> Value {
    // A list leaves the type out of its items, and a watch does not.
    object.types = None;
    object.metadata.managed_fields = None;
    object.metadata.resource_version = None;
    json!(object)
}

#[cfg(test)]
impl Facts {
    /// Adds or replaces an object of the catalog, whose API is then served.
    pub fn with(mut self, id: Id, object: Value) -> Self {
        self.objects.insert(id, Mirror::of([(id.name, object)]));
        self
    }
}
