use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer};

use super::Name;
use crate::quantity::Quantity;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "Name")]
pub enum ResourceName {
    Cpu,
    Memory,
    Pods,
    Other(Name),
}

impl ResourceName {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
            Self::Other(name) => name,
        }
    }

    pub(crate) fn amount(&self, quantity: Quantity) -> i64 {
        if *self == Self::Cpu { quantity.millis() } else { quantity.units() }.max(0)
    }
}

impl From<Name> for ResourceName {
    fn from(name: Name) -> Self {
        [Self::Cpu, Self::Memory, Self::Pods]
            .into_iter()
            .find(|known| *known.as_str() == *name)
            .unwrap_or(Self::Other(name))
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Amounts of resources: CPU in thousandths of a core, the rest in whole units.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pub pods: i64,
    other: Vec<(Name, i64)>,
}

impl Resources {
    pub fn get(&self, resource: &ResourceName) -> i64 {
        match resource {
            ResourceName::Cpu => self.cpu,
            ResourceName::Memory => self.memory,
            ResourceName::Pods => self.pods,
            ResourceName::Other(name) => self.other(name),
        }
    }

    pub(crate) fn other(&self, name: &str) -> i64 {
        self.other.iter().find(|(known, _)| **known == *name).map_or(0, |(_, amount)| *amount)
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = (&str, i64)> {
        self.other.iter().map(|(name, amount)| (&**name, *amount))
    }

    /// Bytes of huge pages, of every size.
    pub(crate) fn hugepages(&self) -> i64 {
        self.others()
            .filter(|(name, _)| name.starts_with("hugepages-"))
            .map(|(_, bytes)| bytes)
            .fold(0, i64::saturating_add)
    }

    /// Bytes of memory and of huge pages together.
    pub(crate) fn all_memory(&self) -> i64 {
        self.memory.saturating_add(self.hugepages())
    }

    /// Asks for at least this many bytes of the size of huge page that it has.
    pub(crate) fn raise_hugepages(&mut self, bytes: i64) {
        for (_, amount) in self.other.iter_mut().filter(|(name, _)| name.starts_with("hugepages-")) {
            *amount = bytes.max(*amount);
        }
    }

    /// Whether it is at least `wanted` in every resource.
    pub(crate) fn covers(&self, wanted: &Self) -> bool {
        self.cpu >= wanted.cpu
            && self.memory >= wanted.memory
            && self.pods >= wanted.pods
            && wanted.others().all(|(name, amount)| self.other(name) >= amount)
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.combine(more, i64::saturating_add);
    }

    pub(crate) fn subtract(&mut self, less: &Self) {
        self.combine(less, i64::saturating_sub);
    }

    /// Sets each amount to `rule(ours, theirs)`.
    pub(crate) fn combine(&mut self, theirs: &Self, rule: impl Fn(i64, i64) -> i64) {
        self.cpu = rule(self.cpu, theirs.cpu);
        self.memory = rule(self.memory, theirs.memory);
        self.pods = rule(self.pods, theirs.pods);
        for (name, amount) in &theirs.other {
            match self.other.iter_mut().find(|(known, _)| known == name) {
                Some((_, ours)) => *ours = rule(*ours, *amount),
                None => self.other.push((name.clone(), rule(0, *amount))),
            }
        }
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let listed: Option<BTreeMap<ResourceName, Quantity>> = Option::deserialize(deserializer)?;
        let mut resources = Self::default();
        for (resource, quantity) in listed.unwrap_or_default() {
            let amount = resource.amount(quantity);
            match resource {
                ResourceName::Cpu => resources.cpu = amount,
                ResourceName::Memory => resources.memory = amount,
                ResourceName::Pods => resources.pods = amount,
                ResourceName::Other(name) if amount > 0 => resources.other.push((name, amount)),
                ResourceName::Other(_) => {}
            }
        }
        Ok(resources)
    }
}
