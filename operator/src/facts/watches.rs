//! Keeps the facts up to date.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::Arc,
    time::{Duration, Instant},
};

use descheduler_core::resource;
use descheduler_runtime::{client, health::Health};
use futures::{Stream, StreamExt, channel::mpsc};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ApiResource,
    core::DynamicResourceScope,
    runtime::watcher::{self, Config, Event, watcher},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tracing::{debug, warn};

use super::{Facts, Home, Load, MachineConfig, Mirror, Node, Pool, machines, manifest, node, slim::Slim};
use crate::{
    catalog::{self, Kind, kinds},
    rollout::Revision,
};

/// A list is tried again, and an API that is not served looked for, after waits that double up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// A restarting API server says 403 and 404 for a moment, so what was listed is doubted only after this.
const GRACE: Duration = Duration::from_secs(10);
/// Each watch is renewed this often, so one that has stalled is noticed soon after.
const WATCH_SECONDS: u32 = 60;

/// The longest silence that a list or a watch may keep.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

pub fn watch_config() -> Config {
    Config::default().timeout(WATCH_SECONDS)
}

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

/// Whether the latest failures of a watch said that its API is absent, and since when.
#[derive(Default)]
struct Outage(Option<(bool, Instant)>);

impl Outage {
    /// Notes another failure, and returns how long they have been of this kind.
    fn goes_on(&mut self, is_absent: bool, now: Instant) -> Duration {
        self.0.take_if(|(was_absent, _)| *was_absent != is_absent);
        now - self.0.get_or_insert((is_absent, now)).1
    }
}

impl Watches {
    /// Watches for the rest of the process's life. The stream yields after the facts have changed.
    pub fn start(client: &Client, namespace: &str, health: Health) -> (Self, impl Stream<Item = ()> + use<>) {
        let (changes, changed) = mpsc::channel(0);
        let facts = Facts { namespace: namespace.to_owned(), ..Facts::default() };
        let shared = Arc::new(Mutex::new(Shared { facts, changes, health }));
        let watches = Self { client: client.clone(), shared };

        // One watch for each name lets RBAC grant nothing but those names.
        let named = |name: &str| watch_config().fields(&format!("metadata.name={name}"));
        for id in [&catalog::MANAGED[..], &catalog::GUARDS, &catalog::RETIRED, &catalog::OBSERVED].concat() {
            watches.follow(id.kind, named(id.name), manifest, move |it| it.objects.entry(id).or_default());
        }
        watches.follow(kinds::NAMESPACE, named(namespace), <Home as From<Slim>>::from, |it| &mut it.homes);
        watches.follow(kinds::KUBE_DESCHEDULER, named(resource::NAME), |_: Slim| (), |it| &mut it.resources);

        // Red Hat's operator spells its tainter's label so.
        let pods = watch_config().labels("app in (descheduler,softtainer)");
        let pods = pods.fields("status.phase!=Succeeded,status.phase!=Failed");
        watches.follow(kinds::POD, pods, |pod: Slim| Revision::of(pod.annotations()), |it| &mut it.pods);

        // A page is held whole, and a rendered MachineConfig can be a megabyte.
        let paged = |size| watch_config().page_size(size);
        let node = <Node as From<Slim<node::Spec, node::Status>>>::from;
        let pool = <Pool as From<Slim<machines::PoolSpec, machines::PoolStatus>>>::from;
        let config = <MachineConfig as From<Slim<machines::ConfigSpec>>>::from;
        watches.follow(kinds::NODE, paged(25), node, |it| &mut it.nodes);
        watches.follow(kinds::POOL, paged(25), pool, |it| &mut it.pools);
        watches.follow(kinds::MACHINE_CONFIG, paged(4), config, |it| &mut it.machine_configs);
        (watches, changed)
    }

    pub fn snapshot(&self) -> Facts {
        self.shared.lock().facts.clone()
    }

    /// Notes our own write, in `snapshot` and for the next pass, which may come before the watch shows it.
    /// If the watch has spoken since the snapshot, it may know better, and is left alone.
    pub fn remember<T: Clone + PartialEq>(
        &self,
        snapshot: &mut Facts,
        mirror: impl Fn(&mut Facts) -> &mut Mirror<T>,
        name: &str,
        written: T,
    ) {
        let mut shared = self.shared.lock();
        let (ours, latest) = (mirror(snapshot), mirror(&mut shared.facts));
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
        mirror: impl Fn(&mut Facts) -> &mut Mirror<T> + Send + Sync + 'static,
    ) where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
        T: Clone + PartialEq + Send + Sync + 'static,
    {
        let namespace = {
            let facts = &mut self.shared.lock().facts;
            mirror(facts).load = Load::Pending;
            facts.namespace.clone()
        };
        let api: Api<K> = match kind.namespaced {
            true => Api::namespaced_with(self.client.clone(), &namespace, &kind.resource()),
            false => Api::all_with(self.client.clone(), &kind.resource()),
        };
        let watches = self.clone();
        tokio::spawn(async move {
            let (mut outage, mut wait) = (Outage::default(), Duration::ZERO);
            loop {
                let began = Instant::now();
                let events = watcher(api.clone(), config.clone()).boxed();
                let Some(error) = watches.feed(kind, events, reduce, &mirror, &mut outage).await else {
                    return;
                };
                let is_absent = client::status_code(&error) == Some(404);
                let why = format!("cannot watch {}: {}", kind.plural, client::describe(&error));
                warn!(v = if is_absent { 4 } else { 0 }, err = why, "A watch failed, and will be retried");
                let has_lasted = outage.goes_on(is_absent, Instant::now()) >= GRACE;
                watches.update(|facts| match mirror(facts) {
                    mirror if mirror.is_served() && !has_lasted => false,
                    mirror if is_absent => mirror.reset(Load::NotServed, BTreeMap::new()),
                    mirror => mirror.fail(why),
                });
                // A list that works is no reason to hurry, as the watch after it may fail for ever.
                wait = if began.elapsed() > LONGEST_WAIT {
                    FIRST_WAIT
                } else {
                    (wait * 2).clamp(FIRST_WAIT, LONGEST_WAIT)
                };
                tokio::time::sleep(wait).await;
            }
        });
    }

    /// Returns why a list or a watch could not be begun. Only a new list shows when that is over.
    async fn feed<K: Resource, T: Clone + PartialEq>(
        &self,
        kind: Kind,
        mut events: impl Stream<Item = watcher::Result<Event<K>>> + Unpin,
        reduce: fn(K) -> T,
        mirror: impl Fn(&mut Facts) -> &mut Mirror<T>,
        outage: &mut Outage,
    ) -> Option<kube::Error> {
        let mut listed = BTreeMap::new();
        loop {
            match events.next().await? {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => drop(listed.insert(object.name_any(), reduce(object))),
                Ok(Event::InitDone) => {
                    *outage = Outage::default();
                    self.update(|it| mirror(it).reset(Load::Done, std::mem::take(&mut listed)));
                }
                Ok(Event::Apply(object)) => {
                    self.update(|it| mirror(it).put(object.name_any(), reduce(object)))
                }
                Ok(Event::Delete(object)) => self.update(|it| mirror(it).remove(&object.name_any())),
                Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => {
                    return Some(error);
                }
                Err(error) => {
                    debug!(kind = kind.name, err = %error, "A watch ended, and will be renewed");
                    tokio::time::sleep(FIRST_WAIT).await;
                }
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut Facts) -> bool) {
        let mut shared = self.shared.lock();
        if change(&mut shared.facts) {
            shared.health.set_problem(shared.facts.failure().map(|why| why.message));
            // A full channel means that a pass is due anyway.
            let _ = shared.changes.try_send(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_404_at_the_end_of_a_long_outage_must_last_too() {
        let (mut outage, start) = (Outage::default(), Instant::now());
        let lasted = [(false, 0), (false, 100), (true, 120), (true, 140)].map(|(is_absent, second)| {
            outage.goes_on(is_absent, start + Duration::from_secs(second)).as_secs()
        });
        assert_eq!(lasted, [0, 100, 0, 20]);
    }
}
