//! The nodes that receive pods, and quick ways to see that a pod has no place among them.

use foldhash::HashMap;

use super::{gauge::Amounts, survey::UtilizationSurvey};
use crate::{
    framework::{Layout, NodeId, Targets},
    model::{NodeRules, Toleration},
};

/// Room below this is rounding, not room.
const NO_ROOM: f64 = 1e-9;

pub(super) struct Receivers<'a> {
    pub targets: Targets,
    /// Pooled over all of them, for each tracked resource.
    pub room: Amounts,
    nodes: Vec<NodeId>,
    prospects: HashMap<&'a [Toleration], Prospects>,
}

/// What the receivers offer to the pods that have the same tolerations.
pub(super) struct Prospects {
    /// Whether on some receiver they tolerate every taint, `PreferNoSchedule` included.
    pub are_tolerant: bool,
    /// The receivers that no taint bars them from.
    nodes: Vec<NodeId>,
    /// The lightest weights that none of those has room for. They only fill, so that stays true.
    too_heavy: Vec<Amounts>,
}

impl<'a> Receivers<'a> {
    pub fn new(layout: &Layout<'a>, survey: &UtilizationSurvey<'_>, nodes: Vec<NodeId>) -> Self {
        let targets = Targets::new(layout, nodes.iter().copied());
        Self { targets, room: survey.room(&nodes), nodes, prospects: HashMap::default() }
    }

    pub fn are_full(&self) -> bool {
        self.room.iter().any(|room| *room <= NO_ROOM)
    }

    pub fn prospects(&mut self, layout: &Layout<'a>, rules: &'a NodeRules) -> &mut Prospects {
        self.prospects.entry(&rules.tolerations).or_insert_with(|| {
            let mut nodes = self.nodes.clone();
            nodes.retain(|node| rules.barred_by(layout.node(*node)).is_none());
            let is_tolerated =
                |node: &NodeId| layout.node(*node).taints.iter().all(|taint| rules.tolerates(taint));
            Prospects { are_tolerant: nodes.iter().any(is_tolerated), nodes, too_heavy: Vec::new() }
        })
    }
}

impl Prospects {
    pub fn have_room_for(&mut self, weight: &Amounts, survey: &UtilizationSurvey<'_>) -> bool {
        let within =
            |light: &Amounts, heavy: &Amounts| light.iter().zip(heavy).all(|(light, heavy)| light <= heavy);
        if self.too_heavy.iter().any(|known| within(known, weight)) {
            return false;
        }
        // Starting where there last was room skips the nodes that have filled up.
        if let Some(roomy) = self.nodes.iter().position(|node| survey.has_room(*node, weight)) {
            self.nodes.rotate_left(roomy);
            return true;
        }
        self.too_heavy.retain(|known| !within(weight, known));
        self.too_heavy.push(weight.clone());
        false
    }
}
