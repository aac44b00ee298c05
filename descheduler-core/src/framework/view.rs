use std::cell::OnceCell;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use crate::{
    layout::Budgets,
    model::{Cluster, Ground, Migration, MigrationPhase, Name, Pod, Vm},
    plan::{Strategy, Workload},
    record::{History, Outcome, Record},
};

/// KubeVirt's clock is not ours.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(5);

/// The cluster as it was when the cycle began.
pub struct View<'a> {
    pub cluster: &'a Cluster,
    pub history: &'a History,
    pub now: Timestamp,
    pub(crate) budgets: Budgets<'a>,
    replicas: OnceCell<HashMap<&'a Name, usize>>,
    migrations: OnceCell<HashMap<(&'a str, &'a str), Vec<&'a Migration>>>,
    landings: OnceCell<HashMap<&'a Workload, Vec<&'a Record>>>,
}

impl<'a> View<'a> {
    pub(crate) fn new(cluster: &'a Cluster, history: &'a History, now: Timestamp) -> Self {
        Self {
            cluster,
            history,
            now,
            budgets: Budgets::new(cluster),
            replicas: OnceCell::new(),
            migrations: OnceCell::new(),
            landings: OnceCell::new(),
        }
    }

    /// The time since `then`.
    pub fn age(&self, then: Timestamp) -> SignedDuration {
        self.now.duration_since(then)
    }

    /// How many pods the owner with this UID has, not counting terminating ones.
    pub fn replicas(&self, owner: &Name) -> usize {
        let replicas = self.replicas.get_or_init(|| {
            let mut replicas = HashMap::default();
            for owner in self.cluster.pods().filter(|pod| !pod.terminating).flat_map(|pod| pod.owners.iter())
            {
                *replicas.entry(&owner.uid).or_default() += 1;
            }
            replicas
        });
        replicas.get(owner).copied().unwrap_or(0)
    }

    pub(crate) fn migrations_of(&self, vm: &Vm) -> Vec<&'a Migration> {
        let by_vm = self.migrations.get_or_init(|| {
            let mut by_vm = HashMap::<_, Vec<_>>::default();
            for migration in self.cluster.migrations.values() {
                by_vm.entry((&*migration.key.namespace, &*migration.vm)).or_default().push(migration);
            }
            by_vm
        });
        by_vm.get(&(&*vm.key.namespace, &*vm.key.name)).cloned().unwrap_or_default()
    }

    /// Whether a strategy's last move is so recent that the scheduler may not have tried its pod again.
    pub(crate) fn has_lately_made_room(&self, strategy: &Strategy) -> bool {
        self.has_moved_within(strategy, SignedDuration::from_mins(10))
    }

    /// Whether a strategy's move is under way, or has freed room that the scheduler is about to use.
    pub(crate) fn is_making_room(&self, strategy: &Strategy) -> bool {
        self.has_moved_within(strategy, SignedDuration::from_secs(15))
    }

    fn has_moved_within(&self, strategy: &Strategy, span: SignedDuration) -> bool {
        let mut records = self.history.records().iter();
        records.any(|it| it.made.strategy == *strategy && it.ended.is_none_or(|ended| self.age(ended) < span))
    }

    /// Room is made step after step, so under a policy without a cooldown only this ends a loop.
    pub(crate) fn has_made_room_enough(&self, pod: &Pod) -> bool {
        const MOST: usize = 3;
        const SPAN: SignedDuration = SignedDuration::from_mins(10);
        let counts = |record: &&&Record| {
            record.made.ground() == Ground::MakingRoom
                && record.ended.is_some_and(|ended| self.age(ended) < SPAN)
        };
        self.landings_of(&pod.workload()).iter().filter(counts).count() >= MOST
    }

    /// The ground of a VM's last migration, as far as we know it.
    pub(crate) fn last_ground(&self, vm: &Vm) -> Option<Ground> {
        let last = vm.last_migration.as_ref()?;
        if let Some(record) = self.record_of(vm, last.ended?) {
            return Some(record.made.ground());
        }
        let is_last = |found: &&Migration| last.migration_uid.as_ref() == Some(&found.uid);
        self.migrations_of(vm).into_iter().find(is_last)?.ground
    }

    /// Our record of the migration that ended at this time.
    fn record_of(&self, vm: &Vm, ended: Timestamp) -> Option<&'a Record> {
        let spans = |record: &&Record| {
            let seen = record.ended.is_some_and(|seen| ended.duration_since(seen) <= CLOCK_SLACK);
            seen && record.started.duration_since(ended) <= CLOCK_SLACK
        };
        self.landings_of(&Workload::of_vm(&vm.key)).iter().copied().rfind(spans)
    }

    /// How often a VM has migrated within `window` and since it started, whoever moved it. Maintenance does not count.
    pub(crate) fn recent_migrations(&self, vm: &Vm, window: SignedDuration) -> usize {
        let lifetime = vm.created.map(|created| self.age(created)).filter(|age| !age.is_negative());
        let window = lifetime.map_or(window, |lifetime| lifetime.min(window));
        let counts = |ended: Option<Timestamp>, ground: Option<Ground>| {
            ended.filter(|ended| self.age(*ended) <= window).is_some_and(|ended| {
                let ground = self.record_of(vm, ended).map(|record| record.made.ground()).or(ground);
                !ground.is_some_and(Ground::is_maintenance)
            })
        };
        // KubeVirt keeps five finished migrations and we know only our own, so each is a lower bound.
        let succeeded =
            self.migrations_of(vm).into_iter().filter(|found| found.phase == MigrationPhase::Succeeded);
        let listed = succeeded.filter(|found| counts(found.ended.or(found.created), found.ground)).count();
        let last = vm.last_migration.iter().filter(|last| counts(last.ended, self.last_ground(vm))).count();
        listed.max(last).max(self.recent_landings(&Workload::of_vm(&vm.key), window))
    }

    /// How often we have moved a workload within `window`, other than for maintenance.
    pub(crate) fn recent_landings(&self, workload: &Workload, window: SignedDuration) -> usize {
        let is_recent = |record: &&&Record| record.ended.is_some_and(|ended| self.age(ended) <= window);
        let recent = self.landings_of(workload).iter().filter(is_recent);
        recent.filter(|record| !record.made.ground().is_maintenance()).count()
    }

    fn landings_of(&self, workload: &Workload) -> &[&'a Record] {
        let landings = self.landings.get_or_init(|| {
            let mut landings = HashMap::<_, Vec<_>>::default();
            for record in self.history.records() {
                if matches!(record.outcome, Outcome::Landed { .. }) {
                    landings.entry(&record.made.workload).or_default().push(record);
                }
            }
            landings
        });
        landings.get(workload).map_or(&[], Vec::as_slice)
    }
}
