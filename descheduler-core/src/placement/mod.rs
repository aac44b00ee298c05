//! What kube-scheduler would make of a pod's replacement.

mod affinity;
mod allocation;
mod breach;
mod fit;
mod misfit;
mod no_fit_cache;
mod scheduler;
mod scores;
mod shortlist;
mod skew;
mod spread;
mod spread_score;
mod ties;
mod volumes;

pub(crate) use allocation::Scoring;
pub(crate) use breach::{Breach, breaches};
pub(crate) use fit::Fit;
pub(crate) use misfit::{Misfit, Misfits};
pub(crate) use no_fit_cache::NoFitCache;
pub(crate) use scheduler::{Scheduler, Steering};
pub(crate) use skew::{Constraint, Constraints, NamespaceConstraints, Skew};
pub(crate) use ties::{Tie, Ties};
pub(crate) use volumes::attachments;

use crate::{
    layout::PodId,
    model::{Pod, PodSpec},
};

/// A pod that is to be scheduled: the replacement of one that moves. For a VM that is KubeVirt's target pod.
#[derive(Clone, Copy)]
struct Newcomer<'a> {
    /// The pod whose name and labels it has.
    pod: &'a Pod,
    spec: &'a PodSpec,
    /// An evicted pod is gone before its replacement is placed, but a migrating VM is not.
    departed: Option<PodId>,
}
