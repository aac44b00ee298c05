//! Who may move, and when: levels, approvals, windows and a pause.

use std::{cell::Cell, collections::BTreeMap};

use foldhash::HashMap;
use jiff::SignedDuration;

use crate::{
    copy::Copies,
    framework::Facts,
    model::{AUTOMATION, Approval, Approved, Key, Kind, Level, Name, Pod},
    plan::{HeldBy, Hold, Move},
    reason::{Cause, Reason},
    timetable::TimeHolds,
};

/// Which holds a plan heeds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum HoldMode<'a> {
    #[default]
    Heed,
    /// Levels bind, but windows and a pause do not.
    AnyTime,
    /// As `Heed`, and only approved moves are made.
    Approved,
    /// Heeds every hold, but no cap. Like the next two, it serves recommendations.
    Uncapped,
    /// Only these pods may move, held or not, and each only to this target.
    Repeat(&'a BTreeMap<&'a Key, Option<Name>>),
    /// Only workloads that are held may move.
    Advise,
}

impl HoldMode<'_> {
    pub fn is_hypothetical(self) -> bool {
        matches!(self, Self::Uncapped | Self::Repeat(_) | Self::Advise)
    }
}

pub(crate) struct Permits<'a> {
    facts: Facts<'a>,
    pub hold_mode: HoldMode<'a>,
    time_holds: TimeHolds<'a>,
    pub copies: Copies<'a>,
    /// Few namespaces have a level, so this spares each pod a search among all.
    namespace_levels: HashMap<&'a Name, Level>,
    /// By pod, those that have neither expired nor been used.
    approvals: HashMap<&'a Key, Vec<&'a Approval>>,
    /// Whether a strategy has come up against a hold.
    pub were_felt: Cell<bool>,
}

impl<'a> Permits<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let Facts { guardrails, cluster, history, now, .. } = facts;
        let levels = cluster.namespaces.entries().filter_map(|(key, it)| Some((&key.name, it.level?)));
        let unreadable = cluster.unreadable_of(Kind::Namespace).map(|key| (&key.name, Level::Unreadable));
        let mut approvals = HashMap::<_, Vec<_>>::default();
        for approval in cluster.approvals().filter(|it| now < it.expires && history.use_of(it).is_none()) {
            if let Some(pod) = cluster.approved_pod(approval) {
                approvals.entry(&pod.key).or_default().push(approval);
            }
        }
        Self {
            facts,
            hold_mode: facts.hold_mode,
            time_holds: guardrails.timetable.at(cluster, now),
            copies: Copies::new(cluster, facts.usage, now),
            namespace_levels: levels.chain(unreadable).collect(),
            approvals,
            were_felt: Cell::new(false),
        }
    }

    fn written_level(&self, pod: &Pod) -> Option<Level> {
        self.facts.cluster.own_level(pod).or_else(|| self.namespace_levels.get(&pod.key.namespace).copied())
    }

    pub fn level(&self, pod: &Pod) -> Level {
        match self.written_level(pod) {
            Some(level) => level,
            None if self.risks_post_copy(pod) => Level::Manual,
            None => self.facts.guardrails.default_level,
        }
    }

    /// A post-copy migration that fails stops its VM, so someone must have said that it may move.
    fn risks_post_copy(&self, pod: &Pod) -> bool {
        let cluster = self.facts.cluster;
        cluster.vm_of(pod).is_some_and(|vm| cluster.allows_post_copy(vm))
    }

    /// Whether a workload's level lets it be recommended at all.
    pub fn check_level(&self, pod: &Pod) -> Result<(), Reason> {
        // Each of these kinds may hold what keeps it, so it stays while one is hidden.
        let cluster = self.facts.cluster;
        let of_vm = [Kind::VirtualMachine, Kind::MigrationPolicy].into_iter().filter(|_| pod.runs_vm());
        let of_namespace = [Kind::Namespace].into_iter().filter(|_| cluster.own_level(pod).is_none());
        if let Some(kind) = of_vm.chain(of_namespace).find(|kind| cluster.hides(*kind)) {
            return Err(Cause::MissingRight.with(format_args!("list and watch on {}", kind.resource())));
        }
        match self.level(pod) {
            Level::Automatic | Level::Manual => Ok(()),
            Level::Disabled => Err(Cause::Disabled.into()),
            Level::Unreadable => Err(Cause::Disabled.with(format_args!("its {AUTOMATION} cannot be read"))),
        }
    }

    /// The latest approval for this very pod, on the node that it is on.
    pub fn approval(&self, pod: &Pod) -> Option<&'a Approval> {
        let (approvals, node) = (self.approvals.get(&pod.key)?, pod.node.as_deref()?);
        let is_for_it = |it: &&Approval| match &it.subject {
            Approved::Move { id, .. } => *id == Move::id_of(pod, node, it.target.as_deref()),
            Approved::Vm(_) => true,
        };
        let approval = approvals.iter().copied().filter(is_for_it).max_by_key(|approval| approval.created);
        approval.filter(|_| self.level(pod) == Level::Manual)
    }

    /// The approvals that could still be used, each with its pod.
    pub fn open_approvals(&self) -> impl Iterator<Item = (&'a Pod, &'a Approval)> {
        let pods = self.approvals.keys().filter_map(|key| self.facts.cluster.pod(key));
        pods.filter(|pod| !pod.terminating).filter_map(|pod| Some((pod, self.approval(pod)?)))
    }

    /// The window or the pause that keeps a workload now.
    pub fn time_hold(&self, pod: &Pod) -> Option<Hold> {
        if self.time_holds.is_blank() {
            return None;
        }
        let lasts = self.copies.estimate(pod).map_or(SignedDuration::ZERO, |copy| copy.lasts);
        self.time_holds.hold(self.facts.cluster, pod, lasts)
    }

    pub fn check_copy(&self, pod: &Pod) -> Result<(), Reason> {
        self.copies.estimate(pod).and_then(|copy| copy.failure).map_or(Ok(()), Err)
    }

    pub fn lacks_approval(&self, pod: &Pod, target: Option<&str>) -> bool {
        self.level(pod) == Level::Manual && self.approval(pod).is_none_or(|it| !it.allows(target))
    }

    /// What holds a move that would otherwise be made.
    pub fn hold(&self, pod: &Pod, target: Option<&str>) -> Option<Hold> {
        let why = if self.written_level(pod).is_none() && self.risks_post_copy(pod) {
            "it needs approval, as post-copy is allowed and a failed migration would stop it"
        } else {
            "it needs approval"
        };
        let unapproved = || Hold { held_by: HeldBy::Level, why: why.to_owned(), until: None };
        self.time_hold(pod).or_else(|| self.lacks_approval(pod, target).then(unapproved))
    }

    /// Whether there is a window or a pause, and it counts.
    pub fn heeds_any_time(&self) -> bool {
        !self.time_holds.is_blank()
            && matches!(self.hold_mode, HoldMode::Heed | HoldMode::Approved | HoldMode::Uncapped)
    }

    pub fn check_time(&self, pod: &Pod) -> Result<(), Reason> {
        self.heeds_any_time().then(|| self.time_hold(pod)).flatten().map_or(Ok(()), |hold| {
            self.were_felt.set(true);
            Err(if hold.held_by == HeldBy::Pause { Cause::Paused } else { Cause::Window }.with(hold))
        })
    }

    /// Whether a workload may move now, at least to one target.
    pub fn check_holds(&self, pod: &Pod) -> Result<(), Reason> {
        self.check_time(pod)?;
        match (self.hold_mode, self.level(pod)) {
            (HoldMode::Repeat(_) | HoldMode::Advise, _) => Ok(()),
            (_, Level::Manual) => {
                self.were_felt.set(true);
                self.approval(pod).map(drop).ok_or_else(|| Cause::Manual.into())
            }
            (HoldMode::Approved, _) => Err(Cause::OutOfScope.with("this early cycle is for approved moves")),
            _ => Ok(()),
        }
    }

    /// Whether a workload that has passed [`Self::check_holds`] may go to this target.
    pub fn check_target(&self, pod: &Pod, target: Option<&str>) -> Result<(), Reason> {
        let may_go = match self.hold_mode {
            HoldMode::Heed | HoldMode::Approved | HoldMode::AnyTime | HoldMode::Uncapped => {
                !self.lacks_approval(pod, target)
            }
            HoldMode::Repeat(moves) => moves.get(&pod.key).is_some_and(|only| only.as_deref() == target),
            HoldMode::Advise => self.is_restricted(pod),
        };
        if may_go { Ok(()) } else { Err(Cause::Manual.with("another target was approved")) }
    }

    /// The one node to which a VM may be aimed, if there is only one.
    pub fn only_target(&self, pod: &Pod) -> Option<&'a Name> {
        let target = match self.hold_mode {
            _ if !pod.runs_vm() => return None,
            HoldMode::Heed | HoldMode::Approved | HoldMode::AnyTime | HoldMode::Uncapped => {
                &self.approval(pod)?.target
            }
            HoldMode::Repeat(moves) => moves.get(&pod.key)?,
            HoldMode::Advise => return None,
        };
        target.as_ref()
    }

    /// Whether a level, a window or a pause has a say in this workload's move.
    pub fn is_restricted(&self, pod: &Pod) -> bool {
        self.level(pod) == Level::Manual || self.time_hold(pod).is_some()
    }

    /// A quick look, for which a cluster that uses none of this pays little.
    pub fn may_restrict_any(&self) -> bool {
        let (cluster, manual) = (self.facts.cluster, Some(Level::Manual));
        !self.time_holds.is_blank()
            || self.facts.guardrails.default_level == Level::Manual
            || self.namespace_levels.values().any(|level| *level == Level::Manual)
            || cluster.machines.values().any(|machine| machine.level == manual)
            || cluster.vms().any(|vm| vm.level == manual || cluster.allows_post_copy(vm))
            || cluster.pods().any(|pod| pod.marks.level == manual)
    }
}
