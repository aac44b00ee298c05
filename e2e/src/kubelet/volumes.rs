//! ConfigMap, Secret, downward API, projected and empty volumes, as files.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use serde_json::Value;

use super::container::Container;
use crate::{Json, text};

type Files = BTreeMap<String, Vec<u8>>;

impl Container {
    /// Brings every mount up to date. Each file changes atomically.
    pub async fn mount(&self) -> Result<()> {
        let sandbox = &self.kubelet.0.sandbox;
        for mount in self.spec()["volumeMounts"].items() {
            let volume =
                self.pod["spec"]["volumes"].items().iter().find(|volume| volume["name"] == mount["name"]);
            let volume = volume.context("a mount names no volume")?;
            let target = sandbox.folder().join(self.root() + text(&mount["mountPath"]));
            let mut files = self.files(volume).await?;
            for source in volume["projected"]["sources"].items() {
                files.extend(self.files(source).await?);
            }
            if let Some(file) = mount["subPath"].as_str().and_then(|path| files.get(path)) {
                // As on a real node, such a mount never changes.
                if !target.exists() {
                    sandbox.write(&target, file)?;
                }
                continue;
            }
            fs::create_dir_all(&target)?;
            for (name, content) in &files {
                if fs::read(target.join(name)).ok().as_ref() != Some(content) {
                    sandbox.write(target.join(name), content)?;
                }
            }
            for entry in fs::read_dir(&target)?.flatten().filter(|_| volume["emptyDir"].is_null()) {
                if entry.path().is_file() && !files.contains_key(&*entry.file_name().to_string_lossy()) {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        Ok(())
    }

    /// The files of a volume, or of one source of a projected volume.
    async fn files(&self, source: &Value) -> Result<Files> {
        let mut files = Files::new();
        for (resource, field) in [("configmaps", "configMap"), ("secrets", "secret")] {
            let mut data = read_source(self, resource, &source[field]).await?;
            if source[field]["items"].is_null() {
                files.append(&mut data);
            }
            for item in source[field]["items"].items() {
                match data.get(text(&item["key"])) {
                    Some(content) => drop(files.insert(text(&item["path"]).into(), content.clone())),
                    None if source[field]["optional"] == true => {}
                    None => bail!("no key {} in {}", item["key"], source[field]),
                }
            }
        }
        for item in source["downwardAPI"]["items"].items() {
            files.insert(text(&item["path"]).into(), self.downward(item)?.into());
        }
        if let (Some(path), Some(token)) = (source["serviceAccountToken"]["path"].as_str(), &self.token) {
            files.insert(path.into(), token.clone().into());
        }
        Ok(files)
    }
}

/// The data of the ConfigMap or Secret that `reference` names; none for a null or an absent optional one.
pub(super) async fn read_source(container: &Container, resource: &str, reference: &Value) -> Result<Files> {
    let Some(name) = reference["name"].as_str().or(reference["secretName"].as_str()) else {
        return Ok(Files::new());
    };
    let path = format!("/api/v1/namespaces/{}/{resource}/{name}", container.pod.namespace());
    let object: Value = match container.kubelet.0.client.request(Request::get(path).body(Vec::new())?).await {
        Err(kube::Error::Api(status)) if status.is_not_found() && reference["optional"] == true => {
            Value::Null
        }
        reply => reply?,
    };
    let mut files = Files::new();
    for (field, encoded) in [("data", resource == "secrets"), ("binaryData", true)] {
        for (key, value) in object[field].as_object().into_iter().flatten() {
            files.insert(
                key.clone(),
                if encoded { BASE64_STANDARD.decode(text(value))? } else { text(value).into() },
            );
        }
    }
    Ok(files)
}
