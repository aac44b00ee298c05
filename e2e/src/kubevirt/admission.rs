//! The answers of KubeVirt's admission webhooks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::{Path, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use http::StatusCode;
use serde_json::{Value, json};

use super::objects::{self, CONTROLLER, DOMAIN, EVICTION_SOURCE, FINALIZER, Kind, Object};
use super::record::Eviction;
use super::webhooks::PROBE;
use super::{Release, Shared, Webhook, defaults, steering};

pub fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/evictions/{registration}", post(review_eviction))
        .route("/instances/mutate", post(defaults::mutate_instance))
        .route("/launchers/steer", post(steering::steer_launcher))
        .route("/migrations/mutate", post(mutate_migration))
        .route("/migrations/validate", post(review_migration))
        .with_state(shared)
}

pub struct Denial {
    code: u16,
    message: String,
}

type Admission = Result<(), Denial>;

pub fn deny(code: u16, message: impl Into<String>) -> Denial {
    Denial { code, message: message.into() }
}

pub fn answer(review: &Object, admission: Admission) -> Value {
    let mut response = json!({"uid": review.text("/request/uid"), "allowed": admission.is_ok()});
    if let Err(Denial { code, message }) = admission {
        response["status"] = json!({"code": code, "message": message});
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

/// Allows the request, with each value set at its JSON pointer.
pub fn patched<'a>(review: &Object, changes: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let patch: Value =
        changes.into_iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value})).collect();
    let mut answer = answer(review, Ok(()));
    answer["response"]["patchType"] = "JSONPatch".into();
    answer["response"]["patch"] = base64::prelude::BASE64_STANDARD.encode(patch.to_string()).into();
    answer
}

async fn review_eviction(
    Path(registration): Path<u32>,
    State(shared): State<Arc<Shared>>,
    Json(review): Json<Object>,
) -> Result<Json<Value>, StatusCode> {
    let (namespace, name) = (review.text("/request/namespace"), review.text("/request/name"));
    if name == PROBE {
        shared.probed.store(registration, Ordering::SeqCst);
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    let pod = shared.objects.get(Kind::Pod, namespace, name).await.ok();
    if !is_dry_run(&review) {
        let precondition = review.at("/request/object/deleteOptions/preconditions/uid").as_str();
        shared.record().evictions.push(Eviction {
            pod: name.into(),
            vm: pod.as_ref().and_then(|pod| pod.annotation(DOMAIN)).unwrap_or_default().into(),
            could_delete: pod.as_ref().is_some_and(|pod| precondition.is_none_or(|uid| uid == pod.uid())),
        });
    }
    let webhook = shared.settings().webhook;
    let admission = match (webhook, pod) {
        (Webhook::Down | Webhook::DownFailingOpen, _) => return Err(StatusCode::SERVICE_UNAVAILABLE),
        (Webhook::Blind, _) | (_, None) => Ok(()),
        // The real webhook is asked at the same time, and decides.
        _ if shared.real.is_some() => Ok(()),
        (_, Some(pod)) => match pod.label("kubevirt.io") {
            Some("hotplug-disk") => evict_attachment(&shared, &pod).await,
            Some("virt-launcher") if !pod.is_finished() => evict_launcher(&shared, &pod, &review).await,
            _ => Ok(()),
        },
    };
    Ok(Json(answer(&review, admission)))
}

fn is_dry_run(review: &Object) -> bool {
    review.at("/request/dryRun") == true || review.text("/request/object/deleteOptions/dryRun/0") == "All"
}

async fn evict_attachment(shared: &Shared, pod: &Object) -> Admission {
    let (namespace, owner) = (pod.namespace(), pod.text("/metadata/ownerReferences/0/name"));
    let Ok(launcher) = shared.objects.get(Kind::Pod, namespace, owner).await else { return Ok(()) };
    let Some(vm) = launcher.annotation(DOMAIN).filter(|_| !launcher.is_finished()) else { return Ok(()) };
    match shared.objects.get(Kind::Vmi, namespace, vm).await {
        Ok(_) => Err(deny(
            429,
            format!("cannot evict hotplug pod: {} associated with running vmi: {vm}", pod.name()),
        )),
        Err(_) => Ok(()),
    }
}

async fn evict_launcher(shared: &Shared, pod: &Object, review: &Object) -> Admission {
    let Some(name) = pod.annotation(DOMAIN) else { return Ok(()) };
    let unreadable = |error| deny(429, format!("kubevirt failed getting the vmi: {error}"));
    let vmi = shared.objects.get(Kind::Vmi, pod.namespace(), name).await.map_err(unreadable)?;
    let config = objects::config(&shared.objects).await.map_err(unreadable)?;
    match (objects::eviction_strategy(&vmi, &config), objects::is_migratable(&vmi)) {
        ("External", _) | ("LiveMigrate" | "LiveMigrateIfPossible", true) => {}
        ("LiveMigrate", false) => {
            let message =
                format!("VMI {name} is configured with an eviction strategy but is not live-migratable");
            return Err(deny(429, message));
        }
        _ => return Ok(()),
    }

    let release = shared.settings().release;
    let triggered = format!("Eviction triggered evacuation of VMI \"{}/{name}\"", pod.namespace());
    let node = pod.text("/spec/nodeName");
    let refusal = if objects::is_marked(&vmi) {
        Some(format!("Evacuation in progress: {triggered}"))
    } else {
        (vmi.text("/status/nodeName") != node).then(|| "Eviction request for target Pod".to_owned())
    };
    if let Some(refusal) = refusal {
        // Before 1.5 the refusal is left to KubeVirt's own budget.
        return if release == Release::V1_4 { Ok(()) } else { Err(deny(429, refusal)) };
    }

    if !is_dry_run(review) {
        let mut mark = json!({"status": {"evacuationNodeName": node}});
        let requester = review.text("/request/object/metadata/annotations/requested-by");
        if release == Release::Current && requester == "sigs.k8s.io/descheduler" {
            mark["metadata"] = json!({"annotations": {EVICTION_SOURCE: "descheduler"}});
        }
        let failed = |error| deny(429, format!("kubevirt failed marking the vmi for eviction: {error}"));
        shared.objects.patch(Kind::Vmi, &vmi, mark).await.map_err(failed)?;
    }
    Err(deny(429, triggered))
}

/// The API server refuses the label if the VM's name is over 63 characters, so that VM never migrates.
async fn mutate_migration(Json(review): Json<Object>) -> Json<Value> {
    let mut labels = review.at("/request/object/metadata/labels").clone();
    labels["kubevirt.io/vmi-name"] = review.text("/request/object/spec/vmiName").into();
    Json(patched(&review, [("/metadata/labels", labels), ("/metadata/finalizers", json!([FINALIZER]))]))
}

async fn review_migration(State(shared): State<Arc<Shared>>, Json(review): Json<Object>) -> Json<Value> {
    let admission = if review.text("/request/operation") == "CREATE" {
        create_migration(&shared, &review).await
    } else if review.at("/request/object/spec") != review.at("/request/oldObject/spec") {
        Err(deny(422, "update of Migration object's spec is restricted"))
    } else {
        Ok(())
    };
    Json(answer(&review, admission))
}

async fn create_migration(shared: &Shared, review: &Object) -> Admission {
    let (namespace, name) = (review.text("/request/namespace"), review.text("/request/object/spec/vmiName"));
    if name.is_empty() {
        return Err(deny(422, "vmiName is missing"));
    }
    let from_controller = review.text("/request/options/fieldManager") == CONTROLLER;
    if !review.at("/request/object/spec/priority").is_null() && !from_controller {
        return Err(deny(422, "only virt-controller is allowed to set priority field"));
    }
    let missing = |_| deny(400, format!("the VMI \"{namespace}/{name}\" does not exist"));
    let vmi = shared.objects.get(Kind::Vmi, namespace, name).await.map_err(missing)?;
    if vmi.is_finished() {
        return Err(deny(400, "Cannot migrate VMI in finalized state."));
    }
    if vmi.has_condition("LiveMigratable", "False") {
        return Err(deny(400, "Cannot migrate VMI, Reason: DisksNotLiveMigratable"));
    }
    let migrations =
        shared.objects.list(Kind::Migration).await.map_err(|error| deny(400, error.to_string()))?;
    match migrations.iter().find(|other| objects::is_migration_of(other, &vmi) && !other.is_finished()) {
        Some(other) => Err(deny(400, format!("in-flight migration detected: {}", other.uid()))),
        None => Ok(()),
    }
}
