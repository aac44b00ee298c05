//! The pods that a draft leaves where they are, each with the first real obstacle that was given.

use foldhash::HashMap;

use crate::{layout::PodId, plan::Kept, reason::Cause};

/// A crowded cluster keeps a quarter of its pods, so the list becomes the plan's own without a copy.
#[derive(Default)]
pub(super) struct KeptPods {
    list: Vec<(PodId, Kept)>,
    places: HashMap<PodId, usize>,
}

impl KeptPods {
    pub fn add(&mut self, id: PodId, kept: Kept) {
        match self.places.get(&id) {
            None => {
                self.places.insert(id, self.list.len());
                self.list.push((id, kept));
            }
            Some(&place) if is_indifferent(&self.list[place].1) && !is_indifferent(&kept) => {
                self.list[place].1 = kept;
            }
            Some(_) => {}
        }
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

/// A balancer that has no use for a move must not hide what keeps the pod from a strategy that wants it gone.
fn is_indifferent(kept: &Kept) -> bool {
    matches!(kept.reason.cause, Cause::NoUsage | Cause::NotWorthMoving)
}
