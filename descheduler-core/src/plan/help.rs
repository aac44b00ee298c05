//! What a plan says of other people's drains, and of VMs that are down.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Drainer, Key, Name},
    reason::Cause,
};

/// How someone else's drain of a node is getting on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeDrain {
    pub node: Name,
    pub by: Drainer,
    pub state: DrainState,
    /// The VMs that have yet to leave.
    pub left: usize,
    /// Those that it will wait on until somebody steps in. An ordinary pod is named only in the message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stuck: Vec<StuckVm>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainState {
    /// Its VMs have room, or will once the moves under way have landed.
    Draining,
    /// Other VMs have to migrate first, which we see to.
    MakingRoom,
    /// The node is only known to be cordoned, but a drain would be stuck and leave no other sign.
    Suspected,
    #[serde(other)]
    Stuck,
}

impl fmt::Display for DrainState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StuckVm {
    pub vm: Key,
    pub cause: Cause,
    pub why: String,
    /// What would help.
    pub remedy: String,
}

/// A VM that cannot start, as the scheduler finds no room for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VmWithoutRoom {
    pub vm: Key,
    /// Whether room is being made for it, or has been.
    pub is_helped: bool,
    pub message: String,
}
