//! Who may do what.
//!
//! The operator holds each right that it hands on, so it needs neither `escalate` nor a general `bind`.
//! Its only Secret is the webhook's. Server-side apply names what it creates, so most of `create` is by name.

use std::collections::BTreeMap;

use descheduler_core::resource::{
    self,
    rights::{self, Purpose, Right},
};
use descheduler_runtime::lease::OPERATOR_LEASE;
use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::catalog::{self, Id, Kind, kinds};

pub(crate) const MONITORING_VIEW: &str = "cluster-monitoring-view";
pub(crate) const DESCHEDULER_LEASE: &str = "descheduler";

const READ: &[&str] = &["get", "list", "watch"];

/// The operator's rights in the whole cluster.
pub fn operator_cluster_rules() -> Vec<PolicyRule> {
    let group = kinds::KUBE_DESCHEDULER.group;
    let own = vec![
        on(kinds::KUBE_DESCHEDULER, &["list", "watch"]),
        named(&[resource::NAME], on(kinds::KUBE_DESCHEDULER, &["patch"])),
        rule(group, &["kubedeschedulers/status"], &["update"]),
        on(kinds::POOL, &["list", "watch"]),
        // Changing or deleting one reboots a pool, so the operator cannot.
        on(kinds::MACHINE_CONFIG, &["list", "watch", "create"]),
        named(&[MONITORING_VIEW], on(kinds::CLUSTER_ROLE, &["bind"])),
        // No admission policy can protect another, so the operator has no right to change or delete its
        // guard. Only `patch` could create it by name.
        on(kinds::ADMISSION_POLICY, &["create"]),
        on(kinds::ADMISSION_BINDING, &["create"]),
    ];
    [own, on_catalog(false), descheduler_cluster_rules(), taint_rules()].concat()
}

/// The operator's rights in its own namespace.
pub fn operator_namespace_rules() -> Vec<PolicyRule> {
    let own = vec![named(&[OPERATOR_LEASE], leases(&["get", "patch"]))];
    [own, on_catalog(true), descheduler_namespace_rules(), operand_rules(), scrape_rules()].concat()
}

/// The descheduler's rights in the whole cluster, with every feature but soft taints.
pub fn descheduler_cluster_rules() -> Vec<PolicyRule> {
    [observe_rules(), move_rules()].concat()
}

/// What the descheduler needs to preview.
pub fn observe_rules() -> Vec<PolicyRule> {
    granting(rights::to_observe())
}

/// What it also needs to move anything.
pub fn move_rules() -> Vec<PolicyRule> {
    granting(rights::to_move())
}

/// What a command also needs to move anything under the descheduler's account.
pub fn pause_rules() -> Vec<PolicyRule> {
    granting(rights::to_see_pauses())
}

/// What soft taints need. Grant it only behind [`crate::taint_guard`].
pub fn taint_rules() -> Vec<PolicyRule> {
    granting(rights::to_taint())
}

/// What placement needs in the whole cluster. Grant it only behind [`crate::webhook_guard`].
pub fn webhook_rules() -> Vec<PolicyRule> {
    granting(rights::to_register_webhook())
}

/// What placement needs in the descheduler's namespace.
pub fn certificate_rules() -> Vec<PolicyRule> {
    granting(rights::to_keep_certificate())
}

/// The descheduler's rights on its Lease, its status ConfigMap and approvals.
pub fn descheduler_namespace_rules() -> Vec<PolicyRule> {
    granting(rights::at_home())
}

/// With these the operator's descheduler follows the resource, and notices that the operator has gone.
pub(crate) fn operand_rules() -> Vec<PolicyRule> {
    granting(rights::under_operator())
}

/// Rights that differ only in their resource share a rule.
fn granting(rights: Vec<Right>) -> Vec<PolicyRule> {
    let mut rules: Vec<PolicyRule> = Vec::new();
    for right in rights {
        let mut new = rule(right.group, &[right.resource], right.verbs);
        new.resource_names = only_object(right.purpose).map(|name| owned(&[name]));
        let is_alike = |old: &&mut PolicyRule| {
            old.api_groups == new.api_groups
                && old.verbs == new.verbs
                && old.resource_names == new.resource_names
        };
        match rules.iter_mut().find(is_alike) {
            Some(old) => old.resources.get_or_insert_default().push(right.resource.into()),
            None => rules.push(new),
        }
    }
    rules
}

fn only_object(purpose: Purpose) -> Option<&'static str> {
    match purpose {
        Purpose::HoldLease => Some(DESCHEDULER_LEASE),
        Purpose::KeepStatus => Some(catalog::REPORT.name),
        Purpose::RegisterWebhook | Purpose::KeepCertificate => Some(catalog::WEBHOOK.name),
        Purpose::WatchOverOperator => Some(OPERATOR_LEASE),
        Purpose::ReportNoOperator => Some(resource::NAME),
        _ => None,
    }
}

/// What OpenShift's Prometheus needs to find the descheduler.
pub(crate) fn scrape_rules() -> Vec<PolicyRule> {
    vec![rule("", &["endpoints", "pods", "services"], READ)]
}

fn on_catalog(namespaced: bool) -> Vec<PolicyRule> {
    let by_name = |ids: &[Id], verbs: &[&str]| -> Vec<PolicyRule> {
        let mut names: BTreeMap<Kind, Vec<&str>> = BTreeMap::new();
        for id in ids.iter().filter(|id| id.kind.namespaced == namespaced) {
            names.entry(id.kind).or_default().push(id.name);
        }
        names.into_iter().map(|(kind, names)| named(&names, on(kind, verbs))).collect()
    };
    [
        by_name(&catalog::OBSERVED, &["list", "watch"]),
        by_name(&catalog::GUARDS, &["list", "watch"]),
        by_name(&catalog::MANAGED, &["get", "list", "watch", "create", "patch", "delete"]),
        by_name(&catalog::RETIRED, &["list", "watch", "delete"]),
    ]
    .concat()
}

fn leases(verbs: &[&str]) -> PolicyRule {
    rule("coordination.k8s.io", &["leases"], verbs)
}

fn on(kind: Kind, verbs: &[&str]) -> PolicyRule {
    rule(kind.group, &[kind.plural], verbs)
}

fn named(names: &[&str], rule: PolicyRule) -> PolicyRule {
    PolicyRule { resource_names: Some(owned(names)), ..rule }
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(owned(&[group])),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// OLM's AllNamespaces mode turns the namespaced rules into cluster-wide ones.
    #[test]
    fn even_lifted_to_the_cluster_few_writes_are_not_by_name() {
        let mut unnamed = Vec::new();
        for rule in [operator_cluster_rules(), operator_namespace_rules()].concat() {
            let resources = rule.resources.unwrap();
            if resources.contains(&"secrets".to_owned()) {
                assert_eq!(rule.resource_names, Some(owned(&[catalog::PLACEMENT_SECRET.name])));
            }
            let writes: Vec<_> =
                rule.verbs.into_iter().filter(|verb| !READ.contains(&verb.as_str())).collect();
            if rule.resource_names.is_none() && !writes.is_empty() {
                unnamed.push(format!("{} {}", writes.join(","), resources[0]));
            }
        }
        let expected = [
            "update kubedeschedulers/status",
            "create machineconfigs",
            "create validatingadmissionpolicies",
            "create validatingadmissionpolicybindings",
            "create,patch events",
            "create tokenreviews",
            "create subjectaccessreviews",
            "create pods/eviction",
            "create,delete virtualmachineinstancemigrations",
            "update virtualmachineinstances/evacuate",
            "patch nodes",
            "create leases",
            "delete moveapprovals",
            "patch moveapprovals/status",
        ];
        assert_eq!(unnamed, expected);
    }
}
