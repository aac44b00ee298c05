//! How the hosts that remain bear a turn.

use std::cmp::Reverse;

use super::{PeakLoad, Survival};
use crate::{
    framework::{Draft, NodeId, percent, rounded},
    load::Objective,
    simulation::Reserve,
};

/// With more hosts than this, trying each failure in each turn would take too long.
const MOST_TRIED: usize = 48;
/// How many of the fullest hosts are then tried, and how many of those with the largest workloads.
const SUSPECTS: usize = 2;

/// `hosts` are those that remain.
pub(super) fn peak(draft: &Draft<'_>, hosts: &[NodeId]) -> Option<PeakLoad> {
    let (layout, load) = (draft.layout(), draft.load());
    let (contention, is_measured) = (load.contention(), load.is_known());
    let share = |node: NodeId| {
        if is_measured {
            return load.host(node).map(|host| contention.peak(host).0.max(contention.cpu_share(host)));
        }
        let (taken, all) = (layout.requested(node), &layout.node(node).allocatable);
        Some(percent(taken.cpu as f64, all.cpu as f64).max(percent(taken.memory as f64, all.memory as f64)))
    };
    let shares = hosts.iter().filter_map(|node| Some((*node, share(*node)?)));
    let (node, share) = shares.max_by(|one, other| one.1.total_cmp(&other.1))?;
    let is_over_limit = is_measured && load.host(node).is_some_and(|host| !contention.has_margin(host, 0.0));
    Some(PeakLoad {
        node: layout.node(node).name.clone(),
        percent: rounded(share),
        is_measured,
        is_over_limit,
    })
}

/// Whether any one of `hosts` could fail.
pub(super) fn survival(draft: &mut Draft<'_>, hosts: &[NodeId]) -> Survival {
    let (layout, mut tried) = (draft.layout(), hosts.to_vec());
    if hosts.len() > MOST_TRIED {
        let largest = |node| layout.running_on(node).map(|id| layout.pod(id).requests().memory).max();
        tried.sort_by_cached_key(|node| Reverse(layout.reserved(*node).memory));
        tried[SUSPECTS..].sort_by_cached_key(|node| Reverse(largest(*node)));
        tried.truncate(2 * SUSPECTS);
    }
    match draft.simulation.reserve(&tried, 1) {
        Reserve::Missing(lost) => {
            Survival::NotSurvived(lost.iter().map(|node| draft.layout().node(*node).name.clone()).collect())
        }
        _ if tried.len() < hosts.len() => Survival::LikelySurvived,
        _ => Survival::Survived,
    }
}

/// The most of `hosts` that can be out at once, whichever they are.
pub(super) fn spare_hosts(draft: &mut Draft<'_>, hosts: &[NodeId]) -> usize {
    let (mut spare, mut too_many) = (0, hosts.len() + 1);
    while spare + 1 < too_many {
        // Small counts are the likely ones, and the quickest to try.
        let count = (2 * spare + 1).min(spare.midpoint(too_many));
        match draft.simulation.reserve(hosts, count) {
            Reserve::Missing(_) => too_many = count,
            _ => spare = count,
        }
    }
    spare
}
