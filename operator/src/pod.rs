//! What our pods have in common, however they are installed.

use serde_json::{Value, json};

/// Where the descheduler serves its probes and metrics.
pub const WORKLOAD_PORT: u16 = 10258;

/// Covers about 4,000 nodes; docs/performance.md has the measurements.
pub fn workload_resources() -> Value {
    json!({"requests": {"cpu": "50m", "memory": "128Mi"}})
}

/// With [`container_security`], it meets the `restricted` Pod Security Standard.
pub fn security() -> Value {
    json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
}

pub fn container_security() -> Value {
    json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}})
}
