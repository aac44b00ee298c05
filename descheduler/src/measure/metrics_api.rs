//! Present usage from `metrics.k8s.io`.

use std::collections::BTreeMap;

use descheduler_core::model::{Key, Name};
use descheduler_core::quantity::Quantity;
use descheduler_core::usage::Reading;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::Deserialize;

use crate::api;

const API: &str = "/apis/metrics.k8s.io/v1beta1";
const MAX_AGE: SignedDuration = SignedDuration::from_mins(5);
/// The weight of a new reading in a node's smoothed one.
const SMOOTHING: f64 = 0.1;

pub async fn nodes(client: &Client) -> Result<BTreeMap<Name, Reading>, api::Error> {
    Ok(list(client, "nodes").await?.into_iter().map(|(key, reading)| (key.name, reading)).collect())
}

pub async fn pods(client: &Client) -> Result<BTreeMap<Key, Reading>, api::Error> {
    list(client, "pods").await
}

/// A node that `fresh` lacks is dropped, rather than judged by its past.
pub fn smooth(old: &BTreeMap<Name, Reading>, fresh: &BTreeMap<Name, Reading>) -> BTreeMap<Name, Reading> {
    let blend = |old: f64, new: f64| old + SMOOTHING * (new - old);
    let smoothed = fresh.iter().map(|(node, new)| {
        let old = old.get(node).unwrap_or(new);
        (node.clone(), Reading { cpu: blend(old.cpu, new.cpu), memory: blend(old.memory, new.memory) })
    });
    smoothed.collect()
}

async fn list(client: &Client, resource: &str) -> Result<BTreeMap<Key, Reading>, api::Error> {
    let (mut readings, now) = (BTreeMap::new(), Timestamp::now());
    api::list(client, &api::collection_path(API, "", resource), |item| readings.extend(read(item, now)))
        .await?;
    Ok(readings)
}

fn read(item: &[u8], now: Timestamp) -> Option<(Key, Reading)> {
    #[derive(Deserialize)]
    struct Item {
        metadata: Metadata,
        timestamp: Option<Timestamp>,
        usage: Option<Amounts>,
        containers: Option<Vec<Container>>,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default)]
        namespace: Name,
        name: Name,
    }
    #[derive(Deserialize)]
    struct Container {
        usage: Amounts,
    }
    #[derive(Deserialize)]
    struct Amounts {
        cpu: Quantity,
        memory: Quantity,
    }
    let item: Item = serde_json::from_slice(item).ok()?;
    if item.timestamp.is_some_and(|taken| now.duration_since(taken) > MAX_AGE) {
        return None;
    }
    let parts = item.usage.into_iter().chain(item.containers.into_iter().flatten().map(|part| part.usage));
    let total = parts
        .map(|part| Reading { cpu: part.cpu.millis() as f64 / 1e3, memory: part.memory.units() as f64 })
        .reduce(|a, b| Reading { cpu: a.cpu + b.cpu, memory: a.memory + b.memory })?;
    Some((Key::new(item.metadata.namespace, item.metadata.name), total))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_weighs_its_containers_unless_the_sample_is_old_or_empty() {
        let pod = |timestamp: &str, containers| {
            let item = json!({"metadata": {"namespace": "a", "name": "b"}, "timestamp": timestamp, "containers": containers});
            read(item.to_string().as_bytes(), "2026-06-01T12:00:00Z".parse().unwrap())
        };
        let two = json!([{"usage": {"cpu": "250000000n", "memory": "1Ki"}}, {"usage": {"cpu": "1", "memory": "1Ki"}}]);
        assert_eq!(
            pod("2026-06-01T11:59:00Z", two.clone()),
            Some(("a/b".into(), Reading { cpu: 1.25, memory: 2048.0 }))
        );
        assert_eq!(pod("2026-06-01T11:50:00Z", two), None);
        assert_eq!(pod("2026-06-01T11:59:00Z", json!([])), None);
    }

    #[test]
    fn a_new_reading_counts_for_a_tenth_and_a_silent_node_is_dropped() {
        let readings = |nodes: &[(&str, f64)]| -> BTreeMap<Name, Reading> {
            nodes.iter().map(|&(node, cpu)| (node.into(), Reading { cpu, memory: 0.0 })).collect()
        };
        assert_eq!(
            smooth(
                &readings(&[("known", 10.0), ("silent", 1.0)]),
                &readings(&[("known", 20.0), ("new", 5.0)])
            ),
            readings(&[("known", 11.0), ("new", 5.0)])
        );
    }
}
