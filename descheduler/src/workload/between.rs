//! What goes on between cycles, and while one waits: following moves, publishing, and sampling usage.

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::Controller;
use super::schedule::{Schedule, TICK};
use crate::act::Update;

impl Controller {
    /// Keeps up until the time that `until` gives, or until the process is to stop.
    pub(super) async fn rest(&mut self, until: impl Fn(&Schedule) -> Instant) {
        let (stop, mut tick) = (self.actuator.stop(), Instant::now() + TICK);
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                () = sleep_until(until(&self.schedule)) => return,
                () = sleep_until(tick) => {
                    stop.run_until_cancelled(self.keep_up()).await;
                    self.notice_orders();
                    self.notice_holds();
                    tick = Instant::now() + TICK;
                }
                _ = self.inputs.node_events.changed(), if self.flags.react_to_node_events => {
                    self.schedule.node_changed(Instant::now());
                }
            }
        }
    }

    pub(super) async fn keep_up(&mut self) {
        self.publisher.set_cache_pause(self.inputs.check().err());
        self.follow_moves().await;
        let cycle = self.publisher.status.last_cycle.as_ref();
        self.show_moves(cycle.is_some_and(|cycle| cycle.in_flight_count > 0));
        self.publish().await;
        if let Some(policy) = self.inputs.policy_file.last_valid() {
            self.inputs.collector.sample(&policy, || self.inputs.cache.last_seen()).await;
        }
    }

    /// Needs no policy, so moves are seen through while the cycles are paused too.
    pub(super) async fn follow_moves(&mut self) {
        let Ok(cluster) = self.inputs.cache.snapshot() else { return };
        let report = |update| match update {
            Update::Ended(record) => {
                self.reporter.ended(&record);
                self.reporter.vm_ended(&record, &cluster);
                self.publisher.scribe.iter_mut().for_each(|scribe| scribe.ended(&record, &cluster));
            }
            Update::Cancelled(stuck) => self.reporter.cancelled(&stuck),
            Update::CannotCancel(stuck, err) => self.reporter.cannot_cancel(&stuck, &err),
        };
        let (history, may_cancel) = (&mut self.publisher.status.history, |_: &_| !self.flags.dry_run);
        self.tracker.follow(&self.actuator, &cluster, history, Timestamp::now(), may_cancel, report).await;
    }

    /// `may_have_changed` asks for the moves in flight to be found afresh.
    pub(super) fn show_moves(&mut self, may_have_changed: bool) {
        let cluster = self.inputs.cache.snapshot().ok().filter(|_| may_have_changed);
        self.publisher.show_moves(cluster.as_ref(), Timestamp::now());
    }
}
