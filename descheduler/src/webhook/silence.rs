//! Notices that launchers are created without our being asked. The API server goes on in silence when it cannot
//! reach us, so nothing else would show that placement does not work.

use descheduler_core::model::Cluster;
use jiff::Timestamp;
use parking_lot::Mutex;

/// One or two may have gone to a standby.
const MOST_MISSED: usize = 2;
/// A pod is created a moment after we are asked, and by another clock.
const SLACK_SECONDS: i64 = 5;

pub struct Silence {
    since: Mutex<Timestamp>,
}

impl Silence {
    pub fn new() -> Self {
        Self { since: Mutex::new(Timestamp::now()) }
    }

    /// For a request, and for as long as none is to be expected.
    pub fn end(&self) {
        *self.since.lock() = Timestamp::now();
    }

    pub fn problem(&self, cluster: &Cluster) -> Option<&'static str> {
        let since = self.since.lock().as_second() + SLACK_SECONDS;
        let launchers = cluster.pods().filter(|pod| pod.runs_vm() && pod.placed_on().is_none());
        let missed = launchers.filter(|pod| pod.created.is_some_and(|created| created.as_second() > since));
        (missed.count() > MOST_MISSED).then_some(
            "VMs start, but the API server does not ask where to place them. Check that it can reach the \
             descheduler's pod on the placement port, through any firewall or NetworkPolicy",
        )
    }
}
