//! The week's peaks, which are fetched in the background and joined to each cycle's usage.

mod peaks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use descheduler_core::model::Cluster;
use descheduler_core::usage::Usage;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tracing::info;

use self::peaks::PeakHistory;
use super::archive::{self, Archive, STEPS_A_SLOT};
use super::attribution::Purpose;
use super::owners::Owners;
use super::source::Source;
use super::window::Resource;

const RETRY_AFTER: Duration = Duration::from_secs(15);
const PROGRESS_PERIOD: Duration = Duration::from_millis(50);

/// The URL of the policy's Prometheus, and the headers that may choose its tenant. Another may know another past.
pub type Origin = (Option<String>, BTreeMap<String, String>);

pub struct Week {
    pub origin: Origin,
    shared: Arc<Mutex<Fetched>>,
    fetching: Option<JoinHandle<()>>,
}

struct Fetched {
    peaks: PeakHistory,
    /// When the last fetch failed, and why.
    failure: Option<(Instant, String)>,
}

impl Week {
    pub fn new(origin: Origin) -> Self {
        let progress = Fetched { peaks: PeakHistory::new(Timestamp::now()), failure: None };
        Self { origin, shared: Arc::new(Mutex::new(progress)), fetching: None }
    }

    /// Whether something is missing, and it is time to fetch it.
    pub fn is_due(&self) -> bool {
        let mut progress = self.shared.lock();
        progress.peaks.advance(Timestamp::now());
        let is_resting = progress.failure.as_ref().is_some_and(|(at, _)| at.elapsed() < RETRY_AFTER);
        !self.is_fetching() && !is_resting && !progress.peaks.is_whole()
    }

    pub fn start_fetching(&mut self, source: Source, cluster: &Cluster) {
        self.admit(cluster);
        let (shared, cluster) = (self.shared.clone(), cluster.clone());
        self.fetching = Some(tokio::spawn(async move {
            let fetched = fetch(&source, &cluster, &shared).await;
            shared.lock().failure = fetched.err().map(|err| (Instant::now(), format!("{err:#}")));
        }));
    }

    /// Waits for the fetch to end, and tells which share of the week has come.
    pub async fn fetched(&self, mut on_progress: impl FnMut(f64)) {
        while self.is_fetching() {
            on_progress(self.shared.lock().peaks.filled());
            sleep(PROGRESS_PERIOD).await;
        }
    }

    /// Without Prometheus, the week is made of the samples that were just read.
    pub fn observe(&self, usage: &Usage, cluster: &Cluster) {
        self.shared.lock().peaks.observe(usage, cluster, usage.end.unwrap_or_else(Timestamp::now));
        self.admit(cluster);
    }

    pub fn copy_into(&self, usage: &mut Usage, cluster: &Cluster) {
        let peaks = &mut self.shared.lock().peaks;
        peaks.bequeath(&Owners::of(cluster));
        peaks.copy_into(usage, cluster);
    }

    pub fn problem(&self) -> Option<String> {
        let progress = self.shared.lock();
        let (_, why) = progress.failure.as_ref()?;
        let known = (100.0 * progress.peaks.filled()).floor();
        Some(format!("Only {known}% of the last week's peaks could be fetched from Prometheus so far: {why}"))
    }

    fn admit(&self, cluster: &Cluster) {
        self.shared.lock().peaks.admit(cluster.vms().map(|vm| &vm.key), |vm| cluster.vm(vm).is_some());
    }

    fn is_fetching(&self) -> bool {
        self.fetching.as_ref().is_some_and(|task| !task.is_finished())
    }
}

impl Drop for Week {
    fn drop(&mut self) {
        self.fetching.iter().for_each(JoinHandle::abort);
    }
}

/// Goes on until the week is whole or a piece fails.
async fn fetch(source: &Source, cluster: &Cluster, shared: &Mutex<Fetched>) -> anyhow::Result<()> {
    let mut archive = Archive::open(source.connect().await?, cluster).await?;
    let size = archive::slots_a_piece(cluster);
    let next = || shared.lock().peaks.next_piece(size);
    let mut pieces = 0;
    while let Some(slots) = next() {
        let steps = slots.start * STEPS_A_SLOT..slots.end * STEPS_A_SLOT;
        let piece = archive.read(Resource::Cpu, Purpose::Week, &steps).await;
        let piece = piece.inspect_err(|_| shared.lock().peaks.fail(slots.clone()))?;
        let means = archive.attribute(Resource::Cpu, Purpose::Week, piece);
        shared.lock().peaks.fill(slots, means, cluster);
        pieces += 1;
    }
    info!(v = 1, pieces, "Fetched the week's peaks");
    Ok(())
}
