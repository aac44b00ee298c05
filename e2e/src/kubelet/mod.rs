//! The kubelet stand-in, one for all nodes.
//!
//! Most pods are only marked Running when they are bound and removed when they are deleted; in between,
//! their status is the test's to change. A pod whose command is one of our binaries runs it for real.

mod container;
mod status;
mod supervisor;
mod volumes;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::reflector::Store;
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::status::State;
use crate::cluster::ControlPlane;
use crate::process::{Process, Sandbox};

/// While a pod has this annotation it stays Pending on its node.
pub const HOLD_ANNOTATION: &str = "kubelet.e2e/hold";
/// While a deleted pod has this annotation it stays Terminating, and any process in it runs on.
pub const LINGER_ANNOTATION: &str = "kubelet.e2e/linger";

const HEARTBEAT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Kubelet(Arc<Inner>);

struct Inner {
    client: Client,
    sandbox: Arc<Sandbox>,
    stores: Stores,
    api_url: Mutex<String>,
    /// The latest process of each pod, by `namespace/name`, oldest first.
    processes: Mutex<Vec<(String, Process)>>,
}

/// The nodes and pods as the stand-in's watches last saw them.
#[derive(Clone)]
pub struct Stores {
    pub nodes: Store<Node>,
    pub pods: Store<Pod>,
}

impl Kubelet {
    /// Returns the stand-in, and the task that makes it work.
    pub(crate) fn new(
        sandbox: &Arc<Sandbox>,
        control_plane: &ControlPlane,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (nodes, pods) = (Writer::default(), Writer::default());
        let kubelet = Self(Arc::new(Inner {
            client: control_plane.client.clone(),
            sandbox: sandbox.clone(),
            stores: Stores { nodes: nodes.as_reader(), pods: pods.as_reader() },
            api_url: Mutex::new(control_plane.url.clone()),
            processes: Mutex::default(),
        }));
        (kubelet.clone(), kubelet.run(nodes, pods))
    }

    pub fn stores(&self) -> Stores {
        self.0.stores.clone()
    }

    /// The latest process of the pod `namespace/name`, even if the pod is gone.
    pub fn process(&self, key: &str) -> Option<Process> {
        let processes = self.0.processes.lock().unwrap();
        processes.iter().find(|(pod, _)| pod == key).map(|(_, process)| process.clone())
    }

    /// The latest process of every pod that ever had one, oldest first.
    pub fn processes(&self) -> Vec<Process> {
        self.0.processes.lock().unwrap().iter().map(|(_, process)| process.clone()).collect()
    }

    /// Where pods find the API server.
    pub fn api_url(&self) -> String {
        self.0.api_url.lock().unwrap().clone()
    }

    /// Sends pods that start from now on to another URL, such as a proxy's.
    pub fn set_api_url(&self, url: &str) {
        *self.0.api_url.lock().unwrap() = url.to_owned();
    }

    /// Posts a heartbeat for every node now, as happens every ten seconds anyway.
    pub async fn heartbeat(&self) -> Result<()> {
        for node in self.0.stores.nodes.state() {
            self.patch_readiness(&node.name_any(), json!({"lastHeartbeatTime": status::now()})).await?;
        }
        Ok(())
    }

    pub async fn set_ready(&self, node: &str, ready: bool) -> Result<()> {
        let (status, now) = (if ready { "True" } else { "False" }, status::now());
        self.patch_readiness(node, json!({"status": status, "lastTransitionTime": now})).await
    }

    async fn patch_readiness(&self, node: &str, mut condition: Value) -> Result<()> {
        condition["type"] = json!("Ready");
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        Api::<Node>::all(self.0.client.clone()).patch_status(node, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    async fn run(self, nodes: Writer<Node>, pods: Writer<Pod>) {
        let heartbeats = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                // The next one makes up for a failure.
                let _ = self.heartbeat().await;
            }
        };
        tokio::join!(self.watch(nodes).for_each(async |_| ()), self.tend_pods(pods), heartbeats);
    }

    fn watch<K>(&self, store: Writer<K>) -> impl Stream<Item = K> + use<K>
    where
        K: kube::Resource<DynamicType = ()>
            + Clone
            + serde::de::DeserializeOwned
            + std::fmt::Debug
            + Send
            + 'static,
    {
        let events = watcher(Api::all(self.0.client.clone()), watcher::Config::default());
        events.reflect(store).applied_objects().filter_map(|event| async {
            if event.is_err() {
                tokio::time::sleep(RETRY).await;
            }
            event.ok()
        })
    }

    async fn tend_pods(&self, store: Writer<Pod>) {
        let mut pods = std::pin::pin!(self.watch(store));
        let (mut supervised, mut tasks) = (HashSet::new(), JoinSet::new());
        while let Some(pod) = pods.next().await {
            while tasks.try_join_next().is_some() {}
            if pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none())
                || supervised.contains(&pod.uid())
            {
                continue;
            }
            let kubelet = self.clone();
            let unstarted = pod.status.as_ref().is_none_or(|status| {
                status.start_time.is_none() && status.phase.as_deref() == Some("Pending")
            });
            if pod.metadata.deletion_timestamp.is_some() {
                if !pod.annotations().contains_key(LINGER_ANNOTATION) {
                    tasks.spawn(async move { kubelet.remove(&pod).await });
                }
            } else if unstarted && !pod.annotations().contains_key(HOLD_ANNOTATION) {
                if container::binary(&pod).is_some() {
                    supervised.insert(pod.uid());
                    tasks.spawn(supervisor::run(kubelet, pod));
                } else {
                    // If the pod has changed meanwhile this fails, and the change brings us back here.
                    let mut patch = status::patch(&pod, &State::Running { ready: true }, 0, None);
                    patch["metadata"]["resourceVersion"] = json!(pod.resource_version());
                    tasks.spawn(async move { kubelet.report(&pod, patch).await });
                }
            }
        }
    }

    fn pods_beside(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.0.client.clone(), &pod.namespace().unwrap_or_default())
    }

    async fn report(&self, pod: &Pod, patch: Value) {
        let (pods, name, patch) = (self.pods_beside(pod), pod.name_any(), Patch::Strategic(patch));
        while is_transient(pods.patch_status(&name, &PatchParams::default(), &patch).await) {
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn remove(&self, pod: &Pod) {
        let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(preconditions);
        while is_transient(self.pods_beside(pod).delete(&pod.name_any(), &at_once).await) {
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn is_transient<T>(outcome: kube::Result<T>) -> bool {
    match outcome {
        Ok(_) => false,
        Err(kube::Error::Api(status)) => status.code == 429 || status.code >= 500,
        Err(_) => true,
    }
}
