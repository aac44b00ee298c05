//! Asks the real kube-scheduler where pods fit, without letting it place any.
//!
//! The scheduler hands an extender the nodes that passed all its own filters. Ours notes them and
//! rejects them all, so every pod is judged against the same cluster, and on every node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use e2e::prelude::*;

pub struct Filtering {
    pub fitting: BTreeSet<String>,
    /// The scheduler's summary of why the other nodes failed.
    pub message: String,
}

type Passed = Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>;

async fn filter(State(passed): State<Passed>, Json(call): Json<Value>) -> Json<Value> {
    let nodes = call["NodeNames"].items().iter().map(|name| text(name).to_owned()).collect();
    passed.lock().unwrap().entry(call["Pod"].key()).or_insert(nodes);
    Json(json!({"NodeNames": []}))
}

/// Judges every unbound pod. The scheduler starts only now, so that its caches hold the whole cluster.
pub async fn filterings(cluster: &Cluster) -> Result<BTreeMap<String, Filtering>> {
    let passed = Passed::default();
    let extender =
        cluster.serve_tls(Router::new().route("/filter", post(filter)).with_state(passed.clone())).await?;
    let _scheduler = cluster.control_plane().scheduler_with(json!({
        "percentageOfNodesToScore": 100,
        "extenders": [{
            "urlPrefix": format!("https://{extender}"), "filterVerb": "filter", "nodeCacheCapable": true,
            "enableHTTPS": true, "tlsConfig": {"caFile": "ca.crt"}, "httpTimeout": "60s",
        }],
    }))?;
    eventually("the scheduler has judged every pod", async || {
        let pods = cluster.list("pods", "").await?;
        let unbound = pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null());
        let filtering = |pod: &Value| {
            let condition = pod.condition("PodScheduled");
            ensure!(condition["reason"] == "Unschedulable", "{} has {condition}", pod.key());
            let fitting = passed.lock().unwrap().get(&pod.key()).cloned().unwrap_or_default();
            Ok((pod.key(), Filtering { fitting, message: text(&condition["message"]).to_owned() }))
        };
        unbound.map(filtering).collect()
    })
    .await
}
