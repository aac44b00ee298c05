//! From a pod's first container to a local command line.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::Kubelet;
use super::volumes::read_source;
use crate::cluster::{request_token, write_kubeconfig};
use crate::{Json, paths, text, web};

/// Which of our binaries the pod runs, if any.
pub(super) fn binary(pod: &Pod) -> Option<&str> {
    let command = pod.spec.as_ref()?.containers.first()?.command.as_ref()?.first()?;
    command.strip_prefix("/bin/").filter(|name| matches!(*name, "descheduler" | "descheduler-operator"))
}

pub(super) struct Container {
    pub kubelet: Kubelet,
    pub pod: Value,
    pub binary: String,
    pub address: Ipv4Addr,
    /// The service account's token, bound to the pod.
    pub token: Option<String>,
}

impl Container {
    pub fn spec(&self) -> &Value {
        &self.pod["spec"]["containers"][0]
    }

    /// The folder, in the sandbox, that stands for the container's `/`.
    pub fn root(&self) -> String {
        format!("pods/{}", self.pod.uid())
    }

    /// Gets a token, mounts the volumes and works out the command.
    pub async fn prepare(&mut self) -> Result<Command> {
        let (client, sandbox) = (self.kubelet.0.client.clone(), self.kubelet.0.sandbox.clone());
        let account = self.pod["spec"]["serviceAccountName"].as_str().unwrap_or("default");
        let bound =
            json!({"apiVersion": "v1", "kind": "Pod", "name": self.pod.name(), "uid": self.pod.uid()});
        let token =
            request_token(&client, self.pod.namespace(), account, json!({"boundObjectRef": bound})).await?;
        let kubeconfig =
            write_kubeconfig(&sandbox, &self.root(), &self.kubelet.api_url(), self.pod.namespace(), &token)?;
        self.token = Some(token);
        self.mount().await?;

        let environment = self.environment().await?;
        let words = self.spec()["command"].items()[1..].iter().chain(self.spec()["args"].items());
        let mut command = sandbox.command(paths::binary(&self.binary)?);
        command
            .args(words.map(|word| self.relocate(&expand(text(word), &environment))))
            .arg(format!("--bind-address={}", self.address))
            .envs(environment.iter().map(|(name, value)| (name, self.relocate(value))))
            .env("HOSTNAME", self.pod.name())
            .current_dir(sandbox.folder().join(self.root()));
        // The admission plugin leaves this mount out where the pod or its account declines a token.
        let mounts = self.spec()["volumeMounts"].items();
        if mounts.iter().any(|mount| text(&mount["mountPath"]).ends_with("kubernetes.io/serviceaccount")) {
            command.env("KUBECONFIG", kubeconfig);
        }
        Ok(command)
    }

    async fn environment(&self) -> Result<BTreeMap<String, String>> {
        let mut environment = BTreeMap::new();
        for source in self.spec()["envFrom"].items() {
            for (resource, field) in [("configmaps", "configMapRef"), ("secrets", "secretRef")] {
                for (key, value) in read_source(self, resource, &source[field]).await? {
                    environment
                        .insert(format!("{}{key}", text(&source["prefix"])), String::from_utf8(value)?);
                }
            }
        }
        for variable in self.spec()["env"].items() {
            let value = match &variable["valueFrom"] {
                Value::Null => Some(expand(text(&variable["value"]), &environment)),
                source => self.value_from(source).await?,
            };
            environment.extend(value.map(|value| (text(&variable["name"]).to_owned(), value)));
        }
        Ok(environment)
    }

    async fn value_from(&self, source: &Value) -> Result<Option<String>> {
        for (resource, field) in [("configmaps", "configMapKeyRef"), ("secrets", "secretKeyRef")] {
            if let Some(key) = source[field]["key"].as_str() {
                return match read_source(self, resource, &source[field]).await?.remove(key) {
                    None if source[field]["optional"] != true => bail!("no key {key} in {source}"),
                    value => Ok(value.map(String::from_utf8).transpose()?),
                };
            }
        }
        self.downward(source).map(Some)
    }

    /// The value of a downward API `fieldRef`.
    pub fn downward(&self, source: &Value) -> Result<String> {
        let path = source["fieldRef"]["fieldPath"].as_str();
        let path = path.with_context(|| format!("the kubelet stand-in cannot provide {source}"))?;
        if path == "status.podIP" {
            return Ok(self.address.to_string());
        }
        let (fields, key) = path.strip_suffix("']").and_then(|path| path.split_once("['")).unzip();
        let value =
            fields.unwrap_or(path).split('.').chain(key).fold(&self.pod, |value, field| &value[field]);
        Ok(text(value).to_owned())
    }

    /// Moves a path under a mount, alone or after `=`, to where that mount really is.
    fn relocate(&self, word: &str) -> String {
        let (flag, value) = word.split_at(word.find("=/").map_or(0, |equals| equals + 1));
        let mut mounts = self.spec()["volumeMounts"].items().iter().map(|mount| text(&mount["mountPath"]));
        match mounts.any(|mount| std::path::Path::new(value).starts_with(mount)) {
            true => format!("{flag}{}{value}", self.kubelet.0.sandbox.folder().join(self.root()).display()),
            false => word.to_owned(),
        }
    }

    /// Whether every HTTP probe of the container passes, so that a wrong port or path fails a rollout.
    pub async fn probes_pass(&self) -> bool {
        for kind in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let probe = &self.spec()[kind]["httpGet"];
            if probe.is_object() && self.probe(probe).await.is_err() {
                return false;
            }
        }
        true
    }

    async fn probe(&self, probe: &Value) -> Result<String> {
        let named = self.spec()["ports"].items().iter().find(|port| port["name"] == probe["port"]);
        let port =
            named.map_or(&probe["port"], |port| &port["containerPort"]).as_u64().context("no such port")?;
        let url = format!("{}://{}:{port}", text(&probe["scheme"]).to_lowercase(), self.address);
        web::get(&web::client(&url)?, text(&probe["path"])).await
    }
}

/// Replaces each `$(NAME)` that is defined.
fn expand(word: &str, environment: &BTreeMap<String, String>) -> String {
    environment.iter().fold(word.to_owned(), |word, (name, value)| word.replace(&format!("$({name})"), value))
}
