//! Each node's score under a policy's query.

use std::collections::{BTreeMap, BTreeSet};

use descheduler_core::model::{Cluster, Name};
use descheduler_core::resource::Formula;
use tracing::info;

use super::nodes::{ByNode, NodeNames};
use super::prometheus::Prometheus;
use super::reply::Labels;
use crate::api;

/// Takes the query's own answer if that names each of the `wanted` nodes, and otherwise looks further.
pub async fn scores(
    prometheus: &Prometheus,
    query: &str,
    cluster: &Cluster,
    wanted: &BTreeSet<Name>,
) -> Result<ByNode, api::Error> {
    let (mut named, mut others) = (ByNode::default(), Vec::new());
    let on_sample = |labels: Labels<'_>, value| match cluster.node(&labels.instance) {
        Some(node) => named.add(Some(node.name.clone()), &labels, value),
        None => others.push((labels.instance.into_owned(), labels.node.into_owned(), value)),
    };
    prometheus.query(query, None, on_sample).await?;
    let formula = Formula::of(query);
    if named.lacking(wanted).is_empty() || formula.is_none() && others.is_empty() {
        return Ok(named);
    }

    let names = NodeNames::of(cluster).with_instances(prometheus).await?;
    let Some(formula) = formula else {
        for (instance, node, value) in others {
            let labels = Labels { instance: instance.into(), node: node.into(), ..Labels::default() };
            named.add(names.find(&labels), &labels, value);
        }
        return Ok(named);
    };
    // The others are of no use here: rules that cannot tell which node a series is about score it as idle.
    let (needed, refining) = formula.dimensions();
    let mut dimensions = BTreeMap::new();
    for dimension in needed.into_iter().chain(refining) {
        dimensions.insert(
            dimension,
            names.query(prometheus, &dimension.promql("instance, node"), None).await?.values,
        );
    }
    let computed = ByNode { values: formula.scores(&dimensions, cluster), stranger: None };
    if computed.lacking(wanted).len() >= named.lacking(wanted).len() {
        return Ok(named);
    }
    info!(v = 2, query, "The query leaves nodes out, so their scores come from node_exporter's own series");
    Ok(computed)
}
