//! Reads the resource from a file or from the API server.

use kube::Resource;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{Invalid, KubeDescheduler, NAME, Spec};
use crate::strict::{self, Path, Problem};

impl KubeDescheduler {
    /// Reads a manifest as strictly as `kubectl apply` would, and names the nearest valid name for a
    /// misspelt one. The status is left out.
    pub fn from_value(manifest: Value) -> Result<Self, Invalid> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Manifest {
            api_version: String,
            kind: String,
            #[serde(default)]
            metadata: Value,
            spec: Spec,
            #[serde(rename = "status")]
            _status: Option<IgnoredAny>,
        }

        let Manifest { api_version, kind, metadata, spec, .. } = strict::from_value(&manifest)?;
        strict::refuse_caps(&metadata, "metadata")?;
        refuse_ignored_caps(&manifest["spec"])?;
        let name = metadata["name"].as_str().unwrap_or(NAME);
        for (key, written, expected) in [
            ("apiVersion", api_version.as_str(), Self::api_version(&())),
            ("kind", kind.as_str(), Self::kind(&())),
            ("metadata.name", name, NAME.into()),
        ] {
            if written != expected {
                return Err(Problem::new(key, format!("must be {expected:?}, not {written:?}")).into());
            }
        }
        let mut resource = Self::new(NAME, spec);
        resource.metadata.namespace = metadata["namespace"].as_str().map(str::to_owned);
        Ok(resource)
    }

    /// The values in a manifest that [`Self::from_value`] takes in another letter case, and the API server
    /// does not.
    pub fn miscased(manifest: &Value) -> Vec<Problem> {
        let schema = &super::definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        miscased(&manifest["spec"], &schema["properties"]["spec"], &Path::default().key("spec"))
    }
}

fn miscased(value: &Value, schema: &Value, path: &Path) -> Vec<Problem> {
    match value {
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, field)| miscased(field, &schema["properties"][key], &path.key(key)))
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| miscased(item, &schema["items"], &path.index(index)))
            .collect(),
        Value::String(written) => {
            let allowed = || schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let meant = allowed().find(|allowed| allowed.eq_ignore_ascii_case(written));
            let meant = meant.filter(|_| allowed().all(|allowed| allowed != written));
            let message = meant.map(|meant| format!("the API server refuses {written:?}; write {meant:?}"));
            Vec::from_iter(message.map(|message| Problem::at(path.clone(), message)))
        }
        _ => Vec::new(),
    }
}

impl Spec {
    /// Reads a spec that the API server stores. It has pruned what its schema lacks, so a key that is
    /// unknown here comes from a later schema, and is refused rather than ignored.
    pub fn from_value(spec: &Value) -> Result<Self, Invalid> {
        refuse_ignored_caps(spec)?;
        strict::from_value(spec).map_err(|problem| problem.under(&Path::default().key("spec")).into())
    }
}

/// The schema admits any key in these two fields, so the API server lets a misplaced cap through.
fn refuse_ignored_caps(spec: &Value) -> Result<(), Problem> {
    for field in ["observedConfig", "unsupportedConfigOverrides"] {
        strict::refuse_caps(&spec[field], &format!("spec.{field}"))?;
    }
    Ok(())
}
