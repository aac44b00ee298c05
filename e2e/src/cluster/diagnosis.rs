//! What someone looking at a failed test would ask first.

use std::collections::BTreeSet;

use super::Cluster;
use crate::{Json, text};

const LOG_LINES: usize = 25;
const PROCESSES: usize = 4;

impl Cluster {
    /// Pods that are not ready, warnings, requests that RBAC refused, and the end of our processes' logs.
    pub async fn diagnosis(&self) -> String {
        let mut findings = BTreeSet::new();
        for pod in self.list("pods", "").await.unwrap_or_default() {
            let status = &pod["status"];
            if pod.condition("Ready")["status"] != "True" && status["phase"] != "Succeeded" {
                let why = text(&pod.condition("PodScheduled")["message"]);
                let state = &status["containerStatuses"][0]["state"];
                findings.insert(format!(
                    "not ready: {} is {} {why} {state}",
                    pod.key(),
                    text(&status["phase"])
                ));
            }
        }
        for event in self.list("events", "").await.unwrap_or_default() {
            if event["type"] == "Warning" && event["reason"] != "FailedScheduling" {
                findings.insert(format!("warning: {}: {}", text(&event["reason"]), text(&event["message"])));
            }
        }
        for entry in self.audit().unwrap_or_default().iter().filter(|entry| entry.code == 403) {
            findings.insert(format!("forbidden: {}", entry.message));
        }

        let mut report = vec!["---- the cluster ----".to_owned()];
        report.extend(findings.into_iter().take(40));
        for processes in [self.kubelet().processes(), self.0.programs.lock().unwrap().clone()] {
            for process in &processes[processes.len().saturating_sub(PROCESSES)..] {
                let state = process.exit_status().map_or("running".to_owned(), |status| status.to_string());
                report.push(format!(
                    "---- {} ({state}) ----\n{}",
                    process.name(),
                    process.last_lines(LOG_LINES)
                ));
            }
        }
        report.join("\n")
    }
}
