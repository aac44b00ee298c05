//! Volumes and devices, as far as they tie a pod to nodes.

use super::{Labels, Many, Name, NodeTerms};

/// A pod's volume that can keep it off a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mount {
    Claim(Name),
    /// A generic ephemeral volume's claim. The replacement gets a new one, wherever it lands.
    Ephemeral(Name),
    Disk(Disk),
}

/// An inline volume that two pods on one node may share only if neither writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Disk {
    pub id: Name,
    pub read_only: bool,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claim {
    pub class: Option<Name>,
    pub volume: Option<Name>,
    pub sharing: Sharing,
    pub terminating: bool,
}

/// Who may use a claim at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    OnePod,
    OneNode,
    ManyNodes,
}

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Volume {
    pub name: Name,
    pub affinity: Option<NodeTerms>,
    pub labels: Labels,
    /// The CSI driver, and its handle for the volume.
    pub csi: Option<(Name, Name)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CsiNode {
    /// How many volumes each driver can attach.
    pub limits: Many<(Name, usize)>,
}

/// A ResourceClaim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceClaim {
    pub is_allocated: bool,
    /// The nodes that reach its allocated devices; `None` if all do.
    pub reach: Option<NodeTerms>,
}
