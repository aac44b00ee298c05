//! One dashboard in two formats: Grafana's, and the older one that the OpenShift console draws.

use serde_json::{Value, json};

use super::RECENT_MOVES;

const TITLE: &str = "Descheduler";

struct Row {
    title: &'static str,
    panels: Vec<Panel>,
}

struct Panel {
    title: &'static str,
    unit: &'static str,
    expr: String,
    /// What tells the lines of a graph apart. Without it the panel is a single figure.
    legend: Option<&'static str>,
}

fn figure(title: &'static str, unit: &'static str, expr: &str) -> Panel {
    Panel { title, unit, expr: expr.into(), legend: None }
}

fn graph(title: &'static str, unit: &'static str, legend: &'static str, expr: &str) -> Panel {
    Panel { legend: Some(legend), ..figure(title, unit, expr) }
}

fn rows() -> Vec<Row> {
    let moves = |label: &str, outcomes: &str| {
        format!("round(sum by ({label}) (increase(descheduler_moves_total{{outcome{outcomes}}}[1h])))")
    };
    let cycle_time = "sum(rate(descheduler_loop_duration_seconds_sum[2h])) \
                      / sum(rate(descheduler_loop_duration_seconds_count[2h]))";
    let now = vec![
        figure("Hottest node above the mean", "percentunit", "max(descheduler_imbalance_ratio)"),
        figure("Moves in the last plan", "short", "max(descheduler_planned_moves)"),
        figure("Moves in flight", "short", "max(descheduler_moves_in_flight)"),
        figure("Since the last cycle", "s", "time() - max(descheduler_last_cycle_timestamp_seconds > 0)"),
    ];
    let balance = vec![
        graph(
            "Load of the 20 hottest nodes",
            "percentunit",
            "{{node}}",
            "topk(20, max by (node) (descheduler_node_load_ratio))",
        ),
        graph("Imbalance", "percentunit", "hottest above the mean", "max(descheduler_imbalance_ratio)"),
        graph("Nodes by class", "short", "{{class}}", "max by (class) (descheduler_nodes)"),
    ];
    let fullest = |resource: &str| {
        let series = format!(r#"descheduler_node_resource_ratio{{resource="{resource}"}}"#);
        format!("topk by (basis) (20, max by (node, basis) ({series}))")
    };
    let resources = vec![
        graph("CPU of the 20 fullest nodes", "percentunit", "{{node}}, {{basis}}", &fullest("cpu")),
        graph("Memory of the 20 fullest nodes", "percentunit", "{{node}}, {{basis}}", &fullest("memory")),
    ];
    let moving = vec![
        graph("Moves begun in the past hour", "short", "{{method}}", &moves("method", r#"="started""#)),
        graph("Outcomes in the past hour", "short", "{{outcome}}", &moves("outcome", r#"!="started""#)),
        graph("Most moved workloads", "short", "{{workload_namespace}}/{{workload}}", RECENT_MOVES),
    ];
    let staying = vec![
        graph(
            "Pods kept, by reason",
            "short",
            "{{reason}}",
            "max by (reason) (descheduler_last_cycle_kept_pods) > 0",
        ),
        graph("Paused, by reason", "short", "{{reason}}", "max by (reason) (descheduler_paused)"),
        graph("Cycle duration", "s", "mean", cycle_time),
    ];
    let waiting = vec![
        graph("Moves to approve", "short", "waiting", "max(descheduler_moves_to_approve)"),
        graph(
            "Recommended moves, by what holds them",
            "short",
            "{{held_by}}",
            "max by (held_by) (descheduler_recommendations)",
        ),
        graph("All moves held", "short", "{{held_by}}", "max by (held_by) (descheduler_held)"),
    ];
    [
        ("Now", now),
        ("Balance", balance),
        ("CPU and memory", resources),
        ("Moves", moving),
        ("What waits", waiting),
        ("What stays, and why", staying),
    ]
    .map(|(title, panels)| Row { title, panels })
    .into()
}

impl Panel {
    fn targets(&self) -> Value {
        let mut target = json!({"refId": "A", "expr": self.expr});
        match self.legend {
            Some(legend) => target["legendFormat"] = legend.into(),
            None => target["instant"] = true.into(),
        }
        json!([target])
    }
}

/// The dashboard for Grafana 9 and later, with a choice of Prometheus data source.
pub fn grafana_dashboard() -> Value {
    const GRID_WIDTH: usize = 24;
    let mut panels = Vec::new();
    let mut y = 0;
    for row in rows() {
        let width = GRID_WIDTH / row.panels.len();
        let height = if row.panels.iter().any(|panel| panel.legend.is_some()) { 9 } else { 4 };
        let place = |x, y, w, h| json!({"x": x, "y": y, "w": w, "h": h});
        panels.push(json!({"type": "row", "title": row.title, "gridPos": place(0, y, GRID_WIDTH, 1)}));
        panels.extend(row.panels.iter().enumerate().map(|(column, panel)| {
            let (kind, color) = match panel.legend {
                Some(_) => ("timeseries", json!({"mode": "palette-classic"})),
                None => ("stat", json!({"mode": "fixed", "fixedColor": "text"})),
            };
            json!({
                "type": kind,
                "title": panel.title,
                "gridPos": place(column * width, y + 1, width, height),
                "datasource": {"type": "prometheus", "uid": "${datasource}"},
                "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0, "color": color}},
                "targets": panel.targets(),
            })
        }));
        y += 1 + height;
    }
    for (id, panel) in (1..).zip(&mut panels) {
        panel["id"] = id.into();
    }
    json!({
        "uid": "descheduler",
        "title": TITLE,
        "schemaVersion": 37,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [{"name": "datasource", "type": "datasource", "query": "prometheus"}]},
        "panels": panels,
    })
}

/// The dashboard for the OpenShift console, which knows only the `graph` and `singlestat` of old.
pub fn console_dashboard() -> Value {
    const GRID_WIDTH: usize = 12;
    let mut ids = 1..;
    let rows: Vec<Value> = (rows().iter())
        .map(|row| {
            let panels: Vec<Value> = (row.panels.iter().zip(&mut ids))
                .map(|(panel, id)| {
                    json!({
                        "id": id,
                        "type": if panel.legend.is_some() { "graph" } else { "singlestat" },
                        "title": panel.title,
                        "span": GRID_WIDTH / row.panels.len(),
                        "format": panel.unit,
                        "yaxes": [{"format": panel.unit}],
                        "legend": {"show": true},
                        "targets": panel.targets(),
                    })
                })
                .collect();
            json!({"title": row.title, "showTitle": true, "panels": panels})
        })
        .collect();
    json!({"uid": "descheduler", "title": TITLE, "schemaVersion": 14, "templating": {"list": []}, "rows": rows})
}
