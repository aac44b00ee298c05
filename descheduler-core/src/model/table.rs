//! The objects of one kind, in key order.

use std::{borrow::Borrow, cmp::Ordering, collections::BTreeSet, sync::Arc};

use super::{Key, Name, Pod};

/// An object together with its key.
pub(crate) trait Row {
    type Object: PartialEq;

    fn new(key: Key, object: Self::Object) -> Self;
    fn key(&self) -> &Key;
    fn object(&self) -> &Self::Object;
}

impl<T: PartialEq> Row for (Key, T) {
    type Object = T;

    fn new(key: Key, object: T) -> Self {
        (key, object)
    }

    fn key(&self) -> &Key {
        &self.0
    }

    fn object(&self) -> &T {
        &self.1
    }
}

/// Pods are so many that a second copy of each key would be a tenth of the store.
impl Row for Pod {
    type Object = Self;

    fn new(key: Key, pod: Self) -> Self {
        Self { key, ..pod }
    }

    fn key(&self) -> &Key {
        &self.key
    }

    fn object(&self) -> &Self {
        self
    }
}

pub(crate) type Table<T> = Rows<(Key, T)>;

/// It is copied only when written while a snapshot holds it.
#[derive(Debug)]
pub(crate) struct Rows<R>(Arc<BTreeSet<ByKey<R>>>);

impl<R: Row> Rows<R> {
    pub fn get(&self, key: &Key) -> Option<&R::Object> {
        self.0.get(key).map(|row| row.0.object())
    }

    pub fn named(&self, name: &Name) -> Option<&R::Object> {
        self.get(&Key::global(name.clone()))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().map(|row| row.0.key())
    }

    pub fn values(&self) -> impl Iterator<Item = &R::Object> {
        self.0.iter().map(|row| row.0.object())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, &R::Object)> {
        self.0.iter().map(|row| (row.0.key(), row.0.object()))
    }

    pub fn within(&self, namespace: &Name) -> impl Iterator<Item = &R::Object> {
        self.0
            .range(Key::new(namespace.clone(), Name::default())..)
            .take_while(move |row| row.0.key().namespace == *namespace)
            .map(|row| row.0.object())
    }

    /// Whether neither has been written since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn insert(&mut self, key: Key, object: R::Object) {
        // Most updates, and a whole relist, change nothing that decisions read.
        if self.get(&key) != Some(&object) {
            Arc::make_mut(&mut self.0).replace(ByKey(Arc::new(R::new(key, object))));
        }
    }

    pub fn remove(&mut self, key: &Key) {
        Arc::make_mut(&mut self.0).remove(key);
    }
}

impl<R> Clone for Rows<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R> Default for Rows<R> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// A shared row that compares as its key does.
#[derive(Debug)]
struct ByKey<R>(Arc<R>);

impl<R> Clone for ByKey<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R: Row> Borrow<Key> for ByKey<R> {
    fn borrow(&self) -> &Key {
        self.0.key()
    }
}

impl<R: Row> Ord for ByKey<R> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key().cmp(other.0.key())
    }
}

impl<R: Row> PartialOrd for ByKey<R> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<R: Row> PartialEq for ByKey<R> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key() == other.0.key()
    }
}

impl<R: Row> Eq for ByKey<R> {}
