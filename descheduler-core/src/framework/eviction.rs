//! What a strategy asks of the gate, and what it hears back.

use std::fmt::Display;

use super::{Aim, Purpose, Scope};
use crate::{
    layout::{Layout, NodeId, Targets},
    model::Ground,
    reason::Cause,
};

type Suits<'e> = &'e dyn Fn(&Layout<'_>, NodeId) -> bool;
/// Which nodes suit, and what is wrong with the others.
pub(super) type TargetFilter<'e> = (Suits<'e>, &'static str);

/// A request to move one pod. What it says about targets applies only where fit is checked.
pub struct Eviction<'e> {
    pub(super) scope: &'e Scope,
    pub(super) reason: &'e dyn Display,
    pub(super) among: Among<'e>,
    pub(super) condition: Option<TargetFilter<'e>>,
    pub(super) checks_fit: bool,
    pub(super) aimed: bool,
    /// `None` leaves it to the kind of strategy.
    pub(super) aim: Option<Aim>,
    /// `None` leaves it to the aim.
    pub(super) ground: Option<Ground>,
    pub(super) may_stray: bool,
}

pub(super) enum Among<'e> {
    AllNodes,
    Ranked(&'e mut Targets),
    Only(NodeId),
}

impl Among<'_> {
    pub fn offers(&self, node: NodeId) -> bool {
        match self {
            Self::AllNodes => true,
            Self::Ranked(targets) => targets.contains(node),
            Self::Only(only) => node == *only,
        }
    }
}

impl<'e> Eviction<'e> {
    /// `reason` says, in an admin's words, why the pod should move.
    pub fn new(scope: &'e Scope, reason: &'e dyn Display) -> Self {
        Self {
            scope,
            reason,
            among: Among::AllNodes,
            condition: None,
            checks_fit: false,
            aimed: false,
            aim: None,
            ground: None,
            may_stray: false,
        }
    }

    /// Takes the target from these nodes rather than from all.
    pub fn among(self, targets: &'e mut Targets) -> Self {
        Self { among: Among::Ranked(targets), ..self }
    }

    /// Takes only a target that `suits`. `otherwise` tells an admin what is wrong with the rest.
    pub fn only_where(self, suits: Suits<'e>, otherwise: &'static str) -> Self {
        Self { condition: Some((suits, otherwise)), ..self }
    }

    /// Checks fit even if the profile's evictor does not.
    pub fn checking_fit(self) -> Self {
        Self { checks_fit: true, ..self }
    }

    /// Moves the pod only if it fits this node. A VM is migrated straight there. A balancing strategy's
    /// other pods move only if the scheduler would choose it; see [`Cycle::first_fit`](super::Cycle::first_fit).
    pub fn to(self, node: NodeId) -> Self {
        Self { among: Among::Only(node), checks_fit: true, aimed: true, ..self }
    }

    pub(crate) fn with(self, purpose: Purpose) -> Self {
        Self { aim: purpose.aim, ground: Some(purpose.ground), aimed: purpose.is_aimed, ..self }
    }

    pub(crate) fn aiming_at(self, aim: Aim) -> Self {
        Self { aim: Some(aim), ..self }
    }

    /// Lets the scheduler choose a node outside [`Self::among`], if that suits too.
    pub(crate) fn straying(self, may_stray: bool) -> Self {
        Self { may_stray, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `target` is `None` where fit was not checked.
    Moved {
        target: Option<NodeId>,
    },
    Kept(Cause),
}

impl Verdict {
    pub fn moved(self) -> bool {
        matches!(self, Self::Moved { .. })
    }
}

/// Why a strategy ends early. Pass it on with `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The cycle has made as many moves as it may.
    Full,
    /// The strategy cannot run. The plan notes why, and the other strategies go on.
    Failed(String),
}
