//! What an overloaded node costs, and what a move costs. Both are in points: percent of one node.

use std::ops::{Add, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// CPU above this share of a node makes workloads wait, whatever the other nodes do.
pub(super) const CPU_NEAR_CAPACITY: f64 = 90.0;
/// Memory below this share of a node costs nothing.
pub(super) const MEMORY_LIMIT: f64 = 80.0;

/// Copying this much memory, or memory that changes this fast, doubles the price of a migration.
const COSTLY_BYTES: f64 = 256.0 * 1024.0 * 1024.0 * 1024.0;
const COSTLY_DIRTY_RATE: f64 = 200.0 * 1024.0 * 1024.0;
/// How many live migrations a restart is worth.
const RESTART: f64 = 2.0;
/// What is left of the price when the node has been overloaded for the whole history.
const LASTING_DISCOUNT: f64 = 0.3;

/// An uncertain amount, taken to be normally distributed. Those of separate workloads add up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Forecast {
    pub level: f64,
    pub variance: f64,
}

impl Forecast {
    pub fn new(level: f64, spread: f64) -> Self {
        Self { level, variance: spread * spread }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { level: self.level * factor, variance: self.variance * factor * factor }
    }

    /// By how much it is expected to exceed `line`.
    pub fn excess(self, line: f64) -> f64 {
        let (gap, spread) = (self.level - line, self.variance.max(0.0).sqrt());
        if gap.abs() >= 6.0 * spread {
            return gap.max(0.0);
        }
        // The logistic curve that best stands in for the normal one has this closed form.
        let scale = spread / 1.702;
        scale * (gap / scale).exp().ln_1p()
    }
}

impl Add for Forecast {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { level: self.level + other.level, variance: self.variance + other.variance }
    }
}

impl Sub for Forecast {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { level: self.level - other.level, variance: self.variance - other.variance }
    }
}

/// What makes one move dearer than another.
pub(super) struct Effort {
    pub restarts: bool,
    pub bytes: f64,
    pub dirty_rate: f64,
    pub recent_moves: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Aggressiveness {
    Conservative,
    #[default]
    Moderate,
    Aggressive,
}

impl Aggressiveness {
    /// The expected overload that a move must remove to be worth making.
    pub(super) fn price(self, effort: &Effort, lasting: bool) -> f64 {
        let base = match self {
            Self::Conservative => 1.2,
            Self::Moderate => 0.45,
            Self::Aggressive => 0.2,
        };
        let copying = 1.0 + effort.bytes / COSTLY_BYTES + effort.dirty_rate / COSTLY_DIRTY_RATE;
        let kind = if effort.restarts { RESTART * copying } else { copying };
        base * kind * (1 + effort.recent_moves) as f64 * if lasting { LASTING_DISCOUNT } else { 1.0 }
    }
}
