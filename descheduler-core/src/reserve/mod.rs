//! Whether a cluster has the room to lose any few of its hosts. `capacity` and `failoverHosts` both ask here.
//!
//! ```text
//! stock: room and needs as numbers ─▶ bound: who surely finds room ─▶ sets: the losses that ─▶ stage: rehearses
//!        (follows the moves)                 whichever hosts fail           matter to the rest        each loss
//! ```
//!
//! The reserve holds only if the bound or a rehearsal covers every set of hosts.

mod amounts;
mod bound;
mod sets;
mod stage;
mod stock;
mod survey;
mod ties;

use self::{sets::Losses, stock::Stock};
pub(crate) use self::{stage::Stage, stock::Subject};
use crate::{
    layout::{Layout, NodeId},
    load::Load,
    model::Resources,
    simulation::Simulation,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Holds,
    /// No fatal loss was found, but there may be one. The text says why that is not known.
    Unproven(&'static str),
    /// With these hosts down, some workload finds no place. There are none if one lacks a place already.
    Missing(Vec<NodeId>),
}

#[derive(Clone, Copy)]
pub(crate) struct Question<'q> {
    /// Any `count` of these may fail.
    pub hosts: &'q [NodeId],
    pub count: usize,
    /// These are gone already, like the hosts that are down or leaving.
    pub switched_off: &'q [NodeId],
    /// Whether to look for a fatal loss where there are too many sets to try.
    pub samples: bool,
}

/// It serves one simulation, and no move may be under way there when it is made or asked.
pub(crate) struct Reserve<'a> {
    stock: Stock<'a>,
    /// What was fatal for one move is the likeliest to be so for the next.
    last_fatal: Option<Vec<NodeId>>,
}

impl<'a> Reserve<'a> {
    /// Who has no other possible host is decided here, so that no later move can excuse a workload.
    pub fn new(layout: &Layout<'a>, load: Option<&Load<'a>>) -> Self {
        Self { stock: survey::take_stock(layout, load), last_fatal: None }
    }

    /// For rehearsing single losses.
    pub fn stage(&mut self, layout: &Layout<'a>) -> Stage<'_, 'a> {
        self.stock.follow(layout);
        Stage::new(&self.stock, layout, &[])
    }

    pub fn check(&mut self, simulation: &mut Simulation<'a>, question: Question<'_>) -> Standing {
        self.stock.follow(simulation.layout());
        let mut stage = Stage::new(&self.stock, simulation.layout(), question.switched_off);
        let mut hosts: Vec<NodeId> =
            question.hosts.iter().copied().filter(|it| !stage.is_gone(*it)).collect();
        hosts.sort_unstable();
        let count = question.count.min(hosts.len());
        let losses = Losses::new(&stage, bound::doubtful(&stage, &hosts, count), &hosts, count);

        let mut is_fatal = |simulation: &mut Simulation<'a>, lost: &Vec<NodeId>| {
            !stage.survives(simulation, lost, losses.displaced_by(lost))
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
                Standing::Missing(lost)
            }
            None if !is_complete => Standing::Unproven("there are too many sets of hosts to try"),
            None if self.stock.is_partial => Standing::Unproven("some pods are not in view"),
            None => Standing::Holds,
        }
    }

    /// As [`Self::check`], with new VMs on these hosts. They take room, and need some if their host fails.
    pub fn check_with(
        &mut self,
        simulation: &mut Simulation<'a>,
        question: Question<'_>,
        booked: &[(NodeId, &Resources)],
    ) -> Standing {
        let layout = simulation.layout();
        self.stock.follow(layout);
        // The layout has given these their room already, but no stock knows of their needs.
        let newcomers: Vec<_> =
            layout.newcomers().filter_map(|id| Some((id, layout.location(id)?))).collect();
        for &(id, node) in &newcomers {
            self.stock.book(node, &layout.replacement(id).requests);
            self.stock.read_room(layout, node);
        }
        for (node, requests) in booked {
            self.stock.book(*node, requests);
        }
        let standing = self.check(simulation, question);
        for _ in 0..booked.len() + newcomers.len() {
            self.stock.cancel_booking();
        }
        for (_, node) in newcomers {
            self.stock.read_room(simulation.layout(), node);
        }
        standing
    }
}
