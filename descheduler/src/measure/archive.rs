//! Long stretches of the past, from Prometheus, as five-minute means.

use std::collections::HashMap;
use std::ops::Range;

use descheduler_core::model::{Cluster, Key, Name};
use descheduler_core::usage::{Peaks, Samples};

use super::nodes::NodeNames;
use super::prometheus::Prometheus;
use super::queries::{self, LAUNCHER_PREFIX, Pods};
use super::reply::Labels;
use super::samples::key;
use super::window::Resource;
use crate::api;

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
}

impl Archive {
    pub async fn open(prometheus: Prometheus, nodes: NodeNames) -> Result<Self, api::Error> {
        Ok(Self { nodes: nodes.with_instances(&prometheus).await?, prometheus })
    }

    /// All that each node used.
    pub async fn nodes(
        &self,
        resource: Resource,
        steps: &Steps,
    ) -> Result<HashMap<Name, Samples>, api::Error> {
        self.by_node(&queries::nodes(resource, STEP_SECONDS), steps).await
    }

    /// The cores that ordinary pods used on each node.
    pub async fn pods(&self, steps: &Steps) -> Result<HashMap<Name, Samples>, api::Error> {
        self.by_node(&queries::pods_by_node(STEP_SECONDS), steps).await
    }

    /// Hands over what each VM used on each node that it ran on. The node is `None` if it is gone.
    pub async fn vms(
        &self,
        resource: Resource,
        steps: &Steps,
        mut on_series: impl FnMut(Key, Option<Name>, Samples),
    ) -> Result<(), api::Error> {
        let mut has_kubevirt_series = false;
        let on_vm = |labels: Labels<'_>, samples| {
            has_kubevirt_series = true;
            on_series(key(&labels, &labels.name), self.nodes.find(&labels), samples);
        };
        self.query(&queries::vms(resource, STEP_SECONDS), steps, on_vm).await?;
        if has_kubevirt_series {
            return Ok(());
        }
        let on_launcher = |labels: Labels<'_>, samples| {
            if let Some(vm) = vm_of_launcher(&labels.pod) {
                on_series(Key::new(&*labels.namespace, vm), self.nodes.find(&labels), samples);
            }
        };
        self.query(&queries::pods(Pods::Launchers, resource, STEP_SECONDS), steps, on_launcher).await
    }

    async fn by_node(&self, query: &str, steps: &Steps) -> Result<HashMap<Name, Samples>, api::Error> {
        let mut nodes = HashMap::<Name, Samples>::new();
        let on_series = |labels: Labels<'_>, samples: Samples| {
            if let Some(node) = self.nodes.find(&labels) {
                merge(nodes.entry(node).or_insert_with(|| gaps(steps)), &samples, f32::max);
            }
        };
        self.query(query, steps, on_series).await?;
        Ok(nodes)
    }

    async fn query(
        &self,
        query: &str,
        steps: &Steps,
        on_series: impl FnMut(Labels<'_>, Samples),
    ) -> Result<(), api::Error> {
        // A period's mean stands at its end.
        let first = (steps.start + 1) * STEP_SECONDS;
        self.prometheus.query_range(query, first, STEP_SECONDS, length(steps), on_series).await
    }
}

pub fn length(steps: &Steps) -> usize {
    (steps.end - steps.start).max(0) as usize
}

pub fn gaps(steps: &Steps) -> Samples {
    vec![None; length(steps)]
}

/// Fills the gaps of `samples` from `more`, and combines the two where both are known.
pub fn merge(samples: &mut [Option<f32>], more: &[Option<f32>], combine: impl Fn(f32, f32) -> f32) {
    for (sample, more) in samples.iter_mut().zip(more) {
        *sample = sample.zip(*more).map(|(one, other)| combine(one, other)).or(*sample).or(*more);
    }
}

/// Takes a workload's use off its node's. A gap in the node's stays one.
pub fn explain(rest: &mut [Option<f32>], used: &[Option<f32>]) {
    for (rest, used) in rest.iter_mut().zip(used) {
        *rest = rest.map(|rest| rest - used.unwrap_or(0.0));
    }
}

/// Earlier launchers are gone, so only the name can tell.
fn vm_of_launcher(pod: &str) -> Option<&str> {
    Some(pod.strip_prefix(LAUNCHER_PREFIX)?.rsplit_once('-')?.0)
}
