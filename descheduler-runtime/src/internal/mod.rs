//! What only our own two binaries share. It may change in any release.

mod event;
mod taints;

pub use crate::client::proxy::proxy_for;
pub use crate::logging::sink::batched;
pub use event::Notice;
pub use taints::set_taints;

/// The Lease of Red Hat's operator too, so that the two never run at once.
pub const OPERATOR_LEASE: &str = "openshift-cluster-kube-descheduler-operator-lock";
