//! The PodTopologySpread filter.

use std::rc::Rc;

use super::{Misfit, Newcomer};
use crate::{
    layout::{Layout, NodeId, Topology},
    model::{Name, Unsatisfiable},
};

/// How many matching pods each domain has, and may have, under each hard constraint.
pub(super) struct SpreadLimits<'a>(Vec<SpreadLimit<'a>>);

struct SpreadLimit<'a> {
    key: &'a Name,
    topology: Rc<Topology>,
    /// By domain.
    counts: Vec<usize>,
    /// The most that a domain may hold before the replacement joins it.
    most: usize,
}

impl<'a> SpreadLimits<'a> {
    pub fn of(layout: &Layout<'a>, newcomer: Newcomer<'a>) -> Self {
        let (Newcomer { pod, departed, .. }, rules) = (newcomer, &newcomer.spec.rules);
        let hard = || rules.spread.iter().filter(|spread| spread.when == Unsatisfiable::DoNotSchedule);
        let skews = hard().map(|spread| {
            let all_keys = hard().map(|spread| spread.topology_key.clone()).collect();
            let topology = layout.topologies().get(layout, spread, &rules.node, all_keys);
            // The scheduler counts no pod for an empty selector, although that matches the newcomer.
            let counting = spread.selector.iter().filter(|selector| !selector.is_empty());
            let mut counts = vec![0; topology.domains()];
            for (other, node) in counting.flat_map(|selector| layout.matching(&pod.key.namespace, selector)) {
                if let Some(domain) = topology
                    .domain_of(node)
                    .filter(|_| Some(other) != departed && !layout.pod(other).terminating)
                {
                    counts[domain as usize] += 1;
                }
            }
            let least =
                counts.iter().copied().min().filter(|_| counts.len() >= spread.min_domains).unwrap_or(0);
            let itself = spread.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels));
            let most = spread.max_skew.saturating_add(least) - usize::from(itself);
            SpreadLimit { key: &spread.topology_key, topology, counts, most }
        });
        Self(skews.collect())
    }

    #[inline]
    pub fn check(&self, layout: &Layout<'_>, id: NodeId) -> Result<(), Misfit<'a>> {
        let broken = self.0.iter().find(|skew| {
            let by_label =
                || layout.node(id).labels.get(skew.key).map(|value| skew.topology.domain_named(value));
            let domain = skew.topology.domain_of(id).map(Some).or_else(by_label);
            domain.is_none_or(|domain| domain.is_some_and(|it| skew.counts[it as usize] > skew.most))
        });
        broken.map_or(Ok(()), |skew| Err(Misfit::Spread { topology: skew.key }))
    }
}
