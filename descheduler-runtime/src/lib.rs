//! What both binaries need to run in a pod.
//!
//! Nothing here knows about descheduling: it is the plumbing that Go programs get from
//! `k8s.io/component-base`, with the same behaviour on the wire and in the logs.

pub mod authority;
pub mod client;
pub mod event;
pub mod health;
pub mod lease;
pub mod logging;
pub mod scrapers;
pub mod server;
pub mod shutdown;
pub mod taints;
pub mod tls;
