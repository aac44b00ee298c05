//! Plays KubeVirt, the scheduler and whoever drains a host: VMs start, stop, restart and are drained.

use std::{
    cell::RefCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;

use super::events::{Event, EventKind, HostEvent};
use crate::{
    model::{
        Cluster, Drained, Ground, Initiator, Key, LastMigration, Migration, MigrationPhase, Name, Pod, Taint,
        Update, Vm,
    },
    placement::Fit,
    placing::{Placer, Unplaced},
    planner::Input,
    policy::Policy,
    simulation::{Scenario, Simulation},
    usage::Usage,
};

/// Where a VM landed that someone else started, restarted or drained.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Landing {
    pub time: Timestamp,
    pub vm: Key,
    pub target: Name,
    pub drained: bool,
}

pub(super) struct Life<'a> {
    policy: &'a Policy,
    /// Whether we choose hosts, and not the scheduler.
    places: bool,
    /// The nodes as they were given.
    given: &'a Cluster,
    /// The nodes as the events have left them.
    pub hosts: Cluster,
    pub scenario: Scenario,
    pub landings: Vec<Landing>,
    /// The warnings of this cycle.
    pub notes: RefCell<BTreeSet<String>>,
    /// The hosts whose drain goes on until they are empty or back.
    draining: BTreeSet<Name>,
    /// Each VM that is off, with the launcher that it would start in.
    stopped: BTreeMap<Key, (Vm, Pod)>,
}

impl<'a> Life<'a> {
    pub fn new(
        policy: &'a Policy,
        places: bool,
        given: &'a Cluster,
        scenario: Scenario,
        off: &[Key],
    ) -> Self {
        let (landings, notes, draining, stopped) = Default::default();
        let mut life = Self {
            policy,
            places,
            given,
            hosts: given.clone(),
            scenario,
            landings,
            notes,
            draining,
            stopped,
        };
        life.stop(&off.iter().collect());
        life
    }

    /// Starts or stops that follow one another are one burst.
    pub fn happen(&mut self, events: &[&Event], usage: &Usage, now: Timestamp) {
        let is_alike =
            |a: &&Event, b: &&Event| std::mem::discriminant(&a.what) == std::mem::discriminant(&b.what);
        for burst in events.chunk_by(is_alike) {
            let (mut starts, mut stops) = (Vec::new(), BTreeSet::new());
            for event in burst {
                match &event.what {
                    EventKind::Start { vm, on } => starts.push((vm.clone(), on.clone())),
                    EventKind::Stop(vm) => drop(stops.insert(vm)),
                    EventKind::Host(name, event) => self.befall(name, *event, usage, now),
                }
            }
            self.stop(&stops);
            self.start(&starts, usage, now);
        }
        for host in self.draining.clone() {
            self.drain(&host, usage, now);
        }
    }

    /// Starts the pending VMs for which there is now room.
    pub fn start_pending(&mut self, now: Timestamp) {
        let started = self.scenario.start_pending(now).into_iter();
        self.landings.extend(started.map(|(vm, target)| Landing { time: now, vm, target, drained: false }));
    }

    fn befall(&mut self, name: &Name, event: HostEvent, usage: &Usage, now: Timestamp) {
        let Some((given, present)) = self.given.node(name).zip(self.hosts.node(name)) else { return };
        let mut node = present.clone();
        match event {
            HostEvent::Outdated => node.taints.push(Taint::outdated()),
            HostEvent::Cordon => node.cordoned = true,
            // That is an update at work, under which the moves that can wait do so.
            HostEvent::Drain if node.awaits_update() => {
                (node.cordoned, node.maintenance.update) = (true, Some(Update::Working));
            }
            HostEvent::Drain => node.taints.push(Taint::drain()),
            HostEvent::Fail => (node.ready, node.down_since) = (false, Some(now)),
            HostEvent::Back => node = self.given.restored(given),
        }
        for cluster in [&mut self.hosts, &mut self.scenario.cluster] {
            cluster.put_node(node.clone());
        }
        match event {
            HostEvent::Drain => self.drain(name, usage, now),
            HostEvent::Fail => {
                self.draining.remove(name);
                let mut launchers = self.launchers_on(name);
                launchers.sort_by_key(|pod| Reverse((pod.requests().memory, pod.requests().cpu)));
                let vms: Vec<Key> = launchers.iter().filter_map(|pod| pod.vm()).collect();
                self.stop(&vms.iter().collect());
                self.start(&vms.into_iter().map(|vm| (vm, None)).collect::<Vec<_>>(), usage, now);
                self.clear_of_pods(name, now);
            }
            HostEvent::Back => drop(self.draining.remove(name)),
            HostEvent::Outdated | HostEvent::Cordon => {}
        }
    }

    fn launchers_on(&self, host: &Name) -> Vec<&Pod> {
        self.scenario.cluster.pods().filter(|pod| pod.runs_vm() && pod.node.as_ref() == Some(host)).collect()
    }

    fn stop(&mut self, vms: &BTreeSet<&Key>) {
        if vms.is_empty() {
            return;
        }
        let (before, cluster) = (self.scenario.cluster.clone(), &mut self.scenario.cluster);
        for pod in before.pods() {
            let Some(vm) = pod.vm().filter(|vm| vms.contains(vm)).and_then(|vm| before.vm(&vm)) else {
                continue;
            };
            if pod.runs_vm() {
                let launcher = Pod { spec: Arc::new(before.restart_of(pod)), ..pod.clone() };
                self.stopped.insert(vm.key.clone(), (vm.clone(), launcher));
            }
            cluster.remove_pod(&pod.key);
            cluster.vms.remove(&vm.key);
        }
    }

    /// Each VM comes with the host on which it really started, if that is known.
    fn start(&mut self, vms: &[(Key, Option<Name>)], usage: &Usage, now: Timestamp) {
        let mut launchers = Vec::new();
        for (key, really) in vms {
            let Some((vm, pod)) = self.stopped.remove(key) else { continue };
            let (node, last_migration, evacuating_from) = (None, None, None);
            let vm = Vm { node, last_migration, evacuating_from, running: false, created: Some(now), ..vm };
            self.scenario.cluster.put_vm(vm);
            launchers.push((pod.recreated(now), really));
        }
        let pods: Vec<&Pod> = launchers.iter().map(|(pod, _)| pod).collect();
        for ((pod, really), chosen) in launchers.iter().zip(self.choose(&pods, usage, now)) {
            let wanted = chosen.or_else(|| (*really).clone());
            match self.schedule(pod, wanted, now) {
                Some(target) => {
                    self.scenario.bind(pod.clone(), target.clone(), now);
                    self.landings.extend(pod.vm().map(|vm| Landing {
                        time: now,
                        vm,
                        target,
                        drained: false,
                    }));
                }
                None => self.scenario.cluster.put_pod(pod.clone()),
            }
        }
    }

    /// Our choice for each launcher, if we make one.
    fn choose(&self, launchers: &[&Pod], usage: &Usage, now: Timestamp) -> Vec<Option<Name>> {
        if !self.places || launchers.is_empty() {
            return vec![None; launchers.len()];
        }
        let Scenario { cluster, history } = &self.scenario;
        let mut placer = Placer::new(&Input::new(self.policy, cluster, usage, history, now), &[]);
        let note = |why: &Unplaced| {
            self.notes.borrow_mut().insert(format!("A VM was left to the scheduler, as {why}"));
        };
        launchers.iter().map(|pod| Some(placer.place(pod).inspect_err(note).ok()?.host)).collect()
    }

    /// The `wanted` host if it fits, and otherwise the emptiest that does.
    fn schedule(&self, pod: &Pod, wanted: Option<Name>, now: Timestamp) -> Option<Name> {
        let mut simulation = Simulation::new(&self.scenario.cluster, &self.scenario.history, now);
        let (layout, anywhere) = simulation.ranked();
        let fit = Fit::pending(layout, pod);
        let wanted = wanted.and_then(|name| layout.find_node(&name)).filter(|node| fit.check(*node).is_ok());
        let node = wanted.or_else(|| fit.emptiest(anywhere, |node| fit.check(node)).ok())?;
        Some(layout.node(node).name.clone())
    }

    /// Migrates every VM that can go, at once and outside the caps. The others are tried again in each cycle.
    fn drain(&mut self, host: &Name, usage: &Usage, now: Timestamp) {
        let Scenario { cluster, history } = &self.scenario;
        let can_migrate = |pod: &&Pod| cluster.vm_of(pod).is_some_and(|vm| vm.migratable.is_ok());
        let (mut simulation, mut landed) = (Simulation::new(cluster, history, now), Vec::new());
        let ledger = simulation.ledger();
        let is_let = |pod: &&Pod| ledger.check_budgets(pod).and_then(|()| ledger.check_quotas(pod)).is_ok();
        let launchers: Vec<&Pod> =
            self.launchers_on(host).into_iter().filter(can_migrate).filter(is_let).collect();
        let target_pod =
            |pod: &&Pod| Pod { spec: Arc::new(cluster.replacement(pod).clone()), ..pod.recreated(now) };
        let targets: Vec<Pod> = launchers.iter().map(target_pod).collect();
        let choices = self.choose(&targets.iter().collect::<Vec<_>>(), usage, now);

        for (pod, chosen) in launchers.iter().zip(choices) {
            let layout = simulation.layout();
            let Some((id, vm)) = layout.find_pod(&pod.key).zip(pod.vm()) else { continue };
            let fits = |node: &_| Fit::new(layout, id).check(*node).is_ok();
            let chosen = chosen.and_then(|name| layout.find_node(&name)).filter(fits);
            if let Some(node) = chosen.or_else(|| simulation.emptiest_fit(id).ok()) {
                simulation.relocate(id, node);
                landed.push(Landing {
                    time: now,
                    vm,
                    target: simulation.layout().node(node).name.clone(),
                    drained: true,
                });
            }
        }
        let is_done = landed.len() == launchers.len();
        self.scenario = simulation.into_scenario(history, &[], now);
        landed.iter().for_each(|landing| note_drained(&mut self.scenario.cluster, &landing.vm, now));
        self.landings.extend(landed);
        self.clear_of_pods(host, now);
        if is_done {
            self.draining.remove(host);
        } else {
            self.draining.insert(host.clone());
        }
    }

    /// Ordinary pods go where the scheduler would put them.
    fn clear_of_pods(&mut self, host: &Name, now: Timestamp) {
        let Scenario { cluster, history } = &self.scenario;
        let mut simulation = Simulation::new(cluster, history, now);
        let layout = simulation.layout();
        let moves =
            |pod: &Pod| !pod.runs_vm() && !pod.owners.is_empty() && cluster.drained(pod) == Drained::Moves;
        let on_host = layout.find_node(host).into_iter().flat_map(|node| layout.running_on(node));
        for id in on_host.filter(|id| moves(layout.pod(*id))).collect::<Vec<_>>() {
            if let Ok(target) = simulation.emptiest_fit(id) {
                simulation.relocate(id, target);
            }
        }
        self.scenario = simulation.into_scenario(history, &[], now);
    }
}

/// Leaves the migration that a drain would have, by which a cooldown knows that it was maintenance.
fn note_drained(cluster: &mut Cluster, key: &Key, now: Timestamp) {
    let Some(vm) = cluster.vm(key).cloned() else { return };
    let uid = key.simulated_uid(now);
    let migration = Migration {
        key: key.clone(),
        uid: uid.clone(),
        vm: key.name.clone(),
        phase: MigrationPhase::Succeeded,
        initiator: Initiator::Eviction,
        state: None,
        ground: Some(Ground::Leaving),
        created: Some(now),
        ended: Some(now),
    };
    cluster.migrations.insert(key.clone(), migration);
    let last_migration = vm.last_migration.map(|last| LastMigration { migration_uid: Some(uid), ..last });
    cluster.put_vm(Vm { last_migration, ..vm });
}
