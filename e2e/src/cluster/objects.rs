//! Reading and writing objects of any kind as JSON.
//!
//! As with kubectl, a `resource` is a plural, followed by its group if that is ambiguous: `pods`,
//! `events.events.k8s.io`. A `key` is `namespace/name`, or the name of a cluster-scoped object.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::{Method, Request};
use serde::Serialize;
use serde_json::{Value, json};

use super::Cluster;
use crate::wait::PATIENCE;
use crate::{Json, text};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Clone)]
pub(super) struct Resource {
    group: String,
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
    has_status: bool,
}

impl Resource {
    fn collection(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        match self.namespaced && !namespace.is_empty() {
            true => format!("/{root}/{}/namespaces/{namespace}/{}", self.api_version, self.plural),
            false => format!("/{root}/{}/{}", self.api_version, self.plural),
        }
    }

    fn object(&self, key: &str) -> String {
        let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
        format!("{}/{name}", self.collection(namespace))
    }
}

/// The HTTP status of an error that came from the API server.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Turns a refusal with this status into `None`.
pub(super) fn unless<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if status_code(&error) == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

/// The items of a gzipped List.
pub fn read_list(path: &str) -> Result<Vec<Value>> {
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {path}"))?;
    let list: Value = serde_json::from_str(&std::io::read_to_string(flate2::read::GzDecoder::new(file))?)?;
    ensure!(!list["items"].items().is_empty(), "{path} lists nothing");
    Ok(list["items"].items().to_vec())
}

impl Cluster {
    /// Creates an object, with strict field validation.
    pub async fn create(&self, object: impl Serialize) -> Result<Value> {
        let object = serde_json::to_value(object)?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let path = self.resource_of(&object).await?.collection(namespace) + "?fieldValidation=Strict";
        let created = self.call(Method::POST, &path, JSON, &object).await?;
        self.await_definition(&created).await?;
        Ok(created)
    }

    /// Creates or updates an object, its status included, by server-side apply.
    pub async fn apply(&self, object: impl Serialize) -> Result<Value> {
        let object = serde_json::to_value(object)?;
        let resource = self.resource_of(&object).await?;
        let (path, options) = (resource.object(&object.key()), "fieldManager=e2e&force=true");
        let mut applied =
            self.call(Method::PATCH, &format!("{path}?{options}"), APPLY_PATCH, &object).await?;
        if resource.has_status && object["status"].is_object() && !is_definition(&object) {
            applied =
                self.call(Method::PATCH, &format!("{path}/status?{options}"), APPLY_PATCH, &object).await?;
        }
        self.await_definition(&applied).await?;
        Ok(applied)
    }

    /// Applies each document of a YAML stream.
    pub async fn apply_yaml(&self, yaml: &str) -> Result<()> {
        for object in serde_saphyr::from_multiple::<Value>(yaml)? {
            self.apply(object).await?;
        }
        Ok(())
    }

    /// Creates the objects of a gzipped List in the folder that `REAL_SCHEMAS` names, such as `kubevirt`.
    pub async fn install_real_schemas(&self, name: &str) -> Result<()> {
        let folder = std::env::var("REAL_SCHEMAS").context("REAL_SCHEMAS must name the folder of schemas")?;
        for definition in &read_list(&format!("{folder}/{name}.json.gz"))? {
            let path = self.resource_of(definition).await?.collection("");
            self.await_definition(&self.call(Method::POST, &path, JSON, definition).await?).await?;
        }
        Ok(())
    }

    pub async fn get(&self, resource: &str, key: &str) -> Result<Value> {
        self.call(Method::GET, &self.resource(resource).await?.object(key), JSON, &Value::Null).await
    }

    /// The object, if it exists.
    pub async fn find(&self, resource: &str, key: &str) -> Result<Option<Value>> {
        unless(404, self.get(resource, key).await)
    }

    /// The objects in a namespace, or in all of them for `""`.
    pub async fn list(&self, resource: &str, namespace: &str) -> Result<Vec<Value>> {
        let path = self.resource(resource).await?.collection(namespace);
        let mut list = self.call(Method::GET, &path, JSON, &Value::Null).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, resource: &str, key: &str, patch: Value) -> Result<Value> {
        let path = self.resource(resource).await?.object(key) + "?fieldValidation=Strict";
        self.call(Method::PATCH, &path, MERGE_PATCH, &patch).await
    }

    /// Merges `status` into the status subresource.
    pub async fn patch_status(&self, resource: &str, key: &str, status: Value) -> Result<Value> {
        let path = self.resource(resource).await?.object(key) + "/status";
        self.call(Method::PATCH, &path, MERGE_PATCH, &json!({"status": status})).await
    }

    /// Asks for an object's deletion, if it exists.
    pub async fn delete(&self, resource: &str, key: &str) -> Result<()> {
        let path = self.resource(resource).await?.object(key);
        let options = json!({"propagationPolicy": "Background"});
        unless(404, self.call(Method::DELETE, &path, JSON, &options).await).map(drop)
    }

    /// Whether the API server has this resource now.
    pub async fn serves(&self, resource: &str) -> Result<bool> {
        Ok(self.discover().await?.iter().any(named(resource)))
    }

    /// Sends any request to the API server; a null `body` sends none.
    pub async fn call(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request = Request::builder().method(&method).uri(path).header("content-type", content_type);
        self.client().request(request.body(body)?).await.with_context(|| format!("{method} {path}"))
    }

    async fn resource(&self, name: &str) -> Result<Resource> {
        self.resolve(name, named(name)).await
    }

    async fn resource_of(&self, object: &Value) -> Result<Resource> {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        self.resolve(&format!("{api_version} {kind}"), |r| r.api_version == api_version && r.kind == kind)
            .await
    }

    async fn resolve(&self, name: &str, wanted: impl Fn(&Resource) -> bool) -> Result<Resource> {
        if let Some(known) = self.0.resources.lock().unwrap().iter().find(|&resource| wanted(resource)) {
            return Ok(known.clone());
        }
        // Discovery lags a new definition.
        for _ in 0..100 {
            if let Some(found) = self.discover().await?.into_iter().find(&wanted) {
                return Ok(found);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        bail!("the API server does not serve {name}")
    }

    async fn discover(&self) -> Result<Vec<Resource>> {
        let mut found = Vec::new();
        for root in ["/api", "/apis"] {
            let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
            let request = Request::get(root).header("accept", accept).body(Vec::new())?;
            let groups: Value = self.client().request(request).await?;
            for group in groups["items"].items() {
                for version in group["versions"].items() {
                    let api_version = format!("{}/{}", group.name(), text(&version["version"]));
                    found.extend(version["resources"].items().iter().map(|resource| Resource {
                        group: group.name().into(),
                        api_version: api_version.trim_start_matches('/').into(),
                        kind: text(&resource["responseKind"]["kind"]).into(),
                        plural: text(&resource["resource"]).into(),
                        namespaced: resource["scope"] == "Namespaced",
                        has_status:
                            resource["subresources"].items().iter().any(|s| s["subresource"] == "status"),
                    }));
                }
            }
        }
        self.0.resources.lock().unwrap().clone_from(&found);
        Ok(found)
    }

    /// If `object` is a CustomResourceDefinition, waits until its kind is served.
    async fn await_definition(&self, object: &Value) -> Result<()> {
        if is_definition(object) {
            self.0.resources.lock().unwrap().clear();
            // Its storage is set up on first use, and a write that comes meanwhile may time out.
            let first = self.resource(object.name()).await?.collection("") + "?resourceVersion=0";
            let deadline = Instant::now() + PATIENCE;
            while let Err(error) = self.call(Method::GET, &first, JSON, &Value::Null).await {
                ensure!(Instant::now() < deadline, error);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }
}

fn is_definition(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

fn named(name: &str) -> impl Fn(&Resource) -> bool {
    let (plural, group) = name.split_once('.').map_or((name, None), |(plural, group)| (plural, Some(group)));
    move |resource| resource.plural == plural && group.is_none_or(|group| resource.group == group)
}
