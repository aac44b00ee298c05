//! What state a host is in. Only this module reads the marks that maintenance tools leave on a node.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Cluster, Effect, KUBEVIRT_NODE_LABEL, Name, Node, NodeRules, Order, RollMark, Stage, Taint};

/// The machine config operator's taint on the nodes of a pool that it has yet to update.
const UPDATE_TAINT: &str = "UpdateInProgress";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
const KUBEVIRT_DRAIN_TAINT: &str = "kubevirt.io/drain";
const DRAIN_TAINTS: [(&str, Drainer); 4] = [
    ("medik8s.io/drain", Drainer::NodeMaintenance),
    (KUBEVIRT_DRAIN_TAINT, Drainer::Taint),
    ("ToBeDeletedByClusterAutoscaler", Drainer::Autoscaler),
    ("karpenter.sh/disrupted", Drainer::Autoscaler),
];
/// Other taints that a node has only for a while: before an update, a reboot or removal, and when it is fenced.
const PASSING_TAINTS: [&str; 6] = [
    UPDATE_TAINT,
    "DeletionCandidateOfClusterAutoscaler",
    "weave.works/kured-node-reboot",
    "node.cluster.x-k8s.io/outdated-revision",
    "node.cloudprovider.kubernetes.io/shutdown",
    "medik8s.io/remediation",
];
/// A host that an update has had down for longer than this is not about to come back.
const LONGEST_REBOOT: SignedDuration = SignedDuration::from_hours(1);
/// A round in which no host has got further for this long has been left, and holds no move back.
const LONGEST_STAGE: SignedDuration = SignedDuration::from_hours(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostState {
    Ready,
    /// It will be drained later, or has someone else's `PreferNoSchedule` taint.
    Outdated,
    /// Cordoned, and no more.
    Closed,
    /// Someone has chosen it for a drain, a reboot or removal.
    Leaving,
    /// Not ready.
    Down,
}

impl HostState {
    /// Whether it can be a target, and so counts as room.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Ready | Self::Outdated)
    }

    /// Whether its workloads need another host.
    pub(crate) fn is_away(self) -> bool {
        matches!(self, Self::Down | Self::Leaving)
    }
}

impl fmt::Display for HostState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Who, other than the descheduler, has chosen a host to be drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Drainer {
    MachineConfig,
    NodeMaintenance,
    Harvester,
    Kured,
    Autoscaler,
    /// Whoever set KubeVirt's drain taint, as Harvester's upgrade does.
    Taint,
    /// Whoever cordoned it and evicts its VMs: kubectl, Cluster API and kured leave no other sign.
    #[serde(other)]
    Eviction,
}

impl fmt::Display for Drainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MachineConfig => "the machine config operator",
            Self::NodeMaintenance => "a NodeMaintenance",
            Self::Harvester => "Harvester",
            Self::Kured => "kured",
            Self::Autoscaler => "the autoscaler",
            Self::Taint => "KubeVirt's drain taint",
            Self::Eviction => "kubectl drain or a tool like it",
        })
    }
}

/// What a node's annotations say of maintenance.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Maintenance {
    pub drainer: Option<Drainer>,
    /// Its MachineConfigPool.
    pub pool: Option<Name>,
    pub update: Option<Update>,
    pub roll: Option<RollMark>,
    /// It is being deleted.
    pub is_removed: bool,
}

/// The machine config operator has chosen a node for a new configuration or image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Update {
    Working,
    /// It stays so until someone mends it.
    Degraded,
}

impl Cluster {
    /// A node's state by its own marks. A cordoned one is also `Leaving` while someone evicts its VMs, which a
    /// plan's nodes tell.
    pub fn host_state(&self, node: &Node) -> HostState {
        let Maintenance { update, is_removed, .. } = node.maintenance;
        let is_chosen = is_removed || update == Some(Update::Working) || Order::of(node).is_some();
        if !node.ready {
            HostState::Down
        } else if is_chosen || self.drainer(node).is_some() {
            HostState::Leaving
        } else if node.cordoned {
            HostState::Closed
        } else if update.is_some()
            || node.awaits_turn()
            || node.taints.iter().any(|it| it.effect == Effect::PreferNoSchedule)
        {
            HostState::Outdated
        } else {
            HostState::Ready
        }
    }

    /// Who says on the node that they are draining it.
    pub(crate) fn drainer(&self, node: &Node) -> Option<Drainer> {
        // An update that needs no reboot drains nothing, and does not cordon either.
        let by_update = node.maintenance.update.filter(|_| node.cordoned).map(|_| Drainer::MachineConfig);
        let by_taint = || node.taints.iter().find_map(|taint| self.drainer_by(taint));
        node.maintenance.drainer.or(by_update).or_else(by_taint)
    }

    fn drainer_by(&self, taint: &Taint) -> Option<Drainer> {
        let known = DRAIN_TAINTS.iter().find(|(key, _)| **key == *taint.key).map(|(_, drainer)| *drainer);
        let is_kubevirts = self.kubevirts.values().any(|it| it.drain_taint_key.as_ref() == Some(&taint.key));
        known.or(is_kubevirts.then_some(Drainer::Taint)).filter(|_| taint.effect == Effect::NoSchedule)
    }

    /// A node as it is when it is up, and nobody is at work on it.
    pub(crate) fn restored(&self, node: &Node) -> Node {
        // These tell of a node's state, and not of what it is for.
        let passes = |taint: &&Taint| {
            taint.key.starts_with("node.kubernetes.io/")
                || PASSING_TAINTS.contains(&&*taint.key)
                || self.drainer_by(taint).is_some()
        };
        // KubeVirt turns its label off on a node that is silent or cordoned.
        let mut labels = node.labels.clone();
        if labels.has(KUBEVIRT_NODE_LABEL, "false") && !self.host_state(node).is_open() {
            let turned_on = |(key, value): (&Name, &Name)| {
                (key.clone(), if **key == *KUBEVIRT_NODE_LABEL { "true".into() } else { value.clone() })
            };
            labels = node.labels.iter().map(turned_on).collect();
        }
        Node {
            labels,
            taints: node.taints.iter().filter(|taint| !passes(taint)).cloned().collect(),
            soft_taints: Vec::new(),
            cordoned: false,
            ready: true,
            down_since: None,
            maintenance: Maintenance { pool: node.maintenance.pool.clone(), ..Maintenance::default() },
            evacuate: None,
            ..node.clone()
        }
    }

    /// Whether KubeVirt would answer a cordon by migrating every VM at once, wherever it fits first.
    pub fn drains_on_cordon(&self) -> bool {
        self.kubevirts.values().any(|it| it.drain_taint_key.as_deref() == Some(CORDON_TAINT))
    }

    /// The updates that are making progress.
    pub(crate) fn updates(&self, now: Timestamp) -> Updates<'_> {
        let is_lost = |node: &Node| node.down_since.is_some_and(|it| now.duration_since(it) > LONGEST_REBOOT);
        let is_working = |node: &&Node| node.maintenance.update == Some(Update::Working) && !is_lost(node);
        let mut upgrades = self.upgrades.entries().filter(|(_, is_under_way)| **is_under_way);
        let mut stage_times = self.nodes().filter_map(|node| node.roll_mark()?.since);
        Updates {
            has_round: stage_times.any(|since| now.duration_since(since).abs() < LONGEST_STAGE),
            harvester: upgrades.next().map(|(key, _)| &key.name),
            working: self.nodes().filter(is_working).collect(),
        }
    }
}

pub(crate) struct Updates<'c> {
    /// Harvester's upgrade takes in every host.
    harvester: Option<&'c Name>,
    /// The nodes that the machine config operator is at work on.
    working: Vec<&'c Node>,
    /// Whether a round of ours is making progress.
    has_round: bool,
}

impl Updates<'_> {
    pub fn covers(&self, node: &Node) -> bool {
        self.harvester.is_some()
            || (self.has_round && node.stage().is_some())
            || self.working.iter().any(|it| it.maintenance.pool == node.maintenance.pool)
    }

    /// What is under way, if anything is.
    pub fn describe(&self) -> Option<String> {
        match (self.harvester, self.working.first()) {
            (Some(upgrade), _) => Some(format!("Harvester's upgrade {upgrade}")),
            (None, None) if self.has_round => Some("a round of maintenance".to_owned()),
            (None, node) => node.map(|node| format!("the machine config update of {}", node.name)),
        }
    }
}

impl Node {
    /// How many `PreferNoSchedule` taints, ours too, count against a pod with these rules.
    pub(crate) fn deterrents(&self, rules: &NodeRules) -> usize {
        let deters = |taint: &Taint| taint.effect == Effect::PreferNoSchedule && !rules.tolerates(taint);
        let ours = self.soft_taints.iter().filter(|soft| deters(&soft.taint()));
        self.taints.iter().filter(|taint| deters(taint)).count() + ours.count()
    }

    /// Whether a workload with these rules should rather go elsewhere. A taint that it tolerates says nothing to it.
    pub(crate) fn is_outdated_for(&self, rules: &NodeRules) -> bool {
        self.awaits_turn() || self.awaits_update() || self.deters(rules)
    }

    /// Whether it has a soft taint that is no update's, and that these rules do not tolerate.
    pub(crate) fn deters(&self, rules: &NodeRules) -> bool {
        let mut soft = self.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
        soft.any(|taint| *taint.key != *UPDATE_TAINT && !rules.tolerates(taint))
    }

    /// Whether the machine config operator has yet to finish with it.
    pub(crate) fn awaits_update(&self) -> bool {
        let is_updates =
            |taint: &Taint| taint.effect == Effect::PreferNoSchedule && *taint.key == *UPDATE_TAINT;
        self.maintenance.update.is_some() || self.taints.iter().any(is_updates)
    }

    fn awaits_turn(&self) -> bool {
        self.stage().is_some_and(|stage| stage != Stage::Done)
    }

    pub fn roll_mark(&self) -> Option<RollMark> {
        self.maintenance.roll
    }

    /// `None` unless it is in a round of maintenance.
    pub fn stage(&self) -> Option<Stage> {
        self.roll_mark().map(|mark| mark.stage)
    }
}

impl Taint {
    /// The taint that a cordon brings.
    pub(crate) fn cordon() -> Self {
        Self { key: CORDON_TAINT.into(), value: Name::default(), effect: Effect::NoSchedule }
    }

    /// The taint of a host that an update has yet to reach.
    pub(crate) fn outdated() -> Self {
        Self { key: UPDATE_TAINT.into(), value: Name::default(), effect: Effect::PreferNoSchedule }
    }

    pub(crate) fn drain() -> Self {
        Self { key: KUBEVIRT_DRAIN_TAINT.into(), value: Name::default(), effect: Effect::NoSchedule }
    }

    pub(crate) fn is_cordon(&self) -> bool {
        *self.key == *CORDON_TAINT
    }
}
