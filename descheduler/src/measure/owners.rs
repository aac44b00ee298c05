//! Whose load a pod's series is, though the pod may be gone and only its name is left.

use std::collections::HashMap;
use std::sync::OnceLock;

use descheduler_core::model::{Cluster, Key, Name, Pod, Vm};

use super::queries::LAUNCHER_PREFIX;

/// The API server cuts a `generateName` to this length, and then adds five characters.
const GENERATED_BASE: usize = 58;
const GENERATED_SUFFIX: usize = 5;

/// Who carries a pod's past load from now on.
#[derive(Debug, PartialEq, Eq)]
pub enum Heir {
    /// The pod itself, or the one that replaced it on its node.
    Pod(Key),
    /// Nothing like it runs now, as with a nightly Job, which may well run there again.
    Node,
    /// Its workload runs on other nodes now.
    Nobody,
}

pub struct Owners {
    pub cluster: Cluster,
    /// The VMs whose launchers' names are cut short, by what is left of those.
    long_names: OnceLock<HashMap<Key, Vec<Key>>>,
    /// By the name of a Deployment or of another controller, its youngest pod on each node.
    replicas: OnceLock<HashMap<Key, HashMap<Name, Key>>>,
}

impl Owners {
    pub fn of(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), long_names: OnceLock::new(), replicas: OnceLock::new() }
    }

    /// The VM that a pod on this node runs or ran. `None` too if its name could be that of several.
    pub fn vm_of(&self, pod: &Key, node: &str) -> Option<Key> {
        if let Some(pod) = self.cluster.pod(pod) {
            return pod.vm();
        }
        let base = pod.name.get(..pod.name.len().checked_sub(GENERATED_SUFFIX)?)?;
        let whole = base.strip_prefix(LAUNCHER_PREFIX)?.strip_suffix('-').map(|name| sibling(pod, name));
        if base.len() < GENERATED_BASE || whole.as_ref().is_some_and(|vm| self.cluster.vm(vm).is_some()) {
            return whole;
        }
        let mut alike: Vec<&Key> = self.long_names().get(&sibling(pod, base))?.iter().collect();
        if alike.len() > 1 {
            alike.retain(|vm| self.cluster.vm(vm).is_some_and(|vm| vm.node.as_deref() == Some(node)));
        }
        if let [only] = alike[..] { Some(only.clone()) } else { None }
    }

    /// For an ordinary pod that ran on `node`.
    pub fn heir(&self, pod: &Key, node: &str) -> Heir {
        if self.cluster.pod(pod).is_some_and(|pod| !pod.is_finished()) {
            return Heir::Pod(pod.clone());
        }
        // A Deployment's pods have two suffixes, and those of other controllers one.
        let mut stems = pod.name.rmatch_indices('-').take(2).map(|(end, _)| sibling(pod, &pod.name[..end]));
        match stems.find_map(|stem| self.replicas().get(&stem)) {
            Some(by_node) => by_node.get(node).cloned().map_or(Heir::Nobody, Heir::Pod),
            None => Heir::Node,
        }
    }

    fn long_names(&self) -> &HashMap<Key, Vec<Key>> {
        self.long_names.get_or_init(|| {
            let mut vms = HashMap::<Key, Vec<Key>>::new();
            for Vm { key, .. } in self.cluster.vms() {
                if let Some(base) = format!("{LAUNCHER_PREFIX}{}", key.name).get(..GENERATED_BASE) {
                    vms.entry(sibling(key, base)).or_default().push(key.clone());
                }
            }
            vms
        })
    }

    fn replicas(&self) -> &HashMap<Key, HashMap<Name, Key>> {
        self.replicas.get_or_init(|| {
            let mut pods: Vec<&Pod> =
                self.cluster.pods().filter(|pod| !pod.is_finished() && !pod.runs_vm()).collect();
            pods.sort_by_key(|pod| pod.created);
            let mut replicas = HashMap::<Key, HashMap<Name, Key>>::new();
            for pod in pods {
                let (Some(owner), Some(node)) = (pod.owner(), &pod.node) else { continue };
                let deployment = owner.name.rsplit_once('-').filter(|_| &*owner.kind == "ReplicaSet");
                let stem = sibling(&pod.key, deployment.map_or(&owner.name, |(name, _)| name));
                replicas.entry(stem).or_default().insert(node.clone(), pod.key.clone());
            }
            replicas
        })
    }
}

fn sibling(key: &Key, name: &str) -> Key {
    Key::new(key.namespace.clone(), name)
}

#[cfg(test)]
mod tests {
    use descheduler_core::Store;
    use descheduler_core::model::Kind;
    use serde_json::json;

    use super::*;

    fn launcher(vm: &str) -> Key {
        let base = format!("{LAUNCHER_PREFIX}{vm}-");
        Key::new("a", format!("{base:.58}x7k2p"))
    }

    #[test]
    fn a_launcher_that_is_gone_tells_its_vm_however_long_the_name() {
        let names = [1, 43, 44, 45, 63].map(|length| format!("{length:x<length$}"));
        let twins = ["one", "two"].map(|end| format!("{}-{end}", "t".repeat(50)));
        let mut store = Store::default();
        for name in names.iter().chain(&twins) {
            let vm = json!({"metadata": {"namespace": "a", "name": name}, "status": {"nodeName": name}});
            store.apply(Kind::VirtualMachineInstance, &vm.to_string()).unwrap();
        }
        let owners = Owners::of(store.cluster());
        for name in &names {
            assert_eq!(owners.vm_of(&launcher(name), "any"), Some(Key::new("a", &**name)));
        }
        assert_eq!(owners.vm_of(&launcher(&twins[1]), &twins[1]), Some(Key::new("a", &*twins[1])));
        assert_eq!(owners.vm_of(&launcher(&twins[1]), "any"), None);
    }

    #[test]
    fn a_pod_that_is_gone_leaves_its_load_to_its_replacement_or_else_to_its_node() {
        let owner = json!({"kind": "ReplicaSet", "name": "osd-new", "controller": true});
        let metadata = json!({"namespace": "a", "name": "osd-new-1", "ownerReferences": [owner]});
        let mut store = Store::default();
        store
            .apply(Kind::Pod, &json!({"metadata": metadata, "spec": {"nodeName": "n1"}}).to_string())
            .unwrap();
        let heir = |pod: &str, node| Owners::of(store.cluster()).heir(&pod.into(), node);
        assert_eq!(heir("a/osd-old-1", "n1"), Heir::Pod("a/osd-new-1".into()));
        assert_eq!([heir("a/osd-old-1", "n2"), heir("a/backup-29-1", "n1")], [Heir::Nobody, Heir::Node]);
    }
}
