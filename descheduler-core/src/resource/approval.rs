//! The `MoveApproval`. The comments on fields become the descriptions in the schema.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The move that is approved, as the descheduler recommends it.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "descheduler.openshift.io",
    version = "v1",
    kind = "MoveApproval",
    namespaced,
    doc = "MoveApproval lets the descheduler in its namespace make one move of a Manual workload."
)]
pub struct ApprovalSpec {
    /// The id of the recommendation.
    #[schemars(regex(pattern = "^[0-9a-f]{10}$"))]
    pub id: String,
    /// Its pod, as namespace/name.
    #[schemars(length(max = 317), regex(pattern = "^[^/]+/[^/]+$"))]
    pub pod: String,
    /// Its target, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub target: Option<String>,
    /// The move does not begin after this time. The default is an hour after the approval was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Time>,
}
