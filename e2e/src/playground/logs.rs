//! The part of a kubelet's API that `kubectl logs` reaches.

use std::convert::Infallible;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::routing::get;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use crate::Json;
use crate::cluster::Cluster;
use crate::kubelet::Kubelet;

pub async fn serve(cluster: &Cluster) -> Result<()> {
    let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(logs));
    let address = cluster.serve_tls(routes.with_state(cluster.kubelet().clone())).await?;
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": address.ip()}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": address.port()}},
    });
    for node in cluster.list("nodes", "").await? {
        cluster.patch_status("nodes", node.name(), status.clone()).await?;
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    tail_lines: Option<usize>,
    #[serde(default)]
    follow: bool,
}

/// A pod that runs no process has logged nothing.
async fn logs(
    State(kubelet): State<Kubelet>,
    Path((namespace, pod, _)): Path<(String, String, String)>,
    Query(options): Query<Options>,
) -> Body {
    let Some(process) = kubelet.process(&format!("{namespace}/{pod}")) else { return Body::empty() };
    let so_far = process.logs();
    let lines = so_far.split_inclusive('\n');
    let skipped = options.tail_lines.map_or(0, |tail| lines.clone().count().saturating_sub(tail));
    let first = stream::iter([lines.skip(skipped).collect::<String>()]);
    let more = stream::unfold((process, so_far.len(), options.follow), async |(process, sent, follows)| {
        if !follows {
            return None;
        }
        tokio::time::sleep(super::PASS_INTERVAL).await;
        let (is_running, all) = (process.exit_status().is_none(), process.logs());
        Some((all.get(sent..)?.to_owned(), (process, all.len(), is_running)))
    });
    Body::from_stream(first.chain(more).map(Ok::<_, Infallible>))
}
