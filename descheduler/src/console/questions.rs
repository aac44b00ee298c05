//! Works out, in the background and one at a time, the answers that would hold a page up.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use super::Console;
use super::scene::Scene;
use super::visit::Visit;
use crate::report::page::Page;

const MOST_KEPT: usize = 24;
/// A page waits this long for an answer before it says that one is coming.
const PATIENCE: Duration = Duration::from_millis(500);
/// An open page asks every second, but a browser lets a hidden one rest.
const UNWANTED_AFTER: Duration = Duration::from_secs(300);
/// Keeping one answer fresh takes at most one part in this many of a core.
const REST_FACTOR: u32 = 10;

type Computation = Box<dyn FnOnce(&Scene, &Progress) -> anyhow::Result<Answer> + Send>;

#[derive(Clone, Copy)]
pub enum Kind {
    /// It follows the cluster.
    Planning,
    /// The same, but it takes long enough to keep those waiting.
    Capacity,
    /// It waits on Prometheus, which has news only now and then.
    Past,
    /// It can take minutes, so it is worked out again only when somebody asks for that.
    Rehearsal,
}

pub struct Answer {
    pub page: Page,
    /// For a question that has a yes or a no.
    pub is_yes: bool,
}

impl From<Page> for Answer {
    fn from(page: Page) -> Self {
        Self { page, is_yes: true }
    }
}

pub struct Outcome {
    pub result: Result<Answer, String>,
    /// That of the scene which it is about.
    pub time: Timestamp,
    version: i64,
    /// It is not worked out again before this.
    rests_until: Instant,
}

#[derive(Default)]
pub struct Progress {
    is_cancelled: AtomicBool,
    step: Mutex<Step>,
    ended: Notify,
}

#[derive(Clone, Default)]
pub struct Step {
    pub done: usize,
    /// Zero while it is not known.
    pub of: usize,
}

pub struct Reply {
    pub outcome: Option<Arc<Outcome>>,
    pub step: Step,
    /// Whether asking again about the same scene would give the same.
    pub is_final: bool,
}

impl Reply {
    pub fn answer(&self) -> Option<&Answer> {
        self.outcome.as_ref()?.result.as_ref().ok()
    }
}

impl Progress {
    /// Returns whether to go on.
    pub fn report(&self, done: usize, of: usize) -> bool {
        *self.step.lock() = Step { done, of };
        !self.is_cancelled.load(Ordering::Relaxed)
    }
}

struct CachedAnswer {
    outcome: Option<Arc<Outcome>>,
    running: Option<Arc<Progress>>,
    asked: Instant,
}

impl Drop for CachedAnswer {
    fn drop(&mut self) {
        if let Some(progress) = &self.running {
            progress.is_cancelled.store(true, Ordering::Relaxed);
        }
    }
}

pub struct Questions {
    entries: Mutex<HashMap<String, CachedAnswer>>,
    /// One for each [`Kind`].
    turns: [Semaphore; 4],
}

impl Default for Questions {
    fn default() -> Self {
        Self { entries: Mutex::default(), turns: std::array::from_fn(|_| Semaphore::new(1)) }
    }
}

impl Questions {
    pub async fn ask(&self, visit: &Visit, kind: Kind, name: String, work: Computation) -> Reply {
        let is_current =
            |outcome: &Outcome| matches!(kind, Kind::Rehearsal) || outcome.version >= visit.scene.version;
        let started = {
            let mut entries = self.entries.lock();
            let entry = entry(&mut entries, &name);
            let is_due =
                |outcome: &Arc<Outcome>| !is_current(outcome) && outcome.rests_until <= Instant::now();
            let starts = entry.running.is_none() && entry.outcome.as_ref().is_none_or(is_due);
            starts.then(|| Arc::clone(entry.running.insert(Arc::default())))
        };
        if let Some(progress) = started {
            let console = Arc::clone(&visit.console);
            tokio::spawn(work_out(console, kind, name.clone(), work, Arc::clone(&progress)));
            let _ = timeout(PATIENCE, progress.ended.notified()).await;
        }
        let entries = self.entries.lock();
        let entry = entries.get(&name);
        let outcome = entry.and_then(|entry| entry.outcome.clone());
        let step = entry.and_then(|entry| Some(entry.running.as_ref()?.step.lock().clone()));
        Reply {
            is_final: outcome.as_deref().is_some_and(is_current),
            outcome,
            step: step.unwrap_or_default(),
        }
    }

    pub fn outcome(&self, name: &str) -> Option<Arc<Outcome>> {
        self.entries.lock().get(name)?.outcome.clone()
    }

    /// Also stops the work on it.
    pub fn forget(&self, name: &str) {
        self.entries.lock().remove(name);
    }

    pub fn forget_unwanted(&self) {
        self.entries.lock().retain(|_, entry| entry.asked.elapsed() < UNWANTED_AFTER);
    }
}

/// A new entry takes the place of the one that was wanted longest ago.
fn entry<'e>(entries: &'e mut HashMap<String, CachedAnswer>, name: &str) -> &'e mut CachedAnswer {
    if entries.len() >= MOST_KEPT
        && !entries.contains_key(name)
        && let Some(oldest) = entries.iter().min_by_key(|(_, it)| it.asked).map(|(name, _)| name.clone())
    {
        entries.remove(&oldest);
    }
    let asked = Instant::now();
    let entry =
        entries.entry(name.to_owned()).or_insert(CachedAnswer { outcome: None, running: None, asked });
    entry.asked = asked;
    entry
}

async fn work_out(
    console: Arc<Console>,
    kind: Kind,
    name: String,
    work: Computation,
    progress: Arc<Progress>,
) {
    let _turn = console.questions.turns[kind as usize].acquire().await;
    if !progress.report(0, 0) {
        return;
    }
    let scene = console.feed.scene().await;
    let (started, version, time) = (Instant::now(), scene.version, scene.situation.now);
    let shared = Arc::clone(&progress);
    let result = tokio::task::spawn_blocking(move || work(&scene, &shared)).await;
    let result = result.unwrap_or_else(|error| Err(error.into())).map_err(|error| format!("{error:#}"));
    let least_rest = Duration::from_secs(if matches!(kind, Kind::Past) { 30 } else { 1 });
    let rests_until = Instant::now() + least_rest.max(started.elapsed() * REST_FACTOR);

    let mut entries = console.questions.entries.lock();
    if let Some(entry) = entries.get_mut(&name).filter(|_| !progress.is_cancelled.load(Ordering::Relaxed)) {
        entry.running = None;
        entry.outcome = Some(Arc::new(Outcome { result, time, version, rests_until }));
    }
    progress.ended.notify_one();
}
