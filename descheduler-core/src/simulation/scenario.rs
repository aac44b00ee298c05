//! Turns the end of one simulation into the start of the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Load, Simulation};
use crate::{
    history::History,
    layout::{Layout, PodId},
    model::{Cluster, Key, LastMigration, Many, Marks, Name, Owner, Pod, PodState, Vm},
    plan::Move,
    usage::{Reading, Usage},
};

/// A cluster after some moves have landed, and our memory of them.
#[derive(Clone)]
pub(crate) struct Scenario {
    pub cluster: Cluster,
    pub history: History,
}

impl Simulation<'_> {
    /// Lands every move at `now`. `planned` are those to remember as ours. A replacement keeps the name of
    /// the pod that it replaces.
    pub fn into_scenario(mut self, history: &History, planned: &[Move], now: Timestamp) -> Scenario {
        let moved: BTreeSet<PodId> = self.layout.shifts().iter().map(|shift| shift.pod).collect();
        self.finish_all();
        let (mut cluster, mut history) = (self.layout.cluster().clone(), history.clone());
        if moved.is_empty() && self.flights.is_empty() {
            return Scenario { cluster, history };
        }
        for (_, flight) in &self.flights {
            end_migrations(
                &mut cluster,
                &Key::new(flight.workload.namespace.clone(), flight.workload.name.clone()),
                now,
            );
        }
        for id in moved {
            land(&mut cluster, &self.layout, id, now);
        }
        cluster.target_pods = Default::default();
        for made in planned.iter().filter(|made| !made.finished) {
            if let Some(pod) = cluster.pod(&made.pod) {
                history.foresee(made, pod.node.as_ref(), now);
            }
        }
        history.observe(&cluster, now);
        Scenario { cluster, history }
    }

    /// The nodes' metrics, with each pod's share where the pod is now.
    pub fn node_metrics(&self, usage: &Usage) -> BTreeMap<Name, Reading> {
        let layout = &self.layout;
        let mut load =
            Load::measured(layout, |node| usage.node_metrics.get(&layout.node(node).name).copied());
        load.follow(layout, |total: &mut Reading, pod, sign| {
            let weight = usage.pod_metrics.get(&layout.pod(pod).key).copied().unwrap_or_default();
            total.cpu = (total.cpu + sign * weight.cpu).max(0.0);
            total.memory = (total.memory + sign * weight.memory).max(0.0);
        });
        layout.nodes().filter_map(|node| Some((layout.node(node).name.clone(), *load.get(node)?))).collect()
    }
}

fn end_migrations(cluster: &mut Cluster, key: &Key, now: Timestamp) {
    let unfinished = cluster.migrations_of(key).filter(|migration| !migration.is_finished());
    for migration in unfinished.map(|migration| migration.key.clone()).collect::<Vec<_>>() {
        cluster.migrations.remove(&migration);
    }
    if let Some(vm) = cluster.vm(key).cloned() {
        let last_migration =
            vm.last_migration.map(|last| LastMigration { ended: last.ended.or(Some(now)), ..last });
        cluster.vms.insert(key.clone(), Vm { evacuating_from: None, last_migration, ..vm });
    }
}

/// Replaces a pod with a new one on the node where the layout has it, or removes it.
fn land(cluster: &mut Cluster, layout: &Layout<'_>, id: PodId, now: Timestamp) {
    let (pod, time) = (layout.pod(id), Some(now));
    let Some(node) = layout.location(id).map(|node| layout.node(node).name.clone()) else {
        return cluster.pods.remove(&pod.key);
    };
    let uid: Name = format!("{}@{}", pod.key.name, now.as_second()).into();
    if let Some(vm) = pod.vm().and_then(|key| cluster.vm(&key)).cloned() {
        let last_migration = Some(LastMigration { started: time, ended: time, ..LastMigration::default() });
        cluster.vms.insert(vm.key.clone(), Vm { node: Some(node.clone()), last_migration, ..vm });
        let follows = |other: &&Pod| other.attaches_disks_to(pod);
        for attachment in layout.cluster().pods.within(&pod.key.namespace).filter(follows) {
            let owners =
                attachment.owners.iter().map(|owner| Owner { uid: uid.clone(), ..owner.clone() }).collect();
            cluster.pods.insert(
                attachment.key.clone(),
                Pod { node: Some(node.clone()), owners, ..attachment.clone() },
            );
        }
    }
    let landed = Pod {
        uid,
        node: Some(node),
        created: time,
        started: time,
        terminating: false,
        marks: Marks { evicting_in_background: false, ..pod.marks },
        state: Arc::new(PodState { containers: Many::default(), ..PodState::clone(&pod.state) }),
        ..pod.clone()
    };
    cluster.pods.insert(pod.key.clone(), landed);
}
