//! One moment of the cluster and the descheduler, which every open page shares.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use descheduler_core::model::{Approval, Key, Level, Name};
use descheduler_core::plan::{Evacuation, Hold, Move, NodeDrain, Plan, Recommendation};
use descheduler_core::preview::{Inventory, inventory};
use descheduler_core::record::Logbook;

use super::feed::{Findings, Home, Stored};
use crate::measure::Source;
use crate::report::Situation;

pub struct Scene {
    pub version: i64,
    pub situation: Situation,
    pub inventory: Inventory,
    /// Those that have VMs.
    pub namespaces: BTreeSet<Name>,
    pub plan: Option<Arc<Plan>>,
    pub stored: Arc<Stored>,
    pub home: Option<Home>,
    pub prometheus: Option<Source>,
    pub problem: Option<String>,
    /// Why the view of the cluster may be out of date.
    pub doubt: Option<String>,
    pub is_saved: bool,
    pub is_one_namespace: bool,
    logbook: OnceLock<Logbook>,
}

impl Scene {
    pub fn new(version: i64, situation: Situation, findings: Findings, stored: Arc<Stored>) -> Self {
        let Findings { plan, prometheus, home, problem, is_one_namespace, .. } = findings;
        let inventory = inventory(&situation.input());
        let namespaces = inventory.vms.iter().map(|vm| vm.key.namespace.clone()).collect();
        Self {
            version,
            situation,
            inventory,
            namespaces,
            plan,
            stored,
            home,
            prometheus,
            problem,
            doubt: None,
            is_saved: false,
            is_one_namespace,
            logbook: OnceLock::new(),
        }
    }

    pub fn status_name(&self) -> Option<&Key> {
        self.home.as_ref()?.status.as_ref()
    }

    /// With the migrations that others began, which are all that is known where none is stored.
    pub fn logbook(&self) -> &Logbook {
        let cluster = &self.situation.cluster;
        self.logbook.get_or_init(|| match &self.stored.logbook {
            Some(stored) => stored.clone().with_present(cluster),
            None => Logbook::of_migrations(cluster, self.situation.now),
        })
    }

    pub fn is_automatic(&self) -> bool {
        self.home.as_ref().is_some_and(|home| home.is_automatic)
    }

    pub fn is_measured(&self) -> bool {
        self.inventory.hosts.iter().any(|host| host.used.is_some())
    }

    /// What holds every move.
    pub fn hold(&self) -> Option<Hold> {
        self.situation.settings.policy.standstill(&self.situation.cluster, self.situation.now)
    }

    /// The installed descheduler's own where they are known, as only those can be approved.
    pub fn recommendations(&self) -> impl Iterator<Item = &Recommendation> {
        let published = self.stored.status.last_cycle.as_ref().map(|cycle| &cycle.recommendations);
        let all = published.or(self.plan.as_ref().map(|plan| &plan.recommendations));
        let is_allowed = |planned: &Move| self.level_of(planned).is_none_or(|level| level < Level::Disabled);
        all.into_iter()
            .flatten()
            .filter(move |it| self.is_still_to_make(&it.planned) && is_allowed(&it.planned))
    }

    /// The moves that nothing holds back but, perhaps, the mode.
    pub fn planned(&self) -> impl Iterator<Item = &Move> {
        let all = self.plan.iter().flat_map(|plan| &plan.evictions);
        all.filter(|planned| self.is_still_to_make(planned))
    }

    pub fn approvals_of<'s>(&'s self, planned: &'s Move) -> impl Iterator<Item = &'s Approval> {
        let approvals = self.situation.cluster.approvals();
        approvals.filter(|approval| planned.is_approved_by(approval) && self.situation.now < approval.expires)
    }

    /// An approval that the last cycle saw may have been withdrawn since.
    pub fn waits_for_approval(&self, recommended: &Recommendation) -> bool {
        let is_manual =
            recommended.needs_approval || self.level_of(&recommended.planned) == Some(Level::Manual);
        is_manual && self.approvals_of(&recommended.planned).next().is_none()
    }

    /// As the installed descheduler reports them, or else as we see them.
    pub fn evacuations(&self) -> &[Evacuation] {
        match &self.plan {
            Some(plan) if self.stored.status.evacuations.is_empty() => &plan.evacuations,
            _ => &self.stored.status.evacuations,
        }
    }

    pub fn drains(&self) -> &[NodeDrain] {
        match &self.plan {
            Some(plan) if self.stored.status.drains.is_empty() => &plan.drains,
            _ => &self.stored.status.drains,
        }
    }

    fn level_of(&self, planned: &Move) -> Option<Level> {
        Some(self.inventory.vm(&planned.vm()?)?.level)
    }

    /// A plan may be minutes older than the view.
    fn is_still_to_make(&self, planned: &Move) -> bool {
        let pod = self.situation.cluster.pod(&planned.pod);
        let vm = planned.vm().and_then(|key| self.inventory.vm(&key));
        pod.is_some_and(|pod| pod.uid == planned.uid && !pod.terminating)
            && vm.is_none_or(|vm| vm.migration.is_none() && vm.node.as_ref() == Some(&planned.node))
    }
}
