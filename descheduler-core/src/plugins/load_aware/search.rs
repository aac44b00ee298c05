//! Takes the most worthwhile move, again and again, until none is left.

use std::{cmp::Reverse, collections::BinaryHeap};

use jiff::SignedDuration;

use super::{
    LoadAware,
    cost::Effort,
    demand::{Demand, Evidence, PERIODS, history_of, usable},
    fleet::{Fleet, Guest},
    host::{Host, Overload},
};
use crate::{
    framework::{Cycle, Eviction, PodId, Stop},
    reason::{Cause, Reason},
};

/// Each move within this time makes the next one dearer.
const RECENT: SignedDuration = SignedDuration::from_hours(6);

/// A workload on an overloaded node, with an upper bound on what moving it gains.
///
/// Sources only cool and targets only fill, so a gain never grows. An offer that is still the best
/// after being worked out afresh is the best of all, and the others need not be looked at.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    /// In millionths of a point.
    gain: i64,
    /// Its place in victim order, which settles ties.
    rank: Reverse<usize>,
    source: usize,
    workload: usize,
}

pub(super) struct Search<'p> {
    plugin: &'p LoadAware,
    fleet: &'p mut Fleet,
    /// For each host, the moves away from it, those in flight included.
    leaving: Vec<usize>,
}

impl<'p> Search<'p> {
    pub fn run(plugin: &'p LoadAware, fleet: &'p mut Fleet, cycle: &mut Cycle<'_, '_>) -> Result<(), Stop> {
        let leaving = fleet.hosts.iter().map(|host| cycle.in_flight_from(host.id)).collect();
        let mut search = Self { plugin, fleet, leaving };
        let mut offers = search.first_offers(cycle);
        while let Some(mut offer) = offers.pop() {
            let id = search.fleet.guests[offer.source][offer.workload].id;
            if search.fleet.hosts[offer.source].overload() == Overload::None {
                continue;
            }
            match search.best_target(cycle, &offer) {
                Ok((gain, target)) => {
                    offer.gain = millionths(gain);
                    if offers.peek().is_some_and(|next| *next > offer) {
                        offers.push(offer);
                    } else {
                        search.take(cycle, &offer, target)?;
                    }
                }
                Err(reason) => {
                    let is_full = reason.cause == Cause::TotalLimit;
                    cycle.keep(id, reason);
                    if is_full {
                        return Err(Stop::Full);
                    }
                }
            }
        }
        Ok(())
    }

    fn first_offers(&self, cycle: &mut Cycle<'_, '_>) -> BinaryHeap<Offer> {
        let mut offers = BinaryHeap::new();
        for (source, host) in
            self.fleet.hosts.iter().enumerate().filter(|(_, host)| host.overload() > Overload::None)
        {
            let guests = &self.fleet.guests[source];
            let mut order: Vec<PodId> = guests.iter().map(|workload| workload.id).collect();
            cycle.order(&mut order);
            for (index, workload) in guests.iter().enumerate() {
                let rank = Reverse(order.iter().position(|id| *id == workload.id).unwrap_or(0));
                offers.push(Offer {
                    gain: millionths(self.most_gain(cycle, host, workload)),
                    rank,
                    source,
                    workload: index,
                });
            }
        }
        offers
    }

    /// The gain if the target took the workload at no cost.
    fn most_gain(&self, cycle: &Cycle<'_, '_>, source: &Host, workload: &Guest) -> f64 {
        let (pod, view) = (cycle.layout().pod(workload.id), cycle.view());
        let vm = pod.vm().and_then(|key| view.cluster.vm(&key));
        let effort = Effort {
            restarts: vm.is_none(),
            bytes: workload.demand.memory.level,
            dirty_rate: history_of(pod, cycle.usage())
                .and_then(|history| usable(history.dirty_rate))
                .unwrap_or(0.0),
            recent_moves: match vm {
                Some(vm) => view.recent_migrations(vm, RECENT),
                None => view.recent_landings(&pod.workload(), RECENT).min(1),
            },
        };
        // A few minutes of history cannot show that an overload lasts.
        let lasting = source.overload() == Overload::Lasting
            && matches!(workload.evidence, Evidence::Enough(periods) if 2 * periods >= PERIODS);
        source.relief(&workload.demand) - self.plugin.aggressiveness.price(&effort, lasting)
    }

    /// The best host that fits the offer's workload, and the gain of moving it there.
    fn best_target(&self, cycle: &mut Cycle<'_, '_>, offer: &Offer) -> Result<(f64, usize), Reason> {
        let (hosts, workload) = (&self.fleet.hosts, &self.fleet.guests[offer.source][offer.workload]);
        cycle.check(workload.id, &self.plugin.scope)?;
        if !matches!(workload.evidence, Evidence::Enough(_)) {
            return Err(Cause::NoUsage.into());
        }
        let most_gain = self.most_gain(cycle, &hosts[offer.source], workload);
        if most_gain <= 0.0 {
            return Err(Cause::NotWorthMoving.into());
        }
        cycle.check_move(workload.id, &self.plugin.scope)?;
        if let Some(most) = self.plugin.per_node.filter(|most| self.leaving[offer.source] >= *most) {
            return Err(Cause::SourceLimit.with(most));
        }

        let demand = &workload.demand;
        let open =
            hosts.iter().enumerate().filter(|(index, host)| *index != offer.source && host.can_take(demand));
        let mut targets: Vec<(f64, usize)> =
            open.map(|(index, host)| (most_gain - host.burden(demand), index)).collect();
        if targets.is_empty() {
            return Err(Cause::NoFit.with("every other node would be overloaded by it"));
        }
        targets.retain(|(gain, _)| *gain > 0.0);
        if targets.is_empty() {
            return Err(Cause::NotWorthMoving.into());
        }
        // Among equal gains, the emptier node leaves more room for the next move.
        let fullness =
            |index: usize| millionths(hosts[index].shares(&(hosts[index].load + *demand)).iter().sum());
        targets.sort_by_cached_key(|&(gain, index)| (Reverse(millionths(gain)), fullness(index)));
        let fitting = cycle.first_fit(workload.id, targets.iter().map(|(_, index)| hosts[*index].id))?;
        targets.into_iter().find(|(_, index)| hosts[*index].id == fitting).ok_or_else(|| Cause::NoFit.into())
    }

    fn take(&mut self, cycle: &mut Cycle<'_, '_>, offer: &Offer, target: usize) -> Result<(), Stop> {
        let hosts = &mut self.fleet.hosts;
        let Guest { id, demand, .. } = self.fleet.guests[offer.source][offer.workload];
        let reason = explain(cycle, &hosts[offer.source], &hosts[target], &demand);
        if cycle.evict(id, Eviction::new(&self.plugin.scope, &reason).to(hosts[target].id))?.moved() {
            self.leaving[offer.source] += 1;
            hosts[offer.source].load = hosts[offer.source].load - demand;
            hosts[target].load = hosts[target].load + demand;
        }
        Ok(())
    }
}

fn millionths(points: f64) -> i64 {
    (points * 1e6).round() as i64
}

fn explain(cycle: &Cycle<'_, '_>, source: &Host, target: &Host, demand: &Demand) -> String {
    let (from, to) = (&cycle.layout().node(source.id).name, &cycle.layout().node(target.id).name);
    let (resource, index, trouble) = if source.is_short_of_memory() {
        ("memory", 1, "is short of memory".to_owned())
    } else if source.saturated {
        ("CPU demand", 0, "has workloads waiting for CPU".to_owned())
    } else {
        ("CPU", 0, format!("is hot against a mean of {:.0}%", source.mean.level))
    };
    let change = |host: &Host, after: Demand| {
        format!("from {:.0}% to {:.0}%", host.shares(&host.load)[index], host.shares(&after)[index])
    };
    let (relief, burden) = (change(source, source.load - *demand), change(target, target.load + *demand));
    format!("{from} {trouble}; the move takes its {resource} {relief}, and that of {to} {burden}")
}
