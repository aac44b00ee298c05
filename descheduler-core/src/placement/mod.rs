//! What kube-scheduler would make of a pod's replacement.

mod affinity;
mod fit;
mod misfit;
mod spread;
mod volumes;

pub(crate) use fit::Fit;
pub(crate) use misfit::{Misfit, Misfits};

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
