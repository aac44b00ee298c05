//! `RemovePodsViolatingTopologySpreadConstraint`: brings each skew within bounds in the fewest moves.

mod skew;

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use serde::Deserialize;

use self::skew::Skew;
use crate::{
    framework::{
        Balance, Cycle, Eviction, Layout, Namespaces, PodId, Problem, Roles, Scope, Setup, Stop, Targets,
        Verdict,
    },
    layout::{Domain, Topologies},
    model::{Name, NodeRules, Selector, Spread, Unsatisfiable},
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

type Constraint<'a> = (&'a Spread, &'a Arc<NodeRules>);

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let checks_fit = args.topology_balance_node_fit.unwrap_or(true);
    let roles = Roles::default().balance(TopologySpread {
        scope: Scope::new(args.namespaces, args.label_selector)?,
        enforced: if args.constraints.is_empty() {
            vec![Unsatisfiable::DoNotSchedule]
        } else {
            args.constraints
        },
        checks_fit,
    });
    Ok(if checks_fit { roles.checks_fit() } else { roles })
}

impl TopologySpread {
    /// Each namespace's distinct constraints, in the order of the first pod that has each.
    fn constraints<'a>(&self, layout: &Layout<'a>) -> BTreeMap<&'a Name, Vec<Constraint<'a>>> {
        let (mut constraints, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::default());
        for id in layout.running().filter(|id| !layout.pod(*id).terminating) {
            let (namespace, rules) = (&layout.pod(id).key.namespace, layout.rules(id));
            for spread in rules.spread.iter().filter(|spread| self.enforced.contains(&spread.when)) {
                if self.scope.covers_namespace(namespace)
                    && seen.insert((namespace, spread, Arc::as_ptr(&rules.node)))
                {
                    constraints.entry(namespace).or_default().push((spread, &rules.node));
                }
            }
        }
        constraints
    }

    /// Makes one move that narrows the skew of `skews[index]`, if there is one.
    fn narrow(
        &self,
        cycle: &mut Cycle<'_, '_>,
        targets: &mut Targets,
        skews: &mut [Skew<'_>],
        index: usize,
        tried: &mut HashSet<PodId>,
    ) -> Result<bool, Stop> {
        for source in skews[index].sources() {
            let mut pods = skews[index].members(source).to_vec();
            pods.retain(|id| !tried.contains(id) && !cycle.layout().has_moved(*id));
            cycle.order(&mut pods);
            for id in pods {
                tried.insert(id);
                if self.try_pod(cycle, targets, skews, index, source, id)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Offers a pod to the emptiest domains first.
    fn try_pod(
        &self,
        cycle: &mut Cycle<'_, '_>,
        targets: &mut Targets,
        skews: &mut [Skew<'_>],
        index: usize,
        source: Domain,
        id: PodId,
    ) -> Result<bool, Stop> {
        let (pod, home) = (cycle.layout().pod(id), cycle.layout().home(id));
        let (key, topology, fullest) =
            (&skews[index].spread.topology_key, skews[index].topology.clone(), skews[index].count(source));
        let affected: Vec<usize> = (0..skews.len()).filter(|other| skews[*other].selects(pod)).collect();
        for level in skews[index].levels() {
            let skew = &skews[index];
            if !skew.is_skewed(fullest, level) {
                break;
            }
            let reason = format!(
                "{key} {} has {fullest} matching pods and another has {level}, over a maxSkew of {}",
                topology.name(source),
                skew.spread.max_skew
            );
            let helps = |_: &Layout, node| {
                topology.domain_of(node).is_some_and(|domain| skew.count(domain) == level)
                    && affected.iter().all(|other| skews[*other].tolerates(home, node))
            };
            let eviction = Eviction::new(&self.scope, &reason)
                .among(targets)
                .only_where(&helps, "would not even out the spread");
            match cycle.evict(id, if self.checks_fit { eviction.checking_fit() } else { eviction })? {
                Verdict::Kept(Cause::NoFit) => {}
                Verdict::Kept(_) => break,
                Verdict::Moved { target } => {
                    // Without a target, trust the scheduler to honour this constraint.
                    let assumed = skew.domain_with(level).map(|domain| topology.name(domain));
                    for other in affected {
                        let other = &mut skews[other];
                        let arrival = match target {
                            Some(target) => other.topology.domain_of(target),
                            None => assumed
                                .filter(|_| other.spread.topology_key == *key)
                                .and_then(|value| other.topology.domain_named(value)),
                        };
                        other.relocate(id, home, arrival);
                    }
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

impl Balance for TopologySpread {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let topologies = Topologies::over(cycle.nodes().iter().copied());
        let mut targets = Targets::new(cycle.layout(), cycle.nodes().iter().copied());
        for (namespace, constraints) in self.constraints(cycle.layout()) {
            let layout = cycle.layout();
            let skew = |(spread, rules)| {
                Skew::new(layout, namespace, spread, topologies.get(layout, spread, rules, Vec::new()))
            };
            let mut skews: Vec<Skew> = constraints.into_iter().map(skew).collect();
            for index in 0..skews.len() {
                let mut tried = HashSet::default();
                while self.narrow(cycle, &mut targets, &mut skews, index, &mut tried)? {}
            }
        }
        Ok(())
    }
}
