//! The moves that we made, how they ended, and which workloads to leave alone for a while.

mod observe;

use jiff::{SignedDuration, Timestamp};
pub use observe::Stuck;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Cluster, Name},
    plan::{Method, Move, Workload},
};

const MAX_RECORDS: usize = 500;
const MAX_BACKOFFS: usize = 500;
const MAX_FAILURE_CHARS: usize = 200;
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_mins(10);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_hours(24);

/// Bounded, so that it always fits the status ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    moves: Vec<Record>,
    backoffs: Vec<Backoff>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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
#[non_exhaustive]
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

impl Outcome {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Requested | Self::Moving)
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
#[non_exhaustive]
pub struct Backoff {
    pub workload: Workload,
    pub node: Name,
    pub strikes: u32,
    pub until: Timestamp,
    pub why: String,
}

impl History {
    /// Oldest first.
    pub fn records(&self) -> &[Record] {
        &self.moves
    }

    /// The backoffs in force.
    pub fn backoffs(&self, now: Timestamp) -> impl Iterator<Item = &Backoff> {
        self.backoffs.iter().filter(move |backoff| backoff.until > now)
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
        if self.moves.len() > MAX_RECORDS {
            // Migrations in flight count against the caps, so they are the last to be forgotten.
            let worth = |record: &Record| (record.outcome.is_pending(), record.made.method.migrates());
            let least = (0..self.moves.len()).min_by_key(|&index| worth(&self.moves[index]));
            self.moves.remove(least.unwrap_or_default());
        }
    }

    /// Ends the pending move of the pod `uid` as a failure, such as one that we cancelled.
    pub fn failed(&mut self, uid: &str, why: &str, now: Timestamp) -> Option<Record> {
        let index =
            self.moves.iter().rposition(|record| &*record.made.uid == uid && record.outcome.is_pending())?;
        Some(self.settle(index, Outcome::Failed { why: why.chars().take(MAX_FAILURE_CHARS).collect() }, now))
    }

    /// Notes a move as begun and ended at once, for looking ahead.
    pub(crate) fn foresee(&mut self, made: &Move, landing: Option<&Name>, now: Timestamp) {
        self.started(made, made.method, None, &Cluster::default(), now);
        let elsewhere = landing.filter(|node| **node != made.node).cloned();
        if let Some(index) = self.moves.iter().rposition(|record| record.made.uid == made.uid) {
            self.settle(index, elsewhere.map_or(Outcome::CameBack, |node| Outcome::Landed { node }), now);
        }
    }

    /// Returns whether there was anything to forget.
    pub(crate) fn forget_older_half(&mut self) -> bool {
        let any = !self.moves.is_empty() || !self.backoffs.is_empty();
        self.moves.drain(..self.moves.len().div_ceil(2));
        self.backoffs.drain(..self.backoffs.len().div_ceil(2));
        any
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
        let wait = FIRST_BACKOFF.saturating_mul(2_i32.saturating_pow(strikes - 1)).min(LONGEST_BACKOFF);
        let (workload, node) = (made.workload.clone(), made.node.clone());
        self.backoffs.push(Backoff { workload, node, strikes, until: after(now, wait), why: why.to_owned() });
        self.backoffs.drain(..self.backoffs.len().saturating_sub(MAX_BACKOFFS));
    }
}

impl Backoff {
    fn covers(&self, made: &Move) -> bool {
        self.workload == made.workload && self.node == made.node
    }
}

/// `time + wait`, or the end of time.
pub(crate) fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}
