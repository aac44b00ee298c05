//! The `MoveApproval`. The comments on fields become the descriptions in the schema.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ApprovalStatus;

/// How the admission policy that vouches for `approvedBy` refuses a name.
pub const WRONG_APPROVER: &str = "approvedBy must be the name of the user who creates the approval";

/// The move that is approved: either a VM's next one, or one recommendation by its id and pod.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "descheduler.openshift.io",
    version = "v1",
    kind = "MoveApproval",
    namespaced,
    status = "ApprovalStatus",
    doc = "MoveApproval lets the descheduler in its namespace make one move of a Manual workload."
)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalSpec {
    /// A virtual machine, as namespace/name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), regex(pattern = "^[^/]+/[^/]+$"))]
    pub vm: Option<String>,
    /// The id of the recommendation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-f]{10}$"))]
    pub id: Option<String>,
    /// Its pod, as namespace/name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), regex(pattern = "^[^/]+/[^/]+$"))]
    pub pod: Option<String>,
    /// The recommendation's target, if it has one. With vm, leave it out to allow any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub target: Option<String>,
    /// The move does not begin after this time. The default is an hour after the approval was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Time>,
    /// Your user name, as `kubectl auth whoami` prints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub approved_by: Option<String>,
}
