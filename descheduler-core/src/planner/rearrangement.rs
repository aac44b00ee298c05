//! Plans that reach a goal which an admin names, in place of a policy's cycle.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Input, Refusals, gaps,
    mandate::{Balancer, Mandate, NO_PLUGINS},
    pause,
    size::Size,
};
use crate::{
    framework::{Cycle, Draft, NodeId, Permits, PodId, Request, some_of},
    model::{Cluster, Key, Kind, Name, Pod},
    plan::{EMPTY, MAKE_ROOM, Note, PACK, Plan, Severity},
    rearrange::{Effort, Found, Freedom, Goal, Miss, name_of},
    reason::{Cause, Reason},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Rearrangement {
    /// Leaves these nodes without workloads. With `leave_behind`, those that cannot leave are named in the
    /// plan's `kept`, and the rest move.
    Empty { nodes: Vec<Name>, leave_behind: bool, delete_emptydir_data: bool },
    /// Makes room for a pending pod, such as a VM's launcher.
    Fit(Key),
    /// Makes room for a workload that does not exist yet.
    FitSize(Size),
    /// Leaves as many nodes as it can without workloads.
    Pack,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rearranged {
    /// It has no move unless the goal is reached. Its `kept` are the workloads that stay on a node which was to
    /// be emptied or, in packing, the first of each node that keeps it in use.
    pub plan: Plan,
    pub verdict: Verdict,
    /// The nodes that were to be emptied, or that packing leaves without workloads.
    pub emptied: Vec<Name>,
    /// The node that fits the pending workload afterwards.
    pub place: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", content = "why", rename_all = "camelCase")]
pub enum Verdict {
    Reached,
    /// No sequence of moves reaches the goal now. The text follows "because".
    Impossible(String),
    /// The search found none, although there may be one.
    NoneFound(String),
}

/// Such a plan is often made ahead of its time, so a window or a pause does not bind it. It warns of them.
pub fn rearrange(input: &Input<'_>, goal: &Rearrangement) -> Rearranged {
    let mut found = rearrange_within(&input.at_any_time(), goal, Effort::FULL);
    let (plan, permits) = (&mut found.plan, Permits::new(input.facts()));
    if let Some(hold) = plan.evictions.iter().find_map(|it| permits.time_hold(input.cluster.pod(&it.pod)?)) {
        let message = format!("Not all of these moves could be made now, as {hold}");
        plan.notes.push(Note { severity: Severity::Warning, strategy: None, message });
    }
    found
}

pub(crate) fn rearrange_within(input: &Input<'_>, goal: &Rearrangement, effort: Effort) -> Rearranged {
    let imagined = if let Rearrangement::FitSize(size) = goal { size.imagine(input.cluster) } else { None };
    let mut refusals = input.refused.clone();
    if let Rearrangement::Empty { nodes, delete_emptydir_data: false, .. } = goal {
        refusals.extend(nodes.iter().flat_map(|node| keeping_data(input.cluster, node)));
    }
    let input = &input.refusing(&refusals);
    let mut draft = input.draft(None);
    for gap in gaps::find(input) {
        draft.note(Severity::Warning, None, gap);
    }
    let (paused, mandate) = (pause(input), Mandate::new(input, &draft));
    let mut planning = Planning { mandate: &mandate, draft: &mut draft, effort };
    let found = match goal {
        _ if let Some(paused) = &paused => {
            Err(Miss::proven(format_args!("all moves are paused ({})", paused.message)))
        }
        Rearrangement::Empty { nodes, leave_behind, .. } => planning.empty(nodes, *leave_behind),
        Rearrangement::Fit(key) => match input.cluster.pod(key) {
            Some(pod) => planning.fit(pod),
            None => Err(Miss::proven(format_args!("there is no pod {key}"))),
        },
        Rearrangement::FitSize(_) => imagined
            .as_ref()
            .ok_or_else(|| Miss::proven("no workload has that size"))
            .and_then(|pod| planning.fit(pod)),
        Rearrangement::Pack => planning.pack(),
    };
    let (verdict, found) = match found {
        Ok(found) => (Verdict::Reached, found),
        Err(Miss { is_proven: true, why }) => (Verdict::Impossible(why), Found::default()),
        Err(Miss { why, .. }) => (Verdict::NoneFound(why), Found::default()),
    };
    let name = |node: NodeId| draft.layout().node(node).name.clone();
    let (emptied, place) = (found.emptied.into_iter().map(name).collect(), found.place.map(name));
    Rearranged { plan: draft.finish(paused, false).0, verdict, emptied, place }
}

/// The pods of a node that kubectl drains only with `--delete-emptydir-data`. A migration loses nothing.
pub(super) fn keeping_data(cluster: &Cluster, node: &Name) -> Refusals {
    let mut refusals = Refusals::new();
    for pod in cluster.pods().filter(|pod| pod.node.as_ref() == Some(node) && !pod.runs_vm()) {
        if let Some(volume) = &pod.spec.empty_dir {
            refusals.insert(pod.uid.clone(), Cause::EmptyDir.with(format_args!("volume {volume}")));
        }
    }
    refusals
}

struct Planning<'s, 'a> {
    mandate: &'s Mandate<'s>,
    draft: &'s mut Draft<'a>,
    effort: Effort,
}

/// What the mandate says of every pod.
struct Survey<'s> {
    freedom: Vec<Freedom>,
    balancers: Vec<Option<&'s Balancer<'s>>>,
    /// Why workloads cannot leave the nodes that are to be emptied.
    pinned: BTreeMap<PodId, Reason>,
}

impl<'s, 'a> Planning<'s, 'a> {
    fn empty(&mut self, names: &[Name], leave_behind: bool) -> Result<Found, Miss> {
        let layout = self.draft.layout();
        let find = |name: &Name| {
            layout.find_node(name).ok_or_else(|| Miss::proven(format_args!("there is no node {name}")))
        };
        let mut nodes = names.iter().map(find).collect::<Result<Vec<NodeId>, _>>()?;
        nodes.sort_unstable();
        nodes.dedup();
        let is_here = |node: &Option<Name>| node.as_ref().is_some_and(|node| names.contains(node));
        let unreadable = layout
            .cluster()
            .unreadable
            .iter()
            .filter(|((kind, _), node)| *kind == Kind::Pod && is_here(node));
        if let Some(pods) = some_of(unreadable.map(|((_, key), _)| key)).filter(|_| !leave_behind) {
            return Err(Miss::proven(format_args!("the pod {pods} cannot be read")));
        }

        let goal = Goal::Empty(&nodes);
        let survey = self.survey(goal);
        survey.pinned.iter().for_each(|(id, reason)| self.keep(*id, EMPTY, reason));
        if let Some((id, reason)) = survey.pinned.first_key_value().filter(|_| !leave_behind) {
            let others = match survey.pinned.len() - 1 {
                0 => String::new(),
                more => format!(", and {more} more cannot either"),
            };
            let name = name_of(self.draft.layout().pod(*id));
            return Err(Miss::proven(format_args!("{name} cannot leave, as {reason}{others}")));
        }
        let purpose = format!("empty {}", some_of(names).unwrap_or_default());
        self.reach(goal, &survey, &purpose)
    }

    fn fit(&mut self, pod: &'a Pod) -> Result<Found, Miss> {
        let place = pod.node.as_ref().or(pod.state.nominated_to.as_ref());
        if let Some(place) = place.and_then(|name| self.draft.layout().find_node(name)) {
            return Ok(Found { place: Some(place), ..Found::default() });
        }
        let survey = self.survey(Goal::Fit(pod));
        self.reach(Goal::Fit(pod), &survey, &format!("fit {}", name_of(pod)))
    }

    fn pack(&mut self) -> Result<Found, Miss> {
        let layout = self.draft.layout();
        let nodes: Vec<NodeId> =
            self.draft.nodes.iter().copied().filter(|node| !layout.is_opaque(*node)).collect();
        let survey = self.survey(Goal::Pack(&nodes));
        let mut firsts = BTreeMap::new();
        for (id, reason) in &survey.pinned {
            firsts.entry(self.draft.layout().home(*id)).or_insert((*id, reason));
        }
        firsts.into_values().for_each(|(id, reason)| self.keep(id, PACK, reason));
        self.reach(Goal::Pack(&nodes), &survey, "pack the cluster")
    }

    fn keep(&mut self, id: PodId, strategy: &str, reason: &Reason) {
        Cycle::new(self.draft, &NO_PLUGINS, strategy.into()).keep(id, reason.clone());
    }

    /// Asks once the moves under way have landed, as each step waits for room under the caps.
    fn survey(&mut self, goal: Goal<'_, '_>) -> Survey<'s> {
        let (mandate, draft) = (self.mandate, &mut *self.draft);
        let is_moving: Vec<bool> = draft.layout().pods().map(|id| draft.layout().has_moved(id)).collect();
        let (start, mut is_leaving) =
            (draft.simulation.checkpoint(), vec![false; draft.layout().nodes().count()]);
        if let Goal::Empty(nodes) | Goal::Pack(nodes) = goal {
            nodes.iter().for_each(|node| is_leaving[node.index()] = true);
        }
        if let Goal::Empty(nodes) = goal {
            nodes.iter().for_each(|node| draft.simulation.cordon(*node));
        }
        draft.simulation.finish_all();

        let mut survey = Survey { freedom: Vec::new(), balancers: Vec::new(), pinned: BTreeMap::new() };
        for id in draft.layout().pods() {
            let (pod, node) = (draft.layout().pod(id), draft.layout().location(id));
            let is_leaving = node.is_some_and(|node| is_leaving[node.index()]);
            let balanced = |freedom| move |balancer| (freedom, Some(balancer));
            let answer = match goal {
                _ if node.is_none() || pod.fixture().is_some() => Ok((Freedom::Fixture, None)),
                _ if is_moving[id.index()] => Err(Cause::Moving.into()),
                Goal::Empty(_) if is_leaving => (mandate.check_leaving(draft, id))
                    .and_then(|()| mandate.check_somewhere(draft.layout(), id))
                    .map(|()| (Freedom::WithNode, None)),
                _ if pod.runs_vm() => mandate.balancer_of(draft, id).map(balanced(Freedom::Free)),
                _ if is_leaving => mandate.balancer_of(draft, id).map(balanced(Freedom::WithNode)),
                _ => Ok((Freedom::Pinned, None)),
            };
            let (freedom, balancer) = answer.unwrap_or_else(|reason| {
                survey.pinned.extend(is_leaving.then_some((id, reason)));
                (Freedom::Pinned, None)
            });
            survey.freedom.push(freedom);
            survey.balancers.push(balancer);
        }
        draft.simulation.rollback(start);
        survey
    }

    /// Searches, and puts the steps into the draft. `purpose` follows "to".
    fn reach(&mut self, goal: Goal<'_, 'a>, survey: &Survey<'_>, purpose: &str) -> Result<Found, Miss> {
        let (mandate, draft) = (self.mandate, &mut *self.draft);
        let (pods, nodes): (Vec<&Pod>, Vec<_>) = {
            let layout = draft.layout();
            (
                layout.pods().map(|id| layout.pod(id)).collect(),
                layout.nodes().map(|id| layout.node(id)).collect(),
            )
        };
        let allows = |id: PodId, node: NodeId| {
            mandate.allows(pods[id.index()], survey.balancers[id.index()], (node, nodes[node.index()]))
        };
        let request = Request { goal, freedom: &survey.freedom, allows: &allows, effort: self.effort };
        let found = Cycle::new(draft, &NO_PLUGINS, Name::default()).search(&request)?;

        let start = draft.simulation.checkpoint();
        found.emptied.iter().for_each(|node| draft.simulation.cordon(*node));
        for (step, moves) in (1..).zip(&found.steps) {
            draft.simulation.finish_all();
            for &(id, target) in moves {
                let home = draft.layout().home(id);
                let (node, is_emptied) = (&nodes[home.index()].name, found.emptied.contains(&home));
                let (strategy, reason) = match goal {
                    _ if !is_emptied => (MAKE_ROOM, format!("makes room on {node}, to {purpose}")),
                    Goal::Pack(_) => (PACK, format!("empties {node}, to {purpose}")),
                    _ => (EMPTY, format!("{node} is to be emptied")),
                };
                if let Err(reason) =
                    mandate.start(draft, (id, target), strategy == EMPTY, (strategy, &reason))
                {
                    draft.simulation.rollback(start);
                    draft.moves.clear();
                    let name = name_of(pods[id.index()]);
                    return Err(Miss::unproven(format_args!("{name} could not move in its turn: {reason}")));
                }
                draft.moves.last_mut().into_iter().for_each(|made| made.step = step);
            }
        }
        Ok(found)
    }
}
