//! What moves are for, in order of rank.
//!
//! Each aim has a measure over the whole cluster. A move must better the measure of its own aim, and worsen
//! none that ranks higher. Taken in order, the measures can then only fall, so the moves come to an end.

use std::{cell::OnceCell, fmt, sync::Arc};

use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Ground, Key, Node, NodeRules, Unsatisfiable},
    placement::{Constraints, Skew, Tie, Ties},
};

/// One unit of a rule's weight, so that a spread's can be shared out among its domains.
const POINT: i64 = 1 << 16;
/// A spread has no weight of its own. One pod too many in one domain counts as much as the heaviest term.
const SPREAD_WEIGHT: i64 = 100;

/// The highest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Aim {
    /// Node selectors, required node affinity and anti-affinity, and `NoSchedule` taints. No move that fits
    /// can break them.
    Required,
    /// Required pod affinity, which a pod can break by leaving another.
    Affinity,
    /// `DoNotSchedule` spread.
    HardSpread,
    /// Ending real overload.
    Overload,
    /// Keeping off `PreferNoSchedule` taints, if a strategy evicts for them.
    Taints,
    /// Preferred node and pod affinity, and `ScheduleAnyway` spread, by their weights.
    Preferences,
    /// Keeping replicas apart, if a strategy evicts for that.
    Replicas,
    /// Restoring the failover reserve.
    Reserve,
    /// Evening out load, or packing it.
    Load,
}

impl Aim {
    pub fn ground(self) -> Ground {
        match self {
            Self::Required | Self::Affinity | Self::HardSpread => Ground::RequiredRule,
            Self::Overload => Ground::Overload,
            _ => Ground::Optional,
        }
    }

    /// Whether its moves could undo those that ended an overload, and so must keep to the balancer's limits.
    pub fn heeds_limits(self) -> bool {
        Self::Overload < self && self < Self::Load
    }
}

/// For one pod, what is wrong with a node, if anything.
pub(crate) type Objections<'l> = Box<dyn Fn(NodeId) -> Option<&'static str> + 'l>;

/// An aim that a policy has only because one of its strategies evicts for it.
pub(crate) trait Upheld: Send + Sync {
    fn aim(&self) -> Aim;

    /// `nodes` are the cycle's.
    fn objections<'l>(&'l self, layout: &'l Layout<'_>, nodes: &'l [NodeId], id: PodId) -> Objections<'l>;
}

/// A rule that a move bears on, as it concerns the pod that moves.
#[derive(Clone, Copy)]
pub(crate) enum Rule<'a> {
    NodePreference,
    Tie { tie: Tie<'a>, peer: &'a Key, is_required: bool },
    Spread { key: &'a str, is_required: bool },
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strength = |is_required| if is_required { "required" } else { "preferred" };
        match *self {
            Self::NodePreference => f.write_str("its preferred node affinity"),
            Self::Tie { tie, peer, is_required } => {
                let (strength, kind) =
                    (strength(is_required), if tie.weight < 0 { "anti-affinity" } else { "affinity" });
                if tie.is_own {
                    write!(f, "its {strength} {kind} to {peer}")
                } else {
                    write!(f, "the {strength} {kind} of {peer}")
                }
            }
            Self::Spread { key, is_required } => {
                write!(f, "the {} topology spread on {key}", strength(is_required))
            }
        }
    }
}

/// Why the aims rule out a node.
#[derive(Clone, Copy)]
pub(crate) enum Objection<'a> {
    Breaks(Rule<'a>),
    Other(&'static str),
}

impl fmt::Display for Objection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Breaks(rule) => write!(f, "would break {rule}"),
            Self::Other(why) => f.write_str(why),
        }
    }
}

/// The ties of one strength, by whether they may be the reason for a move.
struct PodRules<'a> {
    own: Ties<'a>,
    foreign: Ties<'a>,
}

impl<'a> PodRules<'a> {
    fn new(layout: &Layout<'a>, id: PodId, mut ties: Ties<'a>) -> Self {
        Self { foreign: ties.split_off_foreign(layout, id), own: ties }
    }

    fn loss(&self, here: Option<&Node>, there: &Node) -> i64 {
        let loss = |ties: &Ties<'_>| here.map_or(0, |here| ties.weight_on(here)) - ties.weight_on(there);
        loss(&self.own) + loss(&self.foreign).max(0)
    }
}

/// What moving one pod would do to each aim, ready to be asked about many nodes.
pub(crate) struct Appraisal<'l, 'a> {
    layout: &'l Layout<'a>,
    id: PodId,
    /// `None` for a pod that is being created.
    home: Option<NodeId>,
    nodes: &'l [NodeId],
    node_rules: &'a NodeRules,
    required: PodRules<'a>,
    preferred: PodRules<'a>,
    skews: Vec<Skew<'a>>,
    upheld: &'l [Arc<dyn Upheld>],
    objections: OnceCell<Vec<Objections<'l>>>,
}

impl<'l, 'a> Appraisal<'l, 'a> {
    pub(in crate::framework) fn new(
        layout: &'l Layout<'a>,
        nodes: &'l [NodeId],
        constraints: &Constraints<'a>,
        upheld: &'l [Arc<dyn Upheld>],
        id: PodId,
    ) -> Self {
        let pod = layout.pod(id);
        let constraints = constraints.within(layout, &pod.key.namespace);
        Self {
            layout,
            id,
            home: layout.origin(id),
            nodes,
            node_rules: &layout.rules(id).node,
            required: PodRules::new(layout, id, Ties::required(layout, id)),
            preferred: PodRules::new(layout, id, Ties::preferred(layout, id)),
            skews: constraints.counting(pod).into_iter().map(|it| constraints.all[it].skew(layout)).collect(),
            upheld,
            objections: OnceCell::new(),
        }
    }

    /// Whether a move for `aim` may go to this node.
    pub fn check(&self, aim: Aim, node: NodeId) -> Result<(), Objection<'a>> {
        for measured in [Aim::Affinity, Aim::HardSpread, Aim::Preferences].into_iter().filter(|it| *it <= aim)
        {
            let loss = if self.has_rules(measured) { self.loss(measured, node) } else { 0 };
            if let Some(rule) = (loss > 0).then(|| self.most_harmed(measured, node)).flatten() {
                return Err(Objection::Breaks(rule));
            }
            if measured == aim && loss >= 0 {
                return Err(Objection::Other("would meet the rules no better"));
            }
        }
        let ask = |upheld: &'l Arc<dyn Upheld>| upheld.objections(self.layout, self.nodes, self.id);
        let objections = self.objections.get_or_init(|| self.upheld.iter().map(ask).collect());
        let mut higher = self.upheld.iter().zip(objections).filter(|(upheld, _)| upheld.aim() < aim);
        higher.find_map(|(_, objects)| objects(node)).map_or(Ok(()), |why| Err(Objection::Other(why)))
    }

    /// How much worse the rules of an aim are met with the pod on this node. Negative if they are met better.
    pub fn loss(&self, aim: Aim, node: NodeId) -> i64 {
        let (here, there) = (self.home.map(|home| self.layout.node(home)), self.layout.node(node));
        let ties = self.ties(aim).map_or(0, |ties| ties.loss(here, there));
        POINT * ties + self.other_losses(aim, node).map(|(loss, _)| loss).sum::<i64>()
    }

    /// The rule of an aim that loses most, if any loses.
    pub fn most_harmed(&self, aim: Aim, node: NodeId) -> Option<Rule<'a>> {
        let harmed = self.losses(aim, node).filter(|(loss, _)| *loss > 0);
        harmed.min_by_key(|(loss, _)| -loss).map(|(_, rule)| rule)
    }

    /// The rule of an aim that gains most, if any gains.
    pub fn most_mended(&self, aim: Aim, node: NodeId) -> Option<Rule<'a>> {
        let mended = self.losses(aim, node).filter(|(loss, _)| *loss < 0);
        mended.min_by_key(|(loss, _)| *loss).map(|(_, rule)| rule)
    }

    /// The pods that a preferred rule draws it to.
    pub fn friends(&self) -> impl Iterator<Item = PodId> {
        self.preferred.own.iter().filter(|tie| tie.weight > 0).map(|tie| tie.peer)
    }

    /// Whether a rule of an aim that involves other pods is not met where the pod is.
    pub fn is_at_odds(&self, aim: Aim) -> bool {
        let Some(home) = self.home else { return false };
        self.ties(aim).is_some_and(|ties| ties.own.pull_from(self.layout.node(home)))
            || self.skews(aim).any(|skew| skew.is_crowded(home))
    }

    fn has_rules(&self, aim: Aim) -> bool {
        self.ties(aim).is_some_and(|ties| !ties.own.is_empty() || !ties.foreign.is_empty())
            || self.skews(aim).next().is_some()
            || aim == Aim::Preferences && self.node_rules.has_preferences()
    }

    fn ties(&self, aim: Aim) -> Option<&PodRules<'a>> {
        match aim {
            Aim::Affinity => Some(&self.required),
            Aim::Preferences => Some(&self.preferred),
            _ => None,
        }
    }

    fn skews(&self, aim: Aim) -> impl Iterator<Item = &Skew<'a>> {
        self.skews.iter().filter(move |skew| Aim::from(skew.constraint.spread.when) == aim)
    }

    fn losses(&self, aim: Aim, node: NodeId) -> impl Iterator<Item = (i64, Rule<'a>)> {
        let (here, there) = (self.home.map(|home| self.layout.node(home)), self.layout.node(node));
        let ties = self.ties(aim).into_iter().flat_map(|ties| ties.own.iter().chain(ties.foreign.iter()));
        let ties = ties.map(move |&tie| {
            let rule =
                Rule::Tie { tie, peer: &self.layout.pod(tie.peer).key, is_required: aim == Aim::Affinity };
            (POINT * (here.map_or(0, |here| tie.weight_on(here)) - tie.weight_on(there)), rule)
        });
        ties.chain(self.other_losses(aim, node))
    }

    fn other_losses(&self, aim: Aim, node: NodeId) -> impl Iterator<Item = (i64, Rule<'a>)> {
        let preference = (aim == Aim::Preferences).then(|| {
            let weight = |node| self.node_rules.preference_for(self.layout.node(node));
            (POINT * (self.home.map_or(0, weight) - weight(node)), Rule::NodePreference)
        });
        preference.into_iter().chain(self.skews(aim).map(move |skew| {
            let others = skew.constraint.topology.domains().max(2) as i64 - 1;
            let rule = Rule::Spread {
                key: &skew.constraint.spread.topology_key,
                is_required: aim == Aim::HardSpread,
            };
            (POINT * SPREAD_WEIGHT / others * skew.change(self.home, Some(node)), rule)
        }))
    }
}

impl From<Unsatisfiable> for Aim {
    fn from(when: Unsatisfiable) -> Self {
        match when {
            Unsatisfiable::DoNotSchedule => Self::HardSpread,
            Unsatisfiable::ScheduleAnyway => Self::Preferences,
        }
    }
}
