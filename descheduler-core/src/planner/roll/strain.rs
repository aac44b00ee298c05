//! How the hosts that remain bear a turn.

use super::{PeakLoad, Survival};
use crate::{
    framework::{Draft, NodeId},
    load::{percent, rounded},
    reserve::{ReserveQuery, ReserveState},
};

/// `hosts` are those that remain.
pub(super) fn peak(draft: &Draft<'_>, hosts: &[NodeId]) -> Option<PeakLoad> {
    let (layout, load) = (draft.layout(), draft.load());
    let (contention, is_measured) = (load.contention(), load.is_known());
    let share = |node: NodeId| {
        if is_measured {
            return load.host(node).map(|host| contention.highest_share(host));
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
    match draft.ask_reserve(ReserveQuery { hosts, count: 1, switched_off: &[], new_vms: &[], samples: true })
    {
        ReserveState::Missing(lost) => {
            // With no host named, some workload lacks a place already, and any loss is too much.
            let lost = if lost.is_empty() { hosts } else { &lost };
            Survival::NotSurvived(lost.iter().map(|node| draft.layout().node(*node).name.clone()).collect())
        }
        ReserveState::Unproven(_) => Survival::NotProven,
        ReserveState::Holds => Survival::Survived,
    }
}

/// The most of `hosts` that can be out at once, whichever they are.
pub(super) fn spare_hosts(draft: &mut Draft<'_>, hosts: &[NodeId]) -> usize {
    let (mut spare, mut too_many) = (0, hosts.len() + 1);
    while spare + 1 < too_many {
        // Small counts are the likely ones, and the quickest to try.
        let count = (2 * spare + 1).min(spare.midpoint(too_many));
        match draft.ask_reserve(ReserveQuery {
            hosts,
            count,
            switched_off: &[],
            new_vms: &[],
            samples: false,
        }) {
            ReserveState::Holds => spare = count,
            ReserveState::Missing(_) | ReserveState::Unproven(_) => too_many = count,
        }
    }
    spare
}
