//! Where a live cluster keeps its history of moves.

use anyhow::{Context, Result};
use descheduler_core::{
    model::Key, record, record::Logbook, resource::DEFAULT_NAMESPACE, score::Score, status,
};
use serde_json::{Value, json};

use super::{Installation, Live};
use crate::{recorder::StoredMoves, tell};

impl Live<'_> {
    pub async fn stored_moves(&self) -> Result<StoredMoves> {
        let Some(installation) = self.installation_if_any().await else {
            // The history outlives the resource.
            let name = Key::new(self.descheduler_namespace.unwrap_or(DEFAULT_NAMESPACE), status::CONFIG_MAP);
            let left = StoredMoves::read(&self.client, &name).await;
            return left.with_context(|| format!("found no descheduler, and no history of moves in {name}"));
        };
        let name = installation.require_status("keeps no history")?;
        StoredMoves::read(&self.client, name).await.with_context(|| format!("cannot read ConfigMap {name}"))
    }

    /// `None` if there is none, or it cannot be read.
    pub async fn logbook(&self, installation: Option<&Installation>) -> Option<Logbook> {
        let name = installation?.status.as_ref()?;
        let read = async { anyhow::Ok(StoredMoves::read(&self.client, name).await?.logbook()?) };
        read.await.unwrap_or_else(|error| {
            self.terminal.warn(format_args!("The history of moves is left out: {error}"));
            None
        })
    }

    /// The score of all VMs, as the descheduler last published it.
    pub async fn cluster_score(&self) -> Option<Score> {
        let name = self.installation().await.ok()?.status?;
        Some(tell::status::read(&self.client, &name).await.ok()??.score?.cluster)
    }

    /// The status ConfigMap with only its logbook, for a snapshot.
    pub async fn packed_logbook(&self) -> Option<Value> {
        let name = self.installation().await.ok()?.status?;
        let stored = StoredMoves::read(&self.client, &name).await.ok()?;
        Some(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": name.namespace, "name": name.name},
            "binaryData": {record::KEY: stored.packed()?},
        }))
    }
}
