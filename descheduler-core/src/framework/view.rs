use std::cell::OnceCell;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use crate::{
    history::{History, Outcome},
    layout::Budgets,
    model::{Cluster, Migration, MigrationPhase, Name, Vm},
    plan::Workload,
};

/// The cluster as it was when the cycle began.
pub struct View<'a> {
    pub cluster: &'a Cluster,
    pub history: &'a History,
    pub now: Timestamp,
    pub(crate) budgets: Budgets<'a>,
    replicas: OnceCell<HashMap<&'a Name, usize>>,
    migrations: OnceCell<HashMap<(&'a str, &'a str), Vec<&'a Migration>>>,
    landings: OnceCell<HashMap<&'a Workload, Vec<Timestamp>>>,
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

    /// How often a VM has migrated within `window`, whoever moved it.
    pub(crate) fn recent_migrations(&self, vm: &Vm, window: SignedDuration) -> usize {
        let recent = |ended: &Timestamp| self.age(*ended) <= window;
        // KubeVirt keeps five finished migrations and we know only our own, so each is a lower bound.
        let succeeded =
            self.migrations_of(vm).into_iter().filter(|found| found.phase == MigrationPhase::Succeeded);
        let listed = succeeded.filter_map(|found| found.ended.or(found.created)).filter(recent).count();
        let last = vm.last_migration.iter().filter_map(|last| last.ended).filter(recent).count();
        listed.max(last).max(self.recent_landings(&Workload::of_vm(&vm.key), window))
    }

    /// How often we have moved a workload within `window`.
    pub(crate) fn recent_landings(&self, workload: &Workload, window: SignedDuration) -> usize {
        let landings = self.landings.get_or_init(|| {
            let mut landings = HashMap::<_, Vec<_>>::default();
            for record in self.history.records() {
                if matches!(record.outcome, Outcome::Landed { .. }) {
                    landings.entry(&record.made.workload).or_default().extend(record.ended);
                }
            }
            landings
        });
        landings
            .get(workload)
            .map_or(0, |times| times.iter().filter(|ended| self.age(**ended) <= window).count())
    }
}
