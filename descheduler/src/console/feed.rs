//! Brings together what the process around the console knows, whenever somebody looks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use descheduler_core::model::Key;
use descheduler_core::plan::Plan;
use descheduler_core::record::{History, Logbook};
use descheduler_core::status::Status;
use descheduler_core::usage::Usage;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio::sync::{Mutex, watch};

use super::scene::Scene;
use crate::api;
use crate::measure::Source;
use crate::recorder::StoredMoves;
use crate::report::{Settings, Situation};
use crate::watch::View;

/// However many browsers ask, the cluster is looked at no more often than this.
const LEAST_AGE: Duration = Duration::from_millis(400);
/// Time alone changes a page, as when a pause ends.
const MOST_AGE: Duration = Duration::from_secs(10);
const UNWANTED_AFTER: Duration = Duration::from_secs(60);
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// So that an API server that hangs holds up few pages.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// What the process has measured and planned.
#[derive(Clone, Default)]
pub struct Findings {
    /// The cluster's address.
    pub origin: String,
    pub settings: Settings,
    pub usage: Arc<Usage>,
    pub plan: Option<Arc<Plan>>,
    /// Where to ask about the past.
    pub prometheus: Option<Source>,
    /// `None` if no descheduler was found.
    pub home: Option<Home>,
    /// Why the settings are missing or may be out of date.
    pub problem: Option<String>,
    /// Whether the view lacks the hosts and all other namespaces.
    pub is_one_namespace: bool,
}

/// The installed descheduler.
#[derive(Clone, PartialEq)]
pub struct Home {
    /// Its status ConfigMap. Approvals and the KubeDescheduler are in the same namespace.
    pub status: Option<Key>,
    pub has_resource: bool,
    /// Whether it runs all the time, and moves workloads.
    pub is_automatic: bool,
    /// Whether it moves them only when its Job runs.
    pub is_occasional: bool,
}

/// What the status ConfigMap holds.
#[derive(Clone, Default)]
pub struct Stored {
    version: Option<String>,
    pub status: Status,
    pub logbook: Option<Logbook>,
    pub problem: Option<String>,
}

impl Stored {
    pub fn new(moves: &StoredMoves, history: Option<History>, now: Timestamp) -> Self {
        let mut status = moves.decoded_status().unwrap_or_default();
        status.history = history.unwrap_or(status.history);
        let (logbook, problem) = match moves.logbook() {
            Ok(logbook) => (logbook, None),
            Err(error) => (None, Some(error.to_string())),
        };
        let mut logbook = logbook.unwrap_or_else(|| Logbook::new(now));
        logbook.adopt(&status.history);
        Self { version: None, status, logbook: Some(logbook), problem }
    }
}

pub enum Feed {
    Saved(Arc<Scene>),
    Live(Box<Mutex<LiveFeed>>),
}

pub struct LiveFeed {
    view: View,
    findings: watch::Receiver<Findings>,
    /// The process's own. It reads the status, and never acts.
    client: Client,
    stored: Arc<Stored>,
    next_read: Instant,
    scene: Option<Arc<Scene>>,
    /// Starts from the clock, so that no page of an earlier process passes for a current one.
    version: i64,
    made: Instant,
    looked: Instant,
}

impl Feed {
    pub fn saved(situation: Situation, stored: Stored) -> Self {
        let findings =
            Findings { plan: Some(descheduler_core::plan(&situation.input()).into()), ..Findings::default() };
        let mut scene = Scene::new(Timestamp::now().as_millisecond(), situation, findings, stored.into());
        scene.is_saved = true;
        Self::Saved(scene.into())
    }

    pub fn live(view: View, findings: watch::Receiver<Findings>, client: Client) -> Self {
        let now = Instant::now();
        Self::Live(Box::new(Mutex::new(LiveFeed {
            view,
            findings,
            client,
            stored: Arc::default(),
            next_read: now,
            scene: None,
            version: Timestamp::now().as_millisecond(),
            made: now,
            looked: now,
        })))
    }

    pub(super) async fn scene(&self) -> Arc<Scene> {
        match self {
            Self::Saved(scene) => Arc::clone(scene),
            Self::Live(live) => live.lock().await.scene().await,
        }
    }

    pub(super) async fn forget_if_unwanted(&self) {
        let Self::Live(live) = self else { return };
        let mut live = live.lock().await;
        if live.looked.elapsed() > UNWANTED_AFTER {
            live.scene = None;
            live.stored = Arc::default();
        }
    }
}

impl LiveFeed {
    async fn scene(&mut self) -> Arc<Scene> {
        if let Some(scene) = self.scene.as_ref().filter(|_| self.looked.elapsed() < LEAST_AGE) {
            return Arc::clone(scene);
        }
        let has_changed = self.read_status().await
            || self.view.has_changed()
            || self.findings.has_changed().unwrap_or(false)
            || self.made.elapsed() > MOST_AGE;
        let scene = match self.scene.take().filter(|_| !has_changed) {
            Some(scene) => scene,
            None => Arc::new(self.new_scene().await),
        };
        self.looked = Instant::now();
        Arc::clone(self.scene.insert(scene))
    }

    async fn new_scene(&mut self) -> Scene {
        let seen = self.view.look().await;
        let findings = self.findings.borrow_and_update().clone();
        let mut situation = Situation {
            origin: findings.origin.clone(),
            settings: findings.settings.clone(),
            cluster: seen.cluster,
            usage: Arc::clone(&findings.usage),
            history: self.stored.status.history.clone(),
            now: Timestamp::now(),
            ..Situation::default()
        };
        if seen.doubt.is_none() {
            situation.history.observe(&situation.cluster, situation.now);
        }
        self.version += 1;
        self.made = Instant::now();
        let mut scene = Scene::new(self.version, situation, findings, Arc::clone(&self.stored));
        scene.doubt = seen.doubt;
        scene
    }

    /// Returns whether it has changed.
    async fn read_status(&mut self) -> bool {
        let name = self.findings.borrow().home.as_ref().and_then(|home| home.status.clone());
        let Some(name) = name.filter(|_| self.next_read <= Instant::now()) else { return false };
        match api::within(READ_TIMEOUT, read_if_newer(&self.client, &name, &self.stored)).await {
            Ok(None) => return false,
            Ok(Some(stored)) => self.stored = stored.into(),
            Err(error) => {
                self.next_read = Instant::now() + REST_AFTER_FAILURE;
                let stored = Arc::make_mut(&mut self.stored);
                stored.version = None;
                stored.problem = Some(format!("cannot read ConfigMap {name}: {error}"));
            }
        }
        true
    }
}

async fn read_if_newer(client: &Client, name: &Key, known: &Stored) -> Result<Option<Stored>, api::Error> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &name.namespace);
    let version = config_maps.get_metadata(&name.name).await?.metadata.resource_version;
    if version == known.version {
        return Ok(None);
    }
    let moves = StoredMoves::read(client, name).await?;
    Ok(Some(Stored { version, ..Stored::new(&moves, None, Timestamp::now()) }))
}
