//! Placement rules on the wire, which pods and VMs write alike.

use serde::Deserialize;

use super::{pool::Pools, wire::Metadata};
use crate::model::{
    Labels, Many, Name, NodePolicy, NodeRules, NodeTerms, Operator, PodTerm, Preference, Rules, Selector,
    Spread, Toleration, Unsatisfiable, WeightedTerm,
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Affinity {
    node_affinity: NodeAffinity,
    pod_affinity: PodAffinity,
    pod_anti_affinity: PodAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeTerms>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Many<Preference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Many<Term>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Many<PreferredTerm>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PreferredTerm {
    weight: i32,
    pod_affinity_term: Term,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Term {
    label_selector: Option<Selector>,
    namespaces: Many<Name>,
    namespace_selector: Option<Selector>,
    topology_key: Name,
    match_label_keys: Many<Name>,
    mismatch_label_keys: Many<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Constraint {
    max_skew: usize,
    min_domains: Option<usize>,
    topology_key: Name,
    when_unsatisfiable: Unsatisfiable,
    label_selector: Option<Selector>,
    #[serde(default)]
    match_label_keys: Many<Name>,
    node_affinity_policy: Option<NodePolicy>,
    node_taints_policy: Option<NodePolicy>,
}

pub(super) struct Placement {
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Many<Toleration>,
    pub constraints: Many<Constraint>,
}

impl Affinity {
    /// The last two preferred terms of a launcher that we placed are ours, and no rule of its owner's.
    pub fn forget_our_choice(&mut self) {
        let preferred = &mut self.node_affinity.preferred;
        *preferred = preferred[..preferred.len().saturating_sub(2)].iter().cloned().collect();
    }
}

impl Placement {
    pub fn reduce(self, holder: &Metadata, pools: &mut Pools) -> Rules {
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = self.affinity;
        let terms = |required: Many<Term>| required.into_iter().map(|term| term.reduce(holder)).collect();
        let weighted = |preferred: Many<PreferredTerm>, sign: i32| {
            preferred.into_iter().map(move |wish| WeightedTerm {
                weight: sign * wish.weight.clamp(0, 100),
                term: wish.pod_affinity_term.reduce(holder),
            })
        };
        Rules {
            node: pools.node_rules.share(NodeRules {
                selector: Selector::from(&self.node_selector),
                required: node_affinity.required,
                preferred: node_affinity.preferred,
                tolerations: self.tolerations,
                ..NodeRules::default()
            }),
            affinity: terms(pod_affinity.required),
            anti_affinity: terms(pod_anti_affinity.required),
            preferred: weighted(pod_affinity.preferred, 1)
                .chain(weighted(pod_anti_affinity.preferred, -1))
                .collect(),
            spread: self.constraints.into_iter().map(|constraint| constraint.reduce(holder)).collect(),
        }
    }
}

impl Term {
    fn reduce(mut self, holder: &Metadata) -> PodTerm {
        if let Some(selector) = &mut self.label_selector {
            selector.narrow(&self.match_label_keys, Operator::In, &holder.labels);
            selector.narrow(&self.mismatch_label_keys, Operator::NotIn, &holder.labels);
        }
        let mut namespaces = self.namespaces.to_vec();
        if namespaces.is_empty() && self.namespace_selector.is_none() {
            namespaces.push(holder.namespace.clone());
        }
        namespaces.sort();
        namespaces.dedup();
        PodTerm {
            selector: self.label_selector,
            namespaces: namespaces.into_iter().collect(),
            namespace_selector: self.namespace_selector,
            topology_key: self.topology_key,
        }
    }
}

impl Constraint {
    fn reduce(mut self, holder: &Metadata) -> Spread {
        if let Some(selector) = &mut self.label_selector {
            selector.narrow(&self.match_label_keys, Operator::In, &holder.labels);
        }
        Spread {
            max_skew: self.max_skew.max(1),
            min_domains: self.min_domains.unwrap_or(1),
            topology_key: self.topology_key,
            when: self.when_unsatisfiable,
            selector: self.label_selector,
            node_affinity: self.node_affinity_policy.unwrap_or(NodePolicy::Honor),
            node_taints: self.node_taints_policy.unwrap_or(NodePolicy::Ignore),
        }
    }
}
