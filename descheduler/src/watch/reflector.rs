//! Lists and watches one kind into the store.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use descheduler_core::model::{Access, Cluster, Kind};
use descheduler_core::{Applied, DecodeError, Store};
use kube::Client;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Shared;
use crate::api::{self, Splitter};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const GONE: u16 = 410;

/// What a failed list says about a kind that planning can do without.
fn denied_access(kind: Kind, error: &api::Error) -> Option<Access> {
    match error.code().filter(|_| !kind.is_essential())? {
        403 => Some(Access::Forbidden),
        404 => Some(Access::Absent),
        _ => None,
    }
}

/// Reads the cluster with nothing but `list` rights. `on_object` sees each object's JSON too.
pub async fn read_once(
    client: &Client,
    kinds: impl IntoIterator<Item = Kind>,
    home: &str,
    mut on_object: impl FnMut(Kind, &str),
) -> anyhow::Result<Cluster> {
    let mut store = Store::default();
    for kind in kinds {
        let path = super::list_path(kind, home);
        let listed = api::list(client, &path, |json| {
            let json = text(json);
            // The store remembers what it cannot decode, and the plan says so.
            let _ = store.apply(kind, &json);
            on_object(kind, &json);
        });
        if let Err(error) = listed.await {
            let access = denied_access(kind, &error).ok_or(error);
            store.set_access(kind, access.with_context(|| format!("cannot list {}", kind.resource()))?);
        }
    }
    Ok(store.cluster().clone())
}

/// The strict check is several times quicker, and all but always passes.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

pub(super) struct Reflector {
    kind: Kind,
    path: String,
    shared: Arc<Shared>,
    /// Where the next watch resumes; `None` calls for a list.
    version: Option<String>,
    /// When a list or watch last succeeded.
    readable: Option<Instant>,
    /// Whether a request has failed since the server last vouched for `version`.
    was_interrupted: bool,
}

/// A list or a bookmark.
#[derive(Deserialize)]
struct Versioned {
    metadata: kube::core::ListMeta,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: EventKind,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Reflector {
    pub fn new(kind: Kind, path: String, shared: Arc<Shared>) -> Self {
        Self { kind, path, shared, version: None, readable: None, was_interrupted: false }
    }

    pub async fn run(mut self) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let was_watch = self.version.is_some() && !self.was_interrupted;
            let result = match self.version.clone() {
                Some(version) if self.was_interrupted => self.confirm(&version).await,
                Some(version) => self.watch(&version).await,
                None => self.list().await,
            };
            match result {
                // A list proves nothing about the watch after it, which may fail for ever.
                Ok(()) if was_watch => backoff = FIRST_BACKOFF,
                Ok(()) => {}
                Err(error) => {
                    self.fail(&error);
                    self.was_interrupted = true;
                    sleep(backoff).await;
                    backoff = (backoff * 2).min(self.round() / 2);
                }
            }
        }
    }

    /// How long one watch lasts.
    fn round(&self) -> Duration {
        Duration::from_secs((self.shared.max_age.as_secs() / 3).clamp(1, 600))
    }

    async fn list(&mut self) -> Result<(), api::Error> {
        let (kind, started) = (self.kind, Instant::now());
        self.shared.state.lock().store.begin_relist(kind);
        let mut count = 0_usize;
        let listed = api::list(&self.shared.client, &self.path, |json| {
            count += 1;
            self.store(Store::apply, &text(json));
        })
        .await;
        match listed {
            Ok(version) => {
                self.shared.state.lock().store.finish_relist(kind);
                info!(v = 3, resource = kind.resource(), count, "Listed objects");
                (self.version, self.was_interrupted) = (Some(version), false);
                self.readable = Some(started);
                self.prove(started);
            }
            Err(error) => {
                // A restarting API server says 403 and 404 for a moment, so those must last.
                let has_lasted = self.readable.is_none_or(|at| at.elapsed() > self.shared.max_age);
                let access = denied_access(kind, &error).filter(|_| has_lasted).ok_or(error)?;
                self.shared.state.lock().store.set_access(kind, access);
                self.prove(started);
                sleep(self.round()).await;
            }
        }
        Ok(())
    }

    /// After etcd is restored from a backup, a watch from a version of its lost future is accepted, shows
    /// nothing and ends on time. So a version that the server has not reached calls for a list.
    async fn confirm(&mut self, version: &str) -> Result<(), api::Error> {
        let path = api::with_query(&self.path, &[("limit", "1")]);
        let newest = api::get::<Versioned>(&self.shared.client, &path).await;
        let is_reached = match newest {
            Ok(Versioned { metadata }) => {
                let number = |version: &str| version.parse::<u128>().ok();
                number(&metadata.resource_version.unwrap_or_default()) >= number(version)
            }
            Err(error) if matches!(error.code(), Some(403 | 404)) => false,
            Err(error) => return Err(error),
        };
        self.version.take_if(|_| !is_reached);
        self.was_interrupted = false;
        Ok(())
    }

    async fn watch(&mut self, version: &str) -> Result<(), api::Error> {
        let (round, started) = (self.round(), Instant::now());
        let seconds = round.as_secs().to_string();
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        let path = api::with_query(&self.path, &parameters);
        let (client, mut failure) = (self.shared.client.clone(), None);
        let events = api::stream(&client, &path, Splitter::sequence(), usize::MAX, |event| {
            if failure.is_none() {
                failure = self.handle(&api::without_managed_fields(event)).err();
            }
        });
        let ending = api::within(round + (round / 2).max(Duration::from_secs(1)), events).await;
        match failure.map_or(ending, Err) {
            Ok(debris) if !debris.is_empty() => {
                self.version = None;
                Err(api::Error::malformed("it holds more than events"))
            }
            // A server that is stopping, or that we are too slow for, owes us events.
            Ok(_) if started.elapsed() < round.mul_f32(0.9) => {
                Err(api::Error::NoAnswer("the watch ended early".into()))
            }
            Ok(_) => {
                let proven = Instant::now().min(started + round);
                self.readable = Some(proven);
                self.prove(proven);
                Ok(())
            }
            // With the right to list but not to watch, we poll.
            Err(error) if error.code() == Some(403) => {
                self.version = None;
                sleep(round).await;
                Ok(())
            }
            Err(error) => {
                if matches!(error.code(), Some(404 | GONE)) {
                    self.version = None;
                }
                Err(error)
            }
        }
    }

    /// After an error the rest of the watch is void, and a list must follow.
    fn handle(&mut self, event: &[u8]) -> Result<(), api::Error> {
        self.version = None;
        let text = text(event);
        let event: Event<'_> = serde_json::from_str(&text).map_err(|_| api::Error::malformed("an event"))?;
        let object = event.object.get();
        let version = match event.kind {
            EventKind::Added | EventKind::Modified => self.store(Store::apply, object),
            EventKind::Deleted => self.store(Store::remove, object),
            EventKind::Bookmark => {
                serde_json::from_str::<Versioned>(object).ok().and_then(|mark| mark.metadata.resource_version)
            }
            EventKind::Error => return Err(api::Error::from_reply(GONE, object.as_bytes())),
        };
        self.version = Some(version.ok_or_else(|| api::Error::malformed("an event has no version"))?);
        self.shared.changes.send_replace(());
        Ok(())
    }

    /// Returns the object's version.
    fn store(
        &self,
        change: fn(&mut Store, Kind, &str) -> Result<Applied, DecodeError>,
        json: &str,
    ) -> Option<String> {
        let result = change(&mut self.shared.state.lock().store, self.kind, json);
        match result {
            Ok(applied) => {
                // In the first list every node is new to us, but not to the cluster.
                if applied.node_event.is_some() && self.readable.is_some() {
                    self.shared.node_events.send_replace(());
                }
                applied.resource_version
            }
            Err(err) => {
                warn!(%err, "Cannot decode an object");
                self.shared.metrics.count_undecodable(self.kind);
                err.resource_version
            }
        }
    }

    fn prove(&self, at: Instant) {
        self.shared
            .state
            .lock()
            .kinds
            .insert(self.kind, super::Freshness { proven: Some(at), failure: None });
        self.shared.changes.send_replace(());
    }

    fn fail(&self, err: &api::Error) {
        self.shared.metrics.count_watch_error(self.kind);
        let previous =
            self.shared.state.lock().kinds.entry(self.kind).or_default().failure.replace(err.clone());
        let is_news = previous.is_none() && err.code() != Some(GONE);
        warn!(v = if is_news { 0 } else { 3 }, resource = self.kind.resource(), %err, "Cannot watch a resource");
        self.shared.changes.send_replace(());
    }
}
