//! The nodes with the most CPU and the most memory taken, each resource by itself.

use descheduler_core::model::Name;
use descheduler_core::plan::{Basis, NodeReport};

/// For each measure. Three series for each of 5,000 nodes would double what a scrape holds.
const MOST: usize = 50;

/// A resource, whether it is `used` or `requested`, and that share of a node in percent.
type Measure = (&'static str, &'static str, fn(&NodeReport) -> Option<f64>);

const MEASURES: [Measure; 4] = [
    ("cpu", "used", |node| (node.basis == Basis::Usage).then_some(node.before.cpu)),
    ("cpu", "requested", |node| (node.basis != Basis::Usage).then_some(node.before.cpu)),
    ("memory", "used", |node| (node.basis == Basis::Usage).then_some(node.before.memory)),
    ("memory", "requested", |node| node.before.requested_memory.or(Some(node.before.memory))),
];

pub fn fullest_nodes(nodes: &[NodeReport]) -> impl Iterator<Item = ([(&'static str, Name); 3], f64)> {
    MEASURES.into_iter().flat_map(move |(resource, basis, percent)| {
        let mut shares: Vec<_> = nodes.iter().filter_map(|node| Some((&node.name, percent(node)?))).collect();
        if shares.len() > MOST {
            shares.select_nth_unstable_by(MOST, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        }
        shares.into_iter().take(MOST).map(move |(node, percent)| {
            (
                [("basis", basis.into()), ("node", node.clone()), ("resource", resource.into())],
                percent / 100.0,
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_measure_has_its_own_fullest_nodes() {
        let node = |index: i32| {
            let load = json!({"cpu": index, "memory": 100 - index, "pods": 0, "requestedMemory": index / 2});
            let report =
                json!({"name": format!("n{index}"), "basis": "usage", "before": load, "after": load});
            serde_json::from_value(report).unwrap()
        };
        let nodes: Vec<NodeReport> = (0..100).map(node).collect();
        let series: Vec<_> = fullest_nodes(&nodes).collect();
        let ratio = |wanted: [&str; 3]| {
            let found = series.iter().find(|(labels, _)| labels.iter().map(|(_, value)| &**value).eq(wanted));
            found.map(|(_, ratio)| *ratio)
        };
        assert_eq!(series.len(), 3 * MOST);
        assert_eq!([ratio(["used", "n90", "cpu"]), ratio(["used", "n90", "memory"])], [Some(0.9), None]);
        assert_eq!(
            [ratio(["used", "n20", "memory"]), ratio(["requested", "n90", "memory"])],
            [Some(0.8), Some(0.45)]
        );
    }
}
