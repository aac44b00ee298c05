//! What new VMs, or fewer hosts, leave of the room for a failure.

use super::Input;
use crate::{
    framework::{Draft, Found, NodeId, PodId},
    model::Resources,
    rearrange::Miss,
    reserve::{ReserveQuery, ReserveState},
};

/// What a goal does to the cluster.
#[derive(Clone, Copy, Default)]
pub(super) struct Change<'c> {
    pub moves: &'c [(PodId, NodeId)],
    pub switched_off: &'c [NodeId],
    pub new_vms: &'c [(NodeId, &'c Resources)],
}

pub(super) struct Headroom<'a> {
    /// Its own, as the room that a plan holds for pending VMs would count twice.
    draft: Draft<'a>,
    /// The policy's `failoverHosts`.
    reserve: usize,
    before: ReserveState,
}

impl<'a> Headroom<'a> {
    pub fn new(input: &Input<'a>) -> Self {
        let mut draft = input.draft(None);
        draft.load_before();
        draft.simulation.finish_all();
        let reserve = input.policy.guardrails.failover_hosts as usize;
        let mut headroom = Self { draft, reserve, before: ReserveState::Holds };
        headroom.before = headroom.after(Change::default());
        headroom
    }

    /// Refuses a change that leaves no reserve. Where the policy asks for none, it may return a warning.
    pub fn check(&mut self, change: Change<'_>) -> Result<Option<String>, Miss> {
        let outcome = match self.after(change) {
            ReserveState::Holds => return Ok(None),
            ReserveState::Missing(_) => "would be missing".to_owned(),
            ReserveState::Unproven(why) => format!("would not be proven, as {why}"),
        };
        if self.reserve > 0 {
            return Err(Miss::unproven(format_args!("the failover reserve {outcome}")));
        }
        let warning = format!("Room to survive the loss of a host {outcome}. Set failoverHosts to keep it");
        Ok((self.before == ReserveState::Holds).then_some(warning))
    }

    /// Those that the reserve can do without, where packing empties too many hosts. It prefers few moves.
    pub fn spare_hosts(&mut self, found: &Found) -> Vec<NodeId> {
        let (moves, mut hosts) = (found.steps.concat(), found.emptied.clone());
        let layout = self.draft.layout();
        hosts.sort_by_cached_key(|host| moves.iter().filter(|(pod, _)| layout.home(*pod) == *host).count());
        let counts: Vec<usize> = (1..hosts.len()).collect();
        let most = counts.partition_point(|count| {
            self.check(Change { moves: &moves, switched_off: &hosts[..*count], ..Change::default() }).is_ok()
        });
        hosts.truncate(most);
        hosts
    }

    fn after(&mut self, change: Change<'_>) -> ReserveState {
        let (start, hosts) = (self.draft.simulation.checkpoint(), self.draft.nodes.clone());
        for &(pod, target) in change.moves {
            self.draft.simulation.relocate(pod, target);
        }
        let (count, switched_off) = (self.reserve.max(1), change.switched_off);
        let query =
            ReserveQuery { hosts: &hosts, count, switched_off, new_vms: change.new_vms, samples: true };
        let state = self.draft.ask_reserve(query);
        self.draft.simulation.rollback(start);
        state
    }
}
