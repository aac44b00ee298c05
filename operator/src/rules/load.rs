//! The series that score each node's load, and the alert for nodes without pressure series.
//!
//! Every per-node series carries the one label `instance`, which must be the node's name.

use serde_json::{Value, json};

const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// Below this utilization, pressure comes from a pod's own limits, which no move relieves.
const PRESSURE_COUNTS_ABOVE: f64 = 0.7;

/// From this mean CPU utilization on, every node looks full and only pressure tells them apart.
const SATURATED_FROM: f64 = 0.8;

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
    let answering = r#"group by (instance) (node_cpu_seconds_total{mode="idle"})"#;
    json!({"name": "recordingRules.alerts", "rules": [{
        "alert": "DeschedulerPSIDisabled",
        "expr": format!(
            "({answering} and on (instance) {WORKERS}) \
             unless on (instance) node_pressure_cpu_waiting_seconds_total"
        ),
        "labels": {"severity": "critical"},
        "annotations": {
            "summary": "A worker node reports no pressure stall information.",
            "description": "The descheduler's query reads pressure, and node {{ $labels.instance }} \
                reports none, so it is judged by utilization alone or left out. The PSIAvailable \
                condition of the KubeDescheduler says how to boot it with psi=1.",
        },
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

fn measurements() -> Vec<Rule> {
    let idle = r#"avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[1m]))"#;
    // Both figures are the whole host's. Allocatable is smaller, and would let the share go negative.
    let free = "max by (instance) (avg_over_time(node_memory_MemAvailable_bytes[1m])) \
                / (max by (instance) (node_memory_MemTotal_bytes) > 0)";
    let used = [("cpu", idle), ("memory", free)].map(|(resource, unused)| Rule {
        name: utilization(resource),
        expr: format!("clamp(1 - {unused}, 0, 1)"),
    });
    let stalled = RESOURCES.map(|resource| Rule {
        name: pressure(resource),
        expr: format!(
            "clamp_max(max by (instance) (rate(node_pressure_{resource}_waiting_seconds_total[1m])), 1) \
             * ({} > bool {PRESSURE_COUNTS_ABOVE})",
            utilization(resource)
        ),
    });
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
    let amplified = Rule { name: score(window), expr: format!("clamp_max(3 * {distance}, 1)") };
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
