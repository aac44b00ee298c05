//! What the API server asks, and what we answer.
//!
//! A webhook that fails is ignored, but a patch that does not apply, or that makes a pod invalid, refuses
//! the pod. So no answer here can deny one, and each patch is tried on a copy before it is sent.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use descheduler_core::model::{Name, PLACED_ON};
use serde::Deserialize;
use serde_json::{Value, json};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const MIGRATION_UID: &str = "kubevirt.io/migrationJobUID";
const PROVISIONING: &str = "kubevirt.io/ephemeral-provisioning";
const PREFERRED: [&str; 4] =
    ["spec", "affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
/// With these the host leads the shortlist by more than the scheduler's scores for requests can make up.
const HOST_WEIGHT: u8 = 100;
const SHORTLIST_WEIGHT: u8 = 30;
/// The API server's limit on all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// Why a pod is let through unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// It is no launcher of a VM that we know, or only binds volumes.
    NotAVm,
    DryRun,
    /// It names its host.
    Aimed,
    /// It has another scheduler, or a scheduling gate.
    OtherScheduler,
    /// The last pod for the same start was never created, and our patch may be why.
    Retry,
    Standby,
    Off,
    Paused,
    Stale,
    NoHost,
    Predictive,
    Busy,
    Doubt,
}

impl Skip {
    pub const ALL: [Self; 13] = [
        Self::NotAVm,
        Self::DryRun,
        Self::Aimed,
        Self::OtherScheduler,
        Self::Retry,
        Self::Standby,
        Self::Off,
        Self::Paused,
        Self::Stale,
        Self::NoHost,
        Self::Predictive,
        Self::Busy,
        Self::Doubt,
    ];
}

/// An AdmissionReview's `request`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    uid: String,
    operation: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    dry_run: bool,
    #[serde(rename = "object")]
    pub pod: Value,
}

/// Where a pod should go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub host: Name,
    /// Values of [`HOSTNAME`], as a term on node names can hold only one.
    pub shortlist: Vec<Name>,
}

/// A JSON Patch that is known to apply.
pub struct Patch(Value);

impl Request {
    pub fn read(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Review {
            request: Request,
        }
        serde_json::from_slice::<Review>(body).ok().map(|review| review.request)
    }

    /// Whether this is a pod whose host is ours to suggest.
    pub fn check(&self) -> Result<(), Skip> {
        let (metadata, spec) = (&self.pod["metadata"], &self.pod["spec"]);
        let is_launcher = self.pod["kind"] == "Pod" && metadata["labels"]["kubevirt.io"] == "virt-launcher";
        if self.operation != "CREATE" || !is_launcher || !metadata["annotations"][PROVISIONING].is_null() {
            return Err(Skip::NotAVm);
        }
        if self.dry_run {
            return Err(Skip::DryRun);
        }
        if !spec["nodeName"].is_null() || !spec["nodeSelector"][HOSTNAME].is_null() {
            return Err(Skip::Aimed);
        }
        let is_default = spec["schedulerName"].is_null() || spec["schedulerName"] == "default-scheduler";
        if !is_default || !spec["schedulingGates"][0].is_null() {
            return Err(Skip::OtherScheduler);
        }
        // The store takes the last two terms of such a pod for ours.
        if !metadata["annotations"][PLACED_ON].is_null() {
            return Err(Skip::Doubt);
        }
        Ok(())
    }

    /// Appends our two terms and our annotation. `None` on any doubt.
    pub fn patch(&self, choice: &Choice) -> Option<Patch> {
        if !is_node_name(&choice.host) || annotation_bytes(&self.pod) + 1024 > MAX_ANNOTATION_BYTES {
            return None;
        }
        let mut terms = match PREFERRED.iter().fold(&self.pod, |parent, key| &parent[key]) {
            Value::Null => Vec::new(),
            theirs => theirs.as_array()?.clone(),
        };
        terms.extend(choice.terms());
        let changes =
            [(&PREFERRED[..], json!(terms)), (&["metadata", "annotations", PLACED_ON], json!(choice.host))];

        let mut operations = Vec::new();
        let mut wanted = self.pod.clone();
        for (path, value) in changes {
            operations.push(addition(&self.pod, path, value.clone())?);
            set(&mut wanted, path, value)?;
        }
        let patch = Value::Array(operations);
        let mut patched = self.pod.clone();
        json_patch::patch(&mut patched, &json_patch::Patch::deserialize(&patch).ok()?).ok()?;
        (patched == wanted).then_some(Patch(patch))
    }

    /// The AdmissionReview that lets the pod in.
    pub fn allow(&self, patch: Option<&Patch>) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": true});
        if let Some(Patch(patch)) = patch {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

impl Choice {
    fn terms(&self) -> [Value; 2] {
        let host =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.host]}]});
        let names: Vec<_> = self.shortlist.iter().filter(|name| is_label_value(name)).collect();
        let shortlist = if names.is_empty() {
            host.clone()
        } else {
            json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": names}]})
        };
        [
            json!({"weight": HOST_WEIGHT, "preference": host}),
            json!({"weight": SHORTLIST_WEIGHT, "preference": shortlist}),
        ]
    }
}

/// The operation that puts `value` at `path`, with whatever parents the pod lacks below its top level.
fn addition(pod: &Value, path: &[&str], mut value: Value) -> Option<Value> {
    let mut parent = pod.get(path.first()?)?.as_object()?;
    let mut depth = 1;
    while depth + 1 < path.len()
        && let Some(child) = parent.get(path[depth]).filter(|child| !child.is_null())
    {
        parent = child.as_object()?;
        depth += 1;
    }
    let (present, missing) = path.split_at(depth + 1);
    for key in missing.iter().rev() {
        value = json!({*key: value});
    }
    let pointer: String =
        present.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect();
    Some(json!({"op": "add", "path": pointer, "value": value}))
}

fn set(pod: &mut Value, path: &[&str], value: Value) -> Option<()> {
    let mut place = pod;
    for key in path {
        if place.is_null() {
            *place = json!({});
        }
        place = place.as_object_mut()?.entry(*key).or_insert(Value::Null);
    }
    *place = value;
    Some(())
}

fn annotation_bytes(pod: &Value) -> usize {
    let annotations = pod["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum()
}

fn is_node_name(name: &str) -> bool {
    let is_part =
        |part: &str| is_word(part, |it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-');
    name.len() <= 253 && name.split('.').all(is_part)
}

fn is_label_value(value: &str) -> bool {
    value.len() <= 63 && is_word(value, |it| it.is_ascii_alphanumeric() || "-_.".contains(it))
}

fn is_word(text: &str, may_hold: impl Fn(char) -> bool) -> bool {
    let is_edge = |it: char| it.is_ascii_alphanumeric();
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(may_hold)
}
