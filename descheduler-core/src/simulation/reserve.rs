//! Whether a cluster has the room to lose any few of its hosts.

use std::cmp::Reverse;

use super::Simulation;
use crate::{
    layout::{Layout, NodeId},
    model::Resources,
};

/// Up to this many sets of several hosts are all tried. Beyond it, only the likely worst are.
const MOST_SETS: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reserve {
    /// `is_exhaustive` if every set of hosts was tried.
    Holds { is_exhaustive: bool },
    /// With these hosts down, some workload finds no room.
    Missing(Vec<NodeId>),
}

impl Simulation<'_> {
    /// Whether, once the moves under way have landed, there is room to restart the workloads of any `count` of
    /// `hosts`. A workload that its own rules keep from restarting does not count, as no reserve would help it.
    /// The simulation ends as it was.
    pub fn reserve(&mut self, hosts: &[NodeId], count: usize) -> Reserve {
        let start = self.checkpoint();
        self.finish_all();
        let (landed, count) = (self.checkpoint(), count.min(hosts.len()));
        let mut sets = likely_worst(&self.layout, hosts, count);
        let every_set = subsets(hosts, count, MOST_SETS.max(hosts.len()));
        let is_exhaustive = every_set.is_some();
        sets.extend(every_set.into_iter().flatten());
        let fatal = sets.into_iter().find(|set| {
            let outage = self.lose(set, false);
            self.rollback(landed);
            !outage.crowded_out.is_empty()
        });
        self.rollback(start);
        fatal.map_or(Reserve::Holds { is_exhaustive }, Reserve::Missing)
    }
}

/// The hosts that give most room, those that hold most, and those with the widest gaps together with the host of
/// the largest workload, which needs such a gap.
fn likely_worst(layout: &Layout<'_>, hosts: &[NodeId], count: usize) -> Vec<Vec<NodeId>> {
    let first_by = |key: &dyn Fn(NodeId) -> (i64, i64)| {
        let mut hosts = hosts.to_vec();
        hosts.sort_by_cached_key(|host| Reverse(key(*host)));
        hosts.truncate(count);
        hosts.sort_unstable();
        hosts
    };
    let measures: [fn(&Resources) -> i64; 3] = [|it| it.memory, |it| it.cpu, Resources::hugepages];
    let mut sets = Vec::new();
    for measure in
        measures.into_iter().filter(|measure| hosts.iter().any(|it| measure(layout.reserved(*it)) > 0))
    {
        let (all, taken) =
            (|host| measure(&layout.node(host).allocatable), |host| measure(layout.reserved(host)));
        let largest =
            |host| layout.running_on(host).map(|id| measure(layout.pod(id).requests())).max().unwrap_or(0);
        let of_largest = hosts.iter().copied().max_by_key(|host| largest(*host));
        sets.push(first_by(&|host| (all(host), taken(host))));
        sets.push(first_by(&|host| (taken(host), all(host))));
        sets.push(first_by(&|host| {
            (i64::from(Some(host) == of_largest), all(host).saturating_sub(taken(host)))
        }));
    }
    sets.sort_unstable();
    sets.dedup();
    sets
}

/// `None` if there are more than `most`.
fn subsets(hosts: &[NodeId], count: usize, most: usize) -> Option<Vec<Vec<NodeId>>> {
    let fewer = count.min(hosts.len() - count);
    (0..fewer).try_fold(1, |sets, index| {
        Some(sets * (hosts.len() - index) / (index + 1)).filter(|sets| *sets <= most)
    })?;
    let (mut picks, mut sets) = (Vec::from_iter(0..count), Vec::new());
    loop {
        sets.push(picks.iter().map(|pick| hosts[*pick]).collect());
        let Some(last) = (0..count).rfind(|index| picks[*index] < hosts.len() - count + index) else {
            return Some(sets);
        };
        let next = picks[last] + 1;
        picks.splice(last.., next..next + count - last);
    }
}
