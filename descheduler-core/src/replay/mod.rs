//! What a policy would have done over recorded load: the real planner and executor, on a simulated clock.

mod actual;
mod events;
mod life;
mod playback;
mod score;

use std::{borrow::Cow, collections::BTreeMap};

pub use actual::{Arrival, Arrived, recount, rewind};
pub use events::{Event, EventKind, Events, HostEvent};
use jiff::{SignedDuration, Timestamp};
pub use life::Landing;
pub use score::{HostLoad, Score};
use serde::Serialize;

use self::{life::Life, playback::Playback, score::Scorer};
use crate::{
    duration::after,
    executor::{Answer, Attempt, Executor, Next},
    model::{Cluster, Key, Name, Node, Pod, Vm},
    plan::{Move, Plan, Severity},
    planner::{Input, plan_moves},
    record::History,
    simulation::{Scenario, Simulation},
    strict::Problem,
};

/// A year of cycles five minutes apart.
const MAX_CYCLES: i64 = 105_408;
/// Pods and nodes, times cycles. That is a week of 10,000 with cycles five minutes apart.
const MAX_WORK: i64 = 10_000 * 2016;
const GIB: f64 = (1 << 30) as f64;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    pub from: Timestamp,
    pub to: Timestamp,
    pub cycles: usize,
    pub moves: Vec<ReplayedMove>,
    /// In order.
    pub placements: Vec<Landing>,
    #[serde(flatten)]
    pub score: Score,
    /// Each warning and pause, with the number of cycles that had it.
    pub notes: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayedMove {
    pub time: Timestamp,
    /// `None` for an ordinary pod.
    pub vm: Option<Key>,
    pub pod: Key,
    pub node: Name,
    pub target: Name,
    /// The memory that a migration copied.
    pub gib: f64,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("the usage has no samples with a stepSeconds, so there is nothing to replay")]
    NoSamples,
    #[error("the replay would start at {from}, but the usage reaches only from {first} to {last}")]
    OutOfRange { from: Timestamp, first: Timestamp, last: Timestamp },
    #[error("the interval must be a second or more, and give at most {MAX_CYCLES} cycles")]
    Interval,
    #[error("{0}")]
    Events(Problem),
    #[error(
        "{cycles} cycles are too many for {size} pods and nodes; start later or lengthen the interval, \
         for at most {most}"
    )]
    TooLarge { cycles: i64, size: i64, most: i64 },
}

/// What a replay plays.
#[derive(Clone, Copy)]
pub struct Script<'a> {
    pub from: Timestamp,
    pub interval: SignedDuration,
    pub events: &'a Events,
    /// Whether we choose the host of a VM that starts or is drained.
    pub places: bool,
}

/// Returns the number of cycles, unless they would take too long.
pub fn check_replay_size(
    cluster: &Cluster,
    span: SignedDuration,
    interval: SignedDuration,
) -> Result<usize, ReplayError> {
    let (span, seconds) = (span.as_secs().max(1), interval.as_secs());
    if seconds < 1 || span / seconds > MAX_CYCLES {
        return Err(ReplayError::Interval);
    }
    let (cycles, size) = ((span - 1) / seconds + 1, (cluster.pods.len() + cluster.nodes.len()) as i64);
    let most = MAX_WORK / size.max(1);
    if cycles > most { Err(ReplayError::TooLarge { cycles, size, most }) } else { Ok(cycles as usize) }
}

/// Starts from the placement in `input.cluster`, and runs a cycle at `from` and after each interval up to the
/// end of `input.usage`. Each sees only the samples up to its own time, and its moves land before the next.
/// An event happens just before the first cycle that is not earlier.
/// `progress` hears how many cycles are done, and of how many.
pub fn replay(
    input: &Input<'_>,
    Script { from, interval, events, places }: Script<'_>,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Replay, ReplayError> {
    let mut recording = Cow::Borrowed(input.usage);
    let is_unmeasured =
        |pod: &&Pod| input.cluster.waits_to_start(pod) && input.usage.of_workload(pod).is_none();
    if input.cluster.pods().any(|pod| is_unmeasured(&pod)) {
        recording.to_mut().suppose_requests(input.cluster.pods().filter(is_unmeasured));
    }
    let mut playback = Playback::new(&recording, input.now, from)?;
    let to = playback.end();
    let cycles = check_replay_size(input.cluster, to.duration_since(from), interval)?;
    let mut scorer = Scorer::new(input.cluster, input.policy.guardrails.limits.cpu);
    let mut scenario = Scenario { cluster: as_at(input.cluster, from), history: History::default() };
    // Today's pause and approvals say nothing about last week.
    let mut policy = input.policy.clone();
    policy.guardrails.timetable.forget_pause();
    (scenario.cluster.switches, scenario.cluster.approvals) = Default::default();
    let in_order = events.in_order(input.cluster, from).map_err(ReplayError::Events)?;
    let mut to_come = &in_order[..];
    let mut life = Life::new(&policy, places, input.cluster, scenario, &events.off);
    let (mut moves, mut notes, mut now) = (Vec::new(), BTreeMap::new(), from);
    for cycle in 0..cycles {
        cordon_silent_nodes(&mut life.scenario.cluster, &life.hosts, &playback, now);
        let (usage, due) = (playback.advance(now), to_come.partition_point(|event| event.time <= now));
        life.happen(&to_come[..due], usage, now);
        to_come = &to_come[due..];
        let seen = Input::new(&policy, &life.scenario.cluster, usage, &life.scenario.history, now);
        let plan = plan_moves(&seen);
        let warnings =
            plan.notes.iter().filter(|note| note.severity > Severity::Info).map(|note| &note.message);
        for message in
            warnings.chain(plan.paused.iter().map(|pause| &pause.message)).chain(&life.notes.take())
        {
            *notes.entry(message.clone()).or_default() += 1;
        }
        if !plan.evictions.is_empty() || !plan.in_flight.is_empty() {
            let (made, landed) = carry_out(plan, &seen);
            moves.extend(made.into_iter().filter_map(|made| {
                let pod = landed.cluster.pod(&made.pod)?;
                let bytes = made.vm().map_or(0.0, |_| playback.memory(pod, now));
                let (vm, target, gib) = (made.vm(), pod.node.clone()?, bytes / GIB);
                Some(ReplayedMove {
                    time: now,
                    vm,
                    pod: made.pod,
                    node: made.node,
                    target,
                    gib,
                    reason: made.reason,
                })
            }));
            life.scenario = landed;
        }
        life.start_pending(now);
        let next = after(now, SignedDuration::from_secs(interval.as_secs()));
        scorer.add(&life.scenario.cluster, &playback, now, next);
        now = next;
        progress(cycle + 1, cycles);
    }
    Ok(Replay { from, to, cycles, score: scorer.finish(&moves), moves, placements: life.landings, notes })
}

/// A node that was down, or had not joined yet, would otherwise look like the idlest target.
fn cordon_silent_nodes(cluster: &mut Cluster, original: &Cluster, playback: &Playback<'_>, now: Timestamp) {
    for node in original.nodes() {
        let cordoned = node.cordoned || playback.is_silent(&node.name, now);
        if let Some(node) = cluster.node(&node.name).filter(|node| node.cordoned != cordoned).cloned() {
            cluster.put_node(Node { cordoned, ..node });
        }
    }
}

/// The moves that the executor sends if the API takes each, and the cluster once they have landed.
fn carry_out(plan: Plan, seen: &Input<'_>) -> (Vec<Move>, Scenario) {
    let (mut executor, mut history) = (Executor::new(plan, seen.cluster), seen.history.clone());
    loop {
        match executor.next(&Input::new(seen.policy, seen.cluster, seen.usage, &history, seen.now)) {
            Next::Send(planned) => {
                let answer = if planned.method.migrates() { Answer::Migrating } else { Answer::Evicted };
                let attempt = Attempt::new(answer, planned.method, seen.now);
                executor.answered(&attempt, &mut history, seen.now);
            }
            Next::Taint(_) | Next::Skip(..) => {}
            // A later step is for the next cycle to plan again.
            Next::AwaitLanding | Next::BackOff { .. } | Next::Done { .. } => break,
        }
    }
    let landed = Simulation::new(seen.cluster, &history, seen.now).into_scenario(&history, &[], seen.now);
    (executor.made().cloned().collect(), landed)
}

/// The cluster without the migrations that came after `time`, which would rest their VMs for all of the replay.
fn as_at(cluster: &Cluster, time: Timestamp) -> Cluster {
    let mut earlier = cluster.clone();
    let is_later = |ended: Option<Timestamp>| ended.is_some_and(|ended| ended > time);
    for vm in cluster.vms().filter(|vm| vm.last_migration.as_ref().is_some_and(|last| is_later(last.ended))) {
        earlier.put_vm(Vm { last_migration: None, ..vm.clone() });
    }
    for migration in
        cluster.migrations.values().filter(|it| it.is_finished() && is_later(it.ended.or(it.created)))
    {
        earlier.migrations.remove(&migration.key);
    }
    earlier
}
