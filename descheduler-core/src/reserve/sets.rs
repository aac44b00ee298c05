//! The sets of hosts whose loss has to be rehearsed for the workloads that the bound leaves in doubt.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    amounts::{Amounts, CPU, MEMORY},
    rehearsal::LossRehearsal,
    table::{ResourceTable, Restartable},
    ties::rivals,
};
use crate::{
    layout::{Layout, NodeId},
    model::Name,
};

/// The most restarts that are rehearsed for one answer about several hosts. Single hosts are always all tried.
const MOST_RESTARTS: f64 = 100_000.0;
/// For how many of the smallest pools a loss is sampled.
const POOLS_SAMPLED: usize = 16;

pub(super) struct LossSets<'s, 'a> {
    table: &'s ResourceTable<'a>,
    count: usize,
    /// The doubtful workloads that need a host already.
    homeless: Vec<usize>,
    /// The other doubtful workloads, by their host.
    residents: BTreeMap<NodeId, Vec<usize>>,
    /// Of all those, the smallest first.
    reaches: Vec<&'s [bool]>,
    is_intricate: bool,
    has_ties: bool,
    /// The hosts that may fail, and whose loss could matter.
    hosts: Vec<NodeId>,
    /// By node.
    is_open: Vec<bool>,
}

/// Hosts with the same profile can stand in for each other in any set.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HostProfile<'s> {
    /// First, so that hosts without workloads sort last.
    workloads: Reverse<Vec<(usize, &'s Amounts)>>,
    /// Set for one that is like no other.
    id: Option<NodeId>,
    room: Option<&'s Amounts>,
    reaches: Vec<bool>,
    domains: Vec<Option<Option<&'s Name>>>,
}

impl<'s, 'a> LossSets<'s, 'a> {
    pub fn new(
        rehearsal: &LossRehearsal<'s, 'a>,
        doubtful: Vec<usize>,
        hosts: &[NodeId],
        count: usize,
    ) -> Self {
        let table = rehearsal.table;
        let (mut homeless, mut residents) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut reaches, mut is_intricate, mut has_ties) = (Vec::new(), false, false);
        for workload in doubtful {
            match table.workloads[workload].host {
                _ if rehearsal.is_homeless(workload) => homeless.push(workload),
                Some(host) if hosts.binary_search(&host).is_ok() => {
                    residents.entry(host).or_default().push(workload)
                }
                _ => continue,
            }
            let class = table.class_of(workload);
            reaches.push(class.reach);
            is_intricate |= class.ties.is_intricate;
            has_ties |= class.ties.are_any();
        }
        reaches.sort_unstable();
        reaches.dedup();
        let mut reaches: Vec<&[bool]> = reaches.into_iter().map(|reach| &*table.reaches[reach]).collect();
        reaches.sort_by_cached_key(|reach| reach.iter().filter(|allows| **allows).count());
        let is_open: Vec<bool> = table.hosts.iter().map(|host| rehearsal.is_open(host.id)).collect();
        let matters = |host: &NodeId| {
            is_intricate
                || residents.contains_key(host)
                || (is_open[host.index()] && reaches.iter().any(|reach| reach[host.index()]))
        };
        let hosts: Vec<NodeId> = hosts.iter().copied().filter(matters).collect();
        let count = count.min(hosts.len());
        Self { table, count, homeless, residents, reaches, is_intricate, has_ties, hosts, is_open }
    }

    /// The doubtful workloads that need a host after a loss.
    pub fn displaced_by(&self, lost: &[NodeId]) -> Vec<usize> {
        let residents = lost.iter().filter_map(|host| self.residents.get(host)).flatten();
        self.homeless.iter().chain(residents).copied().collect()
    }

    /// One set for each case. `None` if there are too many.
    pub fn every_set(&self, layout: &Layout<'a>) -> Option<Vec<Vec<NodeId>>> {
        let displaces = |host: &NodeId| !self.homeless.is_empty() || self.residents.contains_key(host);
        match self.count {
            0 => return Some(Vec::new()),
            1 => return Some(self.hosts.iter().copied().filter(displaces).map(|host| vec![host]).collect()),
            _ => {}
        }
        let groups = self.alike(layout);
        let leading = groups.iter().take_while(|group| displaces(&group[0])).count();
        // A lost host takes its rivals along, so with rules a smaller loss can be the worse one.
        let sizes = if self.has_ties { 1 } else { self.count }..=self.count;
        let (all, harmless) = (ways(&groups, self.count), ways(&groups[leading..], self.count));
        let each_host = self.residents.values().map(Vec::len).sum::<usize>() as f64 / self.hosts.len() as f64;
        let restarts = |size: usize| self.homeless.len() as f64 + size as f64 * each_host.max(1.0);
        let work: f64 = sizes.clone().map(|size| (all[size] - harmless[size]) * restarts(size)).sum();
        // With one group there is one set, however large.
        let is_affordable = work <= MOST_RESTARTS || (groups.len() == 1 && !self.has_ties);
        is_affordable.then(|| {
            let mut sets = Vec::new();
            for size in sizes {
                choose(&groups, leading, size, &mut Vec::new(), &mut sets);
            }
            sets
        })
    }

    /// The hosts in groups that are alike, those with doubtful workloads first.
    fn alike(&self, layout: &Layout<'a>) -> Vec<Vec<NodeId>> {
        let (table, is_unique) = (self.table, self.unique_hosts(layout));
        let mut groups = BTreeMap::<HostProfile<'_>, Vec<NodeId>>::new();
        for &host in &self.hosts {
            let residents = self.residents.get(&host).into_iter().flatten();
            let mut workloads: Vec<_> =
                residents.map(|it| (table.class_of(*it).reach, &table.workloads[*it].need)).collect();
            workloads.sort_unstable();
            // Where each host is a domain of its own, only having the label tells them apart.
            let domain = |(key, size): (&&Name, &usize)| {
                layout.node(host).labels.get(key).map(|value| (*size > 1).then_some(value))
            };
            let profile = HostProfile {
                workloads: Reverse(workloads),
                id: is_unique[host.index()].then_some(host),
                room: self.is_open[host.index()].then_some(&table.hosts[host.index()].room),
                reaches: self.reaches.iter().map(|reach| reach[host.index()]).collect(),
                domains: table.domain_sizes.iter().filter(|_| self.has_ties).map(domain).collect(),
            };
            groups.entry(profile).or_default().push(host);
        }
        let mut groups: Vec<Vec<NodeId>> = groups.into_values().collect();
        groups.sort_by_key(|group| (!self.residents.contains_key(&group[0]), group[0]));
        groups
    }

    /// By node, whether rules between workloads set it apart.
    fn unique_hosts(&self, layout: &Layout<'a>) -> Vec<bool> {
        let mut is_unique = vec![self.is_intricate; self.table.hosts.len()];
        let all = self.homeless.iter().chain(self.residents.values().flatten());
        let tied = all.filter(|it| self.table.class_of(**it).ties.are_any());
        let tied: Vec<Restartable<'a>> = tied.filter_map(|it| self.table.workloads[*it].subject).collect();
        for host in tied.iter().filter_map(|subject| subject.host(layout)) {
            is_unique[host.index()] = true;
        }
        if !self.hosts.iter().all(|host| is_unique[host.index()]) {
            for rival in tied.into_iter().flat_map(|subject| rivals(layout, subject)) {
                is_unique[rival.node.index()] = true;
            }
        }
        is_unique
    }

    /// In the cluster and in its smallest pools: the largest hosts, and the host of the largest workload together
    /// with the widest gaps.
    pub fn likely_worst(&self) -> Vec<Vec<NodeId>> {
        let mut sets = Vec::new();
        for reach in self.reaches.iter().take(POOLS_SAMPLED).chain(self.reaches.last()) {
            for dimension in [MEMORY, CPU] {
                let is_of_pool = |it: &&usize| self.table.reaches[self.table.class_of(**it).reach] == *reach;
                let workloads = self.residents.values().flatten().filter(is_of_pool);
                let largest =
                    workloads.map(|it| &self.table.workloads[*it]).max_by_key(|it| it.need.0[dimension]);
                let of_largest = largest.and_then(|it| it.host);
                for counts_carried in [true, false] {
                    let mut hosts = self.hosts.clone();
                    hosts.sort_by_key(|id| {
                        let host = &self.table.hosts[id.index()];
                        let carried = if counts_carried { host.carried.0[dimension] } else { 0 };
                        let size = host.room.0[dimension].saturating_add(carried);
                        Reverse((!counts_carried && Some(*id) == of_largest, reach[id.index()], size))
                    });
                    hosts.truncate(self.count);
                    hosts.sort_unstable();
                    sets.push(hosts);
                }
            }
        }
        sets.sort_unstable();
        sets.dedup();
        sets
    }
}

/// For each size up to `most`, in how many ways that many hosts can be taken from the groups.
fn ways(groups: &[Vec<NodeId>], most: usize) -> Vec<f64> {
    let mut ways = vec![0.0; most + 1];
    ways[0] = 1.0;
    for group in groups {
        for size in (1..=most).rev() {
            ways[size] += ways[size.saturating_sub(group.len())..size].iter().sum::<f64>();
        }
    }
    ways
}

/// Adds each way of taking `more` hosts, of which the first is from one of the `leading` groups.
fn choose(
    groups: &[Vec<NodeId>],
    leading: usize,
    more: usize,
    taken: &mut Vec<NodeId>,
    sets: &mut Vec<Vec<NodeId>>,
) {
    if more == 0 {
        return sets.push(taken.clone());
    }
    let (before, mut left) = (taken.len(), groups.iter().map(Vec::len).sum::<usize>());
    for (index, group) in groups.iter().enumerate().take(leading) {
        left -= group.len();
        for count in more.saturating_sub(left).max(1)..=more.min(group.len()) {
            taken.extend(&group[..count]);
            choose(&groups[index + 1..], groups.len(), more - count, taken, sets);
            taken.truncate(before);
        }
    }
}
