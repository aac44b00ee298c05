//! What the scheduler's filters and the caller say of a guest on a host, apart from room. Each answer is
//! worked out when first needed, and kept.

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
};

use foldhash::{HashMap, HashSet};

use super::{Losses, Terms};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Name, Pod},
    placement::{Fit, Misfit},
};

/// What asking the filters costs, in looks.
const FILTER_WORK: u64 = 20;

/// The targets that the gate has refused. `None` stands for the newcomer.
pub(crate) type Bans = HashSet<(Option<PodId>, NodeId)>;

/// By host, its domain under one topology key.
type Domains = Rc<[Option<usize>]>;

/// A guest with which another may not share a domain.
pub(super) struct RivalGuest {
    pub guest: usize,
    domains: Domains,
}

impl RivalGuest {
    /// Whether the rule keeps the two from being on these hosts.
    pub fn divides(&self, host: usize, other: usize) -> bool {
        self.domains[host].is_some() && self.domains[host] == self.domains[other]
    }
}

struct Filters<'l, 'a> {
    fit: Fit<'l, 'a>,
    losses: Option<Losses<'l>>,
}

pub(super) struct Eligibility<'l, 'a> {
    pub layout: &'l Layout<'a>,
    terms: &'l Terms<'l>,
    bans: &'l Bans,
    /// By guest and by host.
    guests: Vec<(Option<PodId>, &'a Pod)>,
    nodes: Vec<NodeId>,
    filters: Vec<OnceCell<Box<Filters<'l, 'a>>>>,
    rivals: Vec<OnceCell<Vec<RivalGuest>>>,
    domains: RefCell<HashMap<&'a Name, Domains>>,
    losses: RefCell<HashMap<(u32, u32), Option<i64>>>,
    work: Cell<u64>,
}

impl<'l, 'a> Eligibility<'l, 'a> {
    pub fn new(
        layout: &'l Layout<'a>,
        terms: &'l Terms<'l>,
        newcomer: Option<&'a Pod>,
        bans: &'l Bans,
    ) -> Self {
        let residents = layout.pods().map(|id| (Some(id), layout.pod(id)));
        let guests: Vec<_> = residents.chain(newcomer.map(|pod| (None, pod))).collect();
        Self {
            layout,
            terms,
            bans,
            filters: guests.iter().map(|_| OnceCell::new()).collect(),
            rivals: guests.iter().map(|_| OnceCell::new()).collect(),
            guests,
            nodes: layout.nodes().collect(),
            domains: RefCell::default(),
            losses: RefCell::default(),
            work: Cell::new(0),
        }
    }

    pub fn work(&self) -> u64 {
        self.work.get()
    }

    pub fn pod(&self, guest: usize) -> &'a Pod {
        self.guests[guest].1
    }

    pub fn fit(&self, guest: usize) -> &Fit<'l, 'a> {
        &self.filters(guest).fit
    }

    /// What the caller alone says.
    pub fn loss_by_terms(&self, guest: usize, host: usize) -> Option<i64> {
        self.filters(guest).losses.as_ref().map_or(Some(0), |losses| losses(self.nodes[host]))
    }

    /// `None` if the guest may not go there, whoever else moves.
    pub fn loss(&self, guest: usize, host: usize) -> Option<i64> {
        self.work.set(self.work.get() + 2);
        *self.losses.borrow_mut().entry((guest as u32, host as u32)).or_insert_with(|| {
            self.work.set(self.work.get() + FILTER_WORK);
            let ((id, pod), node) = (self.guests[guest], self.nodes[host]);
            // The assignment follows rivals itself, and a spread changes with each move.
            let stands = |misfit| match misfit {
                Misfit::AntiAffinity { peer } | Misfit::RepelledBy { peer } => *peer == pod.key,
                Misfit::Spread { .. } => false,
                _ => true,
            };
            let is_barred = self.bans.contains(&(id, node))
                || self.fit(guest).objections(node).any(stands)
                || (id.is_none() && self.has_foreign_rival(guest, host));
            if is_barred { None } else { self.loss_by_terms(guest, host) }
        })
    }

    /// Whether a guest's rules would drive a pod of another namespace away if it took this host.
    fn has_foreign_rival(&self, guest: usize, host: usize) -> bool {
        self.rivals(guest).iter().any(|rival| {
            let (id, pod) = self.guests[rival.guest];
            let at = id.and_then(|id| self.layout.location(id));
            pod.key.namespace != self.pod(guest).key.namespace
                && at.is_some_and(|at| rival.divides(host, at.index()))
        })
    }

    pub fn rivals(&self, guest: usize) -> &[RivalGuest] {
        self.rivals[guest].get_or_init(|| {
            let (layout, (id, pod)) = (self.layout, self.guests[guest]);
            let rules = id.map_or(&pod.spec.rules, |id| layout.rules(id));
            let shunned = rules.anti_affinity.iter().flat_map(|term| {
                layout.selected_by(term).into_iter().map(|(peer, _)| (peer.index(), &term.topology_key))
            });
            let shunning = layout.repelling(pod).map(|(peer, _, term)| (peer.index(), &term.topology_key));
            let mut rivals: Vec<(usize, &'a Name)> = shunned.chain(shunning).collect();
            // The newcomer is in no index.
            if let Some(&(None, newcomer)) = self.guests.last() {
                let ours = rules.anti_affinity.iter().filter(|term| term.matches(newcomer, layout.cluster()));
                let theirs = newcomer.spec.rules.anti_affinity.iter();
                let terms = ours.chain(theirs.filter(|term| term.matches(pod, layout.cluster())));
                rivals.extend(terms.map(|term| (self.guests.len() - 1, &term.topology_key)));
            }
            self.work.set(self.work.get() + FILTER_WORK * (1 + rivals.len() as u64));
            rivals.retain(|(rival, _)| *rival != guest);
            rivals.sort_unstable();
            rivals.dedup();
            rivals.into_iter().map(|(guest, key)| RivalGuest { guest, domains: self.domains(key) }).collect()
        })
    }

    fn domains(&self, key: &'a Name) -> Domains {
        let survey = || {
            let mut first_with = HashMap::default();
            let domain = |node: &NodeId| {
                Some(*first_with.entry(self.layout.node(*node).labels.get(key)?).or_insert(node.index()))
            };
            self.nodes.iter().map(domain).collect()
        };
        self.domains.borrow_mut().entry(key).or_insert_with(survey).clone()
    }

    fn filters(&self, guest: usize) -> &Filters<'l, 'a> {
        self.filters[guest].get_or_init(|| {
            self.work.set(self.work.get() + 10 * FILTER_WORK);
            Box::new(match self.guests[guest] {
                (Some(id), _) => {
                    Filters { fit: Fit::new(self.layout, id), losses: Some((self.terms.losses)(id)) }
                }
                (None, pod) => Filters { fit: Fit::pending(self.layout, pod), losses: None },
            })
        })
    }
}
