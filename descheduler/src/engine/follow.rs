//! Follows moves to their end, and calls off the migrations that get nowhere.

use std::time::Duration;

use descheduler_core::model::Cluster;
use descheduler_core::record::{Record, Stuck};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{Engine, Event, Task};

const CANCEL_AGAIN_AFTER: Duration = Duration::from_secs(4);

impl Engine {
    /// Brings the history up to date. It needs no policy, so moves are seen through in a pause too.
    pub async fn follow<'a>(&mut self, task: &mut impl Task<'a>) {
        let Ok(cluster) = self.cache.snapshot() else { return };
        let now = Timestamp::now();
        for record in self.history.observe(&cluster, now) {
            self.ended(task, &record, &cluster).await;
        }
        if self.options.is_dry_run {
            return;
        }

        let patience =
            SignedDuration::try_from(self.options.migration_timeout).unwrap_or(SignedDuration::MAX);
        let stuck = self.history.stuck(&cluster, now, patience);
        self.uncancellable.retain(|uid, _| stuck.iter().any(|stuck| stuck.record.made.uid == *uid));
        for stuck in stuck {
            let last_try = self.uncancellable.get(&stuck.record.made.uid);
            let is_due = last_try.is_none_or(|tried| tried.elapsed() >= CANCEL_AGAIN_AFTER);
            if is_due && task.owns(&stuck.record) && self.actuator.leads() {
                self.cancel(task, &stuck, &cluster).await;
            }
        }
    }

    async fn cancel<'a>(&mut self, task: &mut impl Task<'a>, stuck: &Stuck, cluster: &Cluster) {
        let uid = &stuck.record.made.uid;
        if let Err(err) = self.actuator.cancel(stuck).await {
            if self.uncancellable.insert(uid.clone(), Instant::now()).is_none() {
                self.reporter.cannot_cancel(stuck, &err);
                task.hear(self, Event::CannotCancel(stuck, &err)).await;
            }
            return;
        }
        self.reporter.cancelled(stuck);
        let ended = self.history.failed(uid, &stuck.why, Timestamp::now());
        if let Some(record) = &ended {
            self.put_on_record(record, cluster);
        }
        task.hear(self, Event::Cancelled(stuck)).await;
    }

    async fn ended<'a>(&mut self, task: &mut impl Task<'a>, record: &Record, cluster: &Cluster) {
        if task.owns(record) {
            self.put_on_record(record, cluster);
            task.hear(self, Event::Ended(record)).await;
        }
    }

    fn put_on_record(&mut self, record: &Record, cluster: &Cluster) {
        self.reporter.ended(record);
        self.reporter.vm_ended(record, cluster);
        if let Some(recorder) = &mut self.recorder {
            recorder.ended(record, cluster);
        }
    }
}
