//! The pods that a draft leaves where they are, each with the first reason that was given.

use foldhash::HashMap;

use crate::{layout::PodId, plan::Kept};

/// A crowded cluster keeps a quarter of its pods, so the list becomes the plan's own without a copy.
#[derive(Default)]
pub(super) struct KeptPods {
    list: Vec<(PodId, Kept)>,
    places: HashMap<PodId, usize>,
}

impl KeptPods {
    pub fn add(&mut self, id: PodId, kept: Kept) {
        self.places.entry(id).or_insert_with(|| {
            self.list.push((id, kept));
            self.list.len() - 1
        });
    }

    pub fn remove(&mut self, id: PodId) {
        if let Some(place) = self.places.remove(&id) {
            self.list.swap_remove(place);
            self.places.extend(self.list.get(place).map(|(last, _)| (*last, place)));
        }
    }

    /// By namespace and name.
    pub fn into_sorted(mut self) -> Vec<Kept> {
        self.list.sort_by_cached_key(|(id, _)| *id);
        self.list.into_iter().map(|(_, kept)| kept).collect()
    }
}
