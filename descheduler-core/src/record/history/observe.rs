//! Reads the outcome of each pending move off the cluster.

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};

use super::{History, LONGEST_BACKOFF, Outcome, Record};
use crate::{
    duration::after,
    model::{Cluster, Key, Kind, Migration, MigrationPhase, Name, Pod, VM_KIND, Vm},
};

/// How long the cluster may take to show that a move was asked for. The API server ends a request in one minute.
const START_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// How long an evicted pod's replacement may take to be placed.
const REPLACEMENT_PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// Timestamps in the cluster have whole seconds, and come from another clock.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);
/// KubeVirt retries an evacuation for ever; we give up after this many failures.
const EVACUATION_ATTEMPTS: usize = 2;

/// A migration of ours that holds a slot and is getting nowhere.
#[derive(Clone, Debug, PartialEq)]
pub struct Stuck {
    pub record: Record,
    pub vm: Key,
    /// Set if the VM's evacuation mark must be cancelled first, or KubeVirt would only try again.
    pub evacuating_from: Option<Name>,
    /// The unfinished migrations to delete, by key and UID. They are all ours.
    pub migrations: Vec<(Key, Name)>,
    pub why: String,
}

impl Record {
    /// Whether to count it as under way although the cluster may not show that yet.
    pub(crate) fn is_assumed(&self, now: Timestamp) -> bool {
        // Of a background handler other than KubeVirt we know nothing, so it gets the longer wait.
        let unknown_handler = self.made.method.migrates() && !self.is_for_vm();
        let patience = if unknown_handler { REPLACEMENT_PATIENCE } else { START_PATIENCE };
        self.outcome == Outcome::Requested && now < after(self.started, patience)
    }

    fn is_for_vm(&self) -> bool {
        self.made.method.migrates() && &*self.made.workload.kind == VM_KIND
    }

    pub(super) fn preceded(&self, time: Option<Timestamp>) -> bool {
        time.is_some_and(|time| after(time, CLOCK_SLACK) >= self.started)
    }

    /// The migrations that this move gave rise to.
    fn migrations<'c>(&'c self, cluster: &'c Cluster, vm: &'c Vm) -> impl Iterator<Item = &'c Migration> {
        cluster.migrations_of(&vm.key).filter(|migration| match &self.migration {
            Some(ours) => migration.key.name == *ours,
            None => migration.is_evacuation() && self.preceded(migration.created),
        })
    }

    fn vm_outcome(&self, cluster: &Cluster, now: Timestamp) -> Outcome {
        let Some(key) = self.made.vm() else { return Outcome::Gone };
        let mut unreadable_migrations = cluster.unreadable_of(Kind::VirtualMachineInstanceMigration);
        if cluster.unreadable_of(Kind::VirtualMachineInstance).any(|vm| *vm == key)
            || self
                .migration
                .as_ref()
                .is_some_and(|ours| unreadable_migrations.any(|it| *it == key.sibling(ours)))
        {
            return self.outcome.clone();
        }
        let Some(vm) = cluster.vm(&key) else { return Outcome::Gone };
        let failure = vm.last_migration.as_ref().filter(|last| last.failed && self.preceded(last.ended));
        if !vm.running {
            let why = "the migration failed, and the VM no longer runs".to_owned();
            return failure.map_or(Outcome::Gone, |_| Outcome::Failed { why });
        }
        if let Some(node) = vm.node.clone().filter(|node| *node != self.made.node) {
            return Outcome::Landed { node };
        }
        let any = |phase| self.migrations(cluster, vm).any(|migration| migration.phase == phase);
        let marked = self.migration.is_none() && vm.evacuating_from.is_some();
        // VMs and migrations come through separate watches, so a success may show before the new node.
        let landing = any(MigrationPhase::Succeeded)
            && cluster.pod(&self.made.pod).is_some_and(|pod| pod.uid == self.made.uid && !pod.is_finished());
        if marked
            || vm.is_copying()
            || landing
            || any(MigrationPhase::Waiting)
            || any(MigrationPhase::Running)
        {
            return Outcome::Moving;
        }
        let why = if let Some(reason) = failure.and_then(|last| last.failure_reason.as_ref()) {
            format!("the migration failed: {reason}")
        } else if failure.is_some() || any(MigrationPhase::Failed) {
            "the migration failed".to_owned()
        } else if self.outcome == Outcome::Moving {
            "the migration was cancelled".to_owned()
        } else if self.is_assumed(now) {
            return Outcome::Requested;
        } else {
            "the migration never began".to_owned()
        };
        Outcome::failed(&why)
    }

    /// The outcome of an eviction whose replacement has not been placed.
    fn waiting_outcome(&self, cluster: &Cluster, unplaced: bool, now: Timestamp) -> Outcome {
        let survivor =
            cluster.pod(&self.made.pod).filter(|pod| pod.uid == self.made.uid && !pod.is_finished());
        match survivor {
            Some(pod) if pod.terminating || pod.marks.evicting_in_background => Outcome::Moving,
            Some(_) if self.is_assumed(now) => Outcome::Requested,
            Some(_) => Outcome::failed("the pod was not evicted"),
            None if !self.made.is_replaced() => Outcome::Gone,
            None if now < after(self.started, REPLACEMENT_PATIENCE) => Outcome::Moving,
            None if unplaced => Outcome::failed("its replacement found no node"),
            None => Outcome::Gone,
        }
    }
}

impl History {
    /// Brings pending moves up to date with a cluster that has synced, and returns those that ended.
    pub fn observe(&mut self, cluster: &Cluster, now: Timestamp) -> Vec<Record> {
        self.backoffs.retain(|backoff| after(backoff.until, LONGEST_BACKOFF) > now);
        // A time that a wrong clock stored must not hold a cap or a workload until it comes.
        self.moves.iter_mut().for_each(|record| record.started = record.started.min(now));
        let latest = after(now, LONGEST_BACKOFF);
        self.backoffs.iter_mut().for_each(|backoff| backoff.until = backoff.until.min(latest));
        self.overflow.take_if(|overflow| after(overflow.until, LONGEST_BACKOFF) <= now);
        self.overflow.iter_mut().for_each(|overflow| overflow.until = overflow.until.min(latest));
        let pending: Vec<usize> =
            (0..self.moves.len()).filter(|index| self.moves[*index].outcome.is_pending()).collect();
        let (vms, pods): (Vec<_>, Vec<_>) =
            pending.into_iter().partition(|index| self.moves[*index].is_for_vm());
        let mut outcomes = self.eviction_outcomes(&pods, cluster, now);
        if !cluster.hides(Kind::VirtualMachineInstance) {
            outcomes.extend(vms.into_iter().map(|index| (index, self.moves[index].vm_outcome(cluster, now))));
        }
        let mut ended = Vec::new();
        for (index, outcome) in outcomes {
            if outcome.is_pending() {
                self.moves[index].outcome = outcome;
            } else {
                ended.push(self.settle(index, outcome, now));
            }
        }
        self.forget_ended();
        ended
    }

    fn eviction_outcomes(
        &mut self,
        pending: &[usize],
        cluster: &Cluster,
        now: Timestamp,
    ) -> Vec<(usize, Outcome)> {
        let Some(first) = pending.iter().map(|index| &self.moves[*index]).min_by_key(|record| record.started)
        else {
            return Vec::new();
        };
        let spoken_for: HashSet<&Name> = self
            .moves
            .iter()
            .flat_map(|record| record.replacement.iter().chain([&record.made.uid]))
            .collect();
        let mut newcomers = HashMap::<_, Vec<&Pod>>::default();
        for pod in cluster.pods().filter(|pod| first.preceded(pod.created) && !spoken_for.contains(&pod.uid))
        {
            newcomers.entry(pod.workload()).or_default().push(pod);
        }

        // Replicas are alike, so a node that lost one and gained one is where it was. Those pair up first.
        let mut outcomes = Vec::new();
        for same_node in [true, false] {
            for &index in pending {
                let record = &mut self.moves[index];
                let Some(pods) =
                    newcomers.get_mut(&record.made.workload).filter(|_| record.replacement.is_none())
                else {
                    continue;
                };
                let replaces = |pod: &&Pod| {
                    record.preceded(pod.created)
                        && !record.bystanders.contains(&pod.uid)
                        && pod.node.as_ref().is_some_and(|node| (*node == record.made.node) == same_node)
                };
                if let Some(pod) = pods.iter().position(replaces).map(|position| pods.swap_remove(position)) {
                    record.replacement = Some(pod.uid.clone());
                    let elsewhere = pod.node.clone().filter(|_| !same_node);
                    outcomes
                        .push((index, elsewhere.map_or(Outcome::CameBack, |node| Outcome::Landed { node })));
                }
            }
        }
        for &index in pending.iter().filter(|index| self.moves[**index].replacement.is_none()) {
            let record = &self.moves[index];
            let unplaced = newcomers
                .get(&record.made.workload)
                .is_some_and(|pods| pods.iter().any(|pod| pod.node.is_none()));
            outcomes.push((index, record.waiting_outcome(cluster, unplaced, now)));
        }
        outcomes
    }

    /// Our migrations that have not begun to copy within `patience`, or that keep failing.
    /// One that is copying is left to KubeVirt's own timeouts.
    pub fn stuck(&self, cluster: &Cluster, now: Timestamp, patience: SignedDuration) -> Vec<Stuck> {
        let judge = |record: &Record| {
            let vm =
                cluster.vm(&record.made.vm()?).filter(|vm| vm.node.as_ref() == Some(&record.made.node))?;
            let count =
                |phase| record.migrations(cluster, vm).filter(|migration| migration.phase == phase).count();
            let evacuating_from = vm.evacuating_from.clone().filter(|_| record.migration.is_none());
            // A drain wants this evacuation as much as we did, so it is no longer ours to cancel.
            let draining = evacuating_from.is_some()
                && cluster
                    .node(&record.made.node)
                    .is_some_and(|node| node.cordoned || cluster.drainer(node).is_some());
            let waiting = evacuating_from.is_some() || count(MigrationPhase::Waiting) > 0;
            if draining
                || !waiting
                || vm.is_copying()
                || count(MigrationPhase::Running) + count(MigrationPhase::Succeeded) > 0
            {
                return None;
            }
            let why = match count(MigrationPhase::Failed) {
                failures @ EVACUATION_ATTEMPTS.. => format!("the migration failed {failures} times"),
                _ if now < after(record.started, patience) => return None,
                _ => format!("the migration did not begin within {patience:#}"),
            };
            let unfinished = record.migrations(cluster, vm).filter(|migration| !migration.is_finished());
            let migrations =
                unfinished.map(|migration| (migration.key.clone(), migration.uid.clone())).collect();
            Some(Stuck { record: record.clone(), vm: vm.key.clone(), evacuating_from, migrations, why })
        };
        self.moves
            .iter()
            .filter(|record| record.outcome.is_pending() && record.is_for_vm())
            .filter_map(judge)
            .collect()
    }
}
