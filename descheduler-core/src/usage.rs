//! What was measured: the planner's other input beside the cluster, and the `--usage` file.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{Key, Name, Pod};

/// Samples, oldest first, one a step, ending at [`Usage::end`]. `None` is a gap.
pub type Samples = Vec<Option<f32>>;

/// Start from [`Usage::default`] and fill in what the policy's needs ask for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Usage {
    /// Each node's score from 0 to 1, for any query that `queries` lacks.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_score: BTreeMap<Name, f64>,
    /// Each node's score, by the query that gave it. A failed query is absent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queries: BTreeMap<String, BTreeMap<Name, f64>>,

    /// Present use by node, from `metrics.k8s.io`, smoothed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_metrics: BTreeMap<Name, Reading>,
    /// Present use by pod, from `metrics.k8s.io`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_metrics: BTreeMap<Key, Reading>,

    /// The time between two samples of the histories below, which should span an hour or more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_seconds: Option<u32>,
    /// When the histories end; the time of the plan if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<Key, WorkloadHistory>,
    /// By VirtualMachineInstance, across its migrations. It wins over its launcher's entry in `pods`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vms: BTreeMap<Key, WorkloadHistory>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<Name, NodeHistory>,

    /// Whether a later cycle will have a longer history, so that a short one is no fault.
    #[serde(skip)]
    pub is_growing: bool,

    /// What could not be measured, and why. The plan repeats these as warnings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
}

impl Usage {
    pub(crate) fn of_workload(&self, pod: &Pod) -> Option<&WorkloadHistory> {
        pod.vm().and_then(|vm| self.vms.get(&vm)).or_else(|| self.pods.get(&pod.key))
    }

    /// Takes the launchers that were never measured to use what they request, as no sample will ever come in a
    /// rehearsal. Their hosts would otherwise be left out for good.
    pub(crate) fn suppose_requests<'p>(&mut self, launchers: impl Iterator<Item = &'p Pod>) {
        let samples = self.vms.values().chain(self.pods.values()).map(|it| it.cpu.len()).max().unwrap_or(0);
        for pod in launchers.filter(|_| samples > 0) {
            let is_measured = self.of_workload(pod).is_some_and(|it| it.cpu.iter().any(Option::is_some));
            if let Some(vm) = pod.vm().filter(|_| !is_measured) {
                let history = self.vms.entry(vm).or_default();
                history.cpu = vec![Some(pod.requests().cpu as f32 / 1000.0); samples];
                history.memory = vec![Some(pod.requests().memory as f32); samples];
            }
        }
    }

    pub(crate) fn scores(&self, query: &str) -> &BTreeMap<Name, f64> {
        self.queries.get(query).unwrap_or(&self.node_score)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reading {
    /// Cores.
    pub cpu: f64,
    /// Bytes.
    pub memory: f64,
}

impl Reading {
    /// Adds `other`, or with a `sign` of -1 takes it off.
    pub(crate) fn shift(&mut self, other: Self, sign: f64) {
        self.cpu = (self.cpu + sign * other.cpu).max(0.0);
        self.memory = (self.memory + sign * other.memory).max(0.0);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct WorkloadHistory {
    /// Cores.
    pub cpu: Samples,
    /// Bytes.
    pub memory: Samples,
    /// Up to a week of CPU. Without it, the peaks are read off `cpu`, however far back that goes.
    #[serde(skip_serializing_if = "Peaks::is_empty")]
    pub cpu_peaks: Peaks,
    /// Seconds a second that a VM's vCPUs, summed, now wait to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_wait: Option<f32>,
    /// Bytes a second by which a VM now changes its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dirty_rate: Option<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct NodeHistory {
    /// Cores in use, less those of the measured pods and VMs that were on the node at that step.
    pub unexplained_cpu: Samples,
    /// The same in bytes. It is below zero where workloads share pages, as under KSM.
    pub unexplained_memory: Samples,
    /// Up to a week of `unexplained_cpu`.
    #[serde(skip_serializing_if = "Peaks::is_empty")]
    pub unexplained_cpu_peaks: Peaks,
    /// The share of time, 0 to 1, in which some task now waits for CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_pressure: Option<f32>,
    /// The share of time, 0 to 1, in which some task now waits for memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_pressure: Option<f32>,
}

/// The most cores in use in each half hour, oldest first, up to the last half hour that is over at
/// [`Usage::end`]. It is written as a list of numbers, with `null` for a gap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peaks(
    /// In hundredths of a core, since a large cluster has millions of them.
    pub(crate) Vec<u16>,
);

impl Peaks {
    pub const STEP_SECONDS: i64 = 1800;
    /// A week's worth. Older ones are dropped.
    pub const MOST: usize = 336;
    pub(crate) const GAP: u16 = u16::MAX;
    pub(crate) const PER_CORE: f32 = 100.0;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Option<f32>> + ExactSizeIterator {
        self.0.iter().map(|peak| (*peak != Self::GAP).then(|| f32::from(*peak) / Self::PER_CORE))
    }

    /// Adds the newest half hour.
    pub fn push(&mut self, cores: Option<f32>) {
        if self.0.len() == Self::MOST {
            self.0.remove(0);
        }
        self.0.reserve_exact(1);
        self.0.push(Self::pack(cores));
    }

    /// Sets the half hour that is `age` before the newest. Those in between that were missing become gaps.
    pub fn set(&mut self, age: usize, cores: Option<f32>) {
        if age >= Self::MOST {
            return;
        }
        let missing = (age + 1).saturating_sub(self.0.len());
        self.0.reserve_exact(missing);
        self.0.splice(0..0, std::iter::repeat_n(Self::GAP, missing));
        let index = self.0.len() - 1 - age;
        self.0[index] = Self::pack(cores);
    }

    /// An amount too large to hold becomes a gap.
    fn pack(cores: Option<f32>) -> u16 {
        cores
            .filter(|cores| cores.is_finite())
            .map_or(Self::GAP, |cores| (cores * Self::PER_CORE).round() as u16)
    }
}

impl FromIterator<Option<f32>> for Peaks {
    fn from_iter<I: IntoIterator<Item = Option<f32>>>(peaks: I) -> Self {
        let peaks: Vec<u16> = peaks.into_iter().map(Self::pack).collect();
        Self(peaks[peaks.len().saturating_sub(Self::MOST)..].to_vec())
    }
}

impl Serialize for Peaks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Peaks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Samples::deserialize(deserializer).map(Self::from_iter)
    }
}
