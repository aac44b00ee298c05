//! What a workload uses, and what it shares its node with.

use serde::Serialize;

use crate::{
    forecast::{Evidence, Forecaster},
    framework::Draft,
    layout::PodId,
    load::{Guest, percent},
    model::Key,
    plan::Workload,
    planner::Input,
};

const MAX_NEIGHBOURS: usize = 5;

/// CPU is in cores, and memory in bytes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadReport {
    /// `None` for an ordinary pod.
    pub vcpus: Option<u32>,
    /// `None` if it has no fresh sample. On a saturated node it is what the workload asks for.
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    /// The seconds a second that its vCPUs, summed, wait to run. `None` if that is not measured.
    pub cpu_wait: Option<f64>,
    /// The node's demand now, as the balancer reads it, in percent of its cores.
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

/// `None` if too little is known of the pod's node.
pub(super) fn report(input: &Input<'_>, draft: &Draft<'_>, id: PodId) -> Option<LoadReport> {
    let (layout, load) = (draft.layout(), draft.load_before());
    let (pod, host) = (layout.pod(id), load.host(layout.home(id))?);
    let is_measured = |guest: &&Guest<'_>| guest.evidence != Evidence::Guessed;
    let own = load.guest(id).filter(is_measured).map(|guest| guest.demand);

    let mut others: Vec<_> =
        load.guests().filter(|it| it.host == host.id && it.id != id).filter(is_measured).collect();
    others.sort_by(|a, b| b.demand.present_cpu().total_cmp(&a.demand.present_cpu()).then(a.id.cmp(&b.id)));
    let neighbour = |guest: &Guest<'_>| {
        let other = layout.pod(guest.id);
        Neighbour { pod: other.key.clone(), workload: other.workload(), cpu: guest.demand.present_cpu() }
    };
    Some(LoadReport {
        vcpus: layout.cluster().vm_of(pod).map(|vm| vm.vcpus),
        cpu: own.map(|demand| demand.present_cpu()),
        memory: own.map(|demand| demand.last_memory + pod.requests().hugepages() as f64),
        cpu_wait: Forecaster::new(input.cluster, input.usage, input.now).cpu_wait(pod),
        node_cpu: percent(host.load.present_cpu(), host.cores),
        node_peak_cpu: load.peak(host),
        neighbours: others.into_iter().take(MAX_NEIGHBOURS).map(neighbour).collect(),
    })
}
