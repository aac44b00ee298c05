//! The required rules that a pod breaks where it runs, among those that no move that fits can break.

use std::fmt;

use crate::{
    layout::{Layout, PodId},
    model::{Effect, Key, Name, PodTerm, Taint},
};

#[derive(Clone, Copy)]
pub(crate) enum Breach<'a> {
    Selector { node: &'a Name },
    NodeAffinity { node: &'a Name },
    Taint { node: &'a Name, taint: &'a Taint },
    AntiAffinity { term: &'a PodTerm, peer: &'a Key, is_own: bool },
}

pub(crate) fn breaches<'a>(layout: &Layout<'a>, id: PodId) -> Vec<Breach<'a>> {
    let (rules, node) = (layout.rules(id), layout.node(layout.home(id)));
    let mut found = Vec::new();
    if !rules.node.selector.matches(&node.labels) {
        found.push(Breach::Selector { node: &node.name });
    }
    if rules.node.required.as_ref().is_some_and(|terms| !terms.matches(node)) {
        found.push(Breach::NodeAffinity { node: &node.name });
    }
    for taint in &node.taints {
        // A cordon keeps new pods away, and asks nothing of those that are there.
        if taint.effect == Effect::NoSchedule && !taint.is_cordon() && !rules.node.tolerates(taint) {
            found.push(Breach::Taint { node: &node.name, taint });
        }
    }
    let is_near = |peer: PodId, term: &PodTerm| {
        let theirs = layout.location(peer).and_then(|at| layout.node(at).labels.get(&term.topology_key));
        theirs.is_some() && theirs == node.labels.get(&term.topology_key) && layout.is_peer(id, peer)
    };
    for term in rules.anti_affinity.iter() {
        if let Some((peer, _)) = layout.selected_by(term).into_iter().find(|(peer, _)| is_near(*peer, term)) {
            found.push(Breach::AntiAffinity { term, peer: &layout.pod(peer).key, is_own: true });
        }
    }
    for (peer, _, term) in layout.repelling(layout.pod(id)) {
        // A launcher may still hold a term that its VM has dropped.
        if layout.shares_namespace(id, peer)
            && layout.rules(peer).anti_affinity.contains(term)
            && is_near(peer, term)
        {
            found.push(Breach::AntiAffinity { term, peer: &layout.pod(peer).key, is_own: false });
        }
    }
    found
}

impl fmt::Display for Breach<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Selector { node } => write!(f, "{node} does not meet its node selector"),
            Self::NodeAffinity { node } => write!(f, "{node} does not meet its required node affinity"),
            Self::Taint { node, taint } => write!(f, "it does not tolerate the taint {taint} of {node}"),
            Self::AntiAffinity { term, peer, is_own } => {
                let whose = if *is_own { "its" } else { "that pod's" };
                write!(
                    f,
                    "it shares its {} with {peer}, against {whose} required anti-affinity",
                    term.topology_key
                )
            }
        }
    }
}
