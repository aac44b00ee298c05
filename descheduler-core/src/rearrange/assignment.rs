//! Where each workload is to end up, in plain numbers.

use std::{array::from_fn, cell::Cell, collections::BTreeSet};

use super::{
    Freedom, Terms,
    eligibility::{Bans, Eligibility},
};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Pod, ResourceName, Resources},
};

/// The name of the room that a host has for memory in use, as opposed to requests.
pub(super) const UNUSED_MEMORY: &str = "unused memory";
/// Its place among the resources, if it counts.
const UNUSED_MEMORY_PLACE: usize = 3;
/// Memory, CPU, pods, and the scarcest of the rest. The gate checks any others.
pub(super) const RESOURCES: usize = 6;
pub(super) type Size = [i64; RESOURCES];

pub(super) fn fits(size: &Size, free: &Size) -> bool {
    size.iter().zip(free).all(|(wanted, free)| wanted <= free || *wanted == 0)
}

/// Adds `size`, or with a `sign` of -1 takes it off.
pub(super) fn shift(total: &mut Size, size: &Size, sign: i64) {
    total.iter_mut().zip(size).for_each(|(total, size)| *total = total.saturating_add(sign * size));
}

pub(super) struct GuestRow {
    /// `None` for the newcomer, as is its home.
    pub pod: Option<PodId>,
    pub home: Option<usize>,
    /// `None` while it is lifted, and waits for a place.
    pub at: Option<usize>,
    pub freedom: Freedom,
    /// What it takes on any other host, and what on its home.
    pub size: Size,
    held: Size,
    /// The resource of which it takes most of what is free, and that share.
    pub key: usize,
    pub bulk: f64,
    /// The bytes that its migration copies.
    copied: i64,
}

impl GuestRow {
    pub fn has_moved(&self) -> bool {
        self.at != self.home
    }

    pub fn size_on(&self, host: usize) -> &Size {
        if self.home == Some(host) { &self.held } else { &self.size }
    }
}

pub(super) struct HostRow {
    pub node: NodeId,
    pub capacity: Size,
    pub free: Size,
    /// Before any move.
    pub first_free: Size,
    /// Those that are on it now and can move.
    pub guests: Vec<usize>,
    /// Those that can move, and have it as their home.
    pub natives: Vec<usize>,
    pub is_open: bool,
}

/// Less is better, and each field outranks those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    pub moves: usize,
    copied: i64,
    preferences: i64,
}

enum Undo {
    Place(usize, Option<usize>),
    Open(usize, bool),
}

/// Guests are numbered as the layout's pods are, with the newcomer last, and hosts as its nodes.
pub(super) struct Assignment<'l, 'a> {
    pub guests: Vec<GuestRow>,
    pub hosts: Vec<HostRow>,
    pub resources: Vec<ResourceName>,
    pub eligibility: Eligibility<'l, 'a>,
    /// The guests that are not at home, lifted ones too, and each one's place in that list.
    moved: Vec<usize>,
    slots: Vec<usize>,
    journal: Vec<Undo>,
    work: Cell<u64>,
}

impl<'l, 'a> Assignment<'l, 'a> {
    pub fn new(
        layout: &'l Layout<'a>,
        terms: &'l Terms<'l>,
        newcomer: Option<&'a Pod>,
        bans: &'l Bans,
    ) -> Self {
        let mut resources = scarcest(layout, newcomer);
        if terms.used_memory.is_some() {
            resources.insert(UNUSED_MEMORY_PLACE, ResourceName::Other(UNUSED_MEMORY.into()));
            resources.truncate(RESOURCES);
        }
        // No real amount comes near the bound, which keeps every sum far from overflow.
        let size = |of: &Resources| -> Size {
            from_fn(|index| resources.get(index).map_or(0, |name| of.get(name).clamp(0, 1 << 50)))
        };
        let size_of = |id: PodId, requests: &Resources| {
            let mut size = size(requests);
            if let Some(used) = &terms.used_memory {
                size[UNUSED_MEMORY_PLACE] = used.by_pod[id.index()];
            }
            size
        };
        let host = |node: NodeId| {
            let mut capacity = size(&layout.node(node).allocatable);
            let mut free = capacity;
            shift(&mut free, &size(layout.reserved(node)), -1);
            if let Some(used) = &terms.used_memory {
                free[UNUSED_MEMORY_PLACE] = used.free[node.index()];
                capacity[UNUSED_MEMORY_PLACE] =
                    layout.node(node).capacity.memory.max(used.free[node.index()]);
            }
            HostRow {
                node,
                capacity,
                free,
                first_free: free,
                guests: Vec::new(),
                natives: Vec::new(),
                is_open: !layout.is_closed(node),
            }
        };
        let mut hosts: Vec<HostRow> = layout.nodes().map(host).collect();
        let spare = |index: usize| -> f64 {
            let of = |host: &HostRow| host.free[index].max(host.capacity[index] / 100) as f64;
            hosts.iter().filter(|host| host.is_open).map(of).sum::<f64>().max(1.0)
        };
        let spare: [f64; RESOURCES] = from_fn(spare);
        let guest = |size: Size| {
            let shares = (0..RESOURCES).rev().map(|index| (index, size[index] as f64 / spare[index]));
            let (key, bulk) = shares.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
            let (pod, home, at, freedom) = (None, None, None, Freedom::WithNode);
            GuestRow { pod, home, at, freedom, size, held: size, key, bulk, copied: 0 }
        };
        let resident = |id: PodId| {
            let (pod, wanted) = (layout.pod(id), &layout.replacement(id).requests);
            let home = layout.location(id).filter(|_| !pod.is_finished()).map(NodeId::index);
            GuestRow {
                pod: Some(id),
                home,
                at: home,
                freedom: home.map_or(Freedom::Fixture, |_| terms.freedom[id.index()]),
                held: size_of(id, &layout.position(id).spec.requests),
                copied: if pod.runs_vm() { wanted.all_memory() } else { 0 },
                ..guest(size_of(id, wanted))
            }
        };
        let guests: Vec<GuestRow> =
            layout.pods().map(resident).chain(newcomer.map(|pod| guest(size(pod.requests())))).collect();
        for (index, guest) in guests.iter().enumerate() {
            let Some(host) = guest.home.map(|home| &mut hosts[home]) else { continue };
            if matches!(guest.freedom, Freedom::WithNode | Freedom::Free) {
                host.guests.push(index);
                host.natives.push(index);
            }
        }
        Self {
            eligibility: Eligibility::new(layout, terms, newcomer, bans),
            slots: vec![0; guests.len()],
            guests,
            hosts,
            resources,
            moved: Vec::new(),
            journal: Vec::new(),
            work: Cell::new(0),
        }
    }

    pub fn newcomer(&self) -> Option<usize> {
        self.guests.last().filter(|guest| guest.pod.is_none()).map(|_| self.guests.len() - 1)
    }

    pub fn moved(&self) -> &[usize] {
        &self.moved
    }

    pub fn spend(&self, looks: usize) {
        self.work.set(self.work.get() + looks as u64);
    }

    pub fn work(&self) -> u64 {
        self.work.get() + self.eligibility.work()
    }

    /// Whether it has to be somewhere other than its home.
    pub fn must_move(&self, guest: usize) -> bool {
        self.guests[guest].home.is_none_or(|home| !self.hosts[home].is_open)
    }

    pub fn has_room(&self, guest: usize, host: usize) -> bool {
        self.hosts[host].is_open && fits(self.guests[guest].size_on(host), &self.hosts[host].free)
    }

    /// The guests that anti-affinity keeps from sharing a domain with this one on this host. `place` says where
    /// each is.
    pub fn rivals_near(
        &self,
        guest: usize,
        host: usize,
        place: impl Fn(usize) -> Option<usize>,
    ) -> impl Iterator<Item = usize> {
        let rivals = self.eligibility.rivals(guest);
        self.spend(rivals.len());
        let is_home = self.guests[guest].home == Some(host);
        rivals.iter().filter_map(move |rival| {
            let there = place(rival.guest)?;
            // Two that run together against their rules may both stay.
            let both_stay = is_home && self.guests[rival.guest].home == Some(there);
            (!both_stay && rival.divides(host, there)).then_some(rival.guest)
        })
    }

    /// How much worse a guest's preferred rules are met on a host. `None` if it may not be there.
    pub fn loss(&self, guest: usize, host: usize) -> Option<i64> {
        if self.guests[guest].home == Some(host) { Some(0) } else { self.eligibility.loss(guest, host) }
    }

    /// Whether everything but room allows a guest on a host.
    pub fn admits(&self, guest: usize, host: usize) -> bool {
        self.rivals_near(guest, host, |rival| self.guests[rival].at).next().is_none()
            && self.loss(guest, host).is_some()
    }

    pub fn cost(&self) -> Cost {
        self.spend(4 * self.moved.len());
        let loss = |guest: &usize| self.loss(*guest, self.guests[*guest].at?);
        Cost {
            moves: self.moved.len(),
            copied: self.moved.iter().map(|guest| self.guests[*guest].copied).fold(0, i64::saturating_add),
            preferences: self.moved.iter().filter_map(loss).sum(),
        }
    }

    /// Puts a guest on a host, or lifts it.
    pub fn place(&mut self, guest: usize, host: Option<usize>) {
        self.journal.push(Undo::Place(guest, self.guests[guest].at));
        self.set(guest, host);
    }

    /// Lifts and returns the guests of a host, which takes no more.
    pub fn close(&mut self, host: usize) -> Vec<usize> {
        self.set_open(host, false);
        let guests = self.hosts[host].guests.clone();
        guests.iter().for_each(|guest| self.place(*guest, None));
        guests
    }

    /// Opens a closed host, and brings its own guests back.
    pub fn reopen(&mut self, host: usize) {
        self.set_open(host, true);
        for guest in self.hosts[host].natives.clone() {
            self.place(guest, Some(host));
        }
    }

    /// Each guest that has moved, with its place.
    pub fn save(&self) -> Vec<(usize, Option<usize>)> {
        self.moved.iter().map(|guest| (*guest, self.guests[*guest].at)).collect()
    }

    pub fn restore(&mut self, saved: &[(usize, Option<usize>)]) {
        for guest in self.moved.clone() {
            self.place(guest, self.guests[guest].home);
        }
        saved.iter().for_each(|(guest, host)| self.place(*guest, *host));
    }

    pub fn checkpoint(&self) -> usize {
        self.journal.len()
    }

    pub fn rollback(&mut self, checkpoint: usize) {
        while self.journal.len() > checkpoint
            && let Some(undo) = self.journal.pop()
        {
            match undo {
                Undo::Place(guest, host) => self.set(guest, host),
                Undo::Open(host, is_open) => self.hosts[host].is_open = is_open,
            }
        }
    }

    fn set_open(&mut self, host: usize, is_open: bool) {
        self.journal.push(Undo::Open(host, self.hosts[host].is_open));
        self.hosts[host].is_open = is_open;
    }

    fn set(&mut self, index: usize, to: Option<usize>) {
        self.spend(8);
        let guest = &mut self.guests[index];
        let had_moved = guest.has_moved();
        for (place, sign) in [(guest.at, -1), (to, 1)] {
            let Some(place) = place else { continue };
            let host = &mut self.hosts[place];
            shift(&mut host.free, guest.size_on(place), -sign);
            if sign > 0 { host.guests.push(index) } else { host.guests.retain(|other| *other != index) }
        }
        guest.at = to;
        if guest.has_moved() && !had_moved {
            self.slots[index] = self.moved.len();
            self.moved.push(index);
        } else if had_moved && !guest.has_moved() {
            let slot = self.slots[index];
            self.moved.swap_remove(slot);
            self.moved.get(slot).into_iter().for_each(|last| self.slots[*last] = slot);
        }
    }
}

fn scarcest(layout: &Layout<'_>, newcomer: Option<&Pod>) -> Vec<ResourceName> {
    let (mut wanted, mut all) = (Resources::default(), Resources::default());
    for node in layout.nodes() {
        wanted.add(layout.reserved(node));
        all.add(&layout.node(node).allocatable);
    }
    newcomer.into_iter().for_each(|pod| wanted.add(pod.requests()));
    let thousandths_free =
        |name, amount: i64| 1000 - i128::from(amount) * 1000 / i128::from(all.other(name).max(1));
    let others: BTreeSet<_> =
        wanted.others().map(|(name, amount)| (thousandths_free(name, amount), name)).collect();
    let others = others.into_iter().map(|(_, name)| ResourceName::Other(name.into()));
    [ResourceName::Memory, ResourceName::Cpu, ResourceName::Pods]
        .into_iter()
        .chain(others)
        .take(RESOURCES)
        .collect()
}
