//! A pod's rules on where it may run.

use std::{fmt, sync::Arc};

use serde::Deserialize;

use super::{
    Cluster, Effect, Labels, Many, Name, Node, Operator, Pod, Requirement, Selector, Taint, read_name,
};

/// Where a pod may run. Its lists read as slices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rules {
    /// Apart from the rest, as far more workloads have these in common.
    pub node: Arc<NodeRules>,
    pub affinity: Many<PodTerm>,
    pub anti_affinity: Many<PodTerm>,
    pub spread: Many<Spread>,
    /// Preferred pod affinity and anti-affinity.
    pub(crate) preferred: Many<WeightedTerm>,
}

/// The rules that a node meets or fails whatever runs on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub selector: Selector,
    pub(crate) required: Option<NodeTerms>,
    pub(crate) preferred: Many<Preference>,
    pub(crate) tolerations: Many<Toleration>,
    /// What KubeVirt adds to the selector of a migration's target pod, such as the VM's CPU model.
    pub(crate) derived: Selector,
    /// KubeVirt can make no target pod, as the VM's node does not say which CPU it has.
    pub(crate) unknown_host_cpu: bool,
}

impl NodeRules {
    /// Whether the node meets the selector and the required node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.derived.matches(&node.labels) && !self.are_broken_on(node)
    }

    /// Whether a pod that runs on the node does so against its selector or its required node affinity.
    pub fn are_broken_on(&self, node: &Node) -> bool {
        !self.selector.matches(&node.labels)
            || self.required.as_ref().is_some_and(|terms| !terms.matches(node))
    }

    /// Whether its selector or its required affinity names a single node.
    pub(crate) fn name_one_node(&self) -> bool {
        self.selector.0.iter().any(names_one_node)
            || self.required.as_ref().is_some_and(NodeTerms::name_one_node)
    }

    /// Whether it has a required node affinity.
    pub fn has_affinity(&self) -> bool {
        self.required.is_some()
    }

    /// Whether it has a preferred node affinity.
    pub fn has_preferences(&self) -> bool {
        !self.preferred.is_empty()
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers(taint))
    }

    /// A taint that keeps the pod off the node.
    pub fn barred_by<'n>(&self, node: &'n Node) -> Option<&'n Taint> {
        node.taints.iter().find(|taint| taint.effect != Effect::PreferNoSchedule && !self.tolerates(taint))
    }

    pub fn allows(&self, node: &Node) -> bool {
        self.selects(node) && self.barred_by(node).is_none()
    }

    /// The sum of the weights of the preferences that the node meets.
    pub fn preference_for(&self, node: &Node) -> i64 {
        self.preferred
            .iter()
            .filter(|wish| wish.preference.matches(node))
            .map(|wish| i64::from(wish.weight))
            .sum()
    }
}

/// Alternatives, of which a node must meet one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct NodeTerms {
    node_selector_terms: Many<NodeTerm>,
}

impl NodeTerms {
    pub fn matches(&self, node: &Node) -> bool {
        self.node_selector_terms.iter().any(|term| term.matches(node))
    }

    pub fn name_one_node(&self) -> bool {
        let [term] = &*self.node_selector_terms else { return false };
        term.match_expressions.iter().chain(term.match_fields.iter()).any(names_one_node)
    }
}

/// Drivers of local volumes label nodes with a key of their own, such as `topology.topolvm.io/node`.
fn names_one_node(requirement: &Requirement) -> bool {
    let is_name = matches!(
        requirement.key.rsplit('/').next(),
        Some("hostname" | "node" | "nodename" | "metadata.name")
    );
    is_name && requirement.operator == Operator::In && requirement.values.len() == 1
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct NodeTerm {
    match_expressions: Many<Requirement>,
    match_fields: Many<Requirement>,
}

impl NodeTerm {
    /// An empty term matches no node, and the only field that can be selected is the name.
    pub fn matches(&self, node: &Node) -> bool {
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|requirement| requirement.matches(&node.labels))
            && self.match_fields.iter().all(|requirement| requirement.accepts(Some(&node.name)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Preference {
    pub weight: i32,
    pub preference: NodeTerm,
}

impl fmt::Display for NodeTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.match_expressions.iter().chain(self.match_fields.iter());
        f.write_str(&all.map(ToString::to_string).collect::<Vec<_>>().join(" and "))
    }
}

impl fmt::Display for NodeTerms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<String> = self.node_selector_terms.iter().map(ToString::to_string).collect();
        f.write_str(&terms.join(", or with "))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Toleration {
    #[serde(deserialize_with = "read_name")]
    pub key: Name,
    #[serde(deserialize_with = "read_name")]
    operator: Name,
    value: Name,
    #[serde(deserialize_with = "read_name")]
    effect: Name,
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        let numbers = || Some((taint.value.parse::<i64>().ok()?, self.value.parse::<i64>().ok()?));
        (self.effect.is_empty() || *self.effect == *taint.effect.as_str())
            && (self.key.is_empty() || self.key == taint.key)
            && match &*self.operator {
                "Exists" => true,
                "" | "Equal" => self.value == taint.value,
                "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
                "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
                _ => false,
            }
    }
}

/// A pod affinity or anti-affinity term, with its holder's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub namespaces: Many<Name>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Name,
}

impl PodTerm {
    pub fn covers(&self, namespace: &Name, cluster: &Cluster) -> bool {
        self.namespaces.contains(namespace)
            || self.namespace_selector.as_ref().is_some_and(|selector| {
                selector.matches(cluster.namespace_labels(namespace).unwrap_or(&Labels::default()))
            })
    }

    pub fn matches(&self, pod: &Pod, cluster: &Cluster) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && self.covers(&pod.key.namespace, cluster)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WeightedTerm {
    /// Negative for anti-affinity.
    pub weight: i32,
    pub term: PodTerm,
}

/// A topology spread constraint, with `matchLabelKeys` folded into the selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub max_skew: usize,
    pub min_domains: usize,
    pub topology_key: Name,
    pub when: Unsatisfiable,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub(crate) node_affinity: NodePolicy,
    pub(crate) node_taints: NodePolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Unsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum NodePolicy {
    Honor,
    Ignore,
}
