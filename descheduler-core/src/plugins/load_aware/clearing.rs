//! Where the best target for a workload is full, first moves another off it.
//!
//! Only that first move is planned. Once it has landed the workload fits, and the next cycle moves it if that
//! still pays.

use super::search::Search;
use crate::{
    framework::{Cycle, NodeId, PodId},
    load::{Guest, Host, Weight},
    model::Resources,
};

/// How many full targets are tried for one workload, and how many guests on each.
const TARGETS_TRIED: usize = 8;
const GUESTS_TRIED: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Clearing {
    /// The host on which room is made.
    pub host: NodeId,
    /// The guest that leaves it, and where to. `None` if a migration that makes the room is under way.
    pub first: Option<(PodId, NodeId)>,
}

impl Clearing {
    /// The best way to make room for `guest` on one of its ranked `targets`, if its gain is above `to_beat`.
    pub fn best<'a>(
        search: &Search<'_, 'a>,
        cycle: &mut Cycle<'_, 'a>,
        guest: &Guest<'_>,
        weight: &Weight,
        targets: &[(f64, NodeId)],
        mut to_beat: f64,
    ) -> Option<(f64, Self)> {
        let layout = cycle.layout();
        let wanted = &layout.replacement(guest.id).requests;
        let lacks = |node: NodeId, taken: &Resources| {
            let all = &layout.node(node).allocatable;
            let lack = |amount: fn(&Resources) -> i64| {
                amount(wanted).saturating_add(amount(taken)).saturating_sub(amount(all))
            };
            [lack(|of| of.cpu), lack(|of| of.memory), lack(|of| of.pods)]
        };
        let full = targets.iter().filter(|(gain, node)| {
            *gain > to_beat
                && lacks(*node, layout.reserved(*node)).iter().any(|lack| *lack > 0)
                && !layout.is_closed(*node)
                && layout.rules(guest.id).node.allows(layout.node(*node))
        });
        let full: Vec<_> = full
            .take(TARGETS_TRIED)
            .map(|&(gain, node)| (gain, node, lacks(node, layout.requested(node))))
            .collect();

        let mut best = None;
        for (gain, host, lacks) in full {
            let found = if lacks.iter().all(|lack| *lack <= 0) {
                let fits =
                    cycle.once_landed(|cycle| search.first_fitting(cycle, guest.id, &[(gain, host)]).is_ok());
                (fits && gain > to_beat && cycle.draft.try_reserve(&[(guest.id, host)]).is_ok())
                    .then_some((gain, None))
            } else {
                let filled = search.load.host(host)?.shifted(weight, 1.0);
                displace(search, cycle, guest, &filled, lacks, gain, to_beat)
                    .map(|(gain, first)| (gain, Some(first)))
            };
            if let Some((gain, first)) = found {
                (to_beat, best) = (gain, Some((gain, Self { host, first })));
            }
        }
        best
    }
}

/// The best guest to move off a host, `filled` as if `newcomer` were on it, to end what it `lacks` of CPU,
/// memory and pods. `gain` is that of the newcomer's move alone.
fn displace<'s, 'a>(
    search: &'s Search<'_, 'a>,
    cycle: &mut Cycle<'_, 'a>,
    newcomer: &Guest<'_>,
    filled: &Host,
    lacks: [i64; 3],
    gain: f64,
    mut to_beat: f64,
) -> Option<(f64, (PodId, NodeId))> {
    let (layout, cost) = (cycle.layout(), search.objective.cost(filled, None));
    let makes_room = |pod: &PodId| {
        let frees = layout.pod(*pod).requests();
        [frees.cpu, frees.memory, frees.pods].iter().zip(lacks).all(|(frees, lacks)| *frees >= lacks)
    };
    let weigh = |guest: &'s Guest<'a>| {
        let weight = guest.weight();
        let relief = cost - search.objective.cost(filled, Some((&weight, -1.0)));
        let gain = gain + relief - search.price(cycle, filled, guest);
        let may_go = || {
            search.is_candidate(cycle, guest).and_then(|()| search.may_leave(cycle, filled, guest)).is_ok()
        };
        (gain > to_beat && may_go()).then_some((gain, guest, weight))
    };
    let guests = layout.running_on(filled.id).filter(makes_room).filter_map(|pod| search.load.guest(pod));
    let mut guests: Vec<_> = guests.filter_map(weigh).collect();
    guests.sort_by(|a, b| b.0.total_cmp(&a.0));

    let (mut best, source) = (None, layout.home(newcomer.id));
    for (gain, guest, weight) in guests.into_iter().take(GUESTS_TRIED) {
        let pod = guest.id;
        if gain <= to_beat {
            break;
        }
        let mut targets = search.rank_targets(cycle, guest, &weight, gain, &[filled.id, source]);
        targets.retain(|(gain, _)| *gain > to_beat);
        if let Ok((gain, target)) = search.first_fitting(cycle, pod, &targets)
            && cycle.supposing(pod, target, |cycle| {
                search.first_fitting(cycle, newcomer.id, &[(gain, filled.id)]).is_ok()
            })
            && cycle.draft.try_reserve(&[(pod, target), (newcomer.id, filled.id)]).is_ok()
        {
            (to_beat, best) = (gain, Some((gain, (pod, target))));
        }
    }
    best
}
