//! Tells how evacuations, drains and VMs without room are doing, and has their next step planned without waiting
//! for the interval. A step runs no strategy that could wait, so it adds nothing to a cycle's optional moves.

use std::time::Duration;

use descheduler_core::plan::{
    DrainState, Evacuation, EvacuationState, Ground, NodeDrain, Pause, Plan, VmWithoutRoom,
};
use descheduler_core::planner::Order;
use descheduler_core::record::Record;
use tokio::time::Instant;

use super::Controller;
use super::triggers::{Trigger, triggers};
use crate::engine::{Engine, TICK};

/// How soon the next step is looked for while a move of ours is about to land.
const LANDING: Duration = Duration::from_secs(1);
/// The same while somebody has to step in.
const BLOCKED: Duration = Duration::from_secs(30);
const PREDICTIVE: &str = "nothing is moved in Predictive mode";

/// What a plan says of the work that goes on between cycles.
#[derive(Default)]
struct OngoingWork {
    evacuations: Vec<Evacuation>,
    drains: Vec<NodeDrain>,
    vms_without_room: Vec<VmWithoutRoom>,
    update: Option<String>,
}

impl OngoingWork {
    /// Whatever counts on a move of ours is getting nowhere.
    fn without_moves(&mut self) {
        for evacuation in self.evacuations.iter_mut().filter(|it| it.state == EvacuationState::Emptying) {
            evacuation.state = EvacuationState::Blocked;
            evacuation.message = format!("{PREDICTIVE}; use `descheduler evacuate`");
        }
        for drain in self.drains.iter_mut().filter(|it| it.state == DrainState::MakingRoom) {
            drain.state = DrainState::Stuck;
            drain.message = format!("{}; but {PREDICTIVE}", drain.message);
        }
        for vm in self.vms_without_room.iter_mut().filter(|it| it.is_helped) {
            vm.is_helped = false;
            vm.message = format!("{}; but {PREDICTIVE}", vm.message);
        }
    }

    /// How soon the next step is looked for, if one is needed.
    fn rest(&self) -> Option<Duration> {
        let evacuations = self.evacuations.iter().filter_map(|evacuation| match evacuation.state {
            EvacuationState::Emptying => Some(LANDING),
            EvacuationState::Waiting => Some(TICK),
            EvacuationState::Blocked => Some(BLOCKED),
            _ => None,
        });
        let drains = self.drains.iter().map(|drain| match drain.state {
            DrainState::Draining | DrainState::MakingRoom => TICK,
            DrainState::Stuck | DrainState::Suspected => BLOCKED,
        });
        let vms = self.vms_without_room.iter().map(|vm| if vm.is_helped { TICK } else { BLOCKED });
        evacuations.chain(drains).chain(vms).chain(self.update.as_ref().map(|_| BLOCKED)).min()
    }
}

impl Controller {
    /// Puts a plan's reports into the status, the metrics and events, and says when to look again.
    pub(super) fn show_progress(&mut self, engine: &mut Engine, plan: &Plan) {
        let mut progress = OngoingWork {
            evacuations: plan.evacuations.clone(),
            drains: plan.drains.clone(),
            vms_without_room: plan.vms_without_room.clone(),
            update: plan.update.clone(),
        };
        if self.flags.dry_run {
            progress.without_moves();
        }
        self.show(engine, progress);
    }

    /// While nothing can be planned, no node is known to be empty, and nothing is known of drains or load.
    pub(super) fn suspend_progress(&mut self, engine: &mut Engine, pause: &Pause) {
        let mut evacuations = Vec::new();
        for Order { node, .. } in engine.cache.last_seen().nodes().filter_map(Order::of) {
            let before = self.publisher.status.evacuations.iter().find(|it| it.node == node);
            let (left, why) =
                (before.map_or(0, |it| it.left), format!("all moves are paused: {}", pause.message));
            evacuations.push(Evacuation::new(node, EvacuationState::Waiting, left, why));
        }
        engine.reporter.metrics.forget_overload();
        self.show(engine, OngoingWork { evacuations, ..OngoingWork::default() });
    }

    fn show(&mut self, engine: &mut Engine, progress: OngoingWork) {
        let rest = progress.rest().into_iter().chain(self.rest_for_room(engine)).min();
        self.schedule.step_after(rest, Instant::now());
        self.notice_triggers(engine);

        let (status, cluster) = (&mut self.publisher.status, engine.cache.last_seen());
        engine.reporter.evacuations(&status.evacuations, &progress.evacuations);
        engine.reporter.drains(&status.drains, &progress.drains, &cluster);
        engine.reporter.vms_without_room(&status.vms_without_room, &progress.vms_without_room, &cluster);
        engine.reporter.metrics.set_updating(progress.update.is_some());
        status.evacuations = progress.evacuations;
        status.drains = progress.drains;
        status.vms_without_room = progress.vms_without_room;
        status.update = progress.update;
    }

    fn rest_for_room(&self, engine: &Engine) -> Option<Duration> {
        let makes_room =
            |record: &Record| record.outcome.is_pending() && record.made.ground() == Ground::MakingRoom;
        if engine.history.records().iter().any(makes_room) {
            return Some(LANDING);
        }
        // No report tells of an enlarged VM, for which room may come later.
        self.triggers.iter().any(|trigger| matches!(trigger, Trigger::NoRoom(_))).then_some(BLOCKED)
    }

    pub(super) fn has_new_trigger(&self, engine: &Engine) -> bool {
        !self.runs_once() && !triggers(&engine.cache.last_seen()).is_subset(&self.triggers)
    }

    pub(super) fn notice_triggers(&mut self, engine: &Engine) {
        if triggers(&engine.cache.last_seen()) != self.triggers {
            self.schedule.step_soon(Instant::now());
        }
    }
}
