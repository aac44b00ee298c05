//! Remembers the pods that fit nowhere, so that their like need not be tried on every node again.

use std::sync::Arc;

use foldhash::HashMap;

use super::Fit;
use crate::{
    layout::NodeId,
    model::{NodeRules, Resources},
    reason::Reason,
};

/// A pod's node rules by their address, its requests and its node.
type CacheKey<'a> = (*const NodeRules, &'a Resources, NodeId);

#[derive(Default)]
pub(crate) struct NoFitCache<'a> {
    /// That of the layout on which the reasons were found.
    revision: usize,
    reasons: HashMap<CacheKey<'a>, Reason>,
}

impl<'a> NoFitCache<'a> {
    /// The answer of `search`, which must try every node, and put each to `fit` before anything else.
    pub fn spare(
        &mut self,
        fit: &Fit<'_, 'a>,
        search: impl FnOnce() -> Result<NodeId, Reason>,
    ) -> Result<NodeId, Reason> {
        let (layout, spec) = (fit.layout, fit.newcomer.spec);
        let Some(id) = fit.id.filter(|_| spec.host_ports.is_empty()) else { return search() };
        if std::mem::replace(&mut self.revision, layout.revision()) != layout.revision() {
            self.reasons = HashMap::default();
        }
        let likeness = (Arc::as_ptr(&spec.rules.node), &spec.requests, layout.home(id));
        if let Some(reason) = self.reasons.get(&likeness) {
            debug_assert_eq!(search().as_ref(), Err(reason));
            return Err(reason.clone());
        }
        search().inspect_err(|reason| {
            // Beyond its node rules and requests, what keeps one pod need not keep its like.
            if !fit.has_looked_around() {
                self.reasons.insert(likeness, reason.clone());
            }
        })
    }
}
