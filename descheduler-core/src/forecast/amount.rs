//! An amount that is not known for certain.

use std::ops::{Add, Sub};

/// An uncertain amount, taken to be normally distributed. Those of separate workloads add up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub level: f64,
    pub variance: f64,
}

impl Amount {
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

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { level: self.level + other.level, variance: self.variance + other.variance }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { level: self.level - other.level, variance: self.variance - other.variance }
    }
}
