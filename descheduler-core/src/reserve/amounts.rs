//! Room and needs as plain numbers, one for each thing that a host can run out of.

use crate::model::{Name, ResourceName};

pub(super) const MEMORY: usize = 0;
pub(super) const CPU: usize = 1;
pub(super) const USED: usize = 2;
pub(super) const UNCOVERED: usize = 3;
/// Far more than any host has, and far from overflow.
pub(super) const UNLIMITED: i64 = 1 << 50;

#[derive(Clone, PartialEq)]
pub(super) enum Dimension {
    Requested(ResourceName),
    /// Memory in use, up to the ceiling.
    Used,
    /// Memory beyond requests, up to what is negligible. A host runs out only if it is past this and the ceiling.
    Uncovered,
    /// The volumes that a CSI driver attaches.
    Volumes(Name),
}

impl Dimension {
    /// Those that every cluster has, each at the index that is named for it.
    pub const COMMON: [Self; 5] = [
        Self::Requested(ResourceName::Memory),
        Self::Requested(ResourceName::Cpu),
        Self::Used,
        Self::Uncovered,
        Self::Requested(ResourceName::Pods),
    ];

    /// What a host has too little of.
    pub fn name(&self) -> &str {
        match self {
            Self::Requested(resource) => resource.as_str(),
            Self::Used | Self::Uncovered => "memory for what is really in use",
            Self::Volumes(_) => "volume attachments",
        }
    }
}

/// By dimension.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Amounts(pub Vec<i64>);

impl Amounts {
    pub fn zero(dimensions: usize) -> Self {
        Self(vec![0; dimensions])
    }

    /// Adds `other`, or with a `sign` of -1 takes it off.
    pub fn shift(&mut self, other: &Self, sign: i64) {
        self.combine(other, |ours, theirs| ours.saturating_add(sign * theirs));
    }

    pub fn combine(&mut self, other: &Self, rule: impl Fn(i64, i64) -> i64) {
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = rule(*ours, *theirs);
        }
    }

    /// A dimension in which this room is too small for `need`.
    pub fn shortage(&self, need: &Self) -> Option<usize> {
        (0..need.0.len()).find(|&dimension| {
            let is_short = need.0[dimension] > self.0[dimension].max(0);
            match dimension {
                USED => is_short && need.0[UNCOVERED] > self.0[UNCOVERED],
                UNCOVERED => false,
                _ => is_short,
            }
        })
    }
}
