//! What a policy comes to, once its plugins are built.

use std::{any::Any, sync::Arc};

use super::{Balance, Deschedule, Filter, PreEvictionFilter, PreSort, Sort};
use crate::{
    model::{Name, Namespace, Selector},
    simulation::Caps,
};

/// The settings that bind every profile.
#[derive(Clone, Default)]
pub(crate) struct Guardrails {
    /// The nodes that take part.
    pub node_selector: Selector,
    /// Names, or prefixes ending in `*`.
    pub protected_namespaces: Vec<String>,
    pub caps: Caps,
}

impl Guardrails {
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
}
