use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HOSTNAME_LABEL, Labels, Maintenance, Many, Name, Resources};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    /// Every taint but our own, which no decision may depend on.
    pub taints: Vec<Taint>,
    pub soft_taints: Vec<SoftTaint>,
    pub cordoned: bool,
    /// Its Ready condition is True or absent.
    pub ready: bool,
    pub allocatable: Resources,
    pub capacity: Resources,
    /// The 36 of its kubelet's v1.36.1, or zero if that is not known.
    pub(crate) minor_version: u32,
    /// By which a monitoring stack may know it. No decision reads them.
    pub addresses: Many<Name>,
    /// Since when it has not been ready, if it is not and says so.
    pub down_since: Option<Timestamp>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) maintenance: Maintenance,
    /// The value of the annotation that asks for it to be emptied.
    pub(crate) evacuate: Option<Name>,
}

impl Node {
    /// The label by which a migration is aimed at this node. It may differ from the node's name.
    pub fn hostname(&self) -> Option<&Name> {
        self.labels.get(HOSTNAME_LABEL)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Taint {
    pub key: Name,
    #[serde(default)]
    pub value: Name,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{sign}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

/// Our own two taints, which steer replacements towards idle nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SoftTaint {
    Appropriate,
    Overutilized,
}

impl SoftTaint {
    pub const ALL: [Self; 2] = [Self::Appropriate, Self::Overutilized];
    pub const VALUE: &str = "true";
    pub const EFFECT: &str = "PreferNoSchedule";

    pub fn key(self) -> &'static str {
        match self {
            Self::Appropriate => "nodeutilization.descheduler.openshift.io/appropriate",
            Self::Overutilized => "nodeutilization.descheduler.openshift.io/overutilized",
        }
    }

    pub(crate) fn taint(self) -> Taint {
        Taint { key: self.key().into(), value: Self::VALUE.into(), effect: Effect::PreferNoSchedule }
    }

    /// Which of ours a node's taint is, if any.
    pub fn of(key: &str, effect: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|taint| taint.key() == key && effect == Self::EFFECT)
    }
}
