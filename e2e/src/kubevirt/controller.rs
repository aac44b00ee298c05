//! Runs the controllers in passes, each on a fresh reading of the cluster, so that none acts on a
//! stale cache.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use tokio::time::{sleep, timeout};

use super::handler::Handler;
use super::instances::Instance;
use super::objects::World;
use super::{Shared, migrations, steering};

/// The longest wait between passes while a timeout or a lifted fault could change something.
const TICK: Duration = Duration::from_millis(300);
const SHORTEST_GAP: Duration = Duration::from_millis(40);

pub async fn run(shared: Arc<Shared>) {
    let watch = |group, kind, labels| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = Api::<DynamicObject>::all_with(shared.objects.client.clone(), &resource);
        watcher(api, watcher::Config::default().labels(labels)).default_backoff().boxed()
    };
    let mut changes = stream::select_all([
        watch("kubevirt.io", "VirtualMachineInstance", ""),
        watch("kubevirt.io", "VirtualMachineInstanceMigration", ""),
        watch("", "Pod", "kubevirt.io"),
    ]);
    let mut handler = Handler::default();
    loop {
        if pass(&shared, &mut handler).await {
            changes.next().await;
        } else {
            let _ = timeout(TICK, changes.next()).await;
        }
        sleep(SHORTEST_GAP).await;
        while changes.next().now_or_never().flatten().is_some() {}
    }
}

/// Returns whether there is nothing to do until something changes.
async fn pass(shared: &Shared, handler: &mut Handler) -> bool {
    let _passing = shared.pass.lock().await;
    let Ok(world) = World::read(&shared.objects).await else { return false };
    shared.record().observe(&world);
    let mut errors = Vec::new();
    for vmi in &world.vmis {
        errors.extend(handler.reconcile(shared, &world, vmi).await.err());
    }
    for migration in &world.migrations {
        errors.extend(steering::hurry(shared, migration).await.err());
    }
    if shared.real.is_none() {
        for vmi in &world.vmis {
            errors.extend(Instance { shared, world: &world, vmi }.reconcile().await.err());
        }
        errors.extend(migrations::reconcile(shared, &world).await);
    }
    if let Some(error) = errors.last() {
        shared.record().last_error = Some(error.to_string());
    }
    errors.is_empty() && !world.vmis.iter().any(|vmi| world.is_moving(vmi))
}
