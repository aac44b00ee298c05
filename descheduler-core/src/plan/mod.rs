//! What one cycle decided. A [`Plan`] is a value: it can be shown, saved and carried out later.

mod help;
mod nodes;

use std::{collections::BTreeMap, fmt, ops::Deref};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::{
    help::{DrainState, NodeDrain, StuckVm, VmWithoutRoom},
    nodes::{Basis, Class, LoadLimits, NodeReport, NodeShares, TaintChange},
};
pub use crate::model::{Ground, node::SoftTaint, pod::Workload};
use crate::{
    model::{Approval, ApprovalState, Approved, Dimensions, Key, Name, Pod},
    reason::{Cause, Reason},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The format of a saved plan; see [`Plan::VERSION`].
    pub version: u32,
    pub time: Timestamp,
    /// Set when nothing may be done at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<Pause>,
    /// Every move, migrations too, in the order in which to make them.
    pub evictions: Vec<Move>,
    /// Moves that only a level, a window or a pause holds back. Nothing else in the plan counts on them.
    #[serde(default)]
    pub recommendations: Vec<Recommendation>,
    /// The cycle's nodes, by name.
    #[serde(default)]
    pub nodes: Vec<NodeReport>,
    /// Soft taints to change before the moves.
    #[serde(default)]
    pub taints: Vec<TaintChange>,
    /// Pods that a strategy would have moved, by name.
    #[serde(default)]
    pub kept: Vec<Kept>,
    /// Moves that were under way before this cycle, whoever began them.
    #[serde(default)]
    pub in_flight: Vec<Flight>,
    #[serde(default)]
    pub notes: Vec<Note>,
    /// The nodes that an admin has asked to be emptied, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evacuations: Vec<Evacuation>,
    /// The nodes that someone else is draining, and that still have VMs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drains: Vec<NodeDrain>,
    /// By name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vms_without_room: Vec<VmWithoutRoom>,
    /// The update for which optional moves wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<String>,
    /// Under the goal `Packing`, the hosts without VMs that could all be switched off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spare_nodes: Vec<Name>,
    /// Set if the policy has `failoverHosts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
}

/// Whether the cluster would survive the loss of some hosts, before the plan's moves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failover {
    /// How many may fail.
    pub hosts: u32,
    /// A loss that it would not survive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
    /// Why it is not known to hold, although no such loss was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unproven: Option<String>,
}

impl Plan {
    pub const VERSION: u32 = 1;

    /// How many pods stay for each cause.
    pub fn kept_by_cause(&self) -> BTreeMap<Cause, usize> {
        let mut counts = BTreeMap::new();
        for kept in &self.kept {
            *counts.entry(kept.reason.cause).or_default() += 1;
        }
        counts
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// The same in every plan that moves this pod from this node to this target. Empty in an older plan.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub id: Name,
    /// From 1. The moves of one step may run together, once those of the earlier steps have landed.
    /// Zero in an older plan, whose moves are all one step.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub step: u32,
    pub pod: Key,
    pub uid: Name,
    pub workload: Workload,
    pub node: Name,
    /// Where the replacement is booked; `None` where fit was not checked.
    pub target: Option<Name>,
    pub method: Method,
    /// The pod has ended, so evicting it only cleans up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,
    /// The pod restarts without what it kept in an `emptyDir` or `hostPath` volume.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loses_local_data: bool,
    pub profile: Name,
    pub strategy: Strategy,
    /// `None` in an older plan; see [`Move::ground`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ground: Option<Ground>,
    /// Why it moves, in an admin's words.
    pub reason: String,
    /// The name of the MoveApproval that lets it be made, if it needs one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recommendation {
    #[serde(flatten)]
    pub planned: Move,
    /// A pause comes before a window, and that before the level.
    #[serde(flatten)]
    pub hold: Hold,
    /// Its workload is Manual, and this move has not been approved.
    pub needs_approval: bool,
    /// What a VM's migration would copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// `None` in an older plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Dimensions>,
}

/// What an admin has put in the way of a move.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    #[serde(rename = "heldBy")]
    pub held_by: HeldBy,
    #[serde(rename = "heldBecause")]
    pub why: String,
    /// `None` if it does not end by itself.
    #[serde(rename = "heldUntil", default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)?;
        self.until.iter().try_for_each(|until| write!(f, ", until {until:.0}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HeldBy {
    Level,
    Window,
    Pause,
    /// The cap for a cycle is 0. That holds every move, and none is recommended.
    Limit,
    /// Written by a later release.
    #[serde(other)]
    Other,
}

impl fmt::Display for HeldBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

fn is_zero(step: &u32) -> bool {
    *step == 0
}

/// What chose a move. It reads as its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Name", into = "Name")]
pub enum Strategy {
    /// Emptying its node. Like the next two it belongs to a rearrangement, and has no profile.
    Empty,
    MakeRoom,
    Pack,
    Plugin(Name),
}

impl Deref for Strategy {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Empty => "Empty",
            Self::MakeRoom => "MakeRoom",
            Self::Pack => "Pack",
            Self::Plugin(name) => name,
        }
    }
}

impl From<Name> for Strategy {
    fn from(name: Name) -> Self {
        [Self::Empty, Self::MakeRoom, Self::Pack]
            .into_iter()
            .find(|it| **it == *name)
            .unwrap_or(Self::Plugin(name))
    }
}

impl From<Strategy> for Name {
    fn from(strategy: Strategy) -> Self {
        match strategy {
            Strategy::Plugin(name) => name,
            other => Name::from(&*other),
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl Move {
    pub(crate) fn id_of(pod: &Pod, node: &str, target: Option<&str>) -> Name {
        let digest = Sha256::digest(format!("{} {} {node} {}", pod.key, pod.uid, target.unwrap_or_default()));
        format!("{digest:.10x}").into()
    }

    /// Whether an approval is about this move, whatever its target and its state.
    pub(crate) fn is_named_by(&self, approval: &Approval) -> bool {
        match &approval.subject {
            Approved::Move { id, pod } => *id == self.id && *pod == self.pod,
            Approved::Vm(vm) => self.vm().as_ref() == Some(vm),
        }
    }

    /// For showing a recommendation. It does not ask whether the approval has expired.
    pub fn is_approved_by(&self, approval: &Approval) -> bool {
        self.is_named_by(approval)
            && approval.allows(self.target.as_deref())
            && !approval.status.state.is_some_and(ApprovalState::is_final)
    }

    /// Whether it belongs to a rearrangement, and not to a policy's cycle.
    pub fn is_rearranging(&self) -> bool {
        self.profile.is_empty() && !matches!(self.strategy, Strategy::Plugin(_))
    }

    /// As it was stored or, for a move of an older release, as its strategy tells.
    pub fn ground(&self) -> Ground {
        self.ground.unwrap_or(match self.strategy {
            Strategy::Empty => Ground::Leaving,
            Strategy::MakeRoom => Ground::MakingRoom,
            _ => Ground::Optional,
        })
    }

    /// Whether another pod takes the place of this one. A host pod comes back only when its node does.
    pub fn is_replaced(&self) -> bool {
        !self.finished && &*self.workload.kind != "Pod" && !self.evicts_host_pod()
    }

    /// Whether it evicts a pod that starts on no other node, and so needs no target.
    pub fn evicts_host_pod(&self) -> bool {
        self.strategy == Strategy::Empty && self.target.is_none() && !self.method.migrates()
    }

    /// The VirtualMachineInstance that this move migrates.
    pub fn vm(&self) -> Option<Key> {
        self.method.migrates().then(|| self.pod.sibling(&self.workload.name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Method {
    /// An ordinary eviction: the pod ends.
    Evict,
    /// An eviction that KubeVirt answers with a live migration. It must never be able to succeed.
    Evacuate,
    /// A live migration aimed at the target. Where KubeVirt cannot aim, evacuate instead.
    Migrate,
}

impl Method {
    pub fn migrates(self) -> bool {
        self != Self::Evict
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub pod: Key,
    pub node: Name,
    pub profile: Name,
    pub strategy: Name,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flight {
    pub workload: Workload,
    pub node: Name,
    pub target: Option<Name>,
}

/// How far the emptying of a node has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evacuation {
    pub node: Name,
    pub state: EvacuationState,
    /// The pods and VMs that have yet to leave, or to end.
    pub left: usize,
    pub message: String,
}

impl Evacuation {
    pub fn new(node: Name, state: EvacuationState, left: usize, message: String) -> Self {
        Self { node, state, left, message }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EvacuationState {
    /// Nothing more is done until the node is cordoned.
    NotCordoned,
    Emptying,
    /// What is left is held by something that may pass, such as a disruption budget.
    Waiting,
    /// Somebody has to step in.
    Blocked,
    Empty,
    /// Written by a later release.
    #[serde(other)]
    Other,
}

impl fmt::Display for EvacuationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Why nothing is being done, with a message that says what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub reason: PauseReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PauseReason {
    InvalidPolicy,
    /// The policy file is not the one that the operator named by its hash.
    PolicyMismatch,
    /// Written by an earlier release, in which an update paused every move.
    NodesUpdating,
    /// The view of the cluster is incomplete or too old.
    StaleView,
    /// RBAC hides something that nothing can be planned without.
    MissingRights,
    /// The KubeDescheduler is gone, is being deleted or no longer says Automatic.
    NotAutomatic,
    /// Written by a later release.
    #[serde(other)]
    Other,
}

/// Something about the cycle as a whole that an admin should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub severity: Severity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Name>,
    pub message: String,
}

impl Note {
    pub(crate) fn warning(message: String) -> Self {
        Self { severity: Severity::Warning, strategy: None, message }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Why there was nothing to do.
    Info,
    /// Something was left out.
    Warning,
    /// A strategy could not run.
    Error,
}
