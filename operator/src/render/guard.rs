//! The admission policy that lets our accounts change nothing on a node but our soft taints.
//! RBAC can only grant `patch` on the whole node.

use descheduler_core::plan::SoftTaint;
use serde_json::{Value, json};

use crate::catalog::{self, Id};

/// The policy also judges anyone's dry run that sets this annotation, which shows whether it is in force.
pub const PROBE: &str = "descheduler.openshift.io/admission-probe";
/// How each of its refusals begins.
pub const REFUSAL: &str = "the descheduler may change only its own soft taints";

pub fn parts(namespace: &str) -> [(Id, Value); 2] {
    let accounts = [crate::ACCOUNT, catalog::ACCOUNT.name];
    let users = accounts.map(|account| format!("system:serviceaccount:{namespace}:{account}"));
    let binding = json!({"policyName": catalog::GUARD.name, "validationActions": ["Deny"]});
    [
        (catalog::GUARD, json!({"spec": taint_guard(&users)})),
        (catalog::GUARD_BINDING, json!({"spec": binding})),
    ]
}

/// The `spec` of a ValidatingAdmissionPolicy that lets `users` change only the soft taints of a node.
pub fn taint_guard(users: &[String]) -> Value {
    let users = json!(users);
    let applies = format!(
        "request.userInfo.username in {users} || \
         request.dryRun && has(object.metadata.annotations) && '{PROBE}' in object.metadata.annotations"
    );
    json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]},
        ]},
        "matchConditions": [{"name": "descheduler", "expression": applies}],
        "variables": [
            {"name": "before", "expression": foreign_taints("oldObject")},
            {"name": "after", "expression": foreign_taints("object")},
        ],
        "validations": [
            unchanged("metadata", &["generation", "managedFields", "resourceVersion"]),
            unchanged("spec", &["taints"]),
            {
                "expression": "variables.before.all(taint, taint in variables.after) && \
                               variables.after.all(taint, taint in variables.before)",
                "message": format!("{REFUSAL}, and no other taint"),
            },
        ],
    })
}

fn foreign_taints(node: &str) -> String {
    let (keys, effect) = (json!(SoftTaint::ALL.map(SoftTaint::key)), SoftTaint::EFFECT);
    format!(
        "{node}.spec.?taints.orValue([]).filter(taint, !(taint.key in {keys} && taint.effect == '{effect}'))"
    )
}

/// Compares field by field, so that it covers the fields of later Kubernetes versions too.
fn unchanged(part: &str, except: &[&str]) -> Value {
    let (new, old, except) = (format!("dyn(object.{part})"), format!("dyn(oldObject.{part})"), json!(except));
    json!({
        "expression": format!(
            "{new}.all(key, key in {except} || key in {old} && {new}[key] == {old}[key]) && \
             {old}.all(key, key in {except} || key in {new})"
        ),
        "message": format!("{REFUSAL}, and nothing else in a node's {part}"),
    })
}
