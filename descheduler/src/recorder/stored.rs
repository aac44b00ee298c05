//! The status ConfigMap, as far as it holds moves.

use std::collections::BTreeMap;

use descheduler_core::model::Key;
use descheduler_core::record::{History, KEY, Logbook, Unreadable};
use descheduler_core::status::{DATA_KEY, Status};
use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Client;
use serde::Deserialize;
use serde_json::json;

use crate::api;
use crate::tell::status::path;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoredMoves {
    metadata: ObjectMeta,
    data: Option<BTreeMap<String, String>>,
    binary_data: Option<BTreeMap<String, ByteString>>,
}

impl StoredMoves {
    pub async fn read(client: &Client, name: &Key) -> Result<Self, api::Error> {
        api::get(client, &path(name)).await
    }

    pub fn holds_moves(&self) -> bool {
        self.packed().is_some() || self.status().is_some()
    }

    pub fn packed(&self) -> Option<&ByteString> {
        self.binary_data.as_ref()?.get(KEY)
    }

    /// `None` if none has been written yet.
    pub fn logbook(&self) -> Result<Option<Logbook>, Unreadable> {
        self.packed().map(|ByteString(bytes)| Logbook::unpack(bytes)).transpose()
    }

    /// What can still be read of a damaged logbook.
    pub fn salvaged(&self) -> Option<Logbook> {
        Logbook::salvage(&self.packed()?.0)
    }

    /// The descheduler's own short history. It mends a damaged status by itself.
    pub fn history(&self) -> History {
        self.decoded_status().unwrap_or_default().history
    }

    pub fn decoded_status(&self) -> Option<Status> {
        Status::from_json(self.status()?).ok()
    }

    fn status(&self) -> Option<&String> {
        self.data.as_ref()?.get(DATA_KEY)
    }

    /// Fails with 409 if the ConfigMap has changed since it was read.
    pub(super) async fn replace_logbook(
        self,
        client: &Client,
        name: &Key,
        packed: Vec<u8>,
    ) -> Result<(), api::Error> {
        let unchanged = json!({"resourceVersion": self.metadata.resource_version});
        let patch = json!({"metadata": unchanged, "binaryData": {KEY: ByteString(packed)}});
        api::write(client, Method::PATCH, &path(name), &patch).await.map(drop)
    }
}
