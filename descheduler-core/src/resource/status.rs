//! What the operator reports. The comments on fields become the descriptions in the schema.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Mode;

/// Whether the descheduler works, and what it did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// Available, Progressing, Degraded, PSIAvailable and TargetConfigControllerDegraded, and with
    /// failoverHosts also FailoverReserve. Where VMs run there is VMRulesMet too.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that was last acted on in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The mode in force. Nothing is evicted while this says Predictive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Settings that have no effect, and other things worth a look.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The descheduler's latest cycle under the present policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_cycle: Option<LastCycle>,
    /// The share of their time in which VMs did not wait for CPU, in percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<crate::score::Score>,
    /// In Predictive mode, the first moves that Automatic mode would make.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recommendations: Vec<Move>,
    /// Set while a pause, a window or a limit of 0 holds moves back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
    /// The first of the moves that wait for an approval, a window or the end of a pause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_moves: Vec<HeldMove>,
    /// The first of the moves that are under way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves_in_flight: Vec<Move>,
    /// The latest moves that ended, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recent_moves: Vec<Move>,
    /// The latest moves with their times, newest first. It includes those under way and those of commands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<PastMove>,
    /// The nodes that are annotated descheduler.openshift.io/evacuate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evacuations: Vec<Evacuation>,
    /// The nodes that someone else is draining, and that still have VMs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drains: Vec<Drain>,
    /// The first of the VMs that cannot start, as the scheduler finds no room for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vms_without_room: Vec<VmWithoutRoom>,
    /// The update of nodes for which balancing waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<String>,
    /// The latest virtual machines that a host was chosen for, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub placements: Vec<Placement>,
    /// How many of the descheduler's pods are ready.
    pub ready_replicas: i32,
    /// The operator's version.
    pub version: String,
    /// The Deployment that the operator manages.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub generations: Vec<Generation>,
    /// Unused.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self >= oldSelf", "message": "must only increase"}]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_available_revision: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Truth,
    /// One word for the cause.
    #[serde(default)]
    pub reason: String,
    /// The cause, and what to do about it.
    #[serde(default)]
    pub message: String,
    pub last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LastCycle {
    /// When it ran. While cycles come out the same, this is refreshed every five minutes.
    pub time: Option<Time>,
    /// Moves recommended in Predictive mode, or begun in Automatic mode.
    pub moves: i64,
    /// Moves that wait for an approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_approve: Option<i64>,
    /// Moves that the API server refused.
    pub refused: i64,
    /// Moves under way, whoever began them.
    pub in_flight: i64,
    /// How many nodes were underutilized, appropriate and overutilized.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<String, i64>,
    /// How many pods stayed for each reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<String, i64>,
    /// What was left out, or why there was nothing to do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Under the goal Packing, the first of the hosts without virtual machines that could be switched off.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spare_nodes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Placement {
    /// When the scheduler had bound it.
    pub time: Option<Time>,
    /// The virtual machine, as namespace/name.
    pub vm: String,
    /// The host that was chosen. In Predictive mode the scheduler was not told.
    pub chosen: String,
    /// The host that the scheduler gave it.
    pub node: String,
    /// Why that host was chosen.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Held {
    /// Pause, Window or Limit.
    pub by: String,
    /// Whether every workload is held, and not just those that a window selects.
    pub all: bool,
    /// The cause, in a few words.
    pub summary: String,
    /// When it ends, if it ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HeldMove {
    /// What a MoveApproval names it by. It stays the same while the move is recommended.
    pub id: String,
    /// The kind, namespace and name of what would move.
    pub workload: String,
    /// The pod, as namespace/name.
    pub pod: String,
    /// The node that it would leave.
    pub node: String,
    /// The node that has room for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Why it should move.
    pub reason: String,
    /// Level, Window or Pause.
    pub held_by: String,
    /// Whether it waits for an approval, whatever else it waits for.
    pub needs_approval: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Evacuation {
    /// The node that is to be emptied.
    pub node: String,
    /// NotCordoned, Emptying, Waiting, Blocked or Empty.
    pub state: String,
    /// How many pods and VMs have yet to leave.
    pub left: i64,
    /// What is going on, or what is in the way.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Drain {
    /// The node that is being drained.
    pub node: String,
    /// Who drains it.
    pub by: String,
    /// Draining, MakingRoom, Stuck or Suspected.
    pub state: String,
    /// How many VMs have yet to leave.
    pub left: i64,
    /// What is going on, or which VM cannot leave, why, and what would help.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VmWithoutRoom {
    /// The VM, as namespace/name.
    pub vm: String,
    /// What is being done about it, or why nothing is.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// The kind, namespace and name of what moves.
    pub workload: String,
    /// The pod, as namespace/name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The node that it leaves.
    pub node: String,
    /// The node that has room for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Why it moves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PastMove {
    /// When it began.
    pub started: Option<Time>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Time>,
    /// The kind, namespace and name of what moved.
    pub workload: String,
    /// The node that it left.
    pub node: String,
    /// The node on which it landed, or else the one that it was meant for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Why it moved.
    pub reason: String,
    /// How it ended, or that it is under way.
    pub outcome: String,
    /// Who began it: automatic, approved, command, drain, workloadUpdate or person.
    pub origin: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    pub group: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    #[serde(default)]
    pub last_generation: i64,
    #[serde(default)]
    pub hash: String,
}
