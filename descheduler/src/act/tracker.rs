//! Follows moves to their end, and calls off the migrations that get nowhere.

use std::collections::BTreeMap;
use std::time::Duration;

use descheduler_core::history::{History, Record, Stuck};
use descheduler_core::model::{Cluster, Name};
use jiff::{SignedDuration, Timestamp};

use super::Actuator;
use crate::api;

const CANCEL_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(4);

pub struct MoveTracker {
    /// How long a migration may take to begin copying.
    patience: SignedDuration,
    /// The stuck moves, by pod UID, that we failed to cancel, and when we last tried.
    uncancellable: BTreeMap<Name, Timestamp>,
}

pub enum Update {
    Ended(Record),
    /// [`Update::Ended`] follows.
    Cancelled(Stuck),
    /// Told once. The move stays pending, so it keeps its place under the caps, and is tried again.
    CannotCancel(Stuck, api::Error),
}

impl MoveTracker {
    pub fn new(patience: Duration) -> Self {
        let patience = SignedDuration::try_from(patience).unwrap_or(SignedDuration::MAX);
        Self { patience, uncancellable: BTreeMap::new() }
    }

    pub async fn follow(
        &mut self,
        actuator: &Actuator,
        cluster: &Cluster,
        history: &mut History,
        now: Timestamp,
        may_cancel: impl Fn(&Record) -> bool,
        mut report: impl FnMut(Update),
    ) {
        history.observe(cluster, now).into_iter().map(Update::Ended).for_each(&mut report);
        let stuck = history.stuck(cluster, now, self.patience);
        self.uncancellable.retain(|uid, _| stuck.iter().any(|stuck| stuck.record.made.uid == *uid));
        for stuck in stuck {
            let uid = stuck.record.made.uid.clone();
            let just_tried = |tried: &Timestamp| now.duration_since(*tried).abs() < CANCEL_AGAIN_AFTER;
            if !may_cancel(&stuck.record)
                || !actuator.leads()
                || self.uncancellable.get(&uid).is_some_and(just_tried)
            {
                continue;
            }
            match actuator.cancel(&stuck).await {
                Ok(()) => {
                    let ended = history.failed(&uid, &stuck.why, now);
                    report(Update::Cancelled(stuck));
                    ended.into_iter().map(Update::Ended).for_each(&mut report);
                }
                Err(err) if self.uncancellable.insert(uid, now).is_none() => {
                    report(Update::CannotCancel(stuck, err));
                }
                Err(_) => {}
            }
        }
    }
}
