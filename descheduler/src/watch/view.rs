//! The cache as others than its owner see it.

use std::collections::btree_map::Entry;
use std::sync::Arc;

use descheduler_core::model::{Cluster, Kind};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::{Cache, Freshness, Reflector, Shared};
use crate::api;

pub struct View {
    shared: Arc<Shared>,
    changes: watch::Receiver<()>,
    /// The runtime of the watches.
    runtime: Handle,
}

#[derive(Default)]
pub struct Seen {
    pub cluster: Cluster,
    /// Why it may be out of date.
    pub doubt: Option<String>,
}

impl Cache {
    pub fn view(&self) -> View {
        let shared = Arc::clone(&self.shared);
        View { changes: shared.changes.subscribe(), shared, runtime: Handle::current() }
    }

    /// As [`Cache::follow`], for one namespace.
    pub async fn follow_in(&mut self, namespace: &str, kinds: &[Kind]) {
        for &kind in kinds {
            if let Entry::Vacant(new) = self.shared.state().kinds.entry(kind) {
                new.insert(Freshness::default());
                let whole = kind.path();
                let group = whole.rsplit_once('/').map_or("", |(group, _)| group);
                let path = api::collection_path(group, namespace, kind.plural());
                self.reflectors.spawn(Reflector::new(kind, path, Arc::clone(&self.shared)).run());
            }
        }
        self.follow([]).await;
    }
}

impl View {
    pub fn has_changed(&self) -> bool {
        self.changes.has_changed().unwrap_or(false)
    }

    /// The lock is taken on the watches' own thread, so a caller of low priority never holds it.
    pub async fn look(&mut self) -> Seen {
        self.changes.mark_unchanged();
        let shared = Arc::clone(&self.shared);
        let seen = self.runtime.spawn(async move {
            let state = shared.state();
            let doubt = state.check(shared.max_age).err().map(|pause| pause.message);
            Seen { cluster: state.store.cluster().clone(), doubt }
        });
        let stopping = |_| Seen { doubt: Some("the descheduler is stopping".to_owned()), ..Seen::default() };
        seen.await.unwrap_or_else(stopping)
    }
}
