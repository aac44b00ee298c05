//! Tells how the annotated nodes are doing, and has their next step planned without waiting for the interval.

use std::time::Duration;

use descheduler_core::plan::{Evacuation, EvacuationState as State, Pause};
use descheduler_core::planner::Order;
use tokio::time::Instant;

use super::Controller;
use crate::engine::{Engine, TICK};

/// How soon the next step is looked for.
fn rest_after(evacuation: &Evacuation) -> Option<Duration> {
    match evacuation.state {
        State::Emptying => Some(Duration::from_secs(1)),
        State::Waiting => Some(TICK),
        State::Blocked => Some(Duration::from_secs(30)),
        _ => None,
    }
}

impl Controller {
    /// Puts each node's state into the status and into events, and says when to look again.
    pub(super) fn show_evacuations(&mut self, engine: &mut Engine, mut evacuations: Vec<Evacuation>) {
        if self.flags.dry_run {
            for evacuation in evacuations.iter_mut().filter(|it| it.state == State::Emptying) {
                evacuation.state = State::Blocked;
                evacuation.message =
                    "nothing is moved in Predictive mode; use `descheduler evacuate`".to_owned();
            }
        } else {
            self.schedule.step_after(evacuations.iter().filter_map(rest_after).min(), Instant::now());
            self.notice_triggers(engine);
        }
        engine.reporter.evacuations(&self.publisher.status.evacuations, &evacuations);
        self.publisher.status.evacuations = evacuations;
    }

    /// While nothing can be planned, no node is known to be empty.
    pub(super) fn suspend_evacuations(&mut self, engine: &mut Engine, pause: &Pause) {
        let mut evacuations = Vec::new();
        for Order { node, .. } in engine.cache.last_seen().nodes().filter_map(Order::of) {
            let before = self.publisher.status.evacuations.iter().find(|it| it.node == node);
            let why = format!("all moves are paused: {}", pause.message);
            evacuations.push(Evacuation::new(node, State::Waiting, before.map_or(0, |it| it.left), why));
        }
        self.show_evacuations(engine, evacuations);
    }
}
