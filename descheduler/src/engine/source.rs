//! The object in which an admin pauses or freezes moves. A watch that has stalled would show a pause up to
//! a minute late, so the object itself is read before each move.

use std::fmt::Display;

use descheduler_core::executor::Fault;
use descheduler_core::model::{Cluster, Key, Kind};
use descheduler_core::plan::HeldBy;
use descheduler_core::policy::Policy;
use descheduler_core::resource::Spec;
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;

use super::{Engine, Obstacle};
use crate::{api, watch};

#[derive(Clone)]
pub enum PolicySource {
    /// The KubeDescheduler of the long-running descheduler, which must stay in Automatic mode.
    Resource(Key),
    /// The KubeDescheduler or ConfigMap that a command found, whose settings must stay as they were.
    Found { origin: String, path: String, settings: Value },
}

impl Engine {
    /// Whether the policy's source says anything against moving that `policy` and the watch do not.
    pub async fn check_source(&self, policy: &Policy) -> Result<(), Obstacle> {
        let Some(source) = &self.source else { return Ok(()) };
        let object = source.read(&self.actuator.client).await?;
        if object["spec"].is_null() {
            return Ok(());
        }
        let spec = Spec::from_value(&object["spec"]).map_err(cannot_tell)?;
        Ok(check_holds(&spec, policy, &self.cache.last_seen(), Timestamp::now())?)
    }
}

impl PolicySource {
    pub fn found(origin: &str, path: String, object: &Value) -> Self {
        Self::Found { origin: origin.to_owned(), path, settings: settings_of(object) }
    }

    async fn read(&self, client: &Client) -> Result<Value, Obstacle> {
        match self {
            Self::Resource(name) => read_resource(client, name).await,
            Self::Found { origin, path, settings } => match api::get(client, path).await {
                Ok(object) if settings_of(&object) == *settings => Ok(object),
                Err(err) if err.code() != Some(404) => {
                    Err(cannot_tell(format_args!("{origin}: {err}")).into())
                }
                _ => Err(Obstacle::Forbidden(format!("{origin} has changed since this command began"))),
            },
        }
    }
}

/// It is listed into a store, which judges it as the watch's store does, also if it is gone.
async fn read_resource(client: &Client, name: &Key) -> Result<Value, Obstacle> {
    let mut resource = Value::Null;
    let keep = |_, json: &str| {
        let object: Value = serde_json::from_str(json).unwrap_or_default();
        if object["metadata"]["name"] == *name.name {
            resource = object;
        }
    };
    let listed = watch::read_once(client, [Kind::KubeDescheduler], &name.namespace, keep).await;
    let listed = listed.map_err(|err| cannot_tell(format_args!("{err:#}")))?;
    match listed.switched_off(name) {
        Some(why) => Err(Obstacle::Forbidden(format!("the KubeDescheduler {name} {why}"))),
        None => Ok(resource),
    }
}

/// A ConfigMap's data, or a resource's spec less its pause, which a command follows as it comes and goes.
fn settings_of(object: &Value) -> Value {
    let Some(mut spec) = object["spec"].as_object().cloned() else { return object["data"].clone() };
    spec.remove("pausedUntil");
    spec.remove("pauseReason");
    spec.into()
}

/// The planner weighs the holds that it knows of, as an evacuation may override them. One that it does not
/// know of yet holds everything.
fn check_holds(spec: &Spec, policy: &Policy, view: &Cluster, now: Timestamp) -> Result<(), Fault> {
    let is_paused = spec.suspension().is_some_and(|pause| now < pause.until);
    let sees_pause = policy.standstill(view, now).is_some_and(|hold| hold.held_by == HeldBy::Pause);
    if is_paused && !sees_pause {
        return Err(Fault::Unavailable("moves are paused, which the watch does not show yet".to_owned()));
    }
    match spec.windows.iter().find(|window| !policy.document().windows.contains(window)) {
        Some(window) => {
            Err(Fault::Unavailable(format!("the window {} is not in the policy yet", window.name)))
        }
        None => Ok(()),
    }
}

fn cannot_tell(why: impl Display) -> Fault {
    Fault::Unavailable(format!("cannot tell whether moves are paused or frozen: {why}"))
}

#[cfg(test)]
mod tests {
    use descheduler_core::framework::Registry;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pause_or_window_that_the_planner_does_not_know_of_holds_every_move() {
        let spec = |mut spec: Value| {
            spec["profiles"] = json!(["AffinityAndTaints"]);
            Spec::from_value(&spec).unwrap()
        };
        let policy = |spec: &Spec| {
            let document = spec.configuration(None).unwrap().policy;
            Policy::from_document(document, &Registry::default()).unwrap().pausing(spec.suspension())
        };
        let may_move = |read: &Spec, known: &Spec| {
            check_holds(read, &policy(known), &Cluster::default(), "2030-01-01T00:00:00Z".parse().unwrap())
                .is_ok()
        };
        let plain = spec(json!({}));
        let paused = spec(json!({"pausedUntil": "2031-01-01T00:00:00Z"}));
        let frozen =
            spec(json!({"windows": [{"name": "w", "effect": "Deny", "until": "2031-01-01T00:00:00Z"}]}));
        assert!(!may_move(&paused, &plain) && !may_move(&paused, &frozen) && !may_move(&frozen, &plain));
        assert!(may_move(&paused, &paused) && may_move(&frozen, &frozen));
        assert!(may_move(&spec(json!({"pausedUntil": "2029-01-01T00:00:00Z"})), &plain));
    }
}
