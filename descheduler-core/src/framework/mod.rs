//! What a plugin is. The built-in ones use these traits and the same [`Registry`].
//!
//! Plugins decide and never act. They must give the same answer for the same input, because a cycle
//! is planned again after each refusal.

mod cycle;
mod draft;
mod eviction;
mod gate;
mod kept;
pub(crate) mod observation;
mod pipeline;
mod rearranging;
pub(crate) mod registry;
mod report;
mod reserve;
mod scope;
mod view;
mod what_if;

use std::cmp::Ordering;

pub use cycle::Cycle;
pub use draft::some_of;
pub(crate) use draft::{Draft, Facts, Focus};
pub use eviction::{Eviction, Stop, Verdict};
pub(crate) use gate::{
    Aim, Appraisal, Gate, HoldMode, Mover, Objections, Permits, Purpose, Rank, Upheld, guards,
};
pub(crate) use observation::{Measure, Observation};
pub(crate) use pipeline::{Balancer, Guardrails, NO_PLUGINS, Pipeline};
pub(crate) use rearranging::{Found, Leavers, Request};
pub use registry::{Needs, Point, Registry, Roles, Setup};
pub use report::NodeFinding;
pub use scope::{Namespaces, Scope};
pub use view::View;

pub use crate::{
    layout::{Layout, NodeId, PodId, Targets},
    strict::Problem,
};
use crate::{
    model::{Cluster, Pod},
    reason::Reason,
};

/// A strategy that finds pods that should not stay where they are. These run first.
pub trait Deschedule: Send + Sync {
    fn deschedule(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop>;
}

/// A strategy that evens out the cluster as a whole. These run after every [`Deschedule`].
pub trait Balance: Send + Sync {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop>;
}

/// Decides which pods are candidates at all.
pub trait Filter: Send + Sync {
    fn filter(&self, pod: &Pod, view: &View<'_>) -> Result<(), Reason>;

    /// Checks what the arguments say about the cluster. An error pauses the whole policy.
    fn check(&self, _cluster: &Cluster) -> Result<(), String> {
        Ok(())
    }
}

/// Has the last word on a pod that a strategy chose.
pub trait PreEvictionFilter: Send + Sync {
    fn pre_eviction_filter(&self, pod: &Pod, view: &View<'_>) -> Result<(), Reason>;
}

/// Divides candidates into tiers. A lower tier goes first, whatever the [`Sort`] plugins say.
pub trait PreSort: Send + Sync {
    fn tier(&self, pod: &Pod, view: &View<'_>) -> i64;
}

/// Orders the candidates of one tier. Among equals, the strategy's own order holds.
pub trait Sort: Send + Sync {
    fn compare(&self, a: &Pod, b: &Pod, view: &View<'_>) -> Ordering;
}
