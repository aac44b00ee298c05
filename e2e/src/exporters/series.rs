//! The series that real exporters would give for a load, as a monitoring stack would store them.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::stack::{Target, address};
use super::{NodeLoad, PodLoad, Stack, Usage, VCPUS_ANNOTATION};

/// A series' labels, its `__name__` among them.
pub type Labels = BTreeMap<&'static str, String>;

/// The values of all series, carried from one sample to the next so that counters can grow.
#[derive(Default)]
pub(crate) struct Exporters {
    values: BTreeMap<Labels, f64>,
    /// Seconds since the first sample.
    clock: f64,
}

struct Sample {
    stack: Stack,
    seconds: f64,
    before: BTreeMap<Labels, f64>,
    values: BTreeMap<Labels, f64>,
}

impl Exporters {
    /// Advances by `seconds` under this load. Returns the value of each series that is scraped now, or none
    /// for one that just ended.
    pub fn sample(&mut self, nodes: &[NodeLoad], stack: Stack, seconds: f64) -> Vec<(Labels, Option<f64>)> {
        let mut sample =
            Sample { stack, seconds, before: std::mem::take(&mut self.values), values: BTreeMap::new() };
        sample.collection_profile();
        for load in nodes {
            sample.kube_state(load);
            if !load.silent {
                sample.node_exporter(load);
                load.pods.iter().for_each(|pod| sample.pod(load, pod));
            }
        }
        sample.values.retain(|labels, _| stack.keeps(&labels["__name__"]));
        self.values = sample.values;
        let (last, now) = (self.clock, self.clock + seconds);
        self.clock = now;
        let is_due =
            |target| stack.scrape(target, now).is_none_or(|it| Some(it) != stack.scrape(target, last));
        let ended = sample.before.into_keys().filter(|labels| !self.values.contains_key(labels));
        let scraped = self.values.iter().filter(|(labels, _)| is_due(target(labels)));
        let current = scraped.map(|(labels, value)| (labels.clone(), Some(*value)));
        ended.map(|labels| (labels, None)).chain(current).collect()
    }
}

fn target(labels: &Labels) -> Target {
    match labels.get("job").map(String::as_str) {
        Some("node-exporter") => Target::NodeExporter,
        Some("kubelet") => Target::Kubelet,
        Some("kubevirt") => Target::VirtHandler,
        _ => Target::KubeState,
    }
}

type Pairs<'a> = &'a [(&'static str, &'a str)];

fn labels(name: &str, common: Pairs, own: Pairs) -> Labels {
    let pairs = common.iter().chain(own).copied().chain([("__name__", name)]);
    pairs.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key, value.to_owned())).collect()
}

impl Sample {
    fn gauge(&mut self, name: &str, common: Pairs, own: Pairs, value: f64) {
        self.values.insert(labels(name, common, own), value);
    }

    fn counter(&mut self, name: &str, common: Pairs, own: Pairs, rate: f64) {
        let labels = labels(name, common, own);
        let total = self.before.remove(&labels).unwrap_or(0.0) + rate * self.seconds;
        self.values.insert(labels, total);
    }

    fn collection_profile(&mut self) {
        let Some(chosen) = self.stack.collection_profile() else { return };
        for profile in ["full", "minimal"] {
            let name = "profile:cluster_monitoring_operator_collection_profile:max";
            self.gauge(name, &[], &[("profile", profile)], u8::from(profile == chosen).into());
        }
    }

    fn kube_state(&mut self, load: &NodeLoad) {
        let name = load.node.name_any();
        let node = &[("job", "kube-state-metrics"), ("node", name.as_str())];
        self.gauge("kube_node_info", node, &[("internal_ip", address(&load.node))], 1.0);
        for role in load.node.labels().keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/")) {
            self.gauge("kube_node_role", node, &[("role", role)], 1.0);
        }
        let Usage { cores, bytes, .. } = load.capacity;
        for series in ["kube_node_status_allocatable", "kube_node_status_capacity"] {
            self.gauge(series, node, &[("resource", "cpu"), ("unit", "core")], cores);
            self.gauge(series, node, &[("resource", "memory"), ("unit", "byte")], bytes);
        }
    }

    fn node_exporter(&mut self, load: &NodeLoad) {
        let (name, instance) = (load.node.name_any(), self.stack.instance(&load.node));
        let node = &[("job", "node-exporter"), ("instance", instance.as_str())];
        // A host's name need not be its node's.
        self.gauge("node_uname_info", node, &[("nodename", &format!("{name}.example.com"))], 1.0);
        let busy = load.used.cores / load.capacity.cores;
        for cpu in (0..load.capacity.cores.ceil() as u32).map(|cpu| cpu.to_string()) {
            self.counter("node_cpu_seconds_total", node, &[("cpu", &cpu), ("mode", "idle")], 1.0 - busy);
            self.counter("node_cpu_seconds_total", node, &[("cpu", &cpu), ("mode", "user")], busy);
        }
        // The platform records this one.
        self.gauge("instance:node_cpu:rate:sum", &[], &[("instance", &instance)], load.used.cores);
        self.gauge("node_memory_MemTotal_bytes", node, &[], load.capacity.bytes);
        self.gauge("node_memory_MemAvailable_bytes", node, &[], load.capacity.bytes - load.used.bytes);
        if let Some(pressure) = load.pressure {
            self.counter("node_pressure_cpu_waiting_seconds_total", node, &[], pressure.cpu);
            self.counter("node_pressure_memory_waiting_seconds_total", node, &[], pressure.memory);
            self.counter("node_pressure_io_waiting_seconds_total", node, &[], pressure.io);
        }
    }

    fn pod(&mut self, host: &NodeLoad, load: &PodLoad) {
        let (node, kubelet) = (&*host.node.name_any(), format!("{}:10250", address(&host.node)));
        let (namespace, name) = (load.pod.namespace().unwrap_or_default(), load.pod.name_any());
        let pod = &[
            ("job", "kubelet"),
            ("instance", &kubelet),
            ("node", node),
            ("namespace", &namespace),
            ("pod", &name),
        ];
        let first = load.pod.spec.as_ref().and_then(|spec| spec.containers.first());
        // The series without a container is the pod's total.
        for container in ["", first.map_or("", |container| &container.name)] {
            let container = &[("container", container)];
            self.counter("container_cpu_usage_seconds_total", pod, container, load.used.cores);
            self.gauge("container_memory_working_set_bytes", pod, container, load.used.bytes);
        }
        if let Some(vm) = &load.vm {
            let vm = &[("job", "kubevirt"), ("node", node), ("namespace", &namespace), ("name", vm)];
            self.counter("kubevirt_vmi_cpu_usage_seconds_total", vm, &[], load.used.cores);
            let vcpus =
                load.pod.annotations().get(VCPUS_ANNOTATION).and_then(|it| it.parse().ok()).unwrap_or(1);
            for id in (0..vcpus).map(|id: u32| id.to_string()) {
                self.counter(
                    "kubevirt_vmi_vcpu_delay_seconds_total",
                    vm,
                    &[("id", &id)],
                    load.waiting / f64::from(vcpus),
                );
            }
            self.gauge("kubevirt_vmi_memory_resident_bytes", vm, &[], load.used.bytes);
            self.gauge("kubevirt_vmi_dirty_rate_bytes_per_second", vm, &[], load.used.dirty_rate);
        }
    }
}
