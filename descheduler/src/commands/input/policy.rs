//! Finds the policy or KubeDescheduler among a file's documents.

use anyhow::{Context, Result, bail};
use descheduler_core::{policy::KIND, strict::yaml};
use serde_json::Value;

use super::{MAX_MANIFEST_BYTES, Source, yaml_error};
use crate::commands::settings::{Form, Written};

pub fn read(source: &Source) -> Result<Written> {
    let found = source.text(MAX_MANIFEST_BYTES).and_then(find).with_context(|| source.to_string())?;
    let origin =
        if found.origin.is_empty() { source.to_string() } else { format!("{source}, {}", found.origin) };
    Ok(Written { origin, ..found })
}

/// What stands at the top of the file keeps the file's text, so that a problem can name its line.
fn find(text: String) -> Result<Written> {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(&text, yaml::small()).map_err(yaml_error)?;
    let at_top = |form| Written { origin: String::new(), form };
    let mut found = Vec::new();
    for (position, document) in documents.iter().enumerate() {
        match (document["kind"].as_str(), document["items"].as_array()) {
            (_, Some(items)) => found.extend(items.iter().flat_map(Written::within)),
            (Some("ConfigMap"), _) => found.extend(Written::within(document)),
            (Some(KIND), _) => found.push(at_top(Form::Policy(text.clone()))),
            // Alone in its file, a manifest with profiles is meant as one, however its kind is spelt.
            (kind, _)
                if kind == Some("KubeDescheduler")
                    || (documents.len() == 1 && document["spec"]["profiles"].is_array()) =>
            {
                found.push(at_top(Form::Resource {
                    manifest: document.clone(),
                    place: Some((text.clone(), position)),
                }));
            }
            _ if documents.len() == 1 && document.get("profiles").is_some() => {
                found.push(at_top(Form::Policy(text.clone())));
            }
            _ => {}
        }
    }
    match found.len() {
        0 => bail!("there is no {KIND}, KubeDescheduler or ConfigMap with a policy in it"),
        1 => Ok(found.remove(0)),
        count => bail!("there are {count} policies or KubeDeschedulers in it; keep one"),
    }
}
