//! An amount for each node, which follows the pods as the simulation moves them.

use crate::layout::{Layout, NodeId, PodId};

/// An amount for each node whose load is known.
pub(crate) struct Totals<T> {
    totals: Vec<Option<T>>,
    shifts_seen: usize,
}

impl<T> Totals<T> {
    /// `total` gives a node's load as it was measured, before any move.
    pub fn measured(layout: &Layout<'_>, total: impl FnMut(NodeId) -> Option<T>) -> Self {
        Self { totals: layout.nodes().map(total).collect(), shifts_seen: 0 }
    }

    pub fn get(&self, node: NodeId) -> Option<&T> {
        self.totals[node.index()].as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.totals.iter().flatten()
    }

    /// Catches up with the layout. `shift` adds a pod's weight to a total, times a sign of 1 or -1.
    pub fn follow(&mut self, layout: &Layout<'_>, mut shift: impl FnMut(&mut T, PodId, f64)) {
        for moved in layout.shifts().iter().skip(self.shifts_seen) {
            for (node, sign) in [(moved.from, -1.0), (moved.to, 1.0)] {
                if let Some(total) = node.and_then(|node| self.totals[node.index()].as_mut()) {
                    shift(total, moved.pod, sign);
                }
            }
        }
        self.shifts_seen = layout.shifts().len();
    }
}
