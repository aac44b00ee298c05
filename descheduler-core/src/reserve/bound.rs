//! Shows by arithmetic that most workloads find room, whichever hosts fail and wherever the others restart.
//!
//! A workload is left without a place only if each host that could take it has failed, holds a rival, or has been
//! filled by others. Give each host a price: the share of all that is displaced which it takes to fill it, in the
//! dimension where that is least. What is displaced can pay for only so much, and a failure or a rival removes one
//! host. If the prices add up to more than that, some host is still free.

use super::{
    amounts::{Amounts, UNCOVERED},
    rehearsal::LossRehearsal,
    table::WorkloadClass,
};
use crate::layout::NodeId;

/// More than the rounding errors of the sums.
const MARGIN: f64 = 1e-6;

/// The workloads for which the bound fails if any `count` of `hosts` do. All others can restart after these.
pub(super) fn doubtful(rehearsal: &LossRehearsal<'_, '_>, hosts: &[NodeId], count: usize) -> Vec<usize> {
    let displaced = most_displaced(rehearsal, hosts, count);
    let classes =
        rehearsal.table.classes.iter().filter(|class| !is_sure(rehearsal, class, &displaced, count));
    classes.flat_map(|class| class.members.iter().copied()).collect()
}

/// In each dimension, the most that can be looking for room at once.
fn most_displaced(rehearsal: &LossRehearsal<'_, '_>, hosts: &[NodeId], count: usize) -> Amounts {
    let table = rehearsal.table;
    let mut total = Amounts::zero(table.dimensions.len());
    for host in table.hosts.iter().filter(|host| rehearsal.is_gone(host.id)) {
        total.shift(&host.carried, 1);
    }
    // Pending VMs come after all that run, and only bookings after them.
    for workload in &table.workloads[table.by_pod.len()..] {
        total.shift(&workload.need, i64::from(workload.host.is_none()));
    }
    for (dimension, total) in total.0.iter_mut().enumerate() {
        let mut carried: Vec<i64> =
            hosts.iter().map(|it| table.hosts[it.index()].carried.0[dimension]).collect();
        if count < carried.len() {
            carried.select_nth_unstable_by(count, |a, b| b.cmp(a));
        }
        *total = carried.into_iter().take(count).fold(*total, i64::saturating_add);
    }
    total
}

fn is_sure(
    rehearsal: &LossRehearsal<'_, '_>,
    class: &WorkloadClass,
    displaced: &Amounts,
    count: usize,
) -> bool {
    if class.ties.is_intricate {
        return false;
    }
    let (need, reach) = (&class.need.0, &rehearsal.table.reaches[class.reach]);
    let dimensions: Vec<usize> = (0..need.len()).filter(|it| *it != UNCOVERED && need[*it] > 0).collect();
    let removed = (count + class.ties.closed_hosts) as f64;
    let (mut prices, mut dearest) = (0.0, 0.0_f64);
    // By dimension, the most in prices that what is displaced can pay.
    let mut purses = vec![0.0_f64; need.len()];
    for node in rehearsal.roomiest(&class.need).filter(|node| reach[node.index()]) {
        let room = &rehearsal.room(node).0;
        if dimensions.iter().any(|it| room[*it] < need[*it]) {
            continue;
        }
        let share = |it: usize| (room[it] - need[it] + 1) as f64 / displaced.0[it].max(1) as f64;
        let price = dimensions.iter().map(|it| share(*it)).fold(1.0, f64::min);
        for &dimension in dimensions.iter().filter(|it| share(**it) <= 1.0) {
            purses[dimension] = purses[dimension].max(price / share(dimension));
        }
        prices += price;
        dearest = dearest.max(price);
        if prices > removed * dearest + purses.iter().sum::<f64>() + MARGIN {
            return true;
        }
    }
    false
}
