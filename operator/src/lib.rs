//! The operator for the `KubeDescheduler` resource.
//!
//! ```text
//! watches ──▶ facts ─┬─▶ intent ─┬─▶ render ─▶ objects ─┐
//!   KubeDescheduler ─┘           └─▶ psi ─▶ decision ───┴─▶ reconcile: apply, prune ─▶ status, events
//! ```
//!
//! `facts` mirrors what decisions read. `intent`, `psi`, `render` and `status` are pure functions of
//! those facts. Only `reconcile` writes, and only where the cluster differs from what is wanted.

pub mod builders;
mod catalog;
mod facts;
mod finding;
mod intent;
mod metrics;
mod process;
mod psi;
mod reconcile;
mod render;
pub mod rights;
mod rollout;
pub mod rules;
mod status;
mod tls_profile;

pub use process::{Options, run};
pub use render::{
    approvers::approver_guard,
    guard::{taint_guard, webhook_guard},
    placement,
};

/// The name of the operator's Deployment, field manager and event reporter.
pub const NAME: &str = "descheduler-operator";
/// The operator's service account.
pub const ACCOUNT: &str = "openshift-descheduler";
/// Where the operator serves `/healthz`, `/readyz` and `/metrics`.
pub const PORT: u16 = 8443;
