//! What the stand-in saw happen. Tests judge by this, not by the product's account of itself.

use std::collections::HashMap;

use super::objects::{EVACUATION, Object, World};

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// VMs that were powered off because their launcher went away.
    pub stopped: Vec<String>,
    /// Evictions that reached the webhook, dry runs aside.
    pub evictions: Vec<Eviction>,
    /// Every migration, oldest first, including those since deleted.
    pub migrations: Vec<Migration>,
    /// VMs whose evacuation was cancelled through the subresource.
    pub cancelled: Vec<String>,
    /// The most VMs that were marked or migrating at one time.
    pub peak_in_flight: usize,
    /// The same, from any one node.
    pub peak_from_one_node: usize,
    /// The last call of the controllers that the API refused. They try again.
    pub last_error: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: String,
    /// Empty unless the pod is a launcher.
    pub vm: String,
    /// Whether the pod would have gone had admission allowed it: no precondition stood in the way.
    pub could_delete: bool,
}

#[derive(Clone, Debug)]
pub struct Migration {
    pub name: String,
    pub vm: String,
    pub from: String,
    /// The host name in `addedNodeSelector`.
    pub aimed_at: Option<String>,
    /// Whether KubeVirt began it in answer to an eviction.
    pub evacuation: bool,
    /// `None` while it lasts.
    pub outcome: Option<Outcome>,
    uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Landed(String),
    Failed,
    /// Someone deleted the migration before it finished.
    Aborted,
}

impl Record {
    /// Each completed move as VM and target node, in the order they began.
    pub fn landings(&self) -> Vec<(&str, &str)> {
        self.migrations
            .iter()
            .filter_map(|migration| match &migration.outcome {
                Some(Outcome::Landed(node)) => Some((migration.vm.as_str(), node.as_str())),
                _ => None,
            })
            .collect()
    }

    pub fn of<'a>(&'a self, vm: &'a str) -> impl Iterator<Item = &'a Migration> {
        self.migrations.iter().filter(move |migration| migration.vm == vm)
    }

    /// Called before each pass. Only a pass ends a migration, so no peak goes unseen.
    pub(super) fn observe(&mut self, world: &World) {
        for migration in world.migrations.iter().filter(|migration| !migration.is_finished()) {
            if self.migrations.iter().all(|seen| seen.uid != migration.uid()) {
                let hostname = migration.at("/spec/addedNodeSelector/kubernetes.io~1hostname");
                self.migrations.push(Migration {
                    name: migration.name().into(),
                    vm: migration.text("/spec/vmiName").into(),
                    from: world.vmi_of(migration).map_or("", |vmi| vmi.text("/status/nodeName")).into(),
                    aimed_at: hostname.as_str().map(String::from),
                    evacuation: migration.annotation(EVACUATION).is_some(),
                    outcome: None,
                    uid: migration.uid().into(),
                });
            }
        }
        let mut from_node: HashMap<&str, usize> = HashMap::new();
        for vmi in world.vmis.iter().filter(|vmi| world.is_moving(vmi)) {
            *from_node.entry(vmi.text("/status/nodeName")).or_default() += 1;
        }
        self.peak_in_flight = self.peak_in_flight.max(from_node.values().sum());
        self.peak_from_one_node = from_node.into_values().fold(self.peak_from_one_node, usize::max);
    }

    pub(super) fn finish(&mut self, migration: &Object, outcome: Outcome) {
        if let Some(seen) = self.migrations.iter_mut().find(|seen| seen.uid == migration.uid()) {
            seen.outcome = Some(outcome);
        }
    }
}
