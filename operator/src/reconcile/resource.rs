//! Writes to the KubeDescheduler itself. Each is refused if the resource has changed meanwhile.

use descheduler_core::{policy::content_hash, resource::Status};
use descheduler_runtime::{client, event::Notice};
use jiff::Timestamp;
use kube::{
    Api, Client, Resource as _, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{Error, failed_to};
use crate::{
    catalog::kinds,
    status::{
        self,
        events::{self, Event},
    },
};

/// Earlier releases set this one.
const FINALIZER: &str = "descheduler.openshift.io/cleanup";
/// Holds the hash of the spec as it was when we took the resource over. It stays, so that an edit which is
/// undone, such as an emergency stop, adopts nothing.
const INHERITED_SPEC: &str = "descheduler.openshift.io/inherited-spec";
/// Our own write is no edit, and neither is a pause or a freeze, whose end would otherwise bring a reboot.
const NO_EDITS: [&str; 4] = ["observedConfig", "pausedUntil", "pauseReason", "windows"];

/// Held untyped, so that a stored resource which breaks the schema can still be told so.
pub struct Resource {
    client: Client,
    object: DynamicObject,
}

impl Resource {
    pub fn new(client: &Client, object: DynamicObject) -> Self {
        Self { client: client.clone(), object }
    }

    pub fn meta(&self) -> &kube::api::ObjectMeta {
        &self.object.metadata
    }

    pub fn spec(&self) -> &Value {
        &self.object.data["spec"]
    }

    pub fn status(&self) -> Status {
        Status::deserialize(&self.object.data["status"]).unwrap_or_default()
    }

    pub fn is_inherited(&self) -> bool {
        self.object.annotations().get(INHERITED_SPEC) == Some(&self.spec_hash())
    }

    /// Must come before any other write, since those erase the signs of another operator.
    pub async fn note_takeover(&mut self, foreign_deployment: bool) -> Result<(), Error> {
        let status = Option::<Status>::deserialize(&self.object.data["status"]);
        let found = foreign_deployment || !status.is_ok_and(|it| it.as_ref().is_none_or(status::is_ours));
        if !found || self.is_inherited() {
            return Ok(());
        }
        self.patch(json!({"metadata": {"annotations": {INHERITED_SPEC: self.spec_hash()}}})).await
    }

    pub async fn drop_finalizer(&mut self) -> Result<(), Error> {
        let (ours, others): (Vec<_>, Vec<_>) =
            self.object.finalizers().iter().partition(|it| *it == FINALIZER);
        if ours.is_empty() {
            return Ok(());
        }
        let patch = json!({"metadata": {"finalizers": others}});
        self.patch(patch).await
    }

    /// Leaves the rest of the spec as its author wrote it.
    pub async fn observe(&mut self, serving_info: Value) -> Result<(), Error> {
        if self.spec()["observedConfig"]["servingInfo"] == serving_info {
            return Ok(());
        }
        self.patch(json!({"spec": {"observedConfig": {"servingInfo": serving_info}}})).await
    }

    /// Writes only a change, and publishes the news in it.
    pub async fn set_status(&mut self, new: Status) -> Result<(), Error> {
        let old = self.status();
        if old == new {
            return Ok(());
        }
        let mut object = self.object.clone();
        object.data["status"] = json!(new);
        let written = self.api().replace_status(&object.name_any(), &PostParams::default(), &object).await;
        self.keep(written, "write the status")?;
        for event in events::between(&old, &new) {
            self.publish(event).await;
        }
        Ok(())
    }

    /// An event is a courtesy, so a failure to write it fails nothing.
    pub async fn publish(&self, Event { warning, reason, note }: Event) {
        info!(reason, note, "Event");
        let notice = Notice {
            reporter: crate::NAME,
            action: "Reconcile",
            is_warning: warning,
            reason: &reason,
            note: &note,
        };
        let event =
            notice.event(self.object.object_ref(&kinds::KUBE_DESCHEDULER.resource()), Timestamp::now());
        let api = Api::namespaced(self.client.clone(), self.namespace());
        if let Err(error) = api.create(&PostParams::default(), &event).await {
            warn!(err = client::describe(&error), "Cannot publish an event");
        }
    }

    fn spec_hash(&self) -> String {
        let mut fields = self.spec().as_object().cloned().unwrap_or_default();
        fields.retain(|key, _| !NO_EDITS.contains(&key.as_str()));
        content_hash(&Value::Object(fields).to_string())
    }

    async fn patch(&mut self, mut patch: Value) -> Result<(), Error> {
        patch["metadata"]["resourceVersion"] = json!(self.object.resource_version());
        let params = PatchParams { field_manager: Some(crate::NAME.to_owned()), ..PatchParams::default() };
        let written = self.api().patch(&self.object.name_any(), &params, &Patch::Merge(patch)).await;
        self.keep(written, "update the KubeDescheduler")
    }

    fn keep(&mut self, written: kube::Result<DynamicObject>, action: &str) -> Result<(), Error> {
        self.object = written.map_err(|error| match client::status_code(&error) {
            Some(404 | 409) => Error::Outdated,
            _ => failed_to(action)(error),
        })?;
        Ok(())
    }

    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn api(&self) -> Api<DynamicObject> {
        kinds::KUBE_DESCHEDULER.api(&self.client, self.namespace())
    }
}
