//! The recording rules and the PSI alert, on either side of saturation and with PSI on and off.

use std::collections::BTreeSet;

use e2e::builders::NodeBuilder;
use e2e::exporters::{Pressure, Stack};
use e2e::prelude::*;
use e2e::prometheus::{Prometheus, Windows};

use crate::{manifest, rules};

const COMBINED: &str = "descheduler:combined_utilization_and_pressure:avg1m";
const SCORE: &str = "descheduler:node:linear_amplified_ideal_point_positive_distance:k3:avg1m";
const PRESSURE: &str = "descheduler:nodepressure:cpu:avg1m";
const ALERT: &str = r#"ALERTS{alertname="DeschedulerPSIDisabled", alertstate="firing", severity="critical"}"#;

const RELAXED: [f64; 3] = [0.9, 0.6, 0.3];
const SATURATED: [f64; 3] = [0.95, 0.85, 0.75];

/// Nodes `n1` to `n3`, each half full of memory, whose tasks wait 40%, 10% and 10% of the time.
async fn evaluate(
    nodes: impl IntoIterator<Item = NodeBuilder>,
    cpu: [f64; 3],
    psi: [bool; 3],
) -> Result<Prometheus> {
    evaluate_on(Stack::Quick, nodes, cpu, psi).await
}

async fn evaluate_on(
    stack: Stack,
    nodes: impl IntoIterator<Item = NodeBuilder>,
    cpu: [f64; 3],
    psi: [bool; 3],
) -> Result<Prometheus> {
    let prometheus = Prometheus::alone(nodes).await?;
    prometheus
        .backfill(Duration::from_secs(180), |_, load| {
            load.set_stack(stack);
            for (i, node) in ["n1", "n2", "n3"].into_iter().enumerate() {
                load.set_background(node, Usage::new(8.0 * cpu[i], 16.0));
                load.set_pressure(node, Pressure { cpu: [0.4, 0.1, 0.1][i], memory: 0.5, io: 0.0 });
                load.set_psi(node, psi[i]);
            }
        })
        .await?;
    tokio::spawn(prometheus.clone().feed());
    let objects = [manifest("load-rules.yaml")?, manifest("psi-alert.yaml")?];
    prometheus.load_rules(&objects, Windows::AsWritten).await?;
    Ok(prometheus)
}

/// Waits until a query gives these values for these nodes, and nothing else.
async fn gives(prometheus: &Prometheus, query: &str, expected: &[(&str, f64)]) -> Result<()> {
    eventually(&format!("{query} gives {expected:?}"), async || {
        let seen = prometheus.query_by("instance", query).await?;
        let close =
            |(node, value): &(&str, f64)| seen.get(*node).is_some_and(|seen| (seen - value).abs() < 0.02);
        ensure!(seen.len() == expected.len() && expected.iter().all(close), "it gives {seen:?}");
        Ok(())
    })
    .await
}

fn each(values: [f64; 3]) -> [(&'static str, f64); 3] {
    [("n1", values[0]), ("n2", values[1]), ("n3", values[2])]
}

#[tokio::test]
async fn all_24_series_follow_their_definitions() -> Result<()> {
    let prometheus = evaluate(nodes(3), SATURATED, [true; 3]).await?;
    let evictions = [("strategy", "LowNodeUtilization"), ("result", "success"), ("node", "n1")];
    prometheus
        .insert("descheduler_pods_evicted_total", &evictions, &[(Duration::from_secs(30), 4.0)])
        .await?;

    let distance = 0.1_f64.hypot(0.2);
    let hottest = |value| each([value, 0.0, 0.0]).to_vec();
    let mut expected = vec![
        ("nodeutilization:cpu:avg1m".to_owned(), each(SATURATED).to_vec()),
        ("nodeutilization:memory:avg1m".into(), each([0.5; 3]).into()),
        ("nodepressure:cpu:avg1m".into(), each([0.4, 0.1, 0.1]).into()),
        // Memory pressure on a node that is half empty does not count.
        ("nodepressure:memory:avg1m".into(), hottest(0.0)),
        ("averageworkersutilization:cpu:avg1m".into(), vec![("", 0.85)]),
        ("averageworkersutilization:memory:avg1m".into(), vec![("", 0.5)]),
        ("averageworkerspressure:cpu:avg1m".into(), vec![("", 0.2)]),
        ("averageworkerspressure:memory:avg1m".into(), vec![("", 0.0)]),
        ("combined_utilization_and_pressure:avg1m".into(), each([0.4, 0.1, 0.1]).into()),
        ("node:eviction_count:10m".into(), hottest(4.0)),
        ("node:cooldown_multiplier:10m".into(), each([0.6, 1.0, 1.0]).into()),
        ("node:actuation_priority:p66_5m".into(), hottest(3.0 * distance * 0.6)),
    ];
    for window in ["avg1m", "p66_5m"] {
        expected.extend([
            (format!("nodeutilization:cpu:{window}:positivedeviation"), hottest(0.1)),
            (format!("nodeutilization:memory:{window}:positivedeviation"), hottest(0.0)),
            (format!("nodepressure:cpu:{window}:positivedeviation"), hottest(0.2)),
            (format!("nodepressure:memory:{window}:positivedeviation"), hottest(0.0)),
            (format!("node:ideal_point_positive_distance:{window}"), hottest(distance)),
            (
                format!("node:linear_amplified_ideal_point_positive_distance:k3:{window}"),
                hottest(3.0 * distance),
            ),
        ]);
    }
    for (name, values) in &expected {
        gives(&prometheus, &format!("descheduler:{name}"), values).await?;
    }

    let shipped = manifest("load-rules.yaml")?;
    let recorded: BTreeSet<&str> = rules(&shipped).iter().map(|rule| text(&rule["record"])).collect();
    ensure!(rules(&shipped).len() == 24 && recorded.len() == expected.len(), "{recorded:#?}");
    gives(&prometheus, ALERT, &[]).await
}

#[tokio::test]
async fn the_series_name_their_nodes_where_instance_is_an_address_and_scrapes_are_a_minute_apart()
-> Result<()> {
    let addressed = nodes(3).zip(["127.0.9.1", "127.0.9.2", "::1"]).map(|(node, address)| {
        node.with(json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}}))
    });
    let prometheus = evaluate_on(Stack::Harvester, addressed, SATURATED, [true, true, false]).await?;
    gives(&prometheus, "descheduler:nodeutilization:cpu:avg1m", &each(SATURATED)).await?;
    gives(&prometheus, SCORE, &each([3.0 * 0.1_f64.hypot(0.15), 0.0, 0.0])).await?;
    gives(&prometheus, ALERT, &[("n3", 1.0)]).await
}

#[tokio::test]
async fn below_saturation_the_combined_series_is_utilization() -> Result<()> {
    let prometheus = evaluate(nodes(3), RELAXED, [true; 3]).await?;
    gives(&prometheus, COMBINED, &each(RELAXED)).await?;
    gives(&prometheus, PRESSURE, &each([0.4, 0.0, 0.0])).await?;
    gives(&prometheus, SCORE, &each([1.0, 0.0, 0.0])).await
}

#[tokio::test]
async fn without_psi_the_combined_series_use_utilization_alone() -> Result<()> {
    for (cpu, score) in [(RELAXED, 0.9), (SATURATED, 0.3)] {
        let prometheus = evaluate(nodes(3), cpu, [false; 3]).await?;
        gives(&prometheus, COMBINED, &each(cpu)).await?;
        gives(&prometheus, SCORE, &each([score, 0.0, 0.0])).await?;
        gives(&prometheus, PRESSURE, &[]).await?;
        gives(&prometheus, ALERT, &each([1.0; 3])).await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_node_without_psi_is_named_and_stops_no_other() -> Result<()> {
    let relaxed = evaluate(nodes(3), RELAXED, [true, true, false]).await?;
    gives(&relaxed, COMBINED, &each(RELAXED)).await?;
    gives(&relaxed, ALERT, &[("n3", 1.0)]).await?;

    let saturated = evaluate(nodes(3), SATURATED, [true, true, false]).await?;
    gives(&saturated, COMBINED, &[("n1", 0.4), ("n2", 0.1)]).await?;
    gives(&saturated, SCORE, &each([3.0 * 0.1_f64.hypot(0.15), 0.0, 0.0])).await
}

#[tokio::test]
async fn pressure_takes_over_only_once_most_workers_report_it() -> Result<()> {
    let prometheus = evaluate(nodes(3), SATURATED, [true, false, false]).await?;
    gives(&prometheus, COMBINED, &each(SATURATED)).await
}

#[tokio::test]
async fn the_mean_is_over_workers_or_over_all_nodes_if_none_has_that_role() -> Result<()> {
    let roleless = |node: NodeBuilder| {
        node.with(json!({"metadata": {"labels": {"node-role.kubernetes.io/worker": null}}}))
    };
    let mean = "descheduler:averageworkersutilization:cpu:avg1m";
    let mixed = evaluate(nodes(2).chain([roleless(node("n3"))]), RELAXED, [true, true, false]).await?;
    gives(&mixed, mean, &[("", 0.75)]).await?;
    gives(&mixed, ALERT, &[]).await?;
    gives(&evaluate(nodes(3).map(roleless), RELAXED, [true; 3]).await?, mean, &[("", 0.6)]).await
}

#[tokio::test]
async fn memory_use_is_a_share_of_the_whole_host() -> Result<()> {
    let prometheus = evaluate(nodes(3), RELAXED, [true; 3]).await?;
    let now = |value| [(Duration::ZERO, value)];
    // More is free than is allocatable.
    prometheus.insert("node_memory_MemTotal_bytes", &[("instance", "n4")], &now(100.0)).await?;
    prometheus.insert("node_memory_MemAvailable_bytes", &[("instance", "n4")], &now(95.0)).await?;
    prometheus
        .insert("kube_node_status_allocatable", &[("node", "n4"), ("resource", "memory")], &now(80.0))
        .await?;
    gives(&prometheus, r#"descheduler:nodeutilization:memory:avg1m{instance="n4"}"#, &[("n4", 0.05)]).await
}
