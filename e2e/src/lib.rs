//! The local cluster: a real Kubernetes control plane and Prometheus on loopback, and stand-ins for
//! what cannot run beside them. Tests and the demo drive our binaries through it, from outside.
//!
//! ```no_run
//! use e2e::prelude::*;
//!
//! static CLUSTER: Shared = Shared::new(|| Box::pin(Cluster::builder().nodes(nodes(2)).start()));
//!
//! fn replicas_start() -> Result<()> {
//!     CLUSTER.run(async |cluster| {
//!         cluster.reset().await?;
//!         cluster.deploy(deployment("shop", "web").replicas(3).requests("500m", "1Gi")).await?;
//!         eventually("both nodes run a pod", async || {
//!             let placement = cluster.placement("shop").await?;
//!             ensure!(placement.len() == 2, "{placement:?}");
//!             Ok(())
//!         })
//!         .await
//!     })
//! }
//! ```

pub mod builders;
pub mod cluster;
pub mod demo;
pub mod exporters;
pub mod faults;
pub mod kubelet;
pub mod kubevirt;
pub mod machine_config;
pub mod paths;
pub mod pki;
pub mod playground;
pub mod process;
pub mod prometheus;
pub mod shared;
pub mod wait;
pub mod web;

/// What nearly every test needs.
pub mod prelude {
    pub use std::time::Duration;

    pub use anyhow::{Context as _, Result, bail, ensure};
    pub use serde_json::{Value, json};

    pub use crate::builders::{budget, deployment, node, nodes};
    pub use crate::cluster::{Account, AuditEntry, Cluster, OPERATOR_NAMESPACE};
    pub use crate::exporters::Usage;
    pub use crate::process::{Process, Signal};
    pub use crate::shared::Shared;
    pub use crate::wait::{consistently, eventually, eventually_within};
    pub use crate::{Json as _, text};
}

use serde_json::Value;

/// The string in a JSON value, or `""`.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Shorthands for Kubernetes objects held as JSON.
pub trait Json {
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    /// `namespace/name`, or the bare name of a cluster-scoped object.
    fn key(&self) -> String;
    /// The entry of `status.conditions` with this type, or null.
    fn condition(&self, kind: &str) -> &Value;
    /// The elements of an array; none for anything else.
    fn items(&self) -> &[Value];
}

impl Json for Value {
    fn name(&self) -> &str {
        text(&self["metadata"]["name"])
    }

    fn namespace(&self) -> &str {
        text(&self["metadata"]["namespace"])
    }

    fn uid(&self) -> &str {
        text(&self["metadata"]["uid"])
    }

    fn key(&self) -> String {
        match self.namespace() {
            "" => self.name().to_owned(),
            namespace => format!("{namespace}/{}", self.name()),
        }
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].items().iter().find(|c| c["type"] == kind).unwrap_or(&Value::Null)
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}
