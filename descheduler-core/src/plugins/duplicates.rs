//! `RemoveDuplicates`: spreads an owner's identical pods evenly over the nodes that they may use.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use crate::{
    framework::{
        Balance, Cycle, Eviction, Layout, Namespaces, NodeId, PodId, Problem, Roles, Scope, Setup, Stop,
        Targets, Verdict,
    },
    model::{Name, NodeRules, Pod},
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    exclude_owner_kinds: Vec<String>,
}

struct Duplicates {
    scope: Scope,
    excluded_kinds: Vec<String>,
}

/// Namespace, owner kind, owner name and images.
type Group<'a> = (&'a Name, &'a Name, &'a Name, &'a [Name]);

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    Ok(Roles::default()
        .balance(Duplicates { scope: args.namespaces.into(), excluded_kinds: args.exclude_owner_kinds }))
}

impl Duplicates {
    fn group_of<'a>(&self, pod: &'a Pod) -> Option<Group<'a>> {
        let owner = pod.owner().filter(|_| !pod.owned_by_any(&self.excluded_kinds))?;
        Some((&pod.key.namespace, &owner.kind, &owner.name, &pod.spec.images))
    }

    /// The members of each group that has two pods on some node, by node.
    fn crowded_groups<'a>(&self, cycle: &Cycle<'_, 'a>) -> BTreeMap<Group<'a>, BTreeMap<NodeId, Vec<PodId>>> {
        let (layout, nodes) = (cycle.layout(), cycle.nodes());
        let (mut suspects, mut seen) = (HashSet::default(), HashSet::default());
        let owner_of = |id| layout.pod(id).owner().map(|owner| &*owner.name);
        for &node in nodes.iter() {
            seen.clear();
            suspects
                .extend(layout.running_on(node).filter_map(owner_of).filter(|owner| !seen.insert(*owner)));
        }
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for &node in nodes.iter() {
            for id in layout
                .running_on(node)
                .filter(|id| owner_of(*id).is_some_and(|owner| suspects.contains(owner)))
            {
                if let Some(group) =
                    self.group_of(layout.pod(id)).filter(|_| cycle.check(id, &self.scope).is_ok())
                {
                    groups.entry(group).or_default().entry(node).or_default().push(id);
                }
            }
        }
        groups.retain(|_, members| members.values().any(|pods| pods.len() > 1));
        groups
    }
}

impl Balance for Duplicates {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let nodes = cycle.nodes();
        let mut targets = Targets::new(cycle.layout(), nodes.iter().copied());
        let mut eligible_counts = HashMap::<Vec<&NodeRules>, usize>::default();
        for ((_, kind, name, _), members) in self.crowded_groups(cycle) {
            let mut rules: Vec<&NodeRules> =
                members.values().flatten().map(|id| &*cycle.layout().pod(*id).spec.rules.node).collect();
            rules.dedup();
            let eligible = *eligible_counts.entry(rules).or_insert_with_key(|rules| {
                nodes
                    .iter()
                    .filter(|node| rules.iter().any(|rules| rules.allows(cycle.layout().node(**node))))
                    .count()
            });
            if eligible < 2 {
                continue;
            }
            let mut counts: HashMap<NodeId, usize> =
                members.iter().map(|(node, pods)| (*node, pods.len())).collect();
            let share = counts.values().sum::<usize>().div_ceil(eligible);
            for (home, mut pods) in members {
                let reason = format!(
                    "its node runs {} pods of {kind} {name}, and an even share is {share}",
                    pods.len()
                );
                let mut surplus = pods.len().saturating_sub(share);
                cycle.order(&mut pods);
                for id in pods {
                    if surplus == 0 {
                        break;
                    }
                    let has_few = |_: &Layout, node| counts.get(&node).is_none_or(|count| *count < share);
                    let eviction = Eviction::new(&self.scope, &reason).among(&mut targets);
                    if let Verdict::Moved { target } = cycle
                        .evict(id, eviction.only_where(&has_few, "already has its share of these pods"))?
                    {
                        surplus -= 1;
                        counts.entry(home).and_modify(|count| *count -= 1);
                        target.into_iter().for_each(|target| *counts.entry(target).or_default() += 1);
                    }
                }
            }
        }
        Ok(())
    }
}
