//! Turns the planner's steps into the Go descheduler's log lines, and times its strategies.

use std::time::SystemTime;

use descheduler_core::framework::Point;
use descheduler_core::model::ResourceName;
use descheduler_core::plan::{Class, Kept};
use descheduler_core::reason::Cause;
use descheduler_core::{Measure, Observation};
use descheduler_runtime::logging::{emit, verbosity};
use serde_json::{Map, Value};
use tracing::{Level, info};

use super::{CycleTrace, Metrics};

/// Listens to one run of the planner.
pub struct PlanLogger<'a> {
    metrics: &'a Metrics,
    trace: &'a CycleTrace,
    strategy_start: SystemTime,
    /// Each profile's strategies, in the order in which they ran.
    pub strategies: Vec<(String, String, Point)>,
}

impl<'a> PlanLogger<'a> {
    pub fn new(metrics: &'a Metrics, trace: &'a CycleTrace) -> Self {
        Self { metrics, trace, strategy_start: SystemTime::now(), strategies: Vec::new() }
    }

    pub fn observe(&mut self, observation: Observation<'_>) {
        match observation {
            Observation::StrategyStarted { .. } => self.strategy_start = SystemTime::now(),
            Observation::StrategyFinished { profile, strategy, point, .. } => {
                self.metrics.time_strategy(
                    profile,
                    strategy,
                    self.strategy_start.elapsed().unwrap_or_default(),
                );
                let attributes =
                    [("plugin", strategy), ("profile", profile), ("operation", &point.to_string())];
                self.trace.step(strategy, self.strategy_start, &attributes, None);
                self.strategies.push((profile.to_owned(), strategy.to_owned(), point));
            }
            Observation::Thresholds { low, high } => {
                by_resource("Criteria for a node under utilization", low, ToString::to_string);
                by_resource("Criteria for a node above target utilization", high, ToString::to_string);
            }
            Observation::NodeClassified { node, class, usage } => classified(node, class, usage),
            Observation::ClassTotals { underutilized, overutilized } => {
                info!(v = 1, totalNumber = underutilized, "Number of underutilized nodes");
                info!(v = 1, totalNumber = overutilized, "Number of overutilized nodes");
            }
            Observation::Room(room) => by_resource("Total capacity to be moved", room, room_key),
            Observation::ProcessingNode { node } if verbosity() >= 2 => info!(v = 2, node, "Processing node"),
            Observation::PodsOnNode { node, all, removable } => {
                let nonremovable = all.saturating_sub(removable);
                info!(
                    v = 2,
                    node,
                    allPods = all,
                    nonRemovablePods = nonremovable,
                    removablePods = removable,
                    "Pods on node"
                );
            }
            Observation::Kept(kept) => stays(kept),
            _ => {}
        }
    }
}

fn stays(Kept { pod, reason, .. }: &Kept) {
    let v = match reason.cause {
        Cause::NoFit => {
            const NO_FIT: &str = "pod does not fit on any other node because of nodeSelector(s), Taint(s), or nodes marked as unschedulable";
            return info!(%pod, detail = reason.detail.as_deref(), "{NO_FIT}");
        }
        // The Go descheduler would have tried these, and logged the refusal.
        Cause::Budget | Cause::SeveralBudgets | Cause::BackedOff | Cause::MigrationLimit | Cause::Quota => 2,
        _ => 4,
    };
    if verbosity() >= v {
        info!(v, %pod, checks = %reason, "Pod fails the following checks");
    }
}

fn classified(node: &str, class: Class, usage: &[Measure]) {
    let map = |value: fn(&Measure) -> Value| {
        Value::from(
            usage.iter().map(|measure| (measure.resource.to_string(), value(measure))).collect::<Map<_, _>>(),
        )
    };
    let fields = [
        ("category", class.to_string().into()),
        ("node", node.into()),
        ("usage", map(|measure| quantity(measure).into())),
        ("usagePercentage", map(|measure| number(measure.percent.round()))),
    ];
    match class {
        Class::Appropriate => emit(Level::INFO, 0, "Node is appropriately utilized", &fields[1..]),
        _ => emit(Level::INFO, 0, "Node has been classified", &fields),
    }
}

fn quantity(measure: &Measure) -> String {
    match measure.resource.to_string().as_str() {
        "cpu" => format!("{:.0}m", measure.amount),
        "memory" => format!("{:.0}Mi", measure.amount / f64::from(1 << 20)),
        "MetricResource" => format!("{:.0}", measure.percent),
        _ => format!("{:.0}", measure.amount),
    }
}

fn room_key(resource: &ResourceName) -> String {
    match resource.to_string().as_str() {
        "cpu" => "CPU",
        "memory" => "Mem",
        "pods" => "Pods",
        other => other,
    }
    .to_owned()
}

fn by_resource(message: &str, amounts: &[(ResourceName, f64)], key: fn(&ResourceName) -> String) {
    let keys: Vec<String> = amounts.iter().map(|(resource, _)| key(resource)).collect();
    let fields: Vec<_> =
        keys.iter().zip(amounts).map(|(key, (_, amount))| (key.as_str(), number(*amount))).collect();
    if !fields.is_empty() {
        emit(Level::INFO, 1, message, &fields);
    }
}

/// To two decimals, and without them if it is whole.
fn number(value: f64) -> Value {
    let rounded = (value * 100.0).round() / 100.0;
    if rounded.fract() == 0.0 { (rounded as i64).into() } else { rounded.into() }
}
