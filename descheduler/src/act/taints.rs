//! Writes our two soft taints, and nothing else of a node.

use descheduler_core::plan::SoftTaint;
use descheduler_runtime::taints::set_taints;
use k8s_openapi::api::core::v1::Taint;
use kube::Client;
use serde_json::json;

use crate::api;

/// Leaves `node` with just these of our taints.
pub async fn set(client: &Client, node: &str, wanted: &[SoftTaint]) -> Result<(), api::Error> {
    let is_ours = |taint: &Taint| SoftTaint::of(&taint.key, &taint.effect).is_some();
    let wanted = Vec::from_iter(wanted.iter().map(|soft| Taint {
        key: soft.key().into(),
        value: Some(SoftTaint::VALUE.into()),
        effect: SoftTaint::EFFECT.into(),
        time_added: None,
    }));
    let explain = |error| match error {
        kube::Error::Api(status) => api::Error::from_reply(status.code, json!(status).to_string().as_bytes()),
        other => other.into(),
    };
    let written = async { set_taints(client, node, is_ours, &wanted).await.map(drop).map_err(explain) };
    api::within(api::CALL_TIMEOUT, written).await
}
