//! What was seen to happen. Tests judge by this, not by the product's account of itself.

use std::collections::{HashMap, HashSet};

use super::objects::{self, EVACUATION, Object, World};
use super::vm::STUCK;

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// VMs that were powered off because their launcher went away.
    pub stopped: Vec<String>,
    /// Evictions that reached the webhook, dry runs aside.
    pub evictions: Vec<Eviction>,
    /// Every migration, oldest first, including those since deleted.
    pub migrations: Vec<Migration>,
    /// VMs whose evacuation was cancelled: they lost the mark without leaving the node.
    pub cancelled: Vec<String>,
    /// The most VMs that were marked or migrating at one time.
    pub peak_in_flight: usize,
    /// The same, from any one node.
    pub peak_from_one_node: usize,
    /// The last call of the controllers that the API refused. They try again.
    pub last_error: Option<String>,
    /// The node that each marked VM is to leave, by UID.
    marks: HashMap<String, String>,
    stopped_uids: HashSet<String>,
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
    vmi_uid: String,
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

    /// Called before each pass. No VM lands without several passes, so no peak goes unseen.
    pub(super) fn observe(&mut self, world: &World) {
        self.observe_migrations(world);
        let mut from_node: HashMap<&str, usize> = HashMap::new();
        for vmi in &world.vmis {
            self.observe_vm(vmi);
            if is_in_flight(world, vmi) && vmi.annotation(STUCK).is_none() {
                *from_node.entry(vmi.text("/status/nodeName")).or_default() += 1;
            }
        }
        self.peak_in_flight = self.peak_in_flight.max(from_node.values().sum());
        self.peak_from_one_node = from_node.into_values().fold(self.peak_from_one_node, usize::max);
    }

    fn observe_vm(&mut self, vmi: &Object) {
        if vmi.phase() == "Failed" && !vmi.is_deleting() && self.stopped_uids.insert(vmi.uid().into()) {
            self.stopped.push(vmi.name().into());
        }
        if objects::is_marked(vmi) {
            self.marks.insert(vmi.uid().into(), vmi.text("/status/evacuationNodeName").into());
        } else if self.marks.remove(vmi.uid()).is_some_and(|node| node == vmi.text("/status/nodeName")) {
            self.cancelled.push(vmi.name().into());
        }
    }

    fn observe_migrations(&mut self, world: &World) {
        for migration in &world.migrations {
            if self.migrations.iter().all(|seen| seen.uid != migration.uid()) {
                let hostname = migration.at("/spec/addedNodeSelector/kubernetes.io~1hostname");
                let vmi = world.vmi_of(migration);
                self.migrations.push(Migration {
                    name: migration.name().into(),
                    vm: migration.text("/spec/vmiName").into(),
                    from: vmi.map_or("", |vmi| vmi.text("/status/nodeName")).into(),
                    aimed_at: hostname.as_str().map(String::from),
                    evacuation: migration.annotation(EVACUATION).is_some(),
                    outcome: None,
                    uid: migration.uid().into(),
                    vmi_uid: vmi.map_or("", Object::uid).into(),
                });
            }
        }
        for seen in self.migrations.iter_mut().filter(|seen| seen.outcome.is_none()) {
            seen.outcome = outcome(world, seen);
        }
    }
}

/// A migration's phase lags the end of its copy, which is when the VM counts as landed.
fn is_in_flight(world: &World, vmi: &Object) -> bool {
    let has_ended = |migration: &Object| {
        migration.is_finished()
            || objects::handed_off(vmi, migration.uid()).is_some_and(|state| !state["endTimestamp"].is_null())
    };
    !vmi.is_finished() && (objects::is_marked(vmi) || !world.migrations_of(vmi).all(has_ended))
}

fn outcome(world: &World, seen: &Migration) -> Option<Outcome> {
    let migration = world.migrations.iter().find(|migration| migration.uid() == seen.uid);
    if migration.is_some_and(|migration| !migration.is_finished()) {
        return None;
    }
    let vmi = world.vmis.iter().find(|vmi| vmi.uid() == seen.vmi_uid && !vmi.is_deleting());
    let on_vmi = vmi.and_then(|vmi| objects::handed_off(vmi, &seen.uid));
    let state = on_vmi.or(migration.map(|migration| migration.at("/status/migrationState")));
    Some(match state.filter(|state| state["completed"] == true && state["failed"] != true) {
        Some(state) => Outcome::Landed(crate::text(&state["targetNode"]).into()),
        None if vmi.is_some() && migration.is_none_or(Object::is_deleting) => Outcome::Aborted,
        None => Outcome::Failed,
    })
}
