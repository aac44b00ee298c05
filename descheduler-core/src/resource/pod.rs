//! The settings of the descheduler's own pod. The comments on fields become the descriptions in the schema.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{LocalObjectReference, Toleration},
    apimachinery::pkg::api::resource::Quantity,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{quantity, strict::Problem};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSettings {
    /// The default is system-cluster-critical on OpenShift and in kube-system, and elsewhere none, as some
    /// clusters refuse that class. An empty name means none.
    pub priority_class_name: Option<String>,
    /// The labels that its node must have.
    pub node_selector: BTreeMap<String, String>,
    /// The taints that it tolerates.
    pub tolerations: Vec<Toleration>,
    /// Replaces the default, which is requests of 50m and 128Mi, and no limits.
    pub resources: Option<PodResources>,
    /// The Secrets in this namespace with which to pull its image.
    pub image_pull_secrets: Vec<LocalObjectReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodResources {
    /// What the scheduler reserves for it.
    #[schemars(schema_with = "amounts")]
    pub requests: BTreeMap<String, Quantity>,
    /// The most that it may use. Its memory grows with the cluster.
    #[schemars(schema_with = "amounts")]
    pub limits: BTreeMap<String, Quantity>,
}

fn amounts(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true}})
}

impl PodSettings {
    /// The rest is the API server's to judge, when the operator applies the Deployment.
    pub(super) fn check(&self) -> Result<(), Problem> {
        let Some(PodResources { requests, limits }) = &self.resources else { return Ok(()) };
        for (list, amounts) in [("requests", requests), ("limits", limits)] {
            for (name, Quantity(amount)) in amounts {
                amount.parse::<quantity::Quantity>().map_err(|error| {
                    Problem::new(&format!("spec.pod.resources.{list}.{name}"), error.to_string())
                })?;
            }
        }
        Ok(())
    }
}
