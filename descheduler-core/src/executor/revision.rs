//! Plans or verifies the moves that are still to make, once the cluster has changed under them.

use std::collections::BTreeSet;

use super::{Executor, MoveSource, Next, being_emptied, by_step, drift, journal, not_made};
use crate::{
    plan::{Move, Severity},
    planner::{Input, Refusals, emptied_by, plan_moves, verify_approved},
    reason::{Cause, Reason},
};

impl Executor {
    /// Brings the queue up to date with the live cluster.
    pub(super) fn revise(&mut self, live: &Input<'_>) {
        drift::adopt_replacements(&mut self.journal, &self.basis, live.cluster);
        if self.can_replan() {
            self.replan(live);
        } else {
            self.verify_step(live);
        }
        self.counts.revisions += 1;
        (self.basis, self.is_outdated) = (live.cluster.clone(), false);
    }

    fn replan(&mut self, live: &Input<'_>) {
        let too_new = journal::too_new();
        for (old, new) in live.cluster.pods.changes_since(&self.basis.pods) {
            if let Some(new) = new.filter(|new| old.is_none_or(|old| old.uid != new.uid)) {
                self.refusals.insert(new.uid.clone(), too_new.clone());
            }
        }
        let timed_out = Cause::Refused.with("a webhook timed out in its namespace");
        let deferred = self.deferred.iter().flat_map(|namespace| live.cluster.pods.within(namespace));
        let mut refusals: Refusals = deferred.map(|pod| (pod.uid.clone(), timed_out.clone())).collect();
        refusals.extend(self.refusals.clone());
        let mut fresh = self.journal.assuming(live, refusals, |input| plan_moves(&input));

        self.emptied = Some(being_emptied(&fresh));
        self.queue = by_step(fresh.evictions);
        self.predicted = fresh.nodes;
        // The new plan counts on the moves still under way, and on no other.
        let is_there = |made: &Move| live.cluster.pod(&made.pod).is_some_and(|pod| pod.uid == made.uid);
        self.awaited.retain(is_there);
        (self.step, self.broken) = (1, None);
        self.announce_taints(fresh.taints);
        if let MoveSource::Strategies(plan) = &mut self.source {
            let recommended = plan.recommendations.iter().map(|it| &it.planned);
            let listed: BTreeSet<_> = self.journal.moves().chain(recommended).map(|it| &it.pod).collect();
            fresh.kept.retain(|kept| !listed.contains(&kept.pod) && kept.reason != too_new);
            fresh.notes.retain(|note| note.severity > Severity::Info && !plan.notes.contains(note));
            plan.notes.append(&mut fresh.notes);
            (plan.kept, plan.paused, plan.evacuations) = (fresh.kept, fresh.paused, fresh.evacuations);
            (plan.drains, plan.vms_without_room) = (fresh.drains, fresh.vms_without_room);
        }
    }

    fn verify_step(&mut self, live: &Input<'_>) {
        let emptied = self.emptied.get_or_insert_with(|| emptied_by(live, self.queue.make_contiguous()));
        let due = self.queue.iter().take_while(|planned| planned.step <= self.step);
        let moves: Vec<Move> = due.cloned().collect();
        let verify = |input: Input<'_>| verify_approved(&input.emptying(emptied), &moves);
        let verdicts = self.journal.assuming(live, Refusals::new(), verify);
        self.is_crowded_out = moves.iter().zip(&verdicts).any(|(planned, verdict)| {
            verdict.as_ref().is_err_and(|reason| self.passes_by_itself(planned, reason, live))
        });
        if self.is_crowded_out {
            return;
        }
        let later = std::mem::take(&mut self.queue).split_off(moves.len());
        for (planned, verdict) in moves.into_iter().zip(verdicts) {
            match verdict {
                Ok(()) => self.queue.push_back(planned),
                Err(reason) => {
                    self.broken.get_or_insert_with(|| not_made(&planned));
                    self.news.push_back(Next::Skip(planned, reason));
                }
            }
        }
        self.queue.extend(later);
    }

    /// Whether a rearrangement should wait for what keeps a move, where dropping the move would end it.
    pub(super) fn passes_by_itself(&self, planned: &Move, reason: &Reason, live: &Input<'_>) -> bool {
        let others_are_moving = || {
            let draft = live.draft(None);
            draft.simulation.flights().iter().any(|(_, flight)| !self.journal.has_moved_any(&flight.workload))
        };
        planned.is_rearranging()
            && match reason.cause {
                // The pods of the step before have landed, but may not be ready yet.
                Cause::Budget if !self.landed.is_empty() => true,
                Cause::Budget | Cause::Quota | Cause::NoFit => others_are_moving(),
                cause => cause.is_cap() && others_are_moving(),
            }
    }
}
