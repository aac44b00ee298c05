use std::{collections::BTreeMap, ops::Deref, sync::Arc};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Load {
    #[default]
    Pending,
    /// The first list has failed, and is being retried.
    Failed(String),
    /// The cluster lacks the API.
    NotServed,
    Done,
    /// The watch keeps failing. What it last showed stands until a new list replaces it.
    Stale(String),
}

/// What one watch has seen, by name. Its methods return whether they changed anything.
#[derive(Clone, Debug)]
pub struct Mirror<T> {
    pub load: Load,
    items: Arc<BTreeMap<String, T>>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { load: Load::Pending, items: Arc::default() }
    }
}

impl<T> Deref for Mirror<T> {
    type Target = BTreeMap<String, T>;

    fn deref(&self) -> &Self::Target {
        &self.items
    }
}

impl<T: Clone + PartialEq> Mirror<T> {
    pub fn is_served(&self) -> bool {
        matches!(self.load, Load::Done | Load::Stale(_))
    }

    pub(super) fn reset(&mut self, load: Load, items: BTreeMap<String, T>) -> bool {
        let changed = self.load != load || *self.items != items;
        *self = Self { load, items: Arc::new(items) };
        changed
    }

    pub(super) fn fail(&mut self, why: String) -> bool {
        let load = match self.load {
            Load::Pending | Load::Failed(_) => Load::Failed(why),
            Load::Done | Load::Stale(_) => Load::Stale(why),
            Load::NotServed => return false,
        };
        std::mem::replace(&mut self.load, load) != self.load
    }

    pub(super) fn put(&mut self, name: String, item: T) -> bool {
        let changed = self.get(&name) != Some(&item);
        if changed {
            Arc::make_mut(&mut self.items).insert(name, item);
        }
        changed
    }

    pub(super) fn remove(&mut self, name: &str) -> bool {
        self.contains_key(name) && Arc::make_mut(&mut self.items).remove(name).is_some()
    }

    pub(super) fn is_unchanged_since(&self, snapshot: &Self) -> bool {
        Arc::ptr_eq(&self.items, &snapshot.items)
    }

    #[cfg(test)]
    pub fn of<'a>(items: impl IntoIterator<Item = (&'a str, T)>) -> Self {
        let items = items.into_iter().map(|(name, item)| (name.to_owned(), item)).collect();
        Self { load: Load::Done, items: Arc::new(items) }
    }
}
