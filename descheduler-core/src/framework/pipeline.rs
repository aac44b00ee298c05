//! What a policy comes to, once its plugins are built.

use std::{any::Any, sync::Arc};

use super::{Balance, Deschedule, Filter, PreEvictionFilter, PreSort, Sort, Upheld};
use crate::{
    model::{Level, Name, Namespace, Node, Selector},
    placement::Scoring,
    simulation::Caps,
    timetable::Timetable,
};

/// The settings that bind every profile.
#[derive(Clone, Default)]
pub(crate) struct Guardrails {
    /// The nodes that take part.
    pub node_selector: Selector,
    /// Names, or prefixes ending in `*`.
    pub protected_namespaces: Vec<String>,
    pub caps: Caps,
    pub default_level: Level,
    /// Whether a workload stays if RBAC hides its level. A policy from before levels goes on without.
    pub must_see_levels: bool,
    pub timetable: Timetable,
    /// How many hosts may fail.
    pub failover_hosts: u32,
    /// The percentage of its cores above which a node is overloaded.
    pub cpu_limit: f64,
    /// How long a VM rests after a migration, by every profile that says so.
    pub rests: Vec<Arc<dyn PreEvictionFilter>>,
    pub upheld: Vec<Arc<dyn Upheld>>,
    /// How the policy presumes that the scheduler is set up.
    pub scoring: Scoring,
    pub soft_taints: bool,
    /// The first profile with a strategy that judges measured load.
    pub balancer: Option<Pipeline>,
}

impl Guardrails {
    pub fn covers(&self, node: &Node) -> bool {
        node.ready && self.node_selector.matches(&node.labels)
    }

    pub fn protects(&self, namespace: &str) -> bool {
        self.protected_namespaces.iter().any(|pattern| Namespace::matches(pattern, namespace))
    }
}

/// A profile's plugins, in the order in which they run.
#[derive(Clone, Default)]
pub(crate) struct Pipeline {
    pub name: Name,
    pub pre_sort: Vec<Arc<dyn PreSort>>,
    pub sort: Vec<Arc<dyn Sort>>,
    pub deschedule: Vec<(Name, Arc<dyn Deschedule>)>,
    pub balance: Vec<(Name, Arc<dyn Balance>)>,
    pub filter: Vec<Arc<dyn Filter>>,
    pub pre_eviction_filter: Vec<Arc<dyn PreEvictionFilter>>,
    pub evict: Vec<Arc<dyn Any + Send + Sync>>,
    /// Where replacements may go, if every move must have a node that fits.
    pub node_fit: Option<Selector>,
    /// The place in `balance` of the strategy that judges measured load.
    pub judge_of_load: Option<usize>,
    /// Whether balancing may evict pods that would lose their work. `None` leaves that to the strategy.
    pub balances_one_shot_pods: Option<bool>,
}

impl Pipeline {
    pub fn judge_of_load(&self) -> Option<&(Name, Arc<dyn Balance>)> {
        self.balance.get(self.judge_of_load?)
    }
}
