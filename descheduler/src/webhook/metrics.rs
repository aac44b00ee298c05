//! The webhook's series on `/metrics`.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::review::Skip;

const BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0];

type Counters = Family<[(&'static str, String); 1], Counter>;

/// Where the scheduler put a pod that we had chosen a host for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    Chosen,
    Shortlist,
    Elsewhere,
    /// It was not created with our patch, or found no host in time.
    Nowhere,
}

#[derive(Clone)]
pub struct Metrics {
    answers: Counters,
    duration: Histogram,
    landings: Counters,
    pub registered: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            answers: Counters::default(),
            duration: Histogram::new(BUCKETS),
            landings: Counters::default(),
            registered: Gauge::default(),
        }
    }
}

impl Metrics {
    pub fn register(&self, root: &mut Registry) {
        // `rate` misses the first increase of a series that did not exist before it.
        for outcome in Skip::ALL.map(Err).into_iter().chain([Ok(())]) {
            self.answers.get_or_create(&outcome_label(outcome)).inc_by(0);
        }
        for landing in [Landing::Chosen, Landing::Shortlist, Landing::Elsewhere, Landing::Nowhere] {
            self.landings.get_or_create(&landing_label(landing)).inc_by(0);
        }
        let registry = root.sub_registry_with_prefix("descheduler_placement");
        registry.register("answers", "The webhook's answers by outcome", self.answers.clone());
        registry.register("answer_duration_seconds", "Time that an answer takes", self.duration.clone());
        registry.register("landings", "Placed VMs by where the scheduler put them", self.landings.clone());
        registry.register("registered", "Whether the certificate is registered", self.registered.clone());
    }

    pub fn count_answer(&self, outcome: Result<(), Skip>, took: Duration) {
        self.answers.get_or_create(&outcome_label(outcome)).inc();
        self.duration.observe(took.as_secs_f64());
    }

    pub fn count_landing(&self, landing: Landing) {
        self.landings.get_or_create(&landing_label(landing)).inc();
    }
}

fn outcome_label(outcome: Result<(), Skip>) -> [(&'static str, String); 1] {
    [("outcome", outcome.map_or_else(|skip| format!("{skip:?}"), |()| "Placed".to_owned()))]
}

fn landing_label(landing: Landing) -> [(&'static str, String); 1] {
    [("host", format!("{landing:?}"))]
}
