//! The workload's port, and JSON views of `builders` that are part of the public API.

use serde_json::{Value, json};

use crate::builders;

/// Where the descheduler serves its probes and metrics.
pub const WORKLOAD_PORT: u16 = 10258;

pub fn workload_resources() -> Value {
    json!(builders::workload_resources())
}

/// With [`container_security`], it meets the `restricted` Pod Security Standard.
pub fn security() -> Value {
    json!(builders::pod_security())
}

pub fn container_security() -> Value {
    json!(builders::container_security())
}
