//! virt-handler and the guests behind it: a scheduled VM runs, and a handed-off migration is copied.
//!
//! This part is played beside KubeVirt's real controllers too, so it writes all that they wait for.

use std::collections::HashMap;
use std::time::Instant;

use serde_json::{Value, json};

use super::objects::{EVICTION_SOURCE, Kind, Object, World, now};
use super::vm::NOT_MIGRATABLE;
use super::{Fault, Shared};
use crate::builders::merge;

#[derive(Default)]
pub struct Handler {
    /// When each running migration began to copy memory. The API's timestamps are too coarse.
    copying_since: HashMap<String, Instant>,
}

impl Handler {
    pub async fn reconcile(&mut self, shared: &Shared, world: &World, vmi: &Object) -> kube::Result<()> {
        let Some(changes) = self.next_step(shared, world, vmi) else {
            return end_idle_launcher(shared, world, vmi).await;
        };
        let mut changed = vmi.clone();
        merge(&mut changed.0, changes);
        end_idle_launcher(shared, world, &shared.objects.replace_vmi(changed).await?).await
    }

    fn next_step(&mut self, shared: &Shared, world: &World, vmi: &Object) -> Option<Value> {
        match vmi.phase() {
            "Scheduled" | "Running" if vmi.is_deleting() => Some(json!({"status": {"phase": "Succeeded"}})),
            "Scheduled" => Some(booted(vmi)),
            "Running" if world.current_pod(vmi).is_none_or(Object::is_deleting) => {
                Some(json!({"status": {"phase": "Failed"}}))
            }
            "Running" => self.migrate(shared, vmi),
            _ => None,
        }
    }

    fn migrate(&mut self, shared: &Shared, vmi: &Object) -> Option<Value> {
        let state = vmi.at("/status/migrationState");
        if state["targetNode"].is_null() || state["completed"] == true {
            return None;
        }
        let settings = shared.settings();
        let fault = settings.faults.get(vmi.name()).copied();
        if state["targetNodeAddress"].is_null() {
            let listening =
                json!({"targetNodeAddress": "127.0.0.1", "targetDirectMigrationNodePorts": {"49152": 0}});
            return (fault != Some(Fault::TargetNeverReady)).then(|| progress(listening));
        }
        if state["startTimestamp"].is_null() {
            return Some(progress(json!({"startTimestamp": now(), "mode": "PreCopy"})));
        }
        if !state["endTimestamp"].is_null() {
            return Some(finished(vmi, json!({})));
        }
        let failed = |reason: &str| json!({"failed": true, "failureReason": reason, "endTimestamp": now()});
        if state["abortRequested"] == true {
            let mut aborted = failed("Live migration aborted");
            aborted["abortStatus"] = "Succeeded".into();
            return Some(finished(vmi, aborted));
        }
        let migration = vmi.text("/status/migrationState/migrationUid");
        let since = self.copying_since.entry(migration.into()).or_insert_with(Instant::now);
        match fault {
            _ if since.elapsed() < settings.copy_time => None,
            Some(Fault::NeverConverges) => None,
            Some(Fault::FailsMidCopy) => Some(finished(vmi, failed("connection reset"))),
            _ => Some(switched_over(vmi)),
        }
    }
}

fn booted(vmi: &Object) -> Value {
    // virt-controller's patches test the old value, which must have the nulls that Go would write.
    let mut migratable = json!({"type": "LiveMigratable", "status": "True", "lastProbeTime": null, "lastTransitionTime": null});
    if vmi.annotation(NOT_MIGRATABLE).is_some() {
        merge(&mut migratable, json!({"status": "False", "reason": "DisksNotLiveMigratable"}));
    }
    let conditions = [vmi.items("/status/conditions"), &[migratable]].concat();
    json!({"status": {
        "phase": "Running", "conditions": conditions, "migrationMethod": "LiveMigration", "selinuxContext": "none",
    }})
}

fn progress(state: Value) -> Value {
    json!({"status": {"migrationState": state}})
}

/// The guest runs on the target, with any memory that was hot-plugged. `completed` is a later write.
fn switched_over(vmi: &Object) -> Value {
    let (node, memory) = (vmi.at("/status/migrationState/targetNode"), vmi.at("/spec/domain/memory/guest"));
    let mut conditions = vmi.items("/status/conditions").to_vec();
    conditions.retain(|condition| condition["type"] != "HotMemoryChange");
    let mut changes = json!({
        "metadata": {"labels": {"kubevirt.io/nodeName": node}},
        "status": {
            "nodeName": node,
            "evacuationNodeName": null,
            "conditions": conditions,
            "memory": {"guestRequested": memory, "guestCurrent": memory},
            "migrationState": {
                "endTimestamp": now(), "targetNodeDomainDetected": true, "targetNodeDomainReadyTimestamp": now(),
            },
        },
    });
    if vmi.annotation(EVICTION_SOURCE).is_some() {
        changes["metadata"]["annotations"] = json!({EVICTION_SOURCE: null});
    }
    changes
}

fn finished(vmi: &Object, mut state: Value) -> Value {
    const TARGET: &str = "kubevirt.io/migrationTargetNodeName";
    state["completed"] = true.into();
    let mut changes = progress(state);
    if vmi.label(TARGET).is_some() {
        changes["metadata"] = json!({"labels": {TARGET: null}});
    }
    changes
}

/// After a migration, the launcher that has no guest exits.
async fn end_idle_launcher(shared: &Shared, world: &World, vmi: &Object) -> kube::Result<()> {
    let state = vmi.at("/status/migrationState");
    let (name, phase) = match state["failed"] == true {
        true => (&state["targetPod"], "Failed"),
        false => (&state["sourcePod"], "Succeeded"),
    };
    let is_idle =
        |pod: &&Object| name == pod.name() && pod.at("/spec/nodeName") != vmi.at("/status/nodeName");
    let Some(pod) = world.live_launchers(vmi).find(is_idle).filter(|_| state["completed"] == true) else {
        return Ok(());
    };
    let not_ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": now()});
    let status = json!({"phase": phase, "conditions": [not_ready], "containerStatuses": null});
    shared.objects.patch_status(Kind::Pod, pod, status).await
}
