//! What a person writes to let moves go or to hold them: approvals, levels and the pause.

use anyhow::{Context, Result, bail, ensure};
use descheduler_core::model::{AUTOMATION, Key, Kind, Level};
use descheduler_core::plan::Move;
use descheduler_core::resource::{ApprovalSpec, MoveApproval, NAME};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Client;
use serde_json::{Value, json};

use crate::api;

/// Each conflict means that somebody else has written, as the operator does for the status.
const ATTEMPTS: usize = 20;

/// A pause that was already there, and outlasts the one that was asked for.
pub struct LongerPause {
    pub until: Timestamp,
    pub reason: Option<String>,
}

pub async fn approve(client: &Client, namespace: &str, planned: &Move, expires: Timestamp) -> Result<()> {
    let spec = ApprovalSpec {
        vm: None,
        // As the API server knows the user. An admission policy may then vouch for it.
        approved_by: api::review::user_name(client).await.ok().flatten(),
        id: Some(planned.id.to_string()),
        pod: Some(planned.pod.to_string()),
        target: planned.target.as_deref().map(str::to_owned),
        expires: Some(Time(expires)),
    };
    let mut approval = MoveApproval::new("", spec);
    // An earlier approval of the same move may have been used, or have expired.
    (approval.metadata.name, approval.metadata.generate_name) = (None, Some(format!("{}-", planned.id)));
    let path = api::kind_path(Kind::MoveApproval, namespace);
    match api::write(client, Method::POST, &path, &json!(approval)).await {
        Ok(_) => Ok(()),
        Err(error) if error.code() == Some(404) => {
            bail!("the cluster has no MoveApproval; apply manifests/chart/crds/moveapprovals.yaml")
        }
        Err(error) => Err(error).with_context(|| format!("cannot approve {}", planned.id)),
    }
}

pub async fn withdraw(client: &Client, approval: &Key) -> Result<()> {
    let path = api::key_path(Kind::MoveApproval, approval);
    api::delete(client, &path, &json!({})).await.context("cannot withdraw the approval")
}

/// `kind` is that of a VirtualMachine or of an instance. `None` takes its own level away.
pub async fn set_level(client: &Client, kind: Kind, vm: &Key, level: Option<Level>) -> Result<()> {
    // Of a label and an annotation the stricter would count.
    let patch = json!({"metadata": {
        "labels": {AUTOMATION: level.map(|level| level.to_string())},
        "annotations": {AUTOMATION: null},
    }});
    let written = api::write(client, Method::PATCH, &api::key_path(kind, vm), &patch).await;
    written.map(drop).with_context(|| format!("cannot set the level of {vm}"))
}

/// It never shortens a pause.
pub async fn pause(
    client: &Client,
    namespace: &str,
    until: Timestamp,
    reason: Option<&str>,
) -> Result<Option<LongerPause>> {
    let name = Key::new(namespace, NAME);
    let mut attempt = 1;
    let spec = loop {
        let resource = api::get::<Value>(client, &api::key_path(Kind::KubeDescheduler, &name)).await;
        let resource = resource.with_context(|| format!("cannot read KubeDescheduler {name}"))?;
        let present = resource["spec"]["pausedUntil"].as_str().and_then(|text| text.parse().ok());
        if let Some(later) = present.filter(|present| until < *present) {
            let reason = resource["spec"]["pauseReason"].as_str().map(str::to_owned);
            return Ok(Some(LongerPause { until: later, reason }));
        }
        // Somebody else may be pausing at this moment.
        let patch = json!({
            "metadata": {"resourceVersion": resource["metadata"]["resourceVersion"]},
            "spec": {"pausedUntil": until, "pauseReason": reason},
        });
        match change(client, &name, &patch).await {
            Err(error) if is_conflict(&error) && attempt < ATTEMPTS => attempt += 1,
            changed => break changed?,
        }
    };
    // An older schema drops what it does not know, without a word.
    ensure!(
        spec["pausedUntil"].is_string(),
        "this operator cannot pause; upgrade it, or set Predictive mode"
    );
    Ok(None)
}

/// Returns the spec as it is afterwards.
pub async fn resume(client: &Client, namespace: &str) -> Result<Value> {
    let patch = json!({"spec": {"pausedUntil": null, "pauseReason": null}});
    change(client, &Key::new(namespace, NAME), &patch).await
}

async fn change(client: &Client, name: &Key, patch: &Value) -> Result<Value> {
    let reply = api::write(client, Method::PATCH, &api::key_path(Kind::KubeDescheduler, name), patch).await;
    let reply = reply.with_context(|| format!("cannot change KubeDescheduler {name}"))?;
    Ok(serde_json::from_slice::<Value>(&reply)?["spec"].take())
}

fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref::<api::Error>().is_some_and(|error| error.code() == Some(409))
}
