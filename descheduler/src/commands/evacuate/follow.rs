//! Has the cluster's descheduler empty nodes, and follows it in its status.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use descheduler_core::{
    history::History,
    model::Key,
    plan,
    plan::{Evacuation, EvacuationState as State},
    planner::{Agenda, Order},
    status::Status,
};
use tokio::time::Instant;

use super::{Job, PERIOD};
use crate::{
    act::nodes,
    commands::apply::Session,
    report::{
        self,
        moves::{Entry, State as Stage},
    },
    tell,
};

/// Longer than the descheduler takes to notice an annotation, or to look at a blocked node again.
const ANSWER_TIME: Duration = Duration::from_secs(120);

impl Job<'_> {
    pub(super) async fn follow(&mut self, session: &mut Session<'_>, status: &Key) -> Result<()> {
        let client = &self.live.client;
        for order @ Order { node, .. } in self.orders {
            nodes::annotate(client, order).await.with_context(|| format!("cannot annotate {node}"))?;
            self.console.note(format!("Asked the descheduler to empty {node}"));
        }
        let (earlier, mut last_sound) = (session.history.clone(), Instant::now());
        loop {
            self.console.working("Following the descheduler");
            let doubt = match tell::status::read(client, status).await {
                Ok(stored) => self.take_in(stored.unwrap_or_default(), &earlier, session).await?,
                Err(error) => Some(format!("cannot read ConfigMap {status}: {error}")),
            };
            match doubt {
                None if self.has_ended() => break,
                None => last_sound = Instant::now(),
                Some(doubt) if last_sound.elapsed() > ANSWER_TIME => {
                    bail!("{doubt}; the cordons and annotations stay");
                }
                Some(_) => {}
            }
            if !self.pause(PERIOD).await {
                // What was in doubt must not pass for the outcome.
                if self.is_done() {
                    self.results.nodes.clear();
                }
                return Ok(());
            }
        }
        // Left there, it would turn every later cordon into an evacuation.
        for Order { node, .. } in self.orders.iter().filter(|_| self.is_done()) {
            let removed = nodes::remove_annotation(client, node).await;
            removed.with_context(|| format!("{node} is empty, but its annotation cannot be removed"))?;
        }
        Ok(())
    }

    /// Returns why the status cannot be taken at its word, if it cannot.
    async fn take_in(
        &mut self,
        status: Status,
        earlier: &History,
        session: &mut Session<'_>,
    ) -> Result<Option<String>> {
        self.note_moves(&status.history, earlier);
        session.history = status.history;
        let is_ours = |it: &Evacuation| self.orders.iter().any(|order| order.node == it.node);
        let reported: Vec<Evacuation> = status.evacuations.into_iter().filter(is_ours).collect();
        let is_complete = reported.len() == self.orders.len();
        let open = reported.iter().find(|it| it.state == State::NotCordoned).map(|it| it.node.clone());
        self.update(reported).await?;
        if !is_complete {
            return Ok(Some(
                "the descheduler has not answered; is it running, and is it this release?".into(),
            ));
        }
        if let Some(node) = open {
            return Ok(Some(format!("the descheduler says that {node} is not cordoned")));
        }
        if !self.has_ended() {
            return Ok(None);
        }
        // The status may date from an earlier request, so an ending counts only if we see it too.
        let Ok(cluster) = session.snapshot() else { return Ok(Some("the view is out of date".into())) };
        let seen = plan(&session.input(&cluster).with_agenda(Agenda::Annotated)).evacuations;
        let is_seen =
            |it: &&Evacuation| seen.iter().any(|own| (&own.node, own.state) == (&it.node, it.state));
        let unseen = self.results.nodes.iter().find(|it| !is_seen(it));
        Ok(unseen.map(|it| format!("the descheduler says of {} what we do not see: {}", it.node, it.message)))
    }

    /// Lists the descheduler's moves, less those that had ended before we asked.
    fn note_moves(&mut self, history: &History, earlier: &History) {
        let records = history.records().iter().filter(|record| record.made.is_rearranging());
        let is_news = |record: &&_| !earlier.records().contains(record);
        let moves = &mut self.results.moves;
        // Tries of one pod are told apart by their order.
        let mut matched = Vec::new();
        for record in records.filter(is_news) {
            let is_this = |it: &Entry| it.planned.uid == record.made.uid && !matched.contains(&it.number);
            let index = moves.iter().position(is_this).unwrap_or(moves.len());
            if index == moves.len() {
                moves.push(Entry { number: index + 1, planned: record.made.clone(), state: Stage::Holds });
            }
            let (entry, state) = (&mut moves[index], Stage::from(&record.outcome));
            matched.push(entry.number);
            if entry.state != state {
                entry.state = state;
                self.console.note(report::progress(entry));
            }
        }
    }
}
