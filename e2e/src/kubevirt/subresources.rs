//! The aggregated API `subresources.kubevirt.io`, of which only cancelling an evacuation is played.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::put;
use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::objects::{self, Kind, Object};
use super::{Release, Shared};
use crate::cluster::Cluster;

pub async fn serve(cluster: &Cluster, shared: Arc<Shared>) -> anyhow::Result<()> {
    let resources = json!([{"name": "virtualmachineinstances/evacuate/cancel", "namespaced": true, "kind": "", "verbs": []}]);
    let cancel = "/namespaces/{namespace}/virtualmachineinstances/{name}/evacuate/cancel";
    let routes = Router::new().route(cancel, put(cancel_evacuation)).with_state(shared);
    cluster.serve_api("subresources.kubevirt.io/v1", resources, routes).await
}

/// Clears the mark and nothing else: a migration already made for it goes on.
async fn cancel_evacuation(
    State(shared): State<Arc<Shared>>,
    Path((namespace, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: String,
) -> Result<(), StatusCode> {
    if shared.settings().release != Release::Current {
        return Err(StatusCode::NOT_FOUND);
    }
    // The route declares no type for its answer, so only a wildcard matches.
    if headers.get(ACCEPT).is_some_and(|accept| !accept.to_str().unwrap_or_default().contains("*/*")) {
        return Err(StatusCode::NOT_ACCEPTABLE);
    }
    let vmi = shared.objects.get(Kind::Vmi, &namespace, &name).await.map_err(|_| StatusCode::NOT_FOUND)?;
    if !objects::is_marked(&vmi) {
        return Ok(());
    }
    let options: Object = serde_json::from_str(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    if options.text("/evacuationNodeName") != vmi.text("/status/evacuationNodeName") {
        return Err(StatusCode::INTERNAL_SERVER_ERROR);
    }
    let unmark = json!({"status": {"evacuationNodeName": null}});
    shared.objects.patch(Kind::Vmi, &vmi, unmark).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(())
}
