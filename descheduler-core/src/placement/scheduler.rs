//! Predicts where kube-scheduler would put a pod's replacement, by its default scores.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    Fit, Ties,
    allocation::{Allocation, Scoring, Size},
    scores::Scores,
    shortlist::{Groups, Shortlist},
    spread_score,
};
use crate::{
    layout::NodeId,
    model::{Effect, NodeRules, SoftTaint, Taint},
};

const TAINT_WEIGHT: i64 = 3;
/// That of node affinity, of pod affinity and of topology spread.
const RULE_WEIGHT: i64 = 2;
/// Candidates are kept for this many sets of node rules at once.
const MOST_RULES: usize = 256;

/// How many of our own soft taints each node will have when the replacement is placed.
pub(crate) type Steering<'s> = &'s dyn Fn(NodeId) -> i64;

/// It remembers what alike pods share, so it serves one layout, in which no node is cordoned meanwhile.
pub(crate) struct Scheduler {
    allocation: Allocation,
    by_rules: HashMap<Arc<NodeRules>, Candidates>,
}

/// The nodes that a set of node rules allows.
struct Candidates {
    groups: Groups,
    /// By node, its untolerated `PreferNoSchedule` taints. Empty if no node has any.
    taints: Vec<i64>,
    /// By node, the weight of the preferences that it meets. Empty if no node meets any.
    preferences: Vec<i64>,
}

impl Candidates {
    fn of(fit: &Fit<'_, '_>) -> Self {
        let (layout, rules) = (fit.layout, &fit.newcomer.spec.rules.node);
        let by_node = |measure: &dyn Fn(NodeId) -> i64| {
            let values: Vec<i64> = layout.nodes().map(measure).collect();
            if values.iter().any(|value| *value > 0) { values } else { Vec::new() }
        };
        let deters = |taint: &&Taint| taint.effect == Effect::PreferNoSchedule && !rules.tolerates(taint);
        let taints = by_node(&|node| layout.node(node).taints.iter().filter(deters).count() as i64);
        let preferences = by_node(&|node| rules.preference_for(layout.node(node)));
        let nodes = layout.nodes().filter(|node| fit.check_node(*node).is_ok()).collect();
        let groups = Groups::new(nodes, |node| (taints.get(node.index()), preferences.get(node.index())));
        Self { groups, taints, preferences }
    }
}

impl Scheduler {
    pub fn new(scoring: Scoring) -> Self {
        Self { allocation: Allocation::new(scoring), by_rules: HashMap::default() }
    }

    /// The nodes with the top score, by name, of which the scheduler takes one at random. The pod's own node
    /// may be among them, unless it is a VM.
    pub fn favourites(&mut self, fit: &Fit<'_, '_>, steering: Option<Steering<'_>>) -> Vec<NodeId> {
        let (layout, rules, size) = (fit.layout, &fit.newcomer.spec.rules.node, Size::of(fit.newcomer.spec));
        if self.by_rules.len() >= MOST_RULES && !self.by_rules.contains_key(rules) {
            self.by_rules.clear();
        }
        let candidates = self.by_rules.entry(rules.clone()).or_insert_with(|| Candidates::of(fit));
        let home = fit.home();
        let at_home =
            home.filter(|_| fit.fits_home()).map(|home| self.allocation.score_at_home(layout, home, size));
        let scores = self.allocation.scores(layout, size);
        let steering = steering.filter(|_| !tolerates_soft_taints(rules));
        let ties = fit.id.map(|id| Ties::scored(layout, id)).unwrap_or_default();
        let contest = Contest { fit, scores, home: home.zip(at_home), steering, ties: &ties };

        let among_all = |candidates: &Candidates| {
            contest.winners(candidates, Shortlist::whole(fit, candidates.groups.nodes(), scores))
        };
        let Some(mut distinctions) = fit.distinctions().filter(|_| steering.is_none()) else {
            return among_all(candidates);
        };
        ties.distinguish(layout, &mut distinctions);
        spread_score::distinguish(fit, &mut distinctions);
        let shortlist = candidates.groups.shortlist(fit, distinctions, scores);
        let winners = contest.winners(candidates, shortlist);
        debug_assert_eq!(winners, among_all(candidates));
        winners
    }
}

/// What decides between the nodes for one pod.
struct Contest<'c, 'a> {
    fit: &'c Fit<'c, 'a>,
    scores: &'c Scores,
    /// The pod's own node and its score by load, if the replacement could come back.
    home: Option<(NodeId, u16)>,
    steering: Option<Steering<'c>>,
    ties: &'c Ties<'a>,
}

impl Contest<'_, '_> {
    fn winners(&self, candidates: &Candidates, Shortlist { nodes, feasible }: Shortlist) -> Vec<NodeId> {
        let Self { fit, scores, home, steering, ties } = *self;
        let (layout, feasible) = (fit.layout, feasible + usize::from(home.is_some()));
        let totals = nodes.iter().map(|node| scores.of(*node).unwrap_or(0).into()).collect();
        let mut field = Field { nodes, totals };
        home.into_iter().for_each(|(home, score)| field.enter(home, score));
        if steering.is_some() || !candidates.taints.is_empty() {
            let own = |node: NodeId| candidates.taints.get(node.index()).copied().unwrap_or(0);
            let taints = |node| own(node) + steering.map_or(0, |soft_taints| soft_taints(node));
            field.add(taints, |taints, _, most| -TAINT_WEIGHT * (100 * taints / most));
        }
        if !candidates.preferences.is_empty() {
            let preference = |node: NodeId| candidates.preferences[node.index()].max(0);
            field.add(preference, |weight, _, most| RULE_WEIGHT * (100 * weight / most));
        }
        if !ties.is_empty() {
            field.add(
                |node| ties.weight_on(layout.node(node)),
                |weight, least, most| {
                    RULE_WEIGHT * (100.0 * ((weight - least) as f64 / (most - least) as f64)) as i64
                },
            );
        }
        for (total, points) in field.totals.iter_mut().zip(spread_score::points(fit, &field.nodes, feasible))
        {
            *total += RULE_WEIGHT * points;
        }
        field.leaders()
    }
}

fn tolerates_soft_taints(rules: &NodeRules) -> bool {
    SoftTaint::ALL.iter().all(|soft| rules.tolerates(&soft.taint()))
}

/// The nodes that pass the filters, and their scores so far.
struct Field {
    nodes: Vec<NodeId>,
    totals: Vec<i64>,
}

impl Field {
    fn enter(&mut self, node: NodeId, score: u16) {
        let place = self.nodes.partition_point(|other| *other < node);
        self.nodes.insert(place, node);
        self.totals.insert(place, score.into());
    }

    /// Adds one plugin's score. `points` is given a node's raw value, the least and the most, which differ.
    fn add(&mut self, raw: impl Fn(NodeId) -> i64, points: impl Fn(i64, i64, i64) -> i64) {
        let values: Vec<i64> = self.nodes.iter().map(|node| raw(*node)).collect();
        if let Some((&least, &most)) = values.iter().min().zip(values.iter().max())
            && least < most
        {
            self.totals
                .iter_mut()
                .zip(&values)
                .for_each(|(total, value)| *total += points(*value, least, most));
        }
    }

    fn leaders(self) -> Vec<NodeId> {
        let top = self.totals.iter().copied().max();
        self.nodes
            .into_iter()
            .zip(self.totals)
            .filter(|(_, total)| Some(*total) == top)
            .map(|(node, _)| node)
            .collect()
    }
}
