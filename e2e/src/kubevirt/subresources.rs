//! The aggregated API `subresources.kubevirt.io`, of which only cancelling an evacuation is played.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::put;
use http::header::ACCEPT;
use http::{HeaderMap, Method, StatusCode};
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
    if !may_cancel(&shared, &headers, &namespace).await {
        return Err(StatusCode::UNAUTHORIZED);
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

/// The API server has checked the right on `evacuate`. virt-api asks again, for the whole path.
async fn may_cancel(shared: &Shared, headers: &HeaderMap, namespace: &str) -> bool {
    let values = |name| headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    let review = json!({"spec": {
        "user": values("x-remote-user").next(),
        "groups": values("x-remote-group").collect::<Vec<_>>(),
        "resourceAttributes": {
            "verb": "update", "namespace": namespace, "group": "subresources.kubevirt.io",
            "resource": "virtualmachineinstances", "subresource": "evacuate/cancel",
        },
    }});
    let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    let answer = shared.objects.send(Method::POST, path.into(), Some(review)).await;
    answer.is_ok_and(|answer| answer.at("/status/allowed") == true)
}
