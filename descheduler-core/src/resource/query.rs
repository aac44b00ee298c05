//! The Prometheus queries that `devActualUtilizationProfile` names.

use crate::strict;

pub(super) const KUBEVIRT_DEFAULT: &str = "PrometheusCPUMemoryCombinedProfile";

const NAMED: [(&str, &str); 7] = [
    ("PrometheusCPUUsage", r#"1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[1m]))"#),
    ("PrometheusCPUPSIPressure", "rate(node_pressure_cpu_waiting_seconds_total[1m])"),
    ("PrometheusMemoryPSIPressure", "rate(node_pressure_memory_waiting_seconds_total[1m])"),
    ("PrometheusIOPSIPressure", "rate(node_pressure_io_waiting_seconds_total[1m])"),
    (
        "PrometheusCPUPSIPressureByUtilization",
        concat!(
            "avg by (instance) (rate(node_pressure_cpu_waiting_seconds_total[1m]))",
            r#" * (1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[1m])) > bool 0.7)"#,
        ),
    ),
    ("PrometheusCPUCombined", "descheduler:combined_utilization_and_pressure:avg1m"),
    (KUBEVIRT_DEFAULT, "descheduler:node:linear_amplified_ideal_point_positive_distance:k3:avg1m"),
];

/// PromQL that gives each node's load, from 0 to 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query(String);

impl Query {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        match name.strip_prefix("query:") {
            Some(text) if text.trim().is_empty() => Err("write PromQL after query:".to_owned()),
            Some(text) => Ok(Self(text.to_owned())),
            None => NAMED
                .iter()
                .find(|(known, _)| *known == name)
                .map(|&(_, text)| Self(text.to_owned()))
                .ok_or_else(|| strict::unknown("profile", name, NAMED.map(|(known, _)| known))),
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Whether it needs the operator's recording rules.
    pub fn reads_recorded_series(&self) -> bool {
        self.names().any(|name| name.starts_with("descheduler:"))
    }

    /// Whether it names a pressure (PSI) series, or a recorded one that is built on them.
    pub fn reads_pressure(&self) -> bool {
        self.names().any(|name| match name.strip_prefix("descheduler:") {
            Some(rule) => ["pressure", "ideal_point", "actuation"].iter().any(|part| rule.contains(part)),
            None => name.starts_with("node_pressure_") || name.starts_with("container_pressure_"),
        })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':')
    }
}
