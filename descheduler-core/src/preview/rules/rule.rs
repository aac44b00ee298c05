//! One placement rule, and how to say it.

use std::fmt;

use serde::Serialize;

use crate::model::{
    Cluster, HOSTNAME_LABEL, Name, NodeTerms, PodTerm, Preference, Requirement, Rules, Spread, Taint,
    Unsatisfiable,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Rule<'a> {
    Label(&'a Requirement),
    Hosts(&'a NodeTerms),
    PreferredHosts(&'a Preference),
    /// Listed only where it is broken, as every taint would otherwise be a rule on every VM.
    Taint(&'a Taint),
    /// With its weight, if it is preferred.
    Together(&'a PodTerm, Option<i32>),
    Apart(&'a PodTerm, Option<i32>),
    Spread(&'a Spread),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RuleKind {
    OnHosts,
    Taint,
    Apart,
    Together,
    Spread,
}

impl<'a> Rule<'a> {
    pub fn all_of(rules: &'a Rules) -> Vec<Self> {
        let mut all: Vec<Self> = rules.node.selector.0.iter().map(Self::Label).collect();
        all.extend(rules.node.required.iter().map(Self::Hosts));
        all.extend(rules.node.preferred.iter().map(Self::PreferredHosts));
        all.extend(rules.affinity.iter().map(|term| Self::Together(term, None)));
        all.extend(rules.anti_affinity.iter().map(|term| Self::Apart(term, None)));
        all.extend(rules.preferred.iter().map(|wish| match wish.weight {
            ..0 => Self::Apart(&wish.term, Some(-wish.weight)),
            _ => Self::Together(&wish.term, Some(wish.weight)),
        }));
        all.extend(rules.spread.iter().map(Self::Spread));
        all
    }

    pub fn kind(self) -> RuleKind {
        match self {
            Self::Label(_) | Self::Hosts(_) | Self::PreferredHosts(_) => RuleKind::OnHosts,
            Self::Taint(_) => RuleKind::Taint,
            Self::Together(..) => RuleKind::Together,
            Self::Apart(..) => RuleKind::Apart,
            Self::Spread(_) => RuleKind::Spread,
        }
    }

    pub fn is_required(self) -> bool {
        match self {
            Self::Label(_) | Self::Hosts(_) | Self::Taint(_) => true,
            Self::PreferredHosts(_) => false,
            Self::Together(_, weight) | Self::Apart(_, weight) => weight.is_none(),
            Self::Spread(spread) => spread.when == Unsatisfiable::DoNotSchedule,
        }
    }

    /// The label by which it tells hosts apart.
    pub fn topology_key(self) -> Option<&'a Name> {
        match self {
            Self::Together(term, _) | Self::Apart(term, _) => Some(&term.topology_key),
            Self::Spread(spread) => Some(&spread.topology_key),
            _ => None,
        }
    }

    /// What no host has, of what the rule asks of hosts.
    pub fn lacking_on_hosts(self, cluster: &Cluster) -> Option<String> {
        let mut nodes = cluster.nodes();
        let key = match self {
            Self::Label(label) if !nodes.any(|node| label.matches(&node.labels)) => None,
            Self::Hosts(terms) if !nodes.any(|node| terms.matches(node)) => None,
            Self::PreferredHosts(wish) if !nodes.any(|node| wish.preference.matches(node)) => None,
            _ => Some(self.topology_key()?),
        };
        match key {
            None => Some("it matches no host".to_owned()),
            Some(key) if nodes.any(|node| node.labels.get(key).is_some()) => None,
            Some(key) => Some(format!("no host has the label {key}")),
        }
    }
}

/// `host`, `zone`, or else the label.
pub(super) fn domain(key: &str) -> &str {
    match key {
        HOSTNAME_LABEL => "host",
        _ => key.strip_prefix("topology.kubernetes.io/").unwrap_or(key),
    }
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_required() { "must " } else { "should " })?;
        match *self {
            Self::Label(label) => write!(f, "run on hosts with {label}"),
            Self::Hosts(terms) => write!(f, "run on hosts with {terms}"),
            Self::PreferredHosts(wish) => write!(f, "run on hosts with {}", wish.preference),
            Self::Taint(taint) => write!(f, "keep off hosts tainted {taint}"),
            Self::Together(term, _) => {
                write!(f, "share a {} with {}", domain(&term.topology_key), peers(term))
            }
            Self::Apart(term, _) => {
                write!(f, "not share a {} with {}", domain(&term.topology_key), peers(term))
            }
            Self::Spread(spread) => {
                let (domain, skew) = (domain(&spread.topology_key), spread.max_skew);
                let selected = labelled(spread.selector.as_ref());
                write!(f, "spread {selected} so that no {domain} has over {skew} more than another")
            }
        }?;
        match *self {
            Self::PreferredHosts(&Preference { weight, .. })
            | Self::Together(_, Some(weight))
            | Self::Apart(_, Some(weight)) => write!(f, " (weight {weight})"),
            _ => Ok(()),
        }
    }
}

fn labelled(selector: Option<&crate::model::Selector>) -> String {
    match selector {
        None => "nothing".to_owned(),
        Some(selector) if selector.is_empty() => "any workloads".to_owned(),
        Some(selector) => format!("workloads labelled {selector}"),
    }
}

fn peers(term: &PodTerm) -> String {
    let mut places: Vec<String> = term.namespaces.iter().map(ToString::to_string).collect();
    places.extend(term.namespace_selector.iter().map(|selector| match selector.is_empty() {
        true => "any namespace".to_owned(),
        false => format!("namespaces labelled {selector}"),
    }));
    format!("{} in {}", labelled(term.selector.as_ref()), places.join(" or "))
}
