//! PromQL that touches the series of only some VMs, or of one host.

use descheduler_core::model::{Cluster, Key};
use descheduler_core::score::PERIOD_SECONDS;

use super::queries::{LAUNCHER_PREFIX, VM, joined_rate};

/// Alternative sets of label matchers.
pub struct Filter(Vec<String>);

impl Filter {
    pub fn everything() -> Self {
        Self(vec![String::new()])
    }

    pub fn vm(vm: &Key) -> Self {
        Self(vec![format!("name={}", quoted(&vm.name))]).within(Some(&vm.namespace))
    }

    /// VMs of these names, in any namespace.
    pub fn named<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self(vec![format!("name=~{}", quoted(&any_of(names)))])
    }

    /// The workloads of a node.
    pub fn on(node: &str) -> Self {
        Self(vec![format!("node={}", quoted(node))])
    }

    /// node_exporter's series of a node. `instances` are those whose host name is the node's.
    pub fn exporter_of(node: &str, instances: &[String], cluster: &Cluster) -> Self {
        let is_own = |address: &&str| {
            cluster
                .nodes()
                .all(|other| *other.name == *node || !other.addresses.iter().any(|it| **it == **address))
        };
        let addresses = cluster.node(node).into_iter().flat_map(|node| node.addresses.iter().map(|it| &**it));
        let names = addresses.filter(is_own).chain([node]).chain(instances.iter().map(String::as_str));
        let instance = format!(r"\[?({})\]?(:\d+)?", any_of(names));
        Self(vec![format!("instance=~{}", quoted(&instance)), format!("node={}", quoted(node))])
    }

    /// A scrape without `honorLabels` renames a series' own namespace.
    pub fn within(self, namespace: Option<&str>) -> Self {
        let Some(namespace) = namespace.map(quoted) else { return self };
        let both = |matchers: &String| {
            [
                format!(r#"{matchers}, namespace={namespace}, exported_namespace="""#),
                format!("{matchers}, exported_namespace={namespace}"),
            ]
        };
        Self(self.0.iter().flat_map(both).collect())
    }

    fn query(&self, of: impl Fn(&str) -> String) -> String {
        self.0.iter().map(|matchers| format!("({})", of(matchers))).collect::<Vec<_>>().join(" or ")
    }

    /// By VM and node.
    pub fn vm_cores(&self) -> String {
        self.query(|matchers| {
            let counter = format!("kubevirt_vmi_cpu_usage_seconds_total{{{matchers}}}");
            joined_rate(&counter, &format!("{VM}, node"), PERIOD_SECONDS)
        })
    }

    /// The share of the time that each VM's vCPUs waited.
    pub fn vm_wait(&self) -> String {
        self.query(|matchers| format!("avg by ({VM}) ({})", wait_by_vcpu(matchers)))
    }

    pub fn vcpus(&self) -> String {
        self.query(|matchers| format!("count by ({VM}) ({})", wait_by_vcpu(matchers)))
    }

    pub fn vm_bytes(&self) -> String {
        self.query(|matchers| format!("max by ({VM}) (kubevirt_vmi_memory_resident_bytes{{{matchers}}})"))
    }

    pub fn vms_reported(&self) -> String {
        self.query(|matchers| {
            format!("count(count_over_time(kubevirt_vmi_cpu_usage_seconds_total{{{matchers}}}[{PERIOD_SECONDS}s]) > 1)")
        })
    }

    /// Of pods that run no VM.
    pub fn pod_cores(&self) -> String {
        self.query(|matchers| {
            let selector = format!(
                r#"container!="", container!="POD", pod!="", pod!~"{LAUNCHER_PREFIX}.*", {matchers}"#
            );
            let rate = format!("rate(container_cpu_usage_seconds_total{{{selector}}}[{PERIOD_SECONDS}s])");
            format!("sum by (namespace, pod) (max by (namespace, pod, container, id) ({rate}))")
        })
    }

    pub fn host_cpu(&self) -> String {
        self.query(|matchers| {
            let rate =
                |mode| format!("rate(node_cpu_seconds_total{{{mode}, {matchers}}}[{PERIOD_SECONDS}s])");
            let (busy, each_core) = (rate(r#"mode!~"idle|iowait|steal""#), rate(r#"mode="idle""#));
            format!("max(sum without (cpu, mode) ({busy}) / count without (cpu, mode) ({each_core}))")
        })
    }

    pub fn host_memory(&self) -> String {
        self.query(|matchers| {
            format!("max(1 - node_memory_MemAvailable_bytes{{{matchers}}} / node_memory_MemTotal_bytes{{{matchers}}})")
        })
    }

    pub fn host_memory_pressure(&self) -> String {
        self.query(|matchers| {
            format!("max(rate(node_pressure_memory_waiting_seconds_total{{{matchers}}}[{PERIOD_SECONDS}s]))")
        })
    }
}

fn wait_by_vcpu(matchers: &str) -> String {
    let counter = format!("kubevirt_vmi_vcpu_delay_seconds_total{{{matchers}}}");
    format!("sum by ({VM}, id) ({})", joined_rate(&counter, &format!("{VM}, node, id"), PERIOD_SECONDS))
}

/// The `instance` of each node_exporter whose host has this name.
pub fn instances_named(node: &str) -> String {
    let pattern = quoted(&format!("(?i){}", any_of([node].into_iter())));
    format!("group by (instance) (node_uname_info{{nodename=~{pattern}}})")
}

/// PromQL reads JSON's strings.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn any_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let literal = |name: &str| -> String {
        name.chars().flat_map(|c| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c])).collect()
    };
    names.map(literal).collect::<Vec<_>>().join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_a_name() {
        assert_eq!(Filter::on(r#"a"} or up{"#).0, [r#"node="a\"} or up{""#]);
        assert_eq!(Filter::named(["db.1", ".*"].into_iter()).0, [r#"name=~"db\\.1|\\.\\*""#]);
    }
}
