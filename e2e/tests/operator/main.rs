//! The operator, under the RBAC that it ships with, on plain Kubernetes and beside OpenShift's APIs.

mod bench;
mod guides;
mod lifecycle;
mod openshift;
mod process;
mod psi;
mod real_schemas;
mod removal;
mod rights;
mod rollout;
mod support;
mod taints;
mod takeover;
