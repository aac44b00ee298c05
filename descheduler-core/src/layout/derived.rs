//! Remembers which nodes have the labels that KubeVirt selects for a VM.
//!
//! A CPU model can come to a hundred labels, and most VMs of a cluster ask for the same ones.

use std::{
    cell::{Cell, RefCell},
    panic::UnwindSafe,
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;

use super::{Layout, NodeId};
use crate::model::{NodeRules, Requirement};

/// So few are checked sooner than they are looked up.
const FEW_REQUIREMENTS: usize = 3;
/// Answers are kept for this many sets of rules at once.
const MOST_RULES: usize = 256;

/// By the address of the rules, which each entry keeps in use.
#[derive(Default)]
pub(super) struct DerivedIndex(RefCell<HashMap<*const NodeRules, Rc<Derived>>>);

/// A `Layout` is promised to be so, and a panic leaves nothing false in this cache.
impl UnwindSafe for DerivedIndex {}

/// How one set of rules' `derived` requirements fare on each node.
pub(crate) struct Derived {
    rules: Arc<NodeRules>,
    /// By node, how many of the first requirements it is known to meet.
    met: Vec<Cell<u32>>,
}

impl Layout<'_> {
    /// `None` if there is nothing worth remembering.
    pub(crate) fn derived(&self, rules: &Arc<NodeRules>) -> Option<Rc<Derived>> {
        if rules.derived.0.len() <= FEW_REQUIREMENTS {
            return None;
        }
        let mut known = self.derived.0.borrow_mut();
        if known.len() >= MOST_RULES && !known.contains_key(&Arc::as_ptr(rules)) {
            known.clear();
        }
        let new = || Rc::new(Derived { rules: rules.clone(), met: vec![Cell::new(0); self.hosts.len()] });
        Some(known.entry(Arc::as_ptr(rules)).or_insert_with(new).clone())
    }
}

impl Derived {
    /// How many requirements a node meets before the first that it does not.
    pub fn met_by(&self, layout: &Layout<'_>, node: NodeId) -> usize {
        let (known, is_met) =
            (&self.met[node.index()], |it: &&Requirement| it.matches(&layout.node(node).labels));
        let more = self.rules.derived.0[known.get() as usize..].iter().take_while(is_met).count();
        known.set(known.get() + more as u32);
        known.get() as usize
    }
}
