//! An admin's leave for one move, and what became of it.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cluster, Key, Name, Pod};

/// A MoveApproval.
#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    pub key: Key,
    pub uid: Name,
    pub subject: Approved,
    pub target: Option<Name>,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// Who it says gave it. Anyone may write anything here unless an admission policy checks it.
    pub claimed_by: Option<Name>,
    /// As we last wrote it. No decision reads it.
    pub status: ApprovalStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Approved {
    /// The id stands for one pod, on one node, and one target.
    Move { id: Name, pod: Key },
    /// Its next move.
    Vm(Key),
}

/// What became of the approval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalStatus {
    /// Waiting, Invalid, Moving, Done, Failed or Expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<ApprovalState>,
    /// What it waits for, what is wrong with it, or how its move ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The user who created it, if an admission policy vouches for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ApprovalState {
    Waiting,
    Invalid,
    Moving,
    Done,
    Failed,
    Expired,
}

impl ApprovalState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Expired)
    }
}

impl fmt::Display for ApprovalState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Approval {
    pub fn allows(&self, target: Option<&str>) -> bool {
        self.target.as_deref() == target || self.target.is_none() && matches!(self.subject, Approved::Vm(_))
    }
}

impl Cluster {
    /// Expired ones too.
    pub fn approvals(&self) -> impl Iterator<Item = &Approval> {
        self.approvals.values()
    }

    pub(crate) fn approved_pod(&self, approval: &Approval) -> Option<&Pod> {
        match &approval.subject {
            Approved::Move { pod, .. } => self.pod(pod),
            Approved::Vm(vm) => self.launcher(self.vm(vm)?),
        }
    }
}
