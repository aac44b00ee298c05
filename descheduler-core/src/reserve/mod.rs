//! Whether a cluster has the room to lose any few of its hosts. `capacity` and `failoverHosts` both ask here.
//!
//! ```text
//! table: room and needs as numbers ─▶ bound: who surely finds room ─▶ sets: the losses that ─▶ rehearsal
//!        (follows the moves)                 whichever hosts fail           matter to the rest
//! ```
//!
//! The reserve holds only if the bound or a rehearsal covers every set of hosts.

mod amounts;
mod bound;
mod rehearsal;
mod sets;
mod survey;
mod table;
mod ties;

pub(crate) use self::{rehearsal::LossRehearsal, table::Restartable};
use self::{sets::LossSets, table::ResourceTable};
use crate::{
    layout::{Layout, NodeId},
    load::Load,
    model::Resources,
    simulation::Simulation,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ReserveState {
    Holds,
    /// No fatal loss was found, but there may be one. The text says why that is not known.
    Unproven(&'static str),
    /// With these hosts down, some workload finds no place. There are none if one lacks a place already.
    Missing(Vec<NodeId>),
}

#[derive(Clone, Copy)]
pub(crate) struct ReserveQuery<'q> {
    /// Any `count` of these may fail.
    pub hosts: &'q [NodeId],
    pub count: usize,
    /// These are gone already, like the hosts that are down or leaving.
    pub switched_off: &'q [NodeId],
    /// VMs that do not exist yet, each with its host. They count as newcomers do.
    pub new_vms: &'q [(NodeId, &'q Resources)],
    /// Whether to look for a fatal loss where there are too many sets to try.
    pub samples: bool,
}

/// It serves one simulation, and no move may be under way there when it is made or asked.
pub(crate) struct Reserve<'a> {
    table: ResourceTable<'a>,
    /// What was fatal for one move is the likeliest to be so for the next.
    last_fatal: Option<Vec<NodeId>>,
}

impl<'a> Reserve<'a> {
    /// Who has no other possible host is decided here, so that no later move can excuse a workload.
    pub fn new(layout: &Layout<'a>, load: Option<&Load<'a>>) -> Self {
        Self { table: survey::build_table(layout, load), last_fatal: None }
    }

    /// For rehearsing single losses.
    pub fn rehearsal(&mut self, layout: &Layout<'a>) -> LossRehearsal<'_, 'a> {
        self.table.follow(layout);
        LossRehearsal::new(&self.table, layout, &[])
    }

    fn check_losses(&mut self, simulation: &mut Simulation<'a>, question: ReserveQuery<'_>) -> ReserveState {
        self.table.follow(simulation.layout());
        let mut rehearsal = LossRehearsal::new(&self.table, simulation.layout(), question.switched_off);
        let mut hosts: Vec<NodeId> =
            question.hosts.iter().copied().filter(|it| !rehearsal.is_gone(*it)).collect();
        hosts.sort_unstable();
        let count = question.count.min(hosts.len());
        let losses = LossSets::new(&rehearsal, bound::doubtful(&rehearsal, &hosts, count), &hosts, count);

        let mut is_fatal = |simulation: &mut Simulation<'a>, lost: &Vec<NodeId>| {
            !rehearsal.survives(simulation, lost, losses.displaced_by(lost))
        };
        let is_possible =
            |lost: &&Vec<NodeId>| lost.len() <= count && lost.iter().all(|it| hosts.contains(it));
        let first = [Some(Vec::new()), self.last_fatal.as_ref().filter(is_possible).cloned()];
        let mut fatal = first.into_iter().flatten().find(|lost| is_fatal(simulation, lost));
        let mut is_complete = true;
        if fatal.is_none() {
            let sets = losses.every_set(simulation.layout()).unwrap_or_else(|| {
                is_complete = false;
                if question.samples { losses.likely_worst() } else { Vec::new() }
            });
            fatal = sets.into_iter().find(|lost| is_fatal(simulation, lost));
        }
        match fatal {
            Some(mut lost) => {
                lost.sort_unstable();
                self.last_fatal = Some(lost.clone());
                ReserveState::Missing(lost)
            }
            None if !is_complete => ReserveState::Unproven("there are too many sets of hosts to try"),
            None if self.table.is_partial => ReserveState::Unproven("some pods or volumes are not in view"),
            None => ReserveState::Holds,
        }
    }

    /// Newcomers count too: they take room, and need some if their host fails.
    pub fn check(&mut self, simulation: &mut Simulation<'a>, question: ReserveQuery<'_>) -> ReserveState {
        let layout = simulation.layout();
        self.table.follow(layout);
        // The layout has given these their room already, but the table knows nothing of their needs.
        let newcomers: Vec<_> =
            layout.newcomers().filter_map(|id| Some((id, layout.location(id)?))).collect();
        for &(id, node) in &newcomers {
            self.table.book(node, &layout.replacement(id).requests);
            self.table.read_room(layout, node);
        }
        for (node, requests) in question.new_vms {
            self.table.book(*node, requests);
        }

        let state = self.check_losses(simulation, question);
        for _ in 0..newcomers.len() + question.new_vms.len() {
            self.table.cancel_booking();
        }
        for (_, node) in newcomers {
            self.table.read_room(simulation.layout(), node);
        }
        state
    }
}
