//! The migrations that others began, as KubeVirt's own objects tell of them.

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};

use super::{Entry, FOLLOWED_FOR, Logbook, Origin, identity};
use crate::{
    duration::after,
    model::{Cluster, Dimensions, Ground, Initiator, Key, Migration, MigrationPhase, Name},
    plan::{Method, Move, Strategy, Workload},
    record::{Outcome, Record},
};

/// The API keeps whole seconds, by another clock than ours.
const SLACK: SignedDuration = SignedDuration::from_secs(5);

impl Logbook {
    /// All that the cluster itself still shows, for someone who cannot read the stored logbook.
    pub fn of_migrations(cluster: &Cluster, now: Timestamp) -> Self {
        let mut entries: Vec<Entry> =
            cluster.migrations.values().filter_map(|it| entry(it, cluster)).collect();
        entries.sort_by(|a, b| identity(&a.record).cmp(&identity(&b.record)));
        Self { since: entries.first().map_or(now, |first| first.record.started), is_full: false, entries }
    }

    /// Adds others' migrations that have ended, and who approved our own moves. It may be repeated.
    pub fn adopt_migrations(&mut self, cluster: &Cluster) {
        self.adopt_those(cluster, Migration::is_finished);
        for entry in self.entries.iter_mut().filter(|entry| entry.approver.is_none()) {
            let Origin::Approved(name) = &entry.origin else { continue };
            // A later approval may have the same name.
            let approval =
                cluster.approvals().find(|it| it.key.name == *name && it.created <= entry.record.started);
            entry.approver = approval.and_then(|it| it.status.approved_by.as_deref()).map(Name::from);
        }
    }

    /// Adds those under way too. Nothing would fill in their end, so this is for a copy that is only shown.
    pub fn with_present(mut self, cluster: &Cluster) -> Self {
        self.adopt_migrations(cluster);
        self.adopt_those(cluster, |migration| !migration.is_finished());
        self
    }

    fn adopt_those(&mut self, cluster: &Cluster, is_wanted: fn(&Migration) -> bool) {
        let known: HashSet<Name> = self.entries.iter().map(|entry| entry.record.made.uid.clone()).collect();
        for migration in cluster.migrations.values() {
            if migration.initiator != Initiator::Descheduler
                && is_wanted(migration)
                && (started(migration) >= Some(self.since) || !migration.is_finished())
                && !known.contains(&migration.uid)
            {
                self.entries.extend(entry(migration, cluster));
            }
        }
        self.entries.sort_by(|a, b| identity(&a.record).cmp(&identity(&b.record)));
        self.drop_answers_to_our_evictions();
    }

    /// KubeVirt answers our eviction of a VM with a migration that looks like any drain's.
    fn drop_answers_to_our_evictions(&mut self) {
        let mut evictions = HashMap::<Key, Vec<(Timestamp, Timestamp)>>::default();
        for Entry { record, origin, .. } in &self.entries {
            if let Some(vm) =
                record.made.vm().filter(|_| origin.is_ours() && record.made.method == Method::Evacuate)
            {
                let end = record.ended.unwrap_or(after(record.started, FOLLOWED_FOR));
                evictions.entry(vm).or_default().push((record.started, end));
            }
        }
        self.entries.retain(|Entry { record, origin, .. }| {
            let is_within = |(from, to): &(Timestamp, Timestamp)| {
                from.duration_since(record.started) <= SLACK && record.started <= *to
            };
            let ours = record.made.vm().and_then(|vm| evictions.get(&vm));
            *origin != Origin::Drain || !ours.is_some_and(|times| times.iter().any(is_within))
        });
    }
}

/// When its copy began or, if none did, when it was asked for.
fn started(migration: &Migration) -> Option<Timestamp> {
    migration.state.as_ref().and_then(|state| state.started).or(migration.created)
}

fn ours(ground: Option<Ground>) -> &'static str {
    match ground {
        Some(Ground::Leaving) => "its host was being emptied",
        Some(Ground::MakingRoom) => "it made room for another workload",
        Some(Ground::RequiredRule) => "a required rule was broken",
        Some(Ground::Overload) => "its host was overloaded",
        Some(Ground::Optional) | None => "the descheduler found a better host for it",
    }
}

fn entry(migration: &Migration, cluster: &Cluster) -> Option<Entry> {
    let key = migration.key.sibling(&migration.vm);
    let vm = cluster.vm(&key);
    // KubeVirt copies the state from the VM to the migration only some time after that has ended.
    let on_vm = vm
        .and_then(|vm| vm.last_migration.as_ref())
        .filter(|it| it.migration_uid.as_ref() == Some(&migration.uid));
    let state = on_vm.or(migration.state.as_deref()).cloned().unwrap_or_default();
    let (origin, reason) = match migration.initiator {
        Initiator::Descheduler => (Origin::Automatic, ours(migration.ground)),
        Initiator::Eviction => (Origin::Drain, "it was evicted from its node, as by a drain"),
        Initiator::WorkloadUpdate => (Origin::WorkloadUpdate, "KubeVirt was updated, or the VM was resized"),
        Initiator::Person => (Origin::Person, "a person, or a tool of theirs, asked for it"),
    };
    let outcome = match migration.phase {
        MigrationPhase::Succeeded => Outcome::Landed { node: state.target_node.clone()? },
        MigrationPhase::Failed => {
            Outcome::failed(state.failure_reason.as_deref().unwrap_or("the migration failed"))
        }
        MigrationPhase::Running | MigrationPhase::Waiting => Outcome::Moving,
    };
    let has_stayed = migration.phase != MigrationPhase::Succeeded;
    let made = Move {
        id: Name::default(),
        step: 0,
        pod: key.sibling(state.source_pod.as_ref().unwrap_or(&key.name)),
        uid: migration.uid.clone(),
        workload: Workload::of_vm(&key),
        node: state.source_node.or_else(|| vm.filter(|_| has_stayed)?.node.clone()).unwrap_or_default(),
        target: state.target_node,
        method: if origin == Origin::Drain { Method::Evacuate } else { Method::Migrate },
        finished: false,
        loses_local_data: false,
        profile: Name::default(),
        strategy: Strategy::Plugin("KubeVirt".into()),
        ground: migration.ground.or(Some(Ground::Optional)),
        reason: reason.to_owned(),
        approval: None,
    };
    let ended = migration.ended.filter(|_| migration.is_finished());
    let record =
        Record::seen(made, migration.key.name.clone(), state.started.or(migration.created)?, outcome, ended);
    Some(Entry { origin, size: vm.and_then(Dimensions::of_vm), ..Entry::bare(&record) })
}
