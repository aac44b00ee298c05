//! The spec's enumerations.

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::load::{Aggressiveness, Goal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    Automatic,
    #[default]
    Predictive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ManagementState {
    #[default]
    Managed,
    Unmanaged,
    Force,
    Removed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogLevel {
    #[serde(rename = "")]
    Unset,
    #[default]
    Normal,
    Debug,
    Trace,
    TraceAll,
}

impl LogLevel {
    /// The value of `-v`.
    pub fn verbosity(self) -> u8 {
        match self {
            Self::Unset | Self::Normal => 2,
            Self::Debug => 4,
            Self::Trace => 6,
            Self::TraceAll => 8,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PsiMachineConfig {
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Balancer {
    #[default]
    LowNodeUtilization,
    LoadAwareRebalance,
}

/// A lower and an upper percentage.
pub(super) type Bounds = (u8, u8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = also_in_lower_case)]
pub enum LowThresholds {
    Low,
    Medium,
    High,
    #[default]
    #[serde(rename = "")]
    Unset,
}

impl LowThresholds {
    pub(super) fn bounds(self) -> Option<Bounds> {
        match self {
            Self::Low => Some((10, 30)),
            Self::Medium => Some((20, 50)),
            Self::High => Some((40, 70)),
            Self::Unset => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = also_in_lower_case)]
pub enum DeviationThresholds {
    Low,
    Medium,
    High,
    AsymmetricLow,
    AsymmetricMedium,
    AsymmetricHigh,
    #[default]
    #[serde(rename = "")]
    Unset,
}

impl DeviationThresholds {
    /// Points below and above the mean.
    pub(super) fn bounds(self) -> Option<Bounds> {
        match self {
            Self::Low => Some((10, 10)),
            Self::Medium => Some((20, 20)),
            Self::High => Some((30, 30)),
            Self::AsymmetricLow => Some((0, 10)),
            Self::AsymmetricMedium => Some((0, 20)),
            Self::AsymmetricHigh => Some((0, 30)),
            Self::Unset => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = also_in_lower_case)]
pub enum HighThresholds {
    Minimal,
    Modest,
    Moderate,
    #[default]
    #[serde(rename = "")]
    Unset,
}

impl HighThresholds {
    pub(super) fn percent(self) -> u8 {
        match self {
            Self::Minimal => 10,
            Self::Modest | Self::Unset => 20,
            Self::Moderate => 30,
        }
    }
}

/// Published guides write these values in lower case. [`crate::strict`] reads any case.
fn also_in_lower_case(schema: &mut Schema) {
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        let named = values.iter().filter_map(Value::as_str).filter(|name| !name.is_empty());
        let lower: Vec<Value> = named.map(|name| name.to_lowercase().into()).collect();
        values.extend(lower);
    }
}
