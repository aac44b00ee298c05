//! Writes to nodes.

use std::time::Duration;

use descheduler_core::plan::SoftTaint;
use descheduler_runtime::{client, taints::set_taints};
use k8s_openapi::api::core::v1::Taint;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tracing::info;

use super::{Error, failed_to};
use crate::{
    catalog::{GUARD, kinds},
    render::guard,
};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROBES: u32 = 50;

/// The API server takes a moment to load a new admission policy. A dry run on `node` shows when it has.
pub async fn await_guard(client: &Client, node: &str) -> Result<(), Error> {
    let probe = Patch::Merge(json!({"metadata": {"annotations": {guard::PROBE: ""}}}));
    let mut answer = String::new();
    for _ in 0..PROBES {
        answer =
            match kinds::NODE.api(client, "").patch(node, &PatchParams::default().dry_run(), &probe).await {
                Ok(_) => "a dry run that it should refuse was allowed".to_owned(),
                Err(error) => client::describe(&error),
            };
        if answer.contains(guard::REFUSAL) {
            return Ok(());
        }
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
    Err(Error::Failed(format!("the descheduler may not taint nodes until {GUARD} is in force: {answer}")))
}

pub async fn remove(client: &Client, node: &str) -> Result<(), Error> {
    let is_ours = |taint: &Taint| SoftTaint::of(&taint.key, &taint.effect).is_some();
    match set_taints(client, node, is_ours, &[]).await {
        Ok(true) => info!(node, "Removed soft taints that nothing maintains"),
        Err(error) if client::status_code(&error) != Some(404) => {
            return Err(failed_to(format!("remove the soft taints of node {node}"))(error));
        }
        _ => {}
    }
    Ok(())
}
