//! Tells what became of each choice. It waits until the cluster shows the pod on a host, so a request that
//! no pod came of writes no event.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use descheduler_core::model::{Cluster, Name};
use descheduler_core::placing::Placement;
use descheduler_core::reason::for_tenant;
use descheduler_core::status::{MAX_LISTED, PlacedVm};
use jiff::Timestamp;
use tracing::info;

use super::ledger::{Launch, PendingChoice};
use super::metrics::{Landing, Metrics};
use crate::tell::Events;

/// KubeVirt gives up on an unschedulable target pod after half of this.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Landings {
    metrics: Metrics,
    /// `None` in a dry run.
    events: Option<Events>,
    /// The newest first.
    pub recent: VecDeque<PlacedVm>,
}

/// An entry that is over, and the host of its pod if that has one.
pub struct Ended {
    pub entry: PendingChoice,
    host: Option<Name>,
}

/// Outside a dry run, a pod without our annotation is one that our answer did not reach.
pub fn ended(entries: Vec<PendingChoice>, cluster: &Cluster, is_dry_run: bool) -> Vec<Ended> {
    if entries.is_empty() {
        return Vec::new();
    }
    let mut waiting: HashMap<_, _> = entries.into_iter().map(|it| (it.launch.vm_uid.clone(), it)).collect();
    let mut ended = Vec::new();
    for pod in cluster.pods().filter(|pod| pod.runs_vm() && pod.node.is_some() && !pod.terminating) {
        if let Some(entry) = pod.owner().and_then(|owner| waiting.get(&owner.uid))
            && let Some(launch) = Launch::of(pod).filter(|launch| *launch == entry.launch)
        {
            let host = pod.node.clone().filter(|_| is_dry_run || pod.placed_on().is_some());
            ended.extend(waiting.remove(&launch.vm_uid).map(|entry| Ended { entry, host }));
        }
    }
    let given_up = waiting.into_values().filter(|entry| entry.made.elapsed() > PATIENCE);
    ended.extend(given_up.map(|entry| Ended { entry, host: None }));
    ended.sort_by_key(|ended| ended.entry.number);
    ended
}

impl Landings {
    pub fn new(metrics: Metrics, events: Option<Events>) -> Self {
        Self { metrics, events, recent: VecDeque::new() }
    }

    pub fn tell(&mut self, ended: Ended, cluster: &Cluster) {
        let Placement { vm, host: chosen, shortlist, reason, .. } = ended.entry.placement;
        let Some(host) = ended.host else { return self.metrics.count_landing(Landing::Nowhere) };
        self.metrics.count_landing(if host == chosen {
            Landing::Chosen
        } else if shortlist.contains(&host) {
            Landing::Shortlist
        } else {
            Landing::Elsewhere
        });
        info!(v = 2, %vm, %chosen, %host, reason, "The scheduler has bound a VM that we chose a host for");

        if let (Some(events), Some(instance)) = (&mut self.events, cluster.vm(&vm)) {
            let note = if host == chosen {
                format!("Sent to {chosen}, as {reason}")
            } else {
                format!("The scheduler chose {host}, though {reason}")
            };
            events.publish_on_vm(instance, "HostChosen", &for_tenant(&note, &vm.namespace));
        }
        self.recent.push_front(PlacedVm { time: Timestamp::now(), vm, chosen, node: host, reason });
        self.recent.truncate(MAX_LISTED);
    }
}
