//! Why a workload moves.

use serde::{Deserialize, Serialize};

/// The annotation that gives the ground of a migration that we created.
pub const GROUND: &str = "descheduler.openshift.io/ground";

/// A move's ground decides what binds it. Grounds are served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ground {
    /// Its host is being emptied.
    Leaving,
    /// It makes room for that, or for a VM that is down.
    MakingRoom,
    /// It mends a required rule.
    RequiredRule,
    /// It ends overload that exists now.
    Overload,
    /// Future peaks, preferred rules, the reserve, evenness and packing.
    #[serde(other)]
    Optional,
}

impl Ground {
    /// Such moves are no churn, so they make no later move dearer.
    pub(crate) fn is_maintenance(self) -> bool {
        self <= Self::MakingRoom
    }
}
