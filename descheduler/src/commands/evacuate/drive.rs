//! Empties nodes from this process, step by step as the workload would.

use std::time::Duration;

use anyhow::Result;
use descheduler_core::{
    executor::Executor, model::Name, plan, plan::EvacuationState as State, planner::Agenda,
};
use tokio::time::Instant;

use super::{Job, PERIOD};
use crate::{
    act::{FEW_RETRIES, Progress},
    commands::apply::{Crew, Session},
    report::moves::{Entry, State as Stage},
};

/// A refused eviction is tried again this often, as in a drain.
const WHILE_WAITING: Duration = Duration::from_secs(5);
/// How long the watch may take to show a cordon.
const CATCH_UP: Duration = Duration::from_secs(10);

impl Job<'_> {
    pub(super) async fn drive(&mut self, session: &mut Session<'_>, patience: Duration) -> Result<()> {
        let mut crew = session.crew(self.stop.clone(), patience);
        let outcome = self.take_steps(session, &mut crew).await;
        session.dismiss(crew).await;
        outcome
    }

    async fn take_steps(&mut self, session: &mut Session<'_>, crew: &mut Crew) -> Result<()> {
        let mut uncordoned_since = None;
        loop {
            let started = Instant::now();
            // A view that is out of date usually recovers, and until then nothing moves.
            match session.last_seen_if_fresh() {
                Ok(cluster) => {
                    session.follow(&mut self.results.moves, crew, &cluster).await;
                    let plan = plan(&session.input(&cluster).with_agenda(Agenda::Nodes(self.orders)));
                    let mut executor = Executor::new(plan, &cluster).retrying(FEW_RETRIES);
                    self.send(session, crew, &mut executor).await;
                    self.update(executor.plan().map(|plan| plan.evacuations).unwrap_or_default()).await?;

                    let is_open = |node: &&Name| cluster.node(node).is_some_and(|node| !node.cordoned);
                    let open = self.cordoned.iter().find(is_open);
                    uncordoned_since = open.and(uncordoned_since.or(Some(started)));
                    if let Some(node) =
                        open.filter(|_| uncordoned_since.is_some_and(|it| started > it + CATCH_UP))
                    {
                        self.console.warn(format_args!("Giving up, as {node} has been uncordoned"));
                        return Ok(());
                    }
                }
                Err(error) => self.console.working(format_args!("Waiting: {error}")),
            }
            let is_waiting = self.all_nodes(|state| !matches!(state, State::Emptying | State::NotCordoned));
            let rest = if is_waiting { WHILE_WAITING } else { PERIOD };
            if self.has_ended() || !self.pause(rest.max(started.elapsed())).await {
                return Ok(());
            }
        }
    }

    /// Sends one step's moves.
    async fn send(&mut self, session: &mut Session<'_>, crew: &mut Crew, executor: &mut Executor) {
        loop {
            self.console.working("Emptying");
            match session.advance(executor, crew, Agenda::Nodes(self.orders)).await {
                Progress::Attempted(planned, attempt) => {
                    let (moves, state) = (&mut self.results.moves, Stage::after(&planned, &attempt.answer));
                    // A pod that is refused again and again is listed once.
                    let is_refused =
                        |it: &Entry| it.planned.uid == planned.uid && matches!(it.state, Stage::Refused(_));
                    let from = moves.iter().find(|it| is_refused(it)).map(|it| it.state.clone());
                    if from.is_none() {
                        moves.push(Entry {
                            number: moves.len() + 1,
                            planned: planned.clone(),
                            state: Stage::Holds,
                        });
                    }
                    if from.as_ref() != Some(&state) {
                        session.settle(moves, &planned, from.unwrap_or(Stage::Holds), state);
                    }
                }
                Progress::BackingOff { wait, why } => {
                    self.console.warn(format_args!("Waiting {:.0} s: {why}", wait.as_secs_f64()));
                    self.stop.run_until_cancelled(tokio::time::sleep(wait)).await;
                    if self.stop.is_cancelled() {
                        return;
                    }
                }
                // The next plan takes care of what this one has left.
                Progress::Skipped(..) | Progress::AwaitingLanding | Progress::Done { .. } => return,
            }
        }
    }
}
