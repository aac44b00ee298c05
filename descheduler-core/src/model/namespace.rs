//! Namespaces, and the ways in which policies name them.

use super::{Labels, Level, Many, Selector, Toleration};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Namespace {
    pub labels: Labels,
    pub level: Option<Level>,
    /// What admission adds to the node selector of each new pod, in place of the cluster's default.
    pub node_selector: Option<Selector>,
    /// What admission adds to the tolerations of each new pod.
    pub tolerations: Many<Toleration>,
}

impl Namespace {
    /// Whether this has only the characters that a namespace's name may have.
    pub fn is_name(text: &str) -> bool {
        text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    }

    pub fn is_pattern(text: &str) -> bool {
        Self::is_name(text.strip_suffix('*').unwrap_or(text))
    }

    /// A pattern is a name, or a prefix and `*`.
    pub fn matches(pattern: &str, name: &str) -> bool {
        pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
    }
}
