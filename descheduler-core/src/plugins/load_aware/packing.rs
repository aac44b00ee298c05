//! The goal `Packing`: once nobody waits, empties a host whose VMs the others can carry through a week.
//!
//! Overload is ended as under `Contention`, with an empty host taken only when that gains more than using a
//! busy one. The margin between packing and relieving, and a day's wait, keep a host from flapping.

use jiff::SignedDuration;

use super::LoadAware;
use crate::{
    framework::{Cycle, Eviction, NodeId, PodId, Stop, Verdict},
    load::{Guest, Host, Objective, Overload, SLOTS_A_DAY},
    plan::Severity,
    reserve::ReserveState,
};

/// A host is packed only up to this share of itself below its CPU limit.
const MARGIN: f64 = 0.15;
/// The margin for a host that is partly emptied, so that a small rise in load does not leave it so.
const MARGIN_ONCE_BEGUN: f64 = 0.1;
const BEGUN_WITHIN: SignedDuration = SignedDuration::from_hours(1);
/// A host that was given a VM is not emptied for this long.
const SETTLING: SignedDuration = SignedDuration::from_hours(24);
/// How many hosts, those with the fewest VMs first, a cycle tries to empty.
const HOSTS_TRIED: usize = 8;

pub(super) struct Packing<'p> {
    pub plugin: &'p LoadAware,
}

impl<'a> Packing<'_> {
    /// Empties one host at a time, as far as the caps allow. Returns whether it moved any VM.
    pub fn run(&self, cycle: &mut Cycle<'_, 'a>) -> Result<bool, Stop> {
        let load = cycle.load();
        if load.contention().length < SLOTS_A_DAY {
            cycle.note(Severity::Info, "No host is emptied until there is a day of usage history");
            return Ok(false);
        }
        if load.hosts().any(|host| load.contention().overload(host) == Overload::Real) {
            cycle.note(Severity::Info, "No host is emptied while one is overloaded");
            return Ok(false);
        }
        let mut hosts: Vec<(usize, NodeId)> =
            load.hosts().filter(|host| host.vms > 0).map(|host| (host.vms, host.id)).collect();
        hosts.sort_unstable();
        let settled = hosts.into_iter().filter_map(|(_, host)| Some((host, self.vms_to_move(cycle, host)?)));
        let candidates: Vec<_> = settled.take(HOSTS_TRIED).collect();
        let why = if candidates.is_empty() {
            "each has a VM that may not move, or that migrated within the last day"
        } else {
            "the others would be too busy, lack room or lose the failover reserve"
        };
        for (host, vms) in candidates {
            let moves = cycle.rehearse(|cycle| self.place(cycle, host, &vms));
            if let Some(moves) = moves {
                return self.make(cycle, host, moves);
            }
        }
        cycle.note(Severity::Info, format!("No host is emptied, as {why}"));
        Ok(false)
    }

    /// A host's VMs, the largest first. `None` if one of them may not move, or came lately.
    fn vms_to_move(&self, cycle: &Cycle<'_, 'a>, host: NodeId) -> Option<Vec<PodId>> {
        let (layout, view, load) = (cycle.layout(), cycle.view(), cycle.load());
        let mut vms: Vec<PodId> =
            layout.running_on(host).filter(|pod| load.guest(*pod).is_some_and(|it| it.is_vm)).collect();
        let is_free = |id: &PodId| {
            let vm = view.cluster.vm_of(layout.pod(*id));
            !layout.has_moved(*id)
                && vm.is_some_and(|vm| view.recent_migrations(vm, SETTLING) == 0)
                && load.guest(*id).is_some_and(Guest::is_known)
                && cycle.check(*id, &self.plugin.scope).is_ok()
        };
        vms.sort_by_key(|id| (std::cmp::Reverse(layout.replacement(*id).requests.memory), *id));
        let is_wanted =
            !vms.iter().any(|id| cycle.is_held(*id)) || vms.iter().any(|id| cycle.is_approved(*id));
        (is_wanted && vms.iter().all(is_free)).then_some(vms)
    }

    /// A place for each VM on the fullest host that keeps its margin. It changes the simulation.
    fn place(&self, cycle: &mut Cycle<'_, 'a>, host: NodeId, vms: &[PodId]) -> Option<Vec<(PodId, NodeId)>> {
        let (name, view) = (&cycle.layout().node(host).name, cycle.view());
        let mut records =
            view.history.records().iter().rev().take_while(|it| view.age(it.started) < BEGUN_WITHIN);
        let margin = if records.any(|record| record.made.node == *name) { MARGIN_ONCE_BEGUN } else { MARGIN };
        let mut moves = Vec::new();
        for &vm in vms {
            let load = cycle.load();
            let weight = load.guest(vm)?.weight();
            let is_open = |other: &&Host| {
                other.id != host && other.vms > 0 && load.contention().bar(other, &weight).is_none()
            };
            let filled = load.hosts().filter(is_open).map(|other| other.shifted(&weight, 1.0));
            let filled = filled.filter(|other| load.contention().has_margin(other, margin));
            // The host with the most VMs is the last that will be emptied.
            let is_outdated =
                |node| cycle.layout().node(node).is_outdated_for(&cycle.layout().rules(vm).node);
            let filled = filled.filter(|other| !is_outdated(other.id));
            let mut targets: Vec<_> = filled.map(|other| (std::cmp::Reverse(other.vms), other.id)).collect();
            targets.sort_unstable();
            let target = cycle.first_fit(vm, targets.into_iter().map(|(_, node)| node)).ok()?;
            cycle.pretend(vm, target);
            moves.push((vm, target));
        }
        (cycle.draft.reserve_state(&[host]) == ReserveState::Holds).then_some(moves)
    }

    fn make(
        &self,
        cycle: &mut Cycle<'_, 'a>,
        host: NodeId,
        mut moves: Vec<(PodId, NodeId)>,
    ) -> Result<bool, Stop> {
        // Until the last of them is approved, the host may never be empty.
        if moves.iter().any(|(vm, _)| cycle.is_held(*vm)) {
            moves.retain(|(vm, _)| cycle.is_approved(*vm));
        }
        let name = &cycle.layout().node(host).name;
        let reason = format!(
            "{name} is being emptied, as the other hosts can carry its VMs through a week like the last"
        );
        let (mut leaving, mut has_moved) = (cycle.in_flight_from(host), false);
        for (vm, target) in moves {
            if self.plugin.per_node.is_some_and(|most| leaving >= most) {
                break;
            }
            let verdict = cycle.evict(vm, Eviction::new(&self.plugin.scope, &reason).to(target));
            if matches!(verdict?, Verdict::Moved { .. }) {
                (leaving, has_moved) = (leaving + 1, true);
            }
        }
        Ok(has_moved)
    }
}

/// The hosts without VMs that could all be switched off, with the failover reserve still there.
pub(super) fn spare_hosts(cycle: &mut Cycle<'_, '_>) -> Vec<NodeId> {
    let (load, layout) = (cycle.load(), cycle.layout());
    // A VM that is on its way out still needs its host.
    let is_vacant = |host: &&Host| host.vms == 0 && layout.reserved(host.id) == layout.requested(host.id);
    let vacant: Vec<NodeId> = load.hosts().filter(is_vacant).map(|host| host.id).collect();
    let mut spare = Vec::new();
    if load.hosts().all(|host| load.contention().overload(host) < Overload::Real)
        && cycle.draft.reserve_state(&[]) == ReserveState::Holds
    {
        add_spare(cycle, &vacant, &mut spare);
    }
    spare
}

/// Adds each of `hosts` that the reserve can do without. It needs few of them, so they are tried by halves.
fn add_spare(cycle: &mut Cycle<'_, '_>, hosts: &[NodeId], spare: &mut Vec<NodeId>) {
    spare.extend(hosts);
    if cycle.draft.reserve_state(spare) == ReserveState::Holds {
        return;
    }
    spare.truncate(spare.len() - hosts.len());
    if hosts.len() > 1 {
        let (first, second) = hosts.split_at(hosts.len() / 2);
        add_spare(cycle, first, spare);
        add_spare(cycle, second, spare);
    }
}
