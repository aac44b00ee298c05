//! Long stretches of the past, from Prometheus, as five-minute means.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::usage::{Peaks, Samples};

use super::attribution::{Attribution, Purpose, merge};
use super::nodes::NodeNames;
use super::owners::Owners;
use super::prometheus::Prometheus;
use super::queries::{self, Pods};
use super::reply::Labels;
use super::samples::key;
use super::window::{Consumer, Resource};
use crate::api;

/// An ordinary pod has a week of its own only where it uses more cores than this. Most never do, and their
/// use stays in their node's rest.
pub const BUSY_CORES: f32 = 0.25;
pub const STEP_SECONDS: i64 = 300;
pub const STEPS_A_SLOT: i64 = Peaks::STEP_SECONDS / STEP_SECONDS;
/// One query covers a half hour of this many pods and cores, or more time of fewer. Prometheus then holds
/// well under its default limit of 50 million samples.
const PIECE_SIZE: usize = 150_000;
const MOST_SLOTS_A_PIECE: usize = 48;

/// Five-minute periods, counted from the epoch.
pub type Steps = Range<i64>;

/// How many half hours of this cluster one query may ask for.
pub fn slots_a_piece(cluster: &Cluster) -> usize {
    let cores: usize = cluster.nodes().map(|node| node.capacity.cpu.clamp(0, 1 << 30) as usize / 1000).sum();
    (PIECE_SIZE / (1 + cores + cluster.pods().count())).clamp(1, MOST_SLOTS_A_PIECE)
}

pub struct Archive {
    prometheus: Prometheus,
    nodes: NodeNames,
    owners: Owners,
    /// The most steps to ask for at once. It is halved each time that a query may have been too large.
    most_steps: i64,
}

/// What Prometheus has of one resource over some steps.
pub struct Piece {
    totals: HashMap<Name, Samples>,
    /// From KubeVirt or, if that has no series, from the launchers.
    pub vms: Vec<WorkloadSeries>,
    pods: Vec<WorkloadSeries>,
}

/// What one workload used on one node.
pub struct WorkloadSeries {
    pub key: Key,
    pub node: Name,
    pub used: Samples,
}

impl Archive {
    pub async fn open(prometheus: Prometheus, cluster: &Cluster) -> Result<Self, api::Error> {
        let nodes = NodeNames::of(cluster).with_instances(&prometheus).await?;
        Ok(Self { prometheus, nodes, owners: Owners::of(cluster), most_steps: i64::MAX })
    }

    /// For each of the cluster's nodes that was cordoned, a sample for each step in which it was.
    pub async fn cordons(&mut self, steps: &Steps) -> Result<Vec<WorkloadSeries>, api::Error> {
        let mut cordons = self.query(&queries::cordons(STEP_SECONDS), steps).await?;
        cordons.retain(|series| self.owners.cluster.node(&series.node).is_some());
        Ok(cordons)
    }

    pub async fn read(
        &mut self,
        resource: Resource,
        purpose: Purpose,
        steps: &Steps,
    ) -> Result<Piece, api::Error> {
        let mut totals = HashMap::<Name, Samples>::new();
        for WorkloadSeries { node, used, .. } in
            self.query(&queries::nodes(resource, STEP_SECONDS), steps).await?
        {
            if self.owners.cluster.node(&node).is_some() {
                merge(totals.entry(node).or_insert_with(|| gaps(steps)), &used, f32::max);
            }
        }
        let mut vms = self.query(&queries::vms(resource, STEP_SECONDS), steps).await?;
        let mut pods = Vec::new();
        if vms.is_empty() {
            for launcher in self.query(&queries::pods(Pods::Launchers, resource, STEP_SECONDS), steps).await?
            {
                match self.owners.vm_of(&launcher.key, &launcher.node) {
                    Some(key) => vms.push(WorkloadSeries { key, ..launcher }),
                    None => pods.push(launcher),
                }
            }
        }
        // A replay leaves every ordinary pod's load on its node, so it need not ask.
        if purpose != Purpose::Replay {
            let busy = format!("{} > {BUSY_CORES}", queries::pods(Pods::Ordinary, resource, STEP_SECONDS));
            pods.extend(self.query(&busy, steps).await?);
        }
        Ok(Piece { totals, vms, pods })
    }

    pub fn attribute(
        &self,
        resource: Resource,
        purpose: Purpose,
        piece: Piece,
    ) -> HashMap<Consumer, Samples> {
        let mut attribution = Attribution::new(&self.owners, resource, purpose, piece.totals);
        // The launchers that name no VM come before the VMs, which would otherwise be taken to include them.
        for WorkloadSeries { key, node, used } in &piece.pods {
            attribution.add_pod(key, node, used);
        }
        for WorkloadSeries { key, node, used } in &piece.vms {
            attribution.add_vm(key, node, used);
        }
        attribution.finish()
    }

    /// Asks in as many parts as it must.
    async fn query(&mut self, query: &str, steps: &Steps) -> Result<Vec<WorkloadSeries>, api::Error> {
        let mut joined = BTreeMap::<(Key, Name), Samples>::new();
        let mut start = steps.start;
        while start < steps.end {
            let count = self.most_steps.min(steps.end - start);
            match self.query_part(query, start..start + count).await {
                Ok(part) => {
                    for WorkloadSeries { key, node, used } in part {
                        let all = joined.entry((key, node)).or_insert_with(|| gaps(steps));
                        merge(&mut all[length(&(steps.start..start))..], &used, f32::max);
                    }
                    start += count;
                }
                Err(err) if count > STEPS_A_SLOT && may_be_too_large(&err) => self.most_steps = count / 2,
                Err(err) => return Err(err),
            }
        }
        Ok(joined.into_iter().map(|((key, node), used)| WorkloadSeries { key, node, used }).collect())
    }

    async fn query_part(&self, query: &str, steps: Steps) -> Result<Vec<WorkloadSeries>, api::Error> {
        let mut series = Vec::new();
        let on_series = |labels: Labels<'_>, used| {
            let name = if labels.pod.is_empty() { &labels.name } else { &labels.pod };
            let node = self.nodes.find(&labels).unwrap_or_else(|| (*labels.node).into());
            series.push(WorkloadSeries { key: key(&labels, name), node, used });
        };
        // A period's mean stands at its end.
        let first = (steps.start + 1) * STEP_SECONDS;
        self.prometheus.query_range(query, first, STEP_SECONDS, length(&steps), on_series).await?;
        Ok(series)
    }
}

/// Each server has its own words for that, and a query that takes too long gets none.
fn may_be_too_large(err: &api::Error) -> bool {
    !matches!(err, api::Error::Unreachable(_)) && !matches!(err.code(), Some(401 | 403 | 404))
}

pub fn length(steps: &Steps) -> usize {
    (steps.end - steps.start).max(0) as usize
}

pub fn gaps(steps: &Steps) -> Samples {
    vec![None; length(steps)]
}
