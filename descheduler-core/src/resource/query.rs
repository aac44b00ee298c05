//! The Prometheus queries that `devActualUtilizationProfile` names.

use super::formula::{Dimension, Formula};
use crate::strict;

pub(super) const KUBEVIRT_DEFAULT: &str = "PrometheusCPUMemoryCombinedProfile";

/// Each one's name, its PromQL, and the same as arithmetic.
const NAMED: [(&str, &str, Formula); 7] = [
    (
        "PrometheusCPUUsage",
        r#"1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[1m]))"#,
        Formula::Plain(Dimension::CpuUse),
    ),
    (
        "PrometheusCPUPSIPressure",
        "rate(node_pressure_cpu_waiting_seconds_total[1m])",
        Formula::Plain(Dimension::CpuPressure),
    ),
    (
        "PrometheusMemoryPSIPressure",
        "rate(node_pressure_memory_waiting_seconds_total[1m])",
        Formula::Plain(Dimension::MemoryPressure),
    ),
    (
        "PrometheusIOPSIPressure",
        "rate(node_pressure_io_waiting_seconds_total[1m])",
        Formula::Plain(Dimension::IoPressure),
    ),
    (
        "PrometheusCPUPSIPressureByUtilization",
        concat!(
            "avg by (instance) (rate(node_pressure_cpu_waiting_seconds_total[1m]))",
            r#" * (1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[1m])) > bool 0.7)"#,
        ),
        Formula::PressureWhenBusy,
    ),
    ("PrometheusCPUCombined", "descheduler:combined_utilization_and_pressure:avg1m", Formula::Combined),
    (
        KUBEVIRT_DEFAULT,
        "descheduler:node:linear_amplified_ideal_point_positive_distance:k3:avg1m",
        Formula::Distance,
    ),
];

impl Formula {
    /// That of the named query whose PromQL this is.
    pub fn of(promql: &str) -> Option<Self> {
        NAMED.into_iter().find(|(_, text, _)| *text == promql.trim()).map(|(.., formula)| formula)
    }
}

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
                .find(|(known, ..)| *known == name)
                .map(|&(_, text, _)| Self(text.to_owned()))
                .ok_or_else(|| strict::unknown("profile", name, NAMED.map(|(known, ..)| known))),
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Whether it names a series of the operator's recording rules.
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
