//! Why a node is ruled out.

use std::fmt;

use crate::model::{Key, Taint};

/// The first rule by which a node cannot take a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Misfit<'a> {
    SameNode,
    NotReady,
    Cordoned,
    Leaving,
    UnreadablePod,
    /// The strategy has its own reason to avoid the node.
    Unsuitable(&'static str),
    Label(&'a str),
    NodeAffinity,
    Taint(&'a Taint),
    Insufficient(&'a str),
    HostPort(u16),
    PodAffinity {
        topology: &'a str,
    },
    AntiAffinity {
        peer: &'a Key,
    },
    RepelledBy {
        peer: &'a Key,
    },
    Spread {
        topology: &'a str,
    },
    VolumeReach(&'a str),
    VolumeInUse(&'a str),
    ClaimDeleted(&'a str),
    ClaimUnbound(&'a str),
    DeviceUnallocated(&'a str),
    AttachLimit {
        driver: &'a str,
    },
    DeviceReach(&'a str),
    UnknownHostCpu,
}

impl Misfit<'_> {
    /// Whether it holds wherever other pods move.
    pub fn lasts(&self) -> bool {
        !matches!(
            self,
            Self::Insufficient(_)
                | Self::HostPort(_)
                | Self::PodAffinity { .. }
                | Self::AntiAffinity { .. }
                | Self::RepelledBy { .. }
                | Self::Spread { .. }
                | Self::VolumeInUse(_)
                | Self::AttachLimit { .. }
        )
    }
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SameNode => f.write_str("the pod is on it now"),
            Self::NotReady => f.write_str("not ready"),
            Self::Cordoned => f.write_str("cordoned"),
            Self::Leaving => f.write_str("is about to be drained"),
            Self::UnreadablePod => f.write_str("runs a pod that cannot be read"),
            Self::Unsuitable(why) => f.write_str(why),
            Self::Label(key) => write!(f, "fails the node selector on label {key}"),
            Self::NodeAffinity => f.write_str("fails the required node affinity"),
            Self::Taint(taint) => write!(f, "has the untolerated taint {taint}"),
            Self::Insufficient(resource) => write!(f, "insufficient {resource}"),
            Self::HostPort(port) => write!(f, "host port {port} is taken"),
            Self::PodAffinity { topology } => write!(f, "fails the pod affinity on {topology}"),
            Self::AntiAffinity { peer } => write!(f, "anti-affinity to {peer}"),
            Self::RepelledBy { peer } => write!(f, "anti-affinity of {peer}"),
            Self::Spread { topology } => write!(f, "would break the topology spread on {topology}"),
            Self::VolumeReach(volume) => write!(f, "cannot reach volume {volume}"),
            Self::VolumeInUse(volume) => write!(f, "volume {volume} is in exclusive use"),
            Self::ClaimDeleted(claim) => write!(f, "claim {claim} is being deleted"),
            Self::ClaimUnbound(claim) => write!(f, "claim {claim} has no volume"),
            Self::DeviceUnallocated(claim) => write!(f, "is not known to have the devices of claim {claim}"),
            Self::AttachLimit { driver } => write!(f, "cannot attach more volumes of {driver}"),
            Self::DeviceReach(claim) => write!(f, "cannot reach the devices of claim {claim}"),
            Self::UnknownHostCpu => {
                f.write_str("KubeVirt has not labelled the VM's present node with its CPU model")
            }
        }
    }
}

/// Counts the nodes that each rule excluded, as the scheduler does for a pending pod.
#[derive(Default)]
pub(crate) struct Misfits<'a>(Vec<(Misfit<'a>, usize)>);

impl<'a> Misfits<'a> {
    pub fn count(&mut self, misfit: Misfit<'a>) {
        let same_rule = |known: &Misfit| match (known, &misfit) {
            (Misfit::Unsuitable(a), Misfit::Unsuitable(b))
            | (Misfit::Insufficient(a), Misfit::Insufficient(b)) => a == b,
            (known, misfit) => std::mem::discriminant(known) == std::mem::discriminant(misfit),
        };
        match self.0.iter_mut().find(|(known, _)| same_rule(known)) {
            Some((_, nodes)) => *nodes += 1,
            None if misfit == Misfit::SameNode => {}
            None => self.0.push((misfit, 1)),
        }
    }
}

impl<'a> From<Misfit<'a>> for Misfits<'a> {
    fn from(misfit: Misfit<'a>) -> Self {
        let mut misfits = Self::default();
        misfits.count(misfit);
        misfits
    }
}

impl fmt::Display for Misfits<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("there is no other node to use");
        }
        self.0.iter().enumerate().try_for_each(|(index, (first, nodes))| {
            let separator = if index == 0 { "" } else { "; " };
            write!(f, "{separator}{nodes} node{}: {first}", if *nodes == 1 { "" } else { "s" })
        })
    }
}
