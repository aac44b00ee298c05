//! The part of the cluster that a strategy may evict from.

use std::sync::LazyLock;

use serde::Deserialize;

use super::Problem;
use crate::{
    model::{Namespace, Pod, Selector},
    reason::{Cause, Reason},
};

/// The `namespaces` argument: a list to include or a list to exclude.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Lists")]
pub struct Namespaces(Lists);

/// Two lists of which at most one may be given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Lists {
    include: Vec<String>,
    exclude: Vec<String>,
}

impl TryFrom<Lists> for Namespaces {
    type Error = String;

    fn try_from(lists: Lists) -> Result<Self, String> {
        if !lists.include.is_empty() && !lists.exclude.is_empty() {
            return Err("give include or exclude, not both".to_owned());
        }
        // `a, b` or `openshift-*` names no namespace, so it would exclude nothing.
        match lists.exclude.iter().find(|name| !Namespace::is_name(name)) {
            Some(name) => Err(format!(
                "{name:?} is not a namespace's name; only protectedNamespaces takes a trailing *"
            )),
            None => Ok(Self(lists)),
        }
    }
}

impl Namespaces {
    pub fn contains(&self, namespace: &str) -> bool {
        let listed = |list: &[String]| list.iter().any(|name| name == namespace);
        (self.0.include.is_empty() || listed(&self.0.include)) && !listed(&self.0.exclude)
    }
}

/// The `namespaces` and `labelSelector` arguments together. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    namespaces: Namespaces,
    selector: Selector,
    only_vms: bool,
}

impl Scope {
    pub fn new(namespaces: Namespaces, label_selector: Selector) -> Result<Self, Problem> {
        label_selector.validate().map_err(|error| Problem::new("labelSelector", error.to_string()))?;
        Ok(Self { namespaces, selector: label_selector, only_vms: false })
    }

    pub(crate) fn everything() -> &'static Self {
        static EVERYTHING: LazyLock<Scope> = LazyLock::new(Scope::default);
        &EVERYTHING
    }

    /// Leaves out every ordinary pod.
    pub(crate) fn of_vms(self) -> Self {
        Self { only_vms: true, ..self }
    }

    pub(crate) fn check_kind(&self, pod: &Pod) -> Result<(), Reason> {
        if self.only_vms && !pod.runs_vm() { Err(Cause::NotVm.into()) } else { Ok(()) }
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        self.namespaces.contains(&pod.key.namespace) && self.selector.matches(&pod.labels)
    }

    pub(crate) fn covers_namespace(&self, namespace: &str) -> bool {
        self.namespaces.contains(namespace)
    }

    pub(crate) fn check(&self, pod: &Pod) -> Result<(), Reason> {
        if self.contains(pod) {
            Ok(())
        } else if self.covers_namespace(&pod.key.namespace) {
            Err(Cause::OutOfScope.with(format_args!("labelSelector {}", self.selector)))
        } else {
            Err(Cause::OutOfScope.with(format_args!("namespace {}", pod.key.namespace)))
        }
    }
}

impl From<Namespaces> for Scope {
    fn from(namespaces: Namespaces) -> Self {
        Self { namespaces, ..Self::default() }
    }
}
