//! What was measured: the planner's other input beside the cluster, and the `--usage` file.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Key, Name};

/// Samples, oldest first, one a step, ending at [`Usage::end`]. `None` is a gap.
pub type Samples = Vec<Option<f32>>;

/// Start from [`Usage::default`] and fill in what the policy's needs ask for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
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

    /// The time between two samples of the histories below, which should span about an hour.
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

    /// What could not be measured, and why. The plan repeats these as warnings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
}

impl Usage {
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkloadHistory {
    /// Cores.
    pub cpu: Samples,
    /// Bytes.
    pub memory: Samples,
    /// Seconds a second that a VM's vCPUs, summed, now wait to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_wait: Option<f32>,
    /// Bytes a second by which a VM now changes its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dirty_rate: Option<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NodeHistory {
    /// Cores in use, less those of the measured pods and VMs that were on the node at that step.
    pub unexplained_cpu: Samples,
    /// The same in bytes.
    pub unexplained_memory: Samples,
    /// The share of time, 0 to 1, in which some task now waits for CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_pressure: Option<f32>,
    /// The share of time, 0 to 1, in which some task now waits for memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_pressure: Option<f32>,
}
