//! The exporters' series that the queries read.

use descheduler_core::resource::Dimension;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exporter {
    Node,
    Kubelet,
    KubeVirt,
}

impl Exporter {
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node_exporter",
            Self::Kubelet => "the kubelet's cAdvisor",
            Self::KubeVirt => "KubeVirt's virt-handler",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series {
    pub name: &'static str,
    pub exporter: Exporter,
    /// What it tells.
    pub purpose: &'static str,
}

impl Series {
    const fn new(exporter: Exporter, name: &'static str, purpose: &'static str) -> Self {
        Self { name, exporter, purpose }
    }

    /// A counter says nothing until it has two samples.
    pub fn least_samples(self) -> f64 {
        if self.name.ends_with("_total") { 2.0 } else { 1.0 }
    }

    pub fn is_pressure(self) -> bool {
        self.name.starts_with("node_pressure_")
    }

    /// Enough of it to show where it comes from.
    pub fn selector(self) -> String {
        match self {
            NODE_CPU => format!(r#"{}{{mode="idle"}}"#, self.name),
            POD_CPU | POD_MEMORY => format!(r#"{}{{container!="", pod!=""}}"#, self.name),
            _ => self.name.to_owned(),
        }
    }

    pub fn of(dimension: Dimension) -> &'static [Self] {
        match dimension {
            Dimension::CpuUse => &[NODE_CPU],
            Dimension::MemoryUse => &[NODE_MEMORY, NODE_FREE_MEMORY],
            Dimension::CpuPressure => &[CPU_PRESSURE],
            Dimension::MemoryPressure => &[MEMORY_PRESSURE],
            Dimension::IoPressure => &[IO_PRESSURE],
        }
    }
}

pub const NODE_CPU: Series = Series::new(Exporter::Node, "node_cpu_seconds_total", "each node's CPU use");
const NODE_MEMORY: Series = Series::new(Exporter::Node, "node_memory_MemTotal_bytes", "each node's memory");
const NODE_FREE_MEMORY: Series =
    Series::new(Exporter::Node, "node_memory_MemAvailable_bytes", "each node's free memory");
pub const CPU_PRESSURE: Series =
    Series::new(Exporter::Node, "node_pressure_cpu_waiting_seconds_total", "how long tasks wait for CPU");
const MEMORY_PRESSURE: Series = Series::new(
    Exporter::Node,
    "node_pressure_memory_waiting_seconds_total",
    "how long tasks wait for memory",
);
const IO_PRESSURE: Series =
    Series::new(Exporter::Node, "node_pressure_io_waiting_seconds_total", "how long tasks wait for I/O");
const POD_CPU: Series =
    Series::new(Exporter::Kubelet, "container_cpu_usage_seconds_total", "each pod's CPU use");
const POD_MEMORY: Series =
    Series::new(Exporter::Kubelet, "container_memory_working_set_bytes", "each pod's memory use");

/// What a history of usage is made of.
pub const HISTORY: [Series; 5] = [NODE_CPU, NODE_MEMORY, NODE_FREE_MEMORY, POD_CPU, POD_MEMORY];
pub const PRESSURE: [Series; 2] = [CPU_PRESSURE, MEMORY_PRESSURE];
/// Without the first two, a VM's launcher pod stands for it.
pub const VMS: [Series; 4] = [
    Series::new(Exporter::KubeVirt, "kubevirt_vmi_cpu_usage_seconds_total", "each VM's CPU use"),
    Series::new(Exporter::KubeVirt, "kubevirt_vmi_memory_resident_bytes", "each VM's memory use"),
    Series::new(Exporter::KubeVirt, "kubevirt_vmi_vcpu_delay_seconds_total", "how long vCPUs wait"),
    DIRTY_RATE,
];
pub const DIRTY_RATE: Series = Series::new(
    Exporter::KubeVirt,
    "kubevirt_vmi_dirty_rate_bytes_per_second",
    "how hard each VM is to migrate",
);

/// The series of ours that a user's query names.
pub fn named_in(query: &str) -> impl Iterator<Item = Series> {
    let all = HISTORY.into_iter().chain(PRESSURE).chain([IO_PRESSURE]).chain(VMS);
    all.filter(move |series| words(query).any(|word| word == series.name))
}

/// The series in a query that come from the recording rules.
pub fn recorded_in(query: &str) -> impl Iterator<Item = &str> {
    words(query).filter(|word| word.starts_with("descheduler:"))
}

fn words(query: &str) -> impl Iterator<Item = &str> {
    query.split(|it: char| !it.is_ascii_alphanumeric() && it != '_' && it != ':')
}
