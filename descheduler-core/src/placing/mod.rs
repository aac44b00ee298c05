//! Chooses the host of a VM that starts, or that someone else migrates.
//!
//! The launcher joins a plan's simulation as a newcomer, and is then asked about as any move is: the same gate,
//! the same rules and the same cost over the week. It stays there, so the next choice counts it.

mod booking;
mod choice;

pub use booking::Booking;
use foldhash::HashMap;

use self::choice::HostChoice;
use crate::{
    forecast::ForecastBasis,
    framework::{Draft, NodeId, PodId},
    model::{Key, Name, Pod},
    planner::{Input, keep_room, pause},
    reason::Reason,
};

#[derive(Clone, Debug)]
pub struct Placement {
    pub vm: Key,
    pub host: Name,
    /// The hosts that would do nearly as well, `host` first. A scheduler that samples may not see that one.
    pub shortlist: Vec<Name>,
    pub reason: String,
    pub booking: Booking,
}

/// Why the scheduler is left to choose.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unplaced {
    #[error("it is no VM's launcher")]
    NoLauncher,
    #[error("the descheduler is paused: {0}")]
    Paused(String),
    #[error("no host's load is known")]
    UnknownLoad,
    #[error("it could also run on {0}, which is outside the policy's nodeSelector")]
    OutsidePolicy(Name),
    #[error("{0}")]
    Refused(Reason),
}

/// One moment of a cluster, ready to answer many launchers quickly.
pub struct Placer<'a> {
    draft: Draft<'a>,
    input: Input<'a>,
    /// Why nothing is placed at all.
    standstill: Option<Unplaced>,
    launchers: HashMap<Key, Vec<&'a Pod>>,
    /// The newcomer that stands for each VM.
    booked: HashMap<Key, PodId>,
}

impl<'a> Placer<'a> {
    /// This takes about as long as a quiet cycle. `booked` are the choices that are not settled yet.
    pub fn new(input: &Input<'a>, booked: &'a [Booking]) -> Self {
        let mut draft = input.draft(None);
        draft.expects_new_vms = true;
        let mut launchers = HashMap::<_, Vec<_>>::default();
        for (vm, pod) in input.cluster.pods().filter_map(|pod| Some((pod.vm()?, pod))) {
            launchers.entry(vm).or_default().push(pod);
        }
        let standstill = standstill(input, &draft);
        let mut placer = Self { draft, input: *input, standstill, launchers, booked: HashMap::default() };
        if placer.standstill.is_none() {
            for booking in booked {
                placer.book(booking);
            }
            keep_room(input, &mut placer.draft);
        }
        placer
    }

    /// Takes in a choice that another placer made.
    pub fn book(&mut self, booking: &'a Booking) {
        if self.standstill.is_none()
            && let Some(host) = self.draft.layout().find_node(&booking.host)
            && let Some((id, _)) = self.add_newcomer(&booking.pod)
        {
            self.draft.simulation.settle(id, host);
        }
    }

    /// Chooses a host for a launcher that is being created, and books it there.
    pub fn place(&mut self, pod: &'a Pod) -> Result<Placement, Unplaced> {
        self.standstill.clone().map_or(Ok(()), Err)?;
        let vm = pod.vm().filter(|_| pod.runs_vm()).ok_or(Unplaced::NoLauncher)?;
        self.draft.permits.check_level(pod).map_err(Unplaced::Refused)?;
        let planned = self.planned_target(&vm);
        let (id, basis) = self.add_newcomer(pod).ok_or(Unplaced::UnknownLoad)?;
        let choice = HostChoice::of(&mut self.draft, id, planned)?;
        let reason = choice.describe(&self.draft, id, basis);
        self.draft.simulation.settle(id, choice.host);

        let name = |node: &NodeId| self.draft.layout().node(*node).name.clone();
        let earlier = self.launchers_of(&vm).iter().map(|pod| pod.uid.clone()).collect();
        let booking = Booking { pod: pod.clone(), host: name(&choice.host), time: self.input.now, earlier };
        let shortlist = choice.shortlist.iter().map(name).collect();
        Ok(Placement { vm, host: name(&choice.host), shortlist, reason, booking })
    }

    /// The newcomer takes the place of whatever stood for its VM: a launcher, or an earlier try that was refused.
    fn add_newcomer(&mut self, pod: &'a Pod) -> Option<(PodId, ForecastBasis)> {
        let (vm, (id, basis)) = (pod.vm()?, self.draft.add_newcomer(pod)?);
        if let Some(launcher) = self.running_launcher(&vm) {
            self.draft.simulation.hand_over(launcher);
        }
        if let Some(earlier) = self.booked.insert(vm, id) {
            self.draft.simulation.unsettle(earlier);
        }
        Some((id, basis))
    }

    fn launchers_of(&self, vm: &Key) -> &[&'a Pod] {
        self.launchers.get(vm).map_or(&[], Vec::as_slice)
    }

    fn running_launcher(&self, vm: &Key) -> Option<PodId> {
        let node = &self.input.cluster.vm(vm)?.node;
        let launcher = self.launchers_of(vm).iter().find(|pod| pod.runs_vm() && pod.node == *node)?;
        self.draft.layout().find_pod(&launcher.key)
    }

    /// Where our own plan wanted a VM to go, if it could only evict it.
    fn planned_target(&self, vm: &Key) -> Option<NodeId> {
        let launcher = self.running_launcher(vm)?;
        let (_, flight) = self.draft.simulation.flights().iter().find(|(id, _)| *id == Some(launcher))?;
        self.draft.layout().find_node(flight.target.as_ref()?)
    }
}

fn standstill(input: &Input<'_>, draft: &Draft<'_>) -> Option<Unplaced> {
    let hold = input.policy.standstill(input.cluster, input.now);
    if let Some(hold) = hold.filter(|hold| hold.held_by == crate::plan::HeldBy::Pause) {
        Some(Unplaced::Paused(hold.to_string()))
    } else if let Some(pause) = pause(input) {
        Some(Unplaced::Paused(pause.message))
    } else {
        draft.load().hosts().next().is_none().then_some(Unplaced::UnknownLoad)
    }
}
