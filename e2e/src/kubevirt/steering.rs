//! How a test steers KubeVirt's controllers from outside, whether they are real or played.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::admission::{answer, deny, patched};
use super::objects::{DOMAIN, Kind, MIGRATION_UID, Object, seconds_since};
use super::vm::START_ON;
use super::{Fault, Shared};

// KubeVirt reads these on a migration.
pub const SKIP_BACKOFF: &str = "kubevirt.io/func-test-ignore-migration-backoff";
pub const UNSCHEDULABLE_TIMEOUT: &str = "kubevirt.io/migrationUnschedulablePodTimeoutSeconds";

/// Binds a VM's first launcher to the node that the test chose, and gives a target pod its VM's fault.
pub async fn steer_launcher(State(shared): State<Arc<Shared>>, Json(review): Json<Object>) -> Json<Value> {
    let pod = Object(review.at("/request/object").clone());
    let fault = pod.annotation(DOMAIN).and_then(|vm| shared.settings().faults.get(vm).copied());
    let change = match (pod.label(MIGRATION_UID), fault) {
        (None, _) => pod.annotation(START_ON).map(|node| ("/spec/nodeName", json!(node))),
        (_, Some(Fault::StaysPending)) => return Json(answer(&review, Err(deny(400, "held by the test")))),
        (_, Some(Fault::Unschedulable)) => Some(("/spec/nodeSelector/stand-in.test~1nowhere", json!("true"))),
        (_, Some(Fault::TargetNeverStarts)) => Some(("/spec/schedulerName", json!("nobody"))),
        _ => None,
    };
    Json(patched(&review, change))
}

/// Cuts short the waits that the test has no time for.
pub async fn hurry(shared: &Shared, migration: &Object) -> kube::Result<()> {
    let settings = shared.settings().clone();
    let age = seconds_since(migration.at("/metadata/creationTimestamp"));
    let wanted = match migration.phase() {
        "Pending" => (settings.retry_backoff.filter(|backoff| age >= backoff.as_secs_f64()))
            .map(|_| (SKIP_BACKOFF, String::new())),
        "Scheduling" => settings
            .unschedulable_timeout
            .map(|timeout| (UNSCHEDULABLE_TIMEOUT, timeout.as_secs().to_string())),
        _ => None,
    };
    if let Some((key, value)) = wanted.filter(|(key, _)| migration.annotation(key).is_none()) {
        let annotate = json!({"metadata": {"annotations": {key: value}}});
        shared.objects.patch(Kind::Migration, migration, annotate).await?;
    }
    Ok(())
}
