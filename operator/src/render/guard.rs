//! The admission policy that lets our accounts change nothing on a node but our soft taints.
//! RBAC can only grant `patch` on the whole node.

use descheduler_core::plan::SoftTaint;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicyBindingSpec,
    ValidatingAdmissionPolicySpec, Validation, Variable,
};
use serde_json::{Value, json};

use crate::catalog::{self, Id};

/// The policy also judges anyone's dry run that sets this annotation, which shows whether it is in force.
pub const PROBE: &str = "descheduler.openshift.io/admission-probe";
/// How each of its refusals begins.
pub const REFUSAL: &str = "the descheduler may change only its own soft taints";

pub fn parts(namespace: &str) -> [(Id, Value); 2] {
    let accounts = [crate::ACCOUNT, catalog::ACCOUNT.name];
    let users = accounts.map(|account| user(namespace, account));
    let binding = ValidatingAdmissionPolicyBindingSpec {
        policy_name: catalog::GUARD.name.into(),
        validation_actions: vec!["Deny".into()],
        ..Default::default()
    };
    [
        (catalog::GUARD, json!({"spec": taint_guard(&users)})),
        (catalog::GUARD_BINDING, json!({"spec": binding})),
    ]
}

/// Whether a policy that [`parts`] made is that of the operator in `namespace`.
pub fn is_for(policy: &Value, namespace: &str) -> bool {
    let applies = policy["spec"]["matchConditions"][0]["expression"].as_str();
    applies.is_some_and(|applies| applies.contains(&user(namespace, crate::ACCOUNT)))
}

fn user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// The `spec` of a ValidatingAdmissionPolicy that lets `users` change only the soft taints of a node.
pub fn taint_guard(users: &[String]) -> Value {
    let users = json!(users);
    let applies = format!(
        "request.userInfo.username in {users} || \
         request.dryRun && has(object.metadata.annotations) && '{PROBE}' in object.metadata.annotations"
    );
    let one = |word: &str| Some(vec![word.to_owned()]);
    let nodes = NamedRuleWithOperations {
        api_groups: one(""),
        api_versions: one("v1"),
        operations: one("UPDATE"),
        resources: one("nodes"),
        ..Default::default()
    };
    let same_taints = "variables.before.all(taint, taint in variables.after) && \
                       variables.after.all(taint, taint in variables.before)";
    json!(ValidatingAdmissionPolicySpec {
        failure_policy: Some("Fail".into()),
        match_constraints: Some(MatchResources { resource_rules: Some(vec![nodes]), ..Default::default() }),
        match_conditions: Some(vec![MatchCondition { name: "descheduler".into(), expression: applies }]),
        variables: Some(vec![foreign_taints("before", "oldObject"), foreign_taints("after", "object")]),
        validations: Some(vec![
            unchanged("metadata", &["generation", "managedFields", "resourceVersion"]),
            unchanged("spec", &["taints"]),
            require(same_taints.into(), "no other taint"),
        ]),
        ..Default::default()
    })
}

fn foreign_taints(name: &str, node: &str) -> Variable {
    let (keys, effect) = (json!(SoftTaint::ALL.map(SoftTaint::key)), SoftTaint::EFFECT);
    let expression = format!(
        "{node}.spec.?taints.orValue([]).filter(taint, !(taint.key in {keys} && taint.effect == '{effect}'))"
    );
    Variable { name: name.into(), expression }
}

/// Compares field by field, so that it covers the fields of later Kubernetes versions too.
fn unchanged(part: &str, except: &[&str]) -> Validation {
    let (new, old, except) = (format!("dyn(object.{part})"), format!("dyn(oldObject.{part})"), json!(except));
    let expression = format!(
        "{new}.all(key, key in {except} || key in {old} && {new}[key] == {old}[key]) && \
         {old}.all(key, key in {except} || key in {new})"
    );
    require(expression, &format!("nothing else in a node's {part}"))
}

fn require(expression: String, forbidden: &str) -> Validation {
    Validation { expression, message: Some(format!("{REFUSAL}, and {forbidden}")), ..Default::default() }
}
