//! Prometheus rules and the dashboard. Each rule function returns one entry of a PrometheusRule's
//! `spec.groups`.

mod dashboard;
mod health;
mod load;

pub use dashboard::{console_dashboard, grafana_dashboard};
pub use health::health_alerts;
pub use load::{psi_alert, recording_rules};
use serde_json::{Value, json};

/// The gauge of recent moves by `workload` and `workload_namespace`. A scrape that attaches its
/// target's `namespace` renames the workload's to `exported_namespace`, so both are read.
const RECENT_MOVES: &str = r#"max by (workload_namespace, workload) (label_replace(label_replace(descheduler_workload_recent_moves, "workload_namespace", "$1", "namespace", "(.+)"), "workload_namespace", "$1", "exported_namespace", "(.+)"))"#;

/// The manual has no address of its own, so its page is named by its path, and not in `runbook_url`.
fn annotations(summary: &str, description: &str, page: &str) -> Value {
    let runbook = format!("docs/{page}");
    let description = format!("{description} See {runbook} in the descheduler's manual.");
    json!({"summary": summary, "description": description, "runbook": runbook})
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn anchor(heading: &str) -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    }

    #[test]
    fn every_alert_leads_to_a_page_that_exists() {
        for group in [health_alerts(), psi_alert()] {
            for rule in group["rules"].as_array().unwrap() {
                let runbook = rule["annotations"]["runbook"].as_str().unwrap();
                let (path, section) = runbook.split_once('#').unwrap_or((runbook, ""));
                let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
                let page = std::fs::read_to_string(path).expect(runbook);
                let mut headings = page.lines().filter(|line| line.starts_with('#'));
                assert!(section.is_empty() || headings.any(|it| anchor(it) == section), "{runbook}");
            }
        }
    }
}
