//! Why one pod moves or stays.

use serde::Serialize;

use super::load::{self, LoadReport};
use crate::{
    framework::{Cycle, Focus, Observation, Scope},
    layout::Layout,
    model::{Key, Name, Pod},
    placement::Fit,
    plan::{Flight, Kept, Move, NodeReport, Note, Pause, Recommendation, StuckVm, Workload},
    planner::{Input, finish_advised, run_strategies},
    reason::Reason,
    record::{Backoff, Record},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub pod: Key,
    pub workload: Workload,
    pub node: Name,
    /// How its node was judged; `None` if the node is not ready or the policy does not select it.
    pub node_report: Option<NodeReport>,
    /// `None` if too little is known of its node's load.
    pub load: Option<LoadReport>,
    pub paused: Option<Pause>,
    /// Its move in this cycle's plan.
    pub planned: Option<Move>,
    /// Its move that only a level, a window or a pause holds back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommended: Option<Recommendation>,
    /// Its move that is already under way.
    pub in_flight: Option<Flight>,
    /// Why a drain of its node waits on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck: Option<StuckVm>,
    /// Each strategy that wanted to move it and could not. If it stays and this is empty, none wanted to.
    pub kept: Vec<Kept>,
    /// For each profile, what would keep it if it were the cycle's first choice.
    pub candidacy: Vec<Candidacy>,
    /// Every other node, as a strategy found it or, if none looked, by fit alone.
    pub nodes: Vec<NodeVerdict>,
    /// The nodes that the scheduler would score highest for its replacement, before any move of this cycle.
    pub likely_nodes: Vec<Name>,
    pub notes: Vec<Note>,
    /// Its workload's recent moves, oldest first.
    pub history: Vec<Record>,
    pub backoffs: Vec<Backoff>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Candidacy {
    pub profile: Name,
    pub obstacle: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeVerdict {
    pub name: Name,
    /// `None` if the node could take the pod.
    pub ruled_out: Option<String>,
}

impl NodeVerdict {
    /// Of every node, for a pod that has none yet.
    pub(super) fn for_pending<'a>(layout: &Layout<'a>, pod: &'a Pod) -> Vec<Self> {
        let fit = Fit::pending(layout, pod);
        let verdict = |node| Self {
            name: layout.node(node).name.clone(),
            ruled_out: fit.check(node).err().map(|misfit| misfit.to_string()),
        };
        layout.nodes().map(verdict).collect()
    }
}

/// Plans a cycle with an eye on one pod. `None` if there is no such pod on a known node.
pub fn explain(input: &Input<'_>, key: &Key) -> Option<Explanation> {
    let mut kept: Vec<Kept> = Vec::new();
    let mut observer = |observation: Observation<'_>| match observation {
        Observation::Kept(found) if found.pod == *key && !kept.contains(found) => kept.push(found.clone()),
        _ => {}
    };
    let mut draft = input.draft(Some(&mut observer));
    let id = draft.layout().find_pod(key)?;
    let (pod, home) = (draft.layout().pod(id), draft.layout().home(id));
    let load = load::report(input, &draft, id);

    let ask = |pipeline| {
        let obstacle =
            Cycle::new(&mut draft, pipeline, Name::default()).check_move(id, &Scope::default()).err();
        Candidacy { profile: pipeline.name.clone(), obstacle }
    };
    let candidacy = input.policy.pipelines.iter().map(ask).collect();
    let fit = Fit::new(draft.layout(), id);
    let ruled_out = draft
        .layout()
        .nodes()
        .map(|node| (node, fit.check(node).err().map(|misfit| misfit.to_string())))
        .collect();
    drop(fit);
    let likely_nodes =
        draft.favourites(id).into_iter().map(|node| draft.layout().node(node).name.clone()).collect();
    draft.focus = Some(Focus { pod: id, ruled_out });

    let paused = run_strategies(input, &mut draft);
    let others = draft.focus.take()?.ruled_out.into_iter().filter(|(node, _)| *node != home);
    let nodes = others
        .map(|(node, ruled_out)| NodeVerdict { name: draft.layout().node(node).name.clone(), ruled_out })
        .collect();
    let (workload, node) = (pod.workload(), draft.layout().node(home).name.clone());
    let is_leaving = draft.layout().has_moved(id);
    let plan = finish_advised(input, draft, paused);
    let planned = plan.evictions.into_iter().find(|planned| planned.pod == *key);
    Some(Explanation {
        pod: key.clone(),
        node_report: plan.nodes.into_iter().find(|report| report.name == node),
        load,
        paused: plan.paused,
        in_flight: plan.in_flight.into_iter().find(|flight| {
            flight.workload == workload && flight.node == node && is_leaving && planned.is_none()
        }),
        planned,
        stuck: plan.drains.into_iter().flat_map(|it| it.stuck).find(|it| Some(&it.vm) == pod.vm().as_ref()),
        recommended: plan.recommendations.into_iter().find(|it| it.planned.pod == *key),
        kept,
        candidacy,
        nodes,
        likely_nodes,
        notes: plan.notes,
        history: input
            .history
            .records()
            .iter()
            .filter(|record| record.made.workload == workload)
            .cloned()
            .collect(),
        backoffs: input
            .history
            .backoffs(input.now)
            .filter(|backoff| backoff.workload == workload)
            .cloned()
            .collect(),
        workload,
        node,
    })
}
