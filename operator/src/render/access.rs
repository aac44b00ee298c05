//! The descheduler's account and rights.

use descheduler_core::resource::Mode;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role};
use serde_json::{Value, json};

use crate::{
    builders,
    catalog::{self, Id, kinds},
    facts::Facts,
    intent::Setup,
    rights,
};

pub fn parts(setup: &Setup, facts: &Facts) -> Vec<(Id, Value)> {
    let bind = |role| binding(role, &facts.namespace, catalog::ACCOUNT.name);
    let mut parts = vec![
        (catalog::ACCOUNT, json!({})),
        (catalog::CLUSTER_ROLE, role(rights::observe_rules())),
        (catalog::CLUSTER_ROLE_BINDING, bind(catalog::CLUSTER_ROLE)),
        (catalog::ROLE, role([rights::descheduler_namespace_rules(), rights::operand_rules()].concat())),
        (catalog::ROLE_BINDING, bind(catalog::ROLE)),
    ];
    if facts.is_openshift() && setup.reads_prometheus() {
        parts.push((
            catalog::MONITORING_VIEW_BINDING,
            bind(kinds::CLUSTER_ROLE.named(rights::MONITORING_VIEW)),
        ));
    }
    if setup.spec.mode == Mode::Automatic {
        parts.push((catalog::MOVE_ROLE, role(rights::move_rules())));
        parts.push((catalog::MOVE_BINDING, bind(catalog::MOVE_ROLE)));
    }
    if setup.writes_taints() {
        parts.push((catalog::TAINT_ROLE, role(rights::taint_rules())));
        parts.push((catalog::TAINT_BINDING, bind(catalog::TAINT_ROLE)));
    }
    parts
}

/// The catalog decides whether it is a Role or a ClusterRole, and likewise for a [`binding`].
pub fn role(rules: Vec<PolicyRule>) -> Value {
    json!(Role { rules: Some(rules), ..Default::default() })
}

pub fn binding(role: Id, namespace: &str, account: &str) -> Value {
    json!(builders::binding(role.kind.name, role.name, account, Some(namespace)))
}
