//! Credits one moment's series to the pods and VMs that exist now, wherever they ran then.

use std::collections::HashMap;

use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::usage::Usage;

use super::queries::LAUNCHER_PREFIX;
use super::window::{self, Resource, Subject};

/// In each method `node` is where the series says that it was measured, or empty.
pub struct Attribution<'a> {
    cluster: &'a Cluster,
    resource: Resource,
    workloads: HashMap<Subject, Amount>,
    has_kubevirt_series: bool,
    /// Each node's use, less that of the workloads which were on it *then*. So what has left a
    /// node leaves no trace there, and a node that was just relieved is not relieved again.
    rests: HashMap<Name, f64>,
}

#[derive(Default)]
struct Amount {
    total: f64,
    from_kubevirt: bool,
}

impl<'a> Attribution<'a> {
    pub fn new(cluster: &'a Cluster, resource: Resource, node_totals: HashMap<Name, f64>) -> Self {
        Self { cluster, resource, workloads: HashMap::new(), has_kubevirt_series: false, rests: node_totals }
    }

    /// KubeVirt's own series. Add these first, since they win over their launchers'.
    pub fn add_vm(&mut self, vm: &Key, node: &str, value: f64) {
        self.has_kubevirt_series = true;
        let vm = self.cluster.vm(vm);
        self.explain(node, vm.and_then(|vm| vm.node.as_deref()), value);
        if let Some(vm) = vm {
            self.credit(Subject::Vm(vm.key.clone()), value).from_kubevirt = true;
        }
    }

    pub fn add_pod(&mut self, key: &Key, node: &str, value: f64) {
        let pod = self.cluster.pod(key);
        let subject = pod.and_then(|pod| match pod.vm().and_then(|vm| self.cluster.vm(&vm)) {
            Some(vm) => Some(Subject::Vm(vm.key.clone())),
            None => (!pod.is_finished()).then(|| Subject::Pod(pod.key.clone())),
        });
        let is_counted = match &subject {
            Some(subject) => self.workloads.get(subject).is_some_and(|amount| amount.from_kubevirt),
            // Of a pod that is gone, only the name can tell whether it ran a VM.
            None => self.has_kubevirt_series && key.name.starts_with(LAUNCHER_PREFIX),
        };
        if !is_counted {
            self.explain(node, pod.and_then(|pod| pod.node.as_deref()), value);
            if let Some(subject) = subject {
                self.credit(subject, value);
            }
        }
    }

    pub fn record(self, usage: &mut Usage, slot: usize) {
        let workloads = self.workloads.into_iter().map(|(subject, amount)| (subject, amount.total));
        // Pages that guests share, as under KSM, count in each of them and only once on their node.
        let least = if self.resource == Resource::Memory { f64::MIN } else { 0.0 };
        let rests = self.rests.into_iter().map(|(node, rest)| (Subject::Rest(node), rest.max(least)));
        for (subject, value) in workloads.chain(rests) {
            window::record(usage, subject, self.resource, slot, value);
        }
    }

    fn credit(&mut self, subject: Subject, value: f64) -> &mut Amount {
        let amount = self.workloads.entry(subject).or_default();
        // Around a migration both nodes report the VM. They split its CPU time, but each holds
        // all of its memory.
        amount.total = match self.resource {
            Resource::Cpu => amount.total + value,
            Resource::Memory => amount.total.max(value),
        };
        amount
    }

    fn explain(&mut self, node: &str, present_node: Option<&str>, value: f64) {
        let node = present_node.filter(|_| node.is_empty()).unwrap_or(node);
        if let Some(rest) = self.rests.get_mut(node) {
            *rest -= value;
        }
    }
}

#[cfg(test)]
mod tests {
    use descheduler_core::Store;
    use descheduler_core::model::Kind;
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
        let (cluster, mut usage) = (after_a_migration(), Usage::default());
        let mut attribution =
            Attribution::new(&cluster, resource, [("old".into(), 10.0), ("new".into(), 10.0)].into());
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
            attribution.add_vm(&"a/vm".into(), "old", 3.0);
            attribution.add_vm(&"a/vm".into(), "new", 1.0);
            attribution.add_pod(&"a/on-old".into(), "old", 3.1);
            attribution.add_pod(&"a/virt-launcher-collected".into(), "old", 3.1);
        };
        assert_eq!(attribution(Resource::Cpu, series), [4.0, 7.0, 9.0]);
        assert_eq!(attribution(Resource::Memory, series), [3.0, 7.0, 9.0]);
    }

    #[test]
    fn workloads_may_hold_more_memory_than_their_node_uses_but_not_more_cpu() {
        let series = |attribution: &mut Attribution<'_>| attribution.add_vm(&"a/vm".into(), "new", 16.0);
        assert_eq!(attribution(Resource::Memory, series), [16.0, 10.0, -6.0]);
        assert_eq!(attribution(Resource::Cpu, series), [16.0, 10.0, 0.0]);
    }

    #[test]
    fn without_kubevirts_series_its_launchers_stand_for_it() {
        let series = |attribution: &mut Attribution<'_>| {
            attribution.add_pod(&"a/on-old".into(), "", 3.0);
            attribution.add_pod(&"a/on-new".into(), "", 1.0);
            attribution.add_pod(&"a/deleted".into(), "old", 2.0);
        };
        assert_eq!(attribution(Resource::Cpu, series), [4.0, 5.0, 9.0]);
    }
}
