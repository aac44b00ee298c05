//! The moves that we made, how they ended, and which workloads to leave alone for a while.

mod observe;

use jiff::{SignedDuration, Timestamp};
pub use observe::Stuck;
use serde::{Deserialize, Serialize};

use crate::{
    duration::after,
    model::{Approval, Cluster, Name},
    plan::{Method, Move, Workload},
};

/// Moves that are still pending are kept beyond this, but not stored.
const MAX_RECORDS: usize = 500;
const MAX_BACKOFFS: usize = 2000;
const MAX_FAILURE_CHARS: usize = 200;
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_mins(10);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_hours(24);

/// Bounded, so that it fits the status ConfigMap. When it is full, it holds moves back rather than forget
/// why it should.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    moves: Vec<Record>,
    backoffs: Vec<Backoff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overflow: Option<Overflow>,
}

/// A backoff for every workload, which stands for those that there was no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Overflow {
    strikes: u32,
    until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The move, with the method that was really used.
    #[serde(rename = "move")]
    pub made: Move,
    pub started: Timestamp,
    /// The name of the VirtualMachineInstanceMigration that we created for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub migration: Option<Name>,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    /// The UID of the pod that took its place, which then stands for no other move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replacement: Option<Name>,
    /// The UIDs of replicas on its node that are young enough to pass for its replacement, but were there before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bystanders: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum Outcome {
    /// Asked for; the cluster does not show it yet.
    Requested,
    /// The cluster shows it under way.
    Moving,
    Landed {
        node: Name,
    },
    /// The replacement was placed on the node that it left.
    CameBack,
    Failed {
        why: String,
    },
    /// The workload ended, and nothing took its place.
    Gone,
}

impl Record {
    /// Of a migration that we only saw.
    pub(super) fn seen(
        made: Move,
        migration: Name,
        started: Timestamp,
        outcome: Outcome,
        ended: Option<Timestamp>,
    ) -> Self {
        Self {
            made,
            started,
            migration: Some(migration),
            outcome,
            ended,
            replacement: None,
            bystanders: Vec::new(),
        }
    }

    pub fn replacement(&self) -> Option<&Name> {
        self.replacement.as_ref()
    }
}

impl Outcome {
    /// With no more of `why` than is worth storing.
    pub(super) fn failed(why: &str) -> Self {
        Self::Failed { why: why.chars().take(MAX_FAILURE_CHARS).collect() }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Requested | Self::Moving)
    }

    pub fn landing(&self) -> Option<&Name> {
        if let Self::Landed { node } = self { Some(node) } else { None }
    }

    /// Why the move did not work, if it did not.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::CameBack => Some("its replacement came back to the same node"),
            Self::Failed { why } => Some(why),
            _ => None,
        }
    }
}

/// Keeps a workload's pods on one node, for twice as long after each move that did not work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub workload: Workload,
    pub node: Name,
    pub strikes: u32,
    pub until: Timestamp,
    pub why: String,
}

impl History {
    /// The move that has used an approval up.
    pub(crate) fn use_of(&self, approval: &Approval) -> Option<&Record> {
        self.moves.iter().find(|Record { made, started, .. }| {
            *started >= approval.created && made.approval.is_some() && made.is_named_by(approval)
        })
    }

    pub(crate) fn of(moves: Vec<Record>) -> Self {
        Self { moves, ..Self::default() }
    }

    /// Oldest first.
    pub fn records(&self) -> &[Record] {
        &self.moves
    }

    /// The backoffs in force.
    pub fn backoffs(&self, now: Timestamp) -> impl Iterator<Item = &Backoff> {
        self.backoffs.iter().filter(move |backoff| backoff.until > now)
    }

    /// While backoffs that were forgotten may be in force, the time until which nothing is to move.
    pub(crate) fn full_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.overflow.map(|overflow| overflow.until).filter(|until| *until > now)
    }

    /// Notes a move that was begun, or may have been. `migration` names the one that we created, and
    /// `planned_on` is the cluster before the move.
    pub fn started(
        &mut self,
        made: &Move,
        method: Method,
        migration: Option<Name>,
        planned_on: &Cluster,
        now: Timestamp,
    ) {
        if made.finished {
            return;
        }
        let mut record = Record {
            made: Move { method, ..made.clone() },
            started: now,
            migration,
            outcome: Outcome::Requested,
            ended: None,
            replacement: None,
            bystanders: Vec::new(),
        };
        let young = planned_on.pods.within(&made.pod.namespace).filter(|pod| record.preceded(pod.created));
        let beside =
            young.filter(|pod| pod.node.as_ref() == Some(&made.node) && pod.workload() == made.workload);
        record.bystanders = beside.map(|pod| pod.uid.clone()).collect();
        self.moves.push(record);
        self.forget_ended();
    }

    /// Ends the pending move of the pod `uid` as a failure, such as one that we cancelled.
    pub fn failed(&mut self, uid: &str, why: &str, now: Timestamp) -> Option<Record> {
        let index =
            self.moves.iter().rposition(|record| &*record.made.uid == uid && record.outcome.is_pending())?;
        Some(self.settle(index, Outcome::failed(why), now))
    }

    /// Notes a move as begun and ended at once, for looking ahead.
    pub(crate) fn foresee(&mut self, made: &Move, landing: Option<&Name>, now: Timestamp) {
        self.started(made, made.method, None, &Cluster::default(), now);
        let elsewhere = landing.filter(|node| **node != made.node).cloned();
        if let Some(index) = self.moves.iter().rposition(|record| record.made.uid == made.uid) {
            self.settle(index, elsewhere.map_or(Outcome::CameBack, |node| Outcome::Landed { node }), now);
        }
    }

    /// A pending move is never forgotten: if it came back unseen, it would be made again in every cycle.
    fn forget_ended(&mut self) {
        self.forget_records(self.moves.len().saturating_sub(MAX_RECORDS), |record| {
            !record.outcome.is_pending()
        });
    }

    /// Forgets up to `count` of the records that `may_go`, oldest first.
    fn forget_records(&mut self, mut count: usize, may_go: fn(&Record) -> bool) {
        self.moves.retain(|record| {
            let goes = count > 0 && may_go(record);
            count -= usize::from(goes);
            !goes
        });
    }

    /// Forgets the backoffs that end first, and holds everything for as long as any of them would have.
    fn forget_backoffs(&mut self, keep: usize) {
        self.backoffs.sort_by_key(|backoff| backoff.until);
        let excess = self.backoffs.len().saturating_sub(keep);
        if let Some(last) = self.backoffs.drain(..excess).next_back() {
            let overflow = self.overflow.get_or_insert_default();
            overflow.until = overflow.until.max(last.until);
        }
    }

    /// Keeps the `count` records that matter most. Migrations in flight count against the caps, and only
    /// their records make them ours to cancel, so they go last.
    fn keep_records(&mut self, count: usize) {
        let ranks: [fn(&Record) -> bool; 3] =
            [|record| !record.outcome.is_pending(), |record| !record.made.method.migrates(), |_| true];
        for may_go in ranks {
            self.forget_records(self.moves.len().saturating_sub(count), may_go);
        }
    }

    pub(crate) fn bound_for_storage(&mut self) {
        self.keep_records(MAX_RECORDS);
    }

    /// Halves whichever list is longer. Returns whether there was anything to forget.
    pub(crate) fn shrink(&mut self) -> bool {
        let (records, backoffs) = (self.moves.len(), self.backoffs.len());
        if records > backoffs {
            self.keep_records(records / 2);
        } else {
            self.forget_backoffs(backoffs / 2);
        }
        records + backoffs > 0
    }

    fn settle(&mut self, index: usize, outcome: Outcome, now: Timestamp) -> Record {
        self.moves[index].outcome = outcome;
        self.moves[index].ended = Some(now);
        self.moves[index].bystanders.clear();
        let record = self.moves[index].clone();
        match record.outcome.failure() {
            Some(why) => self.strike(&record.made, why, now),
            None => self.backoffs.retain(|backoff| !backoff.covers(&record.made) || backoff.until > now),
        }
        record
    }

    fn strike(&mut self, made: &Move, why: &str, now: Timestamp) {
        let strikes = match self.backoffs.iter().position(|backoff| backoff.covers(made)) {
            // Replicas that were moved together fail together, and that is one strike.
            Some(index) if self.backoffs[index].until > now => return,
            Some(index) => self.backoffs.remove(index).strikes.saturating_add(1),
            None => 1,
        };
        let (workload, node) = (made.workload.clone(), made.node.clone());
        self.backoffs.push(Backoff {
            workload,
            node,
            strikes,
            until: rest(strikes, now),
            why: why.to_owned(),
        });
        if self.backoffs.len() <= MAX_BACKOFFS {
            return;
        }
        let was_full = self.full_until(now).is_some();
        self.forget_backoffs(MAX_BACKOFFS);
        // The dropped backoffs lost their failure counts, so the overflow keeps a count of its own.
        if let Some(overflow) = self.overflow.as_mut().filter(|overflow| !was_full && overflow.until > now) {
            overflow.strikes = overflow.strikes.saturating_add(1);
            overflow.until = overflow.until.max(rest(overflow.strikes, now));
        }
    }
}

/// The end of a backoff that begins `now`.
fn rest(strikes: u32, now: Timestamp) -> Timestamp {
    after(now, FIRST_BACKOFF.saturating_mul(2_i32.saturating_pow(strikes - 1)).min(LONGEST_BACKOFF))
}

impl Backoff {
    fn covers(&self, made: &Move) -> bool {
        self.workload == made.workload && self.node == made.node
    }
}
