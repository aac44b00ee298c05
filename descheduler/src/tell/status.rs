//! The status ConfigMap.

use std::time::{Duration, Instant};

use descheduler_core::model::Key;
use descheduler_core::status::{DATA_KEY, Status};
use http::Method;
use kube::Client;
use serde_json::{Value, json};
use tracing::warn;

use crate::api;

/// `None` if the ConfigMap is absent or has not been written yet. A damaged status is an error
/// that is not an [`api::Error`].
pub async fn read(client: &Client, name: &Key) -> anyhow::Result<Option<Status>> {
    let config_map: Value = match api::get(client, &path(name)).await {
        Err(err) if err.code() == Some(404) => return Ok(None),
        result => result?,
    };
    Ok(config_map["data"][DATA_KEY].as_str().map(Status::from_json).transpose()?)
}

pub fn path(name: &Key) -> String {
    api::object_path("/api/v1", &name.namespace, "configmaps", &name.name)
}

pub struct StatusStore {
    client: Client,
    name: Key,
    /// What the ConfigMap held, and when.
    written: Option<(String, Instant)>,
    /// How long that is trusted: anyone may damage or delete the ConfigMap.
    max_age: Duration,
    failure: Option<String>,
}

impl StatusStore {
    pub fn new(client: Client, name: Key, max_age: Duration) -> Self {
        Self { client, name, written: None, max_age, failure: None }
    }

    /// Fails only where asking again may help, so that a passing fault loses no history.
    pub async fn load(&self) -> Result<Option<Status>, api::Error> {
        read(&self.client, &self.name).await.or_else(|err| match err.downcast_ref::<api::Error>() {
            Some(err) if err.code() != Some(403) => Err(err.clone()),
            _ => {
                warn!(configMap = %self.name, %err, "Starting without the history of earlier moves");
                Ok(None)
            }
        })
    }

    pub async fn save(&mut self, status: &Status) {
        let text = status.to_json();
        if self.written.as_ref().is_some_and(|(written, at)| *written == text && at.elapsed() < self.max_age)
        {
            return;
        }
        let failure = self.write(&text).await.err().map(|err| err.to_string());
        if let (Some(err), None) = (&failure, &self.failure) {
            warn!(configMap = %self.name, err, "Cannot write the status");
        }
        self.written = failure.is_none().then(|| (text, Instant::now()));
        self.failure = failure;
    }

    pub fn problem(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| format!("cannot write ConfigMap {}: {failure}", self.name))
    }

    async fn write(&self, text: &str) -> Result<(), api::Error> {
        let metadata = json!({"name": self.name.name});
        let body =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {DATA_KEY: text}});
        match api::write(&self.client, Method::PATCH, &path(&self.name), &body).await {
            Err(err) if err.code() == Some(404) => {
                let path = api::collection_path("/api/v1", &self.name.namespace, "configmaps");
                api::write(&self.client, Method::POST, &path, &body).await.map(drop)
            }
            result => result.map(drop),
        }
    }
}
