//! What KubeVirt's mutating webhook fills in on a new VMI.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde_json::{Value, json};
use std::sync::Arc;

use super::Shared;
use super::admission::patched;
use super::objects::{self, Object};

pub async fn mutate_instance(
    State(shared): State<Arc<Shared>>,
    Json(review): Json<Object>,
) -> Result<Json<Value>, StatusCode> {
    let config = objects::config(&shared.objects).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let setting =
        |name: &str, default: &str| json!(config.at("/spec/configuration")[name].as_str().unwrap_or(default));
    let mut spec = review.at("/request/object/spec").clone();
    fill(&mut spec["architecture"], json!("amd64"));
    fill(&mut spec["evictionStrategy"], setting("evictionStrategy", "None"));

    let domain = &mut spec["domain"];
    fill(&mut domain["machine"]["type"], json!("q35"));
    fill(&mut domain["cpu"]["model"], setting("cpuModel", "host-model"));
    let levels = ["sockets", "cores", "threads"];
    if levels.iter().all(|level| domain["cpu"][level].is_null()) {
        levels.iter().for_each(|level| domain["cpu"][level] = json!(1));
    }
    let requested = domain.pointer("/resources/requests/memory").cloned().unwrap_or_default();
    fill(&mut domain["memory"]["guest"], requested);

    let guest = &domain["memory"]["guest"];
    let status = json!({"memory": {"guestAtBoot": guest, "guestCurrent": guest, "guestRequested": guest}});
    Ok(Json(patched(&review, [("/spec", spec), ("/status", status)])))
}

fn fill(field: &mut Value, default: Value) {
    if field.is_null() {
        *field = default;
    }
}
