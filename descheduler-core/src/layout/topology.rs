//! The topology domains that a spread constraint or an affinity term counts.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, sync::Arc};

use foldhash::HashMap;

use super::{Layout, NodeId};
use crate::model::{Name, Node, NodePolicy, NodeRules, Spread};

/// One value of a topology key. Domains sort as their values do.
pub(crate) type Domain = u32;

/// The nodes that a constraint counts, divided into domains.
pub(crate) struct Topology {
    domain_of: Vec<Option<Domain>>,
    values: Vec<Name>,
    is_total: bool,
}

impl Topology {
    pub fn domain_of(&self, node: NodeId) -> Option<Domain> {
        self.domain_of[node.index()]
    }

    pub fn domain_named(&self, value: &Name) -> Option<Domain> {
        self.values.binary_search(value).ok().map(|index| index as Domain)
    }

    pub fn name(&self, domain: Domain) -> &Name {
        &self.values[domain as usize]
    }

    /// Whether every node is in a domain.
    pub fn is_total(&self) -> bool {
        self.is_total
    }

    pub fn domains(&self) -> usize {
        self.values.len()
    }
}

/// Finds the topologies within a set of nodes, each only once: most workloads have the same few.
pub(crate) struct Topologies {
    nodes: Vec<NodeId>,
    known: RefCell<HashMap<Definition, Rc<Topology>>>,
}

#[derive(Default, PartialEq, Eq, Hash)]
struct Definition {
    key: Name,
    also_labelled: Vec<Name>,
    selected_by: Option<Arc<NodeRules>>,
    tolerated_by: Option<Arc<NodeRules>>,
}

impl Topologies {
    pub fn over(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        Self { nodes: nodes.into_iter().collect(), known: RefCell::default() }
    }

    /// The topology of `spread` for a pod with `rules`, among nodes that also have each of the given labels.
    pub fn get(
        &self,
        layout: &Layout<'_>,
        spread: &Spread,
        rules: &Arc<NodeRules>,
        also_labelled: Vec<Name>,
    ) -> Rc<Topology> {
        let honoured = |policy| (policy == NodePolicy::Honor).then(|| rules.clone());
        let (selected_by, tolerated_by) = (honoured(spread.node_affinity), honoured(spread.node_taints));
        self.find(
            layout,
            Definition { key: spread.topology_key.clone(), also_labelled, selected_by, tolerated_by },
        )
    }

    /// The topology of every node that has a label.
    pub fn of_label(&self, layout: &Layout<'_>, key: &Name) -> Rc<Topology> {
        self.find(layout, Definition { key: key.clone(), ..Definition::default() })
    }

    fn find(&self, layout: &Layout<'_>, definition: Definition) -> Rc<Topology> {
        let mut known = self.known.borrow_mut();
        known
            .entry(definition)
            .or_insert_with_key(|definition| Rc::new(self.survey(layout, definition)))
            .clone()
    }

    fn survey(&self, layout: &Layout<'_>, definition: &Definition) -> Topology {
        let counted = |node: &Node| {
            definition.also_labelled.iter().all(|key| node.labels.get(key).is_some())
                && definition.selected_by.as_ref().is_none_or(|rules| rules.selects(node))
                && definition.tolerated_by.as_ref().is_none_or(|rules| rules.barred_by(node).is_none())
        };
        let members: Vec<(NodeId, &Name)> = self
            .nodes
            .iter()
            .filter(|id| counted(layout.node(**id)))
            .filter_map(|&id| Some((id, layout.node(id).labels.get(&definition.key)?)))
            .collect();
        let values: BTreeSet<&Name> = members.iter().map(|(_, value)| *value).collect();
        let mut topology = Topology {
            domain_of: vec![None; layout.hosts.len()],
            values: values.into_iter().cloned().collect(),
            is_total: members.len() == layout.hosts.len(),
        };
        for (node, value) in members {
            topology.domain_of[node.index()] = topology.domain_named(value);
        }
        topology
    }
}
