//! Where a live cluster keeps its history of moves.

use anyhow::{Context, Result};
use descheduler_core::logbook;
use serde_json::{Value, json};

use super::Live;
use crate::recorder::StoredMoves;

impl Live<'_> {
    pub async fn stored_moves(&self) -> Result<StoredMoves> {
        let installation = self.installation_if_any().await;
        let installation = installation.context("found no descheduler, so there is no history of moves")?;
        let name = installation.status.as_ref().with_context(|| {
            let origin = installation.origin();
            format!("the descheduler of {origin} keeps no history; run it with --status-configmap")
        })?;
        StoredMoves::read(&self.client, name).await.with_context(|| format!("cannot read ConfigMap {name}"))
    }

    /// The status ConfigMap with only its logbook, for a snapshot.
    pub async fn packed_logbook(&self) -> Option<Value> {
        let name = self.installation().await.ok()?.status?;
        let stored = StoredMoves::read(&self.client, &name).await.ok()?;
        Some(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": name.namespace, "name": name.name},
            "binaryData": {logbook::KEY: stored.packed()?},
        }))
    }
}
