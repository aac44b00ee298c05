//! The cluster as the caller can see it.

use anyhow::Result;
use descheduler_core::model::{Access, Cluster, Kind};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{api, commands::live::Live};

pub struct VisibleCluster {
    pub cluster: Cluster,
    /// The KubeVirt resource, whose status the model leaves out.
    pub kubevirt: Option<Value>,
    /// RBAC refuses a list even where there is no such API, and then no right is missing.
    unserved: Vec<Kind>,
}

impl VisibleCluster {
    pub async fn read(live: &Live<'_>) -> Result<Self> {
        let mut kubevirt = None;
        let on_object = |kind, json: &str| {
            if kind == Kind::KubeVirt && kubevirt.is_none() {
                kubevirt = json.parse().ok();
            }
        };
        let cluster = live.read(on_object).await?;
        let mut unserved = Vec::new();
        for &kind in
            Kind::ALL.iter().chain(Kind::OWN).filter(|kind| cluster.access(**kind) == Access::Forbidden)
        {
            if !kind.group().is_empty() && !is_served(live, kind.api_version()).await {
                unserved.push(kind);
            }
        }
        Ok(Self { cluster, kubevirt, unserved })
    }

    pub fn access(&self, kind: Kind) -> Access {
        if self.unserved.contains(&kind) { Access::Absent } else { self.cluster.access(kind) }
    }

    pub fn has_kubevirt(&self) -> bool {
        self.access(Kind::VirtualMachineInstance) != Access::Absent
    }
}

/// Whether the cluster may have this API. Every user may ask.
pub async fn is_served(live: &Live<'_>, api_version: &str) -> bool {
    let answer = api::get::<IgnoredAny>(&live.client, &format!("/apis/{api_version}")).await;
    !answer.is_err_and(|error| error.code() == Some(404))
}
