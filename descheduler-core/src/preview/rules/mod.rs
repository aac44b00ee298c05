//! Every placement rule on a VM: whom it binds, whether it holds, and what will be done.

mod audit;
mod rule;

use std::collections::BTreeSet;

use foldhash::HashMap;
pub use rule::RuleKind;
use serde::Serialize;

use self::audit::Audit;
use crate::{
    layout::Layout,
    model::{Cluster, Key, Kind, Name, Rules},
    plan::{Move, Plan},
    planner::Input,
    plugins::MEND_VMS,
    reason::Reason,
    status::{BrokenRules, MAX_LISTED},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleBook {
    /// Broken ones first, and required before preferred.
    pub rules: Vec<RuleReport>,
    /// The resources that could not be read, and may hold more rules.
    pub unseen: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleReport {
    pub kind: RuleKind,
    pub is_required: bool,
    /// It follows a VM's name, as in `must run on hosts with licence=db`.
    pub words: String,
    /// The running VMs that it binds.
    pub vms: Vec<Key>,
    pub broken: Vec<Violation>,
    /// Those whose host lacks the label by which it tells hosts apart, so that it may or may not hold.
    pub unchecked: Vec<Key>,
    /// Why it is probably not what its author meant.
    pub matches_nothing: Option<String>,
    /// The running VMs that have it only in their template, and that it does not bind yet.
    pub only_in_template: Vec<Key>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub vm: Key,
    pub pod: Key,
    pub node: Name,
    pub why: String,
    pub remedy: Remedy,
}

/// What the descheduler does about a violation.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Remedy {
    Moves {
        target: Option<Name>,
    },
    UnderWay,
    /// The move of another VM that breaks the same rule comes first, and may be enough.
    OtherMoves {
        vm: Key,
    },
    Waits {
        target: Option<Name>,
        why: String,
    },
    Kept {
        reason: Reason,
    },
    Paused {
        why: String,
    },
    /// The policy has no strategy that mends VMs' rules.
    NoStrategy,
    NotChosen,
}

impl RuleBook {
    /// Leaves only the VMs of one namespace.
    pub fn narrow(&mut self, namespace: &str) {
        for rule in &mut self.rules {
            rule.vms.retain(|vm| *vm.namespace == *namespace);
            rule.only_in_template.retain(|vm| *vm.namespace == *namespace);
            rule.unchecked.retain(|vm| *vm.namespace == *namespace);
            rule.broken.retain(|it| *it.vm.namespace == *namespace);
        }
        self.rules.retain(|rule| !rule.vms.is_empty() || !rule.only_in_template.is_empty());
    }

    /// The VMs for which a required rule cannot be checked.
    pub fn unchecked(&self) -> BTreeSet<&Key> {
        self.rules.iter().filter(|rule| rule.is_required).flat_map(|rule| &rule.unchecked).collect()
    }

    pub fn broken_required(&self) -> impl Iterator<Item = &RuleReport> {
        self.rules.iter().filter(|rule| rule.is_required && !rule.broken.is_empty())
    }
}

/// `plan` is the one that is made of `input`.
pub fn rules(input: &Input<'_>, plan: &Plan) -> RuleBook {
    let mut book = read(input.cluster, |_| true);
    let fates = fates(plan);
    let mends = input.policy.pipelines.iter().flat_map(|it| &it.balance).any(|(name, _)| **name == *MEND_VMS);
    let otherwise = match &plan.paused {
        Some(pause) => Remedy::Paused { why: pause.message.clone() },
        None if mends => Remedy::NotChosen,
        None => Remedy::NoStrategy,
    };
    for rule in &mut book.rules {
        for violation in &mut rule.broken {
            let is_flying = plan.in_flight.iter().any(|flight| {
                (&flight.workload.namespace, &flight.workload.name)
                    == (&violation.vm.namespace, &violation.vm.name)
                    && flight.node == violation.node
            });
            let fate = fates.get(&violation.pod).unwrap_or(&otherwise);
            violation.remedy = if is_flying { Remedy::UnderWay } else { fate.clone() };
        }
        let is_moving = |it: &&Violation| {
            matches!(it.remedy, Remedy::Moves { .. } | Remedy::UnderWay | Remedy::Waits { .. })
        };
        let mover = rule.broken.iter().find(is_moving).map(|it| it.vm.clone());
        if let Some(vm) = mover.filter(|_| rule.kind >= RuleKind::Apart) {
            for violation in rule.broken.iter_mut().filter(|it| it.remedy == Remedy::NotChosen) {
                violation.remedy = Remedy::OtherMoves { vm: vm.clone() };
            }
        }
    }
    book
}

/// For the status. `None` in a cluster without VMs, or while they cannot be read.
pub fn broken_rules(cluster: &Cluster) -> Option<BrokenRules> {
    cluster.vms().next()?;
    let book = read(cluster, |rule| rule.is_required());
    let violations = || book.broken_required().flat_map(|rule| rule.broken.iter().map(move |it| (rule, it)));
    let describe = |(rule, it): (&RuleReport, &Violation)| {
        let mut line = format!("{} {}, but {}", it.vm, rule.words, it.why);
        line.truncate(line.floor_char_boundary(500));
        line
    };
    Some(BrokenRules {
        vms: violations().map(|(_, it)| &it.vm).collect::<BTreeSet<_>>().len(),
        first: violations().take(MAX_LISTED).map(describe).collect(),
        unreadable: cluster.unreadable_of(Kind::VirtualMachineInstance).count() + book.unchecked().len(),
    })
}

pub(super) fn words_of(rules: &Rules) -> Vec<String> {
    rule::Rule::all_of(rules).iter().map(ToString::to_string).collect()
}

/// With no remedies yet.
fn read(cluster: &Cluster, is_wanted: fn(rule::Rule<'_>) -> bool) -> RuleBook {
    let layout = Layout::new(cluster);
    let mut rules = Audit::of(&layout, is_wanted).reports();
    rules.sort_by_cached_key(|rule| {
        (rule.broken.is_empty(), !rule.is_required, rule.kind, rule.words.clone())
    });
    let is_unseen = |kind: &Kind| cluster.hides(*kind) || cluster.unreadable_of(*kind).next().is_some();
    let unseen = [Kind::VirtualMachineInstance, Kind::VirtualMachine].into_iter().filter(is_unseen);
    RuleBook { rules, unseen: unseen.map(|kind| kind.resource().to_string()).collect() }
}

/// By pod.
fn fates(plan: &Plan) -> HashMap<&Key, Remedy> {
    let mut fates = HashMap::default();
    fates.extend(plan.kept.iter().map(|kept| (&kept.pod, Remedy::Kept { reason: kept.reason.clone() })));
    for held in &plan.recommendations {
        let Move { pod, target, .. } = &held.planned;
        fates.insert(pod, Remedy::Waits { target: target.clone(), why: held.hold.to_string() });
    }
    fates
        .extend(plan.evictions.iter().map(|made| (&made.pod, Remedy::Moves { target: made.target.clone() })));
    fates
}
