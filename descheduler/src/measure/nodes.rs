//! Which node a series is about.

use std::collections::{HashMap, HashSet};

use descheduler_core::model::{Cluster, Name};

use super::prometheus::Prometheus;
use super::reply::Labels;
use crate::api;

pub struct NodeNames {
    known: HashSet<Name>,
    /// Node names by node_exporter's `instance`, which off OpenShift is often an address.
    instances: HashMap<String, String>,
}

impl NodeNames {
    pub fn of(cluster: &Cluster) -> Self {
        Self { known: cluster.nodes().map(|node| node.name.clone()).collect(), instances: HashMap::new() }
    }

    pub async fn with_instances(mut self, prometheus: &Prometheus) -> Result<Self, api::Error> {
        let on_sample = |labels: Labels<'_>, _| {
            self.instances.insert(labels.instance.into(), labels.nodename.into());
        };
        prometheus.query("group by (instance, nodename) (node_uname_info)", None, on_sample).await?;
        Ok(self)
    }

    pub fn find(&self, labels: &Labels<'_>) -> Option<Name> {
        let host = labels.instance.rsplit_once(':').map_or(&*labels.instance, |(host, _)| host);
        let uname = self.instances.get(&*labels.instance).map_or("", String::as_str);
        [&*labels.node, host, uname].into_iter().find_map(|name| self.known.get(name).cloned())
    }
}
