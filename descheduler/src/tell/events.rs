//! Kubernetes events, sent from a queue so that no eviction waits on one.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use descheduler_core::model::{Key, Kind, Name, Vm};
use descheduler_runtime::event::Notice;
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

pub const CONTROLLER: &str = "sigs.k8s.io.descheduler";
const QUEUE_LENGTH: usize = 1000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// A pod that is refused every cycle gets one event in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Pod {
        key: Key,
        uid: Name,
    },
    /// A VirtualMachine or a VirtualMachineInstance.
    Vm {
        kind: &'static str,
        key: Key,
        uid: Name,
    },
    Node(Name),
    Approval {
        key: Key,
        uid: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub subject: Subject,
    pub is_warning: bool,
    pub reason: Name,
    pub note: String,
}

pub struct Events {
    queue: mpsc::Sender<(Event, Timestamp)>,
    sender: JoinHandle<()>,
    warned: HashMap<Event, Instant>,
}

impl Events {
    pub fn start(client: Client, mut throttle: Throttle) -> Self {
        let (queue, mut queued) = mpsc::channel::<(Event, Timestamp)>(QUEUE_LENGTH);
        let sender = tokio::spawn(async move {
            let mut is_failing = false;
            while let Some((event, time)) = queued.recv().await {
                throttle.wait().await;
                let path =
                    api::collection_path("/apis/events.k8s.io/v1", event.subject.namespace(), "events");
                let result = api::write(&client, Method::POST, &path, &event.manifest(time)).await;
                if let (Err(err), false) = (&result, is_failing) {
                    warn!(%err, about = %event.subject, "Cannot write events");
                }
                is_failing = result.is_err();
            }
        });
        Self { queue, sender, warned: HashMap::new() }
    }

    pub fn publish(&mut self, event: Event) {
        if event.is_warning {
            self.warned.retain(|_, at| at.elapsed() < REPEAT_AFTER);
            if self.warned.len() >= QUEUE_LENGTH || self.warned.contains_key(&event) {
                return;
            }
            self.warned.insert(event.clone(), Instant::now());
        }
        if let Err(dropped) = self.queue.try_send((event, Timestamp::now())) {
            warn!(v = 2, about = %dropped.into_inner().0.subject, "Dropped an event, as too many are waiting");
        }
    }

    /// On the VirtualMachineInstance and its VirtualMachine.
    pub fn publish_on_vm(&mut self, vm: &Vm, reason: &str, note: &str) {
        for subject in Subject::of_vm(vm) {
            self.publish(Event { subject, is_warning: false, reason: reason.into(), note: note.to_owned() });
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

impl Subject {
    /// The VirtualMachineInstance, and the VirtualMachine if it has one.
    pub fn of_vm(vm: &Vm) -> impl Iterator<Item = Self> {
        let machine = vm.machine_uid.clone().map(|uid| ("VirtualMachine", uid));
        let owners = [("VirtualMachineInstance", vm.uid.clone())].into_iter().chain(machine);
        owners.map(|(kind, uid)| Self::Vm { kind, key: vm.key.clone(), uid })
    }

    /// Where its events go.
    fn namespace(&self) -> &str {
        match self {
            Self::Pod { key, .. } | Self::Vm { key, .. } | Self::Approval { key, .. } => &key.namespace,
            // They name VMs of any namespace. The API server takes them only here and in `default`, which
            // tenants often share.
            Self::Node(_) => "kube-system",
        }
    }

    fn reference(&self) -> ObjectReference {
        let (kind, namespace, name, uid) = match self {
            Self::Pod { key, uid } => ("Pod", Some(&key.namespace), &key.name, uid),
            Self::Vm { kind, key, uid } => (*kind, Some(&key.namespace), &key.name, uid),
            Self::Approval { key, uid } => (Kind::MoveApproval.name(), Some(&key.namespace), &key.name, uid),
            // The kubelet gives the name as the UID too, and `kubectl describe node` looks for that.
            Self::Node(name) => ("Node", None, name, name),
        };
        let api_version = match self {
            Self::Vm { .. } => "kubevirt.io/v1",
            Self::Approval { .. } => Kind::MoveApproval.api_version(),
            Self::Pod { .. } | Self::Node(_) => "v1",
        };
        ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: namespace.map(ToString::to_string),
            name: Some(name.to_string()),
            uid: Some(uid.to_string()),
            ..Default::default()
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { key, .. } => write!(f, "pod {key}"),
            Self::Vm { kind, key, .. } => write!(f, "{kind} {key}"),
            Self::Approval { key, .. } => write!(f, "approval {key}"),
            Self::Node(name) => write!(f, "node {name}"),
        }
    }
}

impl Event {
    fn manifest(&self, time: Timestamp) -> Value {
        let regarding = self.subject.reference();
        let &Self { is_warning, ref reason, ref note, .. } = self;
        json!(
            Notice { reporter: CONTROLLER, action: "Descheduled", is_warning, reason, note }
                .event(regarding, time)
        )
    }
}
