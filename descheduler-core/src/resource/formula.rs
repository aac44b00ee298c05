//! The named queries as arithmetic on node_exporter's own series.
//!
//! Their PromQL needs the recording rules, an `instance` that is the node's name, and two scrapes a
//! minute. Where it lacks one of those, the descheduler reads those series and works the score out here.

use std::collections::BTreeMap;

use crate::model::{Cluster, Name, Node};

/// Below this utilization, pressure comes from a pod's own limits, which no move relieves.
pub const PRESSURE_COUNTS_ABOVE: f64 = 0.7;
/// From this mean CPU utilization on, every node looks full and only pressure tells them apart.
pub const SATURATED_FROM: f64 = 0.8;
/// Turns a node's distance from the mean into a score that reaches 1.
pub const AMPLIFICATION: f64 = 3.0;

const WORKER_LABEL: &str = "node-role.kubernetes.io/worker";

/// A share from 0 to 1 for each node.
pub type Shares = BTreeMap<Name, f64>;

/// One measure of a node over the last minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    CpuUse,
    MemoryUse,
    CpuPressure,
    MemoryPressure,
    IoPressure,
}

impl Dimension {
    /// One series for each value of the labels `by`.
    pub fn promql(self, by: &str) -> String {
        let pressure = |of: &str| {
            let stalled = last_minute(&format!("node_pressure_{of}_waiting_seconds_total"));
            format!("clamp_max(max by ({by}) ({stalled}), 1)")
        };
        match self {
            Self::CpuUse => {
                let idle = last_minute(r#"node_cpu_seconds_total{mode="idle"}"#);
                format!("clamp(1 - avg by ({by}) ({idle}), 0, 1)")
            }
            // Both figures are the whole host's. Allocatable is smaller, and would let the share go negative.
            Self::MemoryUse => {
                let (free, total) = ("node_memory_MemAvailable_bytes", "node_memory_MemTotal_bytes");
                let free = format!("max by ({by}) (avg_over_time({free}[1m]) or {free})");
                format!("clamp(1 - {free} / (max by ({by}) ({total}) > 0), 0, 1)")
            }
            Self::CpuPressure => pressure("cpu"),
            Self::MemoryPressure => pressure("memory"),
            Self::IoPressure => pressure("io"),
        }
    }
}

/// A minute may hold only one scrape, and then the last two count, unless the series has ended.
fn last_minute(counter: &str) -> String {
    format!("rate({counter}[1m]) or (irate({counter}[5m]) and {counter})")
}

/// How a named query scores a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    Plain(Dimension),
    /// CPU pressure, on a node that is busy.
    PressureWhenBusy,
    /// CPU use until the workers saturate, then CPU pressure.
    Combined,
    /// How far above the workers' mean a node is, in the use and pressure of CPU and memory.
    Distance,
}

impl Formula {
    /// The dimensions without which a node has no score, and those that only refine it.
    pub fn dimensions(self) -> (Vec<Dimension>, Vec<Dimension>) {
        use Dimension::*;
        match self {
            Self::Plain(dimension) => (vec![dimension], vec![]),
            Self::PressureWhenBusy => (vec![CpuUse, CpuPressure], vec![]),
            Self::Combined => (vec![CpuUse], vec![CpuPressure]),
            Self::Distance => (vec![CpuUse, MemoryUse], vec![CpuPressure, MemoryPressure]),
        }
    }

    pub fn scores(self, dimensions: &BTreeMap<Dimension, Shares>, cluster: &Cluster) -> Shares {
        let read = |dimension| dimensions.get(&dimension).cloned().unwrap_or_default();
        let (cpu, memory) = (read(Dimension::CpuUse), read(Dimension::MemoryUse));
        let cpu_pressure = when_busy(read(Dimension::CpuPressure), &cpu);
        let workers = Workers::of(cluster);
        match self {
            Self::Plain(dimension) => read(dimension),
            Self::PressureWhenBusy => cpu_pressure,
            Self::Combined => {
                let most_have_pressure = 2 * workers.among(&cpu_pressure).len() > workers.among(&cpu).len();
                let is_saturated = workers.mean(&cpu).is_some_and(|mean| mean >= SATURATED_FROM);
                if is_saturated && most_have_pressure { cpu_pressure } else { cpu }
            }
            Self::Distance => {
                let memory_pressure = when_busy(read(Dimension::MemoryPressure), &memory);
                let axes = [&cpu, &memory, &cpu_pressure, &memory_pressure].map(|it| (it, workers.mean(it)));
                let score = |node: &Name| {
                    let above = axes.iter().filter_map(|(shares, mean)| Some(shares.get(node)? - (*mean)?));
                    let distance = above.fold(0.0, |distance: f64, above| distance.hypot(above.max(0.0)));
                    (node.clone(), (AMPLIFICATION * distance).min(1.0))
                };
                cpu.keys().filter(|node| memory.contains_key(*node)).map(score).collect()
            }
        }
    }
}

fn when_busy(pressure: Shares, used: &Shares) -> Shares {
    let counted = |(node, stalled): (Name, f64)| {
        let is_busy = *used.get(&node)? > PRESSURE_COUNTS_ABOVE;
        Some((node, if is_busy { stalled } else { 0.0 }))
    };
    pressure.into_iter().filter_map(counted).collect()
}

/// Nodes with the worker role. Plain Kubernetes assigns no such role, and then every node counts.
struct Workers<'a>(Vec<&'a Node>);

impl<'a> Workers<'a> {
    fn of(cluster: &'a Cluster) -> Self {
        let (workers, others): (Vec<_>, _) =
            cluster.nodes().partition(|node| node.labels.get(WORKER_LABEL).is_some());
        Self(if workers.is_empty() { others } else { workers })
    }

    fn among(&self, shares: &Shares) -> Vec<f64> {
        self.0.iter().filter_map(|node| shares.get(&node.name).copied()).collect()
    }

    fn mean(&self, shares: &Shares) -> Option<f64> {
        let shares = self.among(shares);
        (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Formula::*, *};
    use crate::{Store, model::Kind};

    const RELAXED: &[f64] = &[0.9, 0.6, 0.3];
    const SATURATED: &[f64] = &[0.95, 0.85, 0.75];
    const STALLED: &[f64] = &[0.4, 0.1, 0.1];

    /// In percent, of three nodes that are half full of memory. The first `workers` have that role.
    fn scores(formula: Formula, workers: usize, cpu: &[f64], pressure: &[f64]) -> Vec<f64> {
        let (names, mut store) = (["n1", "n2", "n3"], Store::default());
        for (index, name) in names.into_iter().enumerate() {
            let labels = if index < workers { json!({WORKER_LABEL: ""}) } else { json!({}) };
            store
                .apply(Kind::Node, &json!({"metadata": {"name": name, "labels": labels}}).to_string())
                .unwrap();
        }
        let dimensions =
            [(Dimension::CpuUse, cpu), (Dimension::MemoryUse, &[0.5; 3]), (Dimension::CpuPressure, pressure)];
        let shares = |values: &[f64]| names.map(Name::from).into_iter().zip(values.iter().copied()).collect();
        let dimensions = dimensions.map(|(dimension, values)| (dimension, shares(values))).into();
        formula.scores(&dimensions, store.cluster()).values().map(|score| (100.0 * score).round()).collect()
    }

    #[test]
    fn pressure_takes_over_once_the_workers_saturate_and_most_report_it() {
        assert_eq!(scores(Combined, 3, RELAXED, STALLED), [90.0, 60.0, 30.0]);
        assert_eq!(scores(Combined, 3, SATURATED, STALLED), [40.0, 10.0, 10.0]);
        assert_eq!(scores(Combined, 3, SATURATED, &STALLED[..2]), [40.0, 10.0]);
        assert_eq!(scores(Combined, 3, SATURATED, &STALLED[..1]), [95.0, 85.0, 75.0]);
        assert_eq!(scores(PressureWhenBusy, 3, RELAXED, STALLED), [40.0, 0.0, 0.0]);
    }

    #[test]
    fn distance_is_from_the_mean_of_the_workers_or_of_all_if_none_is_one() {
        assert_eq!(scores(Distance, 3, SATURATED, STALLED), [67.0, 0.0, 0.0]);
        assert_eq!(scores(Distance, 0, RELAXED, &[]), [90.0, 0.0, 0.0]);
        assert_eq!(scores(Distance, 2, RELAXED, &[]), [45.0, 0.0, 0.0]);
        assert_eq!(scores(Distance, 3, &RELAXED[..2], &[]), [45.0, 0.0], "a silent node is not idle");
    }
}
