//! Keeps our certificate in its Secret, and its authority in the webhook's configuration.
//!
//! Whoever installs us creates both objects, and so also removes them. Every replica runs this, and each
//! write names the version that it replaces, so they agree on one certificate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use descheduler_core::model::Key;
use descheduler_runtime::authority::{Certificates, Data, Presented};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::metrics::Metrics;
use crate::api;

const PERIOD: Duration = Duration::from_secs(10);

pub struct Registration {
    pub client: Client,
    /// Of the Service, the Secret and the MutatingWebhookConfiguration.
    pub name: Key,
    pub presented: Arc<Presented>,
    pub metrics: Metrics,
}

impl Registration {
    pub async fn keep(self) {
        let mut last_failure = None;
        loop {
            let failure = self.register().await.err().map(|err| format!("{err:#}"));
            self.metrics.registered.set(failure.is_none().into());
            if let Some(err) = failure.as_ref().filter(|_| failure != last_failure) {
                warn!(err, "Cannot register the placement webhook, so the scheduler may place VMs alone");
            }
            last_failure = failure;
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn register(&self) -> Result<()> {
        let certificates = self.renew().await.with_context(|| format!("the Secret {}", self.name))?;
        self.presented.set(&certificates, Timestamp::now());
        let published = self.publish(&certificates).await;
        published.with_context(|| format!("the MutatingWebhookConfiguration {}", self.name.name))
    }

    async fn renew(&self) -> Result<Certificates> {
        let Key { namespace, name } = &self.name;
        let path = api::object_path("/api/v1", namespace, "secrets", name);
        let secret: Secret = api::get(&self.client, &path).await?;
        let stored: Data = secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect();
        let certificates =
            Certificates::renewed(&stored, &format!("{name}.{namespace}.svc"), Timestamp::now())?;
        let wanted = certificates.data();
        if wanted != stored {
            let mut data: Value = stored.into_keys().map(|key| (key, Value::Null)).collect();
            for (key, pem) in wanted {
                data[key] = json!(ByteString(pem));
            }
            let patch =
                json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
            api::write(&self.client, Method::PATCH, &path, &patch).await?;
            info!(secret = %self.name, "Stored the placement webhook's certificate");
        }
        Ok(certificates)
    }

    async fn publish(&self, certificates: &Certificates) -> Result<()> {
        let group = "/apis/admissionregistration.k8s.io/v1";
        let path = api::object_path(group, "", "mutatingwebhookconfigurations", &self.name.name);
        let mut live: Value = api::get(&self.client, &path).await?;
        let bundle = BASE64_STANDARD.encode(certificates.bundle());
        let client = live.pointer_mut("/webhooks/0/clientConfig").and_then(Value::as_object_mut);
        let before = client.context("it has no webhook")?.insert("caBundle".to_owned(), json!(bundle));
        if before != Some(json!(bundle)) {
            let version = &live["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "webhooks": live["webhooks"]});
            api::write(&self.client, Method::PATCH, &path, &patch).await?;
            info!(webhook = %self.name.name, "Registered the placement webhook's certificate");
        }
        Ok(())
    }
}
