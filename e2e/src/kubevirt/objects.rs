//! KubeVirt's objects as plain JSON, and the calls that read and write them.

use http::{Method, Request};
use jiff::Timestamp;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Json;

/// The field manager of every write here, by which admission knows KubeVirt's own controller.
pub const CONTROLLER: &str = "virt-controller";
pub const CREATED_BY: &str = "kubevirt.io/created-by";
pub const DOMAIN: &str = "kubevirt.io/domain";
pub const EVACUATION: &str = "kubevirt.io/evacuationMigration";
pub const EVICTION_SOURCE: &str = "kubevirt.io/eviction-source";
pub const FINALIZER: &str = "kubevirt.io/migrationJobFinalize";
pub const MIGRATION_UID: &str = "kubevirt.io/migrationJobUID";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Vmi,
    Migration,
    Config,
    Pod,
    Node,
    Budget,
    Quota,
}

impl Kind {
    pub fn collection(self, namespace: &str) -> String {
        let (group, plural) = match self {
            Self::Vmi => ("apis/kubevirt.io/v1", "virtualmachineinstances"),
            Self::Migration => ("apis/kubevirt.io/v1", "virtualmachineinstancemigrations"),
            Self::Config => ("apis/kubevirt.io/v1", "kubevirts"),
            Self::Pod => ("api/v1", "pods"),
            Self::Node => ("api/v1", "nodes"),
            Self::Budget => ("apis/policy/v1", "poddisruptionbudgets"),
            Self::Quota => ("api/v1", "resourcequotas"),
        };
        match namespace {
            "" => format!("/{group}/{plural}"),
            _ => format!("/{group}/namespaces/{namespace}/{plural}"),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Object(pub Value);

impl Object {
    pub fn at(&self, pointer: &str) -> &Value {
        self.0.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// The string at a JSON pointer, empty if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    pub fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).items()
    }

    pub fn keys(&self, pointer: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.at(pointer).as_object().into_iter().flat_map(|map| map.keys().map(String::as_str))
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn namespace(&self) -> &str {
        self.0.namespace()
    }

    pub fn uid(&self) -> &str {
        self.0.uid()
    }

    pub fn phase(&self) -> &str {
        self.text("/status/phase")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    /// Pods, VMIs and migrations all end in one of the same two phases.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    pub fn is_deleting(&self) -> bool {
        !self.at("/metadata/deletionTimestamp").is_null()
    }

    pub fn has_condition(&self, kind: &str, status: &str) -> bool {
        self.0.condition(kind)["status"] == status
    }

    pub fn as_owner(&self, api_version: &str, kind: &str) -> Value {
        json!([{"apiVersion": api_version, "kind": kind, "name": self.name(), "uid": self.uid(), "controller": true}])
    }
}

/// The present, in the whole seconds that the API stores.
pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

pub fn seconds_since(time: &Value) -> f64 {
    let then: Option<Timestamp> = time.as_str().and_then(|time| time.parse().ok());
    then.map_or(0.0, |then| Timestamp::now().duration_since(then).as_secs_f64())
}

/// Writes are validated strictly, so that a field unknown to KubeVirt's real schemas is an error.
#[derive(Clone)]
pub struct Objects {
    pub client: Client,
    /// Whether the real virt-api is there, which takes a VMI's status only from the handler of its node.
    pub impersonates_handler: bool,
}

impl Objects {
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> kube::Result<Object> {
        self.send(Method::GET, format!("{}/{name}", kind.collection(namespace)), None).await
    }

    pub async fn list(&self, kind: Kind) -> kube::Result<Vec<Object>> {
        let only = if matches!(kind, Kind::Pod) { "?labelSelector=kubevirt.io" } else { "" };
        let mut list = self.send(Method::GET, kind.collection("") + only, None).await?;
        let Value::Array(items) = list.0["items"].take() else { return Ok(Vec::new()) };
        Ok(items.into_iter().map(Object).collect())
    }

    pub async fn create(&self, kind: Kind, object: Value) -> kube::Result<Object> {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        self.write(Method::POST, kind.collection(namespace), object).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, kind: Kind, object: &Object, patch: Value) -> kube::Result<Object> {
        self.write(Method::PATCH, path(kind, object), patch).await
    }

    /// Writes a whole VMI as virt-handler does, unless it has changed since it was read.
    pub async fn replace_vmi(&self, vmi: Object) -> kube::Result<Object> {
        let mut request = Request::put(path(Kind::Vmi, &vmi) + "?fieldValidation=Strict");
        if self.impersonates_handler {
            request =
                request.header("impersonate-user", "system:serviceaccount:kubevirt:kubevirt-handler").header(
                    "impersonate-extra-authentication.kubernetes.io%2Fnode-name",
                    vmi.text("/status/nodeName"),
                );
        }
        let request = request.header("content-type", "application/json").body(vmi.0.to_string().into_bytes());
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }

    /// Patches the status of a kind that has it as a subresource, which a VMI does not.
    pub async fn patch_status(&self, kind: Kind, object: &Object, status: Value) -> kube::Result<()> {
        self.write(Method::PATCH, path(kind, object) + "/status", json!({"status": status})).await.map(drop)
    }

    pub async fn delete(&self, kind: Kind, object: &Object) -> kube::Result<()> {
        match self.send(Method::DELETE, path(kind, object), None).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            other => other.map(drop),
        }
    }

    async fn write(&self, method: Method, path: String, body: Value) -> kube::Result<Object> {
        self.send(method, format!("{path}?fieldValidation=Strict&fieldManager={CONTROLLER}"), Some(body))
            .await
    }

    pub async fn send(&self, method: Method, path: String, body: Option<Value>) -> kube::Result<Object> {
        let format =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = Request::builder().method(method).uri(path).header("content-type", format).body(body);
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }
}

fn path(kind: Kind, object: &Object) -> String {
    format!("{}/{}", kind.collection(object.namespace()), object.name())
}

/// Everything that one pass of the controllers reads.
pub struct World {
    pub config: Object,
    pub migrations: Vec<Object>,
    pub pods: Vec<Object>,
    pub quotas: Vec<Object>,
    pub vmis: Vec<Object>,
}

impl World {
    pub async fn read(objects: &Objects) -> kube::Result<Self> {
        // VMIs come last, so that the VMI of each migration and pod is among them.
        Ok(Self {
            config: config(objects).await?,
            migrations: objects.list(Kind::Migration).await?,
            pods: objects.list(Kind::Pod).await?,
            quotas: objects.list(Kind::Quota).await?,
            vmis: objects.list(Kind::Vmi).await?,
        })
    }

    pub fn vmi_of(&self, migration: &Object) -> Option<&Object> {
        self.vmis.iter().find(|vmi| is_migration_of(migration, vmi))
    }

    pub fn migrations_of<'a>(&'a self, vmi: &'a Object) -> impl Iterator<Item = &'a Object> {
        self.migrations.iter().filter(move |migration| is_migration_of(migration, vmi))
    }

    pub fn is_moving(&self, vmi: &Object) -> bool {
        (is_marked(vmi) && !vmi.is_finished())
            || self.migrations_of(vmi).any(|migration| !migration.is_finished())
    }

    pub fn live_launchers<'a>(&'a self, vmi: &'a Object) -> impl Iterator<Item = &'a Object> {
        self.pods.iter().filter(|pod| pod.label(CREATED_BY) == Some(vmi.uid()) && !pod.is_finished())
    }

    /// The pod that the VM runs in.
    pub fn current_pod<'a>(&'a self, vmi: &'a Object) -> Option<&'a Object> {
        self.live_launchers(vmi).find(|pod| pod.text("/spec/nodeName") == vmi.text("/status/nodeName"))
    }

    /// The pod that holds a launcher's hot-plugged disks.
    pub fn attachment(&self, launcher: &Object) -> Option<&Object> {
        self.pods.iter().find(|pod| pod.text("/metadata/ownerReferences/0/uid") == launcher.uid())
    }

    /// Whether this launcher runs, and has the VM's hot-plugged disks beside it.
    pub fn is_equipped(&self, vmi: &Object, launcher: &Object) -> bool {
        let runs = |pod: &Object| pod.phase() == "Running";
        runs(launcher) && (hotplugged(vmi).next().is_none() || self.attachment(launcher).is_some_and(runs))
    }

    pub fn target_pod(&self, migration: &Object) -> Option<&Object> {
        self.pods.iter().find(|pod| pod.label(MIGRATION_UID) == Some(migration.uid()))
    }
}

pub fn is_migration_of(migration: &Object, vmi: &Object) -> bool {
    migration.namespace() == vmi.namespace() && migration.text("/spec/vmiName") == vmi.name()
}

/// The VMI's account of this migration, which it has from the hand-off until the next one's.
pub fn handed_off<'a>(vmi: &'a Object, migration_uid: &str) -> Option<&'a Value> {
    Some(vmi.at("/status/migrationState")).filter(|state| state["migrationUid"] == migration_uid)
}

pub fn hotplugged(vmi: &Object) -> impl Iterator<Item = &Value> {
    vmi.items("/spec/volumes").iter().filter(|volume| volume["persistentVolumeClaim"]["hotpluggable"] == true)
}

/// The cluster's one KubeVirt resource.
pub async fn config(objects: &Objects) -> kube::Result<Object> {
    objects.get(Kind::Config, "kubevirt", "kubevirt").await
}

pub fn eviction_strategy<'a>(vmi: &'a Object, config: &'a Object) -> &'a str {
    [vmi.text("/spec/evictionStrategy"), config.text("/spec/configuration/evictionStrategy")]
        .into_iter()
        .find(|strategy| !strategy.is_empty())
        .unwrap_or("None")
}

pub fn is_migratable(vmi: &Object) -> bool {
    vmi.has_condition("LiveMigratable", "True")
}

pub fn is_marked(vmi: &Object) -> bool {
    !vmi.text("/status/evacuationNodeName").is_empty()
}
