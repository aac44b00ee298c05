//! The profiles, and which of them exclude each other.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Profile {
    AffinityAndTaints,
    TopologyAndDuplicates,
    LifecycleAndUtilization,
    DevPreviewLongLifecycle,
    LongLifecycle,
    SoftTopologyAndDuplicates,
    EvictPodsWithLocalStorage,
    EvictPodsWithPVC,
    CompactAndScale,
    DevKubeVirtRelieveAndMigrate,
    KubeVirtRelieveAndMigrate,
}

use Profile::*;

impl Profile {
    pub const ALL: [Self; 11] = [
        AffinityAndTaints,
        TopologyAndDuplicates,
        LifecycleAndUtilization,
        DevPreviewLongLifecycle,
        LongLifecycle,
        SoftTopologyAndDuplicates,
        EvictPodsWithLocalStorage,
        EvictPodsWithPVC,
        CompactAndScale,
        DevKubeVirtRelieveAndMigrate,
        KubeVirtRelieveAndMigrate,
    ];

    /// The profile that an older name stands for.
    pub fn canonical(self) -> Self {
        match self {
            DevPreviewLongLifecycle => LongLifecycle,
            DevKubeVirtRelieveAndMigrate => KubeVirtRelieveAndMigrate,
            other => other,
        }
    }

    /// Whether it moves load from busy nodes to idle ones.
    pub(super) fn spreads_load(self) -> bool {
        matches!(self.canonical(), LifecycleAndUtilization | LongLifecycle | KubeVirtRelieveAndMigrate)
    }

    /// Every pair that may not be declared together, each once.
    pub(super) fn conflicts() -> impl Iterator<Item = (Self, Self)> {
        (0..Self::ALL.len())
            .flat_map(|index| Self::ALL[index + 1..].iter().map(move |&other| (Self::ALL[index], other)))
            .filter(|&(one, other)| one.excludes(other) || other.excludes(one))
    }

    fn excludes(self, other: Self) -> bool {
        match self.canonical() {
            CompactAndScale => other.spreads_load() || other == TopologyAndDuplicates,
            LifecycleAndUtilization | KubeVirtRelieveAndMigrate => other.spreads_load(),
            TopologyAndDuplicates => other == SoftTopologyAndDuplicates,
            _ => false,
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
