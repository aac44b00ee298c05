//! How full a node is, and how much a pod weighs, by whichever source the policy names.

use crate::{
    framework::{Cycle, NodeId, PodId},
    load::percent,
    model::{ResourceName, Resources},
    usage::Reading,
};

/// The resource that stands for a Prometheus query's answer.
pub(super) const SCORE: &str = "MetricResource";

pub(super) enum Source {
    Requests,
    Metrics,
    Query(String),
}

/// One amount for each tracked resource, in the order of [`Scale::tracked`].
pub(super) type Amounts = Vec<f64>;

pub(super) struct Gauge {
    pub used: Amounts,
    pub capacity: Amounts,
}

impl Gauge {
    pub fn percent(&self, resource: usize) -> f64 {
        percent(self.used[resource], self.capacity[resource])
    }

    /// Adds a weight, or with a `sign` of -1 takes it off.
    pub fn shift(&mut self, weight: &[f64], sign: f64) {
        self.used.iter_mut().zip(weight).for_each(|(used, weight)| *used += sign * weight);
    }
}

pub(super) struct Scale<'p> {
    pub source: &'p Source,
    /// The listed resources, and CPU, memory and pods unless the source is a query.
    pub tracked: Vec<ResourceName>,
}

impl<'p> Scale<'p> {
    pub fn new<'r>(source: &'p Source, listed: impl Iterator<Item = &'r ResourceName>) -> Self {
        let mut tracked: Vec<_> = listed.cloned().collect();
        if !matches!(source, Source::Query(_)) {
            tracked.extend([ResourceName::Cpu, ResourceName::Memory, ResourceName::Pods]);
        }
        tracked.sort();
        tracked.dedup();
        Self { source, tracked }
    }

    /// `None` if the node has no usable sample.
    pub fn read(&self, cycle: &Cycle<'_, '_>, id: NodeId) -> Option<Gauge> {
        let (layout, node) = (cycle.layout(), cycle.layout().node(id));
        let measured = match self.source {
            Source::Requests => None,
            Source::Metrics => Some(cycle.usage().node_metrics.get(&node.name)?),
            Source::Query(query) => {
                let score = cycle.usage().scores(query).get(&node.name).filter(|score| score.is_finite())?;
                return Some(Gauge { used: vec![score.clamp(0.0, 1.0)], capacity: vec![1.0] });
            }
        };
        Some(Gauge {
            used: self.amounts(layout.requested(id), measured)?,
            capacity: self.amounts(&node.allocatable, None)?,
        })
    }

    /// `None` if the pod has no sample. Under a query it weighs nothing, for want of knowing better.
    pub fn weigh(&self, cycle: &Cycle<'_, '_>, id: PodId) -> Option<Amounts> {
        let pod = cycle.layout().pod(id);
        match self.source {
            Source::Requests => self.amounts(pod.requests(), None),
            Source::Metrics => self.amounts(pod.requests(), Some(cycle.usage().pod_metrics.get(&pod.key)?)),
            Source::Query(_) => Some(vec![0.0]),
        }
    }

    fn amounts(&self, counted: &Resources, measured: Option<&Reading>) -> Option<Amounts> {
        let amount = |resource: &ResourceName| match (resource, measured) {
            (ResourceName::Cpu, Some(reading)) => reading.cpu * 1000.0,
            (ResourceName::Memory, Some(reading)) => reading.memory,
            _ => counted.get(resource) as f64,
        };
        self.tracked
            .iter()
            .map(|resource| Some(amount(resource)).filter(|amount| amount.is_finite() && *amount >= 0.0))
            .collect()
    }
}
