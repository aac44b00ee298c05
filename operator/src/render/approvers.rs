//! The admission check by which the cluster vouches for who gave an approval.

use descheduler_core::{model::Kind, resource::WRONG_APPROVER};
use k8s_openapi::api::admissionregistration::v1::{
    MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicySpec, Validation,
};
use serde_json::{Value, json};

use crate::builders::admission_policy;

const NAME: &str = "descheduler-approvers";
pub(super) const IS_APPROVAL: &str = "request.resource.resource == 'moveapprovals'";

/// A policy of its own and its binding, for an install without the operator.
pub fn approver_guard() -> [Value; 2] {
    let mut policy =
        ValidatingAdmissionPolicySpec { failure_policy: Some("Fail".into()), ..Default::default() };
    add_to(&mut policy);
    admission_policy(NAME, json!(policy))
}

/// The schema keeps the spec from changing, and the status may only repeat its name.
pub(super) fn add_to(policy: &mut ValidatingAdmissionPolicySpec) {
    let kind = Kind::MoveApproval;
    let MatchResources { resource_rules, .. } = policy.match_constraints.get_or_insert_default();
    resource_rules.get_or_insert_default().push(NamedRuleWithOperations {
        api_groups: Some(vec![kind.group().into()]),
        api_versions: Some(vec!["v1".into()]),
        operations: Some(vec!["CREATE".into(), "UPDATE".into()]),
        resources: Some(vec![kind.plural().into(), format!("{}/status", kind.plural())]),
        ..Default::default()
    });
    let expression = format!(
        "!({IS_APPROVAL}) || (oldObject == null \
         ? dyn(object).spec.?approvedBy.orValue(request.userInfo.username) == request.userInfo.username \
         : !dyn(object).?status.?approvedBy.hasValue() || \
           dyn(object).status.approvedBy == dyn(object).spec.?approvedBy.orValue(''))"
    );
    let validation = Validation { expression, message: Some(WRONG_APPROVER.into()), ..Default::default() };
    policy.validations.get_or_insert_default().push(validation);
}
