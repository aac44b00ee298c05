//! What a workload uses, and what it shares its node with.

use serde::Serialize;

use crate::{
    forecast::{Evidence, Forecaster},
    framework::percent,
    layout::{Layout, PodId},
    model::{Key, Pod},
    plan::Workload,
};

const MAX_NEIGHBOURS: usize = 5;

/// CPU is in cores, and memory in bytes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadReport {
    /// `None` for an ordinary pod.
    pub vcpus: Option<u32>,
    /// `None` if it has no fresh sample.
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    /// The seconds a second that its vCPUs, summed, wait to run. `None` if that is not measured.
    pub cpu_wait: Option<f64>,
    /// What the node's measured workloads and the rest of it use now, in percent of its cores.
    pub node_cpu: f64,
    /// The most that its present workloads together used in the past week, in percent of its cores.
    pub node_peak_cpu: Option<f64>,
    /// The busiest others on its node, busiest first.
    pub neighbours: Vec<Neighbour>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Neighbour {
    pub pod: Key,
    pub workload: Workload,
    pub cpu: f64,
}

/// `None` if nothing on the pod's node was measured.
pub(super) fn report<'a>(layout: &Layout<'a>, forecaster: Forecaster<'a>, id: PodId) -> Option<LoadReport> {
    let (pod, home) = (layout.pod(id), layout.home(id));
    let node = layout.node(home);
    // A workload that is on its way out is still using the node.
    let residents = layout.pods().filter(|other| layout.home(*other) == home).map(|other| layout.pod(other));
    let is_here = |pod: &&Pod| {
        !pod.is_finished()
            && pod.vm().and_then(|key| layout.cluster().vm(&key)).is_none_or(|vm| vm.node == pod.node)
    };
    let measured = residents.filter(is_here).map(|pod| (pod, forecaster.demand(pod, node)));
    let mut measured: Vec<_> = measured.filter(|(_, (_, evidence))| *evidence != Evidence::Guessed).collect();
    measured.sort_by(|(_, (a, _)), (_, (b, _))| b.present_cpu().total_cmp(&a.present_cpu()));
    let unexplained = forecaster.unexplained(node);
    if measured.is_empty() && unexplained.is_none() {
        return None;
    }

    let rest = unexplained.unwrap_or_default();
    let (mut week, mut length, mut used) =
        (forecaster.unexplained_pattern(node, &rest).week(), 0, rest.present_cpu());
    for (pod, (demand, evidence)) in &measured {
        let pattern = forecaster.pattern(pod, node, demand, *evidence);
        week.shift(&pattern.week(), 1.0);
        (length, used) = (pattern.length().max(length), used + demand.present_cpu());
    }
    let share = |cores: f64| percent(cores, node.capacity.cpu as f64 / 1000.0);
    let own = measured.iter().find(|(other, _)| other.key == pod.key).map(|(_, (demand, _))| demand);
    let others = measured.iter().filter(|(other, _)| other.key != pod.key).take(MAX_NEIGHBOURS);
    Some(LoadReport {
        vcpus: pod.vm().and_then(|key| Some(layout.cluster().vm(&key)?.vcpus)),
        cpu: own.map(|demand| demand.present_cpu()),
        memory: own.map(|demand| demand.last_memory + pod.requests().hugepages() as f64),
        cpu_wait: forecaster.cpu_wait(pod),
        node_cpu: share(used),
        node_peak_cpu: week.peak(length).map(|(cores, _)| share(used.max(cores.into()))),
        neighbours: others
            .map(|(pod, (demand, _))| Neighbour {
                pod: pod.key.clone(),
                workload: pod.workload(),
                cpu: demand.present_cpu(),
            })
            .collect(),
    })
}
