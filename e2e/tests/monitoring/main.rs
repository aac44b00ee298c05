//! What `manifests/monitoring` ships, run by a real Prometheus.

mod health;
mod load;

use e2e::prelude::*;

fn manifest(file: &str) -> Result<Value> {
    let path = e2e::paths::repository("manifests/monitoring").join(file);
    Ok(serde_saphyr::from_str(&std::fs::read_to_string(path)?)?)
}

/// The rules of a PrometheusRule that has one group.
fn rules(object: &Value) -> &[Value] {
    object["spec"]["groups"][0]["rules"].items()
}
