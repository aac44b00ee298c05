//! The cache as others than its owner see it.

use std::sync::Arc;

use descheduler_core::model::Cluster;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::{Cache, Shared};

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
            let state = shared.state.lock();
            let doubt = state.check(shared.max_age).err().map(|pause| pause.message);
            Seen { cluster: state.store.cluster().clone(), doubt }
        });
        let stopping = |_| Seen { doubt: Some("the descheduler is stopping".to_owned()), ..Seen::default() };
        seen.await.unwrap_or_else(stopping)
    }
}
