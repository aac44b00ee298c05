//! `RemoveDuplicates`: spreads an owner's identical pods evenly over the nodes that they may use.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashMapExt};
use serde::Deserialize;

use crate::{
    framework::{
        Aim, Balance, Cycle, Eviction, Layout, Namespaces, NodeId, Objections, PodId, Problem, Roles, Scope,
        Setup, Stop, Targets, Upheld,
    },
    model::{Name, NodeRules, Pod},
};

const HAS_ITS_SHARE: &str = "already has its share of these pods";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Args {
    namespaces: Namespaces,
    exclude_owner_kinds: Vec<String>,
}

#[derive(Clone)]
struct Duplicates {
    scope: Scope,
    excluded_kinds: Vec<String>,
}

/// Namespace, owner kind, owner name and images.
type Group<'a> = (&'a Name, &'a Name, &'a Name, &'a [Name]);

pub(super) fn build(args: Args, _: &Setup) -> Result<Roles, Problem> {
    let plugin = Duplicates { scope: args.namespaces.into(), excluded_kinds: args.exclude_owner_kinds };
    Ok(Roles::default().moving(&plugin.scope).balance(plugin.clone()).upholds(plugin))
}

impl Duplicates {
    fn group_of<'a>(&self, pod: &'a Pod) -> Option<Group<'a>> {
        let counts =
            |_: &_| self.scope.contains(pod) && !pod.terminating && !pod.owned_by_any(&self.excluded_kinds);
        let owner = pod.owner().filter(counts)?;
        Some((&pod.key.namespace, &owner.kind, &owner.name, &pod.spec.images))
    }

    /// Each group that has two pods on some node, with one of its pods.
    fn crowded_groups<'a>(&self, layout: &Layout<'a>) -> BTreeMap<Group<'a>, PodId> {
        let placed: Vec<_> = layout.running().filter_map(|id| Some((layout.location(id)?, id))).collect();
        let are_replicas = |a: &Pod, b: &Pod| {
            Arc::ptr_eq(&a.owners, &b.owners)
                && Arc::ptr_eq(&a.spec, &b.spec)
                && (&a.key.namespace, a.terminating) == (&b.key.namespace, b.terminating)
        };
        let runs: Vec<_> = placed.chunk_by(|a, b| are_replicas(layout.pod(a.1), layout.pod(b.1))).collect();
        let mut by_group = HashMap::<Group, Vec<(NodeId, PodId)>>::with_capacity(runs.len());
        for replicas in runs {
            if let Some(group) = self.group_of(layout.pod(replicas[0].1)) {
                by_group.entry(group).or_default().extend(replicas);
            }
        }
        let crowded = by_group.into_iter().filter_map(|(group, mut members)| {
            members.sort_unstable();
            members.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| (group, pair[0].1))
        });
        crowded.collect()
    }
}

/// The pods of one group on the cycle's nodes, where the layout has them now. Protected ones count too.
struct Members(BTreeMap<NodeId, Vec<PodId>>);

impl Members {
    fn with(layout: &Layout<'_>, nodes: &[NodeId], id: PodId) -> Self {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (other, node) in layout.replicas_of(id) {
            if layout.pod(other).spec.images == layout.pod(id).spec.images
                && nodes.binary_search(&node).is_ok()
            {
                members.entry(node).or_default().push(other);
            }
        }
        Self(members)
    }

    fn on(&self, node: NodeId) -> usize {
        self.0.get(&node).map_or(0, Vec::len)
    }

    /// The most that a node has when they are spread evenly over the nodes that they may use.
    fn share(&self, layout: &Layout<'_>, nodes: &[NodeId]) -> usize {
        let mut rules: Vec<&NodeRules> =
            self.0.values().flatten().map(|id| &*layout.rules(*id).node).collect();
        let total = rules.len();
        rules.dedup_by(|a, b| std::ptr::eq(*a, *b));
        let eligible =
            nodes.iter().filter(|node| rules.iter().any(|rules| rules.allows(layout.node(**node))));
        // With a node for each of them, more nodes change nothing.
        total.div_ceil(eligible.take(total).count().max(1))
    }
}

impl Upheld for Duplicates {
    fn aim(&self) -> Aim {
        Aim::Replicas
    }

    fn objections<'l>(&'l self, layout: &'l Layout<'_>, nodes: &'l [NodeId], id: PodId) -> Objections<'l> {
        if self.group_of(layout.pod(id)).is_none() {
            return Box::new(|_| None);
        }
        let members = LazyCell::new(move || {
            let members = Members::with(layout, nodes, id);
            (members.share(layout, nodes), members)
        });
        let hosts: Vec<NodeId> = layout.replicas_of(id).map(|(_, node)| node).collect();
        Box::new(move |node| {
            let (share, members) = hosts.contains(&node).then(|| &*members)?;
            (members.on(node) >= *share && members.on(layout.home(id)) <= *share).then_some(HAS_ITS_SHARE)
        })
    }
}

impl Balance for Duplicates {
    fn balance(&self, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let nodes = cycle.nodes();
        let mut targets = Targets::new(cycle.layout(), nodes.iter().copied());
        for ((_, kind, name, _), sample) in self.crowded_groups(cycle.layout()) {
            let at_first = Members::with(cycle.layout(), &nodes, sample);
            let share = at_first.share(cycle.layout(), &nodes);
            for (home, mut pods) in at_first.0.into_iter().filter(|(_, pods)| pods.len() > share) {
                let reason = format!(
                    "its node runs {} pods of {kind} {name}, and an even share is {share}",
                    pods.len()
                );
                cycle.order(&mut pods);
                let mut members = Members::with(cycle.layout(), &nodes, sample);
                for id in pods {
                    if members.on(home) <= share {
                        break;
                    }
                    let has_few = |_: &Layout, node| members.on(node) < share;
                    let eviction =
                        Eviction::new(&self.scope, &reason).aiming_at(Aim::Replicas).among(&mut targets);
                    if cycle.evict(id, eviction.only_where(&has_few, HAS_ITS_SHARE))?.moved() {
                        members = Members::with(cycle.layout(), &nodes, sample);
                    }
                }
            }
        }
        Ok(())
    }
}
