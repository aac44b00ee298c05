//! The series that score each node's load, and the alert for nodes without pressure series.
//!
//! Every per-node series carries the one label `instance`, which is the node's name.

use descheduler_core::resource::{AMPLIFICATION, Dimension, PRESSURE_COUNTS_ABOVE, SATURATED_FROM};
use serde_json::{Value, json};

const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// Nodes with the worker role. Plain Kubernetes assigns no such role, and then every node counts.
const WORKERS: &str = r#"label_replace(kube_node_role{role="worker"} or (kube_node_info unless on () kube_node_role{role="worker"}), "instance", "$1", "node", "(.+)")"#;

/// The recording rules, ordered so that each reads only those before it.
pub fn recording_rules() -> Value {
    let rules: Vec<Value> = [measurements(), means(), vec![combined()], distances(), cooldown()]
        .into_iter()
        .flatten()
        .map(|Rule { name, expr }| json!({"record": name, "expr": expr}))
        .collect();
    json!({"name": "recordingRules.rules", "interval": "30s", "rules": rules})
}

/// Fires for each worker whose exporter answers without pressure series. It belongs in a cluster
/// only while the query reads pressure.
pub fn psi_alert() -> Value {
    let lacking = by_node(
        r#"group by (instance) (node_cpu_seconds_total{mode="idle"}) unless on (instance) node_pressure_cpu_waiting_seconds_total"#,
    );
    json!({"name": "recordingRules.alerts", "rules": [{
        "alert": "DeschedulerPSIDisabled",
        "expr": format!("{lacking} and on (instance) {WORKERS}"),
        "labels": {"severity": "critical"},
        "annotations": super::annotations(
            "A worker node reports no pressure stall information.",
            "The descheduler's query reads pressure, and node {{ $labels.instance }} \
                reports none, so it is judged by utilization alone or left out. The PSIAvailable \
                condition of the KubeDescheduler says how to boot it with psi=1.",
            "psi.md#the-psiavailable-condition",
        ),
    }]})
}

struct Rule {
    name: String,
    expr: String,
}

fn utilization(resource: &str) -> String {
    format!("descheduler:nodeutilization:{resource}:avg1m")
}

fn pressure(resource: &str) -> String {
    format!("descheduler:nodepressure:{resource}:avg1m")
}

/// The four dimensions of load, as a kind of measure and a resource.
fn dimensions() -> impl Iterator<Item = (&'static str, &'static str)> {
    ["utilization", "pressure"].into_iter().flat_map(|measure| RESOURCES.map(|resource| (measure, resource)))
}

fn mean(measure: &str, resource: &str) -> String {
    format!("descheduler:averageworkers{measure}:{resource}:avg1m")
}

fn deviation(measure: &str, resource: &str, window: &str) -> String {
    format!("descheduler:node{measure}:{resource}:{window}:positivedeviation")
}

fn score(window: &str) -> String {
    format!("descheduler:node:linear_amplified_ideal_point_positive_distance:k3:{window}")
}

/// Turns node_exporter's `instance`, which off OpenShift is an address and a port, into its node's name.
fn by_node(series: &str) -> String {
    let exporters = "group by (instance, node) (node_memory_MemTotal_bytes)";
    let addressed =
        format!(r#"label_replace({exporters}, "internal_ip", "$1", "instance", "[[]?(.+?)[]]?:[0-9]+")"#);
    // Of two series for one match, Prometheus would fail the whole rule.
    let nodes = r#"topk by (internal_ip) (1, kube_node_info{internal_ip!=""})"#;
    let names = format!(
        "topk by (instance) (1, {addressed} * on (internal_ip) group_left (node) {nodes} or on (instance) {exporters})"
    );
    format!(
        r#"max by (instance) (label_replace(({series}) * on (instance) group_left (node) {names}, "instance", "$1", "node", "(.+)"))"#
    )
}

fn measurements() -> Vec<Rule> {
    let read = |dimension: Dimension| by_node(&dimension.promql("instance"));
    let used = [("cpu", Dimension::CpuUse), ("memory", Dimension::MemoryUse)]
        .map(|(resource, dimension)| Rule { name: utilization(resource), expr: read(dimension) });
    let stalled = [("cpu", Dimension::CpuPressure), ("memory", Dimension::MemoryPressure)].map(
        |(resource, dimension)| Rule {
            name: pressure(resource),
            expr: format!("{} * ({} > bool {PRESSURE_COUNTS_ABOVE})", read(dimension), utilization(resource)),
        },
    );
    used.into_iter().chain(stalled).collect()
}

fn means() -> Vec<Rule> {
    dimensions()
        .map(|(measure, resource)| Rule {
            name: mean(measure, resource),
            expr: format!("avg(descheduler:node{measure}:{resource}:avg1m and on (instance) {WORKERS})"),
        })
        .collect()
}

/// Utilization until the workers saturate, then pressure.
///
/// The two are on different scales, so all nodes switch together, and only once most workers report
/// pressure. A node without it then drops out; by its utilization it would always look the hottest.
fn combined() -> Rule {
    let (used, stalled) = (utilization("cpu"), pressure("cpu"));
    let workers_with = |series: &str| format!("count({series} and on (instance) {WORKERS})");
    let by_pressure = format!(
        "({} >= {SATURATED_FROM} and {} > {} / 2)",
        mean("utilization", "cpu"),
        workers_with(&stalled),
        workers_with(&used)
    );
    Rule {
        name: "descheduler:combined_utilization_and_pressure:avg1m".into(),
        expr: format!("({stalled} and on () {by_pressure}) or ({used} unless on () {by_pressure})"),
    }
}

/// How far above the mean each node is in each dimension, and over all four: now, and smoothed.
fn distances() -> Vec<Rule> {
    let current = dimensions().map(|(measure, resource)| {
        let series = format!("descheduler:node{measure}:{resource}:avg1m");
        Rule {
            name: deviation(measure, resource, "avg1m"),
            expr: format!(
                "clamp_min({series} - on () group_left () {}, 0) or {series} * 0",
                mean(measure, resource)
            ),
        }
    });
    let smoothed = dimensions().map(|(measure, resource)| Rule {
        name: deviation(measure, resource, "p66_5m"),
        expr: format!("quantile_over_time(0.66, {}[5m])", deviation(measure, resource, "avg1m")),
    });
    current.chain(norm("avg1m")).chain(smoothed).chain(norm("p66_5m")).collect()
}

/// The Euclidean norm of the four deviations, and that amplified into a score from 0 to 1.
fn norm(window: &str) -> [Rule; 2] {
    let squares: Vec<String> = dimensions()
        .map(|(measure, resource)| {
            let square = format!("{} ^ 2", deviation(measure, resource, window));
            match measure {
                // A node without PSI is scored by its utilization alone.
                "pressure" => format!("({square} or {} * 0)", deviation("utilization", resource, window)),
                _ => square,
            }
        })
        .collect();
    let distance = format!("descheduler:node:ideal_point_positive_distance:{window}");
    let amplified = Rule { name: score(window), expr: format!("clamp_max({AMPLIFICATION} * {distance}, 1)") };
    [Rule { name: distance, expr: format!("sqrt({})", squares.join(" + ")) }, amplified]
}

/// The smoothed score, damped on nodes that have just lost workloads.
fn cooldown() -> Vec<Rule> {
    let (count, multiplier) =
        ("descheduler:node:eviction_count:10m", "descheduler:node:cooldown_multiplier:10m");
    let evicted = r#"descheduler_pods_evicted_total{strategy="LowNodeUtilization", result="success"}"#;
    // A node's counter appears with its first eviction, a step that `increase` cannot see.
    let recent = format!("({evicted} unless {evicted} offset 10m) or increase({evicted}[10m])");
    vec![
        Rule {
            name: count.into(),
            expr: format!(
                r#"sum by (instance) (label_replace({recent}, "instance", "$1", "node", "(.+)")) or {} * 0"#,
                utilization("cpu")
            ),
        },
        Rule { name: multiplier.into(), expr: format!("clamp_min(1 - {count} / 10, 0.01)") },
        Rule {
            name: "descheduler:node:actuation_priority:p66_5m".into(),
            expr: format!("{} * {multiplier}", score("p66_5m")),
        },
    ]
}
