//! Each workload's and each host's demand, now and over the week, with its limits and its cost.
//!
//! Balancing, mending, making room, emptying and `capacity` all read this one value, which follows the
//! simulation's moves.

mod contention;
mod evenness;
mod host;
mod objective;
mod price;
mod survey;

use std::rc::Rc;

use foldhash::HashMap;

use self::evenness::Evenness;
pub(crate) use self::{
    contention::Contention,
    host::{Guest, Host, MEMORY_CEILING, NEGLIGIBLE_OVERCOMMIT, Weight, change},
    objective::{Objective, Overload},
    price::MoveCost,
    survey::{BUSY, LoadInput, MEMORY_PRESSURE, staleness},
};
pub use self::{objective::Goal, price::Aggressiveness};
pub(crate) use crate::forecast::SLOTS_A_DAY;
use crate::{
    forecast::Evidence,
    layout::{Layout, NodeId, PodId},
};

/// What a policy asks of its hosts' load.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub goal: Goal,
    /// How many points above the mean a host's CPU may be, under `Evenness`.
    pub band: f64,
    /// In percent of a host.
    pub cpu: f64,
    pub memory: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { goal: Goal::Contention, band: 10.0, cpu: 90.0, memory: 80.0 }
    }
}

/// One moment of the load. Cloning it copies no host and no guest.
#[derive(Clone)]
pub(crate) struct Load<'a> {
    /// By node, `None` if too little is known of it.
    hosts: Vec<Option<Rc<Host>>>,
    guests: Rc<HashMap<PodId, Guest<'a>>>,
    /// The pods that are being created.
    newcomers: Vec<Rc<Guest<'a>>>,
    /// By pod, the node on which it is counted. Empty if nothing was measured.
    places: Vec<Option<NodeId>>,
    /// Whether any workload has the history to be moved on.
    is_known: bool,
    contention: Rc<Contention>,
    evenness: Option<Rc<Evenness>>,
}

impl<'a> Load<'a> {
    /// By name.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter_map(Option::as_deref)
    }

    pub fn host(&self, node: NodeId) -> Option<&Host> {
        self.hosts.get(node.index())?.as_deref()
    }

    /// Those that were on a known host, in no order.
    pub fn guests(&self) -> impl Iterator<Item = &Guest<'a>> {
        self.guests.values().filter(|guest| self.host(guest.host).is_some())
    }

    /// Whatever host it was on.
    pub fn guest(&self, pod: PodId) -> Option<&Guest<'a>> {
        let newcomer = || self.newcomers.iter().find(|guest| guest.id == pod).map(|guest| &**guest);
        self.guests.get(&pod).or_else(newcomer)
    }

    /// Takes in the pod that the layout has just added.
    pub fn add_newcomer(&mut self, guest: Guest<'a>) {
        self.places.resize(guest.id.index() + 1, None);
        self.newcomers.push(Rc::new(guest));
    }

    pub fn is_known(&self) -> bool {
        self.is_known
    }

    /// What a host costs over the week, whatever the policy's goal.
    pub fn contention(&self) -> &Contention {
        &self.contention
    }

    /// A host's highest CPU of the week, the present included, in percent. `None` without any history.
    pub fn peak(&self, host: &Host) -> Option<f64> {
        let present = percent(host.load.present_cpu(), host.cores);
        (self.contention.length > 0).then(|| self.contention.peak(host).0.max(present))
    }

    /// What the policy's balancer works towards.
    pub fn objective(&self) -> Rc<dyn Objective> {
        match &self.evenness {
            Some(evenness) => evenness.clone(),
            None => self.contention.clone(),
        }
    }

    /// Whether a host would stay within the policy's limits with a workload. `false` if either is not known.
    pub fn has_headroom(&self, node: NodeId, weight: Option<&Weight>) -> bool {
        self.host(node).zip(weight).is_some_and(|(host, weight)| self.objective().has_headroom(host, weight))
    }

    /// Counts `pods` where the layout has them now. Whoever still holds the earlier moment keeps it.
    pub fn follow(self: &mut Rc<Self>, layout: &Layout<'_>, pods: impl Iterator<Item = PodId>) {
        if self.places.is_empty() {
            return;
        }
        for pod in pods {
            let (from, to) = (self.places[pod.index()], layout.location(pod));
            if from != to {
                Rc::make_mut(self).shift(pod, from, to);
            }
        }
    }

    fn shift(&mut self, pod: PodId, from: Option<NodeId>, to: Option<NodeId>) {
        self.places[pod.index()] = to;
        let Some(guest) = self.guest(pod) else { return };
        let weight = guest.weight();
        for (node, sign) in [(from, -1.0), (to, 1.0)] {
            if let Some(host) = node.and_then(|node| self.hosts[node.index()].as_mut()) {
                Rc::make_mut(host).shift(&weight, sign);
            }
        }
    }
}

impl Guest<'_> {
    /// Whether it has the history to be moved on.
    pub fn is_known(&self) -> bool {
        matches!(self.evidence, Evidence::Enough(_))
    }
}

/// Gives 0% when the whole is zero.
pub(crate) fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 0.0 }
}

/// To hundredths.
pub(crate) fn rounded(percent: f64) -> f64 {
    (percent * 100.0).round() / 100.0
}

/// A cost as a whole number, so that equal ones tie exactly.
pub(crate) fn millionths(amount: f64) -> i64 {
    (amount * 1e6).round() as i64
}
