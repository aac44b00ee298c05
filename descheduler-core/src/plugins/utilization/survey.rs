//! Classes the nodes against the thresholds.

use super::{
    Utilization,
    gauge::{Amounts, Gauge, Scale, Source},
};
use crate::{
    framework::{Cycle, Measure, NodeFinding, NodeId, Observation, Stop, some_of},
    load::percent,
    model::ResourceName,
    plan::{Class, Severity},
    simulation::Totals,
};

/// In points: far below any real difference, and far above the rounding of a mean.
const EPSILON: f64 = 1e-9;

pub(super) struct UtilizationSurvey<'p> {
    pub scale: Scale<'p>,
    /// The nodes that have a sample, by name.
    pub classes: Vec<(NodeId, Class)>,
    gauges: Totals<Gauge>,
    /// The positions in `scale.tracked` of the listed resources.
    listed: Vec<usize>,
    /// In percent, for each tracked resource.
    high: Amounts,
    /// Measured CPU and memory when the cycle began, in percent.
    before: Vec<[f64; 2]>,
}

impl<'p> UtilizationSurvey<'p> {
    pub fn take(plugin: &'p Utilization, cycle: &mut Cycle<'_, '_>) -> Result<Self, Stop> {
        let scale = Scale::new(&plugin.source, plugin.low.keys());
        let nodes = cycle.nodes();
        let layout = cycle.layout();
        let read = |id| nodes.binary_search(&id).ok().and_then(|_| scale.read(cycle, id));
        let mut gauges = Totals::measured(layout, read);
        let before =
            layout.nodes().map(|id| gauges.get(id).map(cpu_and_memory).unwrap_or_default()).collect();
        // Requests were read with the earlier moves made, but CPU and memory were measured before them.
        gauges.follow(layout, |gauge, pod, sign| {
            let measured = matches!(scale.source, Source::Metrics).then(|| scale.weigh(cycle, pod)).flatten();
            measured.iter().for_each(|weight| gauge.shift(&weight[..2], sign));
        });
        let (known, unknown): (Vec<NodeId>, Vec<NodeId>) =
            nodes.iter().partition(|id| gauges.get(**id).is_some());
        if let Some(names) = some_of(unknown.iter().map(|id| &cycle.layout().node(*id).name)) {
            if known.is_empty() {
                return Err(Stop::Failed("No node has a usage sample, so nothing is balanced".to_owned()));
            }
            cycle.note(Severity::Warning, format!("Left out for lack of a usage sample: {names}"));
        }

        let listed = (0..scale.tracked.len())
            .filter(|index| plugin.low.contains_key(&scale.tracked[*index]))
            .collect();
        let mut survey = Self { scale, classes: Vec::new(), gauges, listed, high: Vec::new(), before };
        survey.classify(plugin, cycle, &known);
        Ok(survey)
    }

    /// Catches up with the moves made since it was taken.
    pub fn follow(&mut self, cycle: &Cycle<'_, '_>) {
        let scale = &self.scale;
        self.gauges.follow(cycle.layout(), |gauge, pod, sign| {
            scale.weigh(cycle, pod).iter().for_each(|weight| gauge.shift(weight, sign));
        });
    }

    fn classify(&mut self, plugin: &Utilization, cycle: &mut Cycle<'_, '_>, nodes: &[NodeId]) {
        let tracked = &self.scale.tracked;
        let mean = |index| {
            self.gauges.iter().map(|gauge| gauge.percent(index)).sum::<f64>() / nodes.len().max(1) as f64
        };
        let bound = |index: usize, given: Option<&f64>, sign: f64| match given {
            Some(deviation) if plugin.around_mean => (mean(index) + sign * deviation).clamp(0.0, 100.0),
            given => given.copied().unwrap_or(100.0),
        };
        let low: Amounts =
            (0..tracked.len()).map(|index| bound(index, plugin.low.get(&tracked[index]), -1.0)).collect();
        let high: Amounts =
            (0..tracked.len()).map(|index| bound(index, plugin.high.get(&tracked[index]), 1.0)).collect();
        let relieves = plugin.relieves();

        for &id in nodes {
            let (node, Some(gauge)) = (cycle.layout().node(id), self.gauges.get(id)) else { continue };
            let exceeds = |bounds: &Amounts| {
                self.listed.iter().any(|&index| gauge.percent(index) > bounds[index] + EPSILON)
            };
            // A node that has none of the listed resources reads as 0% used, but may not be idle.
            let is_unmeasured = self.listed.iter().all(|&index| gauge.capacity[index] <= 0.0);
            let class = if !(exceeds(&low) || if relieves { node.cordoned } else { is_unmeasured }) {
                Class::Underutilized
            } else if relieves && exceeds(&high) {
                Class::Overutilized
            } else {
                Class::Appropriate
            };
            let measure = |index: usize| Measure {
                resource: tracked[index].clone(),
                amount: gauge.used[index],
                percent: gauge.percent(index),
            };
            let usage: Vec<Measure> = (0..tracked.len()).map(measure).collect();
            cycle.observe(Observation::NodeClassified { node: &node.name, class, usage: &usage });
            self.classes.push((id, class));
        }
        let named = |bounds: &Amounts| {
            self.listed.iter().map(|&index| (tracked[index].clone(), bounds[index])).collect::<Vec<_>>()
        };
        cycle.observe(Observation::Thresholds {
            low: &named(&low),
            high: &if relieves { named(&high) } else { Vec::new() },
        });
        let (underutilized, overutilized) =
            (self.nodes(Class::Underutilized).len(), self.nodes(Class::Overutilized).len());
        cycle.observe(Observation::ClassTotals { underutilized, overutilized });
        self.high = high;
    }

    pub fn nodes(&self, class: Class) -> Vec<NodeId> {
        self.classes.iter().filter(|(_, found)| *found == class).map(|(node, _)| *node).collect()
    }

    fn percents(&self, node: NodeId) -> impl Iterator<Item = (usize, f64)> {
        self.gauges
            .get(node)
            .into_iter()
            .flat_map(|gauge| (0..gauge.used.len()).map(|index| (index, gauge.percent(index))))
    }

    /// A node's fullest listed resource, and its percentage.
    pub fn peak(&self, node: NodeId) -> (&ResourceName, f64) {
        let listed = self.percents(node).filter(|(index, _)| self.listed.contains(index));
        let (index, percent) = listed.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        (&self.scale.tracked[index], percent)
    }

    /// The tracked resource that is furthest above its target: name, percentage and target.
    pub fn excess(&self, node: NodeId) -> Option<(&ResourceName, f64, f64)> {
        let over = self
            .percents(node)
            .map(|(index, percent)| (&self.scale.tracked[index], percent, self.high[index]));
        over.filter(|(_, percent, high)| *percent > high + EPSILON)
            .max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)))
    }

    /// Whether taking this weight off a node lowers something that is above its target.
    pub fn is_relieved_by(&self, node: NodeId, weight: &[f64]) -> bool {
        let mut over = self.percents(node).filter(|(index, percent)| *percent > self.high[*index] + EPSILON);
        matches!(self.scale.source, Source::Query(_)) || over.any(|(index, _)| weight[index] > 0.0)
    }

    /// Whether a node stays within its targets with this weight added.
    pub fn has_room(&self, node: NodeId, weight: &[f64]) -> bool {
        self.gauges.get(node).is_some_and(|gauge| {
            (0..weight.len()).all(|index| {
                percent(gauge.used[index] + weight[index], gauge.capacity[index])
                    <= self.high[index] + EPSILON
            })
        })
    }

    /// What these nodes can take in all before they reach their targets.
    pub fn room(&self, nodes: &[NodeId]) -> Amounts {
        let gauges = || nodes.iter().filter_map(|node| self.gauges.get(*node));
        let room = |index: usize| {
            gauges().map(|gauge| self.high[index] * gauge.capacity[index] / 100.0 - gauge.used[index]).sum()
        };
        (0..self.high.len()).map(room).collect()
    }

    pub fn findings(&self) -> impl Iterator<Item = (NodeId, NodeFinding)> {
        self.classes.iter().filter_map(|&(node, class)| {
            let gauge = self.gauges.get(node)?;
            let finding = match self.scale.source {
                Source::Requests => NodeFinding::Requests(class),
                Source::Metrics => NodeFinding::Usage {
                    class,
                    before: self.before[node.index()],
                    after: cpu_and_memory(gauge),
                },
                Source::Query(_) => NodeFinding::Score { class, score: gauge.percent(0) },
            };
            Some((node, finding))
        })
    }
}

/// Tracked resources are sorted, so these two come first wherever they are tracked.
fn cpu_and_memory(gauge: &Gauge) -> [f64; 2] {
    [0, 1].map(|index| if index < gauge.used.len() { gauge.percent(index) } else { 0.0 })
}
