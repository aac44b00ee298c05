//! An order in which an assignment's moves can be made. There may be none: two guests cannot swap full hosts.

use super::assignment::{Assignment, Size, fits, shift};

/// Keeps its tables from one call to the next.
#[derive(Default)]
pub(super) struct Orderer {
    /// By host.
    free: Vec<Size>,
    is_wanted: Vec<bool>,
    /// By guest.
    has_landed: Vec<bool>,
}

impl Orderer {
    /// The guests that move, less the newcomer, which comes last.
    pub fn order(&mut self, assignment: &Assignment<'_, '_>) -> Option<Vec<usize>> {
        let Self { free, is_wanted, has_landed } = self;
        free.resize(assignment.hosts.len(), Size::default());
        is_wanted.resize(assignment.hosts.len(), false);
        has_landed.resize(assignment.guests.len(), false);
        let route =
            |&index: &usize| Some((index, assignment.guests[index].home?, assignment.guests[index].at?));
        let mut pending: Vec<(usize, usize, usize)> = assignment.moved().iter().filter_map(route).collect();
        assignment.moved().iter().for_each(|index| has_landed[*index] = false);
        for host in pending.iter().flat_map(|(_, from, to)| [*from, *to]) {
            (free[host], is_wanted[host]) = (assignment.hosts[host].first_free, false);
        }
        pending.iter().for_each(|(_, _, to)| is_wanted[*to] = true);
        // A move that gives back no room that another needs can wait.
        pending.sort_by_key(|(_, from, _)| !is_wanted[*from]);
        assignment.spend(8 * pending.len());

        let mut order = Vec::with_capacity(pending.len());
        while !pending.is_empty() {
            assignment.spend(2 * pending.len());
            let (before, mut has_freed) = (pending.len(), false);
            pending.retain(|&(index, from, to)| {
                let guest = &assignment.guests[index];
                let place = |other: usize| match &assignment.guests[other] {
                    rival if has_landed[other] && rival.has_moved() => rival.at,
                    rival => rival.home,
                };
                let can_go = (is_wanted[from] || !has_freed)
                    && fits(&guest.size, &free[to])
                    && assignment.rivals_near(index, to, place).next().is_none();
                if can_go {
                    shift(&mut free[to], &guest.size, -1);
                    shift(&mut free[from], guest.size_on(from), 1);
                    has_freed |= is_wanted[from];
                    has_landed[index] = true;
                    order.push(index);
                }
                !can_go
            });
            if pending.len() == before {
                return None;
            }
        }
        Some(order)
    }
}
