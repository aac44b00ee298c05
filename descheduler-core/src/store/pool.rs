//! Lets equal values share one allocation.

use std::{hash::Hash, sync::Arc};

use foldhash::HashSet;

use crate::model::{Labels, Name, NodeRules, Owner, PodSpec, PodState, Role};

#[derive(Debug, Default)]
pub(super) struct Pools {
    pub names: Pool<str>,
    pub roles: Pool<Role>,
    pub specs: Pool<PodSpec>,
    pub states: Pool<PodState>,
    pub node_rules: Pool<NodeRules>,
    owners: Pool<[Owner]>,
    labels: Pool<[(Name, Name)]>,
}

impl Pools {
    pub fn owners(&mut self, owners: &[Owner]) -> Arc<[Owner]> {
        if let Some(known) = self.owners.values.get(owners) {
            return known.clone();
        }
        let shared = |owner: &Owner| Owner { kind: self.names.share(owner.kind.clone()), ..owner.clone() };
        self.owners.share(owners.iter().map(shared).collect::<Arc<[_]>>())
    }

    pub fn labels(&mut self, labels: &Labels) -> Labels {
        if let Some(known) = self.labels.values.get(&labels.0) {
            return Labels(known.clone());
        }
        let pairs = labels
            .iter()
            .map(|(key, value)| (self.names.share(key.clone()), self.names.share(value.clone())));
        Labels(self.labels.share(pairs.collect::<Arc<[_]>>()))
    }
}

#[derive(Debug)]
pub(super) struct Pool<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    pub fn share(&mut self, value: impl Into<Arc<T>>) -> Arc<T> {
        let value = value.into();
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        // Sweeping at each doubling bounds the garbage at a constant cost for each value.
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = 2 * self.values.len().max(32);
        }
        self.values.insert(value.clone());
        value
    }
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), sweep_at: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_what_is_held_and_forgets_the_rest() {
        let mut pool = Pool::<str>::default();
        let held = pool.share("held");
        for index in 0..10_000 {
            pool.share(index.to_string());
        }
        assert!(Arc::ptr_eq(&held, &pool.share("held")));
        assert!(pool.values.len() <= 64);
    }
}
