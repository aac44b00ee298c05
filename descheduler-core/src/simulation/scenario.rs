//! Turns the end of one simulation into the start of the next.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Simulation, Totals, Undo};
use crate::{
    layout::{Layout, PodId},
    model::{
        Cluster, Condition, Key, LastMigration, Many, Marks, Name, Owner, Phase, Pod, PodState, Transitions,
        Vm,
    },
    placement::Fit,
    plan::Move,
    record::History,
    usage::{Reading, Usage},
};

/// A cluster after some moves have landed, and our memory of them.
#[derive(Clone)]
pub(crate) struct Scenario {
    pub cluster: Cluster,
    pub history: History,
}

impl Scenario {
    /// Starts each pending VM that fits a node, the most important first, as the scheduler would. Returns where.
    pub fn start_pending(&mut self, now: Timestamp) -> Vec<(Key, Name)> {
        let mut started = Vec::new();
        while let Some((pod, node)) = self.next_start(now) {
            started.extend(pod.vm().map(|vm| (vm, node.clone())));
            self.bind(pod, node, now);
        }
        started
    }

    /// Runs a launcher, and its VM, on a node.
    pub fn bind(&mut self, pod: Pod, node: Name, now: Timestamp) {
        if let Some(vm) = self.cluster.vm_of(&pod).cloned() {
            // KubeVirt says whether a VM can migrate only once it has run.
            let migratable = if pod.started.is_some() { vm.migratable } else { Ok(()) };
            self.cluster.put_vm(Vm { node: Some(node.clone()), running: true, migratable, ..vm });
        }
        let ready = Condition { kind: "Ready".into(), status: "True".into(), reason: Name::default() };
        let state = PodState {
            phase: Phase::Running,
            conditions: [ready].into_iter().collect(),
            ..PodState::default()
        };
        let transitions = Transitions::new([Some(now)].into_iter());
        let pod = Pod { node: Some(node), started: Some(now), state: Arc::new(state), transitions, ..pod };
        self.cluster.put_pod(pod);
    }

    fn next_start(&self, now: Timestamp) -> Option<(Pod, Name)> {
        let mut pending: Vec<&Pod> =
            self.cluster.pods().filter(|pod| self.cluster.waits_to_start(pod)).collect();
        if pending.is_empty() {
            return None;
        }
        pending.sort_by_key(|pod| (Reverse(pod.priority()), pod.created));
        let mut simulation = Simulation::new(&self.cluster, &self.history, now);
        let (layout, anywhere) = simulation.ranked();
        pending.into_iter().find_map(|pod| {
            let fit = Fit::pending(layout, pod);
            let node = fit.emptiest(anywhere, |node| fit.check(node)).ok()?;
            Some((pod.clone(), layout.node(node).name.clone()))
        })
    }
}

impl Simulation<'_> {
    /// Lands every move at `now`. `planned` are those to remember as ours. A replacement keeps the name of
    /// the pod that it replaces.
    pub fn into_scenario(mut self, history: &History, planned: &[Move], now: Timestamp) -> Scenario {
        // The journal has forgotten what was only rehearsed.
        let moved = self
            .journal
            .iter()
            .filter_map(|undo| if let Undo::Reposition(pod, _) = undo { Some(*pod) } else { None });
        let moved: BTreeSet<PodId> = moved.collect();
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
            Totals::measured(layout, |node| usage.node_metrics.get(&layout.node(node).name).copied());
        load.follow(layout, |total: &mut Reading, pod, sign| {
            let weight = usage.pod_metrics.get(&layout.pod(pod).key).copied().unwrap_or_default();
            total.shift(weight, sign);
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
        cluster.put_vm(Vm { evacuating_from: None, last_migration, ..vm });
    }
}

/// Replaces a pod with a new one on the node where the layout has it, or removes it.
fn land(cluster: &mut Cluster, layout: &Layout<'_>, id: PodId, now: Timestamp) {
    let (pod, time) = (layout.pod(id), Some(now));
    let Some(node) = layout.location(id).map(|node| layout.node(node).name.clone()) else {
        return cluster.remove_pod(&pod.key);
    };
    let uid = pod.key.simulated_uid(now);
    if let Some(vm) = cluster.vm_of(pod).cloned() {
        let last_migration = Some(LastMigration { started: time, ended: time, ..LastMigration::default() });
        cluster.put_vm(Vm { node: Some(node.clone()), last_migration, ..vm });
        let follows = |other: &&Pod| other.attaches_disks_to(pod);
        for attachment in layout.cluster().pods.within(&pod.key.namespace).filter(follows) {
            let owners =
                attachment.owners.iter().map(|owner| Owner { uid: uid.clone(), ..owner.clone() }).collect();
            cluster.put_pod(Pod { node: Some(node.clone()), owners, ..attachment.clone() });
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
    cluster.put_pod(landed);
}
