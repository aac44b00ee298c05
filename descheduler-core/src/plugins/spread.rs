//! `RemovePodsViolatingTopologySpreadConstraint`: brings each skew within bounds in the fewest moves.

use std::{collections::BTreeMap, rc::Rc};

use foldhash::HashSet;
use serde::Deserialize;

use crate::{
    framework::{
        Balance, Cycle, Eviction, Layout, Namespaces, NodeId, PodId, Problem, Roles, Scope, Setup, Stop,
        Targets, Verdict,
    },
    model::{Name, Pod, Selector, Unsatisfiable},
    placement::{Constraint, NamespaceConstraints, Skew},
    reason::Cause,
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    label_selector: Selector,
    constraints: Vec<Unsatisfiable>,
    topology_balance_node_fit: Option<bool>,
}

struct TopologySpread {
    scope: Scope,
    enforced: Vec<Unsatisfiable>,
    checks_fit: bool,
}

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let checks_fit = args.topology_balance_node_fit.unwrap_or(true);
    let scope = Scope::new(args.namespaces, args.label_selector)?;
    let roles = Roles::default().moving(&scope).balance(TopologySpread {
        scope,
        enforced: if args.constraints.is_empty() {
            vec![Unsatisfiable::DoNotSchedule]
        } else {
            args.constraints
        },
        checks_fit,
    });
    Ok(if checks_fit { roles.checks_fit() } else { roles })
}

impl Balance for TopologySpread {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let layout = cycle.layout();
        let mut targets = Targets::new(layout, cycle.nodes().iter().copied());
        let spreading = layout.running().filter(|id| !layout.rules(*id).spread.is_empty());
        let mut namespaces: Vec<&Name> = spreading.map(|id| &layout.pod(id).key.namespace).collect();
        namespaces.dedup();
        for namespace in namespaces.into_iter().filter(|namespace| self.scope.covers_namespace(namespace)) {
            let skews = Skews::new(cycle.layout(), cycle.constraints(namespace), &self.enforced);
            Solver { plugin: self, targets: &mut targets, skews, assumed: Vec::new() }.solve(cycle)?;
        }
        Ok(())
    }
}

/// Solves the constraints of one namespace together.
struct Solver<'s, 'a> {
    plugin: &'s TopologySpread,
    targets: &'s mut Targets,
    skews: Skews<'a>,
    /// The pods that left with no target, each with a node that would suit every constraint. The scheduler
    /// is trusted to find one like it.
    assumed: Vec<(PodId, NodeId)>,
}

impl<'a> Solver<'_, 'a> {
    fn solve(&mut self, cycle: &mut Cycle<'_, 'a>) -> Result<(), Stop> {
        for index in self.skews.hard_first() {
            let mut tried = HashSet::default();
            while self.narrow(cycle, index, &mut tried)? {}
        }
        Ok(())
    }

    /// Makes one move that narrows the skew of constraint `index`, if there is one.
    fn narrow(
        &mut self,
        cycle: &mut Cycle<'_, 'a>,
        index: usize,
        tried: &mut HashSet<PodId>,
    ) -> Result<bool, Stop> {
        let skew = &self.skews.enforced[&index];
        let too_many: Vec<usize> =
            skew.levels().rev().filter(|it| skew.is_skewed(*it, skew.least())).collect();
        for count in too_many {
            for id in self.candidates(cycle, index, count, tried) {
                tried.insert(id);
                if self.try_pod(cycle, index, id)? {
                    self.recount(cycle.layout(), id);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The pods of the domains that have `count`. Those whose leaving does most for the other constraints
    /// come first, so that one move serves several.
    fn candidates(
        &self,
        cycle: &Cycle<'_, 'a>,
        index: usize,
        count: usize,
        tried: &HashSet<PodId>,
    ) -> Vec<PodId> {
        let (layout, skew) = (cycle.layout(), &self.skews.enforced[&index]);
        let members = skew.domains_with(count).flat_map(|(_, pods)| pods).copied();
        let mut pods: Vec<PodId> =
            members.filter(|id| !tried.contains(id) && !layout.has_moved(*id)).collect();
        cycle.order(&mut pods);
        pods.sort_by_cached_key(|&id| {
            let others = self
                .skews
                .others_on(index, layout.pod(id))
                .map(|other| other.change(layout.origin(id), None));
            (others.sum::<i64>(), skew.domain_of(layout.home(id)))
        });
        pods
    }

    fn try_pod(&mut self, cycle: &mut Cycle<'_, 'a>, index: usize, id: PodId) -> Result<bool, Stop> {
        let (skew, home) = (&self.skews.enforced[&index], cycle.layout().home(id));
        let (Constraint { spread, topology, .. }, Some(source)) = (&skew.constraint, skew.domain_of(home))
        else {
            return Ok(false);
        };
        let (key, fullest) = (&spread.topology_key, skew.count(source));
        let mut levels: Vec<usize> = skew.levels().filter(|level| skew.is_skewed(fullest, *level)).collect();
        let others: Vec<&Skew> = self.skews.others_on(index, cycle.layout().pod(id)).collect();
        // Where the landing is predicted, one try serves for every level, and the gate weighs the other constraints.
        let is_predicted = cycle.checks_fit();
        levels.truncate(if is_predicted { 1 } else { levels.len() });
        for level in levels {
            let reason = format!(
                "{key} {} has {fullest} matching pods and another has {}, over a maxSkew of {}",
                topology.name(source),
                skew.least(),
                spread.max_skew
            );
            // Without this, two constraints could undo each other's moves for ever.
            let suits = |other: &&Skew, node| {
                let yields = spread.when == Unsatisfiable::DoNotSchedule
                    && other.constraint.spread.when != spread.when;
                yields || other.domain_of(node).is_none() || other.change(Some(home), Some(node)) <= 0
            };
            let helps = |_: &Layout, node: NodeId| match skew.domain_of(node) {
                Some(_) if is_predicted => skew.change(Some(home), Some(node)) < 0,
                Some(domain) => skew.count(domain) == level && others.iter().all(|other| suits(other, node)),
                None => false,
            };
            let is_blind = !is_predicted && !self.plugin.checks_fit;
            let mut landing = None;
            if is_blind {
                let nodes = cycle.nodes();
                let helpful = nodes.iter().copied().filter(|node| helps(cycle.layout(), *node));
                let harm = |node: &NodeId| -> i64 {
                    others.iter().map(|it| it.change(Some(home), Some(*node))).sum()
                };
                landing = helpful.min_by_key(harm);
                if landing.is_none() {
                    continue;
                }
            }
            let eviction = Eviction::new(&self.plugin.scope, &reason)
                .aiming_at(spread.when.into())
                .among(self.targets)
                .only_where(&helps, "would not even out the spread");
            match cycle.evict(id, if self.plugin.checks_fit { eviction.checking_fit() } else { eviction })? {
                Verdict::Kept(Cause::NoFit) => {}
                Verdict::Kept(_) => break,
                Verdict::Moved { .. } => {
                    self.assumed.extend(landing.map(|node| (id, node)));
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Reads the constraints that count a pod from the layout again.
    fn recount(&mut self, layout: &Layout<'a>, moved: PodId) {
        for index in self.skews.constraints.counting(layout.pod(moved)) {
            let Some(skew) = self.skews.enforced.get_mut(&index) else { continue };
            let constraint = &skew.constraint;
            let counted = self.assumed.iter().filter(|(id, _)| constraint.selects(layout.pod(*id)));
            let arrivals =
                counted.filter_map(|(id, node)| Some((*id, constraint.topology.domain_of(*node)?)));
            *skew = constraint.skew(layout).assuming(arrivals);
        }
    }
}

/// How the enforced constraints of a namespace stand.
struct Skews<'a> {
    constraints: Rc<NamespaceConstraints<'a>>,
    /// By their places among the constraints.
    enforced: BTreeMap<usize, Skew<'a>>,
}

impl<'a> Skews<'a> {
    fn new(layout: &Layout<'_>, constraints: Rc<NamespaceConstraints<'a>>, kinds: &[Unsatisfiable]) -> Self {
        let mut enforced = BTreeMap::new();
        for (index, constraint) in constraints.all.iter().enumerate() {
            if kinds.contains(&constraint.spread.when) {
                enforced.insert(index, constraint.skew(layout));
            }
        }
        Self { constraints, enforced }
    }

    fn hard_first(&self) -> Vec<usize> {
        let mut indexes: Vec<usize> = self.enforced.keys().copied().collect();
        indexes
            .sort_by_key(|index| self.enforced[index].constraint.spread.when != Unsatisfiable::DoNotSchedule);
        indexes
    }

    /// Those that count a pod, apart from constraint `index`.
    fn others_on(&self, index: usize, pod: &Pod) -> impl Iterator<Item = &Skew<'a>> {
        let others = self.constraints.counting(pod).into_iter().filter(move |other| *other != index);
        others.filter_map(|other| self.enforced.get(&other))
    }
}
