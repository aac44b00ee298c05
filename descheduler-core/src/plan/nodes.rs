//! What a plan says of each node.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{HostState, Name, SoftTaint};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: Name,
    /// `None` in an older plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<HostState>,
    /// `None` where no strategy classes nodes, or this one had no sample.
    pub class: Option<Class>,
    /// Its measured CPU is over the limit now, or its memory could run out.
    #[serde(default, rename = "overloaded", skip_serializing_if = "std::ops::Not::not")]
    pub is_overloaded: bool,
    /// The same after the moves, where that can be foreseen.
    #[serde(default, rename = "classAfter", skip_serializing_if = "Option::is_none")]
    pub class_after: Option<Class>,
    /// Where the load-aware balancer has judged it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<LoadLimits>,
    pub basis: Basis,
    pub before: NodeShares,
    /// A move without a target leaves its node and arrives nowhere.
    pub after: NodeShares,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Class {
    Underutilized,
    Appropriate,
    Overutilized,
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Underutilized => "underutilized",
            Self::Appropriate => "appropriate",
            Self::Overutilized => "overutilized",
        })
    }
}

/// What a node was judged by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Requests,
    /// `cpu` and `memory` are measured, not requested.
    Usage,
    /// `score` is a Prometheus query's answer; `cpu` and `memory` are requests.
    Score,
}

/// The percentages of a node above which it is overloaded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadLimits {
    pub cpu: f64,
    pub memory: f64,
}

/// Percentages of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeShares {
    pub cpu: f64,
    pub memory: f64,
    pub pods: f64,
    /// A score cannot be predicted, so a node that a move touches has none afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// Where `memory` is measured, the share that is requested, which decides what fits.
    #[serde(default, rename = "requestedMemory", skip_serializing_if = "Option::is_none")]
    pub requested_memory: Option<f64>,
    /// The most CPU that its workloads together used in the past week, where the balancer goes by that.
    #[serde(default, rename = "peakCpu", skip_serializing_if = "Option::is_none")]
    pub peak_cpu: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaintChange {
    pub node: Name,
    /// All the soft taints that the node should have; it loses the others.
    pub taints: Vec<SoftTaint>,
}
