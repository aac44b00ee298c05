//! Keeps the engine's usage fresh, since an evacuation outlasts the few minutes for which usage is acted on.

use std::{cell::Cell, rc::Rc, time::Duration};

use descheduler_core::{model::Cluster, policy::Policy};
use tokio::time::Instant;

use crate::{
    commands::live::{Live, PrometheusEndpoint},
    engine::Engine,
};

const INTERVAL: Duration = Duration::from_secs(180);

pub struct UsageRefresher<'a> {
    live: &'a Live<'a>,
    prometheus: &'a PrometheusEndpoint<'a>,
    /// Says what to measure.
    policy: Rc<Policy>,
    due: Cell<Instant>,
}

impl<'a> UsageRefresher<'a> {
    pub fn new(live: &'a Live<'a>, prometheus: &'a PrometheusEndpoint<'a>, policy: Rc<Policy>) -> Self {
        Self { live, prometheus, policy, due: Cell::new(Instant::now()) }
    }

    /// Measures, unless it has just done so.
    pub async fn refresh(&self, engine: &mut Engine, cluster: &Cluster) {
        if Instant::now() >= self.due.get() {
            engine.usage = self.prometheus.measure(self.live, &self.policy, cluster).await.into();
            self.due.set(Instant::now() + INTERVAL);
        }
    }
}
