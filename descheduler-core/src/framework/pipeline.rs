//! What a policy comes to, once its plugins are built.

use std::{
    any::Any,
    sync::{Arc, LazyLock},
};

use super::{Balance, Deschedule, Filter, Point, PreEvictionFilter, PreSort, Scope, Sort, Upheld};
use crate::{
    load::Limits,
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
    pub timetable: Timetable,
    /// How many hosts may fail.
    pub failover_hosts: u32,
    /// Whether room is made for other people's drains.
    pub helps_drains: bool,
    pub places_vms: bool,
    /// Those of the balancer, or else the usual ones.
    pub limits: Limits,
    /// How long a VM rests after a migration, by every profile that says so.
    pub rests: Vec<Arc<dyn PreEvictionFilter>>,
    pub upheld: Vec<Arc<dyn Upheld>>,
    /// How the policy presumes that the scheduler is set up.
    pub scoring: Scoring,
    pub soft_taints: bool,
    /// The first strategy that judges measured load.
    pub balancer: Option<Balancer>,
}

#[derive(Clone)]
pub(crate) struct Balancer {
    pub pipeline: Pipeline,
    pub scope: Scope,
}

pub(crate) static NO_PLUGINS: LazyLock<Pipeline> = LazyLock::new(Pipeline::default);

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
    /// The strategy that judges measured load.
    pub judge_of_load: Option<Name>,
    /// Whom its strategies say that they may move.
    pub scopes: Vec<(Point, Scope)>,
    /// Whether balancing may evict pods that would lose their work. `None` leaves that to the strategy.
    pub balances_one_shot_pods: Option<bool>,
}
