//! The life of a pod that runs one of our binaries.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::container::{self, Container};
use super::status::{self, State};
use super::{Kubelet, LINGER_ANNOTATION};
use crate::process::{Process, Signal};
use crate::{Json, text};

const TICK: Duration = Duration::from_millis(100);
const REMOUNT: Duration = Duration::from_secs(1);
const RESTART_DELAY: Duration = Duration::from_secs(1);

struct Supervisor {
    pod: Arc<Pod>,
    container: Container,
    state: Option<State>,
    restarts: u32,
}

pub(super) async fn run(kubelet: Kubelet, pod: Pod) {
    let container = Container {
        pod: json!(pod),
        binary: container::binary(&pod).unwrap_or_default().to_owned(),
        address: kubelet.0.sandbox.next_address(),
        token: None,
        kubelet: kubelet.clone(),
    };
    let mut supervisor = Supervisor { pod: Arc::new(pod), container, state: None, restarts: 0 };
    supervisor.run_until_deleted().await;
    kubelet.remove(&supervisor.pod).await;
}

impl Supervisor {
    async fn run_until_deleted(&mut self) {
        while !self.is_deleted().await {
            if matches!(self.state, Some(State::Finished { .. })) {
                sleep(TICK).await;
                continue;
            }
            let process = match self.start().await {
                Ok(process) => process,
                Err(error) => {
                    self.enter(State::Blocked(format!("{error:#}"))).await;
                    sleep(super::RETRY).await;
                    continue;
                }
            };
            let Some(exit_code) = self.tend(&process).await else {
                return self.terminate(&process).await;
            };
            match (text(&self.container.pod["spec"]["restartPolicy"]), exit_code) {
                ("Never", _) | ("OnFailure", 0) => self.enter(State::Finished { exit_code }).await,
                _ => {
                    self.enter(State::Restarting { exit_code }).await;
                    self.restarts += 1;
                    sleep(RESTART_DELAY).await;
                }
            }
        }
    }

    async fn start(&mut self) -> Result<Process> {
        let mut command = self.container.prepare().await?;
        let Container { kubelet, pod, address, .. } = &self.container;
        let process = kubelet.0.sandbox.start(
            &format!("{}_{}", pod.namespace(), pod.name()),
            &mut command,
            *address,
        )?;
        let mut processes = kubelet.0.processes.lock().unwrap();
        processes.retain(|(key, _)| *key != pod.key());
        processes.push((pod.key(), process.clone()));
        Ok(process)
    }

    /// Keeps status and mounts current. Returns the exit code, or none if the pod is deleted first.
    async fn tend(&mut self, process: &Process) -> Option<i32> {
        self.enter(State::Running { ready: false }).await;
        let mut mounted = Instant::now();
        while !self.is_deleted().await {
            if let Some(status) = process.exit_status() {
                return status.code().or(status.signal().map(|signal| 128 + signal));
            }
            let ready = State::Running { ready: true };
            if self.state.as_ref() != Some(&ready) && self.container.probes_pass().await {
                self.enter(ready).await;
            }
            if mounted.elapsed() >= REMOUNT {
                // A mount whose source has gone keeps its files.
                let _ = self.container.mount().await;
                mounted = Instant::now();
            }
            sleep(TICK).await;
        }
        None
    }

    async fn terminate(&self, process: &Process) {
        let grace = self.pod.metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs();
        let _ = timeout(Duration::from_secs(grace), process.stop(Signal::TERM)).await;
        let _ = process.stop(Signal::KILL).await;
    }

    async fn is_deleted(&mut self) -> bool {
        let kubelet = &self.container.kubelet;
        let latest = match kubelet.0.stores.pods.get(&ObjectRef::from_obj(&*self.pod)) {
            Some(pod) => Some(pod),
            // The store lags during a relist, so ask before ending a process.
            None => match kubelet.pods_beside(&self.pod).get_opt(&self.pod.name_any()).await {
                Ok(pod) => pod.map(Arc::new),
                Err(_) => return false,
            },
        };
        let Some(pod) = latest.filter(|pod| pod.uid() == self.pod.uid()) else { return true };
        self.pod = pod;
        self.pod.metadata.deletion_timestamp.is_some()
            && !self.pod.annotations().contains_key(LINGER_ANNOTATION)
    }

    async fn enter(&mut self, state: State) {
        if self.state.as_ref() != Some(&state) {
            let patch = status::patch(&self.pod, &state, self.restarts, Some(self.container.address));
            self.container.kubelet.report(&self.pod, patch).await;
            self.state = Some(state);
        }
    }
}
