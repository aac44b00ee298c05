use kube::ResourceExt;

use super::slim::Slim;
use crate::intent::MONITORING_LABEL;

/// The operator's namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Home {
    pub uid: String,
    /// Whether OpenShift's Prometheus reads the rules in it.
    pub monitored: bool,
    pub terminating: bool,
}

impl From<Slim> for Home {
    fn from(namespace: Slim) -> Self {
        Self {
            uid: namespace.uid().unwrap_or_default(),
            monitored: namespace.labels().get(MONITORING_LABEL).is_some_and(|value| value == "true"),
            terminating: namespace.metadata.deletion_timestamp.is_some(),
        }
    }
}
