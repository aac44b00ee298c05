//! Who may do what.
//!
//! The operator holds each right that it hands on, so it needs neither `escalate` nor a general `bind`.
//! It has no right on Secrets. Server-side apply names what it creates, so even `create` is by name.

use std::collections::BTreeMap;

use descheduler_core::resource;
use descheduler_runtime::lease::OPERATOR_LEASE;
use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::catalog::{self, Id, Kind, kinds};

pub(crate) const MONITORING_VIEW: &str = "cluster-monitoring-view";
pub(crate) const WORKLOAD_LEASE: &str = "descheduler";

const APPROVAL: descheduler_core::model::Kind = descheduler_core::model::Kind::MoveApproval;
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
    ];
    [own, on_catalog(false), workload_cluster_rules(), taint_rules()].concat()
}

/// The operator's rights in its own namespace.
pub fn operator_namespace_rules() -> Vec<PolicyRule> {
    let own = vec![named(&[OPERATOR_LEASE], leases(&["get", "patch"]))];
    [own, on_catalog(true), workload_namespace_rules(), operand_rules(), scrape_rules()].concat()
}

/// The descheduler's rights in the whole cluster, with every feature but soft taints.
pub fn workload_cluster_rules() -> Vec<PolicyRule> {
    let core =
        ["namespaces", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods", "resourcequotas"];
    // kube-apiserver authorizes the first segment of a subresource, and KubeVirt the whole of it.
    let cancel = ["virtualmachineinstances/evacuate", "virtualmachineinstances/evacuate/cancel"];
    vec![
        rule("", &core, READ),
        rule("policy", &["poddisruptionbudgets"], READ),
        rule("scheduling.k8s.io", &["priorityclasses"], READ),
        rule("storage.k8s.io", &["csinodes"], READ),
        rule("resource.k8s.io", &["resourceclaims"], READ),
        rule("config.openshift.io", &["schedulers"], READ),
        rule("harvesterhci.io", &["upgrades"], READ),
        rule("migrations.kubevirt.io", &["migrationpolicies"], READ),
        rule("metrics.k8s.io", &["nodes", "pods"], &["get", "list"]),
        rule(
            "kubevirt.io",
            &["kubevirts", "virtualmachineinstancemigrations", "virtualmachineinstances", "virtualmachines"],
            READ,
        ),
        rule("", &["pods/eviction"], &["create"]),
        rule("kubevirt.io", &["virtualmachineinstancemigrations"], &["create", "delete"]),
        rule("subresources.kubevirt.io", &cancel, &["update"]),
        on(kinds::EVENT, &["create", "patch"]),
        // With these it checks who scrapes its metrics.
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"]),
    ]
}

/// The descheduler's rights on its Lease, its status ConfigMap and approvals, which it cannot give itself.
pub fn workload_namespace_rules() -> Vec<PolicyRule> {
    vec![
        leases(&["create"]),
        named(&[WORKLOAD_LEASE], leases(&["get", "patch"])),
        named(&[catalog::REPORT.name], on(kinds::CONFIG_MAP, &["get", "patch"])),
        rule(APPROVAL.group(), &[APPROVAL.plural()], &["list", "watch", "delete"]),
    ]
}

/// With these the operator's descheduler follows the resource, notices that the operator has gone, and says so in the status.
pub(crate) fn operand_rules() -> Vec<PolicyRule> {
    let status = rule(kinds::KUBE_DESCHEDULER.group, &["kubedeschedulers/status"], &["patch"]);
    vec![
        named(&[OPERATOR_LEASE], leases(&["get"])),
        named(&[resource::NAME], status),
        on(kinds::KUBE_DESCHEDULER, &["list", "watch"]),
    ]
}

/// What soft taints need. Grant it only behind [`crate::taint_guard`].
pub fn taint_rules() -> Vec<PolicyRule> {
    vec![on(kinds::NODE, &["patch"])]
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

    #[test]
    fn the_workload_may_watch_every_kind_that_the_planner_reads() {
        let rules = workload_cluster_rules();
        for kind in descheduler_core::model::Kind::ALL {
            let mut watching = rules.iter().filter(|rule| rule.verbs == READ);
            assert!(
                watching.any(|rule| rule.resources.iter().flatten().any(|it| it == kind.plural())),
                "{kind:?}"
            );
        }
    }

    /// OLM's AllNamespaces mode turns the namespaced rules into cluster-wide ones.
    #[test]
    fn even_lifted_to_the_cluster_few_writes_are_not_by_name() {
        let mut unnamed = Vec::new();
        for rule in [operator_cluster_rules(), operator_namespace_rules()].concat() {
            let resources = rule.resources.unwrap();
            assert!(!resources.contains(&"secrets".to_owned()));
            let writes: Vec<_> =
                rule.verbs.into_iter().filter(|verb| !READ.contains(&verb.as_str())).collect();
            if rule.resource_names.is_none() && !writes.is_empty() {
                unnamed.push(format!("{} {}", writes.join(","), resources[0]));
            }
        }
        let expected = [
            "update kubedeschedulers/status",
            "create machineconfigs",
            "create pods/eviction",
            "create,delete virtualmachineinstancemigrations",
            "update virtualmachineinstances/evacuate",
            "create,patch events",
            "create tokenreviews",
            "create subjectaccessreviews",
            "patch nodes",
            "create leases",
            "delete moveapprovals",
        ];
        assert_eq!(unnamed, expected);
    }
}
