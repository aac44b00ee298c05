//! Where a live cluster keeps its history of moves.

use anyhow::{Context, Result};
use descheduler_core::logbook;
use serde_json::{Value, json};

use super::{Installation, Live};
use crate::scribe::{Scribe, Shelf};

impl Live<'_> {
    pub async fn shelf(&self) -> Result<Shelf> {
        let installation = self.installation_if_any().await;
        let installation = installation.context("found no descheduler, so there is no history of moves")?;
        let name = installation.status.as_ref().with_context(|| {
            let origin = installation.origin();
            format!("the descheduler of {origin} keeps no history; run it with --status-configmap")
        })?;
        Shelf::read(&self.client, name).await.with_context(|| format!("cannot read ConfigMap {name}"))
    }

    /// The status ConfigMap with only its logbook, for a snapshot.
    pub async fn packed_logbook(&self) -> Option<Value> {
        let name = self.installation().await.ok()?.status?;
        let shelf = Shelf::read(&self.client, &name).await.ok()?;
        Some(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": name.namespace, "name": name.name},
            "binaryData": {logbook::KEY: shelf.packed()?},
        }))
    }

    /// Writes the moves of `command` into the installed descheduler's history, if that keeps one.
    pub fn scribe(&self, installation: Option<&Installation>, command: &'static str) -> Option<Scribe> {
        Some(Scribe::new(self.client.clone(), installation?.status.clone()?, Some(command)))
    }
}
