//! The operator's own metrics.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub struct Metrics {
    reconciles: Counter,
    errors: Counter,
    duration: Histogram,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reconciles: Counter::default(),
            errors: Counter::default(),
            duration: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
        };
        registry.register("reconciles", "Passes over a KubeDescheduler", metrics.reconciles.clone());
        registry.register("reconcile_errors", "Passes in which a request failed", metrics.errors.clone());
        registry.register("reconcile_duration_seconds", "How long a pass took", metrics.duration.clone());
        metrics
    }

    pub fn passed(&self, duration: Duration, failed: bool) {
        self.reconciles.inc();
        self.errors.inc_by(failed.into());
        self.duration.observe(duration.as_secs_f64());
    }
}
