//! `RemoveDuplicates`: spreads an owner's identical pods evenly over the nodes that they may use.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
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
        let mut by_group = HashMap::<Group, Vec<(NodeId, PodId)>>::default();
        let placed: Vec<_> = layout.running().filter_map(|id| Some((layout.location(id)?, id))).collect();
        let are_replicas = |a: &Pod, b: &Pod| {
            Arc::ptr_eq(&a.owners, &b.owners)
                && Arc::ptr_eq(&a.spec, &b.spec)
                && a.key.namespace == b.key.namespace
        };
        for replicas in placed.chunk_by(|a, b| are_replicas(layout.pod(a.1), layout.pod(b.1))) {
            if let Some(group) = self.group_of(layout.pod(replicas[0].1)) {
                by_group.entry(group).or_default().extend(replicas);
            }
        }
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (group, mut members) in by_group {
            members.sort_unstable();
            if members.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                members.retain(|(node, id)| {
                    nodes.binary_search(node).is_ok() && cycle.check(*id, &self.scope).is_ok()
                });
                let by_node = groups.entry(group).or_default();
                members.into_iter().for_each(|(node, id)| by_node.entry(node).or_default().push(id));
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
                members.values().flatten().map(|id| &*cycle.layout().rules(*id).node).collect();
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
