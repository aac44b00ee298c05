//! Prometheus rules and the dashboard. Each rule function returns one entry of a PrometheusRule's
//! `spec.groups`.

mod dashboard;
mod health;
mod load;

pub use dashboard::{console_dashboard, grafana_dashboard};
pub use health::health_alerts;
pub use load::{psi_alert, recording_rules};

/// The gauge of recent moves by `workload` and `workload_namespace`. A scrape that attaches its
/// target's `namespace` renames the workload's to `exported_namespace`, so both are read.
const RECENT_MOVES: &str = r#"max by (workload_namespace, workload) (label_replace(label_replace(descheduler_workload_recent_moves, "workload_namespace", "$1", "namespace", "(.+)"), "workload_namespace", "$1", "exported_namespace", "(.+)"))"#;
