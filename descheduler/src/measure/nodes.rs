//! Which node a series is about.

use std::collections::{BTreeSet, HashMap};

use descheduler_core::model::{Cluster, Name};
use descheduler_core::policy::Policy;
use descheduler_core::resource::Shares;

use super::prometheus::Prometheus;
use super::reply::Labels;
use crate::api;

/// The nodes that a policy balances, each of which should have samples.
pub fn balanced(policy: &Policy, cluster: &Cluster) -> BTreeSet<Name> {
    cluster.nodes().filter(|node| policy.covers(node)).map(|node| node.name.clone()).collect()
}

pub struct NodeNames {
    /// Nodes by their names and addresses. An address that several share stands for none.
    known: HashMap<Name, Option<Name>>,
    /// Host names by node_exporter's `instance`.
    instances: HashMap<String, String>,
}

/// What a query gave, by node.
#[derive(Default)]
pub struct ByNode {
    pub values: Shares,
    /// The `instance` of a series that is about no node.
    pub stranger: Option<String>,
}

impl NodeNames {
    pub fn of(cluster: &Cluster) -> Self {
        let mut known = HashMap::<Name, Option<Name>>::new();
        for node in cluster.nodes() {
            for address in node.addresses.iter() {
                let owner = known.entry(address.clone()).or_insert_with(|| Some(node.name.clone()));
                owner.take_if(|owner| *owner != node.name);
            }
        }
        known.extend(cluster.nodes().map(|node| (node.name.clone(), Some(node.name.clone()))));
        Self { known, instances: HashMap::new() }
    }

    /// For a node_exporter that is scraped at an address which is not its node's.
    pub async fn with_instances(mut self, prometheus: &Prometheus) -> Result<Self, api::Error> {
        let on_sample = |labels: Labels<'_>, _| {
            // The kubelet names its node after the host name, in lower case.
            self.instances.insert(labels.instance.into(), labels.nodename.to_lowercase());
        };
        prometheus.query("group by (instance, nodename) (node_uname_info)", None, on_sample).await?;
        Ok(self)
    }

    pub fn find(&self, labels: &Labels<'_>) -> Option<Name> {
        let instance = &*labels.instance;
        let host = instance.rsplit_once(':').map_or(instance, |(host, _)| host.trim_matches(['[', ']']));
        let uname = self.instances.get(instance).map_or("", String::as_str);
        [instance, &*labels.node, host, uname].into_iter().find_map(|name| self.known.get(name)?.clone())
    }

    /// Replicas of a Prometheus, or two jobs, may each answer for a node, and then the highest value counts.
    pub async fn query(
        &self,
        prometheus: &Prometheus,
        query: &str,
        time: Option<i64>,
    ) -> Result<ByNode, api::Error> {
        let mut answer = ByNode::default();
        prometheus.query(query, time, |labels, value| answer.add(self.find(&labels), &labels, value)).await?;
        Ok(answer)
    }
}

impl ByNode {
    pub fn add(&mut self, node: Option<Name>, labels: &Labels<'_>, value: f64) {
        match node {
            Some(node) => drop(self.values.entry(node).and_modify(|it| *it = it.max(value)).or_insert(value)),
            None => drop(self.stranger.get_or_insert_with(|| labels.instance.chars().take(100).collect())),
        }
    }

    pub fn lacking<'a>(&self, nodes: &'a BTreeSet<Name>) -> Vec<&'a Name> {
        nodes.iter().filter(|node| !self.values.contains_key(*node)).collect()
    }
}

#[cfg(test)]
mod tests {
    use descheduler_core::Store;
    use descheduler_core::model::Kind;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_found_by_its_name_or_by_an_address_that_is_only_its_own() {
        let mut store = Store::default();
        for (name, addresses) in [("n1", ["10.0.0.1", "fd00::1", "nat"]), ("n2", ["10.0.0.2", "n1", "nat"])] {
            let status = json!({"addresses": addresses.map(|address| json!({"address": address}))});
            store
                .apply(Kind::Node, &json!({"metadata": {"name": name}, "status": status}).to_string())
                .unwrap();
        }
        let mut names = NodeNames::of(store.cluster());
        names.instances.insert("10.42.0.7:9100".into(), "n2".into());
        for (instance, node) in [
            ("n1", Some("n1")),
            ("n2:9100", Some("n2")),
            ("10.0.0.2:9796", Some("n2")),
            ("[fd00::1]:9100", Some("n1")),
            ("fd00::1", Some("n1")),
            ("10.42.0.7:9100", Some("n2")),
            ("nat:9100", None),
            ("10.0.0.3:9100", None),
            ("", None),
        ] {
            let labels = Labels { instance: instance.into(), ..Labels::default() };
            assert_eq!(names.find(&labels).as_deref(), node, "{instance}");
        }
    }
}
