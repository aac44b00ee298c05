//! `metrics.k8s.io` as metrics-server gives it.

use anyhow::Result;
use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Load, Usage};
use crate::Json as _;
use crate::cluster::Cluster;

const API_VERSION: &str = "metrics.k8s.io/v1beta1";

pub(crate) async fn serve(cluster: &Cluster) -> Result<()> {
    let routes = Router::new()
        .route("/nodes", get(async |State(load)| list("NodeMetricsList", nodes(&load))))
        .route("/nodes/{name}", get(async |State(load), Path(name): Path<String>| one(nodes(&load), &name)))
        .route("/pods", get(async |State(load)| list("PodMetricsList", pods(&load, None))))
        .route(
            "/namespaces/{namespace}/pods",
            get(async |State(load), Path(namespace)| list("PodMetricsList", pods(&load, Some(namespace)))),
        )
        .route(
            "/namespaces/{namespace}/pods/{name}",
            get(async |State(load), Path((namespace, name)): Path<(_, String)>| {
                one(pods(&load, Some(namespace)), &name)
            }),
        );
    cluster.serve_api(API_VERSION, resources(), routes.with_state(cluster.load().clone())).await
}

fn resources() -> Value {
    let resource = |name: &str, kind: &str, namespaced: bool| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]});
    json!([resource("nodes", "NodeMetrics", false), resource("pods", "PodMetrics", true)])
}

fn list(kind: &str, items: Vec<Value>) -> Json<Value> {
    Json(json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {}, "items": items}))
}

fn one(items: Vec<Value>, name: &str) -> Result<Json<Value>, StatusCode> {
    items.into_iter().find(|item| item.name() == name).map(Json).ok_or(StatusCode::NOT_FOUND)
}

fn nodes(load: &Load) -> Vec<Value> {
    let reporting = load.nodes().into_iter().filter(|node| !node.silent);
    reporting.map(|load| item("NodeMetrics", &*load.node, "usage", usage(load.used))).collect()
}

fn pods(load: &Load, namespace: Option<String>) -> Vec<Value> {
    let reporting = load.nodes().into_iter().filter(|node| !node.silent).flat_map(|node| node.pods);
    reporting
        .filter(|load| namespace.is_none() || load.pod.namespace() == namespace)
        .map(|load| {
            let first = load.pod.spec.as_ref().and_then(|spec| spec.containers.first());
            let container =
                json!({"name": first.map(|container| &container.name), "usage": usage(load.used)});
            item("PodMetrics", &*load.pod, "containers", json!([container]))
        })
        .collect()
}

fn item(kind: &str, object: &impl ResourceExt, field: &str, value: Value) -> Value {
    let mut item = json!({
        "apiVersion": API_VERSION, "kind": kind,
        "metadata": {"name": object.name_any(), "labels": object.labels()},
        "timestamp": jiff::Timestamp::now().strftime("%FT%TZ").to_string(), "window": "15s", field: value,
    });
    if let Some(namespace) = object.namespace() {
        item["metadata"]["namespace"] = json!(namespace);
    }
    item
}

fn usage(usage: Usage) -> Value {
    json!({"cpu": format!("{:.0}n", usage.cores * 1e9), "memory": format!("{:.0}Ki", usage.bytes / 1024.0)})
}
