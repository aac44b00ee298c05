//! The status, and the health and gauges that follow from it.

use std::sync::Arc;

use descheduler_core::plan::{Pause, PauseReason, Recommendation};
use descheduler_core::policy::Policy;
use descheduler_core::record::History;
use descheduler_core::status::{MAX_LISTED, Status};
use descheduler_core::usage::Usage;
use descheduler_core::{Input, plan};
use descheduler_runtime::health::Health;
use jiff::Timestamp;
use tracing::{info, warn};

use crate::act::STUCK_AFTER;
use crate::engine::Engine;
use crate::tell::Metrics;
use crate::tell::status::StatusStore;

pub struct Publisher {
    pub status: Status,
    store: Option<StatusStore>,
    /// The recommendations of the process before this one.
    inherited: Vec<Recommendation>,
    /// Whether the stored history has been read. Until then nothing may be moved or stored.
    is_restored: bool,
    health: Health,
    metrics: Arc<Metrics>,
}

impl Publisher {
    pub fn new(store: Option<StatusStore>, health: Health, metrics: Arc<Metrics>) -> Self {
        Self { status: Status::default(), store, inherited: Vec::new(), is_restored: false, health, metrics }
    }

    pub async fn restore(&mut self, history: &mut History) -> Result<(), Pause> {
        if let Some(store) = self.store.as_ref().filter(|_| !self.is_restored) {
            let stored = store.load().await.map_err(|err| Pause {
                reason: PauseReason::StaleView,
                message: format!("cannot read the status ConfigMap: {err}"),
            })?;
            let stored = stored.unwrap_or_default();
            *history = stored.history;
            self.inherited = stored.last_cycle.map(|cycle| cycle.recommendations).unwrap_or_default();
        }
        self.is_restored = true;
        Ok(())
    }

    pub async fn save(&mut self, history: History) {
        self.status.history = history;
        if let Some(store) = self.store.as_mut().filter(|_| self.is_restored) {
            store.save(&self.status).await;
        }
    }

    /// Whether the last save worked.
    pub fn is_stored(&self) -> bool {
        self.is_restored && self.store.as_ref().is_some_and(|store| store.problem().is_none())
    }

    pub fn recommendations(&self) -> &[Recommendation] {
        self.status.last_cycle.as_ref().map_or(&self.inherited, |cycle| &cycle.recommendations)
    }

    pub fn set_paused(&mut self, pause: Option<Pause>) {
        match (&self.status.paused, &pause) {
            (Some(_), None) => info!("Resumed"),
            (old, Some(new)) if old.as_ref() != Some(new) => {
                warn!(reason = ?new.reason, why = new.message, "Paused, so nothing is moved")
            }
            _ => {}
        }
        self.status.paused = pause;
    }

    /// Follows the cache in and out of a pause. Only a cycle can lift a pause of any other kind.
    pub fn set_cache_pause(&mut self, pause: Option<Pause>) {
        let is_the_caches = |it: &Pause| {
            matches!(
                it.reason,
                PauseReason::StaleView | PauseReason::MissingRights | PauseReason::NotAutomatic
            )
        };
        if self.status.paused.as_ref().is_none_or(is_the_caches) {
            self.set_paused(pause);
        }
    }

    /// `may_have_changed` asks for the moves in flight to be found afresh.
    pub fn show_moves(&mut self, engine: &Engine, may_have_changed: bool) {
        self.metrics.show_history(&engine.history, Timestamp::now());
        let Some(cycle) = &mut self.status.last_cycle else { return };
        if may_have_changed && let Ok(cluster) = engine.cache.snapshot() {
            cycle.in_flight = plan(&Input::new(
                &Policy::default(),
                &cluster,
                &Usage::default(),
                &engine.history,
                Timestamp::now(),
            ))
            .in_flight;
            cycle.in_flight_count = cycle.in_flight.len();
            cycle.in_flight.truncate(MAX_LISTED);
        }
        self.metrics.gauges.in_flight.set(cycle.in_flight_count as f64);
    }

    pub fn show_health(&self, input_problem: Option<String>) {
        self.metrics.set_paused(self.status.paused.as_ref().map(|pause| pause.reason));
        self.metrics.gauges.last_cycle_failed.set(self.cycle_failure().is_some().into());
        self.health.set_problem(self.problem(input_problem));
        self.health.expect_progress_within(STUCK_AFTER);
    }

    fn cycle_failure(&self) -> Option<&str> {
        let cycle = self.status.last_cycle.as_ref()?;
        cycle.strategy_failure().or(cycle.cut_short.as_deref())
    }

    /// Of several problems, the one that is likeliest to cause the others.
    fn problem(&self, input_problem: Option<String>) -> Option<String> {
        (self.status.paused.as_ref().map(|pause| pause.message.clone()))
            .or(input_problem)
            .or_else(|| self.cycle_failure().map(|why| format!("the last cycle failed: {why}")))
            .or_else(|| self.store.as_ref()?.problem())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paused(reason: PauseReason) -> Publisher {
        let mut publisher = Publisher::new(None, Health::default(), Arc::default());
        publisher.set_paused(Some(Pause { reason, message: "paused".to_owned() }));
        publisher
    }

    #[test]
    fn a_cache_that_recovers_lifts_only_its_own_pause() {
        for (reason, lasts) in [(PauseReason::StaleView, false), (PauseReason::InvalidPolicy, true)] {
            let mut publisher = paused(reason);
            publisher.set_cache_pause(None);
            assert_eq!(publisher.status.paused.is_some(), lasts);
        }
    }

    #[test]
    fn health_names_the_first_cause() {
        let usage = || Some("no usage".to_owned());
        assert_eq!(paused(PauseReason::InvalidPolicy).problem(usage()).as_deref(), Some("paused"));
        let mut publisher = Publisher::new(None, Health::default(), Arc::default());
        assert_eq!(publisher.problem(None), None);
        publisher.status.last_cycle.get_or_insert_default().cut_short = Some("busy".to_owned());
        assert_eq!(publisher.problem(usage()), usage());
        assert_eq!(publisher.problem(None).as_deref(), Some("the last cycle failed: busy"));
    }
}
