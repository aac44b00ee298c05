//! Rehearses a round of maintenance: each host is emptied on the cluster that the turns before it left.

mod hosts;
mod order;
mod rehearsal;
mod strain;

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde::Serialize;

pub use self::hosts::{Hosts, MaxUnavailable, Pool};
use self::{hosts::Queue, rehearsal::Rehearsal};
use super::{Input, Refusals, gaps, pause, rearrangement::loss_of_data};
use crate::{
    duration::after,
    framework::{Facts, Permits},
    load::Goal,
    model::{Key, Name, Node, Stage},
    plan::{Move, Note, Workload},
    reason::{Cause, Reason},
};

/// What a round is to be like.
#[derive(Clone, Debug, PartialEq)]
pub struct RollRequest {
    pub hosts: Hosts,
    /// How many hosts a turn takes. A pool has its own limit.
    pub at_once: usize,
    pub delete_emptydir_data: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Roll {
    pub turns: Vec<Turn>,
    /// Of the whole round. The turns after a blocked one are rehearsed with the blocker left where it is.
    pub blockers: Vec<Blocker>,
    /// The hosts that have had their turn in a round or an update that is under way.
    pub done: Vec<Name>,
    /// How many VMs are on the hosts that have a turn.
    pub vms: usize,
    /// The other hosts have room for the workloads of any so many hosts of the round, as they are now.
    pub spare_hosts: usize,
    /// What becomes of the hosts of the last turn, which end empty.
    pub afterwards: String,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub nodes: Vec<Name>,
    /// How long its moves should take. The patch comes on top.
    pub seconds: u64,
    pub evictions: Vec<Move>,
    /// The busiest of the hosts that remain.
    pub peak: Option<PeakLoad>,
    pub failure: Survival,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PeakLoad {
    pub node: Name,
    /// Of its CPU, now or at the busiest time that is on record. Unless it `is_measured`, of its requests for CPU
    /// or memory.
    pub percent: f64,
    pub is_measured: bool,
    pub is_over_limit: bool,
}

/// Whether there is room to restart the workloads of a host that fails during a turn.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", content = "nodes", rename_all = "camelCase")]
pub enum Survival {
    Survived,
    /// No fatal failure was found, but some pods are not in view.
    NotProven,
    /// Not if these hosts fail.
    NotSurvived(Vec<Name>),
}

/// Something that keeps a round from finishing.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocker {
    pub node: Option<Name>,
    pub workload: Option<Workload>,
    pub pod: Option<Key>,
    pub cause: Option<Cause>,
    pub why: String,
    pub remedy: String,
    /// Whether somebody has to step in. A round waits for any other, such as a disruption budget.
    pub lasts: bool,
}

impl Blocker {
    fn of_round(why: impl ToString, remedy: &str) -> Self {
        let (why, remedy) = (why.to_string(), remedy.to_owned());
        Self { node: None, workload: None, pod: None, cause: None, why, remedy, lasts: true }
    }

    fn of_host(node: &Name, reason: &Reason) -> Self {
        let cause = reason.cause;
        let blocker = Self::of_round(reason, cause.remedy());
        Self { node: Some(node.clone()), cause: Some(cause), lasts: cause.lasts(), ..blocker }
    }
}

impl Roll {
    pub fn moves(&self) -> impl Iterator<Item = &Move> + Clone {
        self.turns.iter().flat_map(|turn| &turn.evictions)
    }

    pub fn seconds(&self) -> u64 {
        self.turns.iter().map(|turn| turn.seconds).sum()
    }

    fn warn(&mut self, message: String) {
        self.notes.push(Note::warning(message));
    }
}

/// A window or a pause does not bind the rehearsal, which warns of them. The error says why no host can be chosen.
pub fn roll(input: &Input<'_>, request: &RollRequest) -> Result<Roll, String> {
    roll_observed(input, request, &mut |_, _| true)
}

/// Before each turn `goes_on` is told how many hosts have had theirs, and of how many. It can call the rest off.
pub fn roll_observed(
    input: &Input<'_>,
    request: &RollRequest,
    goes_on: &mut dyn FnMut(usize, usize) -> bool,
) -> Result<Roll, String> {
    let queue = Queue::of(input.cluster, request)?;
    let mut refusals = Refusals::new();
    // The machine config operator deletes that data unasked.
    if !request.delete_emptydir_data && !queue.is_pool {
        refusals.extend(input.cluster.pods().filter_map(|pod| Some((pod.uid.clone(), loss_of_data(pod)?))));
    }
    let at_any_time = input.at_any_time().refusing(&refusals);
    let mut roll = Rehearsal::new(&at_any_time, queue).run(goes_on).ok_or("the rehearsal was cancelled")?;

    if let Some(paused) = pause(input) {
        let why = format!("all moves are paused ({})", paused.message);
        roll.blockers.insert(0, Blocker::of_round(why, "Mend that first."));
    }
    gaps::find(input).into_iter().for_each(|gap| roll.warn(gap));
    if let Some(warning) = first_hold(input, &roll) {
        roll.warn(warning);
    }
    roll.blockers.extend(drains_under_way(input, request));
    let blind = gaps::blind_move(input.cluster, roll.moves()).map(|(made, why)| Blocker {
        workload: Some(made.workload.clone()),
        pod: Some(made.pod.clone()),
        ..Blocker::of_host(&made.node, &why)
    });
    roll.blockers.extend(blind);
    roll.afterwards = afterwards(input).to_owned();
    Ok(roll)
}

/// The first window or pause that the round would come up against, if no patch took any time.
fn first_hold(input: &Input<'_>, roll: &Roll) -> Option<String> {
    if input.policy.guardrails.timetable.at(input.cluster, input.now).is_blank() {
        return None;
    }
    let mut now = input.now;
    for (index, turn) in roll.turns.iter().enumerate() {
        let permits = Permits::new(Facts { now, ..input.facts() });
        if let Some(hold) =
            turn.evictions.iter().find_map(|made| permits.time_hold(input.cluster.pod(&made.pod)?))
        {
            let when = if index == 0 { "now".to_owned() } else { format!("in turn {}", index + 1) };
            return Some(format!("Not all of these moves could be made {when}, as {hold}"));
        }
        now = after(now, SignedDuration::from_secs(turn.seconds.try_into().unwrap_or(i64::MAX)));
    }
    None
}

/// The rehearsal keeps no room for someone else's drain. A pool's own is part of its update.
fn drains_under_way(input: &Input<'_>, request: &RollRequest) -> Vec<Blocker> {
    let cluster = input.cluster;
    let with_vms: BTreeSet<&Name> = cluster.vms().filter_map(|vm| vm.node.as_ref()).collect();
    let is_foreign = |node: &&Node| match &request.hosts {
        Hosts::Pool(pool) => node.maintenance.pool.as_ref() != Some(&pool.name),
        _ => node.stage() <= Some(Stage::Pending),
    };
    let hosts = cluster.nodes().filter(|node| node.ready && with_vms.contains(&node.name)).filter(is_foreign);
    hosts
        .filter_map(|node| Some(Blocker::of_host(&node.name, &Cause::Draining.with(cluster.drainer(node)?))))
        .collect()
}

fn afterwards(input: &Input<'_>) -> &'static str {
    let guardrails = &input.policy.guardrails;
    match guardrails.balancer.as_ref().map(|_| guardrails.limits.goal) {
        Some(Goal::Contention) => "The goal Contention moves VMs there only to relieve a busy host.",
        Some(Goal::Evenness) => "The goal Evenness moves VMs there until the load is even.",
        Some(Goal::Packing) => "The goal Packing moves no VM there while the other hosts will do.",
        None => "The round moves nothing back, and leaves that to the policy and the scheduler.",
    }
}
