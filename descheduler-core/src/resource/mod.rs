//! The `KubeDescheduler` resource, and the policy that it means.
//!
//! [`Spec::configuration`] is the one place where a spec is checked and given its meaning, so the
//! operator and the command line cannot disagree about either.

pub(crate) mod approval;
mod arguments;
mod choices;
mod configuration;
pub(crate) mod formula;
mod holds;
mod pod;
mod profile;
mod query;
mod read;
pub mod rights;
pub(crate) mod schema;
mod spec;
mod status;
mod strategies;
#[cfg(test)]
mod tests;

pub use approval::{ApprovalSpec, MoveApproval, WRONG_APPROVER};
pub use choices::*;
pub use configuration::{Configuration, Invalid};
pub use formula::{AMPLIFICATION, Dimension, Formula, PRESSURE_COUNTS_ABOVE, SATURATED_FROM, Shares};
pub use pod::{PodResources, PodSettings};
pub use profile::Profile;
pub use query::Query;
pub use schema::{approval_definition, definition};
pub use spec::*;
pub use status::*;

pub use crate::model::KUBEVIRT_NODE_LABEL;

/// The only name that the resource may have.
pub const NAME: &str = "cluster";
/// Where Red Hat's operator keeps the resource, and where HyperConverged looks for it.
pub const DEFAULT_NAMESPACE: &str = "openshift-kube-descheduler-operator";
/// What a resource without `spec.prometheus` means on OpenShift.
pub const PLATFORM_PROMETHEUS: &str = "https://thanos-querier.openshift-monitoring.svc:9091";
