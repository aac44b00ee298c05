use super::Point;
use crate::{
    model::ResourceName,
    plan::{Class, Kept, Move, Note},
};

/// A step of planning, for whoever logs or times it. It changes nothing in the plan.
#[derive(Clone, Copy, Debug)]
pub enum Observation<'o> {
    StrategyStarted {
        profile: &'o str,
        strategy: &'o str,
        point: Point,
    },
    StrategyFinished {
        profile: &'o str,
        strategy: &'o str,
        point: Point,
        moves: usize,
    },
    /// A utilization strategy's bounds, in percent. `high` is empty where it has none.
    Thresholds {
        low: &'o [(ResourceName, f64)],
        high: &'o [(ResourceName, f64)],
    },
    NodeClassified {
        node: &'o str,
        class: Class,
        usage: &'o [Measure],
    },
    ClassTotals {
        underutilized: usize,
        overutilized: usize,
    },
    /// What the receiving nodes can take in all, in the units of [`Measure::amount`].
    Room(&'o [(ResourceName, f64)]),
    ProcessingNode {
        node: &'o str,
    },
    PodsOnNode {
        node: &'o str,
        all: usize,
        removable: usize,
    },
    Moved(&'o Move),
    /// Each time that a strategy is refused a pod. The plan keeps one for each pod.
    Kept(&'o Kept),
    Noted(&'o Note),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    /// `MetricResource` for a Prometheus score.
    pub resource: ResourceName,
    /// Thousandths of a core for CPU, 0 to 1 for a score, and whole units for the rest.
    pub amount: f64,
    pub percent: f64,
}
