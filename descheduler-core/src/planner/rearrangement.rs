//! Plans that reach a goal which an admin names, in place of a policy's cycle.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Input, Refusals, gaps,
    headroom::{Change, Headroom},
    pause,
    size::Batch,
};
use crate::{
    framework::{Draft, Found, Leavers, Mover, NodeId, Permits, PodId, Request, some_of},
    model::{Cluster, Drained, Ground, Key, Name, Pod},
    placement::Fit,
    plan::{Move, Note, Plan, Severity, Strategy},
    rearrange::{Effort, Miss, SearchGoal},
    reason::{Cause, Reason},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Rearrangement {
    /// Leaves these nodes without workloads. With `leave_behind`, those that cannot leave are named in the
    /// plan's `kept`, and the rest move.
    Empty { nodes: Vec<Name>, leave_behind: bool, delete_emptydir_data: bool },
    /// Makes room for a pending pod, such as a VM's launcher.
    Fit(Key),
    /// Makes room for workloads that do not exist yet.
    FitSize(Batch),
    /// Leaves as many nodes as it can without workloads.
    Pack,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rearranged {
    /// It has no move unless the goal is reached. Its `kept` are the workloads that stay on a node which was to
    /// be emptied or, in packing, the first of each node that keeps it in use.
    pub plan: Plan,
    pub verdict: Feasibility,
    /// The nodes that were to be emptied, or that packing leaves without workloads.
    pub emptied: Vec<Name>,
    /// The node that fits the pending workload afterwards.
    pub place: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", content = "why", rename_all = "camelCase")]
pub enum Feasibility {
    Reached,
    /// No sequence of moves reaches the goal now. The text follows "because".
    Impossible(String),
    /// The search found none, although there may be one.
    NoneFound(String),
}

/// Such a plan is often made ahead of its time, so a window or a pause does not bind it. It warns of them.
pub fn rearrange(input: &Input<'_>, goal: &Rearrangement) -> Rearranged {
    let any_time = input.at_any_time();
    let takes_room = matches!(goal, Rearrangement::FitSize(_) | Rearrangement::Pack);
    let mut found = search(&any_time, goal, Effort::FULL, takes_room.then(|| Headroom::new(&any_time)));
    let (plan, permits) = (&mut found.plan, Permits::new(input.facts()));
    if let Some(hold) = plan.evictions.iter().find_map(|it| permits.time_hold(input.cluster.pod(&it.pod)?)) {
        let message = format!("Not all of these moves could be made now, as {hold}");
        plan.notes.push(Note::warning(message));
    }
    found
}

/// It may spend the failover reserve.
pub(crate) fn rearrange_within(input: &Input<'_>, goal: &Rearrangement, effort: Effort) -> Rearranged {
    search(input, goal, effort, None)
}

fn search(
    input: &Input<'_>,
    goal: &Rearrangement,
    effort: Effort,
    mut headroom: Option<Headroom<'_>>,
) -> Rearranged {
    let imagined =
        if let Rearrangement::FitSize(batch) = goal { batch.size.imagine(input.cluster) } else { None };
    let mut refusals = input.refused.clone();
    if let Rearrangement::Empty { nodes, delete_emptydir_data: false, .. } = goal {
        refusals.extend(keeping_data(input.cluster, nodes));
    }
    let input = &input.refusing(&refusals);
    let mut draft = input.draft(None);
    for gap in gaps::find(input) {
        draft.note(Severity::Warning, None, gap);
    }
    let (paused, start) = (pause(input), draft.simulation.checkpoint());
    let mut planning = Planning { movers: &input.policy.movers(), draft: &mut draft, effort };
    let found = match goal {
        _ if let Some(paused) = &paused => {
            Err(Miss::proven(format_args!("all moves are paused ({})", paused.message)))
        }
        Rearrangement::Empty { nodes, leave_behind, .. } => planning.empty(nodes, *leave_behind),
        Rearrangement::Fit(key) => match input.cluster.pod(key) {
            Some(pod) => planning.fit(pod),
            None => Err(Miss::proven(format_args!("there is no pod {key}"))),
        },
        Rearrangement::FitSize(batch) => imagined
            .as_ref()
            .ok_or_else(|| Miss::proven("no workload has that size"))
            .and_then(|pod| planning.fit_batch(pod, batch.count, headroom.as_mut())),
        Rearrangement::Pack => planning.pack(headroom.as_mut()),
    };
    let found = match gaps::blind_move(input.cluster, &draft.moves) {
        Some((made, why)) if found.is_ok() => {
            Err(Miss::unproven(format_args!("{} would have to move, but {why}", made.pod)))
        }
        _ => found,
    };
    if found.is_err() {
        draft.simulation.rollback(start);
        draft.moves.clear();
    }
    let (verdict, found) = match found {
        Ok(found) => (Feasibility::Reached, found),
        Err(Miss { is_proven: true, why, .. }) => (Feasibility::Impossible(why), Found::default()),
        Err(Miss { why, .. }) => (Feasibility::NoneFound(why), Found::default()),
    };
    let name = |node: NodeId| draft.layout().node(node).name.clone();
    let (emptied, place) = (found.emptied.into_iter().map(name).collect(), found.place.map(name));
    Rearranged { plan: draft.finish(paused, false).0, verdict, emptied, place }
}

/// The pods of some nodes that kubectl drains only with `--delete-emptydir-data`. A migration loses nothing.
pub(super) fn keeping_data<'n>(cluster: &Cluster, nodes: impl IntoIterator<Item = &'n Name>) -> Refusals {
    let nodes: BTreeSet<&Name> = nodes.into_iter().collect();
    let pods = cluster.pods().filter(|pod| pod.node.as_ref().is_some_and(|node| nodes.contains(node)));
    pods.filter_map(|pod| Some((pod.uid.clone(), loss_of_data(pod)?))).collect()
}

pub(super) fn loss_of_data(pod: &Pod) -> Option<Reason> {
    let volume = pod.spec.empty_dir.as_ref().filter(|_| !pod.runs_vm())?;
    Some(Cause::EmptyDir.with(format_args!("volume {volume}")))
}

pub(super) struct Planning<'s, 'a> {
    pub movers: &'s [Mover<'s>],
    pub draft: &'s mut Draft<'a>,
    pub effort: Effort,
}

impl<'s, 'a> Planning<'s, 'a> {
    pub fn empty(&mut self, names: &[Name], leave_behind: bool) -> Result<Found, Miss> {
        let layout = self.draft.layout();
        let find = |name: &Name| {
            layout.find_node(name).ok_or_else(|| Miss::proven(format_args!("there is no node {name}")))
        };
        let mut nodes = names.iter().map(find).collect::<Result<Vec<NodeId>, _>>()?;
        nodes.sort_unstable();
        nodes.dedup();
        if let Some(down) =
            some_of(nodes.iter().map(|node| layout.node(*node)).filter(|it| !it.ready).map(|it| &it.name))
        {
            return Err(Miss::proven(format_args!("{down} is down, and nothing can be moved off it")));
        }
        let unreadable = layout.cluster().unreadable_pods().filter(|(_, node)| names.contains(node));
        if let Some(pods) = some_of(unreadable.map(|(key, _)| key)).filter(|_| !leave_behind) {
            return Err(Miss::proven(format_args!("the pod {pods} cannot be read")));
        }
        let mut unseen = layout.cluster().vms_without_pod();
        unseen.retain(|vm| vm.node.as_ref().is_some_and(|node| names.contains(node)));
        if let Some(vms) = some_of(unseen.iter().map(|vm| &vm.key)) {
            return Err(Miss::proven(format_args!("VM {vms} runs there, and its pod is not in view")));
        }

        // A host pod may serve any workload of its node, so it goes only after all of them.
        let has_departures = layout.pods().any(|id| layout.has_moved(id) && nodes.contains(&layout.home(id)));
        let goal = SearchGoal::Empty(&nodes);
        let answer =
            self.draft.rearrange(&Request { leave_behind, ..self.request(goal, Ground::MakingRoom) });
        let mut occupied = BTreeSet::new();
        for (id, reason) in answer.staying {
            occupied.insert(self.draft.layout().home(id));
            self.keep(id, &Strategy::Empty, reason);
        }
        let found = answer.found?;
        self.start_steps(goal, &found, &format!("empty {}", some_of(names).unwrap_or_default()))?;
        nodes.retain(|node| !occupied.contains(node));
        self.evict_host_pods(&nodes, (found.steps.len() as u32).max(has_departures.into()));
        Ok(found)
    }

    fn fit(&mut self, pod: &'a Pod) -> Result<Found, Miss> {
        let place = pod.node.as_ref().or(pod.state.nominated_to.as_ref());
        if let Some(place) = place.and_then(|name| self.draft.layout().find_node(name)) {
            return Ok(Found { place: Some(place), ..Found::default() });
        }
        let found = self.draft.rearrange(&self.request(SearchGoal::Fit(pod), Ground::MakingRoom)).found?;
        self.start_steps(SearchGoal::Fit(pod), &found, &format!("fit {}", pod.title()))?;
        Ok(found)
    }

    /// Makes room for `count` pods like this one, beside all that needs a host already.
    fn fit_batch(
        &mut self,
        pod: &'a Pod,
        count: usize,
        headroom: Option<&mut Headroom<'_>>,
    ) -> Result<Found, Miss> {
        self.draft.hold_room_for_homeless();
        let found = if count == 1 { self.fit(pod)? } else { Found::default() };
        let places = if count == 1 { Vec::from_iter(found.place) } else { self.fit_several(pod, count)? };
        if let Some(headroom) = headroom {
            let layout = self.draft.layout();
            let ids = |made: &Move| layout.find_pod(&made.pod).zip(layout.find_node(made.target.as_ref()?));
            let moves: Vec<_> = self.draft.moves.iter().filter_map(ids).collect();
            let new_vms: Vec<_> = places.iter().map(|node| (*node, pod.requests())).collect();
            self.warn(headroom.check(Change { moves: &moves, new_vms: &new_vms, ..Change::default() })?);
        }
        Ok(found)
    }

    /// Returns the node of each.
    fn fit_several(&mut self, pod: &'a Pod, count: usize) -> Result<Vec<NodeId>, Miss> {
        let mut places = self.fill_gaps(pod, count);
        let without_moves = places.len();
        self.effort = Effort((self.effort.0 / (count - without_moves).max(1) as u64).max(Effort::LEAST.0));
        while places.len() < count {
            let placed = places.len();
            let (made, last_step) = (self.draft.moves.len(), self.draft.moves.last().map_or(0, |it| it.step));
            let found = self.fit(pod);
            self.draft.simulation.finish_all();
            let more = if found.is_ok() { self.fill_gaps(pod, count - placed) } else { Vec::new() };
            if more.is_empty() {
                let room = format!(
                    "there is room for {without_moves} now, and room was found for {placed} with moves"
                );
                // Other moves for the earlier ones might have left more room.
                let is_proven = placed == 0 && found.is_err_and(|miss| miss.is_proven);
                return Err(if is_proven {
                    Miss::proven("there is room for none")
                } else {
                    Miss::unproven(room)
                });
            }
            places.extend(more);
            self.draft.moves[made..].iter_mut().for_each(|it| it.step += last_step);
            for (moved, _) in found.iter().flat_map(|found| found.steps.iter().flatten()) {
                self.draft.simulation.pin(*moved);
            }
        }
        Ok(places)
    }

    /// Holds room for up to `most` pods like this one where there is some, and returns the node of each.
    fn fill_gaps(&mut self, pod: &'a Pod, most: usize) -> Vec<NodeId> {
        let mut places = Vec::new();
        for node in self.draft.layout().nodes() {
            while places.len() < most && Fit::pending(self.draft.layout(), pod).check(node).is_ok() {
                self.draft.simulation.hold_room(node, pod.requests());
                places.push(node);
            }
        }
        places
    }

    fn pack(&mut self, headroom: Option<&mut Headroom<'_>>) -> Result<Found, Miss> {
        let layout = self.draft.layout();
        let nodes: Vec<NodeId> =
            self.draft.nodes.iter().copied().filter(|node| !layout.is_opaque(*node)).collect();
        let answer = self.draft.rearrange(&self.request(SearchGoal::Pack(&nodes), Ground::Optional));
        let mut told = BTreeSet::new();
        for (id, reason) in answer.staying {
            if told.insert(self.draft.layout().home(id)) {
                self.keep(id, &Strategy::Pack, reason);
            }
        }
        let mut found = answer.found?;
        if let Some(headroom) = headroom {
            found = self.leave_reserve(found, headroom)?;
        }
        self.start_steps(SearchGoal::Pack(&nodes), &found, "pack the cluster")?;
        Ok(found)
    }

    /// Packs fewer nodes, until the failover reserve holds without those that are emptied.
    fn leave_reserve(&mut self, mut found: Found, headroom: &mut Headroom<'_>) -> Result<Found, Miss> {
        let most = found.emptied.len();
        while !found.emptied.is_empty() {
            let moves = found.steps.concat();
            if let Ok(warning) =
                headroom.check(Change { moves: &moves, switched_off: &found.emptied, ..Change::default() })
            {
                self.warn(warning);
                break;
            }
            let spare = headroom.spare_hosts(&found);
            found = self.draft.rearrange(&self.request(SearchGoal::Pack(&spare), Ground::Optional)).found?;
        }
        if let needed @ 1.. = most - found.emptied.len() {
            let message =
                format!("{needed} more node(s) could be emptied, but the failover reserve needs them");
            self.draft.note(Severity::Info, None, message);
        }
        Ok(found)
    }

    fn warn(&mut self, warning: Option<String>) {
        if let Some(warning) = warning {
            self.draft.note(Severity::Warning, None, warning);
        }
    }

    fn keep(&mut self, id: PodId, strategy: &Strategy, reason: Reason) {
        self.draft.keep(id, &Name::default(), strategy, reason);
    }

    /// Puts the steps into the draft. `purpose` follows "to".
    fn start_steps(&mut self, goal: SearchGoal<'_, 'a>, found: &Found, purpose: &str) -> Result<(), Miss> {
        let draft = &mut *self.draft;
        let start = draft.simulation.checkpoint();
        found.emptied.iter().for_each(|node| draft.simulation.cordon(*node));
        for (step, moves) in (1..).zip(&found.steps) {
            draft.simulation.finish_all();
            for &(id, target) in moves {
                let home = draft.layout().home(id);
                let (node, is_emptied) = (&draft.layout().node(home).name, found.emptied.contains(&home));
                let (strategy, reason) = match goal {
                    _ if !is_emptied => (Strategy::MakeRoom, format!("makes room on {node}, to {purpose}")),
                    SearchGoal::Pack(_) => (Strategy::Pack, format!("empties {node}, to {purpose}")),
                    _ => (Strategy::Empty, format!("{node} is to be emptied")),
                };
                let ground = match goal {
                    SearchGoal::Pack(_) => Ground::Optional,
                    _ if is_emptied => Ground::Leaving,
                    _ => Ground::MakingRoom,
                };
                if let Err(reason) = draft.start(id, Some(target), self.movers, ground, &strategy, &reason) {
                    draft.simulation.rollback(start);
                    draft.moves.clear();
                    let name = draft.layout().pod(id).title();
                    return Err(Miss::unproven(format_args!("{name} could not move in its turn: {reason}")));
                }
                draft.moves.last_mut().into_iter().for_each(|made| made.step = step);
            }
        }
        Ok(())
    }

    /// Evicts the pods that need no room elsewhere, in the steps after `last_step`.
    fn evict_host_pods(&mut self, nodes: &[NodeId], last_step: u32) {
        let layout = self.draft.layout();
        let mut left: Vec<PodId> = nodes.iter().flat_map(|node| layout.running_on(*node)).collect();
        left.retain(|id| layout.cluster().drained(layout.pod(*id)) == Drained::Ends);
        let mut step = last_step;
        while !left.is_empty() {
            self.draft.simulation.finish_all();
            step += 1;
            let (made_before, mut refused) = (self.draft.moves.len(), Vec::new());
            for id in left {
                let node = &self.draft.layout().node(self.draft.layout().home(id)).name;
                let reason = format!("{node} is to be emptied, and it starts on no other node");
                if let Err(reason) =
                    self.draft.start(id, None, &[], Ground::Leaving, &Strategy::Empty, &reason)
                {
                    refused.push((id, reason));
                }
            }
            self.draft.moves[made_before..].iter_mut().for_each(|made| made.step = step);
            if self.draft.moves.len() == made_before {
                return refused.into_iter().for_each(|(id, reason)| self.keep(id, &Strategy::Empty, reason));
            }
            left = refused.into_iter().map(|(id, _)| id).collect();
        }
    }

    fn request<'r>(&self, goal: SearchGoal<'r, 'a>, ground: Ground) -> Request<'r, 'a>
    where
        's: 'r,
    {
        Request {
            goal,
            leavers: Leavers::Ours,
            leave_behind: false,
            movers: self.movers,
            ground,
            effort: self.effort,
        }
    }
}
