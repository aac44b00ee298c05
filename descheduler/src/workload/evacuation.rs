//! Empties annotated nodes between cycles, so that no step waits for the interval.

use std::time::Duration;

use descheduler_core::model::Cluster;
use descheduler_core::plan::{Evacuation, EvacuationState as State, Pause};
use descheduler_core::{Input, plan};
use descheduler_core::{
    executor::Executor,
    planner::{Agenda, Order},
};
use jiff::Timestamp;
use tokio::time::Instant;

use super::Controller;
use super::schedule::TICK;

/// How soon the next step is looked for, while a node is being emptied and while it cannot be.
const WHILE_EMPTYING: Duration = Duration::from_secs(1);
const WHILE_BLOCKED: Duration = Duration::from_secs(30);
/// On a large cluster the rest between steps is this many times as long as planning one.
const REST_FOR_PLANNING: u32 = 4;

/// The annotated nodes, and whether each is cordoned.
pub fn orders(cluster: &Cluster) -> Vec<(Order, bool)> {
    cluster.nodes().filter_map(|node| Some((Order::of(node)?, node.cordoned))).collect()
}

impl Controller {
    /// Has a step planned at once if an admin has asked for something else since the last.
    pub(super) fn notice_orders(&mut self) {
        if orders(&self.inputs.cache.last_seen()) != self.orders {
            self.schedule.step_at(Instant::now());
        }
    }

    /// A cycle without the strategies, which keep to their interval.
    pub(super) async fn step(&mut self) {
        let (trace, stop) = (self.traces.cycle(), self.actuator.stop());
        // Steps can follow each other so closely that the periodic upkeep would never run.
        stop.run_until_cancelled(self.keep_up()).await;
        let Some(inputs) = stop.run_until_cancelled(self.prepare(Agenda::Annotated)).await else { return };
        match inputs {
            Ok((policy, cluster)) => {
                let (usage, history) = (self.inputs.collector.usage(), &self.publisher.status.history);
                let input = Input::new(&policy, &cluster, usage, history, Timestamp::now());
                let (started, plan) = (Instant::now(), plan(&input.with_agenda(Agenda::Annotated)));
                self.planning_time = started.elapsed();
                let mut executor = Executor::new(plan, &cluster);
                drop(cluster);
                self.execute(&mut executor, &policy, Agenda::Annotated, &trace).await;
                self.show_evacuations(executor.plan().map(|plan| plan.evacuations).unwrap_or_default());
                self.show_moves(executor.counts().started > 0);
            }
            Err(pause) => drop(stop.run_until_cancelled(self.pause(pause)).await),
        }
        stop.run_until_cancelled(self.publish()).await;
    }

    /// Puts each node's state into the status and into events, and says when to look again.
    pub(super) fn show_evacuations(&mut self, mut evacuations: Vec<Evacuation>) {
        let pause = |evacuation: &Evacuation| match evacuation.state {
            State::Emptying => Some(WHILE_EMPTYING),
            State::Waiting => Some(TICK),
            State::Blocked => Some(WHILE_BLOCKED),
            _ => None,
        };
        match evacuations.iter().filter_map(pause).min() {
            Some(pause) if !self.flags.dry_run => {
                self.schedule.step_at(Instant::now() + pause.max(self.planning_time * REST_FOR_PLANNING));
            }
            _ => self.schedule.no_step(),
        }
        self.notice_orders();
        for evacuation in
            evacuations.iter_mut().filter(|it| self.flags.dry_run && it.state == State::Emptying)
        {
            evacuation.state = State::Blocked;
            evacuation.message = "nothing is moved in Predictive mode; use `descheduler evacuate`".to_owned();
        }
        self.reporter.evacuations(&self.publisher.status.evacuations, &evacuations);
        self.publisher.status.evacuations = evacuations;
    }

    /// While nothing can be planned, no node is known to be empty.
    pub(super) fn suspend_evacuations(&mut self, pause: &Pause) {
        self.orders = orders(&self.inputs.cache.last_seen());
        let suspend = |(Order { node, .. }, _): &(Order, bool)| {
            let before = self.publisher.status.evacuations.iter().find(|it| it.node == *node);
            let why = format!("all moves are paused: {}", pause.message);
            Evacuation::new(node.clone(), State::Waiting, before.map_or(0, |it| it.left), why)
        };
        let evacuations = self.orders.iter().map(suspend).collect();
        self.show_evacuations(evacuations);
    }
}
