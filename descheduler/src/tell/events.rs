//! Kubernetes events, sent from a queue so that no eviction waits on one.

use std::collections::HashMap;
use std::time::Duration;

use descheduler_core::model::{Key, Name};
use descheduler_runtime::internal::Notice;
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::api::{self, Throttle};

const CONTROLLER: &str = "sigs.k8s.io.descheduler";
const QUEUE_LENGTH: usize = 1000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// A pod that is refused every cycle gets one event in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodEvent {
    pub pod: Key,
    pub uid: Name,
    pub is_warning: bool,
    pub reason: Name,
    pub note: String,
}

pub struct Events {
    queue: mpsc::Sender<(PodEvent, Timestamp)>,
    sender: JoinHandle<()>,
    warned: HashMap<PodEvent, Instant>,
}

impl Events {
    pub fn start(client: Client, mut throttle: Throttle) -> Self {
        let (queue, mut queued) = mpsc::channel::<(PodEvent, Timestamp)>(QUEUE_LENGTH);
        let sender = tokio::spawn(async move {
            let mut is_failing = false;
            while let Some((event, time)) = queued.recv().await {
                throttle.wait().await;
                let path = api::collection_path("/apis/events.k8s.io/v1", &event.pod.namespace, "events");
                let result = api::write(&client, Method::POST, &path, &event.manifest(time)).await;
                if let (Err(err), false) = (&result, is_failing) {
                    warn!(%err, pod = %event.pod, "Cannot write events");
                }
                is_failing = result.is_err();
            }
        });
        Self { queue, sender, warned: HashMap::new() }
    }

    pub fn publish(&mut self, event: PodEvent) {
        if event.is_warning {
            self.warned.retain(|_, at| at.elapsed() < REPEAT_AFTER);
            if self.warned.len() >= QUEUE_LENGTH || self.warned.contains_key(&event) {
                return;
            }
            self.warned.insert(event.clone(), Instant::now());
        }
        if let Err(dropped) = self.queue.try_send((event, Timestamp::now())) {
            warn!(v = 2, pod = %dropped.into_inner().0.pod, "Dropped an event, as too many are waiting");
        }
    }

    /// Sends what is queued, unless that takes too long.
    pub async fn flush(self) {
        drop(self.queue);
        if timeout(FLUSH_TIMEOUT, self.sender).await.is_err() {
            warn!("Some events were not written in time");
        }
    }
}

impl PodEvent {
    fn manifest(&self, time: Timestamp) -> Value {
        let regarding = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.pod.namespace.to_string()),
            name: Some(self.pod.name.to_string()),
            uid: Some(self.uid.to_string()),
            ..Default::default()
        };
        let &Self { is_warning, ref reason, ref note, .. } = self;
        json!(
            Notice { reporter: CONTROLLER, action: "Descheduled", is_warning, reason, note }
                .event(regarding, time)
        )
    }
}
