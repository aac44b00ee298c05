//! What `evacuate` writes to a node. The descheduler has no right to do any of it.

use descheduler_core::{
    model::{ROLL, RollMark, Stage},
    planner::{EVACUATE, Order},
};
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

pub async fn read(client: &Client, node: &str) -> Result<Value, api::Error> {
    api::get(client, &api::object_path("/api/v1", "", "nodes", node)).await
}

/// Only if the node is still at `version`. The mark `Done` uncordons it in the same write.
pub async fn set_roll_mark(
    client: &Client,
    node: &str,
    mark: RollMark,
    version: &str,
) -> Result<(), api::Error> {
    let mut change =
        json!({"metadata": {"resourceVersion": version, "annotations": {ROLL: mark.to_string()}}});
    if mark.stage == Stage::Done && !mark.was_cordoned {
        change["spec"] = json!({"unschedulable": null});
    }
    patch(client, node, change).await
}

pub async fn remove_roll_mark(client: &Client, node: &str) -> Result<(), api::Error> {
    patch(client, node, json!({"metadata": {"annotations": {ROLL: null}}})).await
}

/// Calls its emptying off, and uncordons it.
pub async fn reopen(client: &Client, node: &str) -> Result<(), api::Error> {
    let change = json!({"metadata": {"annotations": {EVACUATE: null}}, "spec": {"unschedulable": null}});
    patch(client, node, change).await
}

async fn patch(client: &Client, node: &str, patch: Value) -> Result<(), api::Error> {
    let path = api::object_path("/api/v1", "", "nodes", node);
    api::write(client, http::Method::PATCH, &path, &patch).await.map(drop)
}
