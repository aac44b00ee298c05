//! Has the cluster's descheduler empty nodes, and follows it in its status.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use descheduler_core::{
    model::Key,
    plan,
    plan::{Evacuation, EvacuationState as State},
    planner::{Order, PlanScope},
    record::History,
    status::Status,
};
use tokio::time::Instant;

use super::job::Job;
use crate::{
    act::nodes,
    commands::{moving::snapshot, output::Terminal},
    engine::Engine,
    report::moves,
    tell,
};

/// Longer than the descheduler takes to notice an annotation, or to look at a blocked node again.
const ANSWER_TIME: Duration = Duration::from_secs(120);

pub struct Delegation {
    status: Key,
    /// The descheduler's history when we asked.
    earlier: History,
    /// Since when its status could not be taken at its word.
    in_doubt_since: Option<Instant>,
}

impl Delegation {
    pub async fn begin(engine: &Engine, status: &Key, orders: &[Order], terminal: &Terminal) -> Result<Self> {
        for order @ Order { node, .. } in orders {
            let annotated = nodes::annotate(&engine.actuator.client, order).await;
            annotated.with_context(|| format!("cannot annotate {node}"))?;
            terminal.note(format!("Asked the descheduler to empty {node}"));
        }
        Ok(Self { status: status.clone(), earlier: engine.history.clone(), in_doubt_since: None })
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt_since.is_some()
    }

    pub async fn look(&mut self, engine: &mut Engine, job: &mut Job<'_>) -> Result<()> {
        job.moves.terminal.working("Following the descheduler");
        let doubt = match tell::status::read(&engine.actuator.client, &self.status).await {
            Ok(stored) => self.take_in(stored.unwrap_or_default(), engine, job).await?,
            Err(error) => Some(format!("cannot read ConfigMap {}: {error}", self.status)),
        };
        let Some(doubt) = doubt else {
            self.in_doubt_since = None;
            return Ok(());
        };
        if self.in_doubt_since.get_or_insert_with(Instant::now).elapsed() > ANSWER_TIME {
            bail!("{doubt}; the cordons and annotations stay");
        }
        Ok(())
    }

    pub async fn end(self, engine: &Engine, job: &mut Job<'_>) -> Result<()> {
        if !job.is_done() {
            return Ok(());
        }
        if self.is_in_doubt() {
            // What was in doubt must not pass for the outcome.
            job.nodes.clear();
            return Ok(());
        }
        // Left there, it would turn every later cordon into an evacuation.
        for Order { node, .. } in job.orders {
            let removed = nodes::remove_annotation(&engine.actuator.client, node).await;
            removed.with_context(|| format!("{node} is empty, but its annotation cannot be removed"))?;
        }
        Ok(())
    }

    /// Returns why the status cannot be taken at its word, if it cannot.
    async fn take_in(
        &self,
        status: Status,
        engine: &mut Engine,
        job: &mut Job<'_>,
    ) -> Result<Option<String>> {
        self.note_moves(&status.history, job);
        engine.history = status.history;
        let mut reported = status.evacuations;
        reported.retain(|it| job.orders.iter().any(|order| order.node == it.node));
        if reported.len() < job.orders.len() {
            // Another run may have seen a node empty first and removed its annotation, which ends the reports.
            for seen in own_view(engine, job, PlanScope::Nodes(job.orders)).unwrap_or_default() {
                if seen.state == State::Empty && !reported.iter().any(|it| it.node == seen.node) {
                    reported.push(seen);
                }
            }
        }
        job.update(engine, reported).await?;
        if job.nodes.len() < job.orders.len() {
            return Ok(Some(
                "the descheduler has not answered; is it running, and is it this release?".into(),
            ));
        }
        if let Some(open) = job.nodes.iter().find(|it| it.state == State::NotCordoned) {
            return Ok(Some(format!("the descheduler says that {} is not cordoned", open.node)));
        }
        if !job.has_ended() {
            return Ok(None);
        }

        // The status may date from an earlier request, so an ending counts only if we see it too. Whether a
        // node is blocked depends on all that are annotated, and whether it is empty on none.
        let scope = if job.is_done() { PlanScope::Nodes(job.orders) } else { PlanScope::Annotated };
        let Some(seen) = own_view(engine, job, scope) else {
            return Ok(Some("the view is out of date".into()));
        };
        let is_seen = |it: &&Evacuation| seen.iter().any(|own| own.node == it.node && own.state == it.state);
        let unseen = job.nodes.iter().find(|it| !is_seen(it));
        Ok(unseen.map(|it| format!("the descheduler says of {} what we do not see: {}", it.node, it.message)))
    }

    /// Lists the descheduler's moves, less those that had ended before we asked.
    fn note_moves(&self, history: &History, job: &mut Job<'_>) {
        // Tries of one pod are told apart by their order.
        let mut matched = Vec::new();
        for record in history.records() {
            if !record.made.is_rearranging() || self.earlier.records().contains(record) {
                continue;
            }
            let entries = &job.moves.entries;
            let is_this =
                |index: &usize| entries[*index].planned.uid == record.made.uid && !matched.contains(index);
            let index = (0..entries.len()).find(is_this).unwrap_or_else(|| job.moves.add(&record.made));
            matched.push(index);
            job.moves.set(index, moves::MoveState::from(&record.outcome));
        }
    }
}

/// `None` while our view is out of date.
fn own_view(engine: &mut Engine, job: &Job<'_>, scope: PlanScope<'_>) -> Option<Vec<Evacuation>> {
    let cluster = snapshot(engine).ok()?;
    Some(engine.ask(&job.moves.policy, &cluster, |input| plan(&input.with_scope(scope)).evacuations))
}
