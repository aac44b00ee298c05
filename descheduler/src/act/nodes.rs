//! What `evacuate` writes to a node. The workload has no right to do either.

use descheduler_core::planner::{EVACUATE, Order};
use kube::Client;
use serde_json::{Value, json};

use crate::api;

pub async fn cordon(client: &Client, node: &str) -> Result<(), api::Error> {
    patch(client, node, json!({"spec": {"unschedulable": true}})).await
}

/// Asks the cluster's descheduler to empty a node.
pub async fn annotate(client: &Client, order: &Order) -> Result<(), api::Error> {
    patch(client, &order.node, json!({"metadata": {"annotations": {EVACUATE: order.annotation()}}})).await
}

pub async fn remove_annotation(client: &Client, node: &str) -> Result<(), api::Error> {
    patch(client, node, json!({"metadata": {"annotations": {EVACUATE: null}}})).await
}

async fn patch(client: &Client, node: &str, patch: Value) -> Result<(), api::Error> {
    let path = api::object_path("/api/v1", "", "nodes", node);
    api::write(client, http::Method::PATCH, &path, &patch).await.map(drop)
}
