//! The PromQL behind every sample. `span` is the number of seconds that a rate averages over.
//!
//! Series that run side by side are copies, which a second scrape job makes, and only one may count.
//! Series that follow each other are parts of one whole, and all must count.

use super::window::Resource;

pub const LAUNCHER_PREFIX: &str = "virt-launcher-";
/// The labels that name a VM.
pub const VM: &str = "namespace, exported_namespace, name";

/// Which pods a query is about.
#[derive(Clone, Copy)]
pub enum Pods {
    All,
    Launchers,
    Ordinary,
}

impl Pods {
    fn containers(self) -> String {
        let pods = match self {
            Self::All => String::new(),
            Self::Launchers => format!(r#", pod=~"{LAUNCHER_PREFIX}.*""#),
            Self::Ordinary => format!(r#", pod!~"{LAUNCHER_PREFIX}.*""#),
        };
        format!(r#"{{container!="", container!="POD", pod!=""{pods}}}"#)
    }
}

pub fn nodes(resource: Resource, span: i64) -> String {
    let used = match resource {
        // Not one minus idle, by which a node that has just booted would look fully busy.
        Resource::Cpu => format!(
            r#"sum without (cpu, mode) (rate(node_cpu_seconds_total{{mode!~"idle|iowait|steal"}}[{span}s]))"#
        ),
        Resource::Memory => "node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes".to_owned(),
    };
    format!("max by (instance, node) ({used})")
}

/// A VM that migrated within the span has a series for each node.
pub fn vms(resource: Resource, span: i64) -> String {
    match resource {
        Resource::Cpu => joined_rate("kubevirt_vmi_cpu_usage_seconds_total", &format!("{VM}, node"), span),
        Resource::Memory => format!("max by ({VM}, node) (kubevirt_vmi_memory_resident_bytes)"),
    }
}

pub fn pods(pods: Pods, resource: Resource, span: i64) -> String {
    format!("sum by (namespace, pod, node) ({})", containers(pods, resource, span))
}

fn containers(pods: Pods, resource: Resource, span: i64) -> String {
    let (selector, labels) = (pods.containers(), "namespace, pod, container, node");
    match resource {
        // A container that restarts counts afresh under a new `id`.
        Resource::Cpu => {
            format!("max by ({labels}, id) (rate(container_cpu_usage_seconds_total{selector}[{span}s]))")
        }
        Resource::Memory => format!("max by ({labels}) (container_memory_working_set_bytes{selector})"),
    }
}

/// From kube-state-metrics.
pub fn cordons(span: i64) -> String {
    format!("max by (node) (max_over_time(kube_node_spec_unschedulable[{span}s])) > 0")
}

/// `of` is `cpu` or `memory`.
pub fn pressure(of: &str, span: i64) -> String {
    format!("max by (instance, node) (rate(node_pressure_{of}_waiting_seconds_total[{span}s]))")
}

pub fn vcpu_wait(span: i64) -> String {
    let delay = joined_rate("kubevirt_vmi_vcpu_delay_seconds_total", &format!("{VM}, node, id"), span);
    format!("sum by ({VM}) ({delay})")
}

/// Each sample covers one second, and a copy must outrun the busy ones.
pub fn dirty_rate(span: i64) -> String {
    format!("max by ({VM}) (quantile_over_time(0.9, kubevirt_vmi_dirty_rate_bytes_per_second[{span}s]))")
}

/// The rate of a counter whose other labels may change while it counts on. KubeVirt copies each label of a
/// VMI onto its series, and sets one for every migration.
///
/// Neither the highest nor the sum of the series' rates is right, so they are first joined into one counter.
pub fn joined_rate(counter: &str, labels: &str, span: i64) -> String {
    let step = (span / 10).max(1);
    // The range holds points that are a whole span apart, whether or not Prometheus includes its left edge.
    // The short look back keeps the time of an outage from being counted into the span that follows it.
    let (range, look_back) = (span + (step - 1).max(1), 3 * step);
    format!("rate((max by ({labels}) (max_over_time({counter}[{look_back}s])))[{range}s:{step}s])")
}
