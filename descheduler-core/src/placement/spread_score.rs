//! The PodTopologySpread score.

use std::{rc::Rc, sync::LazyLock};

use super::{Fit, shortlist::Distinctions};
use crate::{
    layout::{NodeId, PodId, Topology},
    model::{HOSTNAME_LABEL, Name, NodePolicy, Spread, Unsatisfiable},
};

/// The owners whose pods the scheduler spreads when they have no constraint of their own.
const SPREAD_BY_DEFAULT: [&str; 3] = ["ReplicaSet", "StatefulSet", "ReplicationController"];

static DEFAULT_CONSTRAINTS: LazyLock<[Spread; 2]> = LazyLock::new(|| {
    [(HOSTNAME_LABEL, 3), ("topology.kubernetes.io/zone", 5)].map(|(key, max_skew)| Spread {
        max_skew,
        min_domains: 1,
        topology_key: key.into(),
        when: Unsatisfiable::ScheduleAnyway,
        selector: None,
        node_affinity: NodePolicy::Honor,
        node_taints: NodePolicy::Ignore,
    })
});

/// The owner's selector is not in view, but it selects the owner's pods, and needs a label to do so.
fn is_spread_by_default(fit: &Fit<'_, '_>) -> bool {
    let pod = fit.newcomer.pod;
    fit.newcomer.spec.rules.spread.is_empty()
        && pod.labels.iter().next().is_some()
        && pod.owner().is_some_and(|owner| SPREAD_BY_DEFAULT.contains(&&*owner.kind))
}

/// Adds what the default constraints tell nodes apart by.
pub(super) fn distinguish(fit: &Fit<'_, '_>, distinctions: &mut Distinctions) {
    if is_spread_by_default(fit) {
        distinctions.keys_near_hosts.extend(DEFAULT_CONSTRAINTS.iter().map(|it| it.topology_key.clone()));
        distinctions
            .hosts
            .extend(fit.id.into_iter().flat_map(|id| fit.layout.replicas_of(id)).map(|(_, node)| node));
    }
}

/// From 0 to 100 for each of `nodes`, which stand for the `feasible` ones that pass the filters. Empty if no rule
/// tells them apart.
pub(super) fn points(fit: &Fit<'_, '_>, nodes: &[NodeId], feasible: usize) -> Vec<i64> {
    let (layout, pod, rules) = (fit.layout, fit.newcomer.pod, &fit.newcomer.spec.rules);
    let counts = |&(other, _): &(PodId, NodeId)| {
        Some(other) != fit.newcomer.departed && !layout.pod(other).terminating
    };
    let mut crowding = vec![0.0; nodes.len()];
    let mut labelled = None;
    if is_spread_by_default(fit) {
        for spread in DEFAULT_CONSTRAINTS.iter() {
            let topology = layout.topologies().get(layout, spread, &rules.node, Vec::new());
            let domains = match &*spread.topology_key {
                HOSTNAME_LABEL => feasible,
                _ => domains_among(nodes, &topology, true),
            };
            let members = fit.id.into_iter().flat_map(|id| layout.replicas_of(id));
            crowd(&mut crowding, nodes, spread, &topology, members.filter(counts), domains);
        }
    } else {
        let soft = || rules.spread.iter().filter(|spread| spread.when == Unsatisfiable::ScheduleAnyway);
        let keys: Vec<Name> = soft().map(|spread| spread.topology_key.clone()).collect();
        for spread in soft() {
            let topology = layout.topologies().get(layout, spread, &rules.node, keys.clone());
            let selector = spread.selector.iter().filter(|selector| !selector.is_empty());
            let members = selector.flat_map(|selector| layout.matching(&pod.key.namespace, selector));
            let domains = domains_among(nodes, &topology, false);
            crowd(&mut crowding, nodes, spread, &topology, members.filter(counts), domains);
            labelled = Some(topology);
        }
        if labelled.is_none() {
            return Vec::new();
        }
    }
    normalize(&crowding, nodes, labelled)
}

/// Adds one constraint's part to each node's crowding. The feasible nodes are in so many `domains`.
fn crowd(
    crowding: &mut [f64],
    nodes: &[NodeId],
    spread: &Spread,
    topology: &Topology,
    members: impl Iterator<Item = (PodId, NodeId)>,
    domains: usize,
) {
    let (weight, slack) = ((domains as f64 + 2.0).ln(), spread.max_skew.min(i32::MAX as usize) as f64 - 1.0);
    let mut counts = vec![0_u32; topology.domains()];
    members.filter_map(|(_, node)| topology.domain_of(node)).for_each(|domain| counts[domain as usize] += 1);
    for (total, node) in crowding.iter_mut().zip(nodes) {
        if let Some(domain) = topology.domain_of(*node) {
            *total += f64::from(counts[domain as usize]) * weight + slack;
        }
    }
}

/// With `counts_unlabelled`, the nodes that lack the label make one more domain.
fn domains_among(nodes: &[NodeId], topology: &Topology, counts_unlabelled: bool) -> usize {
    let unlabelled = (counts_unlabelled && !topology.is_total()).then_some(topology.domains());
    let mut seen = vec![false; topology.domains() + usize::from(unlabelled.is_some())];
    let most = seen.len();
    let domains =
        nodes.iter().filter_map(|node| topology.domain_of(*node).map(|it| it as usize).or(unlabelled));
    domains.filter(|domain| !std::mem::replace(&mut seen[*domain], true)).take(most).count()
}

/// A node outside `labelled` gets no points.
fn normalize(crowding: &[f64], nodes: &[NodeId], labelled: Option<Rc<Topology>>) -> Vec<i64> {
    const IGNORED: i64 = -1;
    let (mut least, mut most) = (i64::MAX, 0);
    let rounded = |(crowding, node): (&f64, &NodeId)| match &labelled {
        Some(topology) if topology.domain_of(*node).is_none() => IGNORED,
        _ => {
            let score = (crowding + 0.5) as i64;
            (least, most) = (least.min(score), most.max(score));
            score
        }
    };
    let mut scores: Vec<i64> = crowding.iter().zip(nodes).map(rounded).collect();
    // Scores differ by little more than the count of the pods, so each is worked out only once.
    let points_of = |score| if score == least { 100 } else { 100 * (most + least - score) / most };
    let points: Vec<i64> = (least..=most).map(points_of).collect();
    for score in &mut scores {
        *score = if *score == IGNORED { 0 } else { points[(*score - least) as usize] };
    }
    scores
}
