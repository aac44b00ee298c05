//! What really happened, to set beside a replay.

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{GIB, Landing, Replay, ReplayError, ReplayedMove, playback::Playback, score::Scorer};
use crate::{
    duration::after,
    model::{Cluster, Key, Name, Pod, Vm},
    planner::Input,
};

/// From `time` on, a VM ran on `node`.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    pub time: Timestamp,
    pub vm: Key,
    pub node: Name,
    pub by: Arrived,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrived {
    /// It was there before the replay begins.
    Earlier,
    Start,
    /// A migration off a cordoned host.
    Drain,
    Migration,
}

/// Today's cluster with each VM at rest on the node of its first arrival, as if it had been there since
/// well before `from`.
pub fn rewind(cluster: &Cluster, arrivals: &[Arrival], from: Timestamp) -> Cluster {
    let (mut earlier, launchers) = (cluster.clone(), launchers(cluster));
    let long_ago = after(from, SignedDuration::from_hours(-24));
    for pod in cluster.pods().filter(|pod| pod.runs_vm()) {
        if pod.vm().and_then(|vm| launchers.get(&vm)) == Some(&pod.key) {
            let [created, started] = [pod.created, pod.started].map(|time| time.min(Some(long_ago)));
            earlier.put_pod(Pod { created, started, ..pod.clone() });
        } else {
            earlier.remove_pod(&pod.key);
        }
    }
    for vm in cluster.vms() {
        earlier.put_vm(Vm { evacuating_from: None, last_migration: None, ..vm.clone() });
    }
    earlier.migrations = Default::default();
    let mut first = HashMap::default();
    for arrival in arrivals {
        first.entry(&arrival.vm).or_insert(arrival);
    }
    first.into_values().for_each(|arrival| drop(relocate(&mut earlier, &launchers, arrival)));
    earlier
}

/// Scores the VMs' real whereabouts as [`replay`](super::replay) scores a policy's. `input.cluster` must be
/// rewound, and `arrivals` in order of time.
pub fn recount(input: &Input<'_>, from: Timestamp, arrivals: &[Arrival]) -> Result<Replay, ReplayError> {
    let playback = Playback::new(input.usage, input.now, from)?;
    let (mut cluster, launchers) = (input.cluster.clone(), launchers(input.cluster));
    let mut scorer = Scorer::new(&cluster, input.policy.guardrails.limits.cpu);
    let (to, mut now, mut moves, mut arrivals) =
        (playback.end(), from, Vec::new(), arrivals.iter().peekable());
    let mut placements = Vec::new();
    while now < to {
        while let Some(arrival) = arrivals.next_if(|arrival| arrival.time <= now) {
            if matches!(arrival.by, Arrived::Start | Arrived::Drain) {
                let (vm, target, drained) =
                    (arrival.vm.clone(), arrival.node.clone(), arrival.by == Arrived::Drain);
                placements.push(Landing { time: now, vm, target, drained });
            }
            let left =
                relocate(&mut cluster, &launchers, arrival).filter(|_| arrival.by == Arrived::Migration);
            moves.extend(left.and_then(|pod| {
                Some(ReplayedMove {
                    time: now,
                    vm: Some(arrival.vm.clone()),
                    gib: playback.memory(&pod, now) / GIB,
                    pod: pod.key,
                    node: pod.node?,
                    target: arrival.node.clone(),
                    reason: String::new(),
                })
            }));
        }
        let next = after(now, SignedDuration::from_secs(playback.step));
        scorer.add(&cluster, &playback, now, next);
        now = next;
    }
    Ok(Replay {
        from,
        to,
        cycles: 0,
        score: scorer.finish(&moves),
        moves,
        placements,
        notes: Default::default(),
    })
}

/// The pod in which each VM runs.
fn launchers(cluster: &Cluster) -> HashMap<Key, Key> {
    let runs = |pod: &Pod| {
        let vm = cluster.vm_of(pod)?;
        (pod.runs_vm() && !pod.is_finished() && vm.node == pod.node)
            .then(|| (vm.key.clone(), pod.key.clone()))
    };
    cluster.pods().filter_map(runs).collect()
}

/// Returns the VM's launcher as it was before.
fn relocate(cluster: &mut Cluster, launchers: &HashMap<Key, Key>, arrival: &Arrival) -> Option<Pod> {
    let (vm, pod) = (cluster.vm(&arrival.vm)?.clone(), cluster.pod(launchers.get(&arrival.vm)?)?.clone());
    let node = Some(arrival.node.clone());
    cluster.put_vm(Vm { node: node.clone(), ..vm });
    cluster.put_pod(Pod { node, ..pod.clone() });
    Some(pod)
}
