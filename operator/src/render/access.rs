//! The workload's account and rights.

use serde_json::{Value, json};

use crate::{
    catalog::{self, Id, kinds},
    facts::Facts,
    intent::Setup,
    rights,
};

pub fn parts(setup: &Setup, facts: &Facts) -> Vec<(Id, Value)> {
    let bind = |role| binding(role, &facts.namespace, catalog::ACCOUNT.name);
    let mut parts = vec![
        (catalog::ACCOUNT, json!({})),
        (catalog::CLUSTER_ROLE, json!({"rules": rights::workload_cluster_rules()})),
        (catalog::CLUSTER_ROLE_BINDING, bind(catalog::CLUSTER_ROLE)),
        (catalog::ROLE, json!({"rules": rights::workload_namespace_rules()})),
        (catalog::ROLE_BINDING, bind(catalog::ROLE)),
    ];
    if facts.is_openshift() && setup.reads_prometheus() {
        parts.push((
            catalog::MONITORING_VIEW_BINDING,
            bind(kinds::CLUSTER_ROLE.named(rights::MONITORING_VIEW)),
        ));
    }
    if setup.writes_taints() {
        parts.push((catalog::TAINT_ROLE, json!({"rules": rights::taint_rules()})));
        parts.push((catalog::TAINT_BINDING, bind(catalog::TAINT_ROLE)));
    }
    parts
}

pub fn binding(role: Id, namespace: &str, account: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": role.kind.group, "kind": role.kind.name, "name": role.name},
        "subjects": [{"kind": kinds::ACCOUNT.name, "namespace": namespace, "name": account}],
    })
}
