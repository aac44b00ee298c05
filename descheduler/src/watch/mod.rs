//! Our view of the cluster, and how old it may be.
//!
//! A watch that has stalled looks just like a quiet cluster. So each watch asks the server to end
//! it after a third of the age limit, and only an ending that arrives proves that nothing was
//! missed. The view is as old as its oldest proof.

mod reflector;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use descheduler_core::Store;
use descheduler_core::model::{Cluster, Kind, Name};
use descheduler_core::plan::{Pause, PauseReason};
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use self::reflector::Reflector;
pub use self::reflector::read_once;
pub use self::view::View;
use crate::api;
use crate::tell::Metrics;

pub const DEFAULT_MAX_AGE: Duration = Duration::from_secs(60);
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

/// The watched objects, as an informer holds them. Dropping it ends the watches.
pub struct Cache {
    shared: Arc<Shared>,
    reflectors: JoinSet<()>,
    /// The descheduler's namespace.
    home: Name,
}

struct Shared {
    client: Client,
    max_age: Duration,
    metrics: Arc<Metrics>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    node_events: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    store: Store,
    kinds: BTreeMap<Kind, Freshness>,
}

#[derive(Default)]
struct Freshness {
    /// The store is known to hold everything that happened before this.
    proven: Option<Instant>,
    /// Why the last attempt at a proof failed.
    failure: Option<api::Error>,
}

impl Freshness {
    fn is_forbidden(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.code() == Some(403))
    }
}

impl Cache {
    pub fn new(config: &Config, max_age: Duration, metrics: Arc<Metrics>) -> kube::Result<Self> {
        let mut config = config.clone();
        config.read_timeout = Some(LEAST_PATIENCE.max(max_age / 2));
        config.reset_reader_on_write = true;
        let shared = Shared {
            client: descheduler_runtime::client::for_watches(&config)?,
            max_age,
            metrics,
            state: Mutex::default(),
            changes: watch::Sender::new(()),
            node_events: watch::Sender::new(()),
        };
        Ok(Self { shared: Arc::new(shared), reflectors: JoinSet::new(), home: Name::default() })
    }

    /// Names the descheduler's namespace, without which no kind of [`Kind::OWN`] may be followed.
    pub fn at_home(self, home: Name) -> Self {
        Self { home, ..self }
    }

    /// Watches these kinds too, and waits until each has been listed or has failed to be.
    pub async fn follow(&mut self, kinds: impl IntoIterator<Item = Kind>) {
        for kind in kinds {
            self.start_watching(kind, list_path(kind, &self.home));
        }
        self.until_all_tried().await;
    }

    /// The same, for one namespace.
    pub async fn follow_in(&mut self, namespace: &str, kinds: &[Kind]) {
        for &kind in kinds {
            self.start_watching(kind, api::kind_path(kind, namespace));
        }
        self.until_all_tried().await;
    }

    fn start_watching(&mut self, kind: Kind, path: String) {
        if let Entry::Vacant(new) = self.shared.state.lock().kinds.entry(kind) {
            new.insert(Freshness::default());
            self.reflectors.spawn(Reflector::new(kind, path, Arc::clone(&self.shared)).run());
        }
    }

    async fn until_all_tried(&self) {
        let is_tried = |kind: &Freshness| kind.proven.is_some() || kind.failure.is_some();
        self.until(|state| state.kinds.values().all(is_tried)).await;
    }

    /// The cluster as it is now, unless the view is incomplete or too old.
    pub fn snapshot(&self) -> Result<Cluster, Pause> {
        self.shared.snapshot()
    }

    /// Takes snapshots for another thread.
    pub fn viewer(&self) -> impl Fn() -> Option<Cluster> + Send + Sync + use<> {
        let shared = Arc::clone(&self.shared);
        move || shared.snapshot().ok()
    }

    /// The cluster as last seen, however long ago.
    pub fn last_seen(&self) -> Cluster {
        self.shared.state.lock().store.cluster().clone()
    }

    pub fn check(&self) -> Result<(), Pause> {
        self.shared.state.lock().check(self.shared.max_age)
    }

    pub fn age(&self) -> Option<Duration> {
        self.shared.state.lock().proven().map(|proven| proven.elapsed())
    }

    /// Completes once [`Cache::check`] passes.
    pub async fn recovered(&self) {
        self.until(|state| state.check(self.shared.max_age).is_ok()).await;
    }

    /// Waits up to `limit` for the view to show what was written at `written`: either `shows` says
    /// so, or every watch has since been proven. Returns whether it does.
    pub async fn caught_up(
        &self,
        written: Instant,
        limit: Duration,
        shows: impl Fn(&Cluster) -> bool,
    ) -> bool {
        let is_shown = |state: &State| state.proven() > Some(written) || shows(state.store.cluster());
        timeout(limit, self.until(is_shown)).await.is_ok()
    }

    /// Changes when a node joins, or its labels, taints or cordon change.
    pub fn node_events(&self) -> watch::Receiver<()> {
        self.shared.node_events.subscribe()
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        let mut changes = self.shared.changes.subscribe();
        while !condition(&self.shared.state.lock()) {
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
    }
}

/// Anyone might create one of our own kinds in another namespace than `home`.
fn list_path(kind: Kind, home: &str) -> String {
    api::kind_path(kind, if Kind::OWN.contains(&kind) { home } else { "" })
}

impl Shared {
    fn snapshot(&self) -> Result<Cluster, Pause> {
        let state = self.state.lock();
        state.check(self.max_age).map(|()| state.store.cluster().clone())
    }
}

impl State {
    fn proven(&self) -> Option<Instant> {
        self.kinds.values().map(|kind| kind.proven).min().flatten()
    }

    fn check(&self, max_age: Duration) -> Result<(), Pause> {
        let oldest =
            self.kinds.iter().min_by_key(|(_, freshness)| (freshness.proven, freshness.failure.is_none()));
        let Some((kind, freshness)) = oldest else {
            return Err(Pause {
                reason: PauseReason::StaleView,
                message: "nothing is watched yet".to_owned(),
            });
        };
        let resource = kind.resource();
        let what = match freshness.proven {
            Some(proven) if proven.elapsed() <= max_age => return Ok(()),
            Some(_) => format!("the view of {resource} is more than {} s old", max_age.as_secs()),
            None => format!("{resource} have not been listed yet"),
        };
        let reason =
            if freshness.is_forbidden() { PauseReason::MissingRights } else { PauseReason::StaleView };
        let why = freshness
            .failure
            .as_ref()
            .map_or("the API server is slow to answer".to_owned(), ToString::to_string);
        Err(Pause { reason, message: format!("{what}: {why}") })
    }
}
