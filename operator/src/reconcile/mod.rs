//! The controller: one pass over the resource whenever it or the facts change, and a sweep once it has gone.

mod guard;
mod objects;
mod pass;
mod removal;
mod report;
mod resource;
mod taints;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use descheduler_core::resource::Spec;
use descheduler_runtime::client;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::DynamicObject,
    runtime::{
        Controller,
        controller::{self, Action},
    },
};
use tokio::sync::{Mutex, Notify};
use tracing::{debug, warn};

use crate::{
    catalog::kinds,
    facts::{Watches, watch_config},
    metrics::Metrics,
};

/// Some conditions change with time alone.
const RECHECK: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The pass worked on an old copy, and the watch is about to start another.
    #[error("the resource has changed")]
    Outdated,
    #[error("{0}")]
    Failed(String),
}

/// For `map_err`: says what a failed request was for.
fn failed_to(action: impl std::fmt::Display) -> impl FnOnce(kube::Error) -> Error {
    move |error| Error::Failed(format!("cannot {action}: {}", client::describe(&error)))
}

pub struct Context {
    client: Client,
    watches: Watches,
    image: String,
    metrics: Metrics,
    failures: AtomicU32,
    /// Held for a pass or a sweep, so that neither undoes the other.
    turn: Mutex<()>,
}

impl Context {
    pub fn new(client: Client, watches: Watches, image: String, metrics: Metrics) -> Self {
        Self { client, watches, image, metrics, failures: AtomicU32::new(0), turn: Mutex::default() }
    }

    /// Never returns.
    pub async fn control(self, watching: Client, changes: impl Stream<Item = ()> + Send + 'static) {
        let (context, changed) = (Arc::new(self), Arc::new(Notify::new()));
        let sweeps = keep_sweeping(Arc::clone(&context), Arc::clone(&changed));
        // In every namespace, so that a misplaced resource can be told so.
        let kind = kinds::KUBE_DESCHEDULER.resource();
        let passes = Controller::new_with(Api::all_with(watching, &kind), watch_config(), kind)
            .reconcile_all_on(changes.inspect(move |()| changed.notify_one()))
            .run(reconcile, back_off, context)
            .for_each(|result| async move {
                match result {
                    Err(controller::Error::ReconcilerFailed(error, _)) => {
                        warn!(err = %error, "A pass failed")
                    }
                    Err(controller::Error::QueueError(error)) => {
                        warn!(err = %error, "Cannot watch the resource")
                    }
                    _ => debug!("Finished a pass"),
                }
            });
        tokio::join!(passes, sweeps);
    }
}

/// The controller runs nothing for a resource that has gone.
async fn keep_sweeping(context: Arc<Context>, changed: Arc<Notify>) {
    let mut failures = 0;
    loop {
        let turn = context.turn.lock().await;
        let swept = removal::sweep(&context).await;
        drop(turn);
        match swept {
            Ok(()) => {
                failures = 0;
                changed.notified().await;
            }
            Err(error) => {
                warn!(err = %error, "A sweep failed");
                tokio::time::sleep(retry_after(failures)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

async fn reconcile(resource: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action, Error> {
    let _turn = context.turn.lock().await;
    let started = Instant::now();
    let spec = Spec::from_value(&resource.data["spec"]).ok();
    let change = spec.and_then(|spec| spec.next_change_of_hold(Timestamp::now()));
    let result = pass::run(&context, Arc::unwrap_or_clone(resource)).await;
    context.metrics.passed(started.elapsed(), matches!(result, Err(Error::Failed(_))));
    match result {
        Ok(()) => context.failures.store(0, Ordering::Relaxed),
        Err(Error::Outdated) => {}
        Err(error) => return Err(error),
    }
    // The status says what holds moves, and that changes with the time alone.
    let wait = change.map(|time| time.duration_since(Timestamp::now()).try_into().unwrap_or_default());
    Ok(Action::requeue(wait.map_or(RECHECK, |wait| RECHECK.min(wait))))
}

fn back_off(_: Arc<DynamicObject>, _: &Error, context: Arc<Context>) -> Action {
    Action::requeue(retry_after(context.failures.fetch_add(1, Ordering::Relaxed)))
}

fn retry_after(earlier_failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(LONGEST_RETRY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_slow_down_to_once_a_minute() {
        assert_eq!([0, 1, 4, u32::MAX].map(|n| retry_after(n).as_millis()), [250, 500, 4000, 60_000]);
    }
}
