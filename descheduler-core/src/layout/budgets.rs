//! Finds a pod's disruption budgets among the many that a namespace may have.

use std::cell::RefCell;

use foldhash::HashMap;

use super::selectors::SelectorIndex;
use crate::model::{Budget, Cluster, Name, Pod};

/// [`Cluster::budgets_of`] for many pods. A namespace is indexed when it is first asked about.
pub(crate) struct Budgets<'a> {
    cluster: &'a Cluster,
    by_namespace: RefCell<HashMap<Name, SelectorIndex<'a, &'a Budget>>>,
}

impl<'a> Budgets<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, by_namespace: RefCell::default() }
    }

    /// By name.
    pub fn of(&self, pod: &Pod) -> Vec<&'a Budget> {
        let mut by_namespace = self.by_namespace.borrow_mut();
        let index = by_namespace.entry(pod.key.namespace.clone()).or_insert_with_key(|namespace| {
            let budgets = self.cluster.budgets.within(namespace).collect();
            SelectorIndex::new(budgets, |budget: &'a Budget| budget.selector.iter().map(|it| (None, it)))
        });
        index.candidates(pod).into_iter().filter(|budget| budget.selects(pod)).collect()
    }
}
