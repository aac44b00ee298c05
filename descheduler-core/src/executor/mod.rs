//! Carries out a plan: given the answers so far and the live cluster, says what to do next.
//!
//! It has no client and no clock. A driver loops on [`Executor::next`] with the cluster and the time as they
//! are then, does what that says, and reports back with [`Executor::answered`] or [`Executor::failed`].

mod answer;
mod changes;
mod drift;
mod journal;
mod retry;
mod revision;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use answer::{Answer, Attempt, Fault};
use jiff::Timestamp;

use self::{drift::Drift, journal::Journal, retry::Retry};
use crate::{
    model::{Cluster, Name},
    plan::{EvacuationState, Move, NodeReport, Plan, SoftTaint, TaintChange},
    planner::{Input, Refusals, check_permits, recheck, verify},
    reason::{Cause, Reason},
    record::History,
};

/// Each refusal costs a plan. Past this many, the cluster is telling us something.
const MAX_REFUSALS: usize = 1000;
/// How many moves in a row may go out of date while their requests are being prepared.
const MAX_OUTDATED_STREAK: usize = 20;
const MAX_UNKNOWN_STREAK: usize = 3;

/// What a driver is to do now.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Write these soft taints.
    Taint(Vec<TaintChange>),
    /// Send this move at once, and report the answer. After any delay, ask [`Executor::confirm`] first.
    Send(Move),
    /// This move will not be made. A plan that can be made again replaces its moves without a word, unless
    /// they follow one that failed.
    Skip(Move, Reason),
    /// Ask again when the cluster has changed and [`History::observe`] has seen it.
    AwaitLanding,
    /// Ask again at this time.
    BackOff { until: Timestamp, why: String },
    /// The cycle is over: complete, or cut short for this reason.
    Done { cut_short: Option<String> },
}

/// Where the moves come from once the cluster has changed.
enum MoveSource {
    /// The policy's strategies are run again. This is the latest plan, less its moves.
    Strategies(Box<Plan>),
    /// The moves were approved on this snapshot, so they can be dropped but not replaced.
    Approved(Box<Cluster>),
}

pub struct Executor {
    source: MoveSource,
    /// The moves still to make, by step.
    queue: VecDeque<Move>,
    /// The snapshot on which those were planned or verified.
    basis: Cluster,
    /// The nodes' load as the plan behind those moves foresees it.
    predicted: Vec<NodeReport>,
    /// Whether they must be planned or verified again before any is sent.
    is_outdated: bool,
    /// The step under way, and its moves, which the next step waits for.
    step: u32,
    awaited: Vec<Move>,
    /// Why no later step may start.
    broken: Option<Reason>,
    /// The nodes that the moves empty. For approved moves that is known once they have been rehearsed.
    emptied: Option<Vec<Name>>,
    /// The step cannot start until a move that is not ours has ended, or a budget has recovered.
    is_crowded_out: bool,
    /// The moves of a rearrangement's earlier steps, which have landed and count against no cap.
    landed: Vec<Move>,
    journal: Journal,
    /// What the driver has yet to hear, before any move.
    news: VecDeque<Next>,
    /// The taints that it was told to write. One that it cannot write is not asked for twice.
    tainted: BTreeMap<Name, Vec<SoftTaint>>,
    /// The pods that no further plan of this cycle may move.
    refusals: Refusals,
    /// Namespaces in which a webhook timed out. They wait until the others are done.
    deferred: BTreeSet<Name>,
    retry: Retry,
    counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub started: usize,
    pub refused: usize,
    /// How often the moves were planned or verified afresh, which is what an executor costs.
    pub revisions: usize,
    /// How often one move's fit was checked afresh, which costs a simulation but no strategy.
    pub fit_checks: usize,
    outdated_streak: usize,
    unknown_streak: usize,
}

impl Executor {
    /// For a plan just made on `planned_on`. It is made again whenever a move's reason is in doubt.
    pub fn new(mut plan: Plan, planned_on: &Cluster) -> Self {
        let (moves, taints) = (std::mem::take(&mut plan.evictions), plan.taints.clone());
        let (emptied, predicted) = (Some(being_emptied(&plan)), plan.nodes.clone());
        let mut executor = Self {
            emptied,
            predicted,
            ..Self::of(MoveSource::Strategies(Box::new(plan)), moves, planned_on)
        };
        executor.announce_taints(taints);
        executor
    }

    /// For moves that someone has approved. Their fit is checked, but not their reason.
    pub fn approved(moves: Vec<Move>, cluster: &Cluster) -> Self {
        Self {
            is_outdated: true,
            ..Self::of(MoveSource::Approved(Box::new(cluster.clone())), moves, cluster)
        }
    }

    fn of(source: MoveSource, moves: Vec<Move>, basis: &Cluster) -> Self {
        let queue = by_step(moves);
        Self {
            source,
            step: queue.front().map_or(1, |first| first.step),
            queue,
            basis: basis.clone(),
            predicted: Vec::new(),
            is_outdated: false,
            awaited: Vec::new(),
            broken: None,
            emptied: None,
            is_crowded_out: false,
            landed: Vec::new(),
            journal: Journal::default(),
            news: VecDeque::new(),
            tainted: BTreeMap::new(),
            refusals: Refusals::new(),
            deferred: BTreeSet::new(),
            retry: Retry::new(),
            counts: Counts::default(),
        }
    }

    /// Gives up after waiting out this many faults in a row, where it would otherwise go on for ever.
    pub fn retrying(mut self, times: u32) -> Self {
        self.retry.limit = times;
        self
    }

    /// Takes the nodes of the plan that approved moves come from.
    pub fn predicting(self, predicted: Vec<NodeReport>) -> Self {
        Self { predicted, ..self }
    }

    /// The snapshot on which the latest move was decided, and the load that its plan foresees.
    pub fn grounds(&self) -> (&Cluster, &[NodeReport]) {
        (&self.basis, &self.predicted)
    }

    /// Returns the same [`Next::Send`] until it is answered or no longer holds.
    pub fn next(&mut self, live: &Input<'_>) -> Next {
        loop {
            if let Some(next) = self.news.pop_front().or_else(|| self.held_back(live.now)) {
                return next;
            }
            if self.is_outdated {
                self.revise(live);
                continue;
            }
            if self.is_crowded_out {
                self.is_outdated = true;
                return Next::AwaitLanding;
            }
            let Some(head) = self.queue.front().cloned() else {
                match self.retry.fault().filter(|_| !self.deferred.is_empty()).cloned() {
                    Some(fault) => self.failed(fault, live.now),
                    None if self.deferred.is_empty() => return self.done(),
                    None => self.is_outdated = true,
                }
                self.deferred.clear();
                continue;
            };
            if head.step > self.step {
                if !self.open_step(head.step, live) {
                    return Next::AwaitLanding;
                }
            } else if self.holds(&head, live) {
                return Next::Send(head);
            }
        }
    }

    /// Whether a move that [`Self::next`] gave may still be sent. If not, ask `next` again.
    pub fn confirm(&mut self, planned: &Move, live: &Input<'_>) -> bool {
        match self.next(live) {
            Next::Send(head) if (&head.uid, &head.target) == (&planned.uid, &planned.target) => return true,
            news @ (Next::Taint(_) | Next::Skip(..)) => self.news.push_front(news),
            _ => {}
        }
        self.counts.outdated_streak += 1;
        if self.counts.outdated_streak >= MAX_OUTDATED_STREAK {
            self.failed(Fault::Churn, live.now);
        }
        false
    }

    /// Takes the answer to the last [`Next::Send`], and notes the move in `history` if it is ours.
    pub fn answered(&mut self, attempt: &Attempt, history: &mut History, now: Timestamp) {
        let Some(planned) = self.queue.pop_front() else { return };
        let is_unknown = matches!(attempt.answer, Answer::Unknown(_));
        self.counts.unknown_streak = if is_unknown { self.counts.unknown_streak + 1 } else { 0 };
        self.counts.outdated_streak = 0;
        let is_lost = self.counts.unknown_streak >= MAX_UNKNOWN_STREAK;
        match attempt.fault.clone().or(is_lost.then_some(Fault::UnclearAnswers)) {
            Some(fault) => {
                if matches!(fault, Fault::WebhookTimeout(_)) && self.can_replan() {
                    self.deferred.insert(planned.pod.namespace.clone());
                }
                self.failed(fault, now);
            }
            None if is_unknown => {}
            None => self.retry.recovered(),
        }

        if let Answer::Refused(why) = &attempt.answer {
            self.counts.refused += 1;
            self.refusals.insert(planned.uid.clone(), Cause::Refused.with(why));
            return self.lose(&planned);
        }
        if attempt.is_ours() {
            self.counts.started += 1;
            history.started(&planned, attempt.method, attempt.migration.clone(), &self.basis, attempt.sent);
            self.awaited.push(planned.clone());
        } else {
            // Somebody else chose its target, so later steps cannot count on this move.
            self.broken.get_or_insert_with(|| not_made(&planned));
        }
        self.journal.push(Move { method: attempt.method, ..planned }, &self.basis);
    }

    /// Takes a fault that kept a move from being sent or looked at. The cycle waits, and then goes on.
    pub fn failed(&mut self, fault: Fault, now: Timestamp) {
        self.retry.failed(fault, now);
        self.is_outdated = true;
    }

    /// What [`Self::next`] says whatever the cluster looks like, if anything.
    pub fn held_back(&self, now: Timestamp) -> Option<Next> {
        if self.counts.refused >= MAX_REFUSALS {
            return Some(Next::Done { cut_short: Some("too many moves were refused".to_owned()) });
        }
        let why = self.retry.fault()?.to_string();
        if self.retry.is_exhausted() {
            return Some(Next::Done { cut_short: Some(why) });
        }
        self.retry.waits_until(now).map(|until| Next::BackOff { until, why })
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The moves that were sent, each with the method that was really used.
    pub fn made(&self) -> impl Iterator<Item = &Move> {
        self.landed.iter().chain(self.journal.moves())
    }

    pub fn remaining(&self) -> impl Iterator<Item = &Move> {
        self.queue.iter()
    }

    /// The cycle as one plan: the nodes as it found them, the moves made and still to make, and what the
    /// latest plan keeps. `None` for approved moves.
    pub fn plan(&self) -> Option<Plan> {
        let MoveSource::Strategies(plan) = &self.source else { return None };
        Some(Plan { evictions: self.made().chain(self.remaining()).cloned().collect(), ..Plan::clone(plan) })
    }

    fn can_replan(&self) -> bool {
        matches!(self.source, MoveSource::Strategies(_))
    }

    fn done(&self) -> Next {
        Next::Done { cut_short: self.retry.fault().filter(|fault| fault.cost_a_move()).map(Fault::to_string) }
    }

    /// Whether the first move of the queue may be sent. If not, it is dropped or the queue is outdated.
    fn holds(&mut self, head: &Move, live: &Input<'_>) -> bool {
        let checked_on = match &self.source {
            MoveSource::Strategies(_) => &self.basis,
            MoveSource::Approved(approved_on) => approved_on,
        };
        let emptied = self.emptied.as_deref().unwrap_or_default();
        // A window may close, and an approval expire, in a cluster that stays the same.
        let permitted = check_permits(&live.emptying(emptied), head);
        let is_same = live.cluster.is_same_snapshot(checked_on) && live.cluster.is_same_snapshot(&self.basis);
        if is_same && permitted.is_ok() {
            return true;
        }
        let verdict = match drift::measure(head, &mut self.journal, &self.basis, live) {
            _ if permitted.is_err() => {
                // Remember the refusal, or each new plan might offer the same move again.
                self.refusals.extend(permitted.clone().err().map(|reason| (head.uid.clone(), reason)));
                permitted
            }
            Drift::Reason => {
                self.is_outdated = true;
                return false;
            }
            Drift::Harmless if !head.method.migrates() && !head.is_rearranging() => {
                recheck(live, checked_on, head)
            }
            // The API server checks nothing of a VM's move, so all of it is checked here.
            Drift::Harmless | Drift::Room | Drift::Fit => {
                self.counts.fit_checks += 1;
                self.journal.assuming(live, Refusals::new(), |input| {
                    recheck(&input.emptying(emptied), checked_on, head)?;
                    let is_verified = head.method.migrates() || head.is_rearranging();
                    if is_verified { Ok(()) } else { verify(&input, std::slice::from_ref(head)).remove(0) }
                })
            }
        };
        let Err(reason) = verdict else { return true };
        if !self.can_replan() && self.passes_by_itself(head, &reason, live) {
            self.is_crowded_out = true;
            return false;
        }
        self.queue.pop_front();
        if !self.can_replan() {
            self.news.push_back(Next::Skip(head.clone(), reason));
        }
        self.lose(head);
        false
    }

    /// The moves after one that is not made may have counted on its room.
    fn lose(&mut self, planned: &Move) {
        self.is_outdated = true;
        if !self.can_replan() {
            self.broken.get_or_insert_with(|| not_made(planned));
        }
    }

    /// Returns false while a move of an earlier step is under way.
    fn open_step(&mut self, step: u32, live: &Input<'_>) -> bool {
        let (records, broken) = (live.history.records(), &mut self.broken);
        self.awaited.retain(|made| {
            let record = records.iter().rfind(|record| record.made.uid == made.uid);
            let outcome = record.map(|record| &record.outcome);
            if let Some(why) = outcome.and_then(|outcome| outcome.failure()) {
                broken.get_or_insert_with(|| {
                    Cause::Stale.with(format_args!("it follows the move of {}, and {why}", made.workload))
                });
                return false;
            }
            // Its room is free only when its pod has ended.
            live.cluster.pod(&made.pod).is_some_and(|pod| pod.uid == made.uid && !pod.is_finished())
                || (made.is_replaced() && outcome.is_some_and(|outcome| outcome.is_pending()))
        });
        if let Some(reason) = &self.broken {
            self.news.extend(self.queue.drain(..).map(|planned| Next::Skip(planned, reason.clone())));
        } else if self.awaited.is_empty() {
            self.step = step;
            if self.queue.iter().chain(self.journal.moves()).all(Move::is_rearranging) {
                self.landed.extend(std::mem::take(&mut self.journal).moves().cloned());
            }
            self.is_outdated |= !self.can_replan();
        }
        self.queue.is_empty() || self.awaited.is_empty()
    }

    fn announce_taints(&mut self, mut changes: Vec<TaintChange>) {
        changes.retain(|change| {
            self.tainted.insert(change.node.clone(), change.taints.clone()).as_ref() != Some(&change.taints)
        });
        self.news.extend((!changes.is_empty()).then_some(Next::Taint(changes)));
    }
}

/// The nodes whose workloads leave whatever the policy says.
fn being_emptied(plan: &Plan) -> Vec<Name> {
    let emptying = plan.evacuations.iter().filter(|it| it.state == EvacuationState::Emptying);
    emptying.map(|it| it.node.clone()).collect()
}

fn by_step(mut moves: Vec<Move>) -> VecDeque<Move> {
    moves.sort_by_key(|planned| planned.step);
    moves.into()
}

fn not_made(planned: &Move) -> Reason {
    Cause::Stale.with(format_args!("it follows the move of {}, which was not made", planned.workload))
}
