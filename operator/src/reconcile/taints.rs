//! Writes to nodes.

use std::time::Duration;

use descheduler_core::plan::SoftTaint;
use descheduler_runtime::client;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tracing::info;

use super::{Error, failed_to};
use crate::{
    catalog::{GUARD, kinds},
    render::guard,
};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROBES: u32 = 50;
const ATTEMPTS: u32 = 3;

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
    let mut attempts = 1;
    loop {
        match try_remove(client, node).await {
            Ok(()) => return Ok(()),
            Err(error) => match client::status_code(&error) {
                Some(404) => return Ok(()),
                Some(409) if attempts < ATTEMPTS => attempts += 1,
                _ => return Err(failed_to(format!("remove the soft taints of node {node}"))(error)),
            },
        }
    }
}

async fn try_remove(client: &Client, name: &str) -> kube::Result<()> {
    let api = kinds::NODE.api(client, "");
    let node = api.get(name).await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (own, others): (Vec<&Value>, Vec<&Value>) =
        (node.data["spec"]["taints"].as_array().into_iter().flatten())
            .partition(|taint| SoftTaint::of(&text(&taint["key"]), &text(&taint["effect"])).is_some());
    if !own.is_empty() {
        // The list is replaced whole, so the version guards a taint that another adds meanwhile.
        let version = &node.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": others}});
        api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        info!(node = name, "Removed soft taints that nothing maintains");
    }
    Ok(())
}
