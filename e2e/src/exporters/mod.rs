//! The exporter stand-ins: one model of load, reported as the series of node_exporter,
//! kube-state-metrics, cAdvisor and KubeVirt, and as `metrics.k8s.io`.
//!
//! Load belongs to a workload, so it follows that workload's pods from node to node. A node uses what
//! its running pods want, plus its own background load, up to its capacity.

mod metrics_api;
mod series;
mod stack;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

pub(crate) use self::metrics_api::serve as serve_metrics_api;
pub(crate) use self::series::Exporters;
pub use self::series::Labels;
pub use self::stack::Stack;
use crate::kubelet::Stores;

/// The cores that a pod wants, unless [`Load::set`] says otherwise.
pub const CPU_ANNOTATION: &str = "load.e2e/cores";
/// The bytes that a pod uses, unless [`Load::set`] says otherwise.
pub const MEMORY_ANNOTATION: &str = "load.e2e/bytes";

/// How many vCPUs a VM reports. The default is one.
pub const VCPUS_ANNOTATION: &str = "load.e2e/vcpus";

const VM_ANNOTATION: &str = "kubevirt.io/domain";
const GIB: f64 = (1u64 << 30) as f64;

/// Tasks begin to wait for a CPU when this share of a node is wanted.
const CONTENTION: f64 = 0.7;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub cores: f64,
    pub bytes: f64,
    /// Bytes of memory written each second. Only VMs report it.
    pub dirty_rate: f64,
}

impl Usage {
    pub fn new(cores: f64, gib: f64) -> Self {
        Self { cores, bytes: gib * GIB, dirty_rate: 0.0 }
    }
}

/// The share of time, from 0 to 1, in which some task waits for each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pressure {
    pub cpu: f64,
    pub memory: f64,
    pub io: f64,
}

/// The cluster's load. It needs the kubelet stand-in, whose view of pods it shares.
#[derive(Clone)]
pub struct Load {
    stores: Stores,
    settings: Arc<Mutex<Settings>>,
}

#[derive(Default)]
struct Settings {
    workloads: HashMap<String, Usage>,
    past_nodes: HashMap<String, String>,
    background: HashMap<String, Usage>,
    pressure: HashMap<String, Pressure>,
    psi: HashMap<String, bool>,
    psi_off_by_default: bool,
    silent: HashSet<String>,
    stack: Stack,
}

/// One node at one moment.
pub struct NodeLoad {
    pub node: Arc<Node>,
    pub capacity: Usage,
    pub used: Usage,
    /// None where PSI is off.
    pub pressure: Option<Pressure>,
    /// Whether the exporters leave this node and its pods out.
    pub silent: bool,
    pub pods: Vec<PodLoad>,
}

pub struct PodLoad {
    pub pod: Arc<Pod>,
    /// The VM that runs in this pod. A migration's target runs none until its source has finished.
    pub vm: Option<String>,
    pub used: Usage,
    /// The cores that it wants and does not get.
    pub waiting: f64,
}

impl Load {
    pub(crate) fn new(stores: Stores) -> Self {
        Self { stores, settings: Arc::default() }
    }

    /// Sets the load of `namespace/name`: a pod, a VM, or each pod labelled `app=<name>`.
    pub fn set(&self, key: &str, usage: Usage) {
        self.settings.lock().unwrap().workloads.insert(key.to_owned(), usage);
    }

    /// Reports the VM `namespace/name` on another node than its pod's, to give it a past.
    pub fn set_past_node(&self, key: &str, node: Option<&str>) {
        let nodes = &mut self.settings.lock().unwrap().past_nodes;
        match node {
            Some(node) => nodes.insert(key.to_owned(), node.to_owned()),
            None => nodes.remove(key),
        };
    }

    /// Sets the load on a node that no pod explains.
    pub fn set_background(&self, node: &str, usage: Usage) {
        self.settings.lock().unwrap().background.insert(node.to_owned(), usage);
    }

    /// Fixes a node's pressure, which otherwise follows its CPU demand beyond 70%.
    pub fn set_pressure(&self, node: &str, pressure: Pressure) {
        self.settings.lock().unwrap().pressure.insert(node.to_owned(), pressure);
    }

    /// Turns a node's pressure series on or off.
    pub fn set_psi(&self, node: &str, on: bool) {
        self.settings.lock().unwrap().psi.insert(node.to_owned(), on);
    }

    /// Turns the pressure series on, as they are at first, or off for all nodes, present and future.
    pub fn set_psi_everywhere(&self, on: bool) {
        let mut settings = self.settings.lock().unwrap();
        settings.psi.clear();
        settings.psi_off_by_default = !on;
    }

    /// Stops or resumes all usage series of a node and its pods.
    pub fn set_silent(&self, node: &str, silent: bool) {
        let nodes = &mut self.settings.lock().unwrap().silent;
        match silent {
            true => nodes.insert(node.to_owned()),
            false => nodes.remove(node),
        };
    }

    /// Chooses the monitoring stack whose labels and intervals the series have.
    pub fn set_stack(&self, stack: Stack) {
        self.settings.lock().unwrap().stack = stack;
    }

    pub(crate) fn stack(&self) -> Stack {
        self.settings.lock().unwrap().stack
    }

    /// Undoes every setting.
    pub fn clear(&self) {
        *self.settings.lock().unwrap() = Settings::default();
    }

    /// Each node's load now, by name.
    pub fn nodes(&self) -> Vec<NodeLoad> {
        let settings = self.settings.lock().unwrap();
        let mut pods = self.stores.pods.state();
        pods.retain(|pod| {
            pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
        });
        // A VM's oldest running launcher is the source of any migration.
        pods.sort_by_cached_key(|pod| {
            (
                pod.creation_timestamp(),
                pod.labels().contains_key("kubevirt.io/migrationJobUID"),
                pod.name_any(),
            )
        });
        let mut placed_vms = HashSet::new();
        let mut by_node: HashMap<String, Vec<PodLoad>> = HashMap::new();
        for pod in pods {
            let vm = pod.annotations().get(VM_ANNOTATION).cloned();
            let is_target = vm.is_some() && !placed_vms.insert((pod.namespace(), vm.clone()));
            let (vm, used) = if is_target { (None, Usage::default()) } else { (vm, settings.demand(&pod)) };
            let key = vm.as_ref().map(|vm| format!("{}/{vm}", pod.namespace().unwrap_or_default()));
            let past_node = key.and_then(|key| settings.past_nodes.get(&key).cloned());
            let node = past_node.or_else(|| pod.spec.as_ref()?.node_name.clone()).unwrap_or_default();
            by_node.entry(node).or_default().push(PodLoad { pod, vm, used, waiting: 0.0 });
        }
        let mut nodes = self.stores.nodes.state();
        nodes.sort_by_key(|node| node.name_any());
        let load =
            |node: Arc<Node>| settings.share(by_node.remove(&node.name_any()).unwrap_or_default(), node);
        nodes.into_iter().map(load).collect()
    }
}

impl Settings {
    fn demand(&self, pod: &Pod) -> Usage {
        let namespace = pod.namespace().unwrap_or_default();
        let names =
            [pod.metadata.name.as_ref(), pod.annotations().get(VM_ANNOTATION), pod.labels().get("app")];
        let set =
            names.into_iter().flatten().find_map(|name| self.workloads.get(&format!("{namespace}/{name}")));
        let annotated = |key| pod.annotations().get(key).and_then(|value| value.parse().ok()).unwrap_or(0.0);
        set.copied().unwrap_or(Usage {
            cores: annotated(CPU_ANNOTATION),
            bytes: annotated(MEMORY_ANNOTATION),
            dirty_rate: 0.0,
        })
    }

    /// Shares a node's CPU among pods whose `used` is still their demand.
    fn share(&self, mut pods: Vec<PodLoad>, node: Arc<Node>) -> NodeLoad {
        let name = node.name_any();
        let amount = |resource| {
            let amounts = node.status.as_ref().and_then(|status| status.allocatable.as_ref());
            amounts.and_then(|amounts| quantity(&amounts.get(resource)?.0)).unwrap_or(0.0)
        };
        let capacity = Usage { cores: amount("cpu"), bytes: amount("memory"), dirty_rate: 0.0 };
        let background = self.background.get(&name).copied().unwrap_or_default();
        let cores = background.cores + pods.iter().map(|pod| pod.used.cores).sum::<f64>();
        let bytes = background.bytes + pods.iter().map(|pod| pod.used.bytes).sum::<f64>();
        let wanted = cores / capacity.cores.max(f64::MIN_POSITIVE);
        for pod in &mut pods {
            let granted = pod.used.cores / wanted.max(1.0);
            pod.waiting = pod.used.cores - granted;
            pod.used.cores = granted;
        }
        let natural = Pressure { cpu: (wanted - CONTENTION).clamp(0.0, 1.0), ..Pressure::default() };
        let psi = self.psi.get(&name).copied().unwrap_or(!self.psi_off_by_default);
        NodeLoad {
            used: Usage {
                cores: cores.min(capacity.cores),
                bytes: bytes.min(capacity.bytes),
                dirty_rate: 0.0,
            },
            pressure: psi.then(|| self.pressure.get(&name).copied().unwrap_or(natural)),
            silent: self.silent.contains(&name),
            capacity,
            node,
            pods,
        }
    }
}

/// Reads a quantity as the API server prints it.
pub fn quantity(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match suffix {
        "" => 1.0,
        "m" => 1e-3,
        _ => {
            let base: f64 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
            base.powi(1 + "KMGT".find(&suffix[..1].to_uppercase())? as i32)
        }
    };
    Some(number.parse::<f64>().ok()? * scale)
}
