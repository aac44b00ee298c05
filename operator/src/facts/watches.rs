//! Keeps the facts up to date.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use descheduler_runtime::{client, health::Health};
use futures::{Stream, StreamExt, channel::mpsc};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ApiResource,
    core::DynamicResourceScope,
    runtime::{
        WatchStreamExt,
        watcher::{self, Config, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tracing::{debug, warn};

use super::{Facts, Load, MachineConfig, Node, Pool, View, machines, manifest, node, slim::Slim};
use crate::{
    catalog::{self, Kind, kinds},
    intent::MONITORING_LABEL,
    rollout::Revision,
};

/// An API that is not served is looked for again, after waits that double up to this.
const LONGEST_WAIT_FOR_API: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Watches {
    client: Client,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    facts: Facts,
    changes: mpsc::Sender<()>,
    health: Health,
}

impl Watches {
    /// Watches for the rest of the process's life. The stream yields after the facts have changed.
    pub fn start(client: &Client, namespace: &str, health: Health) -> (Self, impl Stream<Item = ()> + use<>) {
        let (changes, changed) = mpsc::channel(0);
        let facts = Facts { namespace: namespace.to_owned(), ..Facts::default() };
        let shared = Arc::new(Mutex::new(Shared { facts, changes, health }));
        let watches = Self { client: client.clone(), shared };

        // One watch for each name lets RBAC grant nothing but those names.
        let named = |name: &str| Config::default().fields(&format!("metadata.name={name}"));
        for id in catalog::MANAGED.into_iter().chain(catalog::RETIRED).chain(catalog::OBSERVED) {
            watches.follow(id.kind, named(id.name), manifest, move |it| it.objects.entry(id).or_default());
        }
        let is_monitored = |it: Slim| it.labels().get(MONITORING_LABEL).is_some_and(|value| value == "true");
        watches.follow(kinds::NAMESPACE, named(namespace), is_monitored, |it| &mut it.monitored);

        // Red Hat's operator spells its tainter's label so.
        let pods = Config::default().labels("app in (descheduler,softtainer)");
        let pods = pods.fields("status.phase!=Succeeded,status.phase!=Failed");
        watches.follow(kinds::POD, pods, |pod: Slim| Revision::of(pod.annotations()), |it| &mut it.pods);

        // A page is held whole, and a rendered MachineConfig can be a megabyte.
        let paged = |size| Config::default().page_size(size);
        let node = <Node as From<Slim<node::Spec, node::Status>>>::from;
        let pool = <Pool as From<Slim<machines::PoolSpec, machines::PoolStatus>>>::from;
        let config = <MachineConfig as From<Slim<machines::ConfigSpec>>>::from;
        watches.follow(kinds::NODE, paged(25), node, |it| &mut it.nodes);
        watches.follow(kinds::POOL, paged(25), pool, |it| &mut it.pools);
        watches.follow(kinds::MACHINE_CONFIG, paged(4), config, |it| &mut it.machine_configs);
        (watches, changed)
    }

    pub fn snapshot(&self) -> Facts {
        self.lock().facts.clone()
    }

    /// Notes our own write, in `snapshot` and for the next pass, which may come before the watch shows it.
    /// If the watch has spoken since the snapshot, it may know better, and is left alone.
    pub fn remember<T: Clone + PartialEq>(
        &self,
        snapshot: &mut Facts,
        view: impl Fn(&mut Facts) -> &mut View<T>,
        name: &str,
        written: T,
    ) {
        let mut shared = self.lock();
        let (ours, latest) = (view(snapshot), view(&mut shared.facts));
        let unchanged = latest.is_unchanged_since(ours);
        ours.put(name.to_owned(), written);
        if unchanged {
            *latest = ours.clone();
        }
    }

    fn follow<K, T>(
        &self,
        kind: Kind,
        config: Config,
        reduce: fn(K) -> T,
        view: impl Fn(&mut Facts) -> &mut View<T> + Send + Sync + 'static,
    ) where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
        T: Clone + PartialEq + Send + Sync + 'static,
    {
        let namespace = {
            let facts = &mut self.lock().facts;
            view(facts).load = Load::Pending;
            facts.namespace.clone()
        };
        let api: Api<K> = match kind.namespaced {
            true => Api::namespaced_with(self.client.clone(), &namespace, &kind.resource()),
            false => Api::all_with(self.client.clone(), &kind.resource()),
        };
        let watches = self.clone();
        tokio::spawn(async move {
            let mut wait = Duration::from_secs(1);
            loop {
                let events = watcher(api.clone(), config.clone()).default_backoff().boxed();
                watches.mirror(kind, events, reduce, &view).await;
                debug!(kind = kind.name, "The cluster does not serve this kind");
                watches.update(|facts| view(facts).reset(Load::NotServed, BTreeMap::new()));
                tokio::time::sleep(wait).await;
                wait = (wait * 2).min(LONGEST_WAIT_FOR_API);
            }
        });
    }

    /// Returns when the kind turns out not to be served.
    async fn mirror<K: Resource, T: Clone + PartialEq>(
        &self,
        kind: Kind,
        mut events: impl Stream<Item = watcher::Result<Event<K>>> + Unpin,
        reduce: fn(K) -> T,
        view: impl Fn(&mut Facts) -> &mut View<T>,
    ) {
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => drop(listed.insert(object.name_any(), reduce(object))),
                Ok(Event::InitDone) => {
                    self.update(|it| view(it).reset(Load::Done, std::mem::take(&mut listed)))
                }
                Ok(Event::Apply(object)) => self.update(|it| view(it).put(object.name_any(), reduce(object))),
                Ok(Event::Delete(object)) => self.update(|it| view(it).remove(&object.name_any())),
                Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
                    if client::status_code(&error) == Some(404) {
                        return;
                    }
                    let why = format!("cannot watch {}: {}", kind.plural, client::describe(&error));
                    warn!(err = why, "A watch failed, and will be retried");
                    self.update(|it| view(it).fail(why));
                }
                Err(error) => debug!(kind = kind.name, err = %error, "A watch ended, and will be renewed"),
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut Facts) -> bool) {
        let mut shared = self.lock();
        if change(&mut shared.facts) {
            shared.health.set_problem(shared.facts.failure().map(str::to_owned));
            // A full channel means that a pass is due anyway.
            let _ = shared.changes.try_send(());
        }
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
