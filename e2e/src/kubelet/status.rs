//! The pod status that a kubelet would write.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

#[derive(Clone, PartialEq)]
pub(super) enum State {
    /// Something that the container needs is missing.
    Blocked(String),
    Running {
        ready: bool,
    },
    Restarting {
        exit_code: i32,
    },
    Finished {
        exit_code: i32,
    },
}

pub(super) fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string()
}

/// A strategic merge patch that puts all the pod's containers in `state`.
pub(super) fn patch(pod: &Pod, state: &State, restarts: u32, address: Option<Ipv4Addr>) -> Value {
    let now = now();
    let waiting = |reason: &str, message: &str| json!({"waiting": {"reason": reason, "message": message}});
    let terminated = |code: i32| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}})
    };
    let (phase, container_state) = match state {
        State::Blocked(why) => ("Pending", waiting("CreateContainerConfigError", why)),
        State::Running { .. } => ("Running", json!({"running": {"startedAt": now}})),
        State::Restarting { exit_code } => {
            ("Running", waiting("CrashLoopBackOff", &format!("exit code {exit_code}")))
        }
        State::Finished { exit_code: 0 } => ("Succeeded", terminated(0)),
        State::Finished { exit_code } => ("Failed", terminated(*exit_code)),
    };
    let ready = *state == State::Running { ready: true };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({
            "name": container.name, "image": container.image, "imageID": "", "state": container_state,
            "ready": ready, "started": matches!(state, State::Running { .. }), "restartCount": restarts,
        })
    });
    let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    let mut patch = json!({
        "metadata": {"uid": pod.metadata.uid},
        "status": {
            "phase": phase,
            "conditions": [condition("Initialized", true), condition("ContainersReady", ready), condition("Ready", ready)],
            "containerStatuses": containers.collect::<Vec<_>>(),
        },
    });
    if pod.status.as_ref().is_none_or(|status| status.start_time.is_none()) {
        patch["status"]["startTime"] = json!(now);
    }
    if let Some(address) = address {
        patch["status"]["podIP"] = json!(address);
    }
    patch
}
