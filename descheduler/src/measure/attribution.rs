//! Divides each node's use among its workloads and a rest, for the hour, the week and a replay alike.

use std::collections::{HashMap, HashSet};

use descheduler_core::model::{Key, Name};
use descheduler_core::usage::{Samples, Usage};

use super::owners::{Heir, Owners};
use super::queries::LAUNCHER_PREFIX;
use super::skew;
use super::window::{self, Consumer, Resource};

/// What the samples are for, which decides what becomes of the load of a workload that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It leaves no trace, so that a node which was just relieved is not relieved again.
    Hour,
    /// It may come back. A VM keeps its own, and a pod's goes to its [`Heir`].
    Week,
    /// It stays on the node that really had it.
    Replay,
}

/// In each method `node` is where the series says that it was measured, or empty.
pub struct Attribution<'a> {
    owners: &'a Owners,
    resource: Resource,
    purpose: Purpose,
    totals: HashMap<Name, Samples>,
    /// Each node's use, less that of the workloads which were on it *then*.
    rests: HashMap<Name, Samples>,
    workloads: HashMap<Consumer, Samples>,
    /// The VMs for which KubeVirt has series of its own.
    reported: HashSet<Key>,
}

impl<'a> Attribution<'a> {
    pub fn new(
        owners: &'a Owners,
        resource: Resource,
        purpose: Purpose,
        totals: HashMap<Name, Samples>,
    ) -> Self {
        let (workloads, reported) = Default::default();
        Self { owners, resource, purpose, rests: totals.clone(), totals, workloads, reported }
    }

    /// For one sample of the hour.
    pub fn of_a_moment(
        owners: &'a Owners,
        resource: Resource,
        totals: impl IntoIterator<Item = (Name, f64)>,
    ) -> Self {
        let totals = totals.into_iter().map(|(node, total)| (node, moment(total).to_vec()));
        Self::new(owners, resource, Purpose::Hour, totals.collect())
    }

    /// KubeVirt's own series. Add these first, since they win over their launchers'.
    pub fn add_vm(&mut self, vm: &Key, node: &str, used: &[Option<f32>]) {
        self.reported.insert(vm.clone());
        self.add_guest(vm, node, used);
    }

    pub fn add_pod(&mut self, key: &Key, node: &str, used: &[Option<f32>]) {
        let pod = self.owners.cluster.pod(key);
        let node = pod.and_then(|pod| pod.node.as_deref()).filter(|_| node.is_empty()).unwrap_or(node);
        let is_live = pod.is_some_and(|pod| !pod.is_finished());
        match self.owners.vm_of(key, node) {
            Some(vm) if self.reported.contains(&vm) => return,
            Some(vm) if !is_live || self.owners.cluster.vm(&vm).is_some() => {
                return self.add_guest(&vm, node, used);
            }
            None if pod.is_none() && key.name.starts_with(LAUNCHER_PREFIX) => {
                // It ran some VM, which KubeVirt's series have counted if there are any.
                if self.reported.is_empty() && self.purpose != Purpose::Replay {
                    self.explain(node, used);
                }
                return;
            }
            _ => {}
        }
        let heir = match self.purpose {
            Purpose::Hour if is_live => Heir::Pod(key.clone()),
            Purpose::Hour => Heir::Nobody,
            Purpose::Week => self.owners.heir(key, node),
            Purpose::Replay => Heir::Node,
        };
        if heir != Heir::Node {
            self.explain(node, used);
        }
        if let Heir::Pod(heir) = heir {
            self.credit(Consumer::Pod(heir), used);
        }
    }

    pub fn finish(self) -> HashMap<Consumer, Samples> {
        let mut all = self.workloads;
        for (node, mut rest) in self.rests {
            // Memory may fall below zero: pages that guests share, as under KSM, count in each of them.
            if self.resource == Resource::Cpu {
                skew::settle(&mut rest, &self.totals[&node]);
                rest.iter_mut().flatten().for_each(|cores| *cores = cores.max(0.0));
            }
            all.insert(Consumer::Rest(node), rest);
        }
        all
    }

    /// Puts a moment into its slot of the hour.
    pub fn record(self, usage: &mut Usage, slot: usize) {
        let resource = self.resource;
        for (consumer, samples) in self.finish() {
            if let [Some(value)] = samples[..] {
                window::record(usage, consumer, resource, slot, value.into());
            }
        }
    }

    fn add_guest(&mut self, key: &Key, node: &str, used: &[Option<f32>]) {
        let vm = self.owners.cluster.vm(key);
        if self.purpose == Purpose::Replay && vm.is_none_or(|vm| vm.node.is_none()) {
            return;
        }
        self.explain(vm.and_then(|vm| vm.node.as_deref()).filter(|_| node.is_empty()).unwrap_or(node), used);
        if vm.is_some() || self.purpose == Purpose::Week {
            self.credit(Consumer::Vm(key.clone()), used);
        }
    }

    fn credit(&mut self, consumer: Consumer, used: &[Option<f32>]) {
        // Around a migration both nodes report the VM. They split its CPU time, but each holds all of its memory.
        let combine = match self.resource {
            Resource::Cpu => |one, other| one + other,
            Resource::Memory => f32::max,
        };
        merge(self.workloads.entry(consumer).or_insert_with(|| vec![None; used.len()]), used, combine);
    }

    /// A gap in the node's use stays one.
    fn explain(&mut self, node: &str, used: &[Option<f32>]) {
        for (rest, used) in self.rests.get_mut(node).into_iter().flatten().zip(used) {
            *rest = rest.map(|rest| rest - used.unwrap_or(0.0));
        }
    }
}

/// A series of one sample.
pub fn moment(value: f64) -> [Option<f32>; 1] {
    [Some(value as f32)]
}

/// Fills the gaps of `samples` from `more`, and combines the two where both are known.
pub fn merge(samples: &mut [Option<f32>], more: &[Option<f32>], combine: fn(f32, f32) -> f32) {
    for (sample, more) in samples.iter_mut().zip(more) {
        *sample = sample.zip(*more).map(|(one, other)| combine(one, other)).or(*sample).or(*more);
    }
}

#[cfg(test)]
mod tests {
    use descheduler_core::Store;
    use descheduler_core::model::{Cluster, Kind};
    use serde_json::json;

    use super::*;
    use crate::measure::window::PRESENT;

    /// VM `a/vm` has just moved from `old` to `new`.
    fn after_a_migration() -> Cluster {
        let mut store = Store::default();
        let mut add = |kind, object: serde_json::Value| store.apply(kind, &object.to_string()).unwrap();
        let vm = json!({"metadata": {"namespace": "a", "name": "vm"}, "status": {"nodeName": "new"}});
        add(Kind::VirtualMachineInstance, vm);
        for (node, phase) in [("old", "Succeeded"), ("new", "Running")] {
            add(Kind::Node, json!({"metadata": {"name": node}}));
            let owner = json!({"kind": "VirtualMachineInstance", "name": "vm", "controller": true});
            let metadata =
                json!({"namespace": "a", "name": format!("on-{node}"), "ownerReferences": [owner]});
            add(
                Kind::Pod,
                json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": phase}}),
            );
        }
        store.cluster().clone()
    }

    /// The VM's use, then what is left unexplained of the ten units in use on `old` and on `new`.
    fn attribution(resource: Resource, add: impl Fn(&mut Attribution<'_>)) -> [f32; 3] {
        let (owners, mut usage) = (Owners::of(&after_a_migration()), Usage::default());
        let mut attribution =
            Attribution::of_a_moment(&owners, resource, [("old".into(), 10.0), ("new".into(), 10.0)]);
        add(&mut attribution);
        attribution.record(&mut usage, PRESENT);
        assert!(usage.pods.is_empty());
        let (vm, old, new) = (&usage.vms[&"a/vm".into()], &usage.nodes["old"], &usage.nodes["new"]);
        let samples = match resource {
            Resource::Cpu => [&vm.cpu, &old.unexplained_cpu, &new.unexplained_cpu],
            Resource::Memory => [&vm.memory, &old.unexplained_memory, &new.unexplained_memory],
        };
        samples.map(|samples| samples[PRESENT].unwrap())
    }

    #[test]
    fn a_vm_takes_its_load_with_it_and_is_not_counted_twice() {
        let series = |attribution: &mut Attribution<'_>| {
            attribution.add_vm(&"a/vm".into(), "old", &moment(3.0));
            attribution.add_vm(&"a/vm".into(), "new", &moment(1.0));
            attribution.add_pod(&"a/on-old".into(), "old", &moment(3.1));
            attribution.add_pod(&"a/virt-launcher-collected".into(), "old", &moment(3.1));
        };
        assert_eq!(attribution(Resource::Cpu, series), [4.0, 7.0, 9.0]);
        assert_eq!(attribution(Resource::Memory, series), [3.0, 7.0, 9.0]);
    }

    #[test]
    fn workloads_may_hold_more_memory_than_their_node_uses_but_not_more_cpu() {
        let series =
            |attribution: &mut Attribution<'_>| attribution.add_vm(&"a/vm".into(), "new", &moment(16.0));
        assert_eq!(attribution(Resource::Memory, series), [16.0, 10.0, -6.0]);
        assert_eq!(attribution(Resource::Cpu, series), [16.0, 10.0, 0.0]);
    }

    #[test]
    fn without_kubevirts_series_its_launchers_stand_for_it() {
        let series = |attribution: &mut Attribution<'_>| {
            attribution.add_pod(&"a/on-old".into(), "", &moment(3.0));
            attribution.add_pod(&"a/on-new".into(), "", &moment(1.0));
            attribution.add_pod(&"a/deleted".into(), "old", &moment(2.0));
        };
        assert_eq!(attribution(Resource::Cpu, series), [4.0, 5.0, 9.0]);
    }
}
