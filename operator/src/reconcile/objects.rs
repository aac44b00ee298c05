//! Writes to the objects that the operator manages. None is sent if the facts show that it is not needed.

use descheduler_runtime::client;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, ValidationDirective},
};
use serde_json::{Value, json};
use tracing::info;

use super::{Context, Error, failed_to};
use crate::{
    catalog::{self, Id, MANAGED_BY, kinds},
    facts::{self, Facts},
    finding::Finding,
    psi,
    render::Object,
    rollout::Rollout,
};

/// The facts of one pass, which its own writes keep up to date.
pub struct Objects<'a> {
    pub context: &'a Context,
    pub facts: Facts,
    /// A failed step stops no other: above all, not the one that ends evictions.
    failures: Vec<String>,
}

impl<'a> Objects<'a> {
    pub fn new(context: &'a Context, facts: Facts) -> Self {
        Self { context, facts, failures: Vec::new() }
    }

    pub fn note(&mut self, result: Result<(), Error>) {
        self.failures.extend(result.err().map(|error| error.to_string()));
    }

    pub fn failure_count(&self) -> usize {
        self.failures.len()
    }

    /// All that was noted.
    pub fn failure(&self) -> Option<Finding> {
        (!self.failures.is_empty()).then(|| Finding::new("RequestFailed", self.failures.join("; ")))
    }

    pub async fn apply(&mut self, object: &Object) -> Result<(), Error> {
        let id = object.id;
        match self.facts.object(id) {
            Some(live) if object.matches(live) => return Ok(()),
            Some(live) if self.needs_adopting(id, live) => self.adopt(id).await?,
            _ => {}
        }
        self.disown(id).await?;
        let params = PatchParams::apply(crate::NAME).force().validation(ValidationDirective::Strict);
        self.patch(id, "apply", &params, Patch::Apply(object.typed())).await
    }

    pub async fn create(&mut self, object: &Object) -> Result<(), Error> {
        let (id, api) = (object.id, self.api(object.id));
        let body = serde_json::from_value(object.typed()).map_err(kube::Error::SerdeError);
        match async { api.create(&PostParams::default(), &body?).await }.await {
            Ok(written) => self.remember(id, "create", written),
            // The watch is about to show it.
            Err(error) if client::status_code(&error) == Some(409) => {}
            Err(error) => return Err(failed_to(format!("create {id}"))(error)),
        }
        Ok(())
    }

    /// Takes the resource off the owners of an object that is to outlive it. Red Hat's operator names that
    /// owner even on cluster-scoped objects, which are then never collected.
    pub async fn disown(&mut self, id: Id) -> Result<(), Error> {
        if catalog::goes_with_the_resource(id) || !self.facts.metadata(id).is_some_and(|it| is_owned(&it)) {
            return Ok(());
        }
        self.merge(id, "disown", json!({"metadata": {"ownerReferences": null}})).await
    }

    pub async fn scale_to_zero(&mut self) -> Result<(), Error> {
        if !Rollout::of(&self.facts).is_scaled_up() {
            return Ok(());
        }
        self.merge(catalog::DEPLOYMENT, "stop", json!({"spec": {"replicas": 0}})).await
    }

    /// Leaves alone a namesake that is someone else's.
    pub async fn delete(&self, id: Id) -> Result<(), Error> {
        let Some(live) = self.facts.metadata(id) else { return Ok(()) };
        // Red Hat's operator gives its ServiceMonitor no owner.
        let left_to_us = is_owned(&live) || catalog::RETIRED.contains(&id) || id == catalog::SERVICE_MONITOR;
        if !(is_labelled(&live) || left_to_us) || live.deletion_timestamp.is_some() {
            return Ok(());
        }
        match self.api(id).delete(id.name, &DeleteParams::background()).await {
            Ok(_) => info!(v = 2, object = %id, "Deleted"),
            Err(error) if client::status_code(&error) == Some(404) => {}
            Err(error) => return Err(failed_to(format!("delete {id}"))(error)),
        }
        Ok(())
    }

    /// Returns whether it was this call that created it.
    pub async fn create_machine_config(&mut self, role: &str) -> Result<bool, Error> {
        let (name, config) = (psi::config_name(role), psi::own_config(role));
        let api = kinds::MACHINE_CONFIG.api(&self.context.client, "");
        let object =
            serde_json::from_value(psi::manifest(role, &config.labels)).map_err(kube::Error::SerdeError);
        match async { api.create(&PostParams::default(), &object?).await }.await {
            Ok(_) => {
                self.context.watches.remember(&mut self.facts, |it| &mut it.machine_configs, &name, config)
            }
            Err(error) if client::status_code(&error) == Some(409) => return Ok(false),
            Err(error) => return Err(failed_to(format!("create MachineConfig {name}"))(error)),
        }
        Ok(true)
    }

    fn needs_adopting(&self, id: Id, live: &Value) -> bool {
        let inherited = id == catalog::DEPLOYMENT && Rollout::of(&self.facts).is_inherited();
        inherited || !self.facts.metadata(id).is_some_and(|it| is_labelled(&it)) && live["spec"].is_object()
    }

    /// Server-side apply keeps the fields of other managers, such as the volumes of the Go descheduler.
    /// Making the whole spec ours first lets the next apply remove what we do not render.
    async fn adopt(&mut self, id: Id) -> Result<(), Error> {
        let live = self.api(id).get(id.name).await.map_err(failed_to(format!("read {id}")))?;
        let mut spec = json!({});
        for entry in live.metadata.managed_fields.into_iter().flatten() {
            unite(&mut spec, &entry.fields_v1.unwrap_or_default().0["f:spec"]);
        }
        let ours = ManagedFieldsEntry {
            manager: Some(crate::NAME.into()),
            operation: Some("Apply".into()),
            api_version: Some(id.kind.resource().api_version),
            fields_type: Some("FieldsV1".into()),
            fields_v1: Some(FieldsV1(json!({"f:spec": spec}))),
            ..Default::default()
        };
        self.merge(id, "adopt", json!({"metadata": {"managedFields": [ours]}})).await
    }

    pub async fn merge(&mut self, id: Id, verb: &str, patch: Value) -> Result<(), Error> {
        let params = PatchParams { field_manager: Some(crate::NAME.to_owned()), ..PatchParams::default() };
        self.patch(id, verb, &params, Patch::Merge(patch)).await
    }

    async fn patch(
        &mut self,
        id: Id,
        verb: &str,
        params: &PatchParams,
        patch: Patch<Value>,
    ) -> Result<(), Error> {
        let written = self.api(id).patch(id.name, params, &patch).await;
        self.remember(id, verb, written.map_err(failed_to(format!("{verb} {id}")))?);
        Ok(())
    }

    fn remember(&mut self, id: Id, verb: &str, written: DynamicObject) {
        info!(v = 2, object = %id, action = verb, "Wrote");
        let written = facts::manifest(written);
        self.context.watches.remember(
            &mut self.facts,
            |it| it.objects.entry(id).or_default(),
            id.name,
            written,
        );
    }

    fn api(&self, id: Id) -> Api<DynamicObject> {
        id.kind.api(&self.context.client, &self.facts.namespace)
    }
}

/// By a KubeDescheduler.
fn is_owned(live: &ObjectMeta) -> bool {
    live.owner_references.iter().flatten().any(|owner| owner.kind == kinds::KUBE_DESCHEDULER.name)
}

pub fn is_labelled(live: &ObjectMeta) -> bool {
    live.labels.as_ref().and_then(|labels| labels.get(MANAGED_BY)).is_some_and(|name| name == crate::NAME)
}

/// The union of two sets of managed fields, which are trees of keys.
fn unite(all: &mut Value, more: &Value) {
    for (key, below) in more.as_object().into_iter().flatten() {
        if all[key].is_null() {
            all[key] = json!({});
        }
        unite(&mut all[key], below);
    }
}
