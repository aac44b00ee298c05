//! The requests that move a workload or call a move off. Each is sent once.

use descheduler_core::model::{GROUND, Key, Kind};
use descheduler_core::plan::{Method, Move};
use descheduler_core::reason::for_tenant;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use crate::api;

const MIGRATION: Kind = Kind::VirtualMachineInstanceMigration;
/// KubeVirt ranks evictions that name this requester below node drains.
const REQUESTER: &str = "sigs.k8s.io/descheduler";
/// The API server makes every UID itself, and makes only UUIDs.
const NO_PODS_UID: &str = "never-stop-a-virtual-machine";

pub async fn evict(
    client: &Client,
    made: &Move,
    method: Method,
    grace_seconds: Option<u32>,
) -> Result<(), api::Error> {
    let path = api::key_path(Kind::Pod, &made.pod) + "/eviction";
    api::write(client, http::Method::POST, &path, &eviction(made, method, grace_seconds)).await.map(drop)
}

/// A VM's eviction carries a precondition that cannot hold. KubeVirt's webhook is asked before it is
/// tested, and starts the migration. If the webhook is down or lets it through, the VM runs on.
fn eviction(made: &Move, method: Method, grace_seconds: Option<u32>) -> Value {
    let uid = if method.migrates() { NO_PODS_UID } else { &made.uid };
    json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": made.pod.namespace, "name": made.pod.name, "annotations": annotations(made)},
        "deleteOptions": {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": uid}},
    })
}

fn annotations(made: &Move) -> Value {
    let reason = for_tenant(&made.reason, &made.pod.namespace);
    let reason = format!("triggered by {}/{}: {reason}", made.profile, made.strategy);
    json!({"requested-by": REQUESTER, "reason": reason, GROUND: made.ground()})
}

/// We name a migration ourselves, so that it can be followed even if the reply is lost.
pub fn migration_name(now: Timestamp) -> String {
    format!("descheduler-{:x}", now.as_nanosecond())
}

pub async fn migrate(client: &Client, made: &Move, name: &str, hostname: &str) -> Result<(), api::Error> {
    let migration = json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstanceMigration",
        "metadata": {"name": name, "annotations": annotations(made)},
        "spec": {"vmiName": made.workload.name, "addedNodeSelector": {"kubernetes.io/hostname": hostname}},
    });
    // Otherwise a KubeVirt before 1.6 would drop the selector, and the VM would land anywhere.
    let path = api::kind_path(MIGRATION, &made.pod.namespace) + "?fieldValidation=Strict";
    api::write(client, http::Method::POST, &path, &migration).await.map(drop)
}

/// Whether [`migrate`] failed as it would for any VM: KubeVirt is too old, or we lack the right.
pub fn cannot_aim(error: &api::Error) -> bool {
    match error {
        api::Error::Status { code: 400, message } => {
            message.contains(r#"unknown field "spec.addedNodeSelector""#)
        }
        api::Error::Status { code: 403, message } => message.contains("cannot create resource"),
        _ => false,
    }
}

/// Deleting an unfinished migration aborts it.
pub async fn abort(client: &Client, migration: &Key, uid: &str) -> Result<(), api::Error> {
    let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}});
    api::delete(client, &api::key_path(MIGRATION, migration), &options).await
}

/// Clears the mark by which KubeVirt would try for ever to move `vm` off `node`. KubeVirt has this
/// from 1.7.
pub async fn unmark(client: &Client, vm: &Key, node: &str) -> Result<(), api::Error> {
    let vm = api::object_path(
        "/apis/subresources.kubevirt.io/v1",
        &vm.namespace,
        "virtualmachineinstances",
        &vm.name,
    );
    api::write(client, http::Method::PUT, &(vm + "/evacuate/cancel"), &json!({"evacuationNodeName": node}))
        .await
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ordinary_eviction_names_its_pods_uid() {
        let made: Move = serde_json::from_value(json!({
            "pod": "a/b", "uid": "u1", "workload": {"namespace": "a", "kind": "Pod", "name": "b"},
            "node": "n1", "method": "evict", "profile": "p", "strategy": "s", "reason": "",
        }))
        .unwrap();
        let uid = |method| eviction(&made, method, None)["deleteOptions"]["preconditions"]["uid"].clone();
        assert_eq!(
            [Method::Evict, Method::Evacuate, Method::Migrate].map(uid),
            ["u1", NO_PODS_UID, NO_PODS_UID]
        );
    }

    #[test]
    fn a_webhooks_denial_is_no_reason_to_evict_instead() {
        let verdict = |code, message: &str| cannot_aim(&api::Error::Status { code, message: message.into() });
        assert!(verdict(400, r#"strict decoding error: unknown field "spec.addedNodeSelector""#));
        assert!(verdict(403, r#"User "u" cannot create resource "virtualmachineinstancemigrations""#));
        assert!(!verdict(400, "admission webhook denied the request: in-flight migration detected"));
        assert!(!verdict(403, "admission webhook denied the request: change freeze"));
    }
}
