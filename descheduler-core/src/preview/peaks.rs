//! How busy hosts would have been over the past week, with other workloads on them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    forecast::{Evidence, Forecaster, Pattern, Week},
    framework::{percent, rounded},
    layout::{Layout, NodeId, PodId},
    model::Name,
    planner::Input,
};

/// CPU in use at its highest, in percent of the cores.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Peak {
    /// Of the remaining hosts together.
    pub cpu: f64,
    /// The one of them with the highest peak of its own.
    pub busiest: Name,
    pub busiest_cpu: f64,
    /// How far back the history reaches, up to a week.
    pub hours: f64,
}

pub(super) struct Peaks<'a> {
    /// By pod.
    patterns: Vec<Pattern<'a>>,
    /// By node, with its peak in cores.
    weeks: Vec<(Week, f32)>,
    /// In half hours.
    length: usize,
}

impl<'a> Peaks<'a> {
    /// `None` if no workload's use was measured.
    pub fn of(input: &Input<'a>, layout: &Layout<'a>) -> Option<Self> {
        let (forecaster, mut is_measured) = (Forecaster::new(input.cluster, input.usage, input.now), false);
        let pattern = |id| {
            let (pod, node) = (layout.pod(id), layout.node(layout.home(id)));
            let (demand, evidence) = forecaster.demand(pod, node);
            is_measured |= evidence != Evidence::Guessed;
            forecaster.pattern(pod, node, &demand, evidence)
        };
        let patterns: Vec<Pattern<'a>> = layout.pods().map(pattern).collect();
        let length = patterns.iter().map(Pattern::length).max().filter(|_| is_measured)?.max(1);
        let week = |id| {
            let node = layout.node(id);
            let mut week = forecaster
                .unexplained_pattern(node, &forecaster.unexplained(node).unwrap_or_default())
                .week();
            layout.running_on(id).for_each(|pod| week.shift(&patterns[pod.index()].week(), 1.0));
            let peak = highest(&week, length);
            (week, peak)
        };
        Some(Self { weeks: layout.nodes().map(week).collect(), patterns, length })
    }

    /// For `hosts`, once they have the `arrivals` too. `None` if there are no hosts.
    pub fn after(&self, layout: &Layout<'_>, hosts: &[NodeId], arrivals: &[(PodId, NodeId)]) -> Option<Peak> {
        let mut changed = BTreeMap::new();
        for (pod, node) in arrivals {
            let week = changed.entry(*node).or_insert_with(|| self.weeks[node.index()].0.clone());
            week.shift(&self.patterns[pod.index()].week(), 1.0);
        }
        let (mut together, mut all_cores, mut busiest) = (Week::IDLE, 0.0, None::<(f64, NodeId)>);
        for &host in hosts {
            let (usual, usual_peak) = &self.weeks[host.index()];
            let (week, peak) =
                changed.get(&host).map_or((usual, *usual_peak), |it| (it, highest(it, self.length)));
            let cores = layout.node(host).capacity.cpu as f64 / 1000.0;
            together.shift(week, 1.0);
            all_cores += cores;
            let share = percent(peak.into(), cores);
            busiest = busiest.filter(|(most, _)| *most >= share).or(Some((share, host)));
        }
        busiest.map(|(share, host)| Peak {
            cpu: rounded(percent(highest(&together, self.length).into(), all_cores)),
            busiest: layout.node(host).name.clone(),
            busiest_cpu: rounded(share),
            hours: self.length as f64 / 2.0,
        })
    }
}

fn highest(week: &Week, length: usize) -> f32 {
    week.peak(length).map_or(0.0, |(cores, _)| cores)
}
