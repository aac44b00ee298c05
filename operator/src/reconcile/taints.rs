//! Writes to nodes.

use descheduler_core::plan::SoftTaint;
use descheduler_runtime::{client, taints::set_taints};
use k8s_openapi::api::core::v1::Taint;
use kube::Client;
use tracing::info;

use super::{Error, failed_to};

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
