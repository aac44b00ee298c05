//! The choices whose pods the scheduler has not bound yet. They outlive the placer that made them.

use std::collections::HashMap;
use std::time::Instant;

use descheduler_core::model::{Name, Pod};
use descheduler_core::placing::{Booking, Placement};

use super::review::MIGRATION_UID;

/// One start or migration of a VM. Its launcher has no name yet when we are asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub vm_uid: Name,
    pub migration_uid: Option<Name>,
}

#[derive(Clone)]
pub struct PendingChoice {
    /// Counts up from 1.
    pub number: u64,
    pub launch: Launch,
    pub placement: Placement,
    pub made: Instant,
}

/// It holds one entry for a VM at most, so no caller can make it larger than the cluster.
#[derive(Default)]
pub struct Ledger {
    by_vm: HashMap<Name, PendingChoice>,
    last_number: u64,
}

impl Launch {
    pub fn of(pod: &Pod) -> Option<Self> {
        Some(Self { vm_uid: pod.owner()?.uid.clone(), migration_uid: pod.labels.get(MIGRATION_UID).cloned() })
    }
}

impl Ledger {
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    pub fn has(&self, launch: &Launch) -> bool {
        self.by_vm.get(&launch.vm_uid).is_some_and(|entry| entry.launch == *launch)
    }

    pub fn add(&mut self, launch: Launch, placement: Placement) {
        self.last_number += 1;
        let entry = PendingChoice { number: self.last_number, launch, placement, made: Instant::now() };
        self.by_vm.insert(entry.launch.vm_uid.clone(), entry);
    }

    pub fn remove(&mut self, entry: &PendingChoice) {
        if self.has(&entry.launch) {
            self.by_vm.remove(&entry.launch.vm_uid);
        }
    }

    /// The oldest first.
    pub fn entries(&self) -> Vec<PendingChoice> {
        self.entries_after(0)
    }

    pub fn bookings_after(&self, number: u64) -> impl Iterator<Item = Booking> + use<> {
        self.entries_after(number).into_iter().map(|entry| entry.placement.booking)
    }

    fn entries_after(&self, number: u64) -> Vec<PendingChoice> {
        let mut entries: Vec<_> = self.by_vm.values().filter(|it| it.number > number).cloned().collect();
        entries.sort_by_key(|entry| entry.number);
        entries
    }
}
