//! What an admin writes on a node to have it emptied.

use super::{Name, Node, is_no};

/// The annotation by which an admin asks for a node to be emptied.
pub const EVACUATE: &str = "descheduler.openshift.io/evacuate";

const PARTIAL: &str = "partial";
const OVERRIDE: &str = "override";
const DELETE_EMPTYDIR_DATA: &str = "delete-emptydir-data";

/// A node that is to be emptied.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    pub node: Name,
    /// Whether the rest moves even if something can never leave.
    pub is_partial: bool,
    /// Whether it goes ahead in a pause, and whatever the windows say.
    pub overrides: bool,
    /// Whether pods may lose what they keep in `emptyDir` volumes.
    pub delete_emptydir_data: bool,
}

impl Order {
    /// What a node's annotation asks for, if it can be understood.
    pub fn of(node: &Node) -> Option<Self> {
        Self::read(node).ok().flatten()
    }

    /// The error says what is wrong with the annotation.
    pub(crate) fn read(node: &Node) -> Result<Option<Self>, String> {
        let Some(value) = node.evacuate.as_ref().filter(|value| !value.split(',').any(is_no)) else {
            return Ok(None);
        };
        let mut order = Self { node: node.name.clone(), ..Self::default() };
        for word in value.split(',') {
            match word.trim().to_ascii_lowercase().as_str() {
                "" | "true" | "yes" | "on" | "1" => {}
                PARTIAL => order.is_partial = true,
                OVERRIDE => order.overrides = true,
                DELETE_EMPTYDIR_DATA => order.delete_emptydir_data = true,
                unknown => {
                    return Err(format!(
                        "its annotation says {unknown:.40?}; write true, or any of \
                         {PARTIAL}, {OVERRIDE} and {DELETE_EMPTYDIR_DATA} with commas between them"
                    ));
                }
            }
        }
        Ok(Some(order))
    }

    /// The value of the annotation that asks for this.
    pub fn annotation(&self) -> String {
        let words = [
            (self.is_partial, PARTIAL),
            (self.overrides, OVERRIDE),
            (self.delete_emptydir_data, DELETE_EMPTYDIR_DATA),
        ];
        let words: Vec<&str> =
            words.into_iter().filter_map(|(is_set, word)| is_set.then_some(word)).collect();
        if words.is_empty() { "true".to_owned() } else { words.join(",") }
    }
}
