//! Chooses the hosts to empty: as many as can be, and then those that take the fewest moves.

use super::{
    Freedom,
    assignment::{Size, fits, shift},
    improve::LocalSearch,
};
use crate::layout::NodeId;

/// How many exchanges in a row may bring nothing, for each host that could be emptied.
const PATIENCE: usize = 400;
/// The tries that one choice of hosts gets at a first answer, and then at a better one.
const TRIES: (usize, usize) = (6, 40);

/// The hosts that could be emptied.
struct HostSplit {
    closed: Vec<usize>,
    open: Vec<usize>,
    /// The room that the open hosts have to spare, with every guest on one of them.
    spare: Size,
}

impl LocalSearch<'_, '_> {
    /// Returns the nodes that it leaves without workloads.
    pub fn pack(&mut self, nodes: &[NodeId]) -> Vec<NodeId> {
        let assignment = &self.assignment;
        let mut is_candidate = vec![false; assignment.hosts.len()];
        nodes.iter().for_each(|node| is_candidate[node.index()] = assignment.hosts[node.index()].is_open);
        let pinned = assignment.guests.iter().filter(|guest| guest.freedom == Freedom::Pinned);
        pinned.filter_map(|guest| guest.home).for_each(|host| is_candidate[host] = false);
        let mut candidates: Vec<usize> =
            (0..assignment.hosts.len()).filter(|host| is_candidate[*host]).collect();
        // Small hosts come first, as the same spare room lets more of them be emptied.
        candidates
            .sort_by_key(|&host| (assignment.hosts[host].capacity[0], assignment.hosts[host].natives.len()));
        let mut choice = HostSplit { closed: Vec::new(), open: candidates.clone(), spare: Size::default() };
        for host in assignment.hosts.iter().filter(|host| host.is_open) {
            shift(&mut choice.spare, &host.free.map(|free| free.max(0)), 1);
        }

        let deadline = self.deadline;
        // The first pass finds nearly all that there is to find, so on a large cluster it gets more time.
        for host in candidates {
            if self.assignment.work() < 12 * deadline {
                self.exchange(&mut choice, &[], &[host]);
            }
        }
        self.deadline = deadline / 4 * 3;
        let mut fruitless = 0;
        while fruitless < PATIENCE * (choice.closed.len() + choice.open.len()) && !self.is_spent() {
            self.assignment.spend(20);
            let count = self.rng.below(4).min(choice.closed.len());
            let more = usize::from(count == 0 || self.rng.chance(0.4));
            let (opened, closed) = (self.draw(&choice.closed, count), self.draw(&choice.open, count + more));
            let is_better = closed.len() >= count && self.exchange(&mut choice, &opened, &closed);
            fruitless = if is_better { 0 } else { fruitless + 1 };
        }
        self.deadline = deadline;
        self.improve(self.patience());
        choice.closed.sort_unstable();
        choice.closed.into_iter().map(|host| self.assignment.hosts[host].node).collect()
    }

    fn draw(&mut self, hosts: &[usize], count: usize) -> Vec<usize> {
        let mut left = hosts.to_vec();
        (0..count.min(hosts.len())).map(|_| left.swap_remove(self.rng.below(left.len()))).collect()
    }

    /// Opens some hosts and closes others, if that empties more or takes fewer moves.
    fn exchange(&mut self, choice: &mut HostSplit, opened: &[usize], closed: &[usize]) -> bool {
        let assignment = &self.assignment;
        let mut spare = choice.spare;
        for (&index, sign) in opened.iter().map(|host| (host, 1)).chain(closed.iter().map(|host| (host, -1)))
        {
            let host = &assignment.hosts[index];
            shift(&mut spare, &host.first_free.map(|free| free.max(0)), sign);
            host.natives.iter().for_each(|guest| shift(&mut spare, &assignment.guests[*guest].size, sign));
        }
        let natives =
            |hosts: &[usize]| hosts.iter().map(|host| assignment.hosts[*host].natives.len()).sum::<usize>();
        let (empties_more, moves) = (closed.len() > opened.len(), assignment.moved().len());
        let fewest = natives(&choice.closed) + natives(closed) - natives(opened);
        if !fits(&spare.map(i64::saturating_neg), &Size::default()) || (!empties_more && fewest >= moves) {
            return false;
        }

        let before = self.assignment.checkpoint();
        let mut homeless: Vec<usize> = closed.iter().flat_map(|host| self.assignment.close(*host)).collect();
        opened.iter().for_each(|host| self.assignment.reopen(*host));
        // A guest that has come home may meet a rival that took its place in the zone.
        for guest in
            opened.iter().flat_map(|host| self.assignment.hosts[*host].natives.clone()).collect::<Vec<_>>()
        {
            let assignment = &self.assignment;
            let near = |home| assignment.rivals_near(guest, home, |rival| assignment.guests[rival].at);
            for rival in assignment.guests[guest].home.into_iter().flat_map(near).collect::<Vec<_>>() {
                self.assignment.place(rival, None);
                homeless.push(rival);
            }
        }
        homeless.retain(|guest| self.assignment.guests[*guest].at.is_none());
        homeless.sort_unstable();
        homeless.dedup();
        let is_answer = self.first_answer(&homeless, TRIES.0).is_ok();
        if is_answer && self.assignment.moved().len() > fewest {
            self.improve(TRIES.1);
        }
        if !is_answer || (!empties_more && self.assignment.moved().len() >= moves) {
            self.assignment.rollback(before);
            return false;
        }
        choice.closed.retain(|host| !opened.contains(host));
        choice.open.retain(|host| !closed.contains(host));
        choice.closed.extend(closed);
        choice.open.extend(opened);
        choice.spare = spare;
        true
    }
}
